-- Sums over long periods. They read the tallies where those exist, and the views for the rest.

-- Sums of what is past, so that a month costs no more than an hour. They are only a cache: a trigger deletes each one
-- that a write may have made wrong, whichever release or command wrote, and upkeep works it out again.

CREATE OR REPLACE FUNCTION stretch(at timestamptz) RETURNS timestamptz LANGUAGE sql IMMUTABLE AS $$
    SELECT date_bin('30 minutes', at, 'epoch')
$$;

CREATE OR REPLACE VIEW node_capacities AS
SELECT counted_from AS valid_from, valid_to, cluster, node_id, name, CASE WHEN name = 'cpu' THEN cores ELSE allocatable END AS amount
FROM offered_resources WHERE name IN ('cpu', 'memory', 'gpu') AND NOT revocable;

CREATE OR REPLACE FUNCTION untallied_nodes(home text) RETURNS text[] LANGUAGE sql STABLE AS $$
    SELECT coalesce(array_agg(node_id), '{}') FROM (
        SELECT node_id FROM alloclog_data.offers WHERE cluster = home
        EXCEPT SELECT node_id FROM alloclog_data.node_tallies WHERE cluster = home) missing
$$;

CREATE OR REPLACE FUNCTION tallied_within(home text, period tstzrange) RETURNS tstzmultirange LANGUAGE sql STABLE AS $$
    SELECT coalesce(range_agg(tstzrange(start, stop)), '{}')
        * multirange(tstzrange(alloclog_data.stretch(lower(period) + interval '00:29:59.999999'), NULL))
        * multirange(tstzrange(NULL, alloclog_data.stretch(upper(period))))
    FROM alloclog_data.tallied WHERE cluster = home AND ready AND stop > lower(period) AND start < upper(period)
$$;

CREATE OR REPLACE FUNCTION usage_sums(since timestamptz, until timestamptz, home text, ids text[], splits text[])
RETURNS SETOF usage_tallies LANGUAGE sql STABLE AS $$
    SELECT alloclog_data.stretch(finished_at), alloclog_data.stretch(placed_at), home, split, namespace,
        CASE WHEN split = 'state' THEN state WHEN split = 'job' THEN job WHEN split = 'node' THEN node
            WHEN split = 'role' THEN role ELSE labels::text END,
        count(DISTINCT allocation_id), count(DISTINCT allocation_id) FILTER (WHERE unit_hours IS NULL),
        sum(unit_hours) FILTER (WHERE name = 'cpu'), sum(wasted_hours) FILTER (WHERE name = 'cpu'),
        sum(inferred_hours) FILTER (WHERE name = 'cpu'),
        sum(unit_hours) FILTER (WHERE name = 'memory'), sum(wasted_hours) FILTER (WHERE name = 'memory'),
        sum(inferred_hours) FILTER (WHERE name = 'memory'),
        sum(unit_hours) FILTER (WHERE name = 'gpu'), sum(wasted_hours) FILTER (WHERE name = 'gpu'),
        sum(inferred_hours) FILTER (WHERE name = 'gpu')
    FROM alloclog.usage_spans(since, until, NULL, ARRAY[home], ids), unnest(splits) split
    WHERE name IN ('cpu', 'memory', 'gpu') GROUP BY 1, 2, 4, 5, 6
$$;

CREATE OR REPLACE FUNCTION usage_parts(period tstzrange, home text, wanted text) RETURNS SETOF usage_tallies
LANGUAGE plpgsql STABLE AS $$
DECLARE
    since timestamptz := lower(period);
    until timestamptz := upper(period);
    covered tstzmultirange := tallied_within(home, period);
    first timestamptz := lower(covered);
    part tstzrange;
    ids text[];
BEGIN
    IF NOT isempty(covered) THEN
        RETURN QUERY SELECT * FROM usage_tallies
        WHERE cluster = home AND start >= first AND start < until AND start <@ covered AND began >= first AND split = wanted;
        ids := ARRAY(
            SELECT unnest(apart) FROM tallied WHERE cluster = home AND stop > since AND start < until
            UNION ALL
            SELECT id FROM allocations WHERE cluster = home AND placed_at < until AND finished_at IS NULL
            UNION ALL
            SELECT id FROM allocations WHERE cluster = home AND finished_at - placed_at > interval '1 hour'
                AND (finished_at > since AND placed_at < first OR finished_at >= until AND placed_at < until));
        FOR part IN SELECT unnest(
            multirange(tstzrange(since, until + interval '1 hour')) - covered
            + multirange(tstzrange(first, first + interval '1 hour')))
        LOOP
            ids := ids || ARRAY(
                SELECT id FROM allocations WHERE cluster = home AND finished_at >= lower(part) AND finished_at < upper(part)
                    AND placed_at < until AND (placed_at < first OR NOT finished_at <@ covered));
        END LOOP;
    END IF;
    RETURN QUERY SELECT * FROM usage_sums(since, until, home, ids, ARRAY[wanted]);
END $$;

CREATE OR REPLACE FUNCTION failure_parts(period tstzrange, step interval, home text, namespaces text[], wanted text)
RETURNS SETOF failure_tallies LANGUAGE plpgsql STABLE AS $$
DECLARE
    covered tstzmultirange := '{}';
    part tstzrange;
BEGIN
    IF step IS NULL OR extract(epoch FROM step) % 1800 = 0 THEN
        covered := tallied_within(home, period);
        RETURN QUERY SELECT date_bin(step, start, 'epoch'), failures, cluster, split, namespace, name, cause FROM failure_tallies
        WHERE cluster = home AND start >= lower(covered) AND start < upper(covered) AND split = wanted
            AND (namespaces IS NULL OR namespace = ANY (namespaces));
    END IF;
    FOR part IN SELECT unnest(multirange(period) - covered) LOOP
        -- The namespace takes a join, so it is left out where nobody needs it.
        RETURN QUERY SELECT date_bin(step, at, 'epoch'), count(*), home COLLATE "C", wanted COLLATE "C",
            CASE WHEN wanted <> 'cause' THEN namespace END, CASE WHEN wanted = 'job' THEN job WHEN wanted = 'node' THEN node END, cause
        FROM alloclog.failure_times
        WHERE cluster = home AND at >= lower(part) AND at < upper(part) AND (namespaces IS NULL OR namespace = ANY (namespaces))
        GROUP BY 1, 5, 6, 7;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION capacity_parts(home text)
RETURNS TABLE (since timestamptz, until timestamptz, resource text, quantity numeric) LANGUAGE plpgsql STABLE AS $$
DECLARE
    nodes text[] := untallied_nodes(home);
    ended timestamptz := (SELECT recorded_until FROM alloclog.recordings WHERE cluster = home);
BEGIN
    RETURN QUERY
    SELECT valid_from, coalesce(valid_to, ended), name COLLATE "default", amount FROM node_tallies
    WHERE cluster = home AND name IS NOT NULL
    UNION ALL
    SELECT valid_from, coalesce(valid_to, ended), name, amount FROM node_capacities WHERE cluster = home AND node_id = ANY (nodes);
    IF EXISTS (SELECT 1 FROM device_offers WHERE cluster = home) THEN
        RETURN QUERY SELECT greatest(d.valid_from, n.valid_from), coalesce(least(d.valid_to, n.valid_to), ended), 'gpu', 1::numeric
        FROM offered_devices d LEFT JOIN (
            SELECT cluster, node_id, valid_to,
                CASE WHEN valid_from > min(valid_from) OVER (PARTITION BY cluster, node_id) THEN valid_from END AS valid_from
            FROM alloclog.nodes
        ) n ON n.cluster = d.cluster AND n.node_id = d.node
        WHERE d.cluster = home AND d.resource = 'gpu';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION chosen_clusters(since timestamptz, until timestamptz, names text[])
RETURNS TABLE (home text, period tstzrange) LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF (since < until) IS NOT FALSE THEN
        FOR home IN SELECT cluster FROM clusters WHERE names IS NULL OR cluster = ANY (names) LOOP
            period := tstzrange(coalesce(since, '-infinity'), coalesce(until, 'infinity'));
            RETURN NEXT;
        END LOOP;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION one_of(split text, known text[]) RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF (split = ANY (known)) IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE = 'split must be one of ' || array_to_string(known, ', ');
    END IF;
    RETURN split;
END $$;

-- These run with their owner's rights, as views do, so that the tallies stay private.

CREATE OR REPLACE FUNCTION alloclog.failure_counts(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, step interval DEFAULT '1 day',
    clusters text[] DEFAULT NULL, namespaces text[] DEFAULT NULL
) RETURNS TABLE (cluster text, at timestamptz, cause text, failures bigint) LANGUAGE sql STABLE SECURITY DEFINER
SET search_path = alloclog_data, pg_temp SET jit = off SET plan_cache_mode = force_custom_plan AS $$
    SELECT home, start, cause, sum(failures)::bigint
    FROM chosen_clusters(since, until, clusters), failure_parts(period, step, home, namespaces, 'cause') GROUP BY 1, 2, 3
$$;

COMMENT ON FUNCTION alloclog.failure_counts IS 'How many failures of each cause each step of the period has. at is the start of the step, counted from 1970. Quick for any period if the step is a whole number of half hours.';

CREATE OR REPLACE FUNCTION alloclog.most_failing(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, split text DEFAULT 'job', most bigint DEFAULT 10,
    clusters text[] DEFAULT NULL, namespaces text[] DEFAULT NULL, causes text[] DEFAULT NULL
) RETURNS TABLE (cluster text, namespace text, name text, cause text, failures bigint) LANGUAGE sql STABLE SECURITY DEFINER
SET search_path = alloclog_data, pg_temp SET jit = off SET plan_cache_mode = force_custom_plan AS $$
    WITH counted AS (
        SELECT cluster, CASE WHEN wanted = 'job' THEN namespace END AS namespace, name, cause, failures
        FROM one_of(split, '{job, node}') wanted, chosen_clusters(since, until, clusters),
            failure_parts(period, NULL, home, namespaces, wanted)
        WHERE name IS NOT NULL AND (causes IS NULL OR cause = ANY (causes))
    ), worst AS (
        SELECT cluster, namespace, name FROM counted GROUP BY 1, 2, 3 ORDER BY sum(failures) DESC, 3, 1, 2 LIMIT most
    )
    SELECT c.cluster, c.namespace, c.name, cause, sum(failures)::bigint
    FROM counted c JOIN worst w ON w.name = c.name AND w.cluster = c.cluster AND w.namespace IS NOT DISTINCT FROM c.namespace
    GROUP BY 1, 2, 3, 4
$$;

COMMENT ON FUNCTION alloclog.most_failing IS 'The jobs or nodes that had the most failures in the period, with a row for each cause. A node has no namespace. Quick for any period.';

CREATE OR REPLACE FUNCTION alloclog.usage_totals(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, split text DEFAULT 'state', clusters text[] DEFAULT NULL
) RETURNS TABLE (
    cluster text, namespace text, name text, allocations bigint, cores_unknown bigint,
    cpu_hours numeric, cpu_wasted_hours numeric, cpu_inferred_hours numeric,
    memory_hours numeric, memory_wasted_hours numeric, memory_inferred_hours numeric,
    gpu_hours numeric, gpu_wasted_hours numeric, gpu_inferred_hours numeric
) LANGUAGE sql STABLE SECURITY DEFINER
SET search_path = alloclog_data, pg_temp SET jit = off SET plan_cache_mode = force_custom_plan AS $$
    SELECT home, namespace, name, sum(allocations)::bigint, sum(cores_unknown)::bigint,
        sum(cpu_hours), sum(cpu_wasted_hours), sum(cpu_inferred_hours),
        sum(memory_hours), sum(memory_wasted_hours), sum(memory_inferred_hours),
        sum(gpu_hours), sum(gpu_wasted_hours), sum(gpu_inferred_hours)
    FROM one_of(split, '{state, job, node, role, labels}') wanted, chosen_clusters(since, until, clusters),
        usage_parts(period, home, wanted)
    GROUP BY 1, 2, 3
$$;

COMMENT ON FUNCTION alloclog.usage_totals IS 'The sums of usage_spans for each namespace and each state, job, node, role or set of labels, whose value is in name: CPU in core-hours, memory in byte-hours, and GPU-hours. Quick for any period.';

CREATE OR REPLACE FUNCTION alloclog.capacity_totals(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, clusters text[] DEFAULT NULL
) RETURNS TABLE (cluster text, name text, unit_hours numeric) LANGUAGE sql STABLE SECURITY DEFINER
SET search_path = alloclog_data, pg_temp SET jit = off SET plan_cache_mode = force_custom_plan AS $$
    SELECT home, resource, sum(quantity * extract(epoch FROM till - start)) / 3600
    FROM (
        SELECT home, resource, quantity, greatest(p.since, lower(period)) AS start,
            least(p.until, upper(period)) AS till
        FROM chosen_clusters(since, until, clusters), capacity_parts(home) p
    ) clipped WHERE start < till AND quantity IS NOT NULL GROUP BY 1, 2
$$;

COMMENT ON FUNCTION alloclog.capacity_totals IS 'The sums of capacity_spans for cpu, memory and gpu. Quick for any number of nodes.';
