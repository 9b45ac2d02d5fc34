-- Incidents: runs of failures that share a signature. docs/incidents.md has the rules in words.
--
-- Citus can run a query of this size only if each table in it is limited to one cluster by name. No view can do that, so
-- these functions read the tables with their owner's rights, and themselves withhold what came from a log.

-- A query for the failures of the cluster $1 that have the signature of a row `r`, between its first and last time. They
-- come from the tallies, and one by one from the `unsummed` parts. No lull fits into a half hour, so each row of the
-- tallies lies within one incident.
CREATE OR REPLACE FUNCTION incident_members(home text, unsummed tstzmultirange, signatures text[]) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format($query$
        SELECT start, true AS is_summed, first_at, last_at, failures::integer, cause, namespace, job, node, allocations
        FROM signature_tallies
        WHERE cluster = $1 AND signature = r.signature AND start BETWEEN stretch(r.first_at) AND r.last_at
        UNION ALL
        SELECT f.* FROM unnest(%L::tstzrange[]) part, LATERAL (
            SELECT stretch(at), false, at, at, 1, cause, namespace, job, node,
                CASE WHEN allocation_id IS NOT NULL THEN ARRAY[hashtextextended(allocation_id, 0)] END
            FROM (%s) signed
            WHERE signature = r.signature AND at < upper(part)
                AND at BETWEEN greatest(lower(part), r.first_at) AND least(upper(part), r.last_at) OFFSET 0) f
        WHERE upper(part) > r.first_at AND lower(part) <= r.last_at
    $query$, ARRAY(SELECT unnest(unsummed)), alloclog_data.signed_within(home, unsummed, signatures))
$$;

-- The parts from the first to the last time, both included, whose failures are not tallied.
CREATE OR REPLACE FUNCTION unsummed_failures(home text, first_at timestamptz, last_at timestamptz) RETURNS tstzmultirange
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN tstzmultirange(VARIADIC untallied(home, 'failures', tstzrange(first_at, last_at + interval '1 microsecond')));
END $$;

CREATE OR REPLACE FUNCTION alloclog.incident_spans(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, namespaces text[] DEFAULT NULL,
    clusters text[] DEFAULT NULL, only_signature text DEFAULT NULL, jobs text[] DEFAULT NULL, nodes text[] DEFAULT NULL,
    causes text[] DEFAULT NULL
) RETURNS TABLE (cluster text, signature text, first_at timestamptz, last_at timestamptz, failures bigint, is_new boolean)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = alloclog_data, pg_temp SET jit = off SET work_mem = '64MB' AS $$
DECLARE
    lull CONSTANT interval := '1 hour';
    starts CONSTANT timestamptz := coalesce(since, '-infinity');
    ends CONSTANT timestamptz := coalesce(until, 'infinity');
    home text;
    reach record;
BEGIN
    FOR home IN SELECT c.home FROM chosen_clusters(NULL, NULL, clusters) c LOOP
        -- EXECUTE plans the query for these very arguments.
        EXECUTE $query$
            WITH RECURSIVE near AS (
                SELECT signature, min(first_at) AS first_at, max(last_at) AS last_at FROM (
                    SELECT signature, first_at, last_at FROM signature_tallies
                    WHERE cluster = $1 AND start BETWEEN stretch($2 - $4) AND $3 + $4 AND ($5 IS NULL OR signature = $5)
                    UNION ALL
                    SELECT f.* FROM unnest($6) part, LATERAL (
                        SELECT signature, at, at FROM signed_failures
                        WHERE cluster = $1 AND is_failure AND signature <> '' AND ($5 IS NULL OR signature = $5)
                            AND at BETWEEN greatest(lower(part), $2 - $4) AND least(upper(part), $3 + $4) OFFSET 0) f
                ) seen GROUP BY signature
            -- A run of failures is followed past each end of the period, an hour at a time.
            ), back (signature, at) AS (
                SELECT signature, first_at FROM near WHERE first_at < $2
                UNION ALL
                SELECT signature, (
                    SELECT f.at FROM signed_failures f
                    WHERE f.cluster = $1 AND f.is_failure AND f.signature = b.signature AND f.at >= b.at - $4 AND f.at < b.at
                    ORDER BY f.at LIMIT 1)
                FROM back b WHERE at IS NOT NULL
            ), forth (signature, at) AS (
                SELECT signature, last_at FROM near WHERE last_at >= $3
                UNION ALL
                SELECT signature, (
                    SELECT f.at FROM signed_failures f
                    WHERE f.cluster = $1 AND f.is_failure AND f.signature = b.signature AND f.at > b.at AND f.at <= b.at + $4
                    ORDER BY f.at DESC LIMIT 1)
                FROM forth b WHERE at IS NOT NULL
            ), reach AS (
                SELECT signature, min(at) AS first_at, max(at) AS last_at FROM (
                    SELECT signature, unnest(ARRAY[first_at, last_at]) FROM near
                    UNION ALL TABLE back UNION ALL TABLE forth) points (signature, at)
                GROUP BY signature
            )
            SELECT array_agg(signature) AS signatures, array_agg(first_at) AS firsts, array_agg(last_at) AS lasts,
                min(first_at) AS first_at, max(last_at) AS last_at
            FROM reach
        $query$ INTO reach USING home, starts, ends, lull, only_signature, untallied(home, 'failures', '[-infinity, infinity]');
        CONTINUE WHEN reach.signatures IS NULL;
        RETURN QUERY EXECUTE format($query$
            SELECT $1, r.signature, i.first_at, i.last_at, i.failures, CASE WHEN pause IS NOT NULL THEN pause > interval '720 hours' ELSE (
                SELECT f.at FROM signed_failures f
                WHERE f.cluster = $1 AND f.is_failure AND f.signature = r.signature AND f.at < i.first_at
                    AND f.at >= i.first_at - interval '720 hours' ORDER BY f.at DESC LIMIT 1) IS NULL END
            FROM unnest($3, $4, $5) AS r (signature, first_at, last_at), LATERAL (
                SELECT min(first_at) AS first_at, max(last_at) AS last_at, sum(failures)::bigint AS failures,
                    max(pause) FILTER (WHERE pause > $2) AS pause
                FROM (
                    SELECT *, count(*) FILTER (WHERE pause > $2) OVER (ORDER BY start ROWS UNBOUNDED PRECEDING) AS number
                    FROM (
                        SELECT start, min(first_at) AS first_at, max(last_at) AS last_at, sum(failures) AS failures,
                            min(first_at) - lag(max(last_at)) OVER (ORDER BY start) AS pause,
                            bool_or(($9 IS NULL OR namespace = ANY ($9)) AND ($10 IS NULL OR job = ANY ($10))
                                AND ($11 IS NULL OR node = ANY ($11)) AND ($6 IS NULL OR cause = ANY ($6))) AS is_wanted
                        FROM (%s) members GROUP BY start) halves) numbered
                GROUP BY number HAVING min(first_at) < $8 AND max(last_at) >= $7 AND bool_or(is_wanted)) i
        $query$, incident_members(home, unsummed_failures(home, reach.first_at, reach.last_at), reach.signatures))
        USING home, lull, reach.signatures, reach.firsts, reach.lasts, causes, starts, ends, namespaces, jobs, nodes;
    END LOOP;
END
$$;

COMMENT ON FUNCTION alloclog.incident_spans IS 'The rows of incidents, with only what is quick to find. An incident is listed if one of its failures passes all the filters.';

CREATE OR REPLACE FUNCTION alloclog.incident_details(of_cluster text, spans jsonb) RETURNS TABLE (
    cluster text, id text, signature text, cause text, blame text, error text, first_at timestamptz, last_at timestamptz,
    failures bigint, allocations bigint, jobs jsonb, nodes jsonb, is_new boolean, suspect_kind text, suspect text,
    by_job jsonb, suspect_nodes jsonb, job_count bigint
) LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = alloclog_data, pg_temp SET jit = off SET work_mem = '64MB' SET timezone = 'UTC' AS $$
DECLARE
    blames CONSTANT jsonb := (SELECT jsonb_object_agg(c.cause, c.blame) FROM alloclog.causes c);
    asked record;
    onsets timestamptz[];
    on_nodes bigint[];
    names text[];
    is_stray boolean;
    blamed record;
BEGIN
    cluster := of_cluster;
    SELECT array_agg(s.signature) AS signatures, array_agg(s.first_at) AS firsts, array_agg(s.last_at) AS lasts,
        array_agg(s.is_new) AS news, min(s.first_at) AS first_at, max(s.last_at) AS last_at INTO asked
    FROM jsonb_to_recordset(spans) AS s (signature text, first_at timestamptz, last_at timestamptz, is_new boolean);
    IF asked.signatures IS NULL THEN
        RETURN;
    END IF;
    FOR id, signature, cause, error, first_at, last_at, failures, allocations, jobs, is_new, job_count, by_job, onsets, names,
        on_nodes, is_stray
    IN EXECUTE format($query$
        SELECT (SELECT left(md5(min(id)), 12) FROM signed_failures
                WHERE cluster = $1 AND is_failure AND signature = r.signature AND at = r.first_at),
            r.signature, CASE WHEN m.cause = m.last_cause THEN m.cause ELSE (
                SELECT cause FROM unnest(m.causes, m.counts) own (cause, n) GROUP BY cause ORDER BY sum(n) DESC, cause LIMIT 1) END,
            -- The newest failure's log may be on its way.
            (SELECT error FROM (
                SELECT %2$s AS error FROM signed_failures w
                WHERE cluster = $1 AND is_failure AND signature = r.signature AND at BETWEEN r.first_at AND r.last_at
                ORDER BY at DESC, id LIMIT 20) newest
            WHERE error IS NOT NULL LIMIT 1),
            r.first_at, r.last_at, m.failures, CASE WHEN m.with_allocations < 2 THEN m.allocations ELSE (
                SELECT count(*) FROM (SELECT DISTINCT unnest(allocations) FROM (%1$s) members) own) END,
            j.jobs, r.is_new, j.count, j.by_job, j.onsets, n.names, n.counts,
            -- A stray failure or two with a known error, right after a success, prove nothing.
            (m.failures = 1 OR m.failures = 2 AND j.count = 1 AND cardinality(n.names) = 2) AND NOT r.is_new AND (
                SELECT a.state = 'succeeded' FROM allocations a
                WHERE a.cluster = $1 AND a.job = m.jobs[1] AND a.namespace = m.namespaces[1] AND a.queued_at < r.first_at
                    AND a.finished_at < r.first_at ORDER BY a.queued_at DESC LIMIT 1)
        FROM unnest($2, $3, $4, $5) AS r (signature, first_at, last_at, is_new), LATERAL (
            SELECT sum(failures) AS failures, min(cause) AS cause, max(cause) AS last_cause, count(allocations) AS with_allocations,
                coalesce(max(cardinality(allocations)), 0) AS allocations, array_agg(failures) AS counts,
                array_agg(first_at) AS firsts, array_agg(cause) AS causes, array_agg(namespace) AS namespaces,
                array_agg(job) AS jobs, array_agg(node) AS nodes
            FROM (%1$s) members HAVING count(*) > 0
        ) m, LATERAL (
            -- Most incidents have one member, and need no sums.
            SELECT 1 AS count, to_jsonb(array_remove(m.jobs, NULL)) AS jobs, m.firsts AS onsets, jsonb_build_array(
                jsonb_build_object('namespace', m.namespaces[1], 'job', m.jobs[1], 'failures', m.failures, 'first_at', r.first_at)) AS by_job
            WHERE cardinality(m.jobs) = 1
            UNION ALL
            SELECT cardinality(counts), to_jsonb(jobs), firsts, (
                SELECT jsonb_agg(own) FROM (
                    SELECT * FROM unnest(namespaces, each_job, counts, firsts) own (namespace, job, failures, first_at)
                    ORDER BY failures DESC, namespace, job LIMIT 100) own)
            FROM (
                SELECT coalesce(array_agg(DISTINCT job) FILTER (WHERE job IS NOT NULL), '{}') AS jobs, array_agg(namespace) AS namespaces,
                    array_agg(job) AS each_job, array_agg(n) AS counts, array_agg(first_at) AS firsts
                FROM (
                    SELECT namespace, job, sum(n) AS n, min(first_at) AS first_at
                    FROM unnest(m.namespaces, m.jobs, m.counts, m.firsts) own (namespace, job, n, first_at) GROUP BY job, namespace) own
            ) summed WHERE cardinality(m.jobs) > 1
        ) j, LATERAL (
            SELECT nullif(array_remove(m.nodes, NULL), '{}') AS names, m.counts::bigint[] WHERE cardinality(m.jobs) = 1
            UNION ALL
            SELECT array_agg(node), array_agg(n) FROM (
                SELECT node, sum(n) AS n FROM unnest(m.nodes, m.counts) own (node, n) WHERE node IS NOT NULL
                GROUP BY node ORDER BY 2 DESC, 1) own
            HAVING cardinality(m.jobs) > 1
        ) n
    $query$, incident_members(cluster, unsummed_failures(cluster, asked.first_at, asked.last_at), asked.signatures), visible_error())
    USING cluster, asked.signatures, asked.firsts, asked.lasts, asked.news
    LOOP
        blame := blames ->> cause;
        nodes := to_jsonb(coalesce(names, '{}'));
        suspect_kind := NULL;
        suspect := NULL;
        suspect_nodes := '[]';
        IF is_stray IS NOT TRUE THEN
            blamed := incident_suspect(
                cluster, signature, cause, blame, first_at, last_at, failures, allocations, by_job, onsets, names, on_nodes);
            suspect_kind := blamed.kind;
            suspect := blamed.suspect;
            suspect_nodes := blamed.nodes;
            by_job := blamed.by_job;
        END IF;
        RETURN NEXT;
    END LOOP;
END
$$;

COMMENT ON FUNCTION alloclog.incident_details IS 'The rows of incidents for some of a cluster''s rows of incident_spans, given as a JSON array.';

CREATE OR REPLACE FUNCTION alloclog.incidents(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, namespaces text[] DEFAULT NULL,
    only_cluster text DEFAULT NULL, only_signature text DEFAULT NULL
) RETURNS TABLE (
    cluster text, id text, signature text, cause text, blame text, error text, first_at timestamptz, last_at timestamptz,
    failures bigint, allocations bigint, jobs jsonb, nodes jsonb, is_new boolean, suspect_kind text, suspect text,
    by_job jsonb, suspect_nodes jsonb, job_count bigint
) LANGUAGE sql STABLE SET work_mem = '64MB' AS $$
    SELECT d.* FROM (
        SELECT cluster, jsonb_agg(s) AS spans
        FROM alloclog.incident_spans(since, until, namespaces, nullif(ARRAY[only_cluster], '{NULL}'), only_signature) s GROUP BY cluster
    ) found, alloclog.incident_details(found.cluster, found.spans) d
$$;

COMMENT ON FUNCTION alloclog.incidents IS 'Each run of a cluster''s failures that share a signature, until an hour passes without one. It is listed whole if it touches the period, and if any of its jobs is in the namespaces. by_job has the 100 jobs with most failures.';

-- It reads the table with its owner's rights, since no view shows what later evidence has found to be no failure.
CREATE OR REPLACE FUNCTION alloclog.incident_origins(id_prefix text)
RETURNS TABLE (cluster text, id text, signature text, at timestamptz)
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog AS $$
    SELECT cluster, left(md5(id), 12), signature, at FROM alloclog_data.signed_failures
    WHERE left(md5(id), 12) COLLATE "C" BETWEEN id_prefix AND id_prefix || 'g' AND at IS NOT NULL LIMIT 100
$$;

COMMENT ON FUNCTION alloclog.incident_origins IS 'For an id that an incident has or once had, or its start: the signature and the time of the failure that it was named after.';

CREATE OR REPLACE FUNCTION alloclog.incidents_alongside(of_cluster text, of_signature text, began_at timestamptz)
RETURNS TABLE (id text, first_at timestamptz, job text, error text)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = alloclog_data, pg_temp SET jit = off AS $$
BEGIN
    RETURN QUERY EXECUTE format($query$
        SELECT left(md5(id), 12) COLLATE "default", at, job COLLATE "default", %s COLLATE "default" FROM (
            SELECT * FROM (
                SELECT DISTINCT ON (signature) * FROM signed_failures
                WHERE cluster = $1 AND is_failure AND signature NOT IN ('', $2) AND at BETWEEN $3 - $4 AND $3 + $4
                ORDER BY signature, at, id) first
            WHERE (
                SELECT f.at FROM signed_failures f
                WHERE f.cluster = $1 AND f.is_failure AND f.signature = first.signature AND f.at < first.at
                    AND f.at >= first.at - interval '24 hours' ORDER BY f.at DESC LIMIT 1) IS NULL
            ORDER BY greatest(at - $3, $3 - at), id LIMIT 50) w
        ORDER BY at, id
    $query$, visible_error()) USING of_cluster, of_signature, began_at, interval '5 minutes';
END
$$;

COMMENT ON FUNCTION alloclog.incidents_alongside IS 'The first failures of the 50 nearest incidents of other signatures that began within five minutes of a time, after a day without their error.';

CREATE OR REPLACE FUNCTION alloclog.signature_counts(
    of_cluster text, of_signature text, first_at timestamptz, last_at timestamptz, step interval DEFAULT NULL
) RETURNS TABLE (at timestamptz, cause text, node text, failures bigint)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = alloclog_data, pg_temp SET jit = off AS $$
DECLARE
    period CONSTANT tstzrange := tstzrange(first_at, greatest(first_at, last_at + interval '1 microsecond'));
    covered CONSTANT tstzmultirange :=
        CASE WHEN extract(epoch FROM step) % 1800 > 0 THEN '{}' ELSE tallied_within(of_cluster, 'failures', period) END;
BEGIN
    RETURN QUERY EXECUTE format($query$
        SELECT date_bin($6, members.first_at, 'epoch'), cause COLLATE "default", CASE WHEN $6 IS NULL THEN node END COLLATE "default",
            sum(failures)
        FROM unnest(ARRAY[$3], ARRAY[$4], ARRAY[$5]) AS r (signature, first_at, last_at), LATERAL (%s) members
        WHERE start <@ $2 OR NOT is_summed GROUP BY 1, 2, 3
    $query$, incident_members(of_cluster, multirange(period) - covered, ARRAY[of_signature]))
    USING of_cluster, covered, of_signature, first_at, last_at, step;
END
$$;

COMMENT ON FUNCTION alloclog.signature_counts IS 'How many failures of a signature there are from first_at to last_at, both included: for each cause and each step, counted from 1970, or without a step for each cause and node.';
