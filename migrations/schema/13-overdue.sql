-- Work that has not failed, but should have moved on. docs/overdue.md has the rules in words.
--
-- As for incidents, each query reads one cluster, and none mixes tables with a function that reads tables.

CREATE OR REPLACE VIEW alloclog.readiness AS
SELECT cluster, allocation_id, from_at AS valid_from, to_at AS valid_to, kind = 'ready' AS is_ready, message
FROM spells WHERE kind <> 'stopping' AND (to_at IS NULL OR to_at > from_at);

COMMENT ON VIEW alloclog.readiness IS 'A span in which a service was ready or was not: a pod by its condition Ready, a Nomad allocation by its health in a deployment.';
COMMENT ON COLUMN alloclog.readiness.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.readiness.allocation_id IS 'The allocation, in allocations.';
COMMENT ON COLUMN alloclog.readiness.valid_from IS 'When it became so.';
COMMENT ON COLUMN alloclog.readiness.valid_to IS 'When that changed, or the allocation ended; NULL while it lasts.';
COMMENT ON COLUMN alloclog.readiness.is_ready IS 'Whether it was ready, or healthy.';
COMMENT ON COLUMN alloclog.readiness.message IS 'Why it was not.';

CREATE OR REPLACE VIEW alloclog.holdups AS
SELECT cluster, allocation_id, kind, from_at, coalesce(to_at, 'infinity') AS to_at, least(grace, 1e9::bigint) * interval '1 second' AS grace,
    message
FROM spells WHERE kind <> 'ready';

COMMENT ON VIEW alloclog.holdups IS 'A span in which an allocation was waited for, to become ready or to go. Quick for those that last at some time.';
COMMENT ON COLUMN alloclog.holdups.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.holdups.allocation_id IS 'The allocation, in allocations.';
COMMENT ON COLUMN alloclog.holdups.kind IS 'not_ready, or stopping from when it was told to stop until it was gone.';
COMMENT ON COLUMN alloclog.holdups.from_at IS 'When the wait began.';
COMMENT ON COLUMN alloclog.holdups.to_at IS 'When it ended; infinity while it lasts.';
COMMENT ON COLUMN alloclog.holdups.grace IS 'How long its spec allows for this: the delays of its probes, or its grace period.';
COMMENT ON COLUMN alloclog.holdups.message IS 'Why it was not ready, or the finalizers that a deleted pod had last.';

-- Nomad has one stream for all namespaces, whose cursor names those that are followed.
CREATE OR REPLACE VIEW alloclog.work_coverage AS
SELECT cluster, from_at, to_at, CASE WHEN stream = 'events' THEN (
        SELECT k.cursor::jsonb -> 'places' FROM cursors k
        WHERE k.cluster = c.cluster AND k.stream = c.stream AND k.cursor LIKE '{%"places":{"%')
    WHEN stream LIKE '%/%' THEN jsonb_build_object(split_part(stream, '/', 2), NULL) END AS namespaces,
    split_part(stream, '/', 1) AS stream
FROM alloclog.coverage c
WHERE split_part(stream, '/', 1) IN ('pods', 'jobs', 'cronjobs')
    OR stream = 'events' AND (SELECT s.scheduler FROM clusters s WHERE s.cluster = c.cluster) <> 'kubernetes';

COMMENT ON VIEW alloclog.work_coverage IS 'A part of overdue, which may change: the rows of coverage that prove what work did.';
COMMENT ON COLUMN alloclog.work_coverage.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.work_coverage.from_at IS 'Its start.';
COMMENT ON COLUMN alloclog.work_coverage.to_at IS 'Its end.';
COMMENT ON COLUMN alloclog.work_coverage.namespaces IS 'An object whose keys are the namespaces that it covers; NULL, or the key *, for all.';
COMMENT ON COLUMN alloclog.work_coverage.stream IS 'The stream, without its namespace.';

CREATE OR REPLACE FUNCTION alloclog.spoken(length interval) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN length >= '2 days' THEN floor(extract(epoch FROM length) / 86400)::text || ' days'
        WHEN length >= '2 hours' THEN floor(extract(epoch FROM length) / 3600)::text || ' h'
        WHEN length >= '2 minutes' THEN floor(extract(epoch FROM length) / 60)::text || ' min'
        WHEN length >= '1 second' THEN floor(extract(epoch FROM length))::text || ' s'
        WHEN length IS NOT NULL THEN 'under 1 s' END
$$;

COMMENT ON FUNCTION alloclog.spoken IS 'A part of overdue, which may change: a duration in words.';

-- The shards of one instance share their input and their luck, so each instance counts once, with its slowest.
CREATE OR REPLACE FUNCTION alloclog.usual_run(
    of_cluster text, of_namespace text, of_job text, of_kind text, of_step text, at timestamptz,
    OUT usual interval, OUT slowest interval, OUT instances text[], OUT outlier_at timestamptz, OUT slowest_before interval
) LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    most integer;
    seen bigint;
BEGIN
    FOREACH most IN ARRAY '{60, 20000}'::integer[] LOOP
        SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY took), percentile_disc(0.95) WITHIN GROUP (ORDER BY took),
            coalesce(array_agg(instance), '{}'), sum(shards), max(ended_at) FILTER (WHERE place = 1),
            percentile_disc(0.95) WITHIN GROUP (ORDER BY took) FILTER (WHERE place > 1)
        INTO usual, slowest, instances, seen, outlier_at, slowest_before
        FROM (
            SELECT coalesce(job_instance_id, id) AS instance, max(finished_at - started_at) AS took, count(*) AS shards,
                max(finished_at) AS ended_at,
                row_number() OVER (ORDER BY max(finished_at - started_at) DESC, max(finished_at)) AS place
            FROM (
                SELECT a.id, a.job_instance_id, a.started_at, a.finished_at FROM alloclog.allocations a
                WHERE a.cluster = of_cluster AND a.job = of_job AND coalesce(a.step, '') = coalesce(of_step, '')
                    AND a.state = 'succeeded' AND a.finished_at <= at AND a.started_at IS NOT NULL
                    AND (a.namespace, a.job_kind) IS NOT DISTINCT FROM (of_namespace, of_kind)
                ORDER BY a.finished_at DESC FETCH FIRST most ROWS WITH TIES) newest
            GROUP BY 1) runs;
        EXIT WHEN cardinality(instances) >= 10 OR coalesce(seen, 0) < most;
    END LOOP;
END
$$;

COMMENT ON FUNCTION alloclog.usual_run IS 'A part of overdue, which may change: the median and the 95th percentile of a step''s last successes, and their instances; when the slowest ended, and the percentile without it.';

CREATE OR REPLACE FUNCTION alloclog.usual_start(
    of_cluster text, of_namespace text, of_job text, of_step text, at timestamptz,
    OUT to_start interval, OUT longest_to_start interval, OUT to_ready interval, OUT longest_to_ready interval
) LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY starting), percentile_disc(0.95) WITHIN GROUP (ORDER BY starting),
        percentile_disc(0.5) WITHIN GROUP (ORDER BY readying), percentile_disc(0.95) WITHIN GROUP (ORDER BY readying)
    INTO to_start, longest_to_start, to_ready, longest_to_ready
    FROM (
        SELECT a.started_at - least(a.placed_at, a.started_at) AS starting, (
            SELECT min(greatest(r.valid_from - a.placed_at, '0')) FROM alloclog.readiness r
            WHERE r.cluster = a.cluster AND r.allocation_id = a.id AND r.is_ready AND r.valid_from <= at
                -- One that was already ready when it was first seen may have become so on any later occasion.
                AND EXISTS (
                    SELECT FROM alloclog.holdups h WHERE h.cluster = a.cluster AND h.allocation_id = a.id
                        AND h.kind = 'not_ready' AND h.from_at <= a.started_at + interval '1 minute')) AS readying
        FROM alloclog.allocations a
        WHERE a.cluster = of_cluster AND a.job = of_job AND a.queued_at <= at AND a.started_at <= at
            AND (a.namespace, a.step) IS NOT DISTINCT FROM (of_namespace, of_step)
        ORDER BY a.queued_at DESC FETCH FIRST 30 ROWS WITH TIES) newest;
END
$$;

COMMENT ON FUNCTION alloclog.usual_start IS 'A part of overdue, which may change: how long a step''s last allocations took from their placement to start, and to be ready.';

-- A service is awaited until it starts, and other work until it ends. A runner of Actions waits, as a running pod, for a
-- job to take. The index allocations_awaited has the same expression.
CREATE OR REPLACE VIEW awaited_allocations AS
SELECT cluster, namespace, job, job_kind, step, state, queued_at, placed_at, started_at, finished_at,
    CASE WHEN job_kind = ANY (
        '{service, system, Deployment, ReplicaSet, ReplicationController, StatefulSet, DaemonSet, EphemeralRunner}'::text[])
        THEN coalesce(started_at, 'infinity') ELSE 'infinity' END AS awaited_until
FROM allocations;

-- A candidate is a wait that may have lasted long enough. `began` is from when it counts, since a failure starts it over.
CREATE OR REPLACE FUNCTION alloclog.overdue_allocations(of_cluster text, t timestamptz, namespaces text[], only_job text)
RETURNS TABLE (
    kind text, namespace text, job text, allocation_id text, since timestamptz, usual interval, detail text,
    due_at timestamptz, step text, node text
) LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog AS $$
#variable_conflict use_column
DECLARE
    least_run CONSTANT interval := '30 seconds';
    least_start CONSTANT interval := '10 minutes';
    least_wait CONSTANT interval := '5 minutes';
    least_up CONSTANT interval := '2 minutes';
    g record;
    known record;
    candidates jsonb[] := '{}';
    more jsonb[];
    by_id jsonb;
    ids text[];
    last_events jsonb;
    unready jsonb;
    probes jsonb;
BEGIN
    -- One pass over the work that was awaited finds the few steps that are worth a closer look.
    FOR g IN EXECUTE $query$
        SELECT * FROM (
            SELECT namespace, job, job_kind, step, min(queued_at) AS queued_at,
                min(started_at) FILTER (WHERE awaited_until = 'infinity') AS started_at,
                min(placed_at) FILTER (WHERE started_at > $2 OR started_at IS NULL AND state <> 'running') AS placed_at
            FROM alloclog_data.awaited_allocations
            WHERE cluster = $1 AND (finished_at IS NULL OR finished_at > $2) AND awaited_until > $2 AND placed_at <= $2
                AND ($3 IS NULL OR namespace = ANY ($3)) AND ($4 IS NULL OR job = $4)
            GROUP BY namespace, job, job_kind, step
        ) live
        LEFT JOIN LATERAL (
            SELECT min(1.5 * (finished_at - started_at)) AS lately FROM (
                SELECT a.finished_at, a.started_at FROM alloclog.allocations a
                WHERE live.started_at <= $2 - $5 AND a.cluster = $1 AND a.job = live.job
                    AND coalesce(a.step, '') = coalesce(live.step, '') AND a.state = 'succeeded' AND a.finished_at <= $2
                    AND a.started_at IS NOT NULL
                    AND (a.namespace, a.job_kind) IS NOT DISTINCT FROM (live.namespace, live.job_kind)
                ORDER BY a.finished_at DESC FETCH FIRST 2 ROWS WITH TIES) newest
        ) last ON true
        WHERE started_at + lately <= $2 OR placed_at <= $2 - $6
    $query$ USING of_cluster, t, namespaces, only_job, least_run, least_start LOOP
        IF g.started_at + g.lately <= t THEN
            SELECT *, greatest(3 * u.usual, 1.5 * u.slowest_before, g.lately, least_run) AS allowed INTO known
            FROM alloclog.usual_run(of_cluster, g.namespace, g.job, g.job_kind, g.step, t) u;
            IF g.started_at + known.allowed <= t AND cardinality(known.instances) >= 5 THEN
                SELECT array_agg(jsonb_build_object(
                    'kind', 'slow', 'id', a.id, 'since', a.started_at, 'usual', known.usual,
                    -- One slow neighbour that has succeeded meanwhile does not excuse it.
                    'allowed', greatest(known.allowed, CASE WHEN known.outlier_at <= a.started_at THEN 1.5 * known.slowest END)))
                INTO more FROM alloclog.allocations a
                WHERE a.cluster = of_cluster AND a.job = g.job AND a.queued_at BETWEEN g.queued_at AND t
                    AND (a.namespace, a.job_kind, a.step) IS NOT DISTINCT FROM (g.namespace, g.job_kind, g.step)
                    AND coalesce(a.finished_at, 'infinity') > t AND a.started_at + known.allowed <= t
                    AND cardinality(array_remove(known.instances, a.job_instance_id)) >= 5;
                candidates := candidates || more;
            END IF;
        END IF;
        IF g.placed_at <= t - least_start THEN
            SELECT *, greatest(2 * u.longest_to_start, least_start) AS allowed INTO known
            FROM alloclog.usual_start(of_cluster, g.namespace, g.job, g.step, t) u;
            SELECT array_agg(jsonb_build_object(
                'kind', 'not_started', 'id', a.id, 'since', a.placed_at, 'usual', known.to_start, 'allowed', known.allowed))
            INTO more FROM alloclog.allocations a
            WHERE a.cluster = of_cluster AND a.job = g.job AND a.queued_at BETWEEN g.queued_at AND t
                AND (a.namespace, a.job_kind, a.step) IS NOT DISTINCT FROM (g.namespace, g.job_kind, g.step)
                AND coalesce(a.finished_at, 'infinity') > t AND a.placed_at + known.allowed <= t
                AND (a.started_at > t OR a.started_at IS NULL AND a.state NOT IN ('running', 'succeeded'));
            candidates := candidates || more;
        END IF;
    END LOOP;

    FOR g IN EXECUTE $query$
        SELECT h.kind, a.namespace, a.job, a.step,
            array_agg(jsonb_build_object('id', a.id, 'since', h.from_at, 'grace', h.grace, 'message', h.message)) AS waits
        FROM alloclog.holdups h JOIN alloclog.allocations a ON a.cluster = h.cluster AND a.id = h.allocation_id
        WHERE h.cluster = $1 AND h.to_at > $2 AND h.from_at + h.grace <= $2 - $5
            AND ($3 IS NULL OR a.namespace = ANY ($3)) AND ($4 IS NULL OR a.job = $4)
            AND CASE h.kind WHEN 'not_ready' THEN a.started_at <= $2 AND coalesce(a.finished_at, 'infinity') > $2
                ELSE (a.state IN ('failed', 'lost') AND a.finished_at <= $2) IS NOT TRUE END
        GROUP BY h.kind, a.namespace, a.job, a.step
    $query$ USING of_cluster, t, namespaces, only_job, least_wait LOOP
        SELECT * INTO known FROM alloclog.usual_start(of_cluster, g.namespace, g.job, g.step, t) WHERE g.kind = 'not_ready';
        candidates := candidates || ARRAY(
            SELECT wait || CASE g.kind
                WHEN 'not_ready' THEN jsonb_build_object('kind', g.kind, 'usual', known.to_ready,
                    'allowed', greatest(grace + least_wait, 2 * known.longest_to_ready))
                ELSE jsonb_build_object('kind', 'not_stopping', 'allowed', grace + least_wait) END
            FROM unnest(g.waits) wait, LATERAL (SELECT (wait ->> 'grace')::interval AS grace) own);
    END LOOP;

    IF cardinality(candidates) = 0 THEN
        RETURN;
    END IF;
    SELECT jsonb_object_agg(id, waits), array_agg(id) INTO by_id, ids
    FROM (SELECT j ->> 'id' AS id, jsonb_agg(j) AS waits FROM unnest(candidates) j GROUP BY 1) each;
    EXECUTE $query$
        SELECT jsonb_object_agg(allocation_id, message) FROM (
            SELECT DISTINCT ON (allocation_id) allocation_id, message FROM alloclog.events
            WHERE cluster = $1 AND allocation_id = ANY ($3) AND at <= $2 AND type <> 'Scheduled' AND message <> ''
            ORDER BY allocation_id, at DESC, type DESC, message) newest
    $query$ INTO last_events USING of_cluster, t, ARRAY(SELECT j ->> 'id' FROM unnest(candidates) j WHERE j ->> 'kind' = 'not_started');
    SELECT jsonb_object_agg(j ->> 'id', j -> 'since') INTO unready FROM unnest(candidates) j WHERE j ->> 'kind' = 'not_ready';
    -- An Event has only its last time, so for the past the next one stands in.
    EXECUTE $query$
        SELECT jsonb_object_agg(allocation_id, message) FROM (
            SELECT DISTINCT ON (allocation_id) allocation_id, message FROM alloclog.events
            WHERE cluster = $1 AND allocation_id = ANY ($3) AND at >= ($4 ->> allocation_id)::timestamptz
                AND type = 'Unhealthy' AND message ~ '^(Readiness|Startup) probe'
            ORDER BY allocation_id, at > $2, greatest(at, $2), at DESC, message) nearest
    $query$ INTO probes USING of_cluster, t, ARRAY(SELECT jsonb_object_keys(unready)), unready;
    RETURN QUERY EXECUTE $query$
        SELECT c.kind, a.namespace::text, a.job::text, a.id::text, began, c.usual, CASE c.kind
            WHEN 'slow' THEN format('running for %s; it usually takes %s', waited, alloclog.spoken(c.usual))
            WHEN 'not_started' THEN concat('placed ', waited, ' ago, and no task has started', ': ' || ($7 ->> a.id))
            WHEN 'not_ready' THEN concat('not ready for ', waited, ': ' || coalesce($8 ->> a.id, c.message))
            ELSE concat('told to stop ', waited, ' ago', CASE
                WHEN (a.finished_at <= $2) IS NOT TRUE
                    THEN format(', with %s s of grace, and has not ended', extract(epoch FROM c.grace)::bigint)
                ELSE coalesce(', and held by ' || c.message, ', and is still there') END) END,
            due_at, a.step::text, a.node::text
        FROM alloclog.allocations a
        CROSS JOIN LATERAL (
            SELECT j ->> 'kind' AS kind, (j ->> 'since')::timestamptz AS since, (j ->> 'usual')::interval AS usual,
                (j ->> 'allowed')::interval AS allowed, (j ->> 'grace')::interval AS grace, j ->> 'message' AS message
            FROM jsonb_array_elements($3 -> a.id) j) c
        CROSS JOIN LATERAL (
            SELECT max(coalesce(f.resolved_at, 'infinity')) AS over_at FROM alloclog.failures f
            WHERE f.cluster = a.cluster AND f.allocation_id = a.id AND f.kind <> 'placement' AND f.at <= $2
        ) failed
        CROSS JOIN LATERAL (
            SELECT max(r.started_at) AS started_at,
                max(coalesce(r.finished_at, 'infinity')) FILTER (WHERE r.role = 'post') AS cleaned_at
            FROM alloclog.task_runs r
            WHERE r.cluster = a.cluster AND r.allocation_id = a.id AND r.started_at <= $2 AND r.role <> 'ephemeral'
        ) runs
        -- Whatever failed before, a stop should still work. Tasks that clean up after a stop may take their time.
        CROSS JOIN LATERAL (
            SELECT began, alloclog.spoken($2 - least(began, $2)) AS waited, greatest(began + c.allowed, $4 + CASE
                WHEN c.kind = 'not_ready' THEN runs.started_at WHEN c.kind = 'not_stopping' THEN runs.cleaned_at END) AS due_at
            FROM unnest(ARRAY[greatest(c.since, CASE WHEN c.kind <> 'not_stopping' THEN failed.over_at END)]) began
        ) due
        WHERE a.cluster = $1 AND a.id = ANY ($6) AND due_at <= $2
            AND (c.kind = 'not_stopping' OR NOT EXISTS (
                SELECT FROM alloclog.holdups h
                WHERE h.cluster = a.cluster AND h.allocation_id = a.id AND h.kind = 'stopping' AND h.from_at <= $2 AND h.to_at > $2))
            -- What goes on behind a silent node is not known.
            AND CASE WHEN a.finished_at <= $2 THEN true WHEN $5 THEN a.state <> 'unknown' ELSE (
                SELECT s.to_state FROM alloclog.transitions s
                WHERE s.cluster = a.cluster AND s.allocation_id = a.id AND s.task IS NULL AND s.at <= $2
                ORDER BY s.step DESC LIMIT 1) IS DISTINCT FROM 'unknown' END
    $query$ USING of_cluster, t, by_id, least_up, t > now() - interval '1 minute', ids, last_events, probes;
END
$$;

COMMENT ON FUNCTION alloclog.overdue_allocations IS 'A part of overdue, which may change: one cluster''s rows that have an allocation.';

-- The first two times after `since`. Most schedules have them within a day, and a long period is slow to spell out.
CREATE OR REPLACE FUNCTION alloclog.two_due_times(
    expressions jsonb, time_zone text, scheduler text, since timestamptz, until timestamptz
) RETURNS timestamptz[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    ending timestamptz;
    times timestamptz[];
BEGIN
    FOREACH ending IN ARRAY ARRAY[least(since + interval '1 day', until), until] LOOP
        times := ARRAY(
            SELECT DISTINCT at FROM jsonb_array_elements_text(expressions) expression,
                alloclog.cron_times(expression, time_zone, scheduler, since + interval '1 microsecond', ending) at
            ORDER BY at LIMIT 2);
        EXIT WHEN cardinality(times) = 2 OR ending = until;
    END LOOP;
    RETURN times;
END
$$;

COMMENT ON FUNCTION alloclog.two_due_times IS 'A part of overdue, which may change: a schedule''s next two times, or a single NULL if they can''t be worked out.';

CREATE OR REPLACE FUNCTION alloclog.overdue_schedules(of_cluster text, t timestamptz, namespaces text[], only_job text)
RETURNS TABLE (namespace text, job text, since timestamptz, usual interval, detail text, due_at timestamptz)
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
DECLARE
    launch CONSTANT interval := '1 minute';
    is_import boolean;
    s record;
    succeeded_at timestamptz;
    start timestamptz;
    dues timestamptz[];
    launches timestamptz[];
    proven tstzmultirange;
    hole tstzrange;
    own record;
BEGIN
    SELECT count(*) = 0 INTO is_import FROM alloclog.coverage c WHERE c.cluster = of_cluster;
    -- An edit that leaves the times alone does not begin the count anew.
    FOR s IN EXECUTE $query$
        SELECT DISTINCT ON (namespace, job) namespace, job, name, job_version_id, scheduler, expressions, time_zone,
            time_zone_assumed, (SELECT lower(span) FROM unnest(alike) span WHERE span @> $2) AS kept_since
        FROM (
            SELECT *, range_agg(tstzrange(valid_from, CASE WHEN valid_to IS NOT NULL
                THEN greatest(valid_from, valid_to) END)) OVER (PARTITION BY namespace, job, name, expressions, time_zone) AS alike
            FROM alloclog.schedules s
            WHERE cluster = $1 AND active AND NOT namespace_dropped
                AND ($3 IS NULL OR namespace = ANY ($3)) AND ($4 IS NULL OR job = $4)) specs
        WHERE valid_from <= $2 AND coalesce(valid_to, 'infinity') > $2
        ORDER BY namespace, job, name
    $query$ USING of_cluster, t, namespaces, only_job LOOP
        -- A run whose end is not known may have succeeded.
        SELECT i.state, i.finished_at INTO own FROM alloclog.job_instances i
        WHERE i.cluster = of_cluster AND i.namespace = s.namespace AND i.job = s.job AND i.submitted_at <= t
            AND i.state IN ('succeeded', 'unknown') AND i.finished_at <= t
        ORDER BY i.submitted_at DESC, i.id LIMIT 1;
        succeeded_at := CASE own.state WHEN 'succeeded' THEN own.finished_at END;
        start := greatest(own.finished_at, s.kept_since);
        -- Spelling a schedule out takes a millisecond, and the commonest ones show at a glance how far apart their times are.
        CONTINUE WHEN jsonb_array_length(s.expressions) = 1 AND t - start < CASE
            WHEN s.expressions ->> 0 ~ '^(\d+ \d+( \S+){3}|@daily|@weekly)$' THEN interval '23 hours'
            WHEN s.expressions ->> 0 ~ '^(\d+( \S+){4}|@hourly)$' THEN interval '1 hour'
            ELSE substring(s.expressions ->> 0 FROM '^\*/(5|10|15|20|30)(?: \S+){4}$')::integer * interval '1 minute' END;
        dues := alloclog.two_due_times(s.expressions, s.time_zone, s.scheduler, start, t);
        CONTINUE WHEN cardinality(dues) < 2 AND array_position(dues, NULL) IS NULL;

        SELECT coalesce(array_agg(DISTINCT i.scheduled_for ORDER BY i.scheduled_for), '{}') INTO launches
        FROM alloclog.job_instances i
        WHERE i.cluster = of_cluster AND i.namespace = s.namespace AND i.job = s.job
            AND i.submitted_at BETWEEN greatest(start - interval '8 days', s.kept_since) AND t AND i.scheduled_for > s.kept_since;
        IF is_import THEN
            -- A saved list lacks the runs that were collected before it.
            SELECT min(r.observed_at) AS at INTO own FROM alloclog.revisions r
            WHERE r.cluster = of_cluster AND r.id IN (s.namespace || '/' || s.name, regexp_replace(s.job_version_id, '/[^/]*$', ''));
            proven := tstzmultirange(tstzrange(greatest(own.at, coalesce(launches[1], t)), NULL));
        ELSE
            SELECT coalesce(range_intersect_agg(spans), '{}') INTO proven FROM (
                SELECT range_agg(tstzrange(c.from_at, c.to_at, '[]')) AS spans FROM alloclog.work_coverage c
                WHERE c.cluster = of_cluster AND c.to_at >= start AND coalesce(c.namespaces ?| ARRAY['*', s.namespace], true)
                GROUP BY c.stream) streams;
        END IF;

        -- Without a time zone, a CronJob is in that of its controller. If its launches are not where UTC puts them,
        -- or its times can't be worked out, only the launches count.
        IF array_position(dues, NULL) IS NOT NULL OR s.time_zone_assumed AND EXISTS (
            SELECT FROM unnest(launches[greatest(cardinality(launches) - 23, 1):]) at
            WHERE cardinality(alloclog.two_due_times(
                s.expressions, s.time_zone, s.scheduler, at - interval '1 second', at + interval '1 second')) = 0)
        THEN
            start := greatest(start, (SELECT max(lower(span)) FROM unnest(proven) span WHERE lower(span) <= t));
            dues := ARRAY(SELECT at FROM unnest(launches) at WHERE at > start ORDER BY at LIMIT 2);
        ELSE
            -- A run that was due in a gap, and is not recorded, may have succeeded and been collected.
            FOR hole IN SELECT * FROM unnest(tstzmultirange(tstzrange(start, t)) - proven) gap ORDER BY gap DESC LOOP
                IF EXISTS (
                    SELECT FROM jsonb_array_elements_text(s.expressions) expression, alloclog.cron_times(
                        expression, s.time_zone, s.scheduler, greatest(lower(hole) - launch, start), upper(hole)) at
                    WHERE at > start AND at <> ALL (launches))
                THEN
                    dues := alloclog.two_due_times(s.expressions, s.time_zone, s.scheduler, upper(hole), t);
                    EXIT;
                END IF;
            END LOOP;
        END IF;
        CONTINUE WHEN cardinality(dues) < 2;

        -- The runs up to the second time get their chance: as long as the job's successes took, and half as much again.
        SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY took) AS usual, greatest(1.5 * max(took), max(took) + launch) AS allowed
        INTO own FROM (
            SELECT i.finished_at - i.submitted_at AS took FROM alloclog.job_instances i
            WHERE succeeded_at IS NOT NULL AND i.cluster = of_cluster AND i.namespace = s.namespace AND i.job = s.job
                AND i.submitted_at BETWEEN succeeded_at - interval '400 days' AND succeeded_at AND i.state = 'succeeded'
                AND i.finished_at <= t
            ORDER BY i.submitted_at DESC, i.id LIMIT 10) successes;
        usual := own.usual;
        -- Nothing tells how long a first run may take, but two that ended badly need not wait for it.
        SELECT greatest(
            CASE WHEN bool_or(i.scheduled_for = dues[2]) THEN dues[2] ELSE dues[2] + launch END,
            least((array_agg(i.finished_at ORDER BY i.finished_at) FILTER (WHERE i.scheduled_for >= dues[1]))[2],
                max(least(coalesce(i.finished_at, 'infinity'), i.submitted_at + coalesce(own.allowed, CASE
                    WHEN coalesce(i.started_at > t, i.state <> 'running') THEN interval '10 minutes' END))))) AS due_at,
            (array_agg(i.state || coalesce(' (' || i.cause || ')', '') ORDER BY i.submitted_at DESC)
                FILTER (WHERE i.finished_at <= t AND i.finished_at > start))[1] AS last_end,
            bool_or(coalesce(i.finished_at, 'infinity') > t) AS is_running
        INTO own FROM (
            SELECT * FROM alloclog.job_instances i
            WHERE i.cluster = of_cluster AND i.namespace = s.namespace AND i.job = s.job
                AND i.submitted_at <= least(t, dues[2] + launch) AND coalesce(i.scheduled_for, i.submitted_at) <= dues[2]
            ORDER BY i.submitted_at DESC, i.id LIMIT 10) i;
        CONTINUE WHEN own.due_at > t;
        namespace := s.namespace;
        job := s.job;
        since := dues[1];
        due_at := own.due_at;
        detail := concat(
            coalesce('no success for ' || alloclog.spoken(t - succeeded_at), 'no recorded success'),
            ', though it has been due at least twice; ',
            CASE WHEN own.is_running THEN 'a run has not ended' WHEN own.last_end IS NULL THEN 'nothing was launched'
                ELSE 'a run ended as ' || own.last_end END);
        RETURN NEXT;
    END LOOP;
END
$$;

COMMENT ON FUNCTION alloclog.overdue_schedules IS 'A part of overdue, which may change: one cluster''s rows of the kind no_success.';

CREATE OR REPLACE FUNCTION alloclog.overdue(
    at timestamptz DEFAULT NULL, namespaces text[] DEFAULT NULL, only_cluster text DEFAULT NULL, only_job text DEFAULT NULL
) RETURNS TABLE (
    cluster text, kind text, namespace text, job text, allocation_id text, since timestamptz, usual interval, detail text,
    step text, node text, due_at timestamptz, judged_at timestamptz
) LANGUAGE plpgsql STABLE SET jit = off SET work_mem = '64MB' SET timezone = 'UTC' AS $$
DECLARE
    asked CONSTANT timestamptz := least(at, now());
    home text;
    t timestamptz;
    proven jsonb;
BEGIN
    FOR home IN SELECT c.cluster FROM alloclog.last_changes c WHERE c.cluster = coalesce(only_cluster, c.cluster) LOOP
        -- Time counts only as far as it is proven, for each namespace, that nothing happened unseen.
        SELECT max(until), jsonb_object_agg(name, until) INTO t, proven FROM (
            SELECT name, least(max(c.to_at), asked) AS until
            FROM alloclog.work_coverage c, jsonb_object_keys(coalesce(c.namespaces, '{"*": null}')) name
            WHERE c.cluster = home AND c.stream IN ('events', 'pods') AND c.from_at <= asked GROUP BY name) streams;
        IF t IS NULL THEN
            SELECT least(r.recorded_until, asked) INTO t FROM alloclog.recordings r WHERE r.cluster = home;
            proven := jsonb_build_object('*', t);
        END IF;
        RETURN QUERY
        SELECT home, o.kind, o.namespace, o.job, o.allocation_id, o.since, o.usual, o.detail, o.step, o.node, o.due_at, t
        FROM (
            SELECT * FROM alloclog.overdue_allocations(home, t, namespaces, only_job)
            UNION ALL
            SELECT 'no_success', s.namespace, s.job, NULL, s.since, s.usual, s.detail, s.due_at, NULL, NULL
            FROM alloclog.overdue_schedules(home, t, namespaces, only_job) s
        ) o
        WHERE o.due_at <= greatest((proven ->> '*')::timestamptz, (proven ->> o.namespace)::timestamptz);
    END LOOP;
END
$$;

COMMENT ON FUNCTION alloclog.overdue IS 'What had not failed at a time, by default now, but should have moved on. kind is slow, not_started, not_ready, not_stopping or no_success. since is when the wait began, and due_at when it became too long. judged_at is the time asked for, or the last before it up to which the history is complete.';
