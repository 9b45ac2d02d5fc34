-- Primary data: a summary of each measured run's samples.
CREATE TABLE measurements (
    first_at timestamptz NOT NULL,
    last_at timestamptz NOT NULL,
    memory_peak bigint NOT NULL,
    memory_last bigint NOT NULL,
    memory_mean bigint NOT NULL,
    cpu_peak double precision,
    cpu_mean real,
    cpu_p90 real,
    taken integer NOT NULL,
    samples integer NOT NULL,
    cluster text COLLATE "C" NOT NULL,
    allocation_id text COLLATE "C" NOT NULL,
    run_id text COLLATE "C" NOT NULL,
    memory_kind text NOT NULL,
    memory_trend text,
    peaks integer[] NOT NULL,
    drawn bigint[] NOT NULL,
    PRIMARY KEY (allocation_id, cluster, run_id)
) WITH (autovacuum_vacuum_scale_factor = 0.03);

ALTER TABLE runs ADD COLUMN memory_peak bigint;
