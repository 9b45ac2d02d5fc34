-- The same columns and rows as before, in shapes that Citus can hand to its workers: a SELECT that has a subquery, or is
-- part of a UNION, reads a table, and no function in a FROM is merely STABLE.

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
              FROM documents WHERE cluster = a.cluster AND id = a.id) d) AS document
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
            CASE WHEN i.running > 0 THEN 'running' WHEN i.silent > 0 THEN 'unknown' ELSE 'pending' END
        WHEN i.verdict IN ('succeeded', 'failed') THEN i.verdict
        WHEN i.unplaced THEN 'failed'
        WHEN i.verdict = 'stopped' AND i.deciding_state = 'succeeded' THEN 'stopped'
        ELSE coalesce(i.deciding_state, CASE WHEN i.cause = 'requested' THEN 'stopped' ELSE 'unknown' END)
    END AS state,
    CASE
        WHEN NOT i.ended THEN coalesce(
            CASE WHEN i.placement_resolved_at IS NULL THEN i.placement_cause END, i.stuck_by,
            CASE WHEN i.alive = 0 THEN nullif(i.deciding_cause, 'requested') END)
        WHEN i.verdict = 'succeeded' THEN NULL
        WHEN i.unplaced THEN i.placement_cause
        WHEN i.verdict = 'failed' THEN coalesce(nullif(i.deciding_cause, 'requested'), i.cause)
        WHEN i.verdict IS NULL AND i.deciding_state = 'succeeded' THEN NULL
        ELSE coalesce(i.deciding_cause, i.cause, 'unknown')
    END AS cause,
    coalesce(i.placement_message, (
        SELECT f.message FROM allocations w JOIN faults f ON f.cluster = w.cluster AND f.allocation_id = w.id
        WHERE w.cluster = i.cluster AND w.job_instance_id = i.id AND f.cause = 'unschedulable'
        ORDER BY f.at DESC, f.id LIMIT 1)) AS waited_for,
    i.total AS allocations, i.labels, i.deciding_allocation_id
FROM (
    SELECT i.*, a.total, a.started_at, a.finished_at AS last_finished_at, a.alive, a.running, a.silent, a.stuck_by,
        d.id AS deciding_allocation_id, d.state AS deciding_state, d.cause AS deciding_cause, p.at AS placement_at,
        p.resolved_at AS placement_resolved_at, p.cause AS placement_cause, p.message AS placement_message,
        coalesce(i.verdict IN ('succeeded', 'failed'), false)
            OR (a.alive = 0 AND coalesce(NOT i.active, a.total > 0)) AS ended,
        p.id IS NOT NULL AND coalesce(d.cause, 'requested') = 'requested' AND NOT EXISTS (
            SELECT FROM allocations later
            WHERE later.cluster = i.cluster AND later.job_instance_id = i.id AND later.queued_at >= p.at
                AND later.task_group IS NOT DISTINCT FROM p.task_group) AS unplaced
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
) i;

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
SELECT e.cluster, e.at, e.namespace, coalesce(i.job, e.job), NULL, e.task, e.node, e.type, e.message, e.count, i.id,
    e.object_kind, e.object_name
FROM events e LEFT JOIN instances i ON i.cluster = e.cluster AND i.id = e.about
WHERE NOT e.of_allocation;

CREATE OR REPLACE FUNCTION alloclog.waits(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, namespaces text[] DEFAULT NULL
) RETURNS TABLE (
    cluster text, namespace text, job text, job_instance_id text, allocation_id text, from_at timestamptz,
    to_at timestamptz, seconds numeric, started boolean, waited_for text, message text
) LANGUAGE sql STABLE AS $$
    WITH waited AS (
        SELECT cluster, id, namespace, job, job_instance_id, queued_at, started_at, finished_at FROM alloclog.allocations
        WHERE (started_at IS NOT NULL OR state NOT IN ('running', 'succeeded'))
            AND (coalesce(started_at, finished_at) < since) IS NOT TRUE
            -- Lets an index do the work. The hour is for clocks that differ.
            AND (finished_at IS NULL OR finished_at >= coalesce(since - interval '1 hour', '-infinity'))
            AND (namespaces IS NULL OR namespace = ANY (namespaces))
    ), holdups AS MATERIALIZED (
        -- Only the instances of these allocations, and those with a try that reaches the period, can have waited in it.
        SELECT cluster, id, kind, at, resolved_at, namespace, job, job_instance_id, cause, message FROM alloclog.failures
        WHERE kind = 'placement' AND (namespaces IS NULL OR namespace = ANY (namespaces))
            AND id = ANY (ARRAY(
                SELECT id FROM alloclog.placement_tries
                WHERE (until IS NULL OR at < until) AND (cluster, coalesce(job_instance_id, '')) IN (
                    SELECT cluster, job_instance_id FROM waited
                    UNION SELECT cluster, coalesce(job_instance_id, '') FROM alloclog.placement_tries
                    WHERE (resolved_at < since) IS NOT TRUE)))
    ), placements AS (
        SELECT p.*, a.id AS placed
        FROM holdups p
        LEFT JOIN alloclog.allocations a ON a.cluster = p.cluster AND a.job_instance_id = p.job_instance_id
            AND a.queued_at BETWEEN p.at AND coalesce(p.resolved_at, 'infinity')
    ), reasons AS (
        SELECT cluster, allocation_id, min(at) FILTER (WHERE kind = 'placement') AS at,
            (array_agg(cause ORDER BY length DESC, id))[1] AS cause,
            (array_agg(message ORDER BY length DESC, id))[1] AS message
        FROM (
            SELECT cluster, placed AS allocation_id, id, kind, at, resolved_at - at AS length, cause, message
            FROM placements WHERE placed IS NOT NULL
            UNION ALL
            SELECT h.cluster, h.allocation_id, h.id, h.kind, h.at, h.resolved_at - h.at, h.cause, h.message
            FROM alloclog.failures_during(NULL, until, namespaces) h
            JOIN alloclog.allocations a ON a.cluster = h.cluster AND a.id = h.allocation_id
            WHERE h.kind = 'allocation' AND h.cause IN ('unschedulable', 'image_pull', 'setup_failed', 'start_failed')
                AND h.at <= coalesce(a.started_at, 'infinity')
        ) held
        GROUP BY cluster, allocation_id
    ), spans AS (
        SELECT a.cluster, a.namespace, a.job, a.job_instance_id, a.id AS allocation_id,
            least(r.at, a.queued_at) AS from_at, coalesce(a.started_at, a.finished_at) AS to_at,
            a.started_at IS NOT NULL AS started, r.cause, r.message
        -- A left join, but one that is never done by a nested loop, however few reasons the planner expects.
        FROM waited a FULL JOIN reasons r ON r.cluster = a.cluster AND r.allocation_id = a.id
        WHERE coalesce(a.id, '') <> ''
        UNION ALL
        SELECT DISTINCT cluster, namespace, job, job_instance_id, NULL, at, resolved_at, false, cause, message
        FROM placements WHERE placed IS NULL OR resolved_at IS NULL
    ), ends AS MATERIALIZED (
        -- What still waited when a history ended is not known to have waited longer.
        SELECT c.cluster, least(until, now(), coalesce(
            (SELECT max(to_at) FROM alloclog.coverage WHERE cluster = c.cluster),
            (SELECT max(observed_at) FROM alloclog.revisions WHERE cluster = c.cluster))) AS at
        FROM alloclog.last_changes c WHERE c.cluster IN (SELECT cluster FROM spans WHERE to_at IS NULL)
    )
    SELECT cluster, namespace, job, job_instance_id, allocation_id, from_at, to_at,
        round(greatest(extract(epoch FROM coalesce(to_at, ends.at) - from_at), 0), 3), started, cause, message
    FROM spans LEFT JOIN ends USING (cluster)
    WHERE from_at < coalesce(until, 'infinity') AND (since IS NULL OR coalesce(to_at, ends.at) >= since)
$$;

CREATE OR REPLACE FUNCTION alloclog.scheduled_runs(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, namespaces text[] DEFAULT NULL
) RETURNS TABLE (
    cluster text, namespace text, job text, scheduled_for timestamptz, state text, cause text, job_instance_id text,
    started_at timestamptz, finished_at timestamptz, reason text
) LANGUAGE sql STABLE AS $$
    SELECT cluster, namespace, job, scheduled_for, state, cause, id, started_at, finished_at, NULL
    FROM alloclog.job_instances
    WHERE scheduled_for >= coalesce(since, '-infinity') AND scheduled_for < coalesce(until, 'infinity')
        AND (namespaces IS NULL OR namespace = ANY (namespaces))
    UNION ALL
    SELECT cluster, namespace, job, at, verdict[1], NULL, NULL, NULL, NULL, verdict[2]
    FROM (
        SELECT s.cluster, s.namespace, s.job, due.at, CASE
            WHEN due.at IS NULL THEN ARRAY['unknown', 'its schedule''s times can''t be worked out']
            -- A change is dated when it is seen, a moment after it took effect.
            WHEN s.valid_to < due.at + interval '5 seconds' THEN ARRAY['unknown', 'its spec changed at that moment']
            WHEN due.at > now() - interval '1 minute' THEN ARRAY['unknown', 'it may yet be launched']
            WHEN (
                SELECT count(DISTINCT c.stream) FROM alloclog.coverage c
                WHERE c.cluster = s.cluster AND c.from_at <= due.at AND c.to_at >= due.at + interval '1 minute'
                    AND c.stream = ANY (CASE s.scheduler WHEN 'nomad' THEN '{events}' ELSE '{jobs, cronjobs}'::text[] END)
            ) < CASE s.scheduler WHEN 'nomad' THEN 1 ELSE 2 END
                THEN ARRAY['unknown', 'the history of that time is not proven complete']
            WHEN NOT s.may_overlap AND (
                SELECT coalesce(i.finished_at > due.at, true) FROM alloclog.job_instances i
                WHERE i.cluster = s.cluster AND i.namespace = s.namespace AND i.job = s.job AND i.submitted_at < due.at
                ORDER BY i.submitted_at DESC LIMIT 1
            ) THEN ARRAY['missed', 'the run before had not ended, and overlap is forbidden']
            ELSE ARRAY['missed', 'nothing was launched'] END AS verdict
        FROM alloclog.schedules s
        CROSS JOIN LATERAL (
            SELECT DISTINCT alloclog.cron_times(
                expression, s.time_zone, s.scheduler, greatest(since, s.valid_from + interval '1 microsecond'),
                least(until, s.valid_to, now())) AS at
            FROM jsonb_array_elements_text(s.expressions) expression
        ) due
        WHERE s.active AND (namespaces IS NULL OR s.namespace = ANY (namespaces))
            AND s.valid_from < coalesce(until, 'infinity') AND (since IS NULL OR s.valid_to IS NULL OR s.valid_to > since)
            AND NOT EXISTS (
                SELECT FROM alloclog.job_instances i
                WHERE i.cluster = s.cluster AND i.namespace = s.namespace AND i.job = s.job AND i.scheduled_for = due.at
                    AND starts_with(i.name, s.name))
        OFFSET 0
    ) unlaunched
$$;

CREATE OR REPLACE FUNCTION alloclog.scheduled_jobs(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, namespaces text[] DEFAULT NULL
) RETURNS TABLE (
    cluster text, namespace text, job text, schedule text, time_zone text, status text, last_success_at timestamptz,
    runs bigint, succeeded bigint, failed bigint, missed bigint, unknown bigint, last_missed_at timestamptz
) LANGUAGE sql STABLE AS $$
    WITH specs AS (
        SELECT DISTINCT ON (cluster, namespace, job) cluster, namespace, job, time_zone,
            (SELECT string_agg(expression, '; ') FROM jsonb_array_elements_text(expressions) expression) AS schedule,
            CASE WHEN valid_to < coalesce(until, 'infinity') THEN 'deleted' WHEN active THEN 'active' ELSE 'suspended' END
                AS status
        FROM alloclog.schedules
        WHERE valid_from < coalesce(until, 'infinity') AND (since IS NULL OR valid_to IS NULL OR valid_to > since)
            AND (namespaces IS NULL OR namespace = ANY (namespaces))
        ORDER BY cluster, namespace, job, least(valid_to, until) DESC, valid_from DESC, job_version_id DESC
    ), counts AS (
        SELECT cluster, namespace, job, count(job_instance_id) AS runs,
            count(*) FILTER (WHERE state = 'succeeded') AS succeeded,
            count(*) FILTER (WHERE state IN ('failed', 'lost')) AS failed,
            count(*) FILTER (WHERE state = 'missed') AS missed, count(*) FILTER (WHERE state = 'unknown') AS unknown,
            max(scheduled_for) FILTER (WHERE state = 'missed') AS last_missed_at
        FROM alloclog.scheduled_runs(since, until, namespaces)
        GROUP BY cluster, namespace, job
    )
    SELECT j.cluster, j.namespace, j.job, schedule, time_zone, status,
        (SELECT i.finished_at FROM alloclog.job_instances i
            WHERE i.cluster = c.cluster AND i.namespace = j.namespace AND i.job = j.job AND i.state = 'succeeded'
                AND i.submitted_at < coalesce(until, 'infinity') AND i.finished_at < coalesce(until, 'infinity')
            ORDER BY i.submitted_at DESC LIMIT 1),
        coalesce(runs, 0), coalesce(succeeded, 0), coalesce(failed, 0), coalesce(missed, 0), coalesce(unknown, 0),
        last_missed_at
    FROM (specs FULL JOIN counts USING (cluster, namespace, job)) j
    -- Takes each job to the worker that holds its instances.
    JOIN alloclog.last_changes c ON c.cluster = j.cluster
$$;

-- As before, but with IN for a join that the planner, expecting one troubled instance, did by a nested loop.
CREATE OR REPLACE FUNCTION alloclog.flaky_jobs(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, namespaces text[] DEFAULT NULL
) RETURNS TABLE (
    cluster text, namespace text, job text, instances bigint, failed bigint, recovered bigint, flips bigint,
    troubled_share numeric
) LANGUAGE sql STABLE AS $$
    WITH troubled AS (
        SELECT f.cluster, f.job_instance_id, coalesce(a.job_version_id, '')
        FROM alloclog.failures_during(since, NULL, namespaces) f
        JOIN alloclog.allocations a ON a.cluster = f.cluster AND a.id = f.allocation_id
        WHERE f.job_instance_id IS NOT NULL AND f.blame <> 'platform' AND (f.kind = 'run' OR a.cause = f.cause)
    ), outcomes AS (
        SELECT i.cluster, i.namespace, i.job, i.state = 'failed' AS failed,
            i.state = 'succeeded' AND (i.cluster, i.id, (
                SELECT coalesce(a.job_version_id, '') FROM alloclog.allocations a
                WHERE a.cluster = i.cluster AND a.id = i.deciding_allocation_id)) IN (SELECT * FROM troubled) AS recovered,
            i.state <> lag(i.state) OVER (PARTITION BY i.cluster, i.namespace, i.job ORDER BY i.submitted_at, i.id)
                AS flipped
        FROM alloclog.job_instances i
        WHERE (since IS NULL OR i.submitted_at >= since) AND (until IS NULL OR i.submitted_at < until)
            AND (i.cluster, i.namespace, i.job) IN (
                SELECT cluster, namespace, job FROM alloclog.failures_during(since, NULL, namespaces))
            AND (i.state = 'succeeded' OR i.state = 'failed'
                AND coalesce(i.cause, '') NOT IN (SELECT cause FROM alloclog.causes WHERE blame = 'platform'))
    )
    SELECT cluster, namespace, job, count(*), count(*) FILTER (WHERE failed), count(*) FILTER (WHERE recovered),
        count(*) FILTER (WHERE flipped), round(count(*) FILTER (WHERE failed OR recovered) / count(*)::numeric, 3)
    FROM outcomes
    GROUP BY cluster, namespace, job
    HAVING bool_or(recovered) OR count(*) FILTER (WHERE flipped) >= 2
$$;
