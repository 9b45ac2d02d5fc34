-- How reliably work ran in a period, with the platform's faults apart from the work's own.

CREATE OR REPLACE FUNCTION alloclog.reliability_by(
    since timestamptz, until timestamptz, groups text[], namespaces text[] DEFAULT NULL, clusters text[] DEFAULT NULL,
    jobs text[] DEFAULT NULL
) RETURNS TABLE (
    cluster text, keys text[], instances bigint, succeeded bigint, failed bigint, failed_by_platform bigint,
    success_rate numeric, median_duration interval, p95_duration interval, last_success_at timestamptz,
    own_success_rate numeric, failures bigint, platform_failures bigint, top_errors jsonb
) LANGUAGE plpgsql STABLE SET jit = off SET work_mem = '64MB' AS $$
DECLARE
    platform CONSTANT text[] := ARRAY(SELECT c.cause FROM alloclog.causes c WHERE c.blame = 'platform');
    -- An instance has many steps and nodes, so these count allocations.
    by_allocation CONSTANT boolean := groups && '{step, node}';
    home text;
    name text;
    label text;
    work_keys text[] := '{}';
    failure_keys text[] := '{}';
BEGIN
    FOREACH name IN ARRAY groups LOOP
        label := substring(name FROM '^label:(.+)$');
        IF name IN ('namespace', 'job', 'node') THEN
            work_keys := work_keys || format('w.%I', name);
            failure_keys := failure_keys || format('f.%I', name);
        ELSIF name = 'step' THEN
            work_keys := work_keys || 'w.step'::text;
            failure_keys := failure_keys
                || '(SELECT a.step FROM alloclog.allocations a WHERE a.cluster = f.cluster AND a.id = f.allocation_id)'::text;
        ELSIF label IS NOT NULL THEN
            -- As in usage, the allocations' labels come first: an owner need not repeat those of its template.
            work_keys := work_keys || format(CASE WHEN by_allocation THEN 'w.labels ->> %1$L' ELSE
                'coalesce((SELECT min(a.labels ->> %1$L) FROM alloclog.allocations a
                    WHERE a.cluster = w.cluster AND a.job_instance_id = w.id), w.labels ->> %1$L)' END, label);
            failure_keys := failure_keys || format(
                'CASE WHEN f.allocation_id IS NULL THEN (SELECT p.labels ->> %1$L FROM alloclog.failures p
                    WHERE p.cluster = f.cluster AND p.id = f.id AND p.kind = ''placement'')
                ELSE (SELECT coalesce(a.labels ->> %1$L, (SELECT i.labels ->> %1$L FROM alloclog.job_instances i
                        WHERE i.cluster = a.cluster AND i.id = a.job_instance_id))
                    FROM alloclog.allocations a WHERE a.cluster = f.cluster AND a.id = f.allocation_id) END', label);
        ELSE
            RAISE invalid_parameter_value USING MESSAGE = format(
                'reliability can''t be split by %L; choose from namespace, job, step, node, label:KEY', name);
        END IF;
    END LOOP;
    FOR home IN SELECT c.cluster FROM alloclog.last_changes c WHERE clusters IS NULL OR c.cluster = ANY (clusters) LOOP
        RETURN QUERY EXECUTE format($query$
            WITH work AS (
                SELECT keys, count(*) AS instances, count(*) FILTER (WHERE succeeded) AS succeeded,
                    count(*) FILTER (WHERE failed OR by_platform) AS failed, count(*) FILTER (WHERE by_platform) AS by_platform,
                    percentile_disc(0.5) WITHIN GROUP (ORDER BY took) FILTER (WHERE succeeded) AS median,
                    percentile_disc(0.95) WITHIN GROUP (ORDER BY took) FILTER (WHERE succeeded) AS p95,
                    max(finished_at) FILTER (WHERE succeeded) AS last_success_at
                FROM (
                    SELECT ARRAY[%1$s]::text[] COLLATE "C" AS keys, w.state = 'succeeded' AS succeeded,
                        w.state IN ('failed', 'lost') AS failed, w.finished_at, w.finished_at - w.started_at AS took,
                        w.finished_at IS NOT NULL AND w.state <> 'succeeded' AND w.cause = ANY ($6) AS by_platform
                    FROM alloclog.%3$I w
                    WHERE w.cluster = $1 AND ($2 IS NULL OR w.%4$I >= $2) AND ($3 IS NULL OR w.%4$I < $3)
                        AND ($4 IS NULL OR w.namespace = ANY ($4)) AND ($5 IS NULL OR w.job = ANY ($5))
                    OFFSET 0) ends
                GROUP BY keys
            ), errors AS (
                SELECT *, row_number() OVER (PARTITION BY keys, by_platform ORDER BY failures DESC, signature) AS place,
                    (SELECT f.error FROM alloclog.failure_signatures f
                        WHERE f.cluster = counted.cluster AND f.id = counted.newest) AS error
                FROM (
                    SELECT f.cluster, ARRAY[%2$s]::text[] COLLATE "C" AS keys, f.signature, f.cause = ANY ($6) AS by_platform,
                        count(*) AS failures, min(f.cause) AS cause, (array_agg(f.id ORDER BY f.at DESC, f.id))[1] AS newest
                    FROM alloclog.failure_signatures f
                    WHERE f.cluster = $1 AND ($2 IS NULL OR f.at >= $2) AND ($3 IS NULL OR f.at < $3)
                        AND ($4 IS NULL OR f.namespace = ANY ($4)) AND ($5 IS NULL OR f.job = ANY ($5))
                    GROUP BY 1, 2, 3, 4) counted
            ), faults AS (
                SELECT keys, sum(failures)::bigint AS failures, (sum(failures) FILTER (WHERE by_platform))::bigint AS by_platform,
                    jsonb_agg(shown ORDER BY failures DESC, signature) FILTER (WHERE place <= 3) AS top_errors
                FROM (
                    SELECT *, CASE WHEN place <= 3 THEN jsonb_build_object(
                        'signature', signature, 'cause', cause, 'by_platform', by_platform, 'failures', failures, 'error', error)
                        END AS shown
                    FROM errors e) ranked
                GROUP BY keys
            )
            SELECT $1, keys COLLATE "default", coalesce(instances, 0), coalesce(succeeded, 0), coalesce(failed, 0),
                coalesce(w.by_platform, 0), round(succeeded::numeric / nullif(succeeded + failed, 0), 4), median, p95,
                last_success_at, round(succeeded::numeric / nullif(succeeded + failed - w.by_platform, 0), 4),
                coalesce(failures, 0), coalesce(f.by_platform, 0), coalesce(top_errors, '[]')
            FROM work w FULL JOIN faults f USING (keys)
        $query$, array_to_string(work_keys, ', '), array_to_string(failure_keys, ', '),
            CASE WHEN by_allocation THEN 'allocations' ELSE 'job_instances' END,
            CASE WHEN by_allocation THEN 'queued_at' ELSE 'submitted_at' END)
        USING home, since, until, namespaces, jobs, platform;
    END LOOP;
END
$$;

COMMENT ON FUNCTION alloclog.reliability_by IS 'As reliability, for each cluster and each value of the groups: namespace, job, step, node or label:KEY. keys holds those values in the same order. With step or node, allocations are counted in place of instances.';

CREATE OR REPLACE FUNCTION alloclog.reliability(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, namespaces text[] DEFAULT NULL
) RETURNS TABLE (
    cluster text, namespace text, job text, instances bigint, succeeded bigint, failed bigint, failed_by_platform bigint,
    success_rate numeric, median_duration interval, p95_duration interval, last_success_at timestamptz,
    own_success_rate numeric, failures bigint, platform_failures bigint, top_errors jsonb
) LANGUAGE sql STABLE AS $$
    SELECT cluster, keys[1], keys[2], instances, succeeded, failed, failed_by_platform, success_rate, median_duration,
        p95_duration, last_success_at, own_success_rate, failures, platform_failures, top_errors
    FROM alloclog.reliability_by(since, until, '{namespace, job}', namespaces)
$$;

COMMENT ON FUNCTION alloclog.reliability IS 'For each job: how the instances that were submitted in the period ended, how long those that succeeded took, and the period''s failures with their commonest errors. failed includes failed_by_platform, which own_success_rate leaves out.';
