-- Triggers delete each tally that a write may have made wrong. Citus allows none, so this file is skipped there.
--
-- A trigger keeps its plans, also those made while a table was empty and any way to read it looked as good as another.
-- Hence enable_seqscan, the OFFSET 0 that fixes the order of a join, and the `|| ''` that leaves one index to choose.

CREATE OR REPLACE FUNCTION reopen(home text, about text, moments timestamptz[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz;
BEGIN
    FOR moment IN SELECT DISTINCT alloclog_data.stretch(at) FROM unnest(moments) at WHERE at IS NOT NULL LOOP
        DELETE FROM alloclog_data.tallied WHERE cluster = home AND topic = about AND start <= moment AND stop = (
            SELECT stop FROM alloclog_data.tallied WHERE cluster = home AND topic = about AND stop > moment ORDER BY stop LIMIT 1);
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION reopen_sums() RETURNS trigger LANGUAGE plpgsql SET enable_seqscan = off SET search_path = alloclog_data AS $$
BEGIN
    IF OLD.topic = 'failures' THEN
        DELETE FROM failure_tallies WHERE cluster = OLD.cluster AND start >= OLD.start AND start < OLD.stop;
        DELETE FROM signature_tallies WHERE cluster = OLD.cluster AND start >= OLD.start AND start < OLD.stop;
    ELSIF OLD.topic = 'instances' THEN
        DELETE FROM instance_tallies WHERE cluster = OLD.cluster AND start >= OLD.start AND start < OLD.stop;
    ELSIF OLD.topic = 'ended' THEN
        DELETE FROM usage_tallies WHERE cluster = OLD.cluster AND start >= OLD.start AND start < OLD.stop;
    ELSIF OLD.topic = 'running' THEN
        DELETE FROM running_tallies WHERE cluster = OLD.cluster AND start >= OLD.start AND start < OLD.stop;
    ELSIF OLD.topic = 'ended_runs' THEN
        DELETE FROM kill_tallies WHERE cluster = OLD.cluster AND start >= OLD.start AND start < OLD.stop;
    END IF;
    IF OLD.topic IN ('ended', 'running') THEN
        DELETE FROM used_tallies
        WHERE cluster = OLD.cluster AND is_running = (OLD.topic = 'running') AND start >= OLD.start AND start < OLD.stop;
    ELSIF OLD.topic IN ('ended_runs', 'running_runs') THEN
        DELETE FROM task_tallies
        WHERE cluster = OLD.cluster AND is_running = (OLD.topic = 'running_runs') AND start >= OLD.start AND start < OLD.stop;
    END IF;
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER reopen AFTER DELETE ON tallied FOR EACH ROW WHEN (NOT OLD.is_empty) EXECUTE FUNCTION reopen_sums();

-- The hours of these allocations.
CREATE OR REPLACE FUNCTION reopen_usage(home text, ids text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM reopen(home, 'ended', array_agg(finished_at)), reopen(home, 'running', array_agg(placed_at) FILTER (WHERE finished_at IS NULL))
    FROM unnest(ids) own, LATERAL (SELECT finished_at, placed_at FROM allocations WHERE cluster || '' = home AND id = own OFFSET 0) a;
END $$;

-- The sums of these allocations' runs.
CREATE OR REPLACE FUNCTION reopen_runs(home text, ids text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM reopen(home, 'ended_runs', array_agg(finished_at)),
        reopen(home, 'running_runs', array_agg(started_at) FILTER (WHERE finished_at IS NULL))
    FROM unnest(ids) own, LATERAL (SELECT finished_at, started_at FROM runs WHERE cluster = home AND allocation_id = own OFFSET 0) r;
END $$;

CREATE OR REPLACE FUNCTION reopen_instances(home text, ids text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM reopen(home, 'instances', array_agg(submitted_at))
    FROM unnest(ids) own, LATERAL (SELECT submitted_at FROM instances WHERE cluster || '' = home AND id = own OFFSET 0) i;
END $$;

-- Whether a try to place counts as a failure depends on when the one before it was over, which an allocation that was
-- queued at that time can decide. Without the allocation, the instance's end may decide it, however much earlier.
CREATE OR REPLACE FUNCTION reopen_tries(home text, instance_ids text[], times timestamptz[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM reopen(home, 'failures', array_agg(f.at))
    FROM (SELECT id, min(at) AS at FROM unnest(instance_ids, times) own (id, at) GROUP BY id) own, LATERAL (
        SELECT at FROM faults f WHERE cluster = home AND job_instance_id = own.id
            AND (at > own.at OR (SELECT NOT active FROM instances WHERE cluster || '' = home AND id = own.id))
        OFFSET 0) f;
END $$;

-- A node's capacity counts from its first allocation at the latest.
CREATE OR REPLACE FUNCTION reopen_capacity(home text, node_ids text[], times timestamptz[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM node_tallies WHERE cluster = home AND node_id = ANY (ARRAY(
        SELECT id FROM (SELECT id, min(at) AS at FROM unnest(node_ids, times) own (id, at) GROUP BY id) own
        WHERE at <= (SELECT min(valid_from) FROM node_tallies WHERE cluster = home AND node_id = own.id)));
END $$;

-- For each statement, with the rows that it wrote as `changed`. After an update it runs for the old rows and for the new.
CREATE OR REPLACE FUNCTION reopen_for_rows() RETURNS trigger LANGUAGE plpgsql SET enable_seqscan = off SET search_path = alloclog_data AS $$
DECLARE
    home text;
BEGIN
    FOR home IN SELECT DISTINCT cluster FROM changed LOOP
        IF TG_TABLE_NAME = 'allocations' AND TG_OP <> 'UPDATE' THEN
            PERFORM reopen_capacity(home, array_agg(node_id), array_agg(placed_at)) FROM changed;
        END IF;
        CONTINUE WHEN (SELECT topic FROM tallied WHERE cluster = home ORDER BY topic LIMIT 1) IS NULL;
        CASE TG_TABLE_NAME
        WHEN 'allocations' THEN
            PERFORM reopen(home, 'ended', array_agg(finished_at)),
                reopen(home, 'running', array_agg(placed_at) FILTER (WHERE finished_at IS NULL)),
                reopen_instances(home, array_agg(DISTINCT job_instance_id))
            FROM changed;
            IF TG_OP <> 'UPDATE' THEN
                PERFORM reopen_tries(home, array_agg(job_instance_id), array_agg(queued_at)) FROM changed;
            END IF;
        WHEN 'holdings', 'device_grants' THEN
            PERFORM reopen_usage(home, array_agg(allocation_id)), reopen_runs(home, array_agg(allocation_id)) FROM changed;
        WHEN 'runs' THEN
            PERFORM reopen(home, 'failures', array_agg(finished_at) FILTER (WHERE is_failure)),
                reopen(home, 'ended_runs', array_agg(finished_at)),
                reopen(home, 'running_runs', array_agg(started_at) FILTER (WHERE finished_at IS NULL)),
                reopen_usage(home, array_agg(DISTINCT allocation_id))
            FROM changed;
        WHEN 'signed_failures' THEN
            PERFORM reopen(home, 'failures', array_agg(at)) FROM changed;
        WHEN 'faults' THEN
            PERFORM reopen(home, 'failures', array_agg(at)), reopen_instances(home, array_agg(DISTINCT job_instance_id)) FROM changed;
            PERFORM reopen(home, 'failures', array_agg(f.at))
            FROM (SELECT job, coalesce(job_instance_id, '') AS series, min(at) AS at FROM changed GROUP BY 1, 2) own, LATERAL (
                SELECT at FROM faults
                WHERE cluster = home AND job = own.job AND coalesce(job_instance_id, '') = own.series AND coalesce(at, 'infinity') > own.at
                OFFSET 0) f;
        WHEN 'instances' THEN
            PERFORM reopen(home, 'instances', array_agg(submitted_at)),
                reopen_tries(home, array_agg(id) FILTER (WHERE NOT active), array_agg('-infinity'::timestamptz) FILTER (WHERE NOT active))
            FROM changed;
        END CASE;
    END LOOP;
    RETURN NULL;
END $$;

DO $$
DECLARE
    name text;
    event record;
BEGIN
    FOREACH name IN ARRAY '{allocations, holdings, device_grants, runs, signed_failures, faults, instances}'::text[] LOOP
        FOR event IN VALUES ('insert', 'new'), ('update', 'old'), ('update', 'new'), ('delete', 'old') LOOP
            EXECUTE format(
                'CREATE OR REPLACE TRIGGER reopen_%2$s_%3$s AFTER %2$s ON %1$I REFERENCING %3$s TABLE AS changed
                FOR EACH STATEMENT EXECUTE FUNCTION reopen_for_rows()', name, event.column1, event.column2);
        END LOOP;
    END LOOP;
END $$;

-- Its runs and failures take these from an allocation. They rarely change, and a crash loop has many runs.
CREATE OR REPLACE FUNCTION reopen_for_move() RETURNS trigger LANGUAGE plpgsql SET enable_seqscan = off SET search_path = alloclog_data AS $$
BEGIN
    PERFORM reopen_capacity(NEW.cluster, ARRAY[OLD.node_id, NEW.node_id], ARRAY[OLD.placed_at, NEW.placed_at]);
    IF (SELECT topic FROM tallied WHERE cluster = NEW.cluster ORDER BY topic LIMIT 1) IS NOT NULL THEN
        PERFORM reopen_runs(NEW.cluster, ARRAY[NEW.id]), reopen(NEW.cluster, 'failures', ARRAY(
            SELECT finished_at FROM runs WHERE cluster = NEW.cluster AND allocation_id = NEW.id
            UNION ALL SELECT at FROM faults WHERE cluster = NEW.cluster AND allocation_id = NEW.id));
        IF (OLD.queued_at, OLD.job_instance_id) IS DISTINCT FROM (NEW.queued_at, NEW.job_instance_id) THEN
            PERFORM reopen_tries(NEW.cluster, ARRAY[OLD.job_instance_id, NEW.job_instance_id], ARRAY[OLD.queued_at, NEW.queued_at]);
        END IF;
    END IF;
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER reopen_for_move AFTER UPDATE ON allocations FOR EACH ROW
WHEN ((OLD.namespace, OLD.job, OLD.step, OLD.node, OLD.node_id, OLD.placed_at, OLD.queued_at, OLD.job_instance_id)
    IS DISTINCT FROM (NEW.namespace, NEW.job, NEW.step, NEW.node, NEW.node_id, NEW.placed_at, NEW.queued_at, NEW.job_instance_id))
EXECUTE FUNCTION reopen_for_move();

-- Samples of live work never stop coming. So its used hours are corrected in place, and its sums fall only when a sample
-- changes them. Measurements are deleted only with their allocation.
CREATE OR REPLACE FUNCTION reopen_for_sample() RETURNS trigger LANGUAGE plpgsql SET enable_seqscan = off SET search_path = alloclog_data AS $$
DECLARE
    a record;
    r record;
BEGIN
    SELECT placed_at, finished_at INTO a FROM allocations WHERE cluster || '' = NEW.cluster AND id = NEW.allocation_id;
    IF TG_OP = 'INSERT' OR a.finished_at IS NOT NULL THEN
        PERFORM reopen_usage(NEW.cluster, ARRAY[NEW.allocation_id]);
    ELSE
        -- This waits if its rows are just being made.
        PERFORM FROM tallied WHERE cluster = NEW.cluster AND topic = 'running' AND stop > a.placed_at ORDER BY stop LIMIT 1 FOR SHARE;
        UPDATE used_tallies SET (measured_from, measured_until, cpu_mean, memory_mean) = (
            SELECT measured_from, measured_until, cpu_mean, memory_mean FROM measured_spans
            WHERE cluster = NEW.cluster AND allocation_id = NEW.allocation_id AND run_id = NEW.run_id)
        WHERE running_id = NEW.run_id AND cluster || '' = NEW.cluster;
    END IF;
    SELECT started_at, finished_at INTO r FROM runs WHERE cluster = NEW.cluster AND allocation_id = NEW.allocation_id AND id = NEW.run_id;
    IF r.finished_at IS NOT NULL THEN
        PERFORM reopen(NEW.cluster, 'ended_runs', ARRAY[r.finished_at]);
    ELSIF (OLD.memory_peak, OLD.cpu_peak, OLD.cpu_p90, OLD.memory_trend = 'growing', was_watched(OLD.samples, OLD.last_at - OLD.first_at))
        IS DISTINCT FROM (NEW.memory_peak, NEW.cpu_peak, NEW.cpu_p90, NEW.memory_trend = 'growing', was_watched(NEW.samples, NEW.last_at - NEW.first_at))
    THEN
        PERFORM reopen(NEW.cluster, 'running_runs', ARRAY[r.started_at]);
    END IF;
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER reopen AFTER INSERT OR UPDATE ON measurements FOR EACH ROW EXECUTE FUNCTION reopen_for_sample();

-- A node's speed turns Nomad's MHz into cores from then on, and its first speed before then too. Work on a node without
-- any is in no sum, and retention keeps the speeds that are in use.
CREATE OR REPLACE FUNCTION reopen_for_speed() RETURNS trigger LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    since timestamptz := least(OLD.observed_at, NEW.observed_at);
BEGIN
    IF coalesce(OLD.mhz_per_core, NEW.mhz_per_core) IS NOT NULL THEN
        DELETE FROM alloclog_data.tallied WHERE cluster = NEW.cluster AND topic NOT IN ('failures', 'instances') AND stop > (
            SELECT CASE WHEN min(observed_at) < since THEN since ELSE '-infinity' END
            FROM alloclog_data.offers WHERE cluster = NEW.cluster AND node_id = NEW.node_id AND mhz_per_core IS NOT NULL
            HAVING min(mhz_per_core) < max(mhz_per_core) OR OLD.mhz_per_core <> coalesce(NEW.mhz_per_core, 0));
    END IF;
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER reopen_speed AFTER INSERT OR UPDATE ON offers FOR EACH ROW EXECUTE FUNCTION reopen_for_speed();

CREATE OR REPLACE FUNCTION reopen_node() RETURNS trigger LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    DELETE FROM alloclog_data.node_tallies WHERE cluster = coalesce(NEW.cluster, OLD.cluster) AND node_id = coalesce(NEW.node_id, OLD.node_id);
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER reopen AFTER INSERT OR UPDATE OR DELETE ON offers FOR EACH ROW EXECUTE FUNCTION reopen_node();

CREATE OR REPLACE TRIGGER reopen AFTER INSERT OR UPDATE OR DELETE ON node_states FOR EACH ROW EXECUTE FUNCTION reopen_node();
