-- Incidents: runs of failures that share a signature. docs/incidents.md has the rules in words.
--
-- Citus can run a query of this size only if each table in it is limited to one cluster by name. No view can do that, so
-- `incidents` reads the tables with its owner's rights, and itself withholds what came from a log.

-- The same rows as `failures`, from one narrow table. A try to place counts only if it begins a row of `failures`.
CREATE OR REPLACE VIEW alloclog.failure_signatures AS
SELECT cluster, id, at, signature, cause, namespace, job, node, allocation_id, error
FROM failure_errors s
WHERE is_failure AND signature <> '' AND (allocation_id IS NOT NULL
    OR (SELECT e.is_first FROM episodes e WHERE e.cluster = s.cluster AND e.id = s.id));

COMMENT ON VIEW alloclog.failure_signatures IS 'A row of failures, with only what is quick to find by its signature.';
COMMENT ON COLUMN alloclog.failure_signatures.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.failure_signatures.id IS 'The failure, in failures.';
COMMENT ON COLUMN alloclog.failure_signatures.at IS 'When it failed.';
COMMENT ON COLUMN alloclog.failure_signatures.signature IS 'Equal for the same fault in any attempt, job or cluster.';
COMMENT ON COLUMN alloclog.failure_signatures.cause IS 'The root cause, in causes.';
COMMENT ON COLUMN alloclog.failure_signatures.namespace IS 'The namespace of the work.';
COMMENT ON COLUMN alloclog.failure_signatures.job IS 'The job of the work.';
COMMENT ON COLUMN alloclog.failure_signatures.node IS 'Where it failed; NULL for work that had no node then.';
COMMENT ON COLUMN alloclog.failure_signatures.allocation_id IS 'The allocation; NULL for a placement.';
COMMENT ON COLUMN alloclog.failure_signatures.error IS 'The one line that best says what went wrong.';

CREATE OR REPLACE FUNCTION alloclog.incidents(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, namespaces text[] DEFAULT NULL,
    only_cluster text DEFAULT NULL, only_signature text DEFAULT NULL
) RETURNS TABLE (
    cluster text, id text, signature text, cause text, blame text, error text, first_at timestamptz, last_at timestamptz,
    failures bigint, allocations bigint, jobs jsonb, nodes jsonb, is_new boolean, suspect_kind text, suspect text,
    by_job jsonb, suspect_nodes jsonb
) LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog SET jit = off SET work_mem = '64MB' SET timezone = 'UTC' AS $$
DECLARE
    blames CONSTANT jsonb := (SELECT jsonb_object_agg(c.cause, c.blame) FROM alloclog.causes c);
    shows_logs CONSTANT boolean :=
        has_table_privilege(coalesce(nullif(current_setting('role'), 'none'), session_user), 'alloclog.logs', 'SELECT');
    lull CONSTANT interval := '1 hour';
    starts CONSTANT timestamptz := coalesce(since, '-infinity');
    ends CONSTANT timestamptz := coalesce(until, 'infinity');
    reach record;
    repeats text[];
    on_nodes bigint[];
    names text[];
    is_stray boolean;
    blamed record;
BEGIN
    FOR cluster IN SELECT c.cluster FROM alloclog.last_changes c WHERE c.cluster = coalesce(only_cluster, c.cluster) LOOP
        -- EXECUTE plans the query for these very arguments.
        EXECUTE $query$
            WITH RECURSIVE near AS (
                SELECT signature, min(at) AS first_at, max(at) AS last_at FROM alloclog_data.signed_failures
                WHERE cluster = $1 AND is_failure AND signature <> '' AND at BETWEEN $2 - $4 AND $3 + $4 AND ($5 IS NULL OR signature = $5)
                GROUP BY signature
            -- A run of failures is followed past each end of the period, an hour at a time.
            ), back (signature, at) AS (
                SELECT signature, first_at FROM near WHERE first_at < $2
                UNION ALL
                SELECT signature, (
                    SELECT f.at FROM alloclog_data.signed_failures f
                    WHERE f.cluster = $1 AND f.is_failure AND f.signature = b.signature AND f.at >= b.at - $4 AND f.at < b.at
                    ORDER BY f.at LIMIT 1)
                FROM back b WHERE at IS NOT NULL
            ), forth (signature, at) AS (
                SELECT signature, last_at FROM near WHERE last_at >= $3
                UNION ALL
                SELECT signature, (
                    SELECT f.at FROM alloclog_data.signed_failures f
                    WHERE f.cluster = $1 AND f.is_failure AND f.signature = b.signature AND f.at > b.at AND f.at <= b.at + $4
                    ORDER BY f.at DESC LIMIT 1)
                FROM forth b WHERE at IS NOT NULL
            ), reach AS (
                SELECT signature, min(at) AS first_at, max(at) AS last_at FROM (
                    SELECT signature, unnest(ARRAY[first_at, last_at]) FROM near
                    UNION ALL TABLE back UNION ALL TABLE forth) points (signature, at)
                GROUP BY signature
            )
            SELECT array_agg(signature) AS signatures, array_agg(first_at) AS firsts, array_agg(last_at) AS lasts,
                min(first_at) AS first_at, max(last_at) AS last_at
            FROM reach
            $query$ INTO reach USING cluster, starts, ends, lull, only_signature;
        CONTINUE WHEN reach.signatures IS NULL;
        -- A try to place work is a failure only if it does not follow another without a pause.
        EXECUTE $query$
            SELECT coalesce(array_agg(s.id), '{}') FROM alloclog_data.signed_failures s
            WHERE s.cluster = $1 AND s.allocation_id IS NULL AND s.is_failure AND s.signature <> ''
                AND s.at BETWEEN $2 AND $3 AND s.signature = ANY ($4)
                AND (SELECT e.is_first FROM alloclog_data.episodes e WHERE e.cluster = s.cluster AND e.id = s.id) IS NOT TRUE
            $query$ INTO repeats USING cluster, reach.first_at, reach.last_at, reach.signatures;

        FOR id, signature, cause, error, first_at, last_at, failures, allocations, jobs, names, on_nodes, is_new, by_job,
            is_stray
        IN EXECUTE $query$
            WITH members AS (
                SELECT r.signature, (r.number << 32) + f.number AS incident, f.at, f.cause, f.namespace, f.job, f.node,
                    f.allocation_id, f.pause, f.id, coalesce(f.pause > $4, true) AND coalesce(f.next_at > f.at + $4, true) AS is_alone
                FROM unnest($7, $8, $9) WITH ORDINALITY AS r (signature, first_at, last_at, number), LATERAL (
                    SELECT *, count(*) FILTER (WHERE pause > $4) OVER (ORDER BY at ROWS UNBOUNDED PRECEDING) AS number
                    FROM (
                        SELECT id, at, cause, namespace, job, node, allocation_id, at - lag(at) OVER (ORDER BY at) AS pause,
                            lead(at) OVER (ORDER BY at) AS next_at
                        FROM alloclog_data.signed_failures
                        WHERE cluster = $1 AND is_failure AND signature = r.signature AND at BETWEEN r.first_at AND r.last_at
                            AND id <> ALL ($10)) f) f
            ), parts AS (
                SELECT incident, GROUPING(job, node, cause) AS part, min(signature) AS signature, namespace, job, node,
                    cause, count(*) AS n, min(at) AS first_at, max(at) AS last_at, max(pause) AS pause
                FROM members WHERE NOT is_alone GROUP BY incident, GROUPING SETS ((namespace, job), (node), (cause))
                UNION ALL
                SELECT incident, 0, NULL, NULL, NULL, NULL, NULL, count(allocation_id), NULL, NULL, NULL
                FROM (SELECT DISTINCT incident, allocation_id FROM members WHERE NOT is_alone) d GROUP BY incident
            -- GROUPING is 3 for the rows by job, 5 by node and 6 by cause. They are gathered with the largest first.
            ), whole AS (
                SELECT min(signature) AS signature, (array_agg(cause) FILTER (WHERE part = 6))[1] AS cause,
                    min(first_at) AS first_at, max(last_at) AS last_at, sum(n) FILTER (WHERE part = 6) AS failures,
                    max(n) FILTER (WHERE part = 0) AS allocations, max(pause) AS pause, min(namespace) AS namespace,
                    array_agg(job) FILTER (WHERE job IS NOT NULL) AS jobs,
                    array_agg(node) FILTER (WHERE node IS NOT NULL) AS nodes,
                    array_agg(n) FILTER (WHERE node IS NOT NULL) AS on_nodes,
                    jsonb_agg(jsonb_build_object('namespace', namespace, 'job', job, 'failures', n, 'first_at', first_at))
                        FILTER (WHERE part = 3) AS by_job, NULL AS first_id
                FROM (SELECT * FROM parts ORDER BY incident, n DESC, cause, node, namespace, job) sorted
                GROUP BY incident
                HAVING min(first_at) < $3 AND max(last_at) >= $2 AND ($6 IS NULL OR bool_or(namespace = ANY ($6)))
                UNION ALL
                -- Most incidents are a single failure, and need no sums.
                SELECT signature, cause, at, at, 1, (allocation_id IS NOT NULL)::integer, pause, namespace,
                    array_remove(ARRAY[job], NULL), nullif(array_remove(ARRAY[node], NULL), '{}'), '{1}',
                    jsonb_build_array(jsonb_build_object('namespace', namespace, 'job', job, 'failures', 1, 'first_at', at)), id
                FROM members WHERE is_alone AND at < $3 AND at >= $2 AND ($6 IS NULL OR namespace = ANY ($6))
            ), judged AS (
                SELECT *, CASE WHEN pause > $4 THEN pause > interval '720 hours' ELSE (
                    SELECT f.at FROM alloclog_data.signed_failures f
                    WHERE f.cluster = $1 AND f.is_failure AND f.signature = w.signature AND f.at < w.first_at
                        AND f.at >= w.first_at - interval '720 hours' ORDER BY f.at DESC LIMIT 1) IS NULL END AS is_new
                FROM whole w OFFSET 0
            )
            SELECT left(md5(coalesce(first_id, (SELECT min(f.id) FROM alloclog_data.signed_failures f
                    WHERE f.cluster = $1 AND f.is_failure AND f.signature = w.signature AND f.at = w.first_at
                        AND f.id <> ALL ($10)))), 12),
                signature, cause,
                -- The newest failure's log may be on its way. Each error is chosen as in the view `failure_errors`.
                (SELECT left(error, 500) FROM (
                    SELECT coalesce((
                        SELECT e.error FROM alloclog_data.excerpts e
                        WHERE e.cluster = $1 AND e.allocation_id = f.allocation_id AND e.run_id = f.run_id AND $5
                            AND NOT f.is_final AND (e.signature IS NOT NULL OR f.error IS NULL)), f.error) AS error
                    FROM (
                        SELECT * FROM alloclog_data.signed_failures
                        WHERE cluster = $1 AND is_failure AND signature = w.signature AND at BETWEEN w.first_at AND w.last_at
                        ORDER BY at DESC, id LIMIT 20) f OFFSET 0) newest
                WHERE error IS NOT NULL LIMIT 1),
                first_at, last_at, failures, allocations,
                to_jsonb(CASE WHEN cardinality(jobs) > 1 THEN ARRAY(SELECT DISTINCT unnest(jobs) ORDER BY 1) ELSE coalesce(jobs, '{}') END),
                nodes, on_nodes, is_new, by_job,
                -- A stray failure or two with a known error, right after a success, prove nothing.
                (failures = 1 OR failures = 2 AND cardinality(jobs) = 1 AND cardinality(nodes) = 2) AND NOT is_new AND (
                    SELECT a.state = 'succeeded' FROM alloclog_data.allocations a
                    WHERE a.cluster = $1 AND a.job = w.jobs[1] AND a.namespace = w.namespace AND a.queued_at < w.first_at
                        AND a.finished_at < w.first_at ORDER BY a.queued_at DESC LIMIT 1)
            FROM judged w
            $query$
        USING cluster, starts, ends, lull, shows_logs, namespaces, reach.signatures, reach.firsts, reach.lasts, repeats
        LOOP
            blame := blames ->> cause;
            nodes := to_jsonb(coalesce(names, '{}'));
            suspect_kind := NULL;
            suspect := NULL;
            suspect_nodes := '[]';
            IF is_stray IS NOT TRUE THEN
                blamed := alloclog_data.incident_suspect(
                    cluster, signature, cause, blame, first_at, last_at, failures, allocations, by_job, names, on_nodes);
                suspect_kind := blamed.kind;
                suspect := blamed.suspect;
                suspect_nodes := blamed.nodes;
            END IF;
            RETURN NEXT;
        END LOOP;
    END LOOP;
END
$$;

COMMENT ON FUNCTION alloclog.incidents IS 'Each run of a cluster''s failures that share a signature, until an hour passes without one. It is listed whole if it touches the period, and if any of its jobs is in the namespaces.';

-- It reads the table with its owner's rights, since no view shows what later evidence has found to be no failure.
CREATE OR REPLACE FUNCTION alloclog.incident_origins(id_prefix text)
RETURNS TABLE (cluster text, id text, signature text, at timestamptz)
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog AS $$
    SELECT cluster, left(md5(id), 12), signature, at FROM alloclog_data.signed_failures
    WHERE left(md5(id), 12) COLLATE "C" BETWEEN id_prefix AND id_prefix || 'g' AND at IS NOT NULL LIMIT 100
$$;

COMMENT ON FUNCTION alloclog.incident_origins IS 'For an id that an incident has or once had, or its start: the signature and the time of the failure that it was named after.';
