-- The reports on failures and on waiting.

CREATE OR REPLACE FUNCTION alloclog.failures_during(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, namespaces text[] DEFAULT NULL
) RETURNS SETOF alloclog.failures LANGUAGE sql STABLE AS $$
    -- In this form an index helps also where the period is an expression, such as now() - interval '1 day'.
    SELECT * FROM alloclog.failures
    WHERE at >= coalesce(since, '-infinity') AND at < coalesce(until, 'infinity') AND (namespaces IS NULL OR namespace = ANY (namespaces))
    UNION ALL
    SELECT * FROM alloclog.failures
    WHERE at IS NULL AND since IS NULL AND until IS NULL AND (namespaces IS NULL OR namespace = ANY (namespaces))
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
-- IN stands for a join that the planner, expecting few troubled instances, would do by a nested loop.
CREATE OR REPLACE FUNCTION alloclog.flaky_jobs(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, namespaces text[] DEFAULT NULL
) RETURNS TABLE (
    cluster text, namespace text, job text, instances bigint, failed bigint, recovered bigint, flips bigint,
    troubled_share numeric
) LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = alloclog_data, pg_temp SET jit = off SET work_mem = '64MB' AS $$
DECLARE
    platform CONSTANT text[] := ARRAY(SELECT c.cause FROM alloclog.causes c WHERE c.blame = 'platform');
    home text;
    period tstzrange;
BEGIN
    FOR home, period IN SELECT * FROM chosen_clusters(since, until, NULL) LOOP
        RETURN QUERY EXECUTE format($query$
            WITH troubled AS MATERIALIZED (
                SELECT a.* FROM (
                    SELECT allocation_id, NULL AS cause FROM runs
                    WHERE cluster = $1 AND is_failure AND cause <> ALL ($6) AND (finished_at >= $2 OR NOT isfinite($2))
                    UNION
                    SELECT allocation_id, cause FROM faults
                    WHERE cluster = $1 AND allocation_id IS NOT NULL AND cause <> ALL ($6) AND (at >= $2 OR NOT isfinite($2))
                ) f, LATERAL (
                    SELECT job_instance_id, coalesce(job_version_id, '') AS version, task_group IS NULL AND slot IS NOT NULL AS can_be_retried
                    FROM allocations WHERE cluster = $1 AND id = f.allocation_id AND (f.cause IS NULL OR cause = f.cause)
                        AND job_instance_id IS NOT NULL OFFSET 0) a
            ), retried AS MATERIALIZED (
                SELECT job_instance_id FROM (SELECT DISTINCT job_instance_id, version FROM troubled WHERE can_be_retried) t
                WHERE EXISTS (
                    SELECT FROM allocations a WHERE a.cluster = $1 AND a.job_instance_id = t.job_instance_id
                        AND a.job_version_id = t.version AND a.state = 'succeeded' OFFSET 0)
            ), outcomes AS (
                SELECT namespace, job, state = 'failed' AS failed,
                    -- Each step of a workflow has a version of its own.
                    state = 'succeeded' AND CASE WHEN is_workflow THEN id IN (TABLE retried)
                        ELSE version IS NOT NULL AND ARRAY[id, version] IN (SELECT ARRAY[job_instance_id, version] FROM troubled) END AS recovered,
                    state <> lag(state) OVER (PARTITION BY job, namespace ORDER BY start, id) AS flipped
                FROM (%s) i
                WHERE job IS NOT NULL AND ($5 IS NULL OR namespace = ANY ($5))
                    AND (state = 'succeeded' OR state = 'failed' AND coalesce(cause, '') <> ALL ($6))
            )
            SELECT $1, namespace COLLATE "default", job COLLATE "default", count(*), count(*) FILTER (WHERE failed),
                count(*) FILTER (WHERE recovered), count(*) FILTER (WHERE flipped),
                round(count(*) FILTER (WHERE failed OR recovered) / count(*)::numeric, 3)
            FROM outcomes GROUP BY job, namespace HAVING bool_or(recovered) OR count(*) FILTER (WHERE flipped) >= 2
        $query$, outcomes_during())
        USING home, lower(period), upper(period), untallied(home, 'instances', period), namespaces, platform;
    END LOOP;
END
$$;

COMMENT ON FUNCTION alloclog.flaky_jobs IS 'Jobs whose instances, submitted in the period, flip between success and failure at least twice, or succeed only when the same spec is retried (recovered). The platform''s faults don''t count.';

CREATE OR REPLACE FUNCTION alloclog.flaky_steps(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, namespaces text[] DEFAULT NULL
) RETURNS TABLE (
    cluster text, namespace text, job text, step text, instances bigint, failed bigint, recovered bigint, flips bigint,
    troubled_share numeric
) LANGUAGE sql STABLE AS $$
    WITH troubled AS MATERIALIZED (
        SELECT cluster, namespace, job, allocation_id FROM alloclog.failures_during(since, NULL, namespaces)
        WHERE kind = 'run' AND cause IN (SELECT cause FROM alloclog.causes WHERE blame <> 'platform')
    ), attempts AS (
        SELECT i.cluster, i.namespace, i.job, a.step, i.id, i.submitted_at, a.state, a.cause, a.finished_at, a.is_last,
            a.version = ANY (a.troubled) AS was_troubled
        FROM alloclog.instance_names i, LATERAL (
            SELECT step, state, cause, finished_at, coalesce(job_version_id, '') AS version, row_number() OVER slot = 1 AS is_last,
                array_agg(coalesce(job_version_id, '')) FILTER (WHERE cluster || '/' || id IN (
                    SELECT cluster || '/' || allocation_id FROM troubled)) OVER slot AS troubled
            FROM alloclog.allocations WHERE cluster = i.cluster AND job_instance_id = i.id AND step IS NOT NULL
            WINDOW slot AS (PARTITION BY coalesce(slot, id), step ORDER BY queued_at DESC, finished_at DESC, id
                ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)) a
        WHERE (since IS NULL OR i.submitted_at >= since) AND (until IS NULL OR i.submitted_at < until)
            AND (ARRAY[i.cluster, i.namespace, i.job] IN (SELECT ARRAY[cluster, namespace, job] FROM troubled)) IS TRUE
    ), ends AS (
        SELECT cluster, namespace, job, step, id, submitted_at, bool_or(state = 'failed') AS failed,
            bool_or(state = 'succeeded' AND was_troubled IS TRUE) AND NOT bool_or(state = 'failed') AS recovered
        FROM attempts WHERE is_last AND (cause IN (SELECT cause FROM alloclog.causes WHERE blame = 'platform')) IS NOT TRUE
        GROUP BY cluster, namespace, job, step, id, submitted_at
        HAVING bool_and(finished_at IS NOT NULL)
            AND bool_or(state IN ('succeeded', 'failed') OR cause IN (SELECT cause FROM alloclog.causes WHERE blame = 'none'))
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
        WHERE kind <> 'placement' AND cause NOT IN ('unschedulable', 'preempted', 'drained', 'node_taint')
        GROUP BY cluster, allocation_id
    ), tries AS (
        SELECT a.cluster, a.namespace, a.job, a.node, count(*) AS tried, count(hit.cause) AS failed, max(hit.at) AS at,
            array_agg(hit.cause) FILTER (WHERE hit.cause IS NOT NULL) AS causes
        FROM alloclog.allocations a LEFT JOIN hit ON hit.cluster = a.cluster AND hit.allocation_id = a.id
        WHERE a.node IS NOT NULL AND a.job IS NOT NULL AND (namespaces IS NULL OR a.namespace = ANY (namespaces))
            AND (a.finished_at IS NULL OR a.finished_at >= coalesce(since, '-infinity'))
            AND (until IS NULL OR a.queued_at < until)
            AND (hit.cause IS NOT NULL OR a.state IN ('running', 'succeeded') AND a.cause IS NULL
                OR a.state = 'stopped' AND a.started_at IS NOT NULL)
        GROUP BY a.cluster, a.namespace, a.job, a.node
    ), compared AS MATERIALIZED (
        SELECT *, tried * (failed_elsewhere / tried_elsewhere) AS expected FROM (
            SELECT *, sum(tried) OVER job - tried AS tried_elsewhere, sum(failed) OVER job - failed AS failed_elsewhere
            FROM tries WINDOW job AS (PARTITION BY job, cluster, namespace)) t
        WHERE tried_elsewhere > failed_elsewhere
    )
    SELECT cluster, node, sum(tried) FILTER (WHERE n < 2)::bigint, count(cause), round(sum(expected) FILTER (WHERE n < 2), 2),
        count(*) FILTER (WHERE n = 1), max(at), mode() WITHIN GROUP (ORDER BY cause)
    FROM (
        SELECT compared.*, own.cause, coalesce(own.n, 0) AS n FROM compared LEFT JOIN unnest(causes) WITH ORDINALITY own (cause, n) ON true
        WHERE ARRAY[cluster, node] IN (
            SELECT ARRAY[cluster, node] FROM compared GROUP BY cluster, node HAVING sum(failed) > 2 * sum(expected))) suspects
    GROUP BY cluster, node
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
            AND (finished_at IS NULL AND (started_at IS NULL OR started_at >= coalesce(since, '-infinity'))
                OR finished_at >= coalesce(since - interval '1 hour', '-infinity'))
            AND (namespaces IS NULL OR namespace = ANY (namespaces))
    ), reaching AS MATERIALIZED (
        SELECT cluster, id, job_instance_id, at, resolved_at, namespace, job, task_group, cause, message
        FROM alloclog.placement_tries WHERE (resolved_at < since) IS NOT TRUE OR job_instance_id IS NULL
    ), tries AS (
        -- Only the instances of these allocations, and those with a try that reaches the period, can have waited in it.
        SELECT cluster, id, job_instance_id, at, resolved_at, namespace, job, task_group, cause, message
        FROM alloclog.placement_tries
        WHERE job_instance_id = ANY (ARRAY(SELECT job_instance_id FROM waited UNION SELECT job_instance_id FROM reaching))
        UNION ALL
        SELECT * FROM reaching WHERE job_instance_id IS NULL
    ), holdups AS MATERIALIZED (
        -- Tries that follow each other without a pause are one, as in the view `failures`. This is quicker for many.
        SELECT * FROM (
            SELECT cluster, first_value(id) OVER episode AS id, 'placement' AS kind, first_value(at) OVER episode AS at, resolved_at,
                namespace, job, job_instance_id, cause, message, is_last
            FROM (
                SELECT *, count(*) FILTER (WHERE is_first) OVER series AS number, lead(is_first, 1, true) OVER series AS is_last
                FROM (
                    SELECT *, row_number() OVER series = 1 OR job IS NULL
                        OR (at > lag(resolved_at) OVER series + interval '2 seconds') IS TRUE AS is_first
                    FROM tries WHERE namespaces IS NULL OR namespace = ANY (namespaces)
                    WINDOW series AS (PARTITION BY job_instance_id, job, cluster, namespace, task_group, cause ORDER BY at, id)) t
                WINDOW series AS (PARTITION BY job_instance_id, job, cluster, namespace, task_group, cause ORDER BY at, id)) t
            WINDOW episode AS (PARTITION BY job_instance_id, job, cluster, namespace, task_group, cause, number ORDER BY at, id)) t
        WHERE is_last AND (until IS NULL OR at < until)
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
        GROUP BY allocation_id, cluster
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
    GROUP BY job, cluster, namespace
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
