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
CREATE OR REPLACE FUNCTION alloclog.used_hours(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, clusters text[] DEFAULT NULL,
    namespaces text[] DEFAULT NULL
) RETURNS TABLE (
    cluster text, run_id text, name text, allocation_id text, namespace text, job text, step text, task text,
    labels jsonb, state text, node text, role text, used_hours numeric, held_hours numeric
) LANGUAGE sql STABLE SET jit = off SET plan_cache_mode = force_custom_plan AS $$
    WITH measured AS MATERIALIZED (
        SELECT m.cluster, m.run_id, m.allocation_id, m.namespace, m.job, m.step, m.task, a.labels, a.state, a.node,
            m.cpu_mean, m.memory_mean, m.started_at, m.finished_at, m.first_at, m.last_at,
            greatest((m.last_at - m.first_at) / m.samples, interval '1 minute') AS margin
        FROM alloclog.measured_usage m JOIN alloclog.allocations a ON a.cluster = m.cluster AND a.id = m.allocation_id
        WHERE m.memory_mean IS NOT NULL AND (clusters IS NULL OR m.cluster = ANY (clusters))
            AND (namespaces IS NULL OR m.namespace = ANY (namespaces))
            AND (since IS NULL OR a.finished_at IS NULL OR a.finished_at > since) AND (until IS NULL OR m.started_at < until)
    ), ends AS MATERIALIZED (
        SELECT cluster, recorded_until FROM alloclog.recordings
    ), spans AS (
        SELECT m.*, greatest(m.started_at, m.first_at - m.margin, since) AS start,
            least(coalesce(m.finished_at, e.recorded_until), m.last_at + m.margin, until) AS till
        FROM measured m JOIN ends e ON e.cluster = m.cluster
    ), held AS MATERIALIZED (
        SELECT cluster, allocation_id, task, name, coalesce(allocation_role, role) AS role, valid_from, valid_to,
            CASE WHEN name = 'cpu' THEN cores ELSE amount END AS amount
        FROM alloclog.resources
        WHERE name IN ('cpu', 'memory') AND allocation_id = ANY (ARRAY(SELECT DISTINCT allocation_id FROM measured))
    )
    SELECT s.cluster, s.run_id, used.name, s.allocation_id, s.namespace, s.job, s.step, s.task, s.labels, s.state, s.node,
        min(h.role), used.mean * extract(epoch FROM s.till - s.start) / 3600,
        coalesce(sum(h.amount * extract(epoch FROM least(s.till, h.valid_to) - greatest(s.start, h.valid_from))), 0) / 3600
    FROM spans s CROSS JOIN LATERAL (VALUES ('cpu', s.cpu_mean), ('memory', s.memory_mean)) used (name, mean)
    LEFT JOIN held h ON h.cluster = s.cluster AND h.allocation_id = s.allocation_id AND h.task = s.task AND h.name = used.name
        AND h.valid_from < s.till AND (h.valid_to IS NULL OR h.valid_to > s.start)
    WHERE s.start < s.till AND used.mean IS NOT NULL
    GROUP BY s.cluster, s.run_id, used.name, s.allocation_id, s.namespace, s.job, s.step, s.task, s.labels, s.state, s.node,
        used.mean, s.start, s.till
$$;

COMMENT ON FUNCTION alloclog.used_hours IS 'For each measured run, and for cpu (in cores) and memory (in bytes): its mean use times the hours of the period in which it was measured, and what it held in those hours.';

CREATE OR REPLACE FUNCTION alloclog.right_sizing(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, namespaces text[] DEFAULT NULL
) RETURNS TABLE (
    cluster text, namespace text, job text, step text, task text, name text, unit text, requested numeric, peak numeric,
    suggested numeric, runs bigint, runs_measured bigint, oom_kills bigint, saving_hours numeric, limit_amount numeric,
    suggested_mhz numeric, warning text
) LANGUAGE sql STABLE SET jit = off SET plan_cache_mode = force_custom_plan AS $$
    WITH tried AS MATERIALIZED (
        SELECT a.cluster, a.namespace, a.job, a.step, r.task, r.allocation_id, r.id, r.started_at, r.finished_at, r.state,
            r.cause, m.samples, m.first_at, m.last_at, m.memory_peak, m.memory_trend, m.cpu_peak, m.cpu_p90
        FROM alloclog.allocations a JOIN alloclog.task_runs r ON r.cluster = a.cluster AND r.allocation_id = a.id
        LEFT JOIN alloclog.measured_usage m ON m.cluster = r.cluster AND m.allocation_id = r.allocation_id AND m.run_id = r.id
        WHERE (namespaces IS NULL OR a.namespace = ANY (namespaces)) AND r.started_at IS NOT NULL
            AND (since IS NULL OR a.finished_at IS NULL OR a.finished_at >= since)
            AND (since IS NULL OR r.finished_at IS NULL OR r.finished_at >= since) AND (until IS NULL OR r.started_at < until)
    ), ends AS MATERIALIZED (
        SELECT cluster, recorded_until FROM alloclog.recordings
    ), tasks AS MATERIALIZED (
        SELECT t.cluster, namespace, job, step, task, used.name, max(used.peak) AS peak, max(used.need) AS need,
            (array_agg(allocation_id ORDER BY started_at DESC, id))[1] AS newest,
            count(*) AS runs, count(used.peak) AS runs_measured, count(*) FILTER (WHERE cause = 'oom_killed') AS oom_kills,
            sum(greatest(extract(epoch FROM
                least(coalesce(finished_at, e.recorded_until), until) - greatest(started_at, since)), 0)) / 3600 AS hours,
            -- Three runs that were watched to their natural end, or one that was watched for hours.
            count(used.need) FILTER (WHERE samples >= 3 AND (state = 'succeeded' OR cause = 'oom_killed')
                AND last_at - first_at >= (finished_at - started_at) / 2) >= 3
            OR count(used.need) FILTER (WHERE samples >= 20 AND last_at - first_at >= interval '2 hours') > 0 AS is_known,
            bool_or(used.name = 'memory' AND memory_trend = 'growing' AND finished_at IS NULL) AS grows
        FROM tried t JOIN ends e ON e.cluster = t.cluster
        CROSS JOIN LATERAL (VALUES ('cpu', cpu_peak, cpu_p90), ('memory', memory_peak, memory_peak)) used (name, peak, need)
        WHERE since IS NULL OR finished_at IS NOT NULL OR e.recorded_until >= since
        GROUP BY t.cluster, namespace, job, step, task, used.name
    ), kills AS MATERIALIZED (
        SELECT a.cluster, a.namespace, a.job, a.step, r.task, r.allocation_id, r.finished_at
        FROM alloclog.allocations a JOIN alloclog.task_runs r ON r.cluster = a.cluster AND r.allocation_id = a.id
        WHERE r.cause = 'oom_killed' AND (namespaces IS NULL OR a.namespace = ANY (namespaces))
            AND (since IS NULL OR a.finished_at IS NULL OR a.finished_at >= since - interval '720 hours')
            AND (since IS NULL OR r.finished_at >= since - interval '720 hours')
    ), held AS MATERIALIZED (
        SELECT cluster, allocation_id, task, name, valid_from, valid_to, sum(limit_amount) AS limit_amount,
            sum(CASE WHEN name = 'cpu' THEN cores ELSE amount END) AS amount, sum(amount) FILTER (WHERE unit = 'mhz') AS mhz
        FROM alloclog.resources
        WHERE name IN ('cpu', 'memory') AND task IS NOT NULL
            AND allocation_id = ANY (ARRAY(SELECT newest FROM tasks UNION SELECT allocation_id FROM kills))
        GROUP BY cluster, allocation_id, task, name, valid_from, valid_to
    ), hit AS (
        SELECT k.cluster, k.namespace, k.job, k.step, k.task, max(coalesce(h.limit_amount, h.amount)) AS amount
        FROM kills k JOIN held h ON h.cluster = k.cluster AND h.allocation_id = k.allocation_id AND h.task = k.task
        WHERE h.name = 'memory' AND h.valid_from <= k.finished_at
        GROUP BY k.cluster, k.namespace, k.job, k.step, k.task
    ), sized AS (
        SELECT t.*, h.amount, h.limit_amount, h.mhz, CASE WHEN NOT t.is_known THEN NULL
            WHEN t.name = 'cpu' THEN greatest(ceil(t.need * 115), 1) / 100
            -- What still grows has not shown its peak.
            ELSE greatest(greatest(ceil(greatest(t.need, hit.amount) * 1.2 / 16777216), 2) * 16777216,
                CASE WHEN t.grows THEN h.amount END) END AS suggested
        FROM tasks t LEFT JOIN (
            SELECT DISTINCT ON (cluster, allocation_id, task, name) * FROM held
            ORDER BY cluster, allocation_id, task, name, valid_from DESC, valid_to DESC
        ) h ON h.cluster = t.cluster AND h.allocation_id = t.newest AND h.task = t.task AND h.name = t.name
        LEFT JOIN hit ON hit.cluster = t.cluster AND hit.task = t.task AND t.name = 'memory'
            AND ARRAY[hit.namespace, hit.job, hit.step] = ARRAY[t.namespace, t.job, t.step]
    )
    SELECT cluster, namespace, job, step, task, name, CASE WHEN name = 'cpu' THEN 'cores' ELSE 'bytes' END,
        trim_scale(round(amount, 6)), peak, trim_scale(suggested), runs, runs_measured, oom_kills,
        trim_scale(round((amount - suggested) * hours, 6)), limit_amount, ceil(suggested * mhz / nullif(amount, 0)),
        CASE WHEN name = 'memory' AND oom_kills > 0 THEN 'oom_killed' WHEN need >= limit_amount * 0.9 THEN 'near_limit'
            WHEN grows THEN 'growing' END
    FROM sized WHERE amount IS NOT NULL OR peak IS NOT NULL
$$;

COMMENT ON FUNCTION alloclog.right_sizing IS 'For each task of a job''s step that ran in the period, and for cpu and memory: what its newest run requested, the highest sample, and what to request. suggested is NULL with too little data, and above any limit that was hit since 30 days before the period. saving_hours is the difference times the hours run, and negative if it needs more. warning is oom_killed, near_limit or growing.';
