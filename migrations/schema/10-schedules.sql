-- Periodic jobs and CronJobs: the runs that were due, and what became of them.

CREATE OR REPLACE VIEW alloclog.schedules AS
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
            nullif(document #>> '{Periodic,TimeZone}', ''), nullif(document #>> '{spec,timeZone}', '')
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
SELECT s.cluster, s.namespace, s.job, s.name, s.id AS job_version_id, s.scheduler, s.expressions,
    coalesce(s.time_zone, 'UTC') AS time_zone, s.active, s.may_overlap, s.valid_from,
    -- A purged job's ID can be registered again at once, so the index tells whose purge it was, not the clock.
    least(s.replaced_at, (
        SELECT min(greatest(r.observed_at, s.valid_from)) FROM alloclog.revisions r
        WHERE r.cluster = s.cluster AND r.id = s.object AND r.kind IN ('Job', 'CronJob') AND CASE r.form
            WHEN 'deleted' THEN r.position >= s.created AND r.observed_at > s.valid_from - interval '1 minute'
            WHEN 'absent' THEN r.observed_at > s.valid_from END)) AS valid_to,
    s.scheduler = 'kubernetes' AND s.time_zone IS NULL AS time_zone_assumed,
    -- Nomad has one stream for all namespaces, whose cursor names those that are followed.
    s.scheduler = 'nomad' AND EXISTS (
        SELECT FROM cursors k WHERE k.cluster = s.cluster AND CASE WHEN k.cursor LIKE '{%"places":{"%}'
            THEN NOT k.cursor::jsonb -> 'places' ?| ARRAY['*', s.namespace] END) AS namespace_dropped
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
COMMENT ON COLUMN alloclog.schedules.time_zone_assumed IS 'True for a CronJob that names no time zone.';
COMMENT ON COLUMN alloclog.schedules.namespace_dropped IS 'True if the last listener of a Nomad cluster left out its namespace.';

-- Nomad parses with hashicorp/cronexpr and Kubernetes with robfig/cron. Both fire at each instant whose local time
-- matches: never in the hour that a change of clocks skips, and twice in the hour that it repeats.
CREATE OR REPLACE FUNCTION alloclog.cron_times(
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

CREATE OR REPLACE FUNCTION alloclog.scheduled_runs(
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
    SELECT cluster, namespace, job, at, verdict[1], NULL, NULL, NULL, NULL, verdict[2]
    FROM (
        SELECT s.cluster, s.namespace, s.job, due.at, CASE
            WHEN due.at IS NULL THEN ARRAY['unknown', 'its schedule''s times can''t be worked out']
            -- A change is dated when it is seen, a moment after it took effect.
            WHEN s.valid_to < due.at + interval '5 seconds' THEN ARRAY['unknown', 'its spec changed at that moment']
            WHEN due.at > now() - interval '1 minute' THEN ARRAY['unknown', 'it may yet be launched']
            WHEN zone.is_other THEN ARRAY['unknown', 'it names no time zone, and its launches show that it is not in UTC']
            WHEN (
                SELECT count(DISTINCT split_part(c.stream, '/', 1)) FROM alloclog.coverage c
                WHERE c.cluster = s.cluster AND c.stream = ANY (s.streams)
                    AND c.from_at <= due.at AND c.to_at >= due.at + interval '1 minute'
            ) < CASE s.scheduler WHEN 'nomad' THEN 1 ELSE 2 END
                THEN ARRAY['unknown', 'the history of that time is not proven complete']
            -- Time zones are up to 14 hours from UTC.
            WHEN zone.is_open AND (
                SELECT count(DISTINCT split_part(c.stream, '/', 1)) FROM alloclog.coverage c
                WHERE c.cluster = s.cluster AND c.stream = ANY (s.streams)
                    AND c.from_at <= due.at - interval '14 hours' AND c.to_at >= due.at + interval '14 hours'
            ) < 2
                THEN ARRAY['unknown', 'it names no time zone, and no launch shows which one it is in']
            -- Before a change of the recorded namespaces, only a later sight of the job shows that its own was among them.
            WHEN s.scheduler = 'nomad' AND (
                SELECT coalesce(min(g.from_at), CASE WHEN s.namespace_dropped THEN now() END) FROM alloclog.gaps g
                WHERE g.cluster = s.cluster AND g.from_at > due.at AND g.reason LIKE '%recorded namespaces changed%'
            ) < (
                SELECT coalesce(min(r.observed_at), 'infinity') FROM alloclog.revisions r
                WHERE r.cluster = s.cluster AND r.kind = 'Job' AND r.observed_at > due.at
                    AND r.id >= s.namespace || '/' || s.name AND r.id < s.namespace || '/' || s.name || '0'
            ) THEN ARRAY['unknown', 'its namespace may not have been recorded at that time']
            WHEN NOT s.may_overlap AND (
                SELECT coalesce(i.finished_at > due.at, true) FROM alloclog.job_instances i
                WHERE i.cluster = s.cluster AND i.namespace = s.namespace AND i.job = s.job AND i.submitted_at < due.at
                ORDER BY i.submitted_at DESC LIMIT 1
            ) THEN ARRAY['missed', 'the run before had not ended, and overlap is forbidden']
            ELSE ARRAY['missed', 'nothing was launched'] END AS verdict
        FROM (
            SELECT *, greatest(valid_from, since - CASE WHEN by_the_clock THEN interval '8 days' ELSE '1 hour' END) AS near_from,
                least(valid_to, until + interval '1 day', now()) AS near_to,
                CASE scheduler WHEN 'nomad' THEN '{events}'
                    ELSE ARRAY['jobs', 'cronjobs', 'jobs/' || namespace, 'cronjobs/' || namespace] END AS streams
            FROM (
                SELECT *, time_zone_assumed AND expressions ->> 0 !~ '^(@hourly|\S+\s+\*\s+[*?]\s+\*\s+[*?])$' AS by_the_clock
                FROM alloclog.schedules
            ) specs
        ) s
        -- A CronJob without a time zone is in that of its controller, which only its launches can show.
        CROSS JOIN LATERAL (
            SELECT s.by_the_clock AND count(*) = 0 AS is_open,
                CASE WHEN count(*) > 0 THEN NOT range_agg(tstzrange(i.scheduled_for, i.scheduled_for, '[]')) <@ (
                    SELECT coalesce(range_agg(tstzrange(at, at, '[]')), '{}')
                    FROM (
                        SELECT alloclog.cron_times(expression, 'UTC', s.scheduler, s.near_from, s.near_to) AS at
                        FROM jsonb_array_elements_text(s.expressions) expression) in_utc
                ) END AS is_other
            FROM alloclog.job_instances i
            WHERE s.time_zone_assumed AND i.cluster = s.cluster AND i.namespace = s.namespace AND i.job = s.job
                AND i.submitted_at >= s.near_from AND i.scheduled_for > s.near_from AND i.scheduled_for < s.near_to
        ) zone
        CROSS JOIN LATERAL (
            SELECT DISTINCT alloclog.cron_times(
                expression, s.time_zone, s.scheduler, greatest(since, s.valid_from + interval '1 microsecond'),
                least(until, s.valid_to, now())) AS at
            FROM jsonb_array_elements_text(s.expressions) expression
        ) due
        WHERE s.active AND (namespaces IS NULL OR s.namespace = ANY (namespaces))
            AND s.valid_from < coalesce(until, 'infinity') AND (since IS NULL OR s.valid_to IS NULL OR s.valid_to > since)
            AND NOT EXISTS (
                SELECT FROM alloclog.job_instances i
                WHERE i.cluster = s.cluster AND i.namespace = s.namespace AND i.job = s.job AND i.scheduled_for = due.at
                    AND starts_with(i.name, s.name))
        OFFSET 0
    ) unlaunched
$$;

COMMENT ON FUNCTION alloclog.scheduled_runs IS 'Each run of a periodic job or CronJob that was launched or due in the period. state is its instance''s; without an instance it is missed where coverage proves that none was launched, and otherwise unknown, with a reason.';

CREATE OR REPLACE FUNCTION alloclog.scheduled_jobs(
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
            WHERE i.cluster = c.cluster AND i.namespace = j.namespace AND i.job = j.job AND i.state = 'succeeded'
                AND i.submitted_at < coalesce(until, 'infinity') AND i.finished_at < coalesce(until, 'infinity')
            ORDER BY i.submitted_at DESC LIMIT 1),
        coalesce(runs, 0), coalesce(succeeded, 0), coalesce(failed, 0), coalesce(missed, 0), coalesce(unknown, 0),
        last_missed_at
    FROM (specs FULL JOIN counts USING (cluster, namespace, job)) j
    -- Takes each job to the worker that holds its instances.
    JOIN alloclog.last_changes c ON c.cluster = j.cluster
$$;

COMMENT ON FUNCTION alloclog.scheduled_jobs IS 'For each periodic job or CronJob: its schedule and status at the period''s end, its last success even before the period, and the counts of its scheduled_runs.';
