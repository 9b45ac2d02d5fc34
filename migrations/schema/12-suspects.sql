-- The suspect of an incident. docs/incidents.md has the rules in words. Each kind has a function that returns its sentence,
-- or NULL unless the numbers bear it out.
--
-- These run many small queries, so they read the tables: starting a query on a public view takes several times as long.
-- Each query reads one cluster, and none mixes tables with a function that reads tables, so that Citus can run it.

CREATE OR REPLACE VIEW allocation_failures AS
SELECT cluster, id, at, signature, namespace, job, node, allocation_id FROM signed_failures
WHERE is_failure AND allocation_id IS NOT NULL;

-- Half of the statistic of a G-test: a value of 4 comes about by chance once in 400 times, and 7 once in 10,000.
CREATE OR REPLACE FUNCTION incident_evidence(failed bigint, total bigint, others_failed bigint, others bigint)
RETURNS double precision LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN failed * others > others_failed * total THEN (
        SELECT sum(n * ln(n * (total + others) / margins)) FROM (VALUES
            (failed::float8, total::float8 * (failed + others_failed)),
            (total - failed, total::float8 * (total + others - failed - others_failed)),
            (others_failed, others::float8 * (failed + others_failed)),
            (others - others_failed, others::float8 * (total + others - failed - others_failed))) cells (n, margins)
        WHERE n > 0) ELSE 0 END
$$;

-- A job's newest allocations of a period, with whether each did well, or when it first failed with the signature.
CREATE OR REPLACE FUNCTION incident_peers(
    of_cluster text, of_signature text, of_namespace text, of_job text, queued_from timestamptz,
    queued_until timestamptz, most integer
) RETURNS TABLE (
    id text, step text, instance text, version text, node text, queued_at timestamptz, started_at timestamptz,
    finished_at timestamptz, succeeded boolean, is_well boolean, hit_at timestamptz
) LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    SELECT id, step, instance, version, node, queued_at, started_at, finished_at, succeeded, is_well AND hit_at IS NULL, hit_at
    FROM (
        SELECT a.id, coalesce(a.step, '') AS step, coalesce(a.job_instance_id, a.id) AS instance,
            a.job_version_id AS version, a.node, a.queued_at, a.started_at, a.finished_at,
            a.state = 'succeeded' AS succeeded,
            a.started_at IS NOT NULL AND (a.state = 'succeeded' OR (a.state = 'running' AND a.cause IS NULL)
                OR (a.state = 'stopped' AND a.cause = 'requested')) AS is_well,
            -- Work that succeeded at its first run did well, whatever held it up before.
            -- The filter keeps the planner from the index on the signature, where one allocation is hard to find.
            CASE WHEN a.state <> 'succeeded' OR a.restarts > 0 THEN (
                SELECT min(f.at) FILTER (WHERE f.signature = of_signature) FROM alloclog_data.allocation_failures f
                WHERE f.cluster = of_cluster AND f.allocation_id = a.id) END AS hit_at
        FROM alloclog_data.allocations a
        WHERE a.cluster = of_cluster AND a.job = of_job AND a.namespace IS NOT DISTINCT FROM of_namespace
            AND a.queued_at BETWEEN queued_from AND queued_until
        ORDER BY a.queued_at DESC FETCH FIRST most ROWS WITH TIES
    ) newest;
END
$$;

-- How well a job did before a change, in words.
CREATE OR REPLACE FUNCTION incident_record(succeeded bigint, served interval) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN succeeded > 0 THEN format('ran %s times', succeeded)
        WHEN served >= '2 days' THEN format('served for %s days', floor(extract(epoch FROM served) / 86400))
        WHEN served >= '2 hours' THEN format('served for %s h', floor(extract(epoch FROM served) / 3600))
        WHEN served >= '2 minutes' THEN format('served for %s min', floor(extract(epoch FROM served) / 60))
        ELSE format('served for %s s', floor(extract(epoch FROM served))) END
$$;

-- Failures began with a change if the work has failed from its first runs after it, and ran without them before.
-- `before` and `after` are versions to keep to, or NULL for all allocations on that side of `changed_at`.
CREATE OR REPLACE FUNCTION incident_began_with(
    of_cluster text, of_signature text, of_namespace text, of_job text, of_step text, first_at timestamptz,
    last_at timestamptz, changed_at timestamptz, changed_until timestamptz, change text, after text, what_was text,
    was_from timestamptz, before text, is_service boolean
) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    new record;
    old record;
    later record;
    needed integer;
BEGIN
    SELECT count(hit_at) AS failed, count(*) AS total, count(*) FILTER (WHERE is_well) AS well,
        count(*) FILTER (WHERE is_well AND succeeded) AS succeeded,
        max(least(finished_at, first_at) - started_at) FILTER (WHERE is_well) AS served INTO old
    FROM alloclog_data.incident_peers(
        of_cluster, of_signature, of_namespace, of_job, was_from, changed_at - interval '1 microsecond', 100)
    WHERE step = of_step AND (before IS NULL OR version = before);
    IF old.failed > 0 OR old.well = 0 OR old.well * 2 < old.total THEN
        RETURN NULL;
    END IF;
    -- A run that is still going proves nothing until it has lasted as long as the first that failed.
    SELECT count(hit_at) AS failed, count(*) AS total, min(queued_at) AS began,
        count(*) FILTER (WHERE succeeded AND finished_at < first_hit_at) AS well_before INTO new
    FROM (
        SELECT *, min(hit_at) OVER () AS first_hit_at, min(hit_at - queued_at) OVER () AS fails_after
        FROM alloclog_data.incident_peers(
            of_cluster, of_signature, of_namespace, of_job, changed_at,
            least(last_at, first_at + interval '1 hour', changed_until), 1000)
        WHERE step = of_step AND (after IS NULL OR version = after)) p
    WHERE hit_at IS NOT NULL OR succeeded OR (is_well AND queued_at + fails_after < last_at);
    -- The new work must not have succeeded more often before its first failure than its later rate would let it.
    IF new.failed = 0 OR power(1 - new.failed / (new.total - new.well_before + 1.0), new.well_before) < 0.3 THEN
        RETURN NULL;
    END IF;
    IF is_service THEN
        -- It must fail soon, and sooner than it had served before.
        IF new.failed * 2 < new.total OR first_at - new.began > least(old.served, interval '15 minutes') THEN
            RETURN NULL;
        END IF;
    ELSE
        -- Batch work is judged by its runs, the later ones too. An error that the job has had before needs more proof.
        SELECT count(hit_at) AS failed, count(*) AS total INTO later FROM alloclog_data.incident_peers(
            of_cluster, of_signature, of_namespace, of_job, least(last_at, first_at + interval '1 hour'), changed_until, 100)
        WHERE step = of_step AND (after IS NULL OR version = after) AND (hit_at IS NOT NULL OR succeeded);
        SELECT CASE WHEN count(*) > 0 THEN 10 ELSE 4 END INTO needed FROM (
            SELECT FROM alloclog_data.allocation_failures f
            WHERE f.cluster = of_cluster AND f.signature = of_signature AND f.job = of_job
                AND f.at >= changed_at - interval '720 hours' AND f.at < changed_at LIMIT 1) seen;
        IF alloclog_data.incident_evidence(new.failed + later.failed, new.total + later.total, 0, old.succeeded) < needed THEN
            RETURN NULL;
        END IF;
    END IF;
    RETURN format('%s, since %s UTC: %s failed this way; %s %s without it', change,
        to_char(new.began AT TIME ZONE 'UTC',
            CASE WHEN first_at - new.began < '12 hours' THEN 'HH24:MI' ELSE 'YYYY-MM-DD HH24:MI' END),
        CASE new.total WHEN 1 THEN 'its first allocation' ELSE format('%s of its %s allocations', new.failed, new.total) END,
        what_was,
        alloclog_data.incident_record(old.succeeded, old.served));
END
$$;

-- Finds the last change before a job's first failure. Each way to tell one ends early if the job has long been the same.
CREATE OR REPLACE FUNCTION incident_change(
    of_cluster text, of_signature text, of_namespace text, of_job text, first_at timestamptz, last_at timestamptz,
    failures bigint
) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    -- After so many successes, the change is too long ago.
    enough CONSTANT integer := least(failures + 1, 12);
    own record;
    launcher record;
    earlier record;
    names record;
    image text;
    changed_until timestamptz;
    edit CONSTANT text := alloclog_data.incident_config(of_cluster, of_signature, of_namespace, of_job, first_at);
BEGIN
    -- An edit of the configuration comes first, since a new version often only restarts the job to have it read.
    IF edit IS NOT NULL THEN
        RETURN edit;
    END IF;
    SELECT a.id, a.job_version_id AS version, coalesce(a.step, '') AS step, a.queued_at,
        coalesce(a.job_kind IN ('service', 'system', 'Deployment', 'ReplicaSet', 'StatefulSet', 'DaemonSet'), false) AS is_service
    INTO own FROM alloclog_data.allocations a WHERE a.cluster = of_cluster AND a.id = (
        SELECT min(f.allocation_id) FROM alloclog_data.allocation_failures f
        WHERE f.cluster = of_cluster AND f.signature = of_signature AND f.at = first_at
            AND f.job = of_job AND f.namespace IS NOT DISTINCT FROM of_namespace);
    IF own.queued_at IS NULL OR (own.is_service AND first_at - own.queued_at > '15 minutes') THEN
        RETURN NULL;
    END IF;

    -- Each run of a periodic or parameterized job, or of a CronJob, has a version of its own. Its parent's is what counts.
    SELECT array_agg(version ORDER BY valid_from DESC) AS versions, max(valid_from) AS changed_at,
        min(valid_from) AS was_from INTO launcher
    FROM (SELECT v.version, v.valid_from FROM alloclog_data.job_versions v
        WHERE v.cluster = of_cluster AND v.job = of_job AND v.namespace IS NOT DISTINCT FROM of_namespace
            AND v.job_instance_id IS NULL AND v.valid_from <= own.queued_at AND NOT own.is_service
        ORDER BY v.valid_from DESC, v.id LIMIT 2) newest;
    IF launcher.versions IS NOT NULL THEN
        IF cardinality(launcher.versions) = 1 OR enough <= (SELECT count(*) FROM (
            SELECT FROM alloclog_data.allocations a
            WHERE a.cluster = of_cluster AND a.job = of_job AND a.namespace IS NOT DISTINCT FROM of_namespace
                AND a.queued_at >= launcher.changed_at AND a.queued_at < own.queued_at
                -- `|| ''` keeps the planner from the index of successes, which is not in this order.
                AND coalesce(a.step, '') = own.step AND a.state || '' = 'succeeded'
            ORDER BY a.queued_at DESC LIMIT 12) since)
        THEN
            RETURN NULL;
        END IF;
        SELECT coalesce(min(v.valid_from) - interval '1 microsecond', 'infinity') INTO changed_until
        FROM alloclog_data.job_versions v
        WHERE v.cluster = of_cluster AND v.job = of_job AND v.namespace IS NOT DISTINCT FROM of_namespace
            AND v.job_instance_id IS NULL AND v.valid_from > launcher.changed_at;
        RETURN alloclog_data.incident_began_with(of_cluster, of_signature, of_namespace, of_job, own.step, first_at, last_at,
            launcher.changed_at, changed_until, format('version %s of %s', launcher.versions[1], of_job), NULL,
            'version ' || launcher.versions[2], launcher.was_from, NULL, false);
    END IF;

    -- Other batch work may get a new version with each run, too, so it goes by its image if it has one.
    SELECT string_agg(DISTINCT r.image, ', ') INTO image FROM alloclog_data.runs r
    WHERE r.cluster = of_cluster AND r.allocation_id = own.id AND r.role = 'main' AND NOT own.is_service;
    SELECT edition, queued_at + interval '1 microsecond' AS changed_at INTO earlier FROM (
        SELECT edition, queued_at FROM (
            SELECT a.queued_at, a.state, a.step, CASE WHEN image IS NULL THEN a.job_version_id ELSE (
                SELECT string_agg(DISTINCT r.image, ', ') FROM alloclog_data.runs r
                WHERE r.cluster = of_cluster AND r.allocation_id = a.id AND r.role = 'main') END AS edition
            FROM alloclog_data.allocations a
            WHERE a.cluster = of_cluster AND a.job = of_job AND a.namespace IS NOT DISTINCT FROM of_namespace
                AND a.queued_at < own.queued_at
            ORDER BY a.queued_at DESC LIMIT 200) before
        WHERE coalesce(step, '') = own.step AND (edition <> coalesce(image, own.version) OR state = 'succeeded')
        LIMIT enough) telling
    WHERE edition <> coalesce(image, own.version) LIMIT 1;
    IF NOT FOUND THEN
        RETURN NULL;
    ELSIF image IS NOT NULL THEN
        SELECT coalesce(min(queued_at) FILTER (WHERE edition <> image) - interval '1 microsecond', max(queued_at))
        INTO changed_until FROM (
            SELECT a.queued_at, (SELECT string_agg(DISTINCT r.image, ', ') FROM alloclog_data.runs r
                WHERE r.cluster = of_cluster AND r.allocation_id = a.id AND r.role = 'main') AS edition
            FROM alloclog_data.allocations a
            WHERE a.cluster = of_cluster AND a.job = of_job AND a.namespace IS NOT DISTINCT FROM of_namespace
                AND a.queued_at >= own.queued_at AND coalesce(a.step, '') = own.step
            ORDER BY a.queued_at LIMIT 200) since;
        RETURN alloclog_data.incident_began_with(of_cluster, of_signature, of_namespace, of_job, own.step, first_at, last_at,
            earlier.changed_at, changed_until, format('the image %s of %s', image, of_job), NULL, 'before that it',
            '-infinity', NULL, false);
    END IF;

    SELECT max(v.version) FILTER (WHERE v.id = own.version) AS new, max(v.version) FILTER (WHERE v.id <> own.version) AS old,
        max(v.valid_from) FILTER (WHERE v.id = own.version) AS new_from,
        max(v.valid_from) FILTER (WHERE v.id <> own.version) AS old_from INTO names
    FROM alloclog_data.job_versions v WHERE v.cluster = of_cluster AND v.id IN (own.version, earlier.edition);
    -- Nomad moves live allocations to the version that it reverts to, so then the one before is looked up by time.
    IF names.old_from > names.new_from THEN
        SELECT v.version INTO names.old FROM alloclog.job_versions v
        WHERE v.cluster = of_cluster AND v.job = of_job AND v.namespace IS NOT DISTINCT FROM of_namespace
            AND v.valid_from <= names.new_from AND v.id <> own.version
        ORDER BY v.valid_from DESC, v.id LIMIT 1;
    END IF;
    RETURN alloclog_data.incident_began_with(of_cluster, of_signature, of_namespace, of_job, own.step, first_at, last_at,
        earlier.changed_at, 'infinity', format('%s of %s', coalesce('version ' || names.new, 'a new version'), of_job),
        own.version, coalesce('version ' || nullif(names.old, names.new), 'the version before'), '-infinity', earlier.edition,
        own.is_service);
END
$$;

-- Only the steps that do well on other nodes at the same time are evidence, so a job that always fails blames no node.
CREATE OR REPLACE FUNCTION incident_node(
    of_cluster text, of_signature text, by_job jsonb, suspects text[], first_at timestamptz, last_at timestamptz,
    cause_names_node boolean
) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    oldest timestamptz;
    since timestamptz;
    -- Work that lost its node has no rival until it has been replaced.
    until timestamptz := last_at + CASE WHEN cause_names_node THEN interval '10 minutes' ELSE interval '0' END;
    n record;
BEGIN
    SELECT min(a.queued_at) INTO oldest
    FROM (SELECT allocation_id FROM alloclog_data.allocation_failures
        WHERE cluster = of_cluster AND signature = of_signature AND at BETWEEN first_at AND last_at
        ORDER BY at, id LIMIT 200) f
    JOIN alloclog_data.allocations a ON a.cluster = of_cluster AND a.id = f.allocation_id;
    -- Far older allocations are no rivals: they may have been spared only by not having to start.
    since := oldest - greatest(first_at - oldest, interval '1 minute');
    -- This spares the rest for the many incidents of one job that ran nowhere else.
    IF jsonb_array_length(by_job) = 1 THEN
        PERFORM FROM alloclog_data.allocations a
        WHERE a.cluster = of_cluster AND a.job = by_job -> 0 ->> 'job' AND a.queued_at BETWEEN since AND until
            AND a.node <> ALL (suspects) AND a.state <> 'failed' LIMIT 1;
        IF NOT FOUND THEN
            RETURN NULL;
        END IF;
    END IF;
    WITH peers AS (
        SELECT p.*, w.namespace, w.job, p.node = ANY (suspects) AS is_here,
            bool_or(p.hit_at IS NOT NULL) OVER (PARTITION BY w.namespace, w.job, p.version) AS version_is_hit
        FROM jsonb_to_recordset(by_job) AS w (namespace text, job text), alloclog_data.incident_peers(
            of_cluster, of_signature, w.namespace, w.job, since, until, 500) p
        WHERE p.node IS NOT NULL AND (p.hit_at BETWEEN first_at AND last_at OR (p.hit_at < first_at AND p.finished_at IS NULL)
            OR (p.is_well AND p.started_at <= until AND coalesce(p.finished_at, 'infinity') >= first_at))
    ), judged AS (
        SELECT *, hit_at IS NOT NULL AS is_hit,
            bool_or(hit_at IS NOT NULL) OVER step AND bool_or(is_well AND NOT is_here) OVER step AS is_evidence,
            bool_or(is_well AND NOT is_here) OVER (PARTITION BY instance) AS instance_does_well
        FROM peers WHERE version_is_hit OR queued_at >= oldest
        WINDOW step AS (PARTITION BY namespace, job, step)
    )
    SELECT count(*) FILTER (WHERE is_evidence AND is_here AND is_hit) AS failed,
        count(*) FILTER (WHERE is_evidence AND is_here) AS total,
        count(*) FILTER (WHERE is_evidence AND NOT is_here AND is_hit) AS others_failed,
        count(*) FILTER (WHERE is_evidence AND NOT is_here) AS others,
        count(*) FILTER (WHERE NOT is_evidence AND is_hit) AS unexplained,
        -- The retries of one instance may all have had the same bad input, so they count once.
        count(DISTINCT CASE WHEN instance_does_well THEN id ELSE instance END)
            FILTER (WHERE is_evidence AND is_here AND is_hit) AS cases,
        count(DISTINCT node) FILTER (WHERE is_evidence) AS nodes INTO n
    FROM judged;
    IF n.cases < 2 OR n.others_failed * n.total * 5 > n.failed * n.others OR (NOT cause_names_node AND (
        n.failed * 4 < n.total OR n.unexplained > n.failed
        -- Among many nodes, one will look bad by chance.
        OR alloclog_data.incident_evidence(n.cases, n.total - n.failed + n.cases, n.others_failed, n.others)
            < 4 + cardinality(suspects) * ln(n.nodes)))
    THEN
        RETURN NULL;
    END IF;
    RETURN format('%s: %s of %s allocations of these jobs failed this way there, %s of %s elsewhere',
        array_to_string(suspects, ', '), n.failed, n.total, coalesce(nullif(n.others_failed, 0)::text, 'none'), n.others);
END
$$;

-- The onset is the ten minutes in which most jobs had their first failure. They are compared with their own day before.
CREATE OR REPLACE FUNCTION incident_shared(
    of_cluster text, of_signature text, by_job jsonb, onsets timestamptz[], last_at timestamptz
) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    onset timestamptz;
    until timestamptz;
    lasted timestamptz;
    jobs bigint;
    first record;
    nodes bigint;
    n record;
    evidence double precision;
    usual double precision;
    within numeric;
BEGIN
    SELECT at, least(at + interval '10 minutes', last_at) INTO onset, until
    FROM unnest(onsets) at
    ORDER BY count(*) OVER (ORDER BY at RANGE BETWEEN CURRENT ROW AND interval '10 minutes' FOLLOWING) DESC, at LIMIT 1;
    SELECT count(*) INTO jobs FROM unnest(onsets) at WHERE at BETWEEN onset AND until;
    IF jobs < 2 THEN
        RETURN NULL;
    END IF;
    WITH judged AS MATERIALIZED (
        SELECT *, alloclog_data.incident_change(of_cluster, of_signature, namespace, job, first_at, last_at, failures) IS NULL AS is_same
        FROM (
            SELECT * FROM jsonb_to_recordset(by_job) AS w (namespace text, job text, first_at timestamptz, failures bigint)
            WHERE first_at BETWEEN onset AND until ORDER BY first_at, namespace, job LIMIT 10) w
    )
    SELECT count(*) FILTER (WHERE NOT is_same) AS changed, jsonb_agg(j) FILTER (WHERE is_same) AS unchanged,
        array_agg(job) FILTER (WHERE is_same) AS names, array_agg(first_at) FILTER (WHERE NOT is_same) AS set_aside INTO first
    FROM judged j;
    IF coalesce(cardinality(first.names), 0) < greatest(first.changed, 2) THEN
        RETURN NULL;
    END IF;
    -- The outage is over when these jobs stop failing, although another may keep the incident open with the same words.
    SELECT at, least(at, until) INTO lasted, until FROM alloclog_data.allocation_failures
    WHERE cluster = of_cluster AND signature = of_signature AND at BETWEEN onset AND last_at AND job || '' = ANY (first.names)
    ORDER BY at DESC LIMIT 1;
    SELECT count(DISTINCT node) INTO nodes FROM alloclog_data.allocation_failures
    WHERE cluster = of_cluster AND signature = of_signature AND at BETWEEN onset AND until;
    IF nodes < 2 THEN
        RETURN NULL;
    END IF;
    WITH peers AS (
        SELECT p.*, w.namespace, w.job,
            bool_or(p.hit_at BETWEEN onset AND until) OVER (PARTITION BY w.namespace, w.job, p.step) AS step_is_hit
        FROM jsonb_to_recordset(first.unchanged) AS w (namespace text, job text), LATERAL (
            SELECT * FROM alloclog_data.incident_peers(of_cluster, of_signature, w.namespace, w.job, onset, until, 200)
            UNION ALL
            SELECT * FROM alloclog_data.incident_peers(
                of_cluster, of_signature, w.namespace, w.job, '-infinity', onset - interval '1 microsecond', 50)
            UNION ALL
            SELECT * FROM alloclog_data.incident_peers(
                of_cluster, of_signature, w.namespace, w.job, until + interval '1 microsecond', lasted, 10)) p
    )
    SELECT count(DISTINCT ARRAY[namespace, job]) AS jobs,
        count(*) FILTER (WHERE hit_at BETWEEN onset AND until) AS failed,
        count(*) FILTER (WHERE hit_at BETWEEN onset AND until
            OR (is_well AND started_at >= onset AND coalesce(finished_at, queued_at) <= until)) AS total,
        count(hit_at) FILTER (WHERE queued_at > until) AS failed_later,
        count(*) FILTER (WHERE queued_at > until AND succeeded AND finished_at < lasted) AS succeeded_later,
        count(*) FILTER (WHERE hit_at < onset) AS failed_before,
        -- A service that had been up for a minute did well before, although the same allocation failed then.
        count(*) FILTER (WHERE hit_at < onset OR (is_well AND coalesce(finished_at, started_at) < onset)
            OR (hit_at >= onset AND started_at < onset - interval '1 minute')) AS total_before INTO n
    FROM peers WHERE step_is_hit;
    evidence := alloclog_data.incident_evidence(n.failed, n.total, n.failed_before, n.total_before);
    -- These jobs were picked because they failed. An error that turns up often will hit a few at once by chance, so ask
    -- in what share of the ten-minute spans before it turned up.
    SELECT count(DISTINCT floor(extract(epoch FROM at) / 600)) / greatest(extract(epoch FROM onset - min(at)) / 600 + 1, 6)
    INTO usual FROM (
        SELECT at FROM alloclog_data.allocation_failures
        WHERE cluster = of_cluster AND signature = of_signature AND at >= onset - interval '168 hours' AND at < onset
        ORDER BY at DESC LIMIT 2000) before;
    IF n.jobs < 2 OR power(least(usual, 0.9)::numeric, least(greatest(n.failed, jobs), 200) - 1) > 0.001 OR NOT (
        evidence >= 10
        -- Weaker evidence holds only if the jobs don't go on to mostly succeed while their failures go on.
        OR (n.failed_later * 2 >= n.succeeded_later AND (
            (n.failed * 2 >= n.total AND evidence >= CASE WHEN n.jobs > 2 THEN 4 ELSE 7 END)
            -- With little history to compare, it takes three jobs whose runs all but all fail.
            OR (n.jobs > 2 AND n.failed_before = 0 AND n.failed * 10 >= n.total * 9))))
    THEN
        RETURN NULL;
    END IF;
    SELECT extract(epoch FROM max(at) - onset) INTO within FROM (
        SELECT unnest(onsets) EXCEPT ALL SELECT unnest(first.set_aside)) joined (at) WHERE at <= onset + interval '10 minutes';
    RETURN format('%s jobs began to fail alike on %s nodes within %s, %s: %s%s of %s allocations%s',
        jobs - first.changed, nodes, CASE WHEN within > 90 THEN ceil(within / 60) || ' min' ELSE greatest(ceil(within), 1) || ' s' END,
        CASE WHEN n.total_before > 0 THEN 'with no change of theirs to blame' ELSE 'with no earlier run to compare' END,
        CASE WHEN jobs > 10 THEN 'in the first 10 jobs ' END, n.failed, n.total, CASE WHEN n.total_before > 0
            THEN format(', and %s of %s before', coalesce(nullif(n.failed_before, 0)::text, 'none'), n.total_before) END);
END
$$;

-- Two faults can have the same words. A job that failed while no other did may have a change of its own as its suspect.
CREATE OR REPLACE FUNCTION incident_change_apart(of_cluster text, of_signature text, share jsonb, last_at timestamptz)
RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    margin CONSTANT interval := '3 minutes';
    first_at CONSTANT timestamptz := share ->> 'first_at';
    own CONSTANT text[] := ARRAY[share ->> 'namespace', share ->> 'job'];
    other_at timestamptz;
BEGIN
    SELECT f.at INTO other_at FROM alloclog_data.allocation_failures f
    WHERE f.cluster = of_cluster AND f.signature = of_signature AND f.at BETWEEN first_at - margin AND last_at
        AND ARRAY[f.namespace, f.job]::text[] <> own
    ORDER BY f.at LIMIT 1;
    PERFORM FROM alloclog_data.allocation_failures f
    WHERE f.cluster = of_cluster AND f.signature = of_signature AND f.at BETWEEN greatest(other_at - margin, first_at) AND last_at
        AND other_at IS NOT NULL AND ARRAY[f.namespace, f.job]::text[] = own
    ORDER BY f.at LIMIT 1;
    IF FOUND THEN
        RETURN NULL;
    END IF;
    RETURN alloclog_data.incident_change(of_cluster, of_signature, own[1], own[2], first_at, last_at, (share -> 'failures')::bigint);
END
$$;

-- `onsets` are the times of all its jobs' first failures. `names` are its nodes, the one with most failures first, and `on_nodes` are their counts.
CREATE OR REPLACE FUNCTION incident_suspect(
    of_cluster text, of_signature text, cause text, blame text, first_at timestamptz, last_at timestamptz,
    failures bigint, allocations bigint, INOUT by_job jsonb, onsets timestamptz[], names text[], on_nodes bigint[],
    OUT kind text, OUT suspect text, OUT nodes jsonb
) LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    jobs CONSTANT integer := cardinality(onsets);
    may_be_a_change CONSTANT boolean := allocations > 0 AND (blame <> 'platform' OR cause IN ('unschedulable', 'rejected'));
    has_a_change boolean := false;
    held bigint := 0;
    sentence text;
BEGIN
    nodes := '[]';
    -- A change is the suspect of all only if every job in the incident had one.
    IF may_be_a_change AND jobs <= 10 THEN
        FOR n IN 0 .. jobs - 1 LOOP
            sentence := alloclog_data.incident_change(of_cluster, of_signature, by_job -> n ->> 'namespace',
                by_job -> n ->> 'job', (by_job -> n ->> 'first_at')::timestamptz, last_at, (by_job -> n -> 'failures')::bigint);
            suspect := CASE WHEN sentence IS NOT NULL THEN coalesce(suspect, sentence) END;
            EXIT WHEN sentence IS NULL;
            has_a_change := true;
        END LOOP;
    END IF;
    IF suspect IS NOT NULL THEN
        kind := 'change';
        suspect := CASE WHEN jobs > 1 THEN format('each of its %s jobs had just changed, such as ', jobs) ELSE '' END || suspect;
        RETURN;
    END IF;

    -- The suspects are the fewest nodes, three at most, that hold nine in ten of the failures.
    FOR n IN 1 .. least(coalesce(cardinality(names), 0), 3, allocations / 2) LOOP
        held := held + on_nodes[n];
        CONTINUE WHEN held * 10 < failures * 9;
        suspect := alloclog_data.incident_node(of_cluster, of_signature, jsonb_path_query_array(by_job, '$[0 to 19]'),
            names[1:n], first_at, last_at,
            cause IN ('node_lost', 'node_fault', 'node_taint', 'device_taint', 'evicted', 'drained', 'rejected'));
        EXIT WHEN suspect IS NULL;
        kind := 'node';
        nodes := to_jsonb(names[1:n]);
        RETURN;
    END LOOP;

    IF jobs > 1 AND cardinality(names) > 1 THEN
        suspect := alloclog_data.incident_shared(of_cluster, of_signature, by_job, onsets, last_at);
        kind := CASE WHEN suspect IS NOT NULL THEN 'shared' END;
    END IF;

    IF may_be_a_change AND (kind = 'shared' OR has_a_change) THEN
        FOR n IN 0 .. least(jobs, 20) - 1 LOOP
            sentence := alloclog_data.incident_change_apart(of_cluster, of_signature, by_job -> n, last_at);
            CONTINUE WHEN sentence IS NULL;
            by_job := jsonb_set(by_job, ARRAY[n::text, 'suspect'], to_jsonb(sentence));
            suspect := concat(suspect || '; ', 'for ', by_job -> n ->> 'job', ' alone, ', sentence);
            kind := coalesce(kind, 'change');
        END LOOP;
    END IF;
END
$$;
