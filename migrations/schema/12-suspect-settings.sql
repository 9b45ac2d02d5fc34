-- The suspect of an incident that began with an edit of a ConfigMap. docs/incidents.md has the rules in words.

CREATE OR REPLACE FUNCTION incident_config(
    of_cluster text, of_signature text, of_namespace text, of_job text, first_at timestamptz
) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    own record;
    run record;
    refers jsonb;
    good_at timestamptz;
    edit record;
    undone_at timestamptz;
    until timestamptz;
    began timestamptz;
    old record;
    new record;
    label text;
    -- Citus can't run a query that has both a table and a function that reads tables.
    peers jsonb;
BEGIN
    -- Most incidents end here. The times of pods are whole seconds.
    PERFORM FROM alloclog.config_changes c WHERE c.cluster = of_cluster AND c.namespace = of_namespace
        AND c.observed_at >= first_at - interval '720 hours' AND c.changed_at < first_at + interval '1 second' LIMIT 1;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    SELECT f.id, f.allocation_id INTO run FROM alloclog_data.allocation_failures f
    WHERE f.cluster = of_cluster AND f.signature = of_signature AND f.at = first_at AND f.job = of_job
        AND f.namespace = of_namespace ORDER BY f.allocation_id, f.id LIMIT 1;
    SELECT a.id, a.job_version_id AS version, coalesce(a.step, '') AS step, a.queued_at, a.started_at, a.document,
        (SELECT r.task FROM alloclog_data.runs r WHERE r.cluster = a.cluster AND r.allocation_id = a.id AND r.id = run.id),
        coalesce((SELECT r.started_at FROM alloclog_data.runs r
            WHERE r.cluster = a.cluster AND r.allocation_id = a.id AND r.id = run.id), first_at) AS read_at INTO own
    FROM alloclog.allocations a WHERE a.cluster = of_cluster AND a.id = run.allocation_id;
    SELECT jsonb_agg(r) INTO refers FROM alloclog.config_references(own.document) r WHERE r.kind = 'ConfigMap';
    IF refers IS NULL THEN
        RETURN NULL;
    END IF;

    SELECT least(own.started_at, max(started_at)) + interval '1 second' INTO good_at
    FROM alloclog_data.incident_peers(of_cluster, of_signature, of_namespace, of_job, '-infinity', own.queued_at, 100)
    WHERE step = own.step AND is_well;

    -- The newest edit that the first failed run can have read, if it left another value than the last good start had.
    -- A key that changes often comes before any failure.
    SELECT c.kind, c.name, date_trunc('second', c.changed_at) AS at, c.changed_at,
        array_agg(c.key ORDER BY c.key) AS keys, bool_and(c.change = 'removed') AS is_removal,
        bool_and(c.good_value IS NULL) AS is_addition INTO edit
    FROM (
        SELECT *, count(*) OVER (PARTITION BY name, key ORDER BY changed_at RANGE '24 hours' PRECEDING) AS lately,
            first_value(before) OVER (PARTITION BY name, key, changed_at >= good_at ORDER BY changed_at) AS good_value,
            lead(changed_at) OVER (PARTITION BY name, key ORDER BY changed_at) AS next_at
        FROM alloclog.config_changes c
        WHERE c.cluster = of_cluster AND c.namespace = of_namespace AND c.observed_at >= first_at - interval '720 hours'
            AND c.name = ANY (ARRAY(SELECT jsonb_array_elements(refers) ->> 'name')) AND c.change <> 'incomparable'
            AND EXISTS (
                SELECT FROM jsonb_array_elements(refers) r
                WHERE r ->> 'name' = c.name AND coalesce(r ->> 'key', c.key) = c.key
                    AND date_trunc('second', c.changed_at) <= CASE WHEN r -> 'is_live' = 'true' THEN first_at ELSE own.read_at END)
    ) c
    WHERE c.next_at IS NULL AND c.lately <= 4 AND c.changed_at >= good_at AND c.after IS DISTINCT FROM c.good_value
    GROUP BY c.kind, c.name, c.changed_at ORDER BY c.changed_at DESC, c.name LIMIT 1;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    SELECT date_trunc('second', min(c.changed_at)) INTO undone_at FROM alloclog.config_changes c
    WHERE c.cluster = of_cluster AND c.namespace = of_namespace AND c.name = edit.name AND c.key = ANY (edit.keys)
        AND c.changed_at > edit.changed_at;
    SELECT least(undone_at, first_at + interval '1 hour', r.recorded_until) INTO until
    FROM alloclog.recordings r WHERE r.cluster = of_cluster;
    -- The failed allocation got the new value at the first start of its task since, or else through a mounted file.
    SELECT coalesce(min(r.started_at), greatest(edit.at, own.queued_at)) INTO began FROM alloclog_data.runs r
    WHERE r.cluster = of_cluster AND r.allocation_id = own.id AND r.task = own.task
        AND r.started_at BETWEEN edit.at AND first_at;

    SELECT jsonb_agg(p) INTO peers
    FROM alloclog_data.incident_peers(of_cluster, of_signature, of_namespace, of_job, '-infinity', edit.at, 100) p
    WHERE step = own.step AND started_at < edit.at;
    -- Before the edit, the same allocation may have done well too.
    SELECT count(*) FILTER (WHERE hit_at < edit.at) AS failed, count(*) AS total, count(*) FILTER (WHERE did_well) AS well,
        count(*) FILTER (WHERE did_well AND succeeded) AS succeeded, bool_or(did_well AND version = own.version) AS same_spec,
        max(least(finished_at, hit_at, first_at) - started_at) FILTER (WHERE did_well AND NOT succeeded) AS served INTO old
    FROM (
        SELECT *, is_well OR (hit_at >= edit.at AND NOT EXISTS (
            SELECT FROM alloclog_data.allocation_failures f
            WHERE f.cluster = of_cluster AND f.allocation_id = p.id AND f.at BETWEEN edit.at - interval '1 hour' AND edit.at)
        ) AS did_well
        FROM jsonb_to_recordset(peers) AS p (
            id text, version text, started_at timestamptz, finished_at timestamptz, succeeded boolean, is_well boolean, hit_at timestamptz)) p;
    SELECT jsonb_agg(p) INTO peers
    FROM alloclog_data.incident_peers(of_cluster, of_signature, of_namespace, of_job, '-infinity', greatest(until, first_at), 1000) p
    WHERE step = own.step AND (coalesce(started_at, queued_at) >= edit.at OR hit_at >= edit.at);
    -- A run that is still going does well once it has lasted a minute, and twice as long as the first that failed.
    SELECT count(*) FILTER (WHERE hit_at IS NOT NULL AND NOT lasted) AS failed, count(*) AS total,
        count(*) FILTER (WHERE hit_at IS NULL AND coalesce(finished_at, started_at + (first_at - began) * 2) < first_at) AS well_before
        INTO new
    FROM (
        SELECT *, EXISTS (
            SELECT FROM alloclog_data.runs r
            WHERE r.cluster = of_cluster AND r.allocation_id = p.id AND r.task = own.task
                AND r.started_at >= greatest(edit.at, p.hit_at) AND r.started_at < until AND r.state <> 'failed'
                AND (r.state = 'succeeded' OR coalesce(r.finished_at, until) - r.started_at
                    > greatest((first_at - began) * 2, interval '1 minute'))) AS lasted
        FROM jsonb_to_recordset(peers) AS p (id text, started_at timestamptz, finished_at timestamptz, hit_at timestamptz)) p
    WHERE hit_at IS NOT NULL OR lasted;
    IF old.failed > 0 OR old.well = 0 OR old.well * 2 < old.total OR new.failed = 0 OR new.failed * 2 < new.total
        OR power(1 - new.failed / (new.total - new.well_before + 1.0), new.well_before) < 0.3
    THEN
        RETURN NULL;
    END IF;
    -- Batch work is judged by its count of runs. A service must fail soon, and sooner than it had served before.
    IF NOT (alloclog_data.incident_evidence(new.failed, new.total, 0, old.succeeded) >= 4
        OR coalesce(old.succeeded = 0 AND first_at - began <= least(old.served, interval '15 minutes'), false))
    THEN
        RETURN NULL;
    END IF;

    SELECT v.version INTO label FROM alloclog.job_versions v
    WHERE v.cluster = of_cluster AND v.id = own.version AND NOT old.same_spec AND old.succeeded = 0;
    RETURN format('%s %s: %s%s %s at %s UTC%s; %s of %s of %s failed this way since, and before it %s without it',
        edit.kind, edit.name, array_to_string(edit.keys[1:3], ', '),
        CASE WHEN cardinality(edit.keys) > 3 THEN format(' and %s more', cardinality(edit.keys) - 3) END,
        CASE WHEN edit.is_removal THEN 'removed' WHEN edit.is_addition THEN 'added' ELSE 'changed' END,
        to_char(edit.at AT TIME ZONE 'UTC', CASE WHEN first_at - edit.at < '12 hours' THEN 'HH24:MI' ELSE 'YYYY-MM-DD HH24:MI' END),
        ', and the spec too, in version ' || label,
        new.failed, CASE WHEN new.total = 1 THEN '1 allocation' ELSE new.total || ' allocations' END, of_job,
        alloclog_data.incident_record(old.succeeded, old.served));
END
$$;
