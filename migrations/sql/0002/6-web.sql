-- Counts a month's failures without visiting the table. Runs that end well never enter it.
CREATE INDEX runs_failed_by_cause ON runs (finished_at) INCLUDE (cluster, cause) WHERE is_failure;

CREATE VIEW alloclog.failure_times AS
SELECT r.cluster, r.finished_at AS at, r.cause, a.namespace, a.job, a.node
-- A left join is left out where none of its columns is asked for.
FROM runs r LEFT JOIN allocations a ON a.cluster = r.cluster AND a.id = r.allocation_id WHERE r.is_failure
UNION ALL
SELECT f.cluster, f.at, f.cause, a.namespace, a.job, CASE WHEN f.cause <> 'unschedulable' THEN a.node END
FROM faults f LEFT JOIN allocations a ON a.cluster = f.cluster AND a.id = f.allocation_id WHERE f.allocation_id IS NOT NULL
UNION ALL
SELECT cluster, at, cause, namespace, job, NULL FROM placements;
COMMENT ON VIEW alloclog.failure_times IS 'A row of failures, with only what is quick to count over a long period.';
COMMENT ON COLUMN alloclog.failure_times.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.failure_times.at IS 'When it failed.';
COMMENT ON COLUMN alloclog.failure_times.cause IS 'The root cause, in causes.';
COMMENT ON COLUMN alloclog.failure_times.namespace IS 'The namespace of the work.';
COMMENT ON COLUMN alloclog.failure_times.job IS 'The job of the work.';
COMMENT ON COLUMN alloclog.failure_times.node IS 'Where it failed; null for work that had no node then.';

CREATE VIEW alloclog.node_names AS SELECT DISTINCT cluster, node_id, node FROM node_states WHERE node IS NOT NULL;
COMMENT ON VIEW alloclog.node_names IS 'A name that a node has had. The view nodes is quick for a node_id, and slow for a name.';
COMMENT ON COLUMN alloclog.node_names.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.node_names.node_id IS 'The node, in nodes.';
COMMENT ON COLUMN alloclog.node_names.node IS 'Its name.';

-- Tell whether a job's name is in use in more than one place, without reading all its rows.
CREATE INDEX instances_by_place ON instances (job, cluster, namespace);
CREATE INDEX job_versions_by_place ON job_versions (job, cluster, namespace);

CREATE VIEW alloclog.instance_names AS SELECT cluster, id, namespace, job, job_kind, name, submitted_at FROM instances;
COMMENT ON VIEW alloclog.instance_names IS 'A row of job_instances without its outcome, which makes it quick to search.';
COMMENT ON COLUMN alloclog.instance_names.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.instance_names.id IS 'The instance, in job_instances.';
COMMENT ON COLUMN alloclog.instance_names.namespace IS 'Its namespace.';
COMMENT ON COLUMN alloclog.instance_names.job IS 'The job that it is an execution of.';
COMMENT ON COLUMN alloclog.instance_names.job_kind IS 'Nomad''s job type, or the top owner''s kind.';
COMMENT ON COLUMN alloclog.instance_names.name IS 'Its own name.';
COMMENT ON COLUMN alloclog.instance_names.submitted_at IS 'When it was created.';
