-- Counts a month's failures without visiting the table. Runs that end well never enter it.
CREATE INDEX runs_failed_by_cause ON runs (finished_at) INCLUDE (cluster, cause) WHERE is_failure;

CREATE VIEW alloclog.failure_times AS
SELECT cluster, finished_at AS at, cause FROM runs WHERE is_failure
UNION ALL
SELECT cluster, at, cause FROM faults WHERE allocation_id IS NOT NULL
UNION ALL
SELECT cluster, at, cause FROM placements;
COMMENT ON VIEW alloclog.failure_times IS 'A row of failures, with only what is quick to count over a long period.';
COMMENT ON COLUMN alloclog.failure_times.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.failure_times.at IS 'When it failed.';
COMMENT ON COLUMN alloclog.failure_times.cause IS 'The root cause, in causes.';

CREATE VIEW alloclog.node_names AS SELECT DISTINCT cluster, node_id, node FROM node_states WHERE node IS NOT NULL;
COMMENT ON VIEW alloclog.node_names IS 'A name that a node has had. The view nodes is quick for a node_id, and slow for a name.';
COMMENT ON COLUMN alloclog.node_names.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.node_names.node_id IS 'The node, in nodes.';
COMMENT ON COLUMN alloclog.node_names.node IS 'Its name.';

CREATE VIEW alloclog.instance_names AS SELECT cluster, id, namespace, job, job_kind, name, submitted_at FROM instances;
COMMENT ON VIEW alloclog.instance_names IS 'A row of job_instances without its outcome, which makes it quick to search.';
COMMENT ON COLUMN alloclog.instance_names.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.instance_names.id IS 'The instance, in job_instances.';
COMMENT ON COLUMN alloclog.instance_names.namespace IS 'Its namespace.';
COMMENT ON COLUMN alloclog.instance_names.job IS 'The job that it is an execution of.';
COMMENT ON COLUMN alloclog.instance_names.job_kind IS 'Nomad''s job type, or the top owner''s kind.';
COMMENT ON COLUMN alloclog.instance_names.name IS 'Its own name.';
COMMENT ON COLUMN alloclog.instance_names.submitted_at IS 'When it was created.';
