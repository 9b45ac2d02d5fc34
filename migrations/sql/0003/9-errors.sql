-- What each run's log says went wrong. It is made from the run's tails, and is primary data once they are gone.
CREATE TABLE excerpts (
    stored_at timestamptz NOT NULL DEFAULT now(),
    is_real boolean NOT NULL,
    cluster text COLLATE "C" NOT NULL,
    allocation_id text COLLATE "C" NOT NULL,
    run_id text COLLATE "C" NOT NULL,
    signature text COLLATE "C",
    error text,
    text text,
    PRIMARY KEY (allocation_id, cluster, run_id)
);
CREATE INDEX excerpts_by_age ON excerpts (cluster, stored_at) WHERE text IS NOT NULL;

CREATE TABLE signed_failures (
    at timestamptz,
    is_failure boolean NOT NULL,
    is_final boolean NOT NULL,
    rules smallint NOT NULL DEFAULT 2,
    cluster text COLLATE "C" NOT NULL,
    signature text COLLATE "C" NOT NULL,
    allocation_id text COLLATE "C",
    namespace text COLLATE "C",
    job text COLLATE "C",
    node text COLLATE "C",
    cause text COLLATE "C" NOT NULL,
    id text COLLATE "C" NOT NULL,
    run_id text COLLATE "C",
    own_signature text COLLATE "C" NOT NULL,
    error text,
    PRIMARY KEY (id, cluster)
);
CREATE INDEX signed_failures_by_digest ON signed_failures ((left(md5(id), 12) COLLATE "C"));
CREATE INDEX signed_failures_by_run ON signed_failures (allocation_id, run_id);
CREATE INDEX signed_failures_by_signature ON signed_failures (signature, cluster, at) WHERE is_failure;
CREATE INDEX signed_failures_by_time ON signed_failures (at) WHERE is_failure AND signature <> '';

ALTER TABLE retention ADD COLUMN excerpts interval;
CREATE INDEX job_versions_of_parents ON job_versions (job, valid_from) WHERE job_instance_id IS NULL;
