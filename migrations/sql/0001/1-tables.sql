-- Every key includes the cluster, so that Citus can distribute by it. The id comes first, because people look
-- things up by id alone.

-- Primary data: exported, never rebuilt.

CREATE TABLE clusters (
    cluster text COLLATE "C" PRIMARY KEY,
    scheduler text NOT NULL,
    epoch integer NOT NULL DEFAULT 0,
    lineage integer NOT NULL DEFAULT 0,
    marks text[] NOT NULL DEFAULT '{}',
    mask_keys text[] NOT NULL DEFAULT '{}'
);

CREATE TABLE revisions (
    position bigint NOT NULL,
    observed_at timestamptz NOT NULL,
    stored_at timestamptz NOT NULL DEFAULT now(),
    epoch integer NOT NULL,
    lineage integer NOT NULL,
    form smallint NOT NULL,
    live boolean NOT NULL,
    cluster text COLLATE "C" NOT NULL,
    kind text COLLATE "C" NOT NULL,
    id text COLLATE "C" NOT NULL,
    digest bytea NOT NULL,
    payload bytea NOT NULL,
    PRIMARY KEY (id, cluster, kind, epoch, position, form, digest)
);
ALTER TABLE revisions ALTER payload SET STORAGE MAIN;

CREATE TABLE rejects (
    cluster text COLLATE "C" NOT NULL,
    digest bytea NOT NULL,
    at timestamptz NOT NULL,
    error text NOT NULL,
    payload text NOT NULL,
    PRIMARY KEY (cluster, digest)
);

CREATE TABLE spans (
    cluster text COLLATE "C" NOT NULL,
    stream text COLLATE "C" NOT NULL,
    from_at timestamptz NOT NULL,
    to_at timestamptz NOT NULL,
    gap_reason text,
    PRIMARY KEY (cluster, stream, from_at)
);

CREATE TABLE logs (
    cluster text COLLATE "C" NOT NULL,
    allocation_id text COLLATE "C" NOT NULL,
    run_id text COLLATE "C" NOT NULL,
    stream text COLLATE "C" NOT NULL,
    task text NOT NULL,
    captured_at timestamptz NOT NULL,
    text text NOT NULL,
    PRIMARY KEY (allocation_id, cluster, run_id, stream)
);

-- The listeners' own state.

CREATE TABLE cursors (
    cluster text COLLATE "C" NOT NULL,
    stream text COLLATE "C" NOT NULL,
    epoch integer NOT NULL,
    until timestamptz NOT NULL,
    cursor text NOT NULL,
    PRIMARY KEY (cluster, stream)
);

CREATE TABLE leases (
    cluster text COLLATE "C" NOT NULL,
    stream text COLLATE "C" NOT NULL,
    listener text COLLATE "C" NOT NULL,
    alive_until timestamptz NOT NULL,
    optional boolean NOT NULL,
    problem text,
    spool_records bigint NOT NULL,
    spool_bytes bigint NOT NULL,
    spool_since timestamptz,
    PRIMARY KEY (cluster, stream, listener)
);

-- Derived from the revisions: `db rebuild` empties and refills these.

CREATE TABLE dossiers (
    owner_until bigint NOT NULL,
    node_until bigint NOT NULL,
    stored_at timestamptz NOT NULL DEFAULT now(),
    cluster text COLLATE "C" NOT NULL,
    subject text COLLATE "C" NOT NULL,
    owner text COLLATE "C",
    node text COLLATE "C",
    expected text COLLATE "C",
    facts bytea NOT NULL,
    PRIMARY KEY (subject, cluster)
);
CREATE INDEX dossiers_by_owner ON dossiers (owner, owner_until) WHERE owner IS NOT NULL;
CREATE INDEX dossiers_by_node ON dossiers (node, node_until) WHERE node IS NOT NULL;
CREATE INDEX dossiers_expected ON dossiers (cluster, expected) WHERE expected IS NOT NULL;

CREATE TABLE archived_facts (
    cluster text COLLATE "C" NOT NULL,
    subject text COLLATE "C" NOT NULL,
    series text COLLATE "C" NOT NULL,
    key bytea NOT NULL,
    rank bytea NOT NULL,
    value bytea NOT NULL,
    PRIMARY KEY (subject, cluster, series, key)
);

CREATE TABLE allocations (
    queued_at timestamptz,
    placed_at timestamptz,
    started_at timestamptz,
    running_at timestamptz,
    finished_at timestamptz,
    -- Taken under the cluster's lock, so it follows the order of commits.
    stored_at timestamptz NOT NULL DEFAULT statement_timestamp(),
    exit_code bigint,
    restarts bigint NOT NULL,
    end_inferred boolean NOT NULL,
    previous_by_slot boolean NOT NULL,
    retry boolean NOT NULL,
    cluster text COLLATE "C" NOT NULL,
    id text COLLATE "C" NOT NULL,
    name text COLLATE "C",
    namespace text COLLATE "C",
    job text COLLATE "C",
    job_kind text,
    job_instance_id text COLLATE "C",
    job_version_id text COLLATE "C",
    task_group text,
    slot text COLLATE "C",
    node text COLLATE "C",
    node_id text COLLATE "C",
    addresses inet[] NOT NULL,
    state text NOT NULL,
    cause text,
    message text,
    previous_id text COLLATE "C",
    preempted_by text COLLATE "C",
    labels jsonb NOT NULL,
    native jsonb,
    PRIMARY KEY (id, cluster)
);
CREATE INDEX allocations_by_time ON allocations (queued_at);
CREATE INDEX allocations_by_job ON allocations (job, queued_at);
CREATE INDEX allocations_by_instance ON allocations (job_instance_id, slot, queued_at);
CREATE INDEX allocations_by_change ON allocations (cluster, stored_at);
CREATE INDEX allocations_by_name ON allocations (name);
CREATE INDEX allocations_by_node ON allocations (node, finished_at) WHERE node IS NOT NULL;

CREATE TABLE documents (
    cluster text COLLATE "C" NOT NULL,
    id text COLLATE "C" NOT NULL,
    stub boolean NOT NULL,
    rank bytea NOT NULL,
    body text NOT NULL,
    PRIMARY KEY (id, cluster, stub)
);
DO $$ BEGIN
    IF EXISTS (SELECT FROM pg_settings WHERE name = 'default_toast_compression' AND 'lz4' = ANY (enumvals)) THEN
        ALTER TABLE documents ALTER body SET COMPRESSION lz4;
    END IF;
END $$;

CREATE TABLE runs (
    started_at timestamptz,
    finished_at timestamptz,
    resolved_at timestamptz,
    attempt bigint NOT NULL,
    exit_code bigint,
    signal bigint,
    is_failure boolean NOT NULL,
    cluster text COLLATE "C" NOT NULL,
    allocation_id text COLLATE "C" NOT NULL,
    id text COLLATE "C" NOT NULL,
    task text COLLATE "C" NOT NULL,
    role text NOT NULL,
    image text,
    state text NOT NULL,
    cause text,
    message text,
    PRIMARY KEY (allocation_id, cluster, id)
);
CREATE INDEX runs_failed ON runs (finished_at) WHERE is_failure;

CREATE TABLE faults (
    at timestamptz,
    resolved_at timestamptz,
    retried_at timestamptz,
    cluster text COLLATE "C" NOT NULL,
    id text COLLATE "C" NOT NULL,
    allocation_id text COLLATE "C",
    namespace text COLLATE "C",
    job text COLLATE "C",
    job_instance_id text COLLATE "C",
    task_group text,
    task text COLLATE "C",
    cause text NOT NULL,
    message text,
    PRIMARY KEY (id, cluster)
);
CREATE INDEX faults_by_time ON faults (at);
CREATE INDEX faults_by_allocation ON faults (allocation_id) WHERE allocation_id IS NOT NULL;
CREATE INDEX faults_by_instance ON faults (job_instance_id) WHERE job_instance_id IS NOT NULL;

CREATE TABLE instances (
    scheduled_for timestamptz,
    submitted_at timestamptz,
    finished_at timestamptz,
    active boolean,
    cluster text COLLATE "C" NOT NULL,
    id text COLLATE "C" NOT NULL,
    namespace text COLLATE "C",
    job text COLLATE "C",
    job_kind text,
    name text COLLATE "C",
    verdict text,
    cause text,
    labels jsonb NOT NULL,
    PRIMARY KEY (id, cluster)
);
CREATE INDEX instances_by_job ON instances (job, submitted_at);
CREATE INDEX instances_by_time ON instances (submitted_at);
CREATE INDEX instances_by_name ON instances (name);

CREATE TABLE job_versions (
    valid_from timestamptz,
    cluster text COLLATE "C" NOT NULL,
    id text COLLATE "C" NOT NULL,
    rank bytea NOT NULL,
    namespace text COLLATE "C",
    job text COLLATE "C",
    job_instance_id text COLLATE "C",
    version text NOT NULL,
    PRIMARY KEY (id, cluster)
);
CREATE INDEX job_versions_by_job ON job_versions (job);

CREATE TABLE sightings (
    at timestamptz NOT NULL,
    step bigint NOT NULL,
    cluster text COLLATE "C" NOT NULL,
    allocation_id text COLLATE "C" NOT NULL,
    state text,
    PRIMARY KEY (allocation_id, cluster, at, step)
);

CREATE TABLE events (
    at timestamptz,
    count bigint NOT NULL,
    of_allocation boolean NOT NULL,
    cluster text COLLATE "C" NOT NULL,
    about text COLLATE "C" NOT NULL,
    id text COLLATE "C" NOT NULL,
    rank bytea NOT NULL,
    object_kind text NOT NULL,
    object_name text COLLATE "C",
    namespace text COLLATE "C",
    job text COLLATE "C",
    task text COLLATE "C",
    node text COLLATE "C",
    type text,
    message text,
    PRIMARY KEY (about, cluster, id)
);
CREATE INDEX events_by_time ON events (at);

CREATE TABLE node_states (
    changed_at timestamptz,
    observed_at timestamptz NOT NULL,
    gone boolean NOT NULL,
    ready boolean,
    schedulable boolean,
    cluster text COLLATE "C" NOT NULL,
    node_id text COLLATE "C" NOT NULL,
    "order" bytea NOT NULL,
    rank bytea NOT NULL,
    node text COLLATE "C",
    conditions jsonb,
    taints jsonb,
    labels jsonb,
    PRIMARY KEY (node_id, cluster, "order")
);
