CREATE TABLE spells (
    from_at timestamptz NOT NULL,
    to_at timestamptz,
    grace bigint NOT NULL,
    cluster text COLLATE "C" NOT NULL,
    allocation_id text COLLATE "C" NOT NULL,
    id text COLLATE "C" NOT NULL,
    kind text NOT NULL,
    message text,
    rules smallint NOT NULL,
    PRIMARY KEY (allocation_id, cluster, id)
);
CREATE INDEX spells_of_waiting ON spells (coalesce(to_at, 'infinity')) WHERE kind <> 'ready';

CREATE INDEX allocations_that_succeeded ON allocations (job, coalesce(step, ''), finished_at) WHERE state = 'succeeded';

CREATE TABLE announced (
    seen_at timestamptz NOT NULL,
    cluster text COLLATE "C" NOT NULL,
    topic text COLLATE "C" NOT NULL,
    PRIMARY KEY (cluster, topic)
);

CREATE INDEX allocations_awaited ON allocations ((CASE WHEN job_kind = ANY (
    '{service, system, Deployment, ReplicaSet, ReplicationController, StatefulSet, DaemonSet, EphemeralRunner}'::text[])
    THEN coalesce(started_at, 'infinity') ELSE 'infinity' END)) WHERE finished_at IS NULL;
