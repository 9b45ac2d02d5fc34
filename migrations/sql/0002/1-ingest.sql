-- A payload of format 2 names its dictionary by digest. One is never changed, and the newest is the one in use.
CREATE TABLE dictionaries (
    created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    cluster text COLLATE "C" NOT NULL,
    digest bytea NOT NULL,
    content bytea NOT NULL,
    PRIMARY KEY (cluster, digest)
);

-- Which release's rules have been applied to a revision. One that knows nothing of this column leaves the default.
ALTER TABLE revisions ADD COLUMN rules smallint NOT NULL DEFAULT 1;

-- Out of line, each new version of a document would leave its old one behind until the next vacuum.
ALTER TABLE documents ALTER body SET STORAGE MAIN;

-- Each revision replaces a row of these. By default, a fifth of a table may be dead before vacuum frees it.
ALTER TABLE documents SET (autovacuum_vacuum_scale_factor = 0.03);
ALTER TABLE dossiers SET (autovacuum_vacuum_scale_factor = 0.03);
ALTER TABLE allocations SET (autovacuum_vacuum_scale_factor = 0.03);

CREATE INDEX allocations_by_end ON allocations (finished_at);
-- For what is rare. Work that goes well enters neither.
CREATE INDEX allocations_by_cause ON allocations (cause, queued_at) WHERE cause IS NOT NULL;
CREATE INDEX allocations_by_state ON allocations (state, queued_at) WHERE state IN ('failed', 'lost', 'unknown');

-- A third of an allocation's revisions change nothing in its row but these two, so the document gives them if it can.
CREATE OR REPLACE VIEW alloclog.nomad_allocations AS
SELECT a.cluster, a.id, a.name, a.namespace, a.native ->> 'job_id' AS job_id, a.native ->> 'eval_id' AS eval_id,
    a.node_id, a.node AS node_name, a.task_group, a.native ->> 'client_status' AS client_status,
    d.document ->> 'ClientDescription' AS client_description, a.native ->> 'desired_status' AS desired_status,
    (a.native ->> 'create_index')::bigint AS create_index,
    CASE WHEN d.document ->> 'ModifyIndex' ~ '^[0-9]{1,18}$' THEN (d.document ->> 'ModifyIndex')::bigint
        ELSE (a.native ->> 'modify_index')::bigint END AS modify_index,
    (a.native ->> 'alloc_modify_index')::bigint AS alloc_modify_index, a.queued_at AS create_time,
    'epoch'::timestamptz + interval '1 microsecond' * CASE WHEN d.document ->> 'ModifyTime' ~ '^[1-6][0-9]{18}$'
        THEN left(d.document ->> 'ModifyTime', -3)::bigint ELSE (a.native ->> 'modify_time')::bigint END AS modify_time,
    a.previous_id AS previous_allocation,
    nullif(d.document -> 'AllocatedResources', 'null') AS allocated_resources,
    nullif(d.document -> 'Resources', 'null') AS resources,
    nullif(d.document -> 'SharedResources', 'null') AS shared_resources,
    nullif(d.document -> 'TaskResources', 'null') AS task_resources,
    nullif(d.document -> 'TaskStates', 'null') AS task_states,
    nullif(d.document -> 'Metrics', 'null') AS metrics,
    nullif(d.document -> 'NetworkStatus', 'null') AS network_status,
    nullif(d.document -> 'RescheduleTracker', 'null') AS reschedule_tracker,
    d.document ->> 'DesiredDescription' AS desired_description
FROM allocations a
CROSS JOIN LATERAL (SELECT document FROM alloclog.allocations v WHERE v.cluster = a.cluster AND v.id = a.id OFFSET 0) d
WHERE a.cluster IN (SELECT cluster FROM clusters WHERE scheduler = 'nomad');
