-- Function bodies name the schema of all that they read, and are plain SQL where possible, so that PostgreSQL inlines
-- them and a caller's WHERE reaches the indexes.

CREATE VIEW alloclog.changes AS SELECT cluster, id AS allocation_id, stored_at FROM allocations;
COMMENT ON VIEW alloclog.changes IS 'When each allocation''s row was last written. Within a cluster, a later commit has a later stored_at.';
COMMENT ON COLUMN alloclog.changes.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.changes.allocation_id IS 'The allocation, in allocations.';
COMMENT ON COLUMN alloclog.changes.stored_at IS 'By the database''s clock. Many rows can share one.';

CREATE VIEW alloclog.last_changes AS
SELECT c.cluster, (SELECT max(a.stored_at) FROM allocations a WHERE a.cluster = c.cluster) AS stored_at FROM clusters c;
COMMENT ON VIEW alloclog.last_changes IS 'A recorded cluster, with its newest row in changes.';
COMMENT ON COLUMN alloclog.last_changes.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.last_changes.stored_at IS 'When an allocation was last written; NULL if it has none.';

-- Failures.

CREATE FUNCTION alloclog.failures_during(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, namespaces text[] DEFAULT NULL
) RETURNS SETOF alloclog.failures LANGUAGE sql STABLE AS $$
    SELECT * FROM alloclog.failures f
    WHERE (since IS NULL OR f.at >= since) AND (until IS NULL OR f.at < until)
        AND (namespaces IS NULL OR f.namespace = ANY (namespaces))
$$;
COMMENT ON FUNCTION alloclog.failures_during IS 'The failures from since up to but excluding until. Here and in every report, a NULL argument sets no limit.';

CREATE FUNCTION alloclog.failures_by_cause(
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

CREATE FUNCTION alloclog.failures_by_job(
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

CREATE FUNCTION alloclog.failures_by_node(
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
CREATE FUNCTION alloclog.flaky_jobs(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, namespaces text[] DEFAULT NULL
) RETURNS TABLE (
    cluster text, namespace text, job text, instances bigint, failed bigint, recovered bigint, flips bigint,
    troubled_share numeric
) LANGUAGE sql STABLE AS $$
    WITH troubled AS (
        SELECT DISTINCT f.cluster, f.job_instance_id, a.job_version_id
        FROM alloclog.failures_during(since, NULL, namespaces) f
        JOIN alloclog.allocations a ON a.cluster = f.cluster AND a.id = f.allocation_id
        WHERE f.blame <> 'platform' AND (f.kind = 'run' OR a.cause = f.cause)
    ), outcomes AS (
        SELECT i.cluster, i.namespace, i.job, i.state = 'failed' AS failed,
            CASE WHEN i.state = 'succeeded' AND t.versions IS NOT NULL THEN EXISTS (
                SELECT FROM alloclog.allocations a
                WHERE a.cluster = i.cluster AND a.id = i.deciding_allocation_id
                    AND array_position(t.versions, a.job_version_id) IS NOT NULL) END AS recovered,
            i.state <> lag(i.state) OVER (PARTITION BY i.cluster, i.namespace, i.job ORDER BY i.submitted_at, i.id)
                AS flipped
        FROM alloclog.job_instances i
        LEFT JOIN (
            SELECT cluster, job_instance_id, array_agg(job_version_id) AS versions FROM troubled GROUP BY 1, 2
        ) t ON t.cluster = i.cluster AND t.job_instance_id = i.id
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

-- Each job is compared with itself, so that neither a busy node nor one that is given a broken job looks guilty.
CREATE FUNCTION alloclog.suspect_nodes(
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

CREATE FUNCTION alloclog.waits(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, namespaces text[] DEFAULT NULL
) RETURNS TABLE (
    cluster text, namespace text, job text, job_instance_id text, allocation_id text, from_at timestamptz,
    to_at timestamptz, seconds numeric, started boolean, waited_for text, message text
) LANGUAGE sql STABLE AS $$
    WITH holdups AS (
        SELECT cluster, id, kind, at, resolved_at, namespace, job, job_instance_id, allocation_id, cause, message
        FROM alloclog.failures_during(NULL, until, namespaces) f
        WHERE f.kind <> 'run' AND f.cause IN ('unschedulable', 'image_pull', 'setup_failed', 'start_failed')
    ), placements AS (
        SELECT p.*, a.id AS placed
        FROM holdups p
        LEFT JOIN alloclog.allocations a ON a.cluster = p.cluster AND a.job_instance_id = p.job_instance_id
            AND a.queued_at BETWEEN p.at AND coalesce(p.resolved_at, 'infinity')
        WHERE p.kind = 'placement'
    ), reasons AS (
        SELECT cluster, allocation_id, min(at) FILTER (WHERE kind = 'placement') AS at,
            (array_agg(cause ORDER BY length DESC, id))[1] AS cause,
            (array_agg(message ORDER BY length DESC, id))[1] AS message
        FROM (
            SELECT cluster, placed AS allocation_id, id, kind, at, resolved_at - at AS length, cause, message
            FROM placements WHERE placed IS NOT NULL
            UNION ALL
            SELECT h.cluster, h.allocation_id, h.id, h.kind, h.at, h.resolved_at - h.at, h.cause, h.message
            FROM holdups h
            WHERE h.kind = 'allocation' AND h.at <= coalesce((
                SELECT started_at FROM alloclog.allocations WHERE cluster = h.cluster AND id = h.allocation_id), 'infinity')
        ) held
        GROUP BY cluster, allocation_id
    ), spans AS (
        SELECT a.cluster, a.namespace, a.job, a.job_instance_id, a.id AS allocation_id,
            least(r.at, a.queued_at) AS from_at, coalesce(a.started_at, a.finished_at) AS to_at,
            a.started_at IS NOT NULL AS started, r.cause, r.message
        FROM alloclog.allocations a LEFT JOIN reasons r ON r.cluster = a.cluster AND r.allocation_id = a.id
        WHERE (a.started_at IS NOT NULL OR a.state NOT IN ('running', 'succeeded'))
            AND (coalesce(a.started_at, a.finished_at) < since) IS NOT TRUE
            AND (namespaces IS NULL OR a.namespace = ANY (namespaces))
        UNION ALL
        SELECT DISTINCT cluster, namespace, job, job_instance_id, NULL, at, resolved_at, false, cause, message
        FROM placements WHERE placed IS NULL OR resolved_at IS NULL
    ), ends AS MATERIALIZED (
        -- What still waited when a history ended is not known to have waited longer.
        SELECT c.cluster, least(until, now(), coalesce(
            (SELECT max(to_at) FROM alloclog.coverage WHERE cluster = c.cluster),
            (SELECT max(observed_at) FROM alloclog.revisions WHERE cluster = c.cluster))) AS at
        FROM alloclog.last_changes c
    )
    SELECT cluster, namespace, job, job_instance_id, allocation_id, from_at, to_at,
        round(greatest(extract(epoch FROM coalesce(to_at, ends.at) - from_at), 0), 3), started, cause, message
    FROM spans JOIN ends USING (cluster)
    WHERE from_at < coalesce(until, 'infinity') AND (since IS NULL OR coalesce(to_at, ends.at) >= since)
$$;
COMMENT ON FUNCTION alloclog.waits IS 'Each wait that touches the period, until a first task started or the work ended: one for each allocation, from its creation or the placement failure before it, and one for work that got no allocation. to_at is NULL while it lasts, and seconds then runs to the end of the period or of the history. waited_for is the cause that held it longest; NULL if no fault did.';

CREATE FUNCTION alloclog.waiting_times(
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

-- Schedules.

CREATE INDEX instances_by_schedule ON instances (scheduled_for, job) WHERE scheduled_for IS NOT NULL;

CREATE VIEW alloclog.schedules AS
WITH versions AS (
    SELECT v.cluster, v.namespace, v.job, v.id, v.valid_from, v.version, c.scheduler, d.document,
        CASE c.scheduler WHEN 'nomad' THEN coalesce(d.document ->> 'ID', v.job) ELSE v.job END AS name
    FROM job_versions v
    JOIN clusters c ON c.cluster = v.cluster
    -- OFFSET 0 keeps the document from being read again for each field.
    CROSS JOIN LATERAL (
        SELECT body::jsonb AS document FROM documents WHERE cluster = v.cluster AND id = v.id AND NOT stub OFFSET 0) d
    WHERE v.job_instance_id IS NULL
), specs AS (
    SELECT cluster, namespace, job, name, id, scheduler, valid_from,
        lead(valid_from) OVER (
            PARTITION BY cluster, namespace, job, name ORDER BY valid_from, length(version), version) AS replaced_at,
        CASE
            WHEN document #>> '{Periodic,Spec}' <> '' THEN jsonb_build_array(document #> '{Periodic,Spec}')
            WHEN jsonb_typeof(document #> '{Periodic,Specs}') = 'array' THEN document #> '{Periodic,Specs}'
            WHEN document #>> '{spec,schedule}' <> '' THEN jsonb_build_array(document #> '{spec,schedule}')
        END AS expressions,
        coalesce(
            substring(document #>> '{spec,schedule}' FROM '^(?:CRON_)?TZ=(\S+)'),
            nullif(document #>> '{Periodic,TimeZone}', ''), nullif(document #>> '{spec,timeZone}', ''), 'UTC'
        ) AS time_zone,
        NOT (document @> '{"Stop": true}' OR document @> '{"Periodic": {"Enabled": false}}'
            OR document @> '{"spec": {"suspend": true}}'
            -- A job that is also parameterised launches nothing itself: each of its dispatches is periodic.
            OR document @> '{"ParameterizedJob": {}}' AND NOT document @> '{"Dispatched": true}') AS active,
        NOT (document @> '{"Periodic": {"ProhibitOverlap": true}}'
            OR document @> '{"spec": {"concurrencyPolicy": "Forbid"}}') AS may_overlap,
        CASE scheduler WHEN 'nomad' THEN namespace || '/' || name ELSE regexp_replace(id, '/[^/]*$', '') END AS object,
        CASE WHEN jsonb_typeof(document -> 'CreateIndex') = 'number' THEN (document -> 'CreateIndex')::numeric ELSE 0 END
            AS created
    FROM versions
)
SELECT s.cluster, s.namespace, s.job, s.name, s.id AS job_version_id, s.scheduler, s.expressions, s.time_zone,
    s.active, s.may_overlap, s.valid_from,
    -- A purged job's ID can be registered again at once, so the index tells whose purge it was, not the clock.
    least(s.replaced_at, (
        SELECT min(greatest(r.observed_at, s.valid_from)) FROM alloclog.revisions r
        WHERE r.cluster = s.cluster AND r.id = s.object AND r.kind IN ('Job', 'CronJob') AND CASE r.form
            WHEN 'deleted' THEN r.position >= s.created AND r.observed_at > s.valid_from - interval '1 minute'
            WHEN 'absent' THEN r.observed_at > s.valid_from END)) AS valid_to
FROM specs s WHERE s.expressions IS NOT NULL;
COMMENT ON VIEW alloclog.schedules IS 'A span of time in which a periodic Nomad job or a CronJob had one spec.';
COMMENT ON COLUMN alloclog.schedules.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.schedules.namespace IS 'The scheduler''s namespace.';
COMMENT ON COLUMN alloclog.schedules.job IS 'The job that its runs go by.';
COMMENT ON COLUMN alloclog.schedules.name IS 'The launcher''s own name, which differs from job only for a dispatch that is itself periodic.';
COMMENT ON COLUMN alloclog.schedules.job_version_id IS 'The spec, in job_versions.';
COMMENT ON COLUMN alloclog.schedules.scheduler IS 'Whose dialect of cron it is: nomad or kubernetes.';
COMMENT ON COLUMN alloclog.schedules.expressions IS 'An array of its cron expressions.';
COMMENT ON COLUMN alloclog.schedules.time_zone IS 'UTC if it names none, although Kubernetes then uses its controller manager''s.';
COMMENT ON COLUMN alloclog.schedules.active IS 'False if stopped, disabled or suspended.';
COMMENT ON COLUMN alloclog.schedules.may_overlap IS 'False if a run is left out while the one before still runs.';
COMMENT ON COLUMN alloclog.schedules.valid_from IS 'When it was submitted, or first seen.';
COMMENT ON COLUMN alloclog.schedules.valid_to IS 'When it was replaced, deleted or found gone; NULL while it lasts.';

-- Nomad parses with hashicorp/cronexpr and Kubernetes with robfig/cron. Both fire at each instant whose local time
-- matches: never in the hour that a change of clocks skips, and twice in the hour that it repeats.
CREATE FUNCTION alloclog.cron_times(
    expression text, time_zone text, scheduler text, since timestamptz, until timestamptz
) RETURNS SETOF timestamptz LANGUAGE plpgsql STABLE STRICT ROWS 30 AS $$
DECLARE
    lows CONSTANT integer[] := '{0, 0, 0, 1, 1, 0, 1970}';
    highs CONSTANT integer[] := '{59, 59, 23, 31, 12, 6, 2099}';
    months CONSTANT text[] := '{jan, feb, mar, apr, may, jun, jul, aug, sep, oct, nov, dec}';
    weekdays CONSTANT text[] := '{sun, mon, tue, wed, thu, fri, sat}';
    -- PostgreSQL would read these zones as abbreviations, which know no summer time.
    zone CONSTANT text := CASE time_zone WHEN 'CET' THEN 'Europe/Brussels' WHEN 'MET' THEN 'Europe/Brussels'
        WHEN 'EET' THEN 'Europe/Athens' WHEN 'WET' THEN 'Europe/Lisbon' ELSE time_zone END;
    line text := lower(regexp_replace(expression, '^\s*((CRON_)?TZ=\S+\s+)?|\s+$', '', 'g'));
    fields text[];
    entry text;
    part text[];
    numbers integer[];
    seconds integer[];
    minutes integer[];
    hours integer[];
    dates integer[];
    month_numbers integer[];
    days integer[];
    years integer[];
    -- Nomad's entries that depend on the month: L, LW and 15W for dates, 5L and 5#3 for days.
    special_dates text[] := '{}';
    special_days text[] := '{}';
    any_date boolean := false;
    any_day boolean := false;
BEGIN
    line := CASE line WHEN '@yearly' THEN '0 0 1 1 *' WHEN '@annually' THEN '0 0 1 1 *' WHEN '@monthly' THEN '0 0 1 * *'
        WHEN '@weekly' THEN '0 0 * * 0' WHEN '@daily' THEN '0 0 * * *' WHEN '@midnight' THEN '0 0 * * *'
        WHEN '@hourly' THEN '0 * * * *' ELSE line END;
    fields := regexp_split_to_array(line, '\s+');
    IF cardinality(fields) < 5 OR cardinality(fields) > 5 AND scheduler <> 'nomad' THEN
        RAISE data_exception;
    END IF;
    -- A sixth field is the year. Only with seven is the first one the second.
    fields := CASE WHEN cardinality(fields) < 7 THEN ARRAY['0'] || fields || ARRAY['*'] ELSE fields END;
    FOR n IN 1..12 LOOP
        fields[5] := regexp_replace(fields[5], months[n] || '[a-z]*', n::text, 'g');
    END LOOP;
    FOR n IN 1..7 LOOP
        fields[6] := regexp_replace(fields[6], weekdays[n] || '([a-z]*day)?', (n - 1)::text, 'g');
    END LOOP;
    IF scheduler = 'nomad' THEN
        -- Sunday is 0 or 7: it ends a range as 7, and starts one as 0.
        fields[6] := regexp_replace(fields[6], '\m0(\d)', '\1', 'g');
        fields[6] := regexp_replace(fields[6], '([1-7])-0', '\1-7', 'g');
        fields[6] := regexp_replace(fields[6], '\m7(?=-[0-6]|[l#])', '0', 'g');
    END IF;

    FOR n IN 1..7 LOOP
        numbers := '{}';
        FOREACH entry IN ARRAY string_to_array(fields[n], ',') LOOP
            part := regexp_match(entry, '^(?:([*?])|(\d+)(?:-(\d+))?)(?:/(\d+))?$');
            IF part[1] IS NOT NULL OR part[2]::integer BETWEEN lows[n] AND coalesce(part[3], part[2])::integer
                AND coalesce(part[3], part[2])::integer <= highs[n] + (n = 6 AND scheduler = 'nomad')::integer
            THEN
                numbers := numbers || ARRAY(SELECT generate_series(
                    coalesce(part[2]::integer, lows[n]),
                    coalesce(part[3]::integer, CASE WHEN part[4] IS NULL THEN part[2]::integer END, highs[n]),
                    coalesce(part[4]::integer, 1)));
                IF part[1] IS NOT NULL AND (part[4] IS NULL OR part[4]::integer = 1 AND scheduler <> 'nomad') THEN
                    any_date := any_date OR n = 4;
                    any_day := any_day OR n = 6;
                END IF;
            ELSIF scheduler = 'nomad' AND n = 4 AND entry ~ '^(l|lw|\d\d?w)$' THEN
                special_dates := special_dates || ltrim(entry, '0');
            ELSIF scheduler = 'nomad' AND n = 6 AND entry ~ '^[0-6](l|#[1-5])$' THEN
                special_days := special_days || entry;
            ELSIF entry <> '' THEN
                RAISE data_exception;
            END IF;
        END LOOP;
        CASE n WHEN 1 THEN seconds := numbers; WHEN 2 THEN minutes := numbers; WHEN 3 THEN hours := numbers;
            WHEN 4 THEN dates := numbers; WHEN 5 THEN month_numbers := numbers; WHEN 6 THEN days := array_replace(numbers, 7, 0);
            ELSE years := numbers;
        END CASE;
    END LOOP;

    RETURN QUERY
    WITH calendar AS (
        SELECT day, extract(day FROM day)::integer AS d, extract(dow FROM day)::integer AS w,
            extract(day FROM date_trunc('month', day) + interval '1 month - 1 day')::integer AS last
        FROM generate_series(
            date_trunc('day', greatest(since, 'epoch') AT TIME ZONE zone - interval '2 hours'),
            least(until, '2100-01-01Z') AT TIME ZONE zone + interval '2 hours', interval '1 day') day
        WHERE extract(month FROM day)::integer = ANY (month_numbers) AND extract(year FROM day)::integer = ANY (years)
    ), matched AS (
        SELECT day,
            d = ANY (dates) OR d = last AND 'l' = ANY (special_dates) OR w BETWEEN 1 AND 5 AND EXISTS (
                -- The dates whose nearest working day, within the month, this is.
                SELECT FROM (VALUES (d), (CASE w WHEN 1 THEN d - 1 WHEN 5 THEN d + 1 END),
                    (CASE WHEN w = 1 AND d = 3 THEN 1 WHEN w = 5 AND d = last - 2 THEN last END)) near (target)
                WHERE target BETWEEN 1 AND last
                    AND (target || 'w' = ANY (special_dates) OR target = last AND 'lw' = ANY (special_dates))
            ) AS by_date,
            w = ANY (days) OR w || '#' || (d + 6) / 7 = ANY (special_days)
                OR d + 7 > last AND w || 'l' = ANY (special_days) AS by_day
        FROM calendar
    ), chosen AS (
        SELECT DISTINCT day, probe - (probe AT TIME ZONE zone AT TIME ZONE 'UTC') AS shift
        FROM matched, LATERAL (VALUES (day - interval '1 day'), (day + interval '2 days')) around (probe)
        WHERE CASE WHEN any_date OR any_day THEN by_date AND by_day ELSE by_date OR by_day END
    )
    SELECT DISTINCT instant
    FROM chosen, unnest(hours) h, unnest(minutes) m, unnest(seconds) s,
        LATERAL (SELECT day + (h * 3600 + m * 60 + s) * interval '1 second' AS wall) w,
        LATERAL (SELECT (wall - shift) AT TIME ZONE 'UTC' AS instant) i
    WHERE instant >= since AND instant < until AND instant AT TIME ZONE zone = wall
    ORDER BY instant;
EXCEPTION WHEN data_exception THEN
    RETURN NEXT NULL;
END
$$;
COMMENT ON FUNCTION alloclog.cron_times IS 'The times from since up to but excluding until at which a cron expression fires, in the dialect of nomad or kubernetes. A single NULL if the expression or the zone is not understood, or fixes no times, like @every.';

CREATE FUNCTION alloclog.scheduled_runs(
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
    SELECT s.cluster, s.namespace, s.job, due.at, CASE WHEN doubt IS NULL THEN 'missed' ELSE 'unknown' END,
        NULL, NULL, NULL, NULL,
        coalesce(doubt, CASE WHEN NOT s.may_overlap AND (
            SELECT coalesce(i.finished_at > due.at, true) FROM alloclog.job_instances i
            WHERE i.cluster = s.cluster AND i.namespace = s.namespace AND i.job = s.job AND i.submitted_at < due.at
            ORDER BY i.submitted_at DESC LIMIT 1
        ) THEN 'the run before had not ended, and overlap is forbidden' ELSE 'nothing was launched' END)
    FROM alloclog.schedules s
    CROSS JOIN LATERAL (
        SELECT DISTINCT at
        FROM jsonb_array_elements_text(s.expressions) expression, alloclog.cron_times(
            expression, s.time_zone, s.scheduler, greatest(since, s.valid_from + interval '1 microsecond'),
            least(until, s.valid_to, now())) at
    ) due
    CROSS JOIN LATERAL (
        SELECT CASE
            WHEN due.at IS NULL THEN 'its schedule''s times can''t be worked out'
            -- A change is dated when it is seen, a moment after it took effect.
            WHEN s.valid_to < due.at + interval '5 seconds' THEN 'its spec changed at that moment'
            WHEN due.at > now() - interval '1 minute' THEN 'it may yet be launched'
            WHEN (
                SELECT count(DISTINCT c.stream) FROM alloclog.coverage c
                WHERE c.cluster = s.cluster AND c.from_at <= due.at AND c.to_at >= due.at + interval '1 minute'
                    AND c.stream = ANY (CASE s.scheduler WHEN 'nomad' THEN '{events}' ELSE '{jobs, cronjobs}'::text[] END)
            ) < CASE s.scheduler WHEN 'nomad' THEN 1 ELSE 2 END THEN 'the history of that time is not proven complete'
        END AS doubt OFFSET 0
    ) verdict
    WHERE s.active AND (namespaces IS NULL OR s.namespace = ANY (namespaces))
        AND s.valid_from < coalesce(until, 'infinity') AND (since IS NULL OR s.valid_to IS NULL OR s.valid_to > since)
        AND NOT EXISTS (
            SELECT FROM alloclog.job_instances i
            WHERE i.cluster = s.cluster AND i.namespace = s.namespace AND i.job = s.job AND i.scheduled_for = due.at
                AND starts_with(i.name, s.name))
$$;
COMMENT ON FUNCTION alloclog.scheduled_runs IS 'Each run of a periodic job or CronJob that was launched or due in the period. state is its instance''s; without an instance it is missed where coverage proves that none was launched, and otherwise unknown, with a reason.';

CREATE FUNCTION alloclog.scheduled_jobs(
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
            WHERE i.cluster = j.cluster AND i.namespace = j.namespace AND i.job = j.job AND i.state = 'succeeded'
                AND i.submitted_at < coalesce(until, 'infinity') AND i.finished_at < coalesce(until, 'infinity')
            ORDER BY i.submitted_at DESC LIMIT 1),
        coalesce(runs, 0), coalesce(succeeded, 0), coalesce(failed, 0), coalesce(missed, 0), coalesce(unknown, 0),
        last_missed_at
    FROM (specs FULL JOIN counts USING (cluster, namespace, job)) j
$$;
COMMENT ON FUNCTION alloclog.scheduled_jobs IS 'For each periodic job or CronJob: its schedule and status at the period''s end, its last success even before the period, and the counts of its scheduled_runs.';
