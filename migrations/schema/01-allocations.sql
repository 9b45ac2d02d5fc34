-- Allocations, their runs, and what happened to them.
--
-- The files of this folder are today's views, functions and triggers. They are run in order after the migrations, so
-- to change one, edit it here. The tables are in listener/store/tables.py, and the rows of the view `causes` come from
-- listener/model/causes.py. CONTRIBUTING.md has the rules for a change.
--
-- Queries have shapes that Citus can hand to its workers: a SELECT that has a subquery, or is part of a UNION, reads a
-- table, and no function in a FROM is merely STABLE.

COMMENT ON VIEW alloclog.causes IS 'The causes that alloclog tells apart.';
COMMENT ON COLUMN alloclog.causes.cause IS 'Its name.';
COMMENT ON COLUMN alloclog.causes.blame IS 'Whose fault the cause is: workload, setup, platform, operator, none or unknown.';
COMMENT ON COLUMN alloclog.causes.description IS 'What it means.';

-- What is costly (the document, the predecessor) is a subquery, which runs only when its column is asked for.
CREATE OR REPLACE VIEW alloclog.allocations AS
SELECT a.cluster, a.id,
    (SELECT c.scheduler FROM clusters c WHERE c.cluster = a.cluster) AS scheduler,
    a.name, a.namespace, a.job, a.job_kind, a.job_instance_id, a.job_version_id, a.task_group, a.node, a.node_id,
    a.addresses, a.state, a.cause,
    (SELECT c.blame FROM alloclog.causes c WHERE c.cause = a.cause) AS blame,
    a.message, a.exit_code, a.restarts, a.queued_at, a.placed_at, a.started_at, a.finished_at, a.end_inferred,
    a.predecessor AS previous_id,
    CASE WHEN a.predecessor IS NOT NULL THEN coalesce(
        (SELECT CASE
            WHEN p.state = 'lost' THEN 'migration'
            WHEN a.retry THEN 'retry'
            WHEN p.job_version_id <> a.job_version_id THEN 'update'
            WHEN p.state = 'failed' OR (a.previous_by_slot AND p.cause = 'requested') THEN 'retry'
            ELSE 'migration' END
        FROM allocations p WHERE p.cluster = a.cluster AND p.id = a.predecessor),
        CASE WHEN a.retry THEN 'retry' END) END AS previous_reason,
    a.preempted_by, a.labels,
    (SELECT coalesce(min(d.body) FILTER (WHERE d.n = 2), '{}')::jsonb || min(d.body) FILTER (WHERE d.n = 1)::jsonb
        FROM (SELECT body, row_number() OVER (ORDER BY rank DESC) AS n
              FROM documents WHERE cluster = a.cluster AND id = a.id) d) AS document,
    a.step, a.slot
FROM (
    SELECT *, CASE WHEN a.previous_by_slot THEN (
        SELECT p.id FROM (
            -- Lets the index find the neighbours, so that a long-lived slot is not sorted whole.
            SELECT id, queued_at, finished_at FROM allocations
            WHERE cluster = a.cluster AND job_instance_id = a.job_instance_id AND slot = a.slot AND queued_at <= a.queued_at
            ORDER BY queued_at DESC FETCH FIRST 8 ROWS WITH TIES
        ) p
        WHERE (p.queued_at, coalesce(p.finished_at, 'infinity'), p.id)
            < (a.queued_at, coalesce(a.finished_at, 'infinity'), a.id)
        ORDER BY p.queued_at DESC, p.finished_at DESC, p.id DESC LIMIT 1
    ) ELSE a.previous_id END AS predecessor
    FROM allocations a
) a;

COMMENT ON VIEW alloclog.allocations IS 'A Nomad allocation, a Kubernetes pod or a Mesos task.';
COMMENT ON COLUMN alloclog.allocations.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.allocations.id IS 'The allocation''s id or the pod''s uid; on Mesos the task''s id, a slash, and a digest of its framework and agent.';
COMMENT ON COLUMN alloclog.allocations.scheduler IS 'nomad, kubernetes or mesos.';
COMMENT ON COLUMN alloclog.allocations.name IS 'Its name, which other allocations may have had too.';
COMMENT ON COLUMN alloclog.allocations.namespace IS 'The scheduler''s namespace; on Mesos, the framework''s name.';
COMMENT ON COLUMN alloclog.allocations.job IS 'What its owner calls the job: a dispatch or periodic launch goes by its parent, a pod by its workflow or its top owner, a Mesos task by its name or its group''s.';
COMMENT ON COLUMN alloclog.allocations.job_kind IS 'Nomad''s job type, the kind of the pod''s workflow or top owner, or Task on Mesos.';
COMMENT ON COLUMN alloclog.allocations.job_instance_id IS 'The job instance; NULL while a Nomad allocation''s job has not been seen.';
COMMENT ON COLUMN alloclog.allocations.job_version_id IS 'The version of the spec that it ran last, in job_versions; NULL if that was not seen.';
COMMENT ON COLUMN alloclog.allocations.task_group IS 'Nomad''s task group; on Mesos, the task''s name if its job has another.';
COMMENT ON COLUMN alloclog.allocations.node IS 'The node''s name.';
COMMENT ON COLUMN alloclog.allocations.node_id IS 'Nomad''s node id, or the Mesos agent''s; on Kubernetes, the node''s name.';
COMMENT ON COLUMN alloclog.allocations.addresses IS 'The IP addresses that it held.';
COMMENT ON COLUMN alloclog.allocations.state IS 'pending, running, succeeded, failed, stopped, lost or unknown.';
COMMENT ON COLUMN alloclog.allocations.cause IS 'The root cause of its end, or the fault that holds it up; NULL if it succeeded or is doing well.';
COMMENT ON COLUMN alloclog.allocations.blame IS 'Whose fault the cause is: workload, setup, platform, operator, none or unknown.';
COMMENT ON COLUMN alloclog.allocations.message IS 'The evidence for the cause, in the scheduler''s words where it has any.';
COMMENT ON COLUMN alloclog.allocations.exit_code IS 'Of the run behind the cause; 0 if it succeeded.';
COMMENT ON COLUMN alloclog.allocations.restarts IS 'Summed over its tasks.';
COMMENT ON COLUMN alloclog.allocations.queued_at IS 'When it was created.';
COMMENT ON COLUMN alloclog.allocations.placed_at IS 'When it got its node.';
COMMENT ON COLUMN alloclog.allocations.started_at IS 'When its first task first started.';
COMMENT ON COLUMN alloclog.allocations.finished_at IS 'When it ended; NULL while it has not.';
COMMENT ON COLUMN alloclog.allocations.end_inferred IS 'The scheduler never reported its end, so finished_at is when it was found gone or given up.';
COMMENT ON COLUMN alloclog.allocations.previous_id IS 'The allocation that it replaced.';
COMMENT ON COLUMN alloclog.allocations.previous_reason IS 'Why it replaced that one: retry, update or migration.';
COMMENT ON COLUMN alloclog.allocations.preempted_by IS 'The allocation that it made room for.';
COMMENT ON COLUMN alloclog.allocations.labels IS 'The pod''s or the Mesos task''s labels; on Nomad the job''s, the group''s and the dispatch''s meta, the most specific winning.';
COMMENT ON COLUMN alloclog.allocations.document IS 'The latest payload, masked.';
COMMENT ON COLUMN alloclog.allocations.step IS 'The part of its job that it runs: a Nomad task group, or a workflow''s step, task or role, without the run''s name or the attempt; else NULL.';
COMMENT ON COLUMN alloclog.allocations.slot IS 'Allocations of one instance with the same slot are attempts at the same work; NULL if that is not known.';

-- Nomad moves a live allocation to a newer version of its job. A run that had ended by then keeps the one that it had.
CREATE OR REPLACE VIEW alloclog.task_runs AS
SELECT cluster, id, allocation_id, task, attempt, role, image, started_at, finished_at, exit_code, signal, cause,
    message, state,
    (SELECT CASE WHEN a.native ? 'updated_in_place' AND r.finished_at IS NOT NULL THEN (
            SELECT v.id FROM job_versions own
            JOIN job_versions v ON v.cluster = own.cluster AND v.job_instance_id = own.job_instance_id
            WHERE own.cluster = a.cluster AND own.id = a.job_version_id
                AND v.valid_from <= least(own.valid_from, greatest(r.finished_at, a.queued_at))
            ORDER BY v.valid_from DESC, v.id LIMIT 1)
        ELSE a.job_version_id END
    FROM allocations a WHERE a.cluster = r.cluster AND a.id = r.allocation_id) AS job_version_id,
    (SELECT a.namespace FROM allocations a WHERE a.cluster = r.cluster AND a.id = r.allocation_id) AS namespace,
    (SELECT a.job FROM allocations a WHERE a.cluster = r.cluster AND a.id = r.allocation_id) AS job,
    (SELECT a.node FROM allocations a WHERE a.cluster = r.cluster AND a.id = r.allocation_id) AS node
FROM runs r;

COMMENT ON VIEW alloclog.task_runs IS 'One attempt of a task that was seen, a failed set-up included.';
COMMENT ON COLUMN alloclog.task_runs.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.task_runs.id IS 'The allocation''s id, the task, and Nomad''s attempt or the start of the container''s id; on Mesos, the allocation''s id and the attempt.';
COMMENT ON COLUMN alloclog.task_runs.allocation_id IS 'The allocation, in allocations.';
COMMENT ON COLUMN alloclog.task_runs.task IS 'The Nomad task, the container, or the Mesos task''s name.';
COMMENT ON COLUMN alloclog.task_runs.attempt IS 'The scheduler''s restart count when it began. A missing number is a run that was never shown. Nomad counts no restart after a reboot, so two runs can share a number.';
COMMENT ON COLUMN alloclog.task_runs.job_version_id IS 'The version of the spec when it ended, in job_versions, which a later in-place update does not change; NULL if that was not seen.';
COMMENT ON COLUMN alloclog.task_runs.role IS 'main, init, sidecar, post or ephemeral.';
COMMENT ON COLUMN alloclog.task_runs.image IS 'The container image, if any.';
COMMENT ON COLUMN alloclog.task_runs.started_at IS 'When its process started; NULL if none did.';
COMMENT ON COLUMN alloclog.task_runs.finished_at IS 'When it ended; NULL while it runs.';
COMMENT ON COLUMN alloclog.task_runs.exit_code IS 'NULL if none was reported.';
COMMENT ON COLUMN alloclog.task_runs.signal IS 'The signal that ended it, if the scheduler reports one.';
COMMENT ON COLUMN alloclog.task_runs.cause IS 'Why it ended; NULL if it succeeded or still runs.';
COMMENT ON COLUMN alloclog.task_runs.message IS 'The evidence for the cause, in the scheduler''s words where it has any.';
COMMENT ON COLUMN alloclog.task_runs.state IS 'running, succeeded, failed, stopped, lost or unknown.';
COMMENT ON COLUMN alloclog.task_runs.namespace IS 'The allocation''s namespace.';
COMMENT ON COLUMN alloclog.task_runs.job IS 'The allocation''s job.';
COMMENT ON COLUMN alloclog.task_runs.node IS 'The name of the allocation''s node.';

-- Clocks of servers and nodes differ, so a change is never dated before the one that it follows.
CREATE OR REPLACE VIEW alloclog.transitions AS
SELECT a.cluster, a.id AS allocation_id, t.task, t.at, t.from_state, t.to_state, t.step
FROM allocations a,
LATERAL (
    SELECT task, at, from_state, to_state, row_number() OVER (PARTITION BY task ORDER BY n) AS step
    FROM (
        SELECT task, max(at) OVER w AS at, lag(state) OVER w AS from_state, state AS to_state, row_number() OVER w AS n
        FROM (
            SELECT cluster, NULL::text COLLATE "C" AS task, unnest(ARRAY[0, 1, 2]) AS part, 0::bigint AS attempt,
                unnest(ARRAY[queued_at, running_at, finished_at]) AS at, 0::bigint AS tie,
                unnest(ARRAY['pending', 'running', state]) AS state
            FROM allocations WHERE cluster = a.cluster AND id = a.id
            UNION ALL
            SELECT cluster, NULL, 1, 0, s.at, s.step,
                coalesce(s.state, CASE WHEN a.running_at <= s.at THEN 'running' ELSE 'pending' END)
            FROM sightings s
            WHERE s.cluster = a.cluster AND s.allocation_id = a.id AND s.at < coalesce(a.finished_at, 'infinity')
            UNION ALL
            SELECT DISTINCT cluster, task, 0, 0, a.queued_at, 0, 'pending'
            FROM runs WHERE cluster = a.cluster AND allocation_id = a.id
            UNION ALL
            SELECT cluster, task, 1, attempt, unnest(ARRAY[started_at, finished_at]), unnest(ARRAY[0, 1]),
                unnest(ARRAY['running', state])
            FROM runs WHERE cluster = a.cluster AND allocation_id = a.id
        ) points
        WHERE part <> 1 OR at IS NOT NULL
        WINDOW w AS (PARTITION BY task ORDER BY part, attempt, at, tie, state)
    ) ordered
    WHERE from_state IS DISTINCT FROM to_state
) t;

COMMENT ON VIEW alloclog.transitions IS 'A change in the state of an allocation or of one of its tasks.';
COMMENT ON COLUMN alloclog.transitions.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.transitions.allocation_id IS 'The allocation, in allocations.';
COMMENT ON COLUMN alloclog.transitions.task IS 'The task; NULL for the allocation''s own state.';
COMMENT ON COLUMN alloclog.transitions.at IS 'When it changed.';
COMMENT ON COLUMN alloclog.transitions.from_state IS 'The state before; NULL at first.';
COMMENT ON COLUMN alloclog.transitions.to_state IS 'The state after.';
COMMENT ON COLUMN alloclog.transitions.step IS 'Counts from 1, and orders changes that share a time.';

CREATE OR REPLACE VIEW alloclog.events AS
SELECT e.cluster, e.at, coalesce(a.namespace, e.namespace) AS namespace, a.job, e.about AS allocation_id, e.task,
    coalesce(e.node, a.node) AS node, e.type, e.message, e.count, a.job_instance_id, e.object_kind,
    coalesce(e.object_name, a.name) AS object_name
FROM events e LEFT JOIN allocations a ON a.cluster = e.cluster AND a.id = e.about
WHERE e.of_allocation AND e.about <> ''
UNION ALL
-- Some Events give only a name, and names are used again: take the allocation that had it then. Cluster and id are
-- the key; the other columns of DISTINCT ON let a condition on them inside.
(SELECT DISTINCT ON (e.cluster, e.id, e.at, e.object_kind) e.cluster, e.at, e.namespace, a.job, a.id, e.task,
    coalesce(e.node, a.node), e.type, e.message, e.count, a.job_instance_id, e.object_kind, e.object_name
FROM events e LEFT JOIN allocations a
    ON a.cluster = e.cluster AND a.name = e.object_name AND a.namespace = e.namespace AND a.queued_at <= e.at
WHERE e.of_allocation AND e.about = ''
ORDER BY e.cluster, e.id, e.at, e.object_kind, a.queued_at DESC, a.finished_at, a.id)
UNION ALL
SELECT e.cluster, e.at, e.namespace, coalesce(i.job, e.job), NULL, e.task, e.node, e.type, e.message, e.count,
    coalesce(i.part_of, i.id), e.object_kind, e.object_name
FROM events e LEFT JOIN instances i ON i.cluster = e.cluster AND i.id = e.about
WHERE NOT e.of_allocation;

COMMENT ON VIEW alloclog.events IS 'A Nomad task event, a Kubernetes Event with its latest count, or a Mesos task''s status.';
COMMENT ON COLUMN alloclog.events.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.events.at IS 'When it last happened.';
COMMENT ON COLUMN alloclog.events.namespace IS 'The scheduler''s namespace.';
COMMENT ON COLUMN alloclog.events.job IS 'What its owner calls the job: a dispatch or periodic launch goes by its parent, a pod by its workflow or its top owner, a Mesos task by its name or its group''s.';
COMMENT ON COLUMN alloclog.events.allocation_id IS 'The allocation that it is about, if any.';
COMMENT ON COLUMN alloclog.events.task IS 'The Nomad task, the container, or the Mesos task''s name.';
COMMENT ON COLUMN alloclog.events.node IS 'The node''s name.';
COMMENT ON COLUMN alloclog.events.type IS 'Nomad''s event type, the Event''s reason, or the state in a Mesos status.';
COMMENT ON COLUMN alloclog.events.message IS 'The scheduler''s words, masked.';
COMMENT ON COLUMN alloclog.events.count IS 'How often it happened.';
COMMENT ON COLUMN alloclog.events.job_instance_id IS 'The job instance, in job_instances.';
COMMENT ON COLUMN alloclog.events.object_kind IS 'The kind of object that it is about.';
COMMENT ON COLUMN alloclog.events.object_name IS 'That object''s name.';

-- A third of an allocation's revisions change only modify_index and modify_time. So that its row need not be written for
-- those, they come from the document. OFFSET 0 keeps the document from being read again for each column.
CREATE OR REPLACE VIEW alloclog.nomad_allocations AS
SELECT a.cluster, a.id, a.name, a.namespace, a.native ->> 'job_id' AS job_id, a.native ->> 'eval_id' AS eval_id,
    a.node_id, a.node AS node_name, a.task_group, a.native ->> 'client_status' AS client_status,
    d.document ->> 'ClientDescription' AS client_description, a.native ->> 'desired_status' AS desired_status,
    (a.native ->> 'create_index')::bigint AS create_index,
    CASE WHEN d.document ->> 'ModifyIndex' ~ '^[0-9]{1,18}$' THEN (d.document ->> 'ModifyIndex')::bigint
        ELSE (a.native ->> 'modify_index')::bigint END AS modify_index,
    (a.native ->> 'alloc_modify_index')::bigint AS alloc_modify_index, a.queued_at AS create_time,
    'epoch'::timestamptz + interval '1 microsecond' * CASE WHEN d.document ->> 'ModifyTime' ~ '^[1-6][0-9]{18}$'
        THEN left(d.document ->> 'ModifyTime', -3)::bigint ELSE (a.native ->> 'modify_time')::bigint END AS modify_time,
    a.previous_id AS previous_allocation,
    nullif(d.document -> 'AllocatedResources', 'null') AS allocated_resources,
    nullif(d.document -> 'Resources', 'null') AS resources,
    nullif(d.document -> 'SharedResources', 'null') AS shared_resources,
    nullif(d.document -> 'TaskResources', 'null') AS task_resources,
    nullif(d.document -> 'TaskStates', 'null') AS task_states,
    nullif(d.document -> 'Metrics', 'null') AS metrics,
    nullif(d.document -> 'NetworkStatus', 'null') AS network_status,
    nullif(d.document -> 'RescheduleTracker', 'null') AS reschedule_tracker,
    d.document ->> 'DesiredDescription' AS desired_description
FROM allocations a
CROSS JOIN LATERAL (SELECT document FROM alloclog.allocations v WHERE v.cluster = a.cluster AND v.id = a.id OFFSET 0) d
WHERE a.cluster IN (SELECT cluster FROM clusters WHERE scheduler = 'nomad');

COMMENT ON VIEW alloclog.nomad_allocations IS 'A Nomad allocation, in Nomad''s own terms.';
COMMENT ON COLUMN alloclog.nomad_allocations.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.nomad_allocations.id IS 'Nomad''s ID.';
COMMENT ON COLUMN alloclog.nomad_allocations.name IS 'Nomad''s Name.';
COMMENT ON COLUMN alloclog.nomad_allocations.namespace IS 'Nomad''s Namespace.';
COMMENT ON COLUMN alloclog.nomad_allocations.job_id IS 'Nomad''s JobID.';
COMMENT ON COLUMN alloclog.nomad_allocations.eval_id IS 'Nomad''s EvalID.';
COMMENT ON COLUMN alloclog.nomad_allocations.node_id IS 'Nomad''s NodeID.';
COMMENT ON COLUMN alloclog.nomad_allocations.node_name IS 'Nomad''s NodeName.';
COMMENT ON COLUMN alloclog.nomad_allocations.task_group IS 'Nomad''s TaskGroup.';
COMMENT ON COLUMN alloclog.nomad_allocations.client_status IS 'Nomad''s ClientStatus.';
COMMENT ON COLUMN alloclog.nomad_allocations.client_description IS 'Nomad''s ClientDescription.';
COMMENT ON COLUMN alloclog.nomad_allocations.desired_status IS 'Nomad''s DesiredStatus.';
COMMENT ON COLUMN alloclog.nomad_allocations.create_index IS 'Nomad''s CreateIndex.';
COMMENT ON COLUMN alloclog.nomad_allocations.modify_index IS 'Nomad''s ModifyIndex.';
COMMENT ON COLUMN alloclog.nomad_allocations.alloc_modify_index IS 'Nomad''s AllocModifyIndex.';
COMMENT ON COLUMN alloclog.nomad_allocations.create_time IS 'Nomad''s CreateTime.';
COMMENT ON COLUMN alloclog.nomad_allocations.modify_time IS 'Nomad''s ModifyTime.';
COMMENT ON COLUMN alloclog.nomad_allocations.previous_allocation IS 'Nomad''s PreviousAllocation.';
COMMENT ON COLUMN alloclog.nomad_allocations.allocated_resources IS 'Nomad''s AllocatedResources.';
COMMENT ON COLUMN alloclog.nomad_allocations.resources IS 'Nomad''s Resources.';
COMMENT ON COLUMN alloclog.nomad_allocations.shared_resources IS 'Nomad''s SharedResources.';
COMMENT ON COLUMN alloclog.nomad_allocations.task_resources IS 'Nomad''s TaskResources.';
COMMENT ON COLUMN alloclog.nomad_allocations.task_states IS 'Nomad''s TaskStates.';
COMMENT ON COLUMN alloclog.nomad_allocations.metrics IS 'Nomad''s Metrics.';
COMMENT ON COLUMN alloclog.nomad_allocations.network_status IS 'Nomad''s NetworkStatus.';
COMMENT ON COLUMN alloclog.nomad_allocations.reschedule_tracker IS 'Nomad''s RescheduleTracker.';
COMMENT ON COLUMN alloclog.nomad_allocations.desired_description IS 'Nomad''s DesiredDescription.';

-- Function bodies name the schema of all that they read, and are plain SQL where possible, so that PostgreSQL inlines
-- them and a caller's WHERE reaches the indexes.

CREATE OR REPLACE VIEW alloclog.changes AS SELECT cluster, id AS allocation_id, stored_at FROM allocations;

COMMENT ON VIEW alloclog.changes IS 'When each allocation''s row was last written. Within a cluster, a later commit has a later stored_at.';
COMMENT ON COLUMN alloclog.changes.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.changes.allocation_id IS 'The allocation, in allocations.';
COMMENT ON COLUMN alloclog.changes.stored_at IS 'By the database''s clock. Many rows can share one.';

CREATE OR REPLACE VIEW alloclog.last_changes AS
SELECT c.cluster, (SELECT max(a.stored_at) FROM allocations a WHERE a.cluster = c.cluster) AS stored_at FROM clusters c;

COMMENT ON VIEW alloclog.last_changes IS 'A recorded cluster, with its newest row in changes.';
COMMENT ON COLUMN alloclog.last_changes.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.last_changes.stored_at IS 'When an allocation was last written; NULL if it has none.';

CREATE OR REPLACE FUNCTION alloclog.allocations_at(t timestamptz) RETURNS SETOF alloclog.allocations LANGUAGE sql STABLE AS $$
    SELECT a.cluster, a.id, a.scheduler, a.name, a.namespace, a.job, a.job_kind, a.job_instance_id, a.job_version_id,
        a.task_group, a.node, a.node_id, a.addresses,
        (SELECT s.to_state FROM alloclog.transitions s
            WHERE s.cluster = a.cluster AND s.allocation_id = a.id AND s.task IS NULL AND s.at <= t
            ORDER BY s.step DESC LIMIT 1),
        a.cause, a.blame, a.message, a.exit_code, a.restarts, a.queued_at, a.placed_at, a.started_at, a.finished_at,
        a.end_inferred, a.previous_id, a.previous_reason, a.preempted_by, a.labels, a.document, a.step, a.slot
    FROM alloclog.allocations a
    WHERE a.queued_at <= t AND (a.finished_at IS NULL OR a.finished_at > t)
$$;

COMMENT ON FUNCTION alloclog.allocations_at IS 'The allocations that had been created and had not ended at a time, with the state that they had then. The other columns are as they are now.';
