-- Attempts to bring a job to a version.

-- What rests on other tables is a subquery, so that a condition on the times or the state reads few of them.
CREATE OR REPLACE VIEW alloclog.rollouts AS
SELECT cluster, id, namespace, job,
    (SELECT v.id FROM job_versions v WHERE v.cluster = r.cluster AND v.id = r.job_version_id) AS job_version_id,
    (SELECT v.id FROM job_versions v WHERE v.cluster = r.cluster AND v.id = r.previous_version_id) AS previous_version_id,
    coalesce(started_at, (
        SELECT v.valid_from FROM job_versions v WHERE NOT r.is_rollback AND v.cluster = r.cluster AND v.id = r.job_version_id
    )) AS started_at,
    CASE WHEN ended_by = 'requested' THEN greatest(started_at, (
        SELECT i.finished_at FROM instances i WHERE i.cluster = r.cluster AND i.id = r.job_instance_id))
    ELSE finished_at END AS finished_at,
    CASE WHEN ended_by IS NULL THEN state WHEN ended_by = 'requested' THEN 'cancelled' END AS state,
    CASE WHEN ended_by IS NULL THEN reason WHEN ended_by = 'requested' THEN 'the job was stopped' END AS reason,
    is_rollback OR same_version IS NOT NULL AS is_rollback,
    version::text AS version, coalesce(restores, same_version)::text AS restored_version
FROM (
    SELECT *,
        -- Nomad removes the deployment of a job that is purged, and sends no event for it.
        CASE WHEN state = 'running' THEN (
            SELECT coalesce(i.cause, '') FROM instances i
            WHERE i.cluster = r.cluster AND i.id = r.job_instance_id AND NOT i.active) END AS ended_by,
        -- Nomad doesn't mark a revert. It is a version that leaves the spec before it for that of an earlier one.
        (SELECT max(e.version::bigint) FROM job_versions v
            JOIN job_versions p ON p.cluster = v.cluster AND p.id = r.previous_version_id AND p.spec <> v.spec
            JOIN job_versions e ON e.cluster = v.cluster AND e.job_instance_id = v.job_instance_id AND e.spec = v.spec
            WHERE v.cluster = r.cluster AND v.id = r.job_version_id
                AND CASE WHEN e.spec IS NOT NULL THEN e.version::bigint END < r.version) AS same_version
    FROM rollouts r
) r;

COMMENT ON VIEW alloclog.rollouts IS 'An attempt to bring a job to a version: a Nomad deployment, or a revision of a Deployment, StatefulSet or DaemonSet.';
COMMENT ON COLUMN alloclog.rollouts.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.rollouts.id IS 'The deployment''s id on Nomad; the workload''s uid and the revision''s number on Kubernetes.';
COMMENT ON COLUMN alloclog.rollouts.namespace IS 'The scheduler''s namespace.';
COMMENT ON COLUMN alloclog.rollouts.job IS 'The job, as in allocations.';
COMMENT ON COLUMN alloclog.rollouts.job_version_id IS 'The version that it brings, in job_versions; NULL if that was not recorded.';
COMMENT ON COLUMN alloclog.rollouts.previous_version_id IS 'The version just before that one; NULL for the first, or if it was not recorded.';
COMMENT ON COLUMN alloclog.rollouts.started_at IS 'When it began; NULL for a rollback from before the recording.';
COMMENT ON COLUMN alloclog.rollouts.finished_at IS 'When it ended; NULL while it runs, and if the recording does not date its end.';
COMMENT ON COLUMN alloclog.rollouts.state IS 'running, succeeded, failed or cancelled; NULL if the recording does not show how it went.';
COMMENT ON COLUMN alloclog.rollouts.reason IS 'Why it failed or was cancelled, or how far it is.';
COMMENT ON COLUMN alloclog.rollouts.is_rollback IS 'Its version is a new one with the spec of an earlier one.';
COMMENT ON COLUMN alloclog.rollouts.version IS 'The number of the version that it brings, as the scheduler shows it.';
COMMENT ON COLUMN alloclog.rollouts.restored_version IS 'For a rollback, the number of the version whose spec it brings back, if that is known.';

CREATE OR REPLACE FUNCTION alloclog.rollouts_during(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, namespaces text[] DEFAULT NULL
) RETURNS SETOF alloclog.rollouts LANGUAGE sql STABLE AS $$
    SELECT * FROM alloclog.rollouts r
    -- A rollback that nothing dates came after the version before it.
    WHERE (since IS NULL OR r.state = 'running' OR since <= coalesce(r.finished_at, r.started_at, (
            SELECT v.valid_from FROM alloclog.job_versions v WHERE v.cluster = r.cluster AND v.id = r.previous_version_id)))
        AND (until IS NULL OR coalesce(r.started_at, r.finished_at, '-infinity') < until)
        AND (namespaces IS NULL OR r.namespace = ANY (namespaces))
$$;

COMMENT ON FUNCTION alloclog.rollouts_during IS 'The rollouts that were under way at some time in the period.';
