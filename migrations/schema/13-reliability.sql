-- How reliably work ran in a period, with the platform's faults apart from the work's own.
--
-- The queries are put together as text, since the groups vary. In each, $1 is the cluster, $2 and $3 are the period, $5
-- the jobs, $6 the platform's causes, and $7 the namespaces.

-- The value of each group, as an expression over a row `w` of instances, of allocations or of failures.
CREATE OR REPLACE FUNCTION group_values(groups text[], counted text) RETURNS text[] LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    of_allocation CONSTANT text := '(SELECT %s FROM allocations a WHERE a.cluster = $1 AND a.id = w.allocation_id)';
    of_instance CONSTANT text := '(SELECT i.labels ->> %L FROM instances i WHERE i.cluster = %s AND i.id = %s)';
    name text;
    label text;
    found text[] := '{}';
BEGIN
    FOREACH name IN ARRAY groups LOOP
        label := substring(name FROM '^label:(.+)$');
        IF label IS NULL AND name NOT IN ('namespace', 'job', 'step', 'node') THEN
            RAISE invalid_parameter_value USING MESSAGE = format(
                'reliability can''t be split by %L; choose from namespace, job, step, node, label:KEY', name);
        END IF;
        found := found || CASE
            WHEN name = 'step' AND counted = 'failures' THEN format(of_allocation, 'a.step')
            WHEN label IS NULL THEN format('w.%I', name)
            WHEN counted = 'allocations' THEN format('(w.labels ->> %L)', label)
            -- As in usage, the allocations' labels come first: an owner need not repeat those of its template.
            WHEN counted = 'instances' THEN format(
                'coalesce((SELECT min(a.labels ->> %L) FROM allocations a WHERE a.cluster = w.cluster AND a.job_instance_id = w.id), %s)',
                label, format(of_instance, label, 'w.cluster', 'w.id'))
            ELSE format('CASE WHEN w.allocation_id IS NULL THEN %s ELSE %s END',
                format(of_instance, label, '$1', '(SELECT p.job_instance_id FROM faults p WHERE p.cluster = $1 AND p.id = w.id)'),
                format(of_allocation, format('coalesce(a.labels ->> %L, %s)', label, format(of_instance, label, '$1', 'a.job_instance_id'))))
        END;
    END LOOP;
    RETURN found;
END $$;

-- A query for the failures of each group, signature and side. The tallies know no steps and no labels.
CREATE OR REPLACE FUNCTION failures_by_group(home text, period tstzrange, groups text[]) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    is_tallied CONSTANT boolean := groups <@ '{namespace, job, node}';
    unsummed CONSTANT tstzmultirange :=
        multirange(period) - CASE WHEN is_tallied THEN tallied_within(home, 'failures', period) ELSE '{}' END;
BEGIN
    RETURN format($query$
        SELECT ARRAY[%s]::text[] COLLATE "C" AS keys, signature, cause = ANY ($6) AS by_platform, sum(failures)::bigint AS failures,
            min(cause) AS cause, max(last_at) AS last_at
        FROM (
            SELECT signature, cause, namespace, job, node, failures, last_at, NULL AS id, NULL AS allocation_id
            FROM signature_tallies WHERE cluster = $1 AND %L AND start >= $2 AND start + interval '30 minutes' <= $3
            UNION ALL
            SELECT signature, cause, namespace, job, node, 1, at, id, allocation_id
            FROM unnest(%L::tstzrange[]) part, LATERAL (
                SELECT * FROM (%s) signed WHERE at >= lower(part) AND at < upper(part) OFFSET 0) f
        ) w
        WHERE ($7 IS NULL OR namespace = ANY ($7)) AND ($5 IS NULL OR job = ANY ($5)) GROUP BY 1, 2, 3
    $query$, array_to_string(group_values(groups, 'failures'), ', '), is_tallied, ARRAY(SELECT unnest(unsummed)),
        signed_within(home, unsummed, NULL));
END $$;

CREATE OR REPLACE FUNCTION alloclog.reliability_by(
    since timestamptz, until timestamptz, groups text[], namespaces text[] DEFAULT NULL, clusters text[] DEFAULT NULL,
    jobs text[] DEFAULT NULL
) RETURNS TABLE (
    cluster text, keys text[], instances bigint, succeeded bigint, failed bigint, failed_by_platform bigint,
    success_rate numeric, median_duration interval, p95_duration interval, last_success_at timestamptz,
    own_success_rate numeric, failures bigint, platform_failures bigint
) LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = alloclog_data, pg_temp SET jit = off SET work_mem = '64MB' AS $$
DECLARE
    platform CONSTANT text[] := ARRAY(SELECT c.cause FROM alloclog.causes c WHERE c.blame = 'platform');
    -- An instance has many steps and nodes, so these count allocations.
    counted CONSTANT text := CASE WHEN groups && '{step, node}' THEN 'allocations' ELSE 'instances' END;
    names CONSTANT text := (SELECT string_agg('key_' || n, ', ') FROM generate_subscripts(groups, 1) n);
    home text;
    period tstzrange;
BEGIN
    FOR home, period IN SELECT * FROM chosen_clusters(since, until, clusters) LOOP
        RETURN QUERY EXECUTE format($query$
            WITH work AS (
                SELECT ARRAY[%1$s]::text[] COLLATE "C" AS keys, count(*) AS instances, count(*) FILTER (WHERE succeeded) AS succeeded,
                    count(*) FILTER (WHERE failed OR by_platform) AS failed, count(*) FILTER (WHERE by_platform) AS by_platform,
                    array_agg(took) FILTER (WHERE succeeded AND took IS NOT NULL) AS times,
                    max(finished_at) FILTER (WHERE succeeded) AS last_success_at
                FROM (
                    SELECT state = 'succeeded', state IN ('failed', 'lost'), finished_at, date_part('epoch', took),
                        finished_at IS NOT NULL AND state <> 'succeeded' AND cause = ANY ($6) %2$s
                    FROM (%3$s) w WHERE ($7 IS NULL OR namespace = ANY ($7)) AND ($5 IS NULL OR job = ANY ($5))
                ) ends (succeeded, failed, finished_at, took, by_platform %4$s)
                GROUP BY %5$s HAVING count(*) > 0
            ), faults AS (
                SELECT keys, sum(failures)::bigint AS failures, (sum(failures) FILTER (WHERE by_platform))::bigint AS by_platform
                FROM (%6$s) counted GROUP BY keys
            )
            SELECT $1, keys COLLATE "default", coalesce(instances, 0), coalesce(succeeded, 0), coalesce(failed, 0),
                coalesce(w.by_platform, 0), round(succeeded::numeric / nullif(succeeded + failed, 0), 4),
                justify_hours(make_interval(secs => times[1])), justify_hours(make_interval(secs => times[2])), last_success_at,
                round(succeeded::numeric / nullif(succeeded + failed - w.by_platform, 0), 4),
                coalesce(failures, 0), coalesce(f.by_platform, 0)
            FROM (
                SELECT keys, instances, succeeded, failed, by_platform, last_success_at, CASE WHEN cardinality(times) > 1
                    THEN (SELECT percentile_disc('{0.5, 0.95}'::float8[]) WITHIN GROUP (ORDER BY took) FROM unnest(times) took)
                    ELSE times || times END AS times
                FROM work OFFSET 0) w
            FULL JOIN faults f USING (keys)
        $query$, names, array_to_string(''::text || group_values(groups, counted), ', '),
            CASE counted WHEN 'instances' THEN outcomes_during()
            ELSE 'SELECT *, finished_at - started_at AS took FROM allocations WHERE cluster = $1 AND queued_at >= $2 AND queued_at < $3' END,
            ', ' || names, coalesce(names, '()'), failures_by_group(home, period, groups))
        USING home, lower(period), upper(period), untallied(home, 'instances', period), jobs, platform, namespaces;
    END LOOP;
END
$$;

COMMENT ON FUNCTION alloclog.reliability_by IS 'As reliability, for each cluster and each value of the groups: namespace, job, step, node or label:KEY. keys holds those values in the same order. With step or node, allocations are counted in place of instances.';

CREATE OR REPLACE FUNCTION alloclog.reliability(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, namespaces text[] DEFAULT NULL
) RETURNS TABLE (
    cluster text, namespace text, job text, instances bigint, succeeded bigint, failed bigint, failed_by_platform bigint,
    success_rate numeric, median_duration interval, p95_duration interval, last_success_at timestamptz,
    own_success_rate numeric, failures bigint, platform_failures bigint
) LANGUAGE sql STABLE AS $$
    SELECT cluster, keys[1], keys[2], instances, succeeded, failed, failed_by_platform, success_rate, median_duration,
        p95_duration, last_success_at, own_success_rate, failures, platform_failures
    FROM alloclog.reliability_by(since, until, '{namespace, job}', namespaces)
$$;

COMMENT ON FUNCTION alloclog.reliability IS 'For each job: how the instances that were submitted in the period ended, how long those that succeeded took, and how many failures the period has. failed includes failed_by_platform, which own_success_rate leaves out.';

CREATE OR REPLACE FUNCTION alloclog.top_errors(
    since timestamptz, until timestamptz, groups text[] DEFAULT '{namespace, job}', namespaces text[] DEFAULT NULL,
    clusters text[] DEFAULT NULL, jobs text[] DEFAULT NULL
) RETURNS TABLE (cluster text, keys text[], signature text, cause text, by_platform boolean, failures bigint, error text)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = alloclog_data, pg_temp SET jit = off SET work_mem = '64MB' AS $$
DECLARE
    platform CONSTANT text[] := ARRAY(SELECT c.cause FROM alloclog.causes c WHERE c.blame = 'platform');
    home text;
    period tstzrange;
BEGIN
    FOR home, period IN SELECT * FROM chosen_clusters(since, until, clusters) LOOP
        RETURN QUERY EXECUTE format($query$
            SELECT $1, keys COLLATE "default", signature COLLATE "default", cause COLLATE "default", by_platform, failures, (
                SELECT %s FROM signed_failures w
                WHERE cluster = $1 AND is_failure AND signature = top.signature AND at = top.last_at
                    AND ARRAY[%s]::text[] COLLATE "C" = top.keys AND ($7 IS NULL OR namespace = ANY ($7)) AND ($5 IS NULL OR job = ANY ($5))
                ORDER BY id LIMIT 1)
            FROM (SELECT *, row_number() OVER (PARTITION BY keys, by_platform ORDER BY failures DESC, signature) AS place FROM (%s) counted) top
            WHERE place <= 3
        $query$, visible_error(), array_to_string(group_values(groups, 'failures'), ', '), failures_by_group(home, period, groups))
        USING home, lower(period), upper(period), NULL::tstzrange[], jobs, platform, namespaces;
    END LOOP;
END
$$;

COMMENT ON FUNCTION alloclog.top_errors IS 'For each row of reliability_by: its three commonest signatures, and the three commonest of the platform''s, each with the error of its newest failure.';
