-- Job instances and the versions of their specs.

CREATE OR REPLACE VIEW alloclog.job_instances AS
SELECT i.cluster, i.id, i.namespace, i.job, i.job_kind, i.name, i.scheduled_for, i.submitted_at, i.started_at,
    CASE
        WHEN NOT i.ended THEN NULL
        WHEN i.verdict IN ('succeeded', 'failed') THEN coalesce(i.finished_at, i.last_finished_at, i.submitted_at)
        WHEN i.unplaced THEN greatest(i.last_finished_at, i.finished_at, i.placement_at)
        ELSE coalesce(i.last_finished_at, i.finished_at, i.submitted_at)
    END AS finished_at,
    CASE
        WHEN NOT i.ended THEN
            CASE WHEN i.running > 0 OR (i.total = 0 AND i.counts_running) THEN 'running'
                WHEN i.silent > 0 THEN 'unknown' ELSE 'pending' END
        WHEN i.verdict IN ('succeeded', 'failed') THEN i.verdict
        WHEN i.unplaced THEN 'failed'
        WHEN i.is_untold THEN 'unknown'
        WHEN i.verdict = 'stopped' AND i.deciding_state = 'succeeded' THEN 'stopped'
        ELSE coalesce(i.deciding_state, CASE WHEN i.cause = 'requested' THEN 'stopped' ELSE 'unknown' END)
    END AS state,
    CASE
        WHEN NOT i.ended THEN coalesce(
            CASE WHEN i.placement_resolved_at IS NULL THEN i.placement_cause END, i.stuck_by,
            CASE WHEN i.alive = 0 THEN nullif(nullif(i.deciding_cause, 'requested'), 'sibling') END)
        WHEN i.verdict = 'succeeded' THEN NULL
        WHEN i.unplaced THEN i.placement_cause
        WHEN i.is_untold THEN NULL
        WHEN i.verdict = 'failed' THEN coalesce(nullif(nullif(i.deciding_cause, 'requested'), 'sibling'), i.cause)
        WHEN i.verdict IS NULL AND i.deciding_state = 'succeeded' THEN NULL
        ELSE coalesce(i.deciding_cause, i.cause, 'unknown')
    END AS cause,
    coalesce(i.waits_for, CASE WHEN i.placement_cause IN ('unschedulable', 'setup_failed') THEN i.placement_message END, (
        SELECT f.message FROM allocations w JOIN faults f ON f.cluster = w.cluster AND f.allocation_id = w.id
        WHERE w.cluster = i.cluster AND w.job_instance_id = i.id AND f.cause = 'unschedulable'
        ORDER BY f.at DESC, f.id LIMIT 1), (
        SELECT min(w.message) FROM allocations w
        WHERE w.cluster = i.cluster AND w.job_instance_id = i.id AND w.placed_at IS NULL AND w.cause IS NULL)) AS waited_for,
    i.total AS allocations, i.labels, i.deciding_allocation_id, i.outcome IS NOT NULL AS is_workflow,
    i.driver_allocation_id
FROM (
    SELECT i.*, a.total, a.started_at, a.finished_at AS last_finished_at, a.alive, a.running, a.silent, a.stuck_by,
        coalesce(first.id, d.id) AS deciding_allocation_id, d.state AS deciding_state,
        coalesce(first.cause, d.cause) AS deciding_cause, CASE WHEN d.leads THEN d.id END AS driver_allocation_id,
        coalesce(i.outcome = 'driver' AND NOT d.leads OR i.outcome = 'faults' AND coalesce(d.cause, 'sibling') = 'sibling',
            false) AND d.id IS NOT NULL AS is_untold,
        p.at AS placement_at,
        p.resolved_at AS placement_resolved_at, p.cause AS placement_cause, p.message AS placement_message,
        coalesce(i.verdict IN ('succeeded', 'failed'), false)
            OR (a.alive = 0 AND coalesce(NOT i.active, a.total > 0)) OR a.drivers_ended IS TRUE AS ended,
        p.id IS NOT NULL AND coalesce(d.cause, 'requested') IN ('requested', 'sibling') AND NOT EXISTS (
            SELECT FROM allocations later
            WHERE later.cluster = i.cluster AND later.job_instance_id = i.id AND later.queued_at >= p.at
                AND later.task_group IS NOT DISTINCT FROM p.task_group) AS unplaced
    FROM instances i
    CROSS JOIN LATERAL (
        SELECT count(*) AS total, min(started_at) AS started_at, max(finished_at) AS finished_at,
            count(*) FILTER (WHERE finished_at IS NULL) AS alive,
            bool_and(finished_at IS NOT NULL) FILTER (WHERE leads) AS drivers_ended,
            count(*) FILTER (WHERE finished_at IS NULL AND state = 'running') AS running,
            count(*) FILTER (WHERE finished_at IS NULL AND state = 'unknown') AS silent,
            (array_agg(cause ORDER BY queued_at, id) FILTER (WHERE finished_at IS NULL AND cause IS NOT NULL))[1] AS stuck_by
        FROM allocations WHERE cluster = i.cluster AND job_instance_id = i.id
    ) a
    -- The allocation that tells how the instance ended. Of a job that runs to completion: the worst of those that nothing
    -- replaced. Of one that runs until it is stopped: the last to end. Of one that its scheduler failed: the last to fail.
    -- Of a workflow's run: its driver, unless that was only stopped and the steps can tell; else the first to fail for good.
    LEFT JOIN LATERAL (
        SELECT id, state, cause, finished_at, leads FROM (
            SELECT id, state, cause, finished_at, leads,
                row_number() OVER (PARTITION BY coalesce(slot, id) ORDER BY queued_at DESC, finished_at DESC, id) AS newness
            FROM allocations WHERE cluster = i.cluster AND job_instance_id = i.id
        ) held
        WHERE finished_at IS NOT NULL AND (newness = 1 OR i.verdict IS NOT NULL)
        ORDER BY
            leads AND (i.outcome = 'driver' OR state <> 'stopped') DESC,
            i.outcome IS NOT NULL AND cause IS NOT DISTINCT FROM 'sibling',
            CASE WHEN i.verdict IS NULL THEN
                array_position(ARRAY['failed', 'lost', 'unknown', 'stopped', 'succeeded'], state) END,
            CASE WHEN i.verdict = 'failed' THEN coalesce(cause, 'requested') IN ('requested', 'sibling') END,
            CASE WHEN i.outcome IS NOT NULL AND state IN ('failed', 'lost') THEN finished_at END,
            finished_at DESC, id
        LIMIT 1
    ) d ON true
    -- A driver that merely exits with an error may have given up because of what failed just before. A plain exit at the
    -- same moment is more likely the driver's doing.
    LEFT JOIN LATERAL (
        SELECT id, cause FROM allocations
        WHERE d.leads AND d.cause = 'exit_code' AND cluster = i.cluster AND job_instance_id = i.id AND NOT leads
            AND state IN ('failed', 'lost') AND cause <> 'unknown' AND finished_at >= d.finished_at - interval '5 minutes'
            AND finished_at <= d.finished_at - CASE WHEN cause = 'exit_code' THEN interval '5 seconds' ELSE '0' END
        ORDER BY finished_at, id LIMIT 1
    ) first ON true
    LEFT JOIN LATERAL (
        SELECT * FROM placements WHERE cluster = i.cluster AND job_instance_id = i.id ORDER BY at DESC, id LIMIT 1
    ) p ON true
    WHERE i.part_of IS NULL
) i;

COMMENT ON VIEW alloclog.job_instances IS 'One execution of a job: a Nomad job from registration to purge, a workflow''s run, a pod''s direct owner, a bare pod, or a Mesos task.';
COMMENT ON COLUMN alloclog.job_instances.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.job_instances.id IS 'namespace/job@CreateIndex on Nomad; the uid on Kubernetes, or namespace/kind/run for a workflow''s run that has none; the allocation''s id on Mesos.';
COMMENT ON COLUMN alloclog.job_instances.namespace IS 'The scheduler''s namespace.';
COMMENT ON COLUMN alloclog.job_instances.job IS 'What its owner calls the job: a dispatch or periodic launch goes by its parent, a pod by its workflow or its top owner, a Mesos task by its name or its group''s.';
COMMENT ON COLUMN alloclog.job_instances.job_kind IS 'Nomad''s job type, the kind of the pod''s workflow or top owner, or Task on Mesos.';
COMMENT ON COLUMN alloclog.job_instances.name IS 'The instance''s own name.';
COMMENT ON COLUMN alloclog.job_instances.scheduled_for IS 'The time that a periodic job or CronJob launched it for.';
COMMENT ON COLUMN alloclog.job_instances.submitted_at IS 'When it was registered or created.';
COMMENT ON COLUMN alloclog.job_instances.started_at IS 'When its first allocation started.';
COMMENT ON COLUMN alloclog.job_instances.finished_at IS 'When it ended; NULL while it has not.';
COMMENT ON COLUMN alloclog.job_instances.state IS 'As in allocations, after all retries.';
COMMENT ON COLUMN alloclog.job_instances.cause IS 'The root cause of its end, or the fault that holds it up.';
COMMENT ON COLUMN alloclog.job_instances.waited_for IS 'Why it, or one of its pods, last could not be placed; or the suspension or scheduling gate that holds it now.';
COMMENT ON COLUMN alloclog.job_instances.allocations IS 'How many it got.';
COMMENT ON COLUMN alloclog.job_instances.labels IS 'The job''s meta, or the owner''s labels.';
COMMENT ON COLUMN alloclog.job_instances.deciding_allocation_id IS 'The ended allocation that best tells its outcome.';
COMMENT ON COLUMN alloclog.job_instances.is_workflow IS 'It is a run of a workflow tool, and is known from its allocations alone.';
COMMENT ON COLUMN alloclog.job_instances.driver_allocation_id IS 'The ended driver whose outcome is the run''s, where a workflow has one. It is not the deciding allocation if another failed first.';

CREATE OR REPLACE VIEW alloclog.job_versions AS
SELECT v.cluster, v.id, v.namespace, v.job, v.job_instance_id, v.version, v.valid_from,
    (SELECT body::jsonb FROM documents d WHERE d.cluster = v.cluster AND d.id = v.id AND NOT d.stub) AS document
FROM job_versions v
-- A version that is known from a pod goes by the pod's hash, and gives way to the numbered ones with that hash.
WHERE NOT EXISTS (
    SELECT FROM job_versions numbered
    WHERE numbered.cluster = v.cluster AND numbered.job_instance_id = v.job_instance_id AND numbered.spec = v.version);

COMMENT ON VIEW alloclog.job_versions IS 'A version of a job''s spec.';
COMMENT ON COLUMN alloclog.job_versions.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.job_versions.id IS 'What allocations.job_version_id refers to.';
COMMENT ON COLUMN alloclog.job_versions.namespace IS 'The scheduler''s namespace.';
COMMENT ON COLUMN alloclog.job_versions.job IS 'What its owner calls the job: a dispatch or periodic launch goes by its parent, a pod by its workflow or its top owner.';
COMMENT ON COLUMN alloclog.job_versions.job_instance_id IS 'The job instance; NULL for a CronJob or a periodic or parameterised job itself.';
COMMENT ON COLUMN alloclog.job_versions.version IS 'Nomad''s version, or the owner''s revision or generation.';
COMMENT ON COLUMN alloclog.job_versions.valid_from IS 'When it was submitted.';
COMMENT ON COLUMN alloclog.job_versions.document IS 'The spec, masked.';

CREATE OR REPLACE VIEW alloclog.instance_names AS
SELECT cluster, id, namespace, job, job_kind, name, submitted_at, labels FROM instances WHERE part_of IS NULL;

COMMENT ON VIEW alloclog.instance_names IS 'A row of job_instances without its outcome, which makes it quick to search.';
COMMENT ON COLUMN alloclog.instance_names.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.instance_names.id IS 'The instance, in job_instances.';
COMMENT ON COLUMN alloclog.instance_names.namespace IS 'Its namespace.';
COMMENT ON COLUMN alloclog.instance_names.job IS 'The job that it is an execution of.';
COMMENT ON COLUMN alloclog.instance_names.job_kind IS 'Nomad''s job type, or the top owner''s kind.';
COMMENT ON COLUMN alloclog.instance_names.name IS 'Its own name.';
COMMENT ON COLUMN alloclog.instance_names.submitted_at IS 'When it was created.';
COMMENT ON COLUMN alloclog.instance_names.labels IS 'The job''s meta, or the owner''s labels.';
