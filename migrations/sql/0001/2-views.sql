CREATE VIEW alloclog.causes (cause, blame, description) AS VALUES
    ('exit_code', 'workload', 'Exited non-zero, or exited where it had to keep running'),
    ('signal', 'workload', 'Ended by a signal that was no part of stopping it'),
    ('oom_killed', 'workload', 'Ran out of memory'),
    ('disk_limit', 'workload', 'Went over its own storage limit'),
    ('unhealthy', 'workload', 'Killed or failed by a probe or health check'),
    ('deadline', 'workload', 'Ran out of time'),
    ('image_pull', 'setup', 'Its image could not be had'),
    ('setup_failed', 'setup', 'An artifact, template, config, secret, volume or hook failed, or no pod could be created'),
    ('start_failed', 'setup', 'The driver or runtime could not start the command'),
    ('unschedulable', 'platform', 'No node fits'),
    ('rejected', 'platform', 'The node refused it'),
    ('evicted', 'platform', 'Evicted under pressure on the node'),
    ('preempted', 'platform', 'Made room for other work'),
    ('drained', 'platform', 'Its node was drained or shut down, or the eviction API removed it'),
    ('node_taint', 'platform', 'Its node got a taint that it did not tolerate'),
    ('device_taint', 'platform', 'Its device got a taint that it did not tolerate'),
    ('node_lost', 'platform', 'Its node died or was removed'),
    ('requested', 'operator', 'Stopped, restarted, deleted, scaled down or replaced by an update'),
    ('sibling', 'none', 'Ended because another task failed or finished'),
    ('unknown', 'unknown', 'No evidence');

-- What is costly (the document, the predecessor) is a subquery, which runs only when its column is asked for.
CREATE VIEW alloclog.allocations AS
SELECT a.cluster, a.id,
    (SELECT c.scheduler FROM clusters c WHERE c.cluster = a.cluster) AS scheduler,
    a.name, a.namespace, a.job, a.job_kind, a.job_instance_id, a.job_version_id, a.task_group, a.node, a.node_id,
    a.addresses, a.state, a.cause,
    (SELECT c.blame FROM alloclog.causes c WHERE c.cause = a.cause) AS blame,
    a.message, a.exit_code, a.restarts, a.queued_at, a.placed_at, a.started_at, a.finished_at, a.end_inferred,
    link.previous_id,
    CASE WHEN link.previous_id IS NOT NULL THEN coalesce(
        (SELECT CASE
            WHEN p.state = 'lost' THEN 'migration'
            WHEN a.retry THEN 'retry'
            WHEN p.job_version_id <> a.job_version_id THEN 'update'
            WHEN p.state = 'failed' OR (a.previous_by_slot AND p.cause = 'requested') THEN 'retry'
            ELSE 'migration' END
        FROM allocations p WHERE p.cluster = a.cluster AND p.id = link.previous_id),
        CASE WHEN a.retry THEN 'retry' END) END AS previous_reason,
    a.preempted_by, a.labels,
    (SELECT coalesce(min(d.body) FILTER (WHERE d.n = 2), '{}')::jsonb || min(d.body) FILTER (WHERE d.n = 1)::jsonb
        FROM (SELECT body, row_number() OVER (ORDER BY rank DESC) AS n
              FROM documents WHERE cluster = a.cluster AND id = a.id) d) AS document
FROM allocations a,
LATERAL (SELECT CASE WHEN a.previous_by_slot THEN (
    SELECT p.id FROM (
        -- Lets the index find the neighbours, so that a long-lived slot is not sorted whole.
        SELECT id, queued_at, finished_at FROM allocations
        WHERE cluster = a.cluster AND job_instance_id = a.job_instance_id AND slot = a.slot AND queued_at <= a.queued_at
        ORDER BY queued_at DESC FETCH FIRST 8 ROWS WITH TIES
    ) p
    WHERE (p.queued_at, coalesce(p.finished_at, 'infinity'), p.id)
        < (a.queued_at, coalesce(a.finished_at, 'infinity'), a.id)
    ORDER BY p.queued_at DESC, p.finished_at DESC, p.id DESC LIMIT 1
) ELSE a.previous_id END AS previous_id) link;

CREATE VIEW alloclog.task_runs AS
SELECT cluster, id, allocation_id, task, attempt, role, image, started_at, finished_at, exit_code, signal, cause,
    message, state
FROM runs;

-- A try to place is over when the scheduler says so, when a retry gets an allocation, or with its instance. Nomad may
-- try anew whenever capacity changes: tries that follow each other without a pause are one failure, named by the first.
CREATE VIEW placements AS
SELECT cluster, (array_agg(id ORDER BY at, id))[1] AS id, min(at) AS at, namespace, job, job_instance_id, task_group,
    cause, (array_agg(message ORDER BY at DESC, id DESC))[1] AS message,
    (array_agg(resolved_at ORDER BY at DESC, id DESC))[1] AS resolved_at
FROM (
    SELECT *, count(*) FILTER (WHERE after_pause) OVER (
        PARTITION BY cluster, job_instance_id, namespace, job, task_group ORDER BY at, id) AS episode
    FROM (
        SELECT *, at > interval '2 seconds' + lag(resolved_at) OVER (
            PARTITION BY cluster, job_instance_id, namespace, job, task_group ORDER BY at, id) AS after_pause
        FROM (
            SELECT f.cluster, f.id, f.at, f.namespace, f.job, f.job_instance_id, f.task_group, f.cause, f.message,
                coalesce(
                    f.resolved_at,
                    (SELECT min(a.queued_at) FROM allocations a WHERE a.cluster = f.cluster
                        AND a.job_instance_id = f.job_instance_id AND a.queued_at >= f.retried_at),
                    (SELECT greatest(i.finished_at, f.at) FROM instances i
                        WHERE i.cluster = f.cluster AND i.id = f.job_instance_id AND NOT i.active)
                ) AS resolved_at
            FROM faults f WHERE f.allocation_id IS NULL
        ) tries
    ) compared
) numbered
GROUP BY cluster, job_instance_id, namespace, job, task_group, cause, episode;

CREATE VIEW alloclog.failures AS
SELECT f.cluster, f.id, f.kind, f.at, f.resolved_at, f.namespace, f.job, f.job_instance_id, f.allocation_id, f.run_id,
    f.task, f.node, f.cause, (SELECT c.blame FROM alloclog.causes c WHERE c.cause = f.cause) AS blame, f.exit_code,
    f.message
FROM (
    SELECT r.cluster, r.id, 'run' AS kind, r.finished_at AS at, r.resolved_at, a.namespace, a.job, a.job_instance_id,
        r.allocation_id, r.id AS run_id, r.task, a.node, r.cause, r.exit_code, r.message
    FROM runs r JOIN allocations a ON a.cluster = r.cluster AND a.id = r.allocation_id
    WHERE r.is_failure
    UNION ALL
    SELECT f.cluster, f.id, 'allocation', f.at, f.resolved_at, a.namespace, a.job, a.job_instance_id,
        f.allocation_id, NULL, f.task, CASE WHEN f.cause <> 'unschedulable' THEN a.node END, f.cause, NULL, f.message
    FROM faults f JOIN allocations a ON a.cluster = f.cluster AND a.id = f.allocation_id
    UNION ALL
    SELECT cluster, id, 'placement', at, resolved_at, namespace, job, job_instance_id,
        NULL, NULL, NULL, NULL, cause, NULL, message
    FROM placements
) f;

CREATE VIEW alloclog.job_instances AS
SELECT i.cluster, i.id, i.namespace, i.job, i.job_kind, i.name, i.scheduled_for, i.submitted_at, a.started_at,
    CASE
        WHEN NOT phase.ended THEN NULL
        WHEN i.verdict IN ('succeeded', 'failed') THEN coalesce(i.finished_at, a.finished_at, i.submitted_at)
        WHEN phase.unplaced THEN greatest(a.finished_at, i.finished_at, p.at)
        ELSE coalesce(a.finished_at, i.finished_at, i.submitted_at)
    END AS finished_at,
    CASE
        WHEN NOT phase.ended THEN
            CASE WHEN a.running > 0 THEN 'running' WHEN a.silent > 0 THEN 'unknown' ELSE 'pending' END
        WHEN i.verdict IN ('succeeded', 'failed') THEN i.verdict
        WHEN phase.unplaced THEN 'failed'
        WHEN i.verdict = 'stopped' AND d.state = 'succeeded' THEN 'stopped'
        ELSE coalesce(d.state, CASE WHEN i.cause = 'requested' THEN 'stopped' ELSE 'unknown' END)
    END AS state,
    CASE
        WHEN NOT phase.ended THEN coalesce(
            CASE WHEN p.resolved_at IS NULL THEN p.cause END, a.stuck_by,
            CASE WHEN a.alive = 0 THEN nullif(d.cause, 'requested') END)
        WHEN i.verdict = 'succeeded' THEN NULL
        WHEN phase.unplaced THEN p.cause
        WHEN i.verdict = 'failed' THEN coalesce(nullif(d.cause, 'requested'), i.cause)
        WHEN i.verdict IS NULL AND d.state = 'succeeded' THEN NULL
        ELSE coalesce(d.cause, i.cause, 'unknown')
    END AS cause,
    coalesce(p.message, (
        SELECT f.message FROM allocations w JOIN faults f ON f.cluster = w.cluster AND f.allocation_id = w.id
        WHERE w.cluster = i.cluster AND w.job_instance_id = i.id AND f.cause = 'unschedulable'
        ORDER BY f.at DESC, f.id LIMIT 1)) AS waited_for,
    a.total AS allocations, i.labels, d.id AS deciding_allocation_id
FROM instances i
CROSS JOIN LATERAL (
    SELECT count(*) AS total, min(started_at) AS started_at, max(finished_at) AS finished_at,
        count(*) FILTER (WHERE finished_at IS NULL) AS alive,
        count(*) FILTER (WHERE finished_at IS NULL AND state = 'running') AS running,
        count(*) FILTER (WHERE finished_at IS NULL AND state = 'unknown') AS silent,
        (array_agg(cause ORDER BY queued_at, id) FILTER (WHERE finished_at IS NULL AND cause IS NOT NULL))[1] AS stuck_by
    FROM allocations WHERE cluster = i.cluster AND job_instance_id = i.id
) a
-- The allocation that tells how the instance ended. Of a job that runs to completion: the worst of those that nothing
-- replaced. Of one that runs until it is stopped: the last to end. Of one that its scheduler failed: the last to fail.
LEFT JOIN LATERAL (
    SELECT id, state, cause FROM (
        SELECT id, state, cause, finished_at,
            row_number() OVER (PARTITION BY coalesce(slot, id) ORDER BY queued_at DESC, finished_at DESC, id) AS newness
        FROM allocations WHERE cluster = i.cluster AND job_instance_id = i.id
    ) held
    WHERE finished_at IS NOT NULL AND (newness = 1 OR i.verdict IS NOT NULL)
    ORDER BY
        CASE WHEN i.verdict IS NULL THEN
            array_position(ARRAY['failed', 'lost', 'unknown', 'stopped', 'succeeded'], state) END,
        CASE WHEN i.verdict = 'failed' THEN coalesce(cause, 'requested') = 'requested' END,
        finished_at DESC, id
    LIMIT 1
) d ON true
LEFT JOIN LATERAL (
    SELECT * FROM placements WHERE cluster = i.cluster AND job_instance_id = i.id ORDER BY at DESC, id LIMIT 1
) p ON true
CROSS JOIN LATERAL (
    SELECT
        coalesce(i.verdict IN ('succeeded', 'failed'), false)
            OR (a.alive = 0 AND coalesce(NOT i.active, a.total > 0)) AS ended,
        p.id IS NOT NULL AND coalesce(d.cause, 'requested') = 'requested' AND NOT EXISTS (
            SELECT FROM allocations later
            WHERE later.cluster = i.cluster AND later.job_instance_id = i.id AND later.queued_at >= p.at
                AND later.task_group IS NOT DISTINCT FROM p.task_group) AS unplaced
) phase;

-- Clocks of servers and nodes differ, so a change is never dated before the one that it follows.
CREATE VIEW alloclog.transitions AS
SELECT a.cluster, a.id AS allocation_id, t.task, t.at, t.from_state, t.to_state, t.step
FROM allocations a,
LATERAL (
    SELECT task, at, from_state, to_state, row_number() OVER (PARTITION BY task ORDER BY n) AS step
    FROM (
        SELECT task, max(at) OVER w AS at, lag(state) OVER w AS from_state, state AS to_state, row_number() OVER w AS n
        FROM (
            SELECT NULL::text COLLATE "C" AS task, 0 AS part, 0::bigint AS attempt, a.queued_at AS at, 0::bigint AS tie,
                'pending' AS state
            UNION ALL
            SELECT NULL, 1, 0, a.running_at, 0, 'running' WHERE a.running_at IS NOT NULL
            UNION ALL
            SELECT NULL, 1, 0, s.at, s.step,
                coalesce(s.state, CASE WHEN a.running_at <= s.at THEN 'running' ELSE 'pending' END)
            FROM sightings s
            WHERE s.cluster = a.cluster AND s.allocation_id = a.id AND s.at < coalesce(a.finished_at, 'infinity')
            UNION ALL
            SELECT NULL, 2, 0, a.finished_at, 0, a.state
            UNION ALL
            SELECT DISTINCT task, 0, 0, a.queued_at, 0, 'pending'
            FROM runs WHERE cluster = a.cluster AND allocation_id = a.id
            UNION ALL
            SELECT r.task, 1, r.attempt, edge.at, edge.tie, edge.state
            FROM runs r,
                LATERAL (VALUES (r.started_at, 0, 'running'), (r.finished_at, 1, r.state)) edge (at, tie, state)
            WHERE r.cluster = a.cluster AND r.allocation_id = a.id AND edge.at IS NOT NULL
        ) points
        WINDOW w AS (PARTITION BY task ORDER BY part, attempt, at, tie, state)
    ) ordered
    WHERE from_state IS DISTINCT FROM to_state
) t;

CREATE VIEW alloclog.events AS
SELECT e.cluster, e.at, coalesce(a.namespace, e.namespace) AS namespace, a.job, e.about AS allocation_id, e.task,
    coalesce(e.node, a.node) AS node, e.type, e.message, e.count, a.job_instance_id, e.object_kind,
    coalesce(e.object_name, a.name) AS object_name
FROM events e LEFT JOIN allocations a ON a.cluster = e.cluster AND a.id = e.about
WHERE e.of_allocation AND e.about <> ''
UNION ALL
-- Some Events give only a name, and names are used again: take the allocation that had it then.
SELECT e.cluster, e.at, e.namespace, a.job, a.id, e.task, coalesce(e.node, a.node), e.type, e.message, e.count,
    a.job_instance_id, e.object_kind, e.object_name
FROM events e LEFT JOIN LATERAL (
    SELECT * FROM allocations
    WHERE cluster = e.cluster AND name = e.object_name AND namespace = e.namespace AND queued_at <= e.at
    ORDER BY queued_at DESC, finished_at, id LIMIT 1
) a ON true
WHERE e.of_allocation AND e.about = ''
UNION ALL
SELECT e.cluster, e.at, e.namespace, coalesce(i.job, e.job), NULL, e.task, e.node, e.type, e.message, e.count, i.id,
    e.object_kind, e.object_name
FROM events e LEFT JOIN instances i ON i.cluster = e.cluster AND i.id = e.about
WHERE NOT e.of_allocation;

CREATE VIEW alloclog.job_versions AS
SELECT v.cluster, v.id, v.namespace, v.job, v.job_instance_id, v.version, v.valid_from,
    (SELECT body::jsonb FROM documents d WHERE d.cluster = v.cluster AND d.id = v.id AND NOT d.stub) AS document
FROM job_versions v;

CREATE VIEW alloclog.nodes AS
WITH dated AS (
    SELECT *, count(labels) OVER w AS labelled,
        -- The payload's time dates this state if it moved on, or if the conditions changed within its second.
        CASE WHEN changed_at > coalesce(lag(changed_at) OVER w, '-infinity')
            OR (changed_at = lag(changed_at) OVER w AND conditions <> lag(conditions) OVER w)
        THEN changed_at ELSE observed_at END AS at
    FROM node_states WINDOW w AS (PARTITION BY cluster, node_id ORDER BY "order")
), filled AS (
    SELECT cluster, node_id, node, "order", gone, ready, schedulable, conditions, taints,
        first_value(labels) OVER (PARTITION BY cluster, node_id, labelled ORDER BY "order") AS labels,
        max(at) OVER (PARTITION BY cluster, node_id ORDER BY "order") AS at
    FROM dated
), compared AS (
    SELECT *, jsonb_build_array(gone, ready, schedulable, conditions, taints, labels) IS DISTINCT FROM
        lag(jsonb_build_array(gone, ready, schedulable, conditions, taints, labels))
            OVER (PARTITION BY cluster, node_id ORDER BY "order") AS changed
    FROM filled
), spans AS (
    SELECT *, lead(at) OVER (PARTITION BY cluster, node_id ORDER BY "order") AS until FROM compared WHERE changed
)
SELECT cluster, node_id, node, at AS valid_from, until AS valid_to, ready, schedulable, conditions,
    coalesce(labels, '{}') AS labels, coalesce(taints, '[]') AS taints
FROM spans WHERE NOT gone AND until IS DISTINCT FROM at;

-- OFFSET 0 keeps the document from being read again for each column.
CREATE VIEW alloclog.nomad_allocations AS
SELECT a.cluster, a.id, a.name, a.namespace, a.native ->> 'job_id' AS job_id, a.native ->> 'eval_id' AS eval_id,
    a.node_id, a.node AS node_name, a.task_group, a.native ->> 'client_status' AS client_status,
    d.document ->> 'ClientDescription' AS client_description, a.native ->> 'desired_status' AS desired_status,
    (a.native ->> 'create_index')::bigint AS create_index, (a.native ->> 'modify_index')::bigint AS modify_index,
    (a.native ->> 'alloc_modify_index')::bigint AS alloc_modify_index, a.queued_at AS create_time,
    'epoch'::timestamptz + (a.native ->> 'modify_time')::bigint * interval '1 microsecond' AS modify_time,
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

CREATE VIEW alloclog.revisions AS
SELECT cluster, kind, id, position::text AS version, nullif(observed_at, 'epoch') AS observed_at, epoch::bigint,
    position, (ARRAY['stub', 'full', 'deleted', 'absent'])[form + 1] AS form,
    CASE WHEN live THEN 'live' ELSE 'imported' END AS origin
FROM revisions;

CREATE VIEW alloclog.rejects AS SELECT cluster, at, error, payload FROM rejects;

CREATE VIEW alloclog.logs AS SELECT cluster, run_id, stream, allocation_id, task, captured_at, text FROM logs;

-- Listeners that first start together begin their spans moments apart, and the earlier may never prove the space
-- between. Recording then counts from the later one's start. A span that follows a break has a reason, so is not this.
CREATE VIEW proofs AS
SELECT cluster, stream, from_at, to_at, next_at, next_reason
FROM (
    SELECT cluster, stream, from_at, to_at, lead(from_at) OVER w AS next_at, lead(gap_reason) OVER w AS next_reason,
        first_value(from_at) OVER w AS began_at
    FROM spans WINDOW w AS (PARTITION BY cluster, stream ORDER BY from_at)
) s
WHERE (next_reason IS NULL AND next_at < began_at + interval '5 seconds') IS NOT TRUE;

CREATE VIEW alloclog.coverage AS SELECT cluster, stream, from_at, to_at FROM proofs;

-- Spans that touch are merged as they are stored, so every space between two is a gap.
CREATE VIEW alloclog.gaps AS
SELECT s.cluster, s.stream, s.to_at AS from_at, s.next_at AS to_at,
    CASE WHEN s.next_at IS NOT NULL THEN coalesce(s.next_reason, 'nothing proves this stretch complete')
    ELSE coalesce(now.problem, 'no listener is following this stream') END AS reason
FROM proofs s
CROSS JOIN LATERAL (
    SELECT bool_or(problem IS NULL OR optional) AS followed, min(problem) AS problem
    FROM leases WHERE cluster = s.cluster AND stream = s.stream AND alive_until > now()
) now
WHERE s.next_at IS NOT NULL OR now.followed IS NOT TRUE;

CREATE VIEW alloclog.streams AS
SELECT c.cluster, s.stream,
    CASE WHEN s.stream IS NOT NULL THEN coalesce(l.connected, false) END AS connected,
    CASE WHEN l.listeners > 0 THEN coalesce(round(extract(epoch FROM now() - l.spool_since), 1), 0) END
        AS lag_seconds,
    l.spool_records, l.spool_bytes,
    (SELECT max(to_at) FROM spans WHERE cluster = c.cluster AND stream = s.stream) AS complete_until,
    (SELECT count(*) FROM alloclog.gaps WHERE cluster = c.cluster AND stream = s.stream) AS gaps,
    (SELECT count(*) FROM rejects WHERE cluster = c.cluster) AS rejects,
    l.listeners, c.scheduler, coalesce(l.optional, false) AS optional,
    CASE WHEN s.stream IS NOT NULL AND l.connected IS NOT TRUE
        THEN coalesce(l.problem, 'no listener is running') END AS problem
FROM clusters c
LEFT JOIN (SELECT cluster, stream FROM cursors UNION SELECT cluster, stream FROM leases) s USING (cluster)
CROSS JOIN LATERAL (
    SELECT count(*) FILTER (WHERE alive) AS listeners, bool_or(problem IS NULL AND alive) AS connected,
        bool_and(optional) AS optional, min(problem) FILTER (WHERE alive) AS problem,
        coalesce(max(spool_records) FILTER (WHERE alive), max(spool_records)) AS spool_records,
        coalesce(max(spool_bytes) FILTER (WHERE alive), max(spool_bytes)) AS spool_bytes,
        min(spool_since) FILTER (WHERE alive) AS spool_since
    FROM (SELECT *, alive_until > now() AS alive FROM leases
        WHERE cluster = c.cluster AND stream = s.stream) own
) l;

CREATE FUNCTION alloclog.allocations_at(t timestamptz) RETURNS SETOF alloclog.allocations LANGUAGE sql STABLE AS $$
    SELECT a.cluster, a.id, a.scheduler, a.name, a.namespace, a.job, a.job_kind, a.job_instance_id, a.job_version_id,
        a.task_group, a.node, a.node_id, a.addresses,
        (SELECT s.to_state FROM alloclog.transitions s
            WHERE s.cluster = a.cluster AND s.allocation_id = a.id AND s.task IS NULL AND s.at <= t
            ORDER BY s.step DESC LIMIT 1),
        a.cause, a.blame, a.message, a.exit_code, a.restarts, a.queued_at, a.placed_at, a.started_at, a.finished_at,
        a.end_inferred, a.previous_id, a.previous_reason, a.preempted_by, a.labels, a.document
    FROM alloclog.allocations a
    WHERE a.queued_at <= t AND (a.finished_at IS NULL OR a.finished_at > t)
$$;
