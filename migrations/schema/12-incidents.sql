-- Incidents: runs of failures that share a signature, each with its suspect. docs/incidents.md has the rules in words.
--
-- Each query here reads one cluster, and none mixes tables with a function that reads tables, so that Citus can run it.

-- The same rows as `failures`, from one narrow table. A try to place counts only if it begins a row of `failures`.
CREATE OR REPLACE VIEW alloclog.failure_signatures AS
SELECT cluster, id, at, signature, cause, namespace, job, node, allocation_id, error
FROM failure_errors s
WHERE is_failure AND (allocation_id IS NOT NULL
    OR (SELECT e.is_first FROM episodes e WHERE e.cluster = s.cluster AND e.id = s.id));

COMMENT ON VIEW alloclog.failure_signatures IS 'A row of failures, with only what is quick to find by its signature.';
COMMENT ON COLUMN alloclog.failure_signatures.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.failure_signatures.id IS 'The failure, in failures.';
COMMENT ON COLUMN alloclog.failure_signatures.at IS 'When it failed.';
COMMENT ON COLUMN alloclog.failure_signatures.signature IS 'Equal for the same fault in any attempt, job or cluster.';
COMMENT ON COLUMN alloclog.failure_signatures.cause IS 'The root cause, in causes.';
COMMENT ON COLUMN alloclog.failure_signatures.namespace IS 'The namespace of the work.';
COMMENT ON COLUMN alloclog.failure_signatures.job IS 'The job of the work.';
COMMENT ON COLUMN alloclog.failure_signatures.node IS 'Where it failed; NULL for work that had no node then.';
COMMENT ON COLUMN alloclog.failure_signatures.allocation_id IS 'The allocation; NULL for a placement.';
COMMENT ON COLUMN alloclog.failure_signatures.error IS 'The one line that best says what went wrong.';

-- Half of the statistic of a G-test: a value of 4 comes about by chance once in 400 times, and 7 once in 10,000.
CREATE OR REPLACE FUNCTION alloclog.incident_evidence(failed bigint, total bigint, others_failed bigint, others bigint)
RETURNS double precision LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN failed * others > others_failed * total THEN (
        SELECT sum(n * ln(n * (total + others) / margins)) FROM (VALUES
            (failed::float8, total::float8 * (failed + others_failed)),
            (total - failed, total::float8 * (total + others - failed - others_failed)),
            (others_failed, others::float8 * (failed + others_failed)),
            (others - others_failed, others::float8 * (total + others - failed - others_failed))) cells (n, margins)
        WHERE n > 0) ELSE 0 END
$$;

COMMENT ON FUNCTION alloclog.incident_evidence IS 'A part of incidents, which may change: how unlikely it is that one group failed so much more than the other by chance.';

CREATE OR REPLACE FUNCTION alloclog.incident_peers(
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
            -- The filter keeps the planner from the index on the signature, where one allocation is hard to find.
            (SELECT min(f.at) FILTER (WHERE f.signature = of_signature) FROM alloclog.failure_signatures f
                WHERE f.cluster = of_cluster AND f.allocation_id = a.id) AS hit_at
        FROM alloclog.allocations a
        WHERE a.cluster = of_cluster AND a.job = of_job AND a.namespace IS NOT DISTINCT FROM of_namespace
            AND a.queued_at BETWEEN queued_from AND queued_until
        ORDER BY a.queued_at DESC FETCH FIRST most ROWS WITH TIES
    ) newest;
END
$$;

COMMENT ON FUNCTION alloclog.incident_peers IS 'A part of incidents, which may change: a job''s newest allocations of a period, with whether each failed with a signature or did well.';

CREATE OR REPLACE FUNCTION alloclog.incident_record(succeeded bigint, served interval) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN succeeded > 0 THEN format('ran %s times', succeeded)
        WHEN served >= '2 days' THEN format('served for %s days', floor(extract(epoch FROM served) / 86400))
        WHEN served >= '2 hours' THEN format('served for %s h', floor(extract(epoch FROM served) / 3600))
        WHEN served >= '2 minutes' THEN format('served for %s min', floor(extract(epoch FROM served) / 60))
        ELSE format('served for %s s', floor(extract(epoch FROM served))) END
$$;

COMMENT ON FUNCTION alloclog.incident_record IS 'A part of incidents, which may change: how well a job did before a change, in words.';

-- Failures began with a change if the work has failed from its first runs after it, and ran without them before.
-- `before` and `after` are versions to keep to, or NULL for all allocations on that side of `changed_at`.
CREATE OR REPLACE FUNCTION alloclog.incident_began_with(
    of_cluster text, of_signature text, of_namespace text, of_job text, of_step text, first_at timestamptz,
    last_at timestamptz, changed_at timestamptz, change text, after text, what_was text, was_from timestamptz,
    before text, is_service boolean
) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    new record;
    old record;
BEGIN
    SELECT count(hit_at) AS failed, count(*) AS total, count(*) FILTER (WHERE is_well) AS well,
        count(*) FILTER (WHERE is_well AND succeeded) AS succeeded,
        max(least(finished_at, first_at) - started_at) FILTER (WHERE is_well) AS served INTO old
    FROM alloclog.incident_peers(
        of_cluster, of_signature, of_namespace, of_job, was_from, changed_at - interval '1 microsecond', 200)
    WHERE step = of_step AND (before IS NULL OR version = before);
    IF old.failed > 0 OR old.well = 0 OR old.well * 2 < old.total THEN
        RETURN NULL;
    END IF;
    -- A run that is still going proves nothing until it has lasted as long as the first that failed.
    SELECT count(hit_at) AS failed, count(*) AS total, min(queued_at) AS began,
        count(*) FILTER (WHERE succeeded AND finished_at < first_hit_at) AS well_before INTO new
    FROM (
        SELECT *, min(hit_at) OVER () AS first_hit_at, min(hit_at - queued_at) OVER () AS fails_after
        FROM alloclog.incident_peers(
            of_cluster, of_signature, of_namespace, of_job, changed_at, least(last_at, first_at + interval '1 hour'), 1000)
        WHERE step = of_step AND (after IS NULL OR version = after)) p
    WHERE hit_at IS NOT NULL OR succeeded OR (is_well AND queued_at + fails_after < last_at);
    -- The new work must not have succeeded more often before its first failure than its later rate would let it.
    IF new.failed = 0 OR power(1 - new.failed / (new.total - new.well_before + 1.0), new.well_before) < 0.3 THEN
        RETURN NULL;
    END IF;
    -- A service must fail soon, and sooner than it had served before. Batch work is judged by its count of runs.
    IF NOT (CASE WHEN is_service
        THEN new.failed * 2 >= new.total AND first_at - new.began <= least(old.served, interval '15 minutes')
        ELSE alloclog.incident_evidence(new.failed, new.total, 0, old.succeeded) >= 4 END)
    THEN
        RETURN NULL;
    END IF;
    RETURN format('%s, since %s UTC: %s failed this way; %s %s without it', change,
        to_char(new.began AT TIME ZONE 'UTC',
            CASE WHEN first_at - new.began < '12 hours' THEN 'HH24:MI' ELSE 'YYYY-MM-DD HH24:MI' END),
        CASE new.total WHEN 1 THEN 'its first allocation' ELSE format('%s of its %s allocations', new.failed, new.total) END,
        what_was,
        alloclog.incident_record(old.succeeded, old.served));
END
$$;

COMMENT ON FUNCTION alloclog.incident_began_with IS 'A part of incidents, which may change: the sentence that blames one change of a job, if the numbers bear it out.';

-- Finds the last change before a job's first failure. Each way to tell one ends early if the job has long been the same.
CREATE OR REPLACE FUNCTION alloclog.incident_change(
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
    edit CONSTANT text := alloclog.incident_config(of_cluster, of_signature, of_namespace, of_job, first_at);
BEGIN
    -- An edit of the configuration comes first, since a new version often only restarts the job to have it read.
    IF edit IS NOT NULL THEN
        RETURN edit;
    END IF;
    SELECT a.id, a.job_version_id AS version, coalesce(a.step, '') AS step, a.queued_at,
        coalesce(a.job_kind IN ('service', 'system', 'Deployment', 'ReplicaSet', 'StatefulSet', 'DaemonSet'), false) AS is_service
    INTO own FROM alloclog.allocations a WHERE a.cluster = of_cluster AND a.id = (
        SELECT min(f.allocation_id) FROM alloclog.failure_signatures f
        WHERE f.cluster = of_cluster AND f.signature = of_signature AND f.at = first_at
            AND f.job = of_job AND f.namespace IS NOT DISTINCT FROM of_namespace);
    IF own.queued_at IS NULL OR (own.is_service AND first_at - own.queued_at > '15 minutes') THEN
        RETURN NULL;
    END IF;

    -- Each run of a periodic or parameterized job, or of a CronJob, has a version of its own. Its parent's is what counts.
    SELECT array_agg(version ORDER BY valid_from DESC) AS versions, max(valid_from) AS changed_at,
        min(valid_from) AS was_from INTO launcher
    FROM (SELECT v.version, v.valid_from FROM alloclog.job_versions v
        WHERE v.cluster = of_cluster AND v.job = of_job AND v.namespace IS NOT DISTINCT FROM of_namespace
            AND v.job_instance_id IS NULL AND v.valid_from <= own.queued_at AND NOT own.is_service
        ORDER BY v.valid_from DESC, v.id LIMIT 2) newest;
    IF launcher.versions IS NOT NULL THEN
        IF cardinality(launcher.versions) = 1 OR EXISTS (
            SELECT FROM alloclog.allocations a
            WHERE a.cluster = of_cluster AND a.job = of_job AND a.namespace IS NOT DISTINCT FROM of_namespace
                AND a.queued_at >= launcher.changed_at AND a.queued_at < own.queued_at
                AND coalesce(a.step, '') = own.step AND a.state = 'succeeded' OFFSET enough - 1)
        THEN
            RETURN NULL;
        END IF;
        RETURN alloclog.incident_began_with(of_cluster, of_signature, of_namespace, of_job, own.step, first_at, last_at,
            launcher.changed_at, format('version %s of %s', launcher.versions[1], of_job), NULL,
            'version ' || launcher.versions[2], launcher.was_from, NULL, false);
    END IF;

    -- Other batch work may get a new version with each run, too, so it goes by its image if it has one.
    SELECT string_agg(DISTINCT r.image, ', ') INTO image FROM alloclog.task_runs r
    WHERE r.cluster = of_cluster AND r.allocation_id = own.id AND r.role = 'main' AND NOT own.is_service;
    SELECT edition, queued_at + interval '1 microsecond' AS changed_at INTO earlier FROM (
        SELECT edition, queued_at FROM (
            SELECT a.queued_at, a.state, a.step, CASE WHEN image IS NULL THEN a.job_version_id ELSE (
                SELECT string_agg(DISTINCT r.image, ', ') FROM alloclog.task_runs r
                WHERE r.cluster = of_cluster AND r.allocation_id = a.id AND r.role = 'main') END AS edition
            FROM alloclog.allocations a
            WHERE a.cluster = of_cluster AND a.job = of_job AND a.namespace IS NOT DISTINCT FROM of_namespace
                AND a.queued_at < own.queued_at
            ORDER BY a.queued_at DESC LIMIT 200) before
        WHERE coalesce(step, '') = own.step AND (edition <> coalesce(image, own.version) OR state = 'succeeded')
        LIMIT enough) telling
    WHERE edition <> coalesce(image, own.version) LIMIT 1;
    IF NOT FOUND THEN
        RETURN NULL;
    ELSIF image IS NOT NULL THEN
        RETURN alloclog.incident_began_with(of_cluster, of_signature, of_namespace, of_job, own.step, first_at, last_at,
            earlier.changed_at, format('the image %s of %s', image, of_job), NULL, 'before that it', '-infinity', NULL, false);
    END IF;

    -- Nomad moves live allocations to the version that it reverts to, so the one before is looked up by time.
    SELECT v.version AS new, (
        SELECT p.version FROM alloclog.job_versions p
        WHERE p.cluster = of_cluster AND p.job = of_job AND p.namespace IS NOT DISTINCT FROM of_namespace
            AND p.valid_from <= v.valid_from AND p.id <> v.id
        ORDER BY p.id = earlier.edition DESC, p.valid_from DESC, p.id LIMIT 1) AS old INTO names
    FROM alloclog.job_versions v WHERE v.cluster = of_cluster AND v.id = own.version;
    RETURN alloclog.incident_began_with(of_cluster, of_signature, of_namespace, of_job, own.step, first_at, last_at,
        earlier.changed_at, format('%s of %s', coalesce('version ' || names.new, 'a new version'), of_job), own.version,
        coalesce('version ' || nullif(names.old, names.new), 'the version before'), '-infinity', earlier.edition,
        own.is_service);
END
$$;

COMMENT ON FUNCTION alloclog.incident_change IS 'A part of incidents, which may change: the sentence that blames a new version of a job, if the numbers bear it out.';

-- Only the steps that do well on other nodes at the same time are evidence, so a job that always fails blames no node.
CREATE OR REPLACE FUNCTION alloclog.incident_node(
    of_cluster text, of_signature text, by_job jsonb, suspects text[], first_at timestamptz, last_at timestamptz,
    cause_names_node boolean
) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    oldest timestamptz;
    -- Work that lost its node has no rival until it has been replaced.
    until timestamptz := last_at + CASE WHEN cause_names_node THEN interval '10 minutes' ELSE interval '0' END;
    n record;
BEGIN
    SELECT min(a.queued_at) INTO oldest
    FROM (SELECT allocation_id FROM alloclog.failure_signatures
        WHERE cluster = of_cluster AND signature = of_signature AND at BETWEEN first_at AND last_at
        ORDER BY at, id LIMIT 200) f
    JOIN alloclog.allocations a ON a.cluster = of_cluster AND a.id = f.allocation_id;
    -- Far older allocations are no rivals: they may have been spared only by not having to start.
    WITH peers AS (
        SELECT p.*, w.namespace, w.job, p.node = ANY (suspects) AS is_here,
            bool_or(p.hit_at IS NOT NULL) OVER (PARTITION BY w.namespace, w.job, p.version) AS version_is_hit
        FROM jsonb_to_recordset(by_job) AS w (namespace text, job text), alloclog.incident_peers(
            of_cluster, of_signature, w.namespace, w.job, oldest - greatest(first_at - oldest, interval '1 minute'), until, 500) p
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
        OR alloclog.incident_evidence(n.cases, n.total - n.failed + n.cases, n.others_failed, n.others)
            < 4 + cardinality(suspects) * ln(n.nodes)))
    THEN
        RETURN NULL;
    END IF;
    RETURN format('%s: %s of %s allocations of these jobs failed this way there, %s of %s elsewhere',
        array_to_string(suspects, ', '), n.failed, n.total, coalesce(nullif(n.others_failed, 0)::text, 'none'), n.others);
END
$$;

COMMENT ON FUNCTION alloclog.incident_node IS 'A part of incidents, which may change: the sentence that blames these nodes, if the numbers bear it out.';

-- The onset is the ten minutes in which most jobs had their first failure. They are compared with their own day before.
CREATE OR REPLACE FUNCTION alloclog.incident_shared(
    of_cluster text, of_signature text, by_job jsonb, last_at timestamptz
) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    onset timestamptz;
    until timestamptz;
    joined record;
    nodes bigint;
    n record;
    evidence double precision;
BEGIN
    SELECT at, least(at + interval '10 minutes', last_at) INTO onset, until
    FROM (SELECT first_at AS at FROM jsonb_to_recordset(by_job) AS w (first_at timestamptz)) w
    ORDER BY count(*) OVER (ORDER BY at RANGE BETWEEN CURRENT ROW AND interval '10 minutes' FOLLOWING) DESC, at LIMIT 1;
    SELECT count(*) AS jobs, max(at) - onset AS within INTO joined
    FROM (SELECT first_at AS at FROM jsonb_to_recordset(by_job) AS w (first_at timestamptz)) w WHERE at BETWEEN onset AND until;
    SELECT count(DISTINCT node) INTO nodes FROM alloclog.failure_signatures
    WHERE cluster = of_cluster AND signature = of_signature AND at BETWEEN onset AND until;
    IF joined.jobs < 2 OR nodes < 2 THEN
        RETURN NULL;
    END IF;
    WITH first AS (
        SELECT *, first_at AS at FROM jsonb_to_recordset(by_job) AS w (namespace text, job text, first_at timestamptz, failures bigint)
        WHERE first_at BETWEEN onset AND until ORDER BY at, namespace, job LIMIT 20
    ), unchanged AS MATERIALIZED (
        SELECT * FROM first WHERE alloclog.incident_change(of_cluster, of_signature, namespace, job, at, last_at, failures) IS NULL
    ), peers AS (
        SELECT p.*, w.namespace, w.job,
            bool_or(p.hit_at BETWEEN onset AND until) OVER (PARTITION BY w.namespace, w.job, p.step) AS step_is_hit
        FROM unchanged w, LATERAL (
            SELECT * FROM alloclog.incident_peers(of_cluster, of_signature, w.namespace, w.job, onset, until, 200)
            UNION ALL
            SELECT * FROM alloclog.incident_peers(
                of_cluster, of_signature, w.namespace, w.job, '-infinity', onset - interval '1 microsecond', 100)) p
    )
    SELECT (SELECT count(*) FROM first) - (SELECT count(*) FROM unchanged) AS changed,
        count(DISTINCT ARRAY[namespace, job]) AS jobs,
        count(*) FILTER (WHERE hit_at BETWEEN onset AND until) AS failed,
        count(*) FILTER (WHERE hit_at BETWEEN onset AND until
            OR (is_well AND started_at >= onset AND coalesce(finished_at, until) <= until)) AS total,
        count(*) FILTER (WHERE hit_at < onset) AS failed_before,
        -- A service that had been up for a minute did well before, although the same allocation failed then.
        count(*) FILTER (WHERE hit_at < onset OR (is_well AND coalesce(finished_at, started_at) < onset)
            OR (hit_at >= onset AND started_at < onset - interval '1 minute')) AS total_before INTO n
    FROM peers WHERE step_is_hit;
    evidence := alloclog.incident_evidence(n.failed, n.total, n.failed_before, n.total_before);
    IF n.jobs < 2 OR n.changed > n.jobs OR NOT (
        evidence >= 10
        OR (n.failed * 2 >= n.total AND evidence >= CASE WHEN n.jobs > 2 THEN 4 ELSE 7 END)
        -- With little history to compare, it takes three jobs whose runs all but all fail.
        OR (n.jobs > 2 AND n.failed_before = 0 AND n.failed * 10 >= n.total * 9))
    THEN
        RETURN NULL;
    END IF;
    RETURN format('%s jobs began to fail alike on %s nodes within %s, with no change of their own: %s of %s allocations%s',
        joined.jobs - n.changed, nodes,
        CASE WHEN joined.within > '90 seconds' THEN ceil(extract(epoch FROM joined.within) / 60) || ' min'
            ELSE greatest(ceil(extract(epoch FROM joined.within)), 1) || ' s' END,
        n.failed, n.total, CASE WHEN n.total_before > 0
            THEN format(', and %s of %s before', coalesce(nullif(n.failed_before, 0)::text, 'none'), n.total_before) END);
END
$$;

COMMENT ON FUNCTION alloclog.incident_shared IS 'A part of incidents, which may change: the sentence that blames something that several jobs share, if the numbers bear it out.';

CREATE OR REPLACE FUNCTION alloclog.incidents(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, namespaces text[] DEFAULT NULL,
    only_cluster text DEFAULT NULL, only_signature text DEFAULT NULL
) RETURNS TABLE (
    cluster text, id text, signature text, cause text, blame text, error text, first_at timestamptz, last_at timestamptz,
    failures bigint, allocations bigint, jobs jsonb, nodes jsonb, is_new boolean, suspect_kind text, suspect text,
    by_job jsonb, suspect_nodes jsonb
) LANGUAGE plpgsql STABLE SET jit = off SET work_mem = '64MB' SET timezone = 'UTC' AS $$
DECLARE
    blames CONSTANT jsonb := (SELECT jsonb_object_agg(c.cause, c.blame) FROM alloclog.causes c);
    causes_of_nodes CONSTANT text[] := '{node_lost, node_fault, node_taint, device_taint, evicted, drained, rejected}';
    on_nodes bigint[];
    names text[];
    held bigint;
    changes text[];
    own jsonb;
BEGIN
    FOR cluster IN SELECT c.cluster FROM alloclog.last_changes c WHERE c.cluster = coalesce(only_cluster, c.cluster) LOOP
        -- EXECUTE plans the query for these very arguments.
        FOR id, signature, cause, error, first_at, last_at, failures, allocations, jobs, names, on_nodes, is_new, by_job
        IN EXECUTE $query$
            WITH RECURSIVE near AS (
                SELECT signature, min(at) AS first_at, max(at) AS last_at FROM alloclog.failure_signatures
                WHERE cluster = $1 AND at BETWEEN $2 - $4 AND $3 + $4 AND ($5 IS NULL OR signature = $5)
                GROUP BY signature
            -- A run of failures is followed past each end of the period, an hour at a time.
            ), back (signature, at) AS (
                SELECT signature, first_at FROM near WHERE first_at < $2
                UNION ALL
                SELECT signature, (
                    SELECT f.at FROM alloclog.failure_signatures f
                    WHERE f.cluster = $1 AND f.signature = b.signature AND f.at >= b.at - $4 AND f.at < b.at
                    ORDER BY f.at LIMIT 1)
                FROM back b WHERE at IS NOT NULL
            ), forth (signature, at) AS (
                SELECT signature, last_at FROM near WHERE last_at >= $3
                UNION ALL
                SELECT signature, (
                    SELECT f.at FROM alloclog.failure_signatures f
                    WHERE f.cluster = $1 AND f.signature = b.signature AND f.at > b.at AND f.at <= b.at + $4
                    ORDER BY f.at DESC LIMIT 1)
                FROM forth b WHERE at IS NOT NULL
            ), reach AS (
                SELECT signature, row_number() OVER () AS number, min(at) AS first_at, max(at) AS last_at FROM (
                    SELECT signature, unnest(ARRAY[first_at, last_at]) FROM near
                    UNION ALL TABLE back UNION ALL TABLE forth) points (signature, at)
                GROUP BY signature
            ), members AS (
                SELECT r.signature, (r.number << 32) + f.number AS incident, f.at, f.cause, f.namespace, f.job, f.node,
                    f.allocation_id
                FROM reach r, LATERAL (
                    SELECT *, count(*) FILTER (WHERE pause > $4) OVER (ORDER BY at ROWS UNBOUNDED PRECEDING) AS number
                    FROM (
                        SELECT at, cause, namespace, job, node, allocation_id, at - lag(at) OVER (ORDER BY at) AS pause
                        FROM alloclog.failure_signatures
                        WHERE cluster = $1 AND signature = r.signature AND at BETWEEN r.first_at AND r.last_at) f) f
            ), parts AS (
                SELECT incident, GROUPING(job, node, cause) AS part, min(signature) AS signature, namespace, job, node,
                    cause, count(*) AS n, min(at) AS first_at, max(at) AS last_at
                FROM members GROUP BY incident, GROUPING SETS ((namespace, job), (node), (cause))
                UNION ALL
                SELECT incident, 0, NULL, NULL, NULL, NULL, NULL, count(allocation_id), NULL, NULL
                FROM (SELECT DISTINCT incident, allocation_id FROM members) d GROUP BY incident
            -- GROUPING is 3 for the rows by job, 5 by node and 6 by cause. They are gathered with the largest first.
            ), whole AS (
                SELECT min(signature) AS signature, (array_agg(cause) FILTER (WHERE part = 6))[1] AS cause,
                    min(first_at) AS first_at, max(last_at) AS last_at, sum(n) FILTER (WHERE part = 6) AS failures,
                    max(n) FILTER (WHERE part = 0) AS allocations,
                    array_agg(DISTINCT job) FILTER (WHERE job IS NOT NULL) AS jobs,
                    array_agg(node) FILTER (WHERE node IS NOT NULL) AS nodes,
                    array_agg(n) FILTER (WHERE node IS NOT NULL) AS on_nodes,
                    jsonb_agg(jsonb_build_object('namespace', namespace, 'job', job, 'failures', n, 'first_at', first_at))
                        FILTER (WHERE part = 3) AS by_job
                FROM (SELECT * FROM parts ORDER BY incident, n DESC, cause, node, namespace, job) sorted
                GROUP BY incident
                HAVING min(first_at) < $3 AND max(last_at) >= $2 AND ($6 IS NULL OR bool_or(namespace = ANY ($6)))
            )
            SELECT (SELECT left(md5(min(f.id)), 12) FROM alloclog.failure_signatures f
                    WHERE f.cluster = $1 AND f.signature = w.signature AND f.at = w.first_at),
                signature, cause,
                (SELECT min(f.error) FROM alloclog.failure_signatures f
                    WHERE f.cluster = $1 AND f.signature = w.signature AND f.at = (
                        -- The newest failure's log may be on its way.
                        SELECT at FROM (
                            SELECT n.at, n.error FROM alloclog.failure_signatures n
                            WHERE n.cluster = $1 AND n.signature = w.signature AND n.at BETWEEN w.first_at AND w.last_at
                            ORDER BY n.at DESC LIMIT 20) newest
                        WHERE error IS NOT NULL LIMIT 1)),
                first_at, last_at, failures, allocations, to_jsonb(coalesce(jobs, '{}')), nodes, on_nodes,
                (SELECT f.at FROM alloclog.failure_signatures f
                    WHERE f.cluster = $1 AND f.signature = w.signature AND f.at < w.first_at
                        AND f.at >= w.first_at - interval '720 hours' ORDER BY f.at DESC LIMIT 1) IS NULL,
                by_job
            FROM whole w
            $query$
        USING cluster, coalesce(since, '-infinity'), coalesce(until, 'infinity'), interval '1 hour', only_signature, namespaces
        LOOP
            blame := blames ->> cause;
            nodes := to_jsonb(coalesce(names, '{}'));
            suspect := NULL;

            -- A change is the suspect only if every job in the incident had one.
            IF (blame <> 'platform' OR cause IN ('unschedulable', 'rejected')) AND jsonb_array_length(by_job) <= 10 THEN
                changes := '{}';
                LOOP
                    own := by_job -> cardinality(changes);
                    EXIT WHEN own IS NULL;
                    suspect := alloclog.incident_change(cluster, signature, own ->> 'namespace', own ->> 'job',
                        (own ->> 'first_at')::timestamptz, last_at, (own -> 'failures')::bigint);
                    EXIT WHEN suspect IS NULL;
                    changes := changes || suspect;
                END LOOP;
                IF suspect IS NOT NULL AND cardinality(changes) > 1 THEN
                    suspect := format('each of its %s jobs had just changed, such as %s', cardinality(changes), changes[1]);
                END IF;
                suspect_kind := 'change';
            END IF;

            -- The suspects are the fewest nodes, three at most, that hold nine in ten of the failures.
            held := 0;
            FOR n IN 1 .. CASE WHEN suspect IS NULL THEN least(coalesce(cardinality(names), 0), 3, allocations / 2) ELSE 0 END LOOP
                held := held + on_nodes[n];
                CONTINUE WHEN held * 10 < failures * 9;
                suspect := alloclog.incident_node(cluster, signature, jsonb_path_query_array(by_job, '$[0 to 19]'),
                    names[1:n], first_at, last_at, cause = ANY (causes_of_nodes));
                suspect_kind := 'node';
                suspect_nodes := to_jsonb(names[1:n]);
                EXIT;
            END LOOP;

            IF suspect IS NULL AND jsonb_array_length(by_job) > 1 AND cardinality(names) > 1 THEN
                suspect := alloclog.incident_shared(cluster, signature, by_job, last_at);
                suspect_kind := 'shared';
            END IF;
            suspect_kind := CASE WHEN suspect IS NOT NULL THEN suspect_kind END;
            suspect_nodes := CASE WHEN suspect_kind = 'node' THEN suspect_nodes ELSE '[]' END;
            RETURN NEXT;
        END LOOP;
    END LOOP;
END
$$;

COMMENT ON FUNCTION alloclog.incidents IS 'Each run of a cluster''s failures that share a signature, until an hour passes without one. It is listed whole if it touches the period, and if any of its jobs is in the namespaces.';

-- It reads the table with its owner's rights, since no view shows what later evidence has found to be no failure.
CREATE OR REPLACE FUNCTION alloclog.incident_origins(id_prefix text)
RETURNS TABLE (cluster text, id text, signature text, at timestamptz)
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog AS $$
    SELECT cluster, left(md5(id), 12), signature, at FROM alloclog_data.signed_failures
    WHERE left(md5(id), 12) COLLATE "C" BETWEEN id_prefix AND id_prefix || 'g' AND at IS NOT NULL LIMIT 100
$$;

COMMENT ON FUNCTION alloclog.incident_origins IS 'For an id that an incident has or once had, or its start: the signature and the time of the failure that it was named after.';
