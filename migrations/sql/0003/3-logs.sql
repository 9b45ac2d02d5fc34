-- Retention counts a tail's age from stored_at, so the tails that exist now start theirs at this upgrade.
ALTER TABLE logs ADD COLUMN stored_at timestamptz NOT NULL DEFAULT now();
-- The run had not ended when its log was read. A capture from after its end replaces this one.
ALTER TABLE logs ADD COLUMN running boolean NOT NULL DEFAULT false;
DROP INDEX logs_by_age;
CREATE INDEX logs_by_age ON logs (cluster, stored_at);

-- Primary data. A row stays if a tail comes after all, and the view hides it, so the order of arrival doesn't matter.
CREATE TABLE missing_logs (
    at timestamptz NOT NULL,
    running boolean NOT NULL,
    cluster text COLLATE "C" NOT NULL,
    allocation_id text COLLATE "C" NOT NULL,
    run_id text COLLATE "C" NOT NULL,
    task text NOT NULL,
    reason text COLLATE "C" NOT NULL,
    PRIMARY KEY (allocation_id, cluster, run_id)
);

-- The listeners' own state: runs whose logs have yet to be fetched. A row commits with the failure that calls for it.
CREATE TABLE owed_logs (
    since timestamptz NOT NULL DEFAULT now(),
    due_at timestamptz NOT NULL DEFAULT now(),
    tries integer NOT NULL DEFAULT 0,
    running boolean NOT NULL,
    cluster text COLLATE "C" NOT NULL,
    allocation_id text COLLATE "C" NOT NULL,
    run_id text COLLATE "C" NOT NULL,
    PRIMARY KEY (allocation_id, cluster, run_id)
);
CREATE INDEX owed_logs_by_time ON owed_logs (cluster, due_at);

-- Earlier releases kept their queue in memory, and lost it when they were stopped for this upgrade.
INSERT INTO owed_logs (cluster, allocation_id, run_id, running)
SELECT cluster, allocation_id, id, false FROM runs r
WHERE is_failure AND started_at IS NOT NULL AND finished_at > now() - interval '1 hour'
    AND EXISTS (SELECT FROM cursors c WHERE c.cluster = r.cluster)
    AND NOT EXISTS (SELECT FROM logs l WHERE l.cluster = r.cluster AND l.allocation_id = r.allocation_id AND l.run_id = r.id);
