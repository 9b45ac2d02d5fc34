-- The reports on failures and on waiting.

CREATE OR REPLACE FUNCTION alloclog.failures_during(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, namespaces text[] DEFAULT NULL
) RETURNS SETOF alloclog.failures LANGUAGE sql STABLE AS $$
    SELECT * FROM alloclog.failures f
    WHERE (since IS NULL OR f.at >= since) AND (until IS NULL OR f.at < until)
        AND (namespaces IS NULL OR f.namespace = ANY (namespaces))
$$;

COMMENT ON FUNCTION alloclog.failures_during IS 'The failures from since up to but excluding until. Here and in every report, a NULL argument sets no limit.';

CREATE OR REPLACE FUNCTION alloclog.failures_by_cause(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, namespaces text[] DEFAULT NULL
) RETURNS TABLE (
    cluster text, cause text, blame text, failures bigint, allocations bigint, jobs bigint, nodes bigint,
    first_at timestamptz, last_at timestamptz
) LANGUAGE sql STABLE AS $$
    SELECT cluster, cause, blame, count(*), count(DISTINCT allocation_id),
        count(DISTINCT ARRAY[namespace, job]) FILTER (WHERE job IS NOT NULL), count(DISTINCT node), min(at), max(at)
    FROM alloclog.failures_during(since, until, namespaces)
    GROUP BY cluster, cause, blame
$$;

COMMENT ON FUNCTION alloclog.failures_by_cause IS 'For each cause: the period''s failures, and how many allocations, jobs and nodes they hit.';

CREATE OR REPLACE FUNCTION alloclog.failures_by_job(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, namespaces text[] DEFAULT NULL
) RETURNS TABLE (
    cluster text, namespace text, job text, failures bigint, allocations bigint, last_at timestamptz, causes jsonb
) LANGUAGE sql STABLE AS $$
    SELECT cluster, namespace, job, count(*), count(DISTINCT allocation_id), max(at), jsonb_object_agg(cause, alike)
    FROM (
        SELECT *, count(*) OVER (PARTITION BY cluster, namespace, job, cause) AS alike
        FROM alloclog.failures_during(since, until, namespaces)
    ) f
    GROUP BY cluster, namespace, job
$$;

COMMENT ON FUNCTION alloclog.failures_by_job IS 'For each job: the period''s failures, the allocations that they hit, and the count of each cause.';

CREATE OR REPLACE FUNCTION alloclog.failures_by_node(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, namespaces text[] DEFAULT NULL
) RETURNS TABLE (
    cluster text, node text, failures bigint, allocations bigint, jobs bigint, last_at timestamptz, causes jsonb
) LANGUAGE sql STABLE AS $$
    SELECT cluster, node, count(*), count(DISTINCT allocation_id),
        count(DISTINCT ARRAY[namespace, job]) FILTER (WHERE job IS NOT NULL), max(at), jsonb_object_agg(cause, alike)
    FROM (
        SELECT *, count(*) OVER (PARTITION BY cluster, node, cause) AS alike
        FROM alloclog.failures_during(since, until, namespaces)
    ) f
    GROUP BY cluster, node
$$;

COMMENT ON FUNCTION alloclog.failures_by_node IS 'For each node: the period''s failures and the count of each cause. Work that got no node is in the row whose node is NULL.';

-- A job that broke, or was mended, flips once. A second flip, or a retry of the same spec that succeeds, is chance.
-- IN stands for a join that the planner, expecting one troubled instance, would do by a nested loop.
CREATE OR REPLACE FUNCTION alloclog.flaky_jobs(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, namespaces text[] DEFAULT NULL
) RETURNS TABLE (
    cluster text, namespace text, job text, instances bigint, failed bigint, recovered bigint, flips bigint,
    troubled_share numeric
) LANGUAGE sql STABLE AS $$
    WITH troubled AS (
        SELECT f.cluster, f.job_instance_id, coalesce(a.job_version_id, '') AS version,
            a.task_group IS NULL AND a.slot IS NOT NULL AS can_be_retried
        FROM alloclog.failures_during(since, NULL, namespaces) f
        JOIN alloclog.allocations a ON a.cluster = f.cluster AND a.id = f.allocation_id
        WHERE f.job_instance_id IS NOT NULL AND f.blame <> 'platform' AND (f.kind = 'run' OR a.cause = f.cause)
    ), retried AS MATERIALIZED (
        SELECT t.cluster, t.job_instance_id FROM troubled t JOIN alloclog.allocations a
            ON (a.cluster, a.job_instance_id, a.job_version_id) = (t.cluster, t.job_instance_id, t.version)
        WHERE t.can_be_retried AND a.state = 'succeeded'
    ), outcomes AS (
        SELECT i.cluster, i.namespace, i.job, i.state = 'failed' AS failed,
            -- Each step of a workflow has a version of its own.
            i.state = 'succeeded' AND CASE WHEN i.is_workflow THEN (i.cluster, i.id) IN (TABLE retried)
            ELSE (i.cluster, i.id, (
                SELECT coalesce(a.job_version_id, '') FROM alloclog.allocations a
                WHERE a.cluster = i.cluster AND a.id = i.deciding_allocation_id))
                IN (SELECT cluster, job_instance_id, version FROM troubled) END AS recovered,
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

COMMENT ON FUNCTION alloclog.flaky_jobs IS 'Jobs whose instances, submitted in the period, flip between success and failure at least twice, or succeed only when the same spec is retried (recovered). The platform''s faults don''t count.';

CREATE OR REPLACE FUNCTION alloclog.flaky_steps(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, namespaces text[] DEFAULT NULL
) RETURNS TABLE (
    cluster text, namespace text, job text, step text, instances bigint, failed bigint, recovered bigint, flips bigint,
    troubled_share numeric
) LANGUAGE sql STABLE AS $$
    WITH troubled AS (
        SELECT cluster, namespace, job, allocation_id FROM alloclog.failures_during(since, NULL, namespaces)
        WHERE blame <> 'platform' AND kind = 'run'
    ), attempts AS (
        SELECT a.cluster, a.namespace, a.job, a.step, i.id, i.submitted_at, a.state, a.blame, a.finished_at,
            row_number() OVER (slot ORDER BY a.queued_at DESC, a.finished_at DESC, a.id) = 1 AS is_last,
            bool_or((a.cluster, a.id) IN (SELECT cluster, allocation_id FROM troubled))
                OVER (PARTITION BY a.cluster, i.id, a.step, coalesce(a.slot, a.id), a.job_version_id) AS was_troubled
        FROM alloclog.allocations a JOIN alloclog.instance_names i ON i.cluster = a.cluster AND i.id = a.job_instance_id
        WHERE a.step IS NOT NULL AND (since IS NULL OR i.submitted_at >= since) AND (until IS NULL OR i.submitted_at < until)
            AND (a.cluster, a.namespace, a.job) IN (SELECT cluster, namespace, job FROM troubled)
        WINDOW slot AS (PARTITION BY a.cluster, i.id, a.step, coalesce(a.slot, a.id))
    ), ends AS (
        SELECT cluster, namespace, job, step, id, submitted_at, bool_or(state = 'failed') AS failed,
            bool_or(state = 'succeeded' AND was_troubled) AND NOT bool_or(state = 'failed') AS recovered
        FROM attempts WHERE is_last AND blame IS DISTINCT FROM 'platform'
        GROUP BY cluster, namespace, job, step, id, submitted_at
        HAVING bool_and(finished_at IS NOT NULL) AND bool_or(state IN ('succeeded', 'failed') OR blame = 'none')
    ), outcomes AS (
        SELECT *, failed <> lag(failed) OVER (PARTITION BY cluster, namespace, job, step ORDER BY submitted_at, id) AS flipped
        FROM ends
    )
    SELECT cluster, namespace, job, step, count(*), count(*) FILTER (WHERE failed), count(*) FILTER (WHERE recovered),
        count(*) FILTER (WHERE flipped), round(count(*) FILTER (WHERE failed OR recovered) / count(*)::numeric, 3)
    FROM outcomes
    GROUP BY cluster, namespace, job, step
    HAVING bool_or(recovered) OR count(*) FILTER (WHERE flipped) >= 2
$$;

COMMENT ON FUNCTION alloclog.flaky_steps IS 'As flaky_jobs, for each step of a workflow and each Nomad task group. In an instance, a step has failed if the last attempt at any part of it has.';

-- Each job is compared with itself, so that neither a busy node nor one that is given a broken job looks guilty.
CREATE OR REPLACE FUNCTION alloclog.suspect_nodes(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, namespaces text[] DEFAULT NULL
) RETURNS TABLE (
    cluster text, node text, allocations bigint, failed bigint, expected numeric, jobs bigint, last_at timestamptz,
    commonest_cause text
) LANGUAGE sql STABLE AS $$
    WITH hit AS (
        SELECT cluster, allocation_id, max(at) AS at, (array_agg(cause ORDER BY at DESC, id))[1] AS cause
        FROM alloclog.failures_during(since, until, namespaces)
        WHERE cause NOT IN ('unschedulable', 'preempted', 'drained', 'node_taint')
        GROUP BY cluster, allocation_id
    ), tries AS (
        SELECT a.cluster, a.namespace, a.job, a.node, hit.at, hit.cause,
            count(*) OVER job - count(*) OVER here AS tried_elsewhere,
            count(hit.cause) OVER job - count(hit.cause) OVER here AS failed_elsewhere
        FROM alloclog.allocations a LEFT JOIN hit ON hit.cluster = a.cluster AND hit.allocation_id = a.id
        WHERE a.node IS NOT NULL AND a.job IS NOT NULL AND (namespaces IS NULL OR a.namespace = ANY (namespaces))
            AND (since IS NULL OR a.finished_at IS NULL OR a.finished_at >= since)
            AND (until IS NULL OR a.queued_at < until)
            AND (hit.cause IS NOT NULL OR a.state IN ('running', 'succeeded') AND a.cause IS NULL
                OR a.state = 'stopped' AND a.started_at IS NOT NULL)
        WINDOW job AS (PARTITION BY a.cluster, a.namespace, a.job),
            here AS (PARTITION BY a.cluster, a.namespace, a.job, a.node)
    )
    SELECT cluster, node, count(*), count(cause), round(sum(failed_elsewhere::numeric / tried_elsewhere), 2),
        count(DISTINCT ARRAY[namespace, job]) FILTER (WHERE cause IS NOT NULL), max(at),
        mode() WITHIN GROUP (ORDER BY cause)
    FROM tries
    WHERE tried_elsewhere > failed_elsewhere
    GROUP BY cluster, node
    HAVING count(cause) > 2 * sum(failed_elsewhere::numeric / tried_elsewhere)
$$;

COMMENT ON FUNCTION alloclog.suspect_nodes IS 'Nodes on which allocations of jobs that do well elsewhere failed more than twice as often as expected from those jobs'' rates on the other nodes. Preemptions, drains and node taints don''t count.';

-- Waiting. Nomad creates an allocation only once it is placed, so the wait before that is in a placement failure.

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
        SELECT c.cluster, least(until, recorded_until) AS at
        FROM alloclog.recordings c WHERE c.cluster IN (SELECT cluster FROM spans WHERE to_at IS NULL)
    )
    SELECT cluster, namespace, job, job_instance_id, allocation_id, from_at, to_at,
        round(greatest(extract(epoch FROM coalesce(to_at, ends.at) - from_at), 0), 3), started, cause, message
    FROM spans LEFT JOIN ends USING (cluster)
    WHERE from_at < coalesce(until, 'infinity') AND (since IS NULL OR coalesce(to_at, ends.at) >= since)
$$;

COMMENT ON FUNCTION alloclog.waits IS 'Each wait that touches the period, until a first task started or the work ended: one for each allocation, from its creation or the placement failure before it, and one for work that got no allocation. to_at is NULL while it lasts, and seconds then runs to the end of the period or of the history. waited_for is the cause that held it longest; NULL if no fault did.';

CREATE OR REPLACE FUNCTION alloclog.waiting_times(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, namespaces text[] DEFAULT NULL
) RETURNS TABLE (
    cluster text, namespace text, job text, waits bigint, still_waiting bigint, median_seconds numeric,
    p95_seconds numeric, max_seconds numeric, waited_for text, message text
) LANGUAGE sql STABLE AS $$
    SELECT cluster, namespace, job, count(*), count(*) FILTER (WHERE to_at IS NULL),
        percentile_disc(0.5) WITHIN GROUP (ORDER BY seconds), percentile_disc(0.95) WITHIN GROUP (ORDER BY seconds),
        max(seconds),
        (array_agg(waited_for ORDER BY seconds DESC, allocation_id) FILTER (WHERE waited_for IS NOT NULL))[1],
        (array_agg(message ORDER BY seconds DESC, allocation_id) FILTER (WHERE waited_for IS NOT NULL))[1]
    FROM alloclog.waits(since, until, namespaces)
    GROUP BY cluster, namespace, job
$$;

COMMENT ON FUNCTION alloclog.waiting_times IS 'For each job: how long its waits took, unfinished ones included, and what held the longest one that a fault held.';

CREATE OR REPLACE VIEW alloclog.named_events AS
SELECT cluster, namespace, object_name AS name, at, task, type, message, count
FROM events WHERE of_allocation AND object_name IS NOT NULL;

COMMENT ON VIEW alloclog.named_events IS 'An event that gives the name of its allocation, which may itself never have been seen. Quick for a name.';
COMMENT ON COLUMN alloclog.named_events.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.named_events.namespace IS 'The scheduler''s namespace.';
COMMENT ON COLUMN alloclog.named_events.name IS 'The allocation''s name.';
COMMENT ON COLUMN alloclog.named_events.at IS 'When it last happened.';
COMMENT ON COLUMN alloclog.named_events.task IS 'The task that it is about, if any.';
COMMENT ON COLUMN alloclog.named_events.type IS 'The event''s type or reason.';
COMMENT ON COLUMN alloclog.named_events.message IS 'The scheduler''s words, masked.';
COMMENT ON COLUMN alloclog.named_events.count IS 'How often it happened.';
