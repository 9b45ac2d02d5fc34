-- Tallies are kept for more topics, each by itself. Upkeep works them all out again.
DROP FUNCTION reopen_for_allocation CASCADE;
DROP FUNCTION reopen_for_holder CASCADE;
DROP FUNCTION reopen_for_run CASCADE;
DROP FUNCTION reopen_for_fault CASCADE;
DROP FUNCTION reopen_for_instance CASCADE;
DROP FUNCTION tries_after;
DROP FUNCTION reopen;
DROP FUNCTION tallied_within;
DROP FUNCTION capacity_parts;
DROP VIEW node_capacities;
DROP TABLE tallied;
TRUNCATE failure_tallies;
TRUNCATE usage_tallies;
TRUNCATE node_tallies;

CREATE TABLE tallied (
    start timestamptz NOT NULL,
    stop timestamptz NOT NULL,
    ready boolean NOT NULL DEFAULT false,
    is_empty boolean NOT NULL DEFAULT false,
    cluster text COLLATE "C" NOT NULL,
    topic text COLLATE "C" NOT NULL,
    apart text[] COLLATE "C" NOT NULL DEFAULT '{}',
    PRIMARY KEY (cluster, topic, stop)
);

ALTER TABLE usage_tallies ADD COLUMN unit text;
ALTER TABLE usage_tallies ADD COLUMN unit_hours numeric;
ALTER TABLE node_tallies ADD COLUMN unit text;
ALTER TABLE node_tallies ADD COLUMN ready boolean;

CREATE TABLE signature_tallies (
    start timestamptz,
    first_at timestamptz,
    last_at timestamptz,
    failures bigint,
    cluster text COLLATE "C",
    signature text COLLATE "C",
    namespace text COLLATE "C",
    job text COLLATE "C",
    node text COLLATE "C",
    cause text COLLATE "C",
    allocations bigint[]
);
CREATE INDEX signature_tallies_by_signature ON signature_tallies (signature, cluster, start);
CREATE INDEX signature_tallies_by_start ON signature_tallies (cluster, start);

CREATE TABLE instance_tallies (
    start timestamptz,
    finished_at timestamptz,
    took interval,
    is_workflow boolean,
    cluster text COLLATE "C",
    namespace text COLLATE "C",
    job text COLLATE "C",
    state text,
    cause text,
    id text COLLATE "C",
    version text COLLATE "C"
);
CREATE INDEX instance_tallies_by_start ON instance_tallies (cluster, start);

CREATE TABLE running_tallies (
    start timestamptz,
    steady_from timestamptz,
    cluster text COLLATE "C",
    split text COLLATE "C",
    namespace text COLLATE "C",
    name text COLLATE "C",
    unit text,
    unsteady_id text COLLATE "C",
    allocations bigint,
    cpu numeric,
    memory numeric,
    gpu numeric,
    amount numeric,
    cpu_early numeric,
    memory_early numeric,
    gpu_early numeric,
    amount_early numeric
);
CREATE INDEX running_tallies_by_start ON running_tallies (cluster, start, split);

CREATE TABLE used_tallies (
    start timestamptz,
    begins timestamptz,
    ends timestamptz,
    measured_from timestamptz,
    measured_until timestamptz,
    cpu_mean double precision,
    memory_mean double precision,
    cpu double precision,
    memory double precision,
    is_running boolean,
    is_whole boolean,
    cluster text COLLATE "C",
    namespace text COLLATE "C",
    job text COLLATE "C",
    step text COLLATE "C",
    state text,
    node text COLLATE "C",
    role text,
    labels jsonb,
    running_id text COLLATE "C"
);
CREATE INDEX used_tallies_by_run ON used_tallies (running_id) WHERE running_id IS NOT NULL;
CREATE INDEX used_tallies_by_start ON used_tallies (cluster, is_running, start);

CREATE TABLE task_tallies (
    start timestamptz,
    first_start timestamptz,
    last_start timestamptz,
    lead interval,
    lasted interval,
    runs bigint,
    oom_kills bigint,
    cpu_runs bigint,
    memory_runs bigint,
    cpu_proof bigint,
    memory_proof bigint,
    memory_peak bigint,
    grows boolean,
    is_running boolean,
    cluster text COLLATE "C",
    namespace text COLLATE "C",
    job text COLLATE "C",
    step text COLLATE "C",
    task text COLLATE "C",
    cpu_peak numeric,
    cpu_p90 numeric,
    held numeric[]
);
CREATE INDEX task_tallies_by_start ON task_tallies (cluster, is_running, start);

CREATE TABLE kill_tallies (
    start timestamptz,
    cluster text COLLATE "C",
    namespace text COLLATE "C",
    job text COLLATE "C",
    step text COLLATE "C",
    task text COLLATE "C",
    amount numeric
);
CREATE INDEX kill_tallies_by_start ON kill_tallies (cluster, start);

ALTER TABLE signature_tallies REPLICA IDENTITY FULL;
ALTER TABLE instance_tallies REPLICA IDENTITY FULL;
ALTER TABLE running_tallies REPLICA IDENTITY FULL;
ALTER TABLE used_tallies REPLICA IDENTITY FULL;
ALTER TABLE task_tallies REPLICA IDENTITY FULL;
ALTER TABLE kill_tallies REPLICA IDENTITY FULL;

DROP INDEX allocations_by_end;
CREATE INDEX allocations_by_end ON allocations (finished_at, placed_at, started_at);
CREATE INDEX allocations_that_stayed ON allocations (finished_at, queued_at) WHERE finished_at - queued_at > interval '1 hour';
CREATE INDEX allocations_by_namespace ON allocations (namespace);
CREATE INDEX allocations_by_label ON allocations USING gin (labels) WITH (gin_pending_list_limit = 512);
CREATE INDEX instances_by_label ON instances USING gin (labels) WITH (gin_pending_list_limit = 512);
CREATE INDEX runs_by_end ON runs (finished_at, started_at) WHERE started_at IS NOT NULL;
CREATE INDEX runs_killed ON runs (finished_at) WHERE cause = 'oom_killed';
