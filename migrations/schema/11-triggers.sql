-- Triggers delete each tally that a write may have made wrong. Citus allows none, so this file is skipped there.

-- Which tallies a write may have made wrong. A trigger keeps its plans, also those made while a table was empty and any
-- way to read it looked as good as another. Hence enable_seqscan, and the FILTER and `|| ''` that leave one index to choose.

CREATE OR REPLACE FUNCTION reopen(home text, VARIADIC moments timestamptz[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz;
BEGIN
    FOREACH moment IN ARRAY moments LOOP
        CONTINUE WHEN moment IS NULL;
        DELETE FROM alloclog_data.tallied WHERE cluster = home AND start <= moment
            AND stop = (SELECT stop FROM alloclog_data.tallied WHERE cluster = home AND stop > moment ORDER BY stop LIMIT 1);
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION reopen_sums() RETURNS trigger LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    DELETE FROM alloclog_data.failure_tallies WHERE cluster = OLD.cluster AND start >= OLD.start AND start < OLD.stop;
    DELETE FROM alloclog_data.usage_tallies WHERE cluster = OLD.cluster AND start >= OLD.start AND start < OLD.stop;
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER reopen AFTER DELETE ON tallied FOR EACH ROW EXECUTE FUNCTION reopen_sums();

-- Whether a try to place counts as a failure depends on when the one before it was over.
CREATE OR REPLACE FUNCTION tries_after(home text, own_job text, instance text, since timestamptz) RETURNS SETOF timestamptz
LANGUAGE sql STABLE AS $$
    SELECT min(at) FILTER (WHERE allocation_id IS NULL) FROM alloclog_data.faults
    WHERE cluster = home AND job = own_job AND coalesce(job_instance_id, '') = coalesce(instance, '')
        AND coalesce(at, 'infinity') > since
    GROUP BY namespace, task_group, cause
$$;

CREATE OR REPLACE FUNCTION reopen_for_allocation() RETURNS trigger LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    a alloclog_data.allocations;
BEGIN
    IF coalesce(OLD.finished_at, NEW.finished_at) IS NOT NULL
        AND (OLD.finished_at, OLD.placed_at, OLD.end_inferred, OLD.state, OLD.restarts, OLD.namespace, OLD.job, OLD.node,
            OLD.node_id, OLD.labels, OLD.cause, OLD.job_kind, OLD.started_at)
        IS DISTINCT FROM (NEW.finished_at, NEW.placed_at, NEW.end_inferred, NEW.state, NEW.restarts, NEW.namespace, NEW.job,
            NEW.node, NEW.node_id, NEW.labels, NEW.cause, NEW.job_kind, NEW.started_at)
    THEN
        PERFORM alloclog_data.reopen(coalesce(NEW.cluster, OLD.cluster), OLD.finished_at, NEW.finished_at);
    END IF;
    -- A node's capacity counts from its first allocation at the latest.
    IF (OLD.placed_at, OLD.node, OLD.node_id) IS DISTINCT FROM (NEW.placed_at, NEW.node, NEW.node_id) THEN
        FOREACH a IN ARRAY ARRAY[OLD, NEW] LOOP
            CONTINUE WHEN a.placed_at IS NULL;
            IF a.placed_at <= (
                SELECT min(valid_from) FROM alloclog_data.node_tallies WHERE cluster = a.cluster AND node_id = a.node_id)
            THEN
                DELETE FROM alloclog_data.node_tallies WHERE cluster = a.cluster AND node_id = a.node_id;
            END IF;
        END LOOP;
    END IF;
    -- Its failures are written with it, and take these from it.
    IF TG_OP = 'UPDATE' AND (OLD.namespace, OLD.job, OLD.node) IS DISTINCT FROM (NEW.namespace, NEW.job, NEW.node) THEN
        PERFORM alloclog_data.reopen(NEW.cluster, VARIADIC ARRAY(
            SELECT finished_at FROM alloclog_data.runs WHERE cluster = NEW.cluster AND allocation_id = NEW.id
            UNION ALL SELECT at FROM alloclog_data.faults WHERE cluster = NEW.cluster AND allocation_id = NEW.id));
    END IF;
    IF (OLD.queued_at, OLD.job_instance_id) IS DISTINCT FROM (NEW.queued_at, NEW.job_instance_id) THEN
        FOREACH a IN ARRAY ARRAY[OLD, NEW] LOOP
            CONTINUE WHEN a.job_instance_id IS NULL;
            PERFORM alloclog_data.reopen(a.cluster, at)
            FROM alloclog_data.tries_after(a.cluster, a.job, a.job_instance_id, a.queued_at) at;
            -- Without this allocation, the instance's end may be what ends a try, however much earlier.
            PERFORM alloclog_data.reopen(cluster, at) FROM alloclog_data.faults f
            WHERE cluster = a.cluster AND job_instance_id = a.job_instance_id AND (
                SELECT NOT active FROM alloclog_data.instances WHERE cluster = f.cluster AND id = f.job_instance_id);
        END LOOP;
    END IF;
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER reopen AFTER INSERT OR UPDATE OR DELETE ON allocations FOR EACH ROW EXECUTE FUNCTION reopen_for_allocation();

CREATE OR REPLACE FUNCTION reopen_for_holder() RETURNS trigger LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    PERFORM alloclog_data.reopen(cluster, finished_at) FROM alloclog_data.allocations
    WHERE cluster || '' = NEW.cluster AND id = NEW.allocation_id;
    RETURN NULL;
END $$;

-- Such rows are deleted only with their allocation.
CREATE OR REPLACE TRIGGER reopen AFTER INSERT OR UPDATE ON holdings FOR EACH ROW EXECUTE FUNCTION reopen_for_holder();

CREATE OR REPLACE TRIGGER reopen AFTER INSERT ON device_grants FOR EACH ROW EXECUTE FUNCTION reopen_for_holder();

CREATE OR REPLACE FUNCTION reopen_for_run() RETURNS trigger LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    home text COLLATE "C" := coalesce(NEW.cluster, OLD.cluster);
BEGIN
    IF (OLD.is_failure OR NEW.is_failure OR 'failed' IN (OLD.state, NEW.state))
        AND (OLD.started_at, OLD.finished_at, OLD.state, OLD.cause, OLD.is_failure)
        IS DISTINCT FROM (NEW.started_at, NEW.finished_at, NEW.state, NEW.cause, NEW.is_failure)
    THEN
        PERFORM alloclog_data.reopen(home, OLD.finished_at, NEW.finished_at, (
            SELECT finished_at FROM alloclog_data.allocations
            WHERE cluster || '' = home AND id = coalesce(NEW.allocation_id, OLD.allocation_id)));
    END IF;
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER reopen AFTER INSERT OR UPDATE OR DELETE ON runs FOR EACH ROW EXECUTE FUNCTION reopen_for_run();

CREATE OR REPLACE FUNCTION reopen_for_fault() RETURNS trigger LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    f alloclog_data.faults;
BEGIN
    -- Work that stays pending keeps changing the message of an old fault.
    IF (OLD.at, OLD.resolved_at, OLD.retried_at, OLD.namespace, OLD.job, OLD.job_instance_id, OLD.task_group, OLD.cause)
        IS DISTINCT FROM (NEW.at, NEW.resolved_at, NEW.retried_at, NEW.namespace, NEW.job, NEW.job_instance_id, NEW.task_group, NEW.cause)
    THEN
        FOREACH f IN ARRAY ARRAY[OLD, NEW] LOOP
            CONTINUE WHEN f.at IS NULL;
            PERFORM alloclog_data.reopen(f.cluster, VARIADIC f.at || ARRAY(
                SELECT * FROM alloclog_data.tries_after(f.cluster, f.job, f.job_instance_id, f.at)));
        END LOOP;
    END IF;
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER reopen AFTER INSERT OR UPDATE OR DELETE ON faults FOR EACH ROW EXECUTE FUNCTION reopen_for_fault();

CREATE OR REPLACE FUNCTION reopen_for_instance() RETURNS trigger LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    IF false IN (OLD.active, NEW.active) AND (OLD.active, OLD.finished_at) IS DISTINCT FROM (NEW.active, NEW.finished_at) THEN
        PERFORM alloclog_data.reopen(cluster, at) FROM alloclog_data.faults WHERE cluster = NEW.cluster AND job_instance_id = NEW.id;
    END IF;
    RETURN NULL;
END $$;

-- An instance is deleted only with its tries.
CREATE OR REPLACE TRIGGER reopen AFTER INSERT OR UPDATE ON instances FOR EACH ROW EXECUTE FUNCTION reopen_for_instance();

-- A node's speed turns Nomad's MHz into cores from then on, and its first speed before then too. Work on a node without
-- any is in no sum, and retention keeps the speeds that are in use.
CREATE OR REPLACE FUNCTION reopen_for_speed() RETURNS trigger LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    since timestamptz := least(OLD.observed_at, NEW.observed_at);
BEGIN
    IF coalesce(OLD.mhz_per_core, NEW.mhz_per_core) IS NOT NULL THEN
        DELETE FROM alloclog_data.tallied WHERE cluster = NEW.cluster AND stop > (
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
