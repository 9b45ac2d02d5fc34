-- Usage and capacity over long periods, from the tallies that 08-tallies.sql describes.

-- The split `resource` has all resources, each under its name. The others have CPU, memory and GPUs side by side.
CREATE OR REPLACE FUNCTION split_value(split text, state text, job text, node text, role text, labels jsonb, resource text)
RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN split = 'state' THEN state WHEN split = 'job' THEN job WHEN split = 'node' THEN node
        WHEN split = 'role' THEN role WHEN split = 'resource' THEN resource ELSE labels::text END
$$;

CREATE OR REPLACE FUNCTION usage_sums(since timestamptz, until timestamptz, home text, ids text[], splits text[])
RETURNS SETOF usage_tallies LANGUAGE sql STABLE AS $$
    WITH spans AS MATERIALIZED (
        SELECT alloclog_data.stretch(finished_at) AS start, alloclog_data.stretch(placed_at) AS began, allocation_id, namespace,
            job, node, state, role, CASE WHEN 'labels' = ANY (splits) THEN labels END AS labels, name, unit, unit_hours,
            CASE WHEN name IN ('cpu', 'memory', 'gpu') THEN wasted_hours END AS wasted_hours, inferred_hours
        FROM alloclog.usage_spans(since, until, NULL, ARRAY[home], ids)
        WHERE name IN ('cpu', 'memory', 'gpu') OR 'resource' = ANY (splits)
    ), held AS (
        -- An allocation that has several roles counts once for each of those, and once for the other splits.
        SELECT start, began, namespace, job, node, state, role, labels, bool_or(unit_hours IS NULL) AS lacks_cores,
            row_number() OVER (PARTITION BY allocation_id ORDER BY bool_or(unit_hours IS NULL) DESC) = 1 AS is_first,
            sum(unit_hours) FILTER (WHERE name = 'cpu') AS cpu, sum(wasted_hours) FILTER (WHERE name = 'cpu') AS cpu_wasted,
            sum(inferred_hours) FILTER (WHERE name = 'cpu') AS cpu_inferred,
            sum(unit_hours) FILTER (WHERE name = 'memory') AS memory, sum(wasted_hours) FILTER (WHERE name = 'memory') AS memory_wasted,
            sum(inferred_hours) FILTER (WHERE name = 'memory') AS memory_inferred,
            sum(unit_hours) FILTER (WHERE name = 'gpu') AS gpu, sum(wasted_hours) FILTER (WHERE name = 'gpu') AS gpu_wasted,
            sum(inferred_hours) FILTER (WHERE name = 'gpu') AS gpu_inferred
        FROM spans WHERE name IN ('cpu', 'memory', 'gpu') AND splits <> '{resource}'
        GROUP BY allocation_id, start, began, namespace, job, node, state, role, labels
    )
    SELECT start, began, home, split, namespace, alloclog_data.split_value(split, state, job, node, role, labels, NULL),
        count(*) FILTER (WHERE is_first OR split = 'role'), count(*) FILTER (WHERE (is_first OR split = 'role') AND lacks_cores),
        sum(cpu), sum(cpu_wasted), sum(cpu_inferred), sum(memory), sum(memory_wasted), sum(memory_inferred),
        sum(gpu), sum(gpu_wasted), sum(gpu_inferred), NULL, NULL
    FROM held, unnest(array_remove(splits, 'resource')) split GROUP BY 1, 2, 4, 5, 6
    UNION ALL
    SELECT start, began, home, 'resource', NULL, name, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, unit, sum(unit_hours)
    FROM spans WHERE 'resource' = ANY (splits) GROUP BY start, began, name, unit
$$;

CREATE OR REPLACE FUNCTION running_sums(home text, ids text[], splits text[]) RETURNS SETOF running_tallies LANGUAGE sql STABLE AS $$
    SELECT start, steady_from, home, split, namespace, alloclog_data.split_value(split, state, job, node, role, labels, name),
        CASE WHEN split = 'resource' THEN unit END, CASE WHEN steady_from IS NOT NULL THEN allocation_id END,
        count(DISTINCT allocation_id) FILTER (WHERE amount IS NOT NULL),
        sum(amount) FILTER (WHERE name = 'cpu'), sum(amount) FILTER (WHERE name = 'memory'),
        sum(amount) FILTER (WHERE name = 'gpu'), sum(amount) FILTER (WHERE split = 'resource'),
        sum(amount * early) FILTER (WHERE name = 'cpu'), sum(amount * early) FILTER (WHERE name = 'memory'),
        sum(amount * early) FILTER (WHERE name = 'gpu'), sum(amount * early) FILTER (WHERE split = 'resource')
    FROM (
        SELECT allocation_id, namespace, job, node, state, labels, name, coalesce(allocation_role, role) AS role,
            alloclog_data.stretch(placed_at) AS start, CASE WHEN name = 'cpu' THEN 'cores' ELSE unit END AS unit,
            CASE WHEN valid_to IS NOT NULL THEN NULL WHEN name = 'cpu' THEN cores ELSE amount END AS amount,
            extract(epoch FROM alloclog_data.stretch(placed_at) + interval '30 minutes' - placed_at) AS early,
            max(greatest(nullif(valid_from, placed_at), valid_to, CASE WHEN restarts > 0 THEN (
                SELECT max(t.finished_at) FROM alloclog_data.runs t
                WHERE t.cluster = r.cluster AND t.allocation_id = r.allocation_id AND t.state = 'failed') END))
                OVER (PARTITION BY allocation_id) AS steady_from
        FROM alloclog.resources r WHERE cluster = home AND allocation_id = ANY (ids) AND amount IS NOT NULL
    ) held, unnest(splits) split
    WHERE name IN ('cpu', 'memory', 'gpu') OR split = 'resource'
    GROUP BY 1, 2, 4, 5, 6, 7, 8
$$;

-- The live allocations that were placed in the parts.
CREATE OR REPLACE FUNCTION running_within(home text, parts tstzrange[]) RETURNS text[] LANGUAGE sql STABLE AS $$
    SELECT coalesce(array_agg(id), '{}') FROM unnest(parts) part, LATERAL (
        SELECT id FROM alloclog_data.allocations
        WHERE cluster = home AND finished_at IS NULL AND placed_at >= lower(part) AND placed_at < upper(part) OFFSET 0) a
$$;

CREATE OR REPLACE FUNCTION usage_parts(period tstzrange, home text, wanted text) RETURNS SETOF usage_tallies
LANGUAGE plpgsql STABLE AS $$
DECLARE
    since CONSTANT timestamptz := lower(period);
    until CONSTANT timestamptz := upper(period);
    ended CONSTANT tstzmultirange := tallied_within(home, 'ended', period);
    first CONSTANT timestamptz := coalesce(lower(ended), until);
    last CONSTANT timestamptz := (SELECT least(recorded_until, until) FROM alloclog.recordings WHERE cluster = home);
    -- A half hour that the period cuts is worked out anew.
    running CONSTANT tstzmultirange := tallied_within(home, 'running', tstzrange('-infinity', least(since, last)))
        + tallied_within(home, 'running', tstzrange(least(since, last), last));
    part tstzrange;
    ids text[];
BEGIN
    IF NOT isempty(ended + running) THEN
        RETURN QUERY
        SELECT * FROM usage_tallies
        WHERE cluster = home AND start >= first AND start < until AND start <@ ended AND began >= first AND split = wanted
        UNION ALL
        SELECT NULL, start, cluster, split, namespace, name, allocations, 0,
            (cpu * seconds + cpu_early * is_new) / 3600, cpu * 0, cpu * 0,
            (memory * seconds + memory_early * is_new) / 3600, memory * 0, memory * 0,
            (gpu * seconds + gpu_early * is_new) / 3600, gpu * 0, gpu * 0,
            unit, (amount * seconds + amount_early * is_new) / 3600
        FROM running_tallies, LATERAL (
            SELECT extract(epoch FROM last - greatest(since, start + interval '30 minutes')) AS seconds,
                (start >= since)::integer AS is_new OFFSET 0) held
        WHERE cluster = home AND split = wanted AND start <@ running AND since < last AND allocations > 0
            AND (steady_from > since) IS NOT TRUE;
        ids := running_within(home, ARRAY(SELECT unnest(multirange(tstzrange('-infinity', until)) - running))) || ARRAY(
            SELECT unnest(apart) FROM tallied
            WHERE cluster = home AND start < until AND (topic = 'ended' AND stop > since OR topic = 'running') AND apart <> '{}'
            UNION ALL
            SELECT unsteady_id FROM running_tallies WHERE cluster = home AND split = wanted AND steady_from > since
            UNION ALL
            SELECT id FROM allocations WHERE cluster = home AND finished_at - placed_at > interval '1 hour'
                AND (finished_at > since AND placed_at < first OR finished_at >= until AND placed_at < until));
        FOR part IN SELECT unnest(
            multirange(tstzrange(since, until + interval '1 hour')) - ended
            + multirange(tstzrange(first, first + interval '1 hour')))
        LOOP
            ids := ids || ARRAY(
                SELECT id FROM allocations WHERE cluster = home AND finished_at >= lower(part) AND finished_at < upper(part)
                    AND placed_at < until AND (placed_at < first OR NOT finished_at <@ ended));
        END LOOP;
    END IF;
    RETURN QUERY SELECT * FROM usage_sums(since, until, home, ids, ARRAY[wanted]);
END $$;

CREATE OR REPLACE FUNCTION node_sums(home text, nodes text[]) RETURNS SETOF node_tallies LANGUAGE sql STABLE AS $$
    SELECT greatest(r.counted_from, n.valid_from), least(r.valid_to, n.valid_to), r.cluster, r.node_id, r.name,
        CASE WHEN r.name = 'cpu' THEN r.cores ELSE r.allocatable END, CASE WHEN r.name = 'cpu' THEN 'cores' ELSE r.unit END,
        n.ready IS NOT FALSE
    FROM alloclog_data.offered_resources r
    LEFT JOIN alloclog_data.node_readiness n ON n.cluster = home AND n.node_id = ANY (nodes) AND n.node_id = r.node_id
    WHERE r.cluster = home AND r.node_id = ANY (nodes) AND NOT r.revocable AND r.allocatable IS NOT NULL
        AND greatest(r.counted_from, n.valid_from) < coalesce(least(r.valid_to, n.valid_to), 'infinity')
$$;

CREATE OR REPLACE FUNCTION untallied_nodes(home text) RETURNS text[] LANGUAGE sql STABLE AS $$
    SELECT coalesce(array_agg(node_id), '{}') FROM (
        SELECT node_id FROM alloclog_data.offers WHERE cluster = home
        EXCEPT SELECT node_id FROM alloclog_data.node_tallies WHERE cluster = home) missing
$$;

-- The sums of capacity_spans.
CREATE OR REPLACE FUNCTION capacity_parts(period tstzrange, home text, names text[])
RETURNS TABLE (resource text, counted_in text, is_ready boolean, hours numeric) LANGUAGE plpgsql STABLE AS $$
DECLARE
    nodes CONSTANT text[] := untallied_nodes(home);
    ended CONSTANT timestamptz := (SELECT recorded_until FROM alloclog.recordings WHERE cluster = home);
    others node_tallies[] := '{}';
BEGIN
    IF nodes <> '{}' THEN
        others := ARRAY(SELECT n FROM node_sums(home, nodes) n);
    END IF;
    IF EXISTS (SELECT 1 FROM device_offers WHERE cluster = home) THEN
        others := others || ARRAY(
            SELECT (greatest(d.valid_from, n.valid_from), least(d.valid_to, n.valid_to), home, '', d.resource, 1, 'count',
                n.ready IS NOT FALSE)::node_tallies
            FROM offered_devices d LEFT JOIN node_readiness n ON n.cluster = home AND n.node_id = d.node WHERE d.cluster = home);
    END IF;
    RETURN QUERY
    SELECT name COLLATE "default", unit, ready, sum(amount * extract(epoch FROM lasted)) / 3600 FROM (
        SELECT name, unit, ready, amount, sum(till - start) AS lasted
        FROM (SELECT * FROM node_tallies WHERE cluster = home UNION ALL SELECT * FROM unnest(others)) n, LATERAL (
            SELECT greatest(valid_from, lower(period)) AS start, least(coalesce(valid_to, ended), upper(period)) AS till) clipped
        WHERE start < till AND amount IS NOT NULL AND (names IS NULL OR name = ANY (names))
        GROUP BY name, unit, ready, amount) alike
    GROUP BY 1, 2, 3;
END $$;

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
    SELECT home, resource, sum(hours)
    FROM chosen_clusters(since, until, clusters), capacity_parts(period, home, '{cpu, memory, gpu}') GROUP BY 1, 2
$$;

COMMENT ON FUNCTION alloclog.capacity_totals IS 'The sums of capacity_spans for cpu, memory and gpu. Quick for any number of nodes.';

CREATE OR REPLACE FUNCTION alloclog.capacity(since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL) RETURNS TABLE (
    cluster text, name text, unit text, capacity_hours numeric, held_hours numeric, idle_hours numeric, down_hours numeric
) LANGUAGE sql STABLE SECURITY DEFINER
SET search_path = alloclog_data, pg_temp SET jit = off SET plan_cache_mode = force_custom_plan AS $$
    SELECT home, name, unit, trim_scale(round(sum(up + down), 12)), trim_scale(round(sum(held), 12)),
        trim_scale(round(greatest(sum(up - held), 0), 12)), trim_scale(round(sum(down), 12))
    FROM (
        SELECT home, resource COLLATE "C" AS name, counted_in AS unit, hours * is_ready::int AS up,
            hours * (NOT is_ready)::int AS down, 0 AS held
        FROM chosen_clusters(since, until, NULL), capacity_parts(period, home, NULL)
        -- Kubernetes lists these caps among a node's resources, but no pod asks for them.
        WHERE resource <> 'pods' AND resource NOT LIKE 'attachable-volumes-%'
        UNION ALL
        SELECT home, name, unit, 0, 0, unit_hours FROM chosen_clusters(since, until, NULL), usage_parts(period, home, 'resource')
    ) parts
    GROUP BY home, name, unit HAVING sum(up + down) > 0
$$;

COMMENT ON FUNCTION alloclog.capacity IS 'For each cluster and resource, in unit-hours: what its nodes could allocate, and how much of that was held, idle on a ready node, or on a node that was down.';
