-- What runs really used, and what they should ask for.

CREATE OR REPLACE VIEW alloclog.measured_usage AS
SELECT r.cluster, r.id AS run_id, r.allocation_id, a.namespace, a.job, r.task,
    coalesce(m.first_at, r.finished_at) AS first_at, coalesce(m.last_at, r.finished_at) AS last_at,
    coalesce(m.samples, 1)::bigint AS samples, coalesce(m.memory_peak, r.memory_peak) AS memory_peak, m.memory_last,
    coalesce(m.memory_kind, 'max_usage') AS memory_kind,
    trim_scale(round(m.cpu_mean::numeric, 4)) AS cpu_mean, trim_scale(round(m.cpu_peak::numeric, 4)) AS cpu_peak,
    trim_scale(round(m.cpu_p90::numeric, 4)) AS cpu_p90, m.memory_mean, m.memory_trend,
    (SELECT jsonb_agg(nullif(kib, 0) * 1024::bigint ORDER BY n) FROM unnest(m.peaks) WITH ORDINALITY p (kib, n)) AS memory_course,
    a.step, r.started_at, r.finished_at
FROM runs r
JOIN allocations a ON a.cluster = r.cluster AND a.id = r.allocation_id
LEFT JOIN measurements m ON m.cluster = r.cluster AND m.allocation_id = r.allocation_id AND m.run_id = r.id
WHERE m.run_id IS NOT NULL OR r.memory_peak IS NOT NULL;

COMMENT ON VIEW alloclog.measured_usage IS 'A run whose use of memory and CPU was measured. A run that was not has no row.';
COMMENT ON COLUMN alloclog.measured_usage.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.measured_usage.run_id IS 'The run, in task_runs.';
COMMENT ON COLUMN alloclog.measured_usage.allocation_id IS 'The allocation, in allocations.';
COMMENT ON COLUMN alloclog.measured_usage.namespace IS 'The allocation''s namespace.';
COMMENT ON COLUMN alloclog.measured_usage.job IS 'The allocation''s job.';
COMMENT ON COLUMN alloclog.measured_usage.task IS 'The Nomad task, the container, or the Mesos task''s name.';
COMMENT ON COLUMN alloclog.measured_usage.first_at IS 'When the first sample was taken, by the node''s clock.';
COMMENT ON COLUMN alloclog.measured_usage.last_at IS 'When the last was.';
COMMENT ON COLUMN alloclog.measured_usage.samples IS 'How many were taken, at least. Those of a second listener are not added.';
COMMENT ON COLUMN alloclog.measured_usage.memory_peak IS 'The highest sample, in bytes. The true peak can be higher, unless the kind is max_usage.';
COMMENT ON COLUMN alloclog.measured_usage.memory_last IS 'The last sample, in bytes; NULL on Mesos.';
COMMENT ON COLUMN alloclog.measured_usage.memory_kind IS 'What the figures count: rss (no page cache), working_set (the cache in use), usage (all cache), or max_usage (the kernel''s own peak, with all cache).';
COMMENT ON COLUMN alloclog.measured_usage.cpu_mean IS 'In cores, estimated from up to 48 samples spread over the run; NULL if CPU was not measured.';
COMMENT ON COLUMN alloclog.measured_usage.cpu_peak IS 'The highest sample, in cores.';
COMMENT ON COLUMN alloclog.measured_usage.cpu_p90 IS 'The 90th percentile of the samples behind cpu_mean, in cores.';
COMMENT ON COLUMN alloclog.measured_usage.memory_mean IS 'In bytes, estimated as cpu_mean is; NULL on Mesos.';
COMMENT ON COLUMN alloclog.measured_usage.memory_trend IS 'growing, spike, steady or varying; NULL with fewer than four points in memory_course.';
COMMENT ON COLUMN alloclog.measured_usage.memory_course IS 'An array of the highest sample, in bytes, in each of up to 48 equal slices of time from first_at to last_at; null for a slice without one.';
COMMENT ON COLUMN alloclog.measured_usage.step IS 'The allocation''s step.';
COMMENT ON COLUMN alloclog.measured_usage.started_at IS 'When the run started.';
COMMENT ON COLUMN alloclog.measured_usage.finished_at IS 'When it ended; NULL while it runs.';

-- A run counts as measured from one interval of its samples before the first to one after the last, or a minute.
CREATE OR REPLACE VIEW measured_spans AS
SELECT cluster, allocation_id, run_id,
    first_at - greatest((last_at - first_at) / samples, interval '1 minute') AS measured_from,
    last_at + greatest((last_at - first_at) / samples, interval '1 minute') AS measured_until,
    round(cpu_mean::numeric, 4)::float8 AS cpu_mean, memory_mean::float8 AS memory_mean
FROM measurements;

-- Citus can't run a query that has both a table and a function that reads tables. Elsewhere these are inlined.
CREATE OR REPLACE FUNCTION used_tallies_of(home text) RETURNS SETOF used_tallies LANGUAGE sql STABLE AS $$
    SELECT * FROM alloclog_data.used_tallies WHERE cluster = home
$$;

CREATE OR REPLACE FUNCTION task_tallies_of(home text) RETURNS SETOF task_tallies LANGUAGE sql STABLE AS $$
    SELECT * FROM alloclog_data.task_tallies WHERE cluster = home
$$;

CREATE OR REPLACE FUNCTION kill_tallies_of(home text) RETURNS SETOF kill_tallies LANGUAGE sql STABLE AS $$
    SELECT * FROM alloclog_data.kill_tallies WHERE cluster = home
$$;

-- A row for each measured run, which `is_whole` and has what the task held throughout, and one for each part of a
-- resized task's life.
CREATE OR REPLACE FUNCTION used_sums(home text, ids text[]) RETURNS SETOF used_tallies LANGUAGE sql STABLE AS $$
    SELECT alloclog_data.stretch(coalesce(a.finished_at, a.placed_at)), greatest(r.started_at, a.placed_at, h.valid_from),
        least(r.finished_at, a.finished_at, h.valid_to), m.measured_from, m.measured_until, m.cpu_mean, m.memory_mean,
        h.cpu::float8, h.memory::float8, a.finished_at IS NULL, h.is_whole IS NOT FALSE, a.cluster, a.namespace, a.job, a.step, a.state,
        a.node, h.role, a.labels, CASE WHEN a.finished_at IS NULL THEN r.id END
    FROM (SELECT DISTINCT unnest(ids) AS id) chosen,
        LATERAL (SELECT * FROM alloclog_data.measured_spans WHERE cluster = home AND allocation_id = chosen.id OFFSET 0) m,
        LATERAL (SELECT * FROM alloclog_data.allocations WHERE cluster = m.cluster AND id = m.allocation_id OFFSET 0) a,
        LATERAL (SELECT * FROM alloclog_data.runs WHERE cluster = a.cluster AND allocation_id = a.id AND id = m.run_id OFFSET 0) r
    LEFT JOIN LATERAL (
        SELECT part.*, min(role) AS role, sum(cpu) FILTER (WHERE is_whole = is_constant) AS cpu,
            sum(memory) FILTER (WHERE is_whole = is_constant) AS memory
        FROM (
            SELECT cluster, nullif(valid_from, placed_at) AS valid_from, nullif(valid_to, finished_at) AS valid_to,
                coalesce(allocation_role, role) AS role, cores AS cpu, CASE WHEN name = 'memory' THEN amount END AS memory
            FROM alloclog.resources
            WHERE cluster = r.cluster AND allocation_id = r.allocation_id AND task = r.task AND name IN ('cpu', 'memory') OFFSET 0) held,
            LATERAL (SELECT num_nulls(valid_from, valid_to) = 2 AS is_constant) own,
            LATERAL (VALUES (true, NULL, NULL), (false, valid_from, valid_to)) part (is_whole, valid_from, valid_to)
        WHERE is_whole OR NOT is_constant GROUP BY cluster, 1, 2, 3) h ON true
    WHERE r.started_at IS NOT NULL
$$;

CREATE OR REPLACE FUNCTION alloclog.used_hours(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, splits text[] DEFAULT '{namespace, job}',
    clusters text[] DEFAULT NULL
) RETURNS TABLE (
    cluster text, namespace text, job text, step text, state text, node text, role text, labels jsonb,
    cpu_used double precision, cpu_held double precision, memory_used double precision, memory_held double precision
) LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = alloclog_data, pg_temp SET jit = off SET work_mem = '64MB' SET plan_cache_mode = force_custom_plan AS $$
#variable_conflict use_column
DECLARE
    home text;
    period tstzrange;
    last timestamptz;
    ended tstzrange[];
    ids text[];
BEGIN
    FOR home, period IN SELECT * FROM chosen_clusters(since, until, clusters) LOOP
        SELECT least(recorded_until, upper(period)) INTO last FROM alloclog.recordings WHERE cluster = home;
        ended := untallied(home, 'ended', tstzrange(lower(period), 'infinity'));
        ids := running_within(home, untallied(home, 'running', tstzrange('-infinity', upper(period))));
        ids := ids || ARRAY(
            SELECT id FROM unnest(ended) part, LATERAL (
                SELECT id FROM allocations
                WHERE cluster = home AND finished_at >= lower(part) AND finished_at < upper(part) AND placed_at < upper(period)
                OFFSET 0) a);
        ids := ids || ARRAY(
            SELECT unnest(apart) FROM tallied
            WHERE cluster = home AND (topic = 'ended' AND stop > lower(period) OR topic = 'running') AND apart <> '{}');
        RETURN QUERY
        SELECT home, CASE WHEN 'namespace' = ANY (splits) THEN namespace END COLLATE "default",
            CASE WHEN 'job' = ANY (splits) THEN job END COLLATE "default",
            CASE WHEN 'step' = ANY (splits) THEN step END COLLATE "default", CASE WHEN 'state' = ANY (splits) THEN state END,
            CASE WHEN 'node' = ANY (splits) THEN node END COLLATE "default", CASE WHEN 'role' = ANY (splits) THEN role END,
            CASE WHEN 'labels' = ANY (splits) THEN labels END,
            sum(cpu_mean * seconds) FILTER (WHERE is_whole) / 3600, sum(cpu * seconds) FILTER (WHERE cpu_mean IS NOT NULL) / 3600,
            sum(memory_mean * seconds) FILTER (WHERE is_whole) / 3600, sum(memory * seconds) / 3600
        FROM (
            SELECT *, date_part('epoch', least(coalesce(ends, last), measured_until, upper(period))
                - greatest(begins, measured_from, lower(period))) AS seconds
            FROM (
                SELECT * FROM used_tallies_of(home) WHERE NOT is_running AND start >= stretch(lower(period)) AND begins < upper(period)
                UNION ALL SELECT * FROM used_tallies_of(home) WHERE is_running
                UNION ALL SELECT * FROM used_sums(home, ids)) runs
            OFFSET 0) clipped
        WHERE seconds > 0 GROUP BY 2, 3, 4, 5, 6, 7, 8;
    END LOOP;
END $$;

COMMENT ON FUNCTION alloclog.used_hours IS 'The mean use of the measured runs times the hours of the period in which they were measured, and what they held in those hours: CPU in core-hours and memory in byte-hours. splits names the columns to sum by, and the others are NULL.';

-- What each task asked for in each part of an allocation's life. CPU is in cores, and also in MHz on Nomad.
CREATE OR REPLACE VIEW task_requests AS
SELECT cluster, allocation_id, task, name, valid_from, valid_to, sum(limit_amount) AS limit_amount,
    sum(CASE WHEN name = 'cpu' THEN cores ELSE amount END) AS amount, sum(amount) FILTER (WHERE unit = 'mhz') AS mhz
FROM alloclog.resources WHERE name IN ('cpu', 'memory') GROUP BY cluster, allocation_id, task, name, valid_from, valid_to;

-- The runs that ran out of memory in the parts, each with the limit that it hit.
CREATE OR REPLACE FUNCTION kill_sums(home text, parts tstzrange[]) RETURNS SETOF kill_tallies LANGUAGE sql STABLE AS $$
    SELECT r.finished_at, a.cluster, a.namespace, a.job, a.step, r.task, (
        SELECT max(coalesce(h.limit_amount, h.amount)) FROM alloclog_data.task_requests h
        WHERE h.cluster = a.cluster AND h.allocation_id = a.id AND h.task = r.task AND h.name = 'memory' AND h.valid_from <= r.finished_at)
    FROM unnest(parts) part, LATERAL (
        SELECT * FROM alloclog_data.runs
        WHERE cluster = home AND cause = 'oom_killed' AND finished_at >= lower(part) AND finished_at < upper(part) OFFSET 0) r,
        LATERAL (SELECT * FROM alloclog_data.allocations WHERE cluster = r.cluster AND id = r.allocation_id OFFSET 0) a
$$;

-- Whether one run's samples are enough to size its task.
CREATE OR REPLACE FUNCTION was_watched(samples integer, length interval) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT samples >= 20 AND length >= interval '2 hours'
$$;

-- The runs that ended in the parts `ended`, or started in the parts `running` and go on. No row has runs on both sides
-- of `since`, of `until`, or of `last`, where the recording ends.
--
-- `lead` is the sum of the times from their starts to the last start, and `lasted` that of their durations. `proof`
-- reaches 3 with three runs that were watched to their natural end, or with one that was watched for hours. `held` is
-- the last start, and what that run asked for: cores with their limit and MHz, and memory with its limit.
CREATE OR REPLACE FUNCTION task_sums(
    home text, ended tstzrange[], running tstzrange[], since timestamptz, until timestamptz, last timestamptz
) RETURNS SETOF task_tallies LANGUAGE sql STABLE AS $$
    WITH summed AS MATERIALIZED (
        SELECT start, r.finished_at IS NULL AS is_running, r.finished_at >= until AS outlasts, namespace, job, step, task,
            min(started_at) AS first_start, max(started_at) AS last_start, sum(started_at - start) AS starts,
            sum(greatest(r.finished_at, started_at) - started_at) AS lasted, count(*) AS runs,
            count(*) FILTER (WHERE cause = 'oom_killed') AS oom_kills, count(cpu_peak) AS cpu_runs,
            count(coalesce(m.memory_peak, r.memory_peak)) AS memory_runs, sum(proof) FILTER (WHERE cpu_p90 IS NOT NULL) AS cpu_proof,
            sum(proof) AS memory_proof, max(coalesce(m.memory_peak, r.memory_peak)) AS memory_peak, max(cpu_peak) AS cpu_peak,
            max(cpu_p90) AS cpu_p90, bool_or(memory_trend = 'growing' AND r.finished_at IS NULL) AS grows,
            (array_agg(allocation_id ORDER BY started_at DESC, r.id))[1] AS newest
        FROM unnest(ended, running) parts (ends, starts)
        CROSS JOIN LATERAL (
            SELECT *, alloclog_data.stretch(coalesce(finished_at, started_at)) AS start FROM alloclog_data.runs
            WHERE cluster = home AND (finished_at >= lower(ends) AND finished_at < upper(ends) AND started_at < until
                OR finished_at IS NULL AND started_at >= lower(starts) AND started_at < upper(starts)) OFFSET 0) r
        CROSS JOIN LATERAL (
            SELECT namespace, job, step FROM alloclog_data.allocations WHERE cluster = r.cluster AND id = r.allocation_id OFFSET 0) a
        LEFT JOIN LATERAL (
            SELECT memory_peak, memory_trend, cpu_peak, cpu_p90, CASE
                WHEN alloclog_data.was_watched(samples, last_at - first_at) THEN 3
                WHEN samples >= 3 AND (r.state = 'succeeded' OR r.cause = 'oom_killed')
                    AND last_at - first_at >= (r.finished_at - r.started_at) / 2 THEN 1 END AS proof
            FROM alloclog_data.measurements WHERE cluster = r.cluster AND allocation_id = r.allocation_id AND run_id = r.id OFFSET 0) m ON true
        GROUP BY 1, 2, 3, namespace, job, step, task, started_at <= since, started_at > last
    ), asked AS (
        SELECT allocation_id AS newest, task, ARRAY[
            max(amount) FILTER (WHERE name = 'cpu'), max(limit_amount) FILTER (WHERE name = 'cpu'), max(mhz),
            max(amount) FILTER (WHERE name = 'memory'), max(limit_amount) FILTER (WHERE name = 'memory')] AS held
        FROM (
            SELECT DISTINCT ON (allocation_id, task, name) * FROM alloclog_data.task_requests
            WHERE cluster = home AND allocation_id = ANY (ARRAY(SELECT newest FROM summed))
            ORDER BY allocation_id, task, name, valid_from DESC, valid_to DESC) newest
        GROUP BY 1, 2
    )
    SELECT CASE WHEN outlasts THEN until ELSE start END, first_start, last_start, runs * (last_start - start) - starts,
        lasted, runs, oom_kills, cpu_runs, memory_runs, cpu_proof, memory_proof, memory_peak, grows, is_running, home,
        namespace, job, step, task, round(cpu_peak::numeric, 4), round(cpu_p90::numeric, 4),
        extract(epoch FROM last_start) || coalesce(held, '{NULL, NULL, NULL, NULL, NULL}')
    -- A left join, but one that is never done by a nested loop, however few rows the planner expects.
    FROM summed FULL JOIN asked USING (newest, task) WHERE coalesce(runs, 0) > 0
$$;

CREATE OR REPLACE FUNCTION alloclog.right_sizing(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, namespaces text[] DEFAULT NULL
) RETURNS TABLE (
    cluster text, namespace text, job text, step text, task text, name text, unit text, requested numeric, peak numeric,
    suggested numeric, runs bigint, runs_measured bigint, oom_kills bigint, saving_hours numeric, limit_amount numeric,
    suggested_mhz numeric, warning text
) LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = alloclog_data, pg_temp SET jit = off SET work_mem = '64MB' SET plan_cache_mode = force_custom_plan AS $$
#variable_conflict use_column
DECLARE
    home text;
    period tstzrange;
    first timestamptz;
    till timestamptz;
    last timestamptz;
    doubtful tstzmultirange;
    ended tstzmultirange;
    running tstzmultirange;
    unsummed_kills tstzrange[];
BEGIN
    FOR home, period IN SELECT * FROM chosen_clusters(since, until, NULL) LOOP
        first := lower(period);
        till := upper(period);
        SELECT least(recorded_until, till) INTO last FROM alloclog.recordings WHERE cluster = home;
        -- A half hour is worked out anew if the period cuts through one of its rows, or if a node's speed was not known.
        SELECT coalesce(range_agg(tstzrange(start, start + interval '30 minutes')), '{}') INTO doubtful FROM task_tallies
        WHERE cluster = home AND NOT is_running AND start >= first AND first_start < till
            AND (first_start < first AND last_start > first OR last_start >= till OR held[4] IS NOT NULL AND held[2] IS NULL);
        ended := tallied_within(home, 'ended_runs', tstzrange(first, till))
            + tallied_within(home, 'ended_runs', tstzrange(till, 'infinity')) - doubtful;
        SELECT coalesce(range_agg(tstzrange(start, start + interval '30 minutes')), '{}') INTO doubtful FROM task_tallies
        WHERE cluster = home AND is_running
            AND (first_start < first AND last_start > first OR held[4] IS NOT NULL AND held[2] IS NULL);
        running := tallied_within(home, 'running_runs', tstzrange('-infinity', last)) - doubtful;
        unsummed_kills := untallied(home, 'ended_runs', tstzrange(first - interval '720 hours', 'infinity'));

        RETURN QUERY
        WITH sums AS (
            SELECT * FROM task_tallies_of(home) WHERE NOT is_running AND start >= first AND start <@ ended AND first_start < till
            UNION ALL
            SELECT * FROM task_tallies_of(home) WHERE is_running AND start <@ running AND last >= first
            UNION ALL
            -- What ran when the recording ended is not known to have run since.
            SELECT * FROM task_sums(home, ARRAY(SELECT unnest(multirange(tstzrange(first, 'infinity')) - ended)),
                ARRAY(SELECT unnest(multirange(tstzrange('-infinity', till)) - running) WHERE last >= first), first, till, last)
        ), tasks AS (
            SELECT namespace, job, step, task, sum(runs)::bigint AS runs, sum(oom_kills)::bigint AS oom_kills,
                sum(cpu_runs)::bigint AS cpu_runs, sum(memory_runs)::bigint AS memory_runs, sum(cpu_proof) >= 3 AS knows_cpu,
                sum(memory_proof) >= 3 AS knows_memory, max(memory_peak) AS memory_peak, max(cpu_peak) AS cpu_peak,
                max(cpu_p90) AS cpu_p90, bool_or(grows) AS grows, max(held) AS held, max(hit) AS hit,
                sum(greatest(CASE WHEN last_start > first THEN CASE WHEN ends IS NULL THEN lasted ELSE lead + runs * (ends - last_start) END
                    WHEN ends IS NULL THEN lasted - lead - runs * (first - last_start) ELSE runs * (ends - first) END, '0')) AS lasted
            FROM (
                SELECT namespace, job, step, task, runs, oom_kills, cpu_runs, memory_runs, cpu_proof, memory_proof, memory_peak,
                    cpu_peak, cpu_p90, grows, held, NULL::numeric AS hit, last_start, lead, lasted,
                    CASE WHEN is_running THEN last WHEN start >= till THEN till END AS ends
                FROM sums
                UNION ALL
                SELECT namespace, job, step, task, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, amount,
                    NULL, NULL, NULL, NULL
                FROM (
                    SELECT * FROM kill_tallies_of(home) WHERE start >= first - interval '720 hours'
                    UNION ALL SELECT * FROM kill_sums(home, unsummed_kills)) kills
            ) parts
            WHERE namespaces IS NULL OR namespace = ANY (namespaces)
            GROUP BY job, namespace, step, task HAVING count(runs) > 0
        )
        SELECT home, namespace COLLATE "default", job COLLATE "default", step COLLATE "default", task COLLATE "default",
            name, unit, trim_scale(round(amount, 6)), trim_scale(peak), suggested, runs, runs_measured, oom_kills,
            CASE WHEN suggested IS NOT NULL THEN trim_scale(round((amount - suggested) * extract(epoch FROM lasted) / 3600, 6)) END,
            limit_amount, ceil(suggested * mhz / nullif(amount, 0)),
            CASE WHEN name = 'memory' AND oom_kills > 0 THEN 'oom_killed' WHEN need >= limit_amount * 0.9 THEN 'near_limit'
                WHEN name = 'memory' AND grows THEN 'growing' END
        FROM tasks, LATERAL (VALUES
            ('cpu', 'cores', held[2], held[3], held[4], cpu_peak, cpu_p90, cpu_runs,
                CASE WHEN knows_cpu THEN trim_scale(greatest(ceil(cpu_p90 * 115), 1) / 100) END),
            -- What still grows has not shown its peak.
            ('memory', 'bytes', held[5], held[6], NULL, memory_peak, memory_peak, memory_runs,
                CASE WHEN knows_memory THEN trim_scale(greatest(
                    greatest(ceil(greatest(memory_peak, hit) * 1.2 / 16777216), 2) * 16777216, CASE WHEN grows THEN held[5] END)) END)
        ) sized (name, unit, amount, limit_amount, mhz, peak, need, runs_measured, suggested)
        WHERE amount IS NOT NULL OR peak IS NOT NULL;
    END LOOP;
END $$;

COMMENT ON FUNCTION alloclog.right_sizing IS 'For each task of a job''s step that ran in the period, and for cpu and memory: what its newest run requested, the highest sample, and what to request. suggested is NULL with too little data, and above any limit that was hit since 30 days before the period. saving_hours is the difference times the hours run, and negative if it needs more. warning is oom_killed, near_limit or growing.';
