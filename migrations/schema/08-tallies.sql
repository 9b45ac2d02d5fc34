-- Tallies, and the counts of failures that read them.
--
-- Tallies are sums of past half hours, so that a month costs little more than an hour. They are only a cache: a trigger
-- deletes each one that a write may have made wrong, and upkeep works it out again. Whatever reads them works out the
-- half hours that are missing in the same way, so they never change a result.
--
-- topic          goes by                        tables
-- failures       when it failed                 failure_tallies, signature_tallies
-- instances      when it was submitted          instance_tallies
-- ended          when the allocation ended      usage_tallies, used_tallies
-- running        when a live one was placed     running_tallies, used_tallies
-- ended_runs     when the run ended             task_tallies, kill_tallies
-- running_runs   when a live one started        task_tallies
--
-- The public functions that read them run with their owner's rights, as views do, so that the tallies stay private.

CREATE OR REPLACE FUNCTION stretch(at timestamptz) RETURNS timestamptz LANGUAGE sql IMMUTABLE AS $$
    SELECT date_bin('30 minutes', at, 'epoch')
$$;

-- The whole half hours of the period that are tallied.
CREATE OR REPLACE FUNCTION tallied_within(home text, about text, period tstzrange) RETURNS tstzmultirange
LANGUAGE sql STABLE AS $$
    SELECT coalesce(range_agg(tstzrange(start, stop)), '{}')
        * multirange(tstzrange(alloclog_data.stretch(lower(period) + interval '00:29:59.999999'), NULL))
        * multirange(tstzrange(NULL, alloclog_data.stretch(upper(period))))
    FROM alloclog_data.tallied
    WHERE cluster = home AND topic = about AND ready AND stop > lower(period) AND start < upper(period)
$$;

-- The parts of the period that are not tallied. It may begin and end within a half hour that is.
CREATE OR REPLACE FUNCTION untallied(home text, about text, period tstzrange) RETURNS tstzrange[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    covered CONSTANT tstzmultirange :=
        alloclog_data.tallied_within(home, about, tstzrange(lower(period) - interval '30 minutes', upper(period) + interval '30 minutes'));
BEGIN
    RETURN ARRAY(SELECT unnest(multirange(period) - covered));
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

CREATE OR REPLACE FUNCTION signature_sums(home text, parts tstzrange[]) RETURNS SETOF signature_tallies LANGUAGE sql STABLE AS $$
    SELECT alloclog_data.stretch(at), min(at), max(at), count(*), home, signature, namespace, job, node, cause,
        array_agg(DISTINCT hashtextextended(allocation_id, 0)) FILTER (WHERE allocation_id IS NOT NULL)
    FROM unnest(parts) part, LATERAL (
        SELECT at, signature, namespace, job, node, cause, allocation_id FROM alloclog.failure_signatures
        WHERE cluster = home AND at >= lower(part) AND at < upper(part) OFFSET 0) f
    GROUP BY 1, signature, namespace, job, node, cause
$$;

-- `start` is when it was submitted, and `version` that of the allocation with which it succeeded.
CREATE OR REPLACE VIEW instance_outcomes AS
SELECT submitted_at AS start, finished_at, finished_at - started_at AS took, is_workflow, cluster, namespace, job, state,
    cause, id, (
        SELECT coalesce(a.job_version_id, '') FROM allocations a
        WHERE i.state = 'succeeded' AND a.cluster = i.cluster AND a.id = i.deciding_allocation_id) AS version
FROM alloclog.job_instances i;

-- A query for those of the cluster $1 from $2 to $3, of which the parts $4 are not tallied.
CREATE OR REPLACE FUNCTION outcomes_during() RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT $query$
        SELECT * FROM instance_tallies WHERE cluster = $1 AND start >= $2 AND start < $3
        UNION ALL
        SELECT i.* FROM unnest($4) part, LATERAL (
            SELECT * FROM instance_outcomes WHERE cluster = $1 AND start >= lower(part) AND start < upper(part) OFFSET 0) i
        UNION ALL
        SELECT * FROM instance_outcomes WHERE cluster = $1 AND start IS NULL AND NOT (isfinite($2) OR isfinite($3))
    $query$
$$;

CREATE OR REPLACE FUNCTION failure_parts(period tstzrange, step interval, home text, namespaces text[], wanted text)
RETURNS SETOF failure_tallies LANGUAGE plpgsql STABLE AS $$
DECLARE
    covered tstzmultirange := '{}';
    part tstzrange;
BEGIN
    IF step IS NULL OR extract(epoch FROM step) % 1800 = 0 THEN
        covered := tallied_within(home, 'failures', period);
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
