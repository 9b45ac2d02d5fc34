-- Equal for the versions of an instance that have the same spec.
ALTER TABLE job_versions ADD COLUMN spec text COLLATE "C";
CREATE INDEX job_versions_by_spec ON job_versions (job_instance_id, spec) WHERE spec IS NOT NULL;

CREATE TABLE rollouts (
    started_at timestamptz,
    finished_at timestamptz,
    version bigint NOT NULL,
    restores bigint,
    is_rollback boolean NOT NULL,
    cluster text COLLATE "C" NOT NULL,
    id text COLLATE "C" NOT NULL,
    namespace text COLLATE "C",
    job text COLLATE "C",
    job_version_id text COLLATE "C",
    previous_version_id text COLLATE "C",
    job_instance_id text COLLATE "C",
    state text,
    reason text,
    rules smallint NOT NULL,
    PRIMARY KEY (id, cluster)
);
CREATE INDEX rollouts_by_job ON rollouts (job, cluster, namespace);
CREATE INDEX rollouts_by_version ON rollouts (job_version_id);
