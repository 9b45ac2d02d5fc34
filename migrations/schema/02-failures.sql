-- Failures: failed runs, faults that no run shows, and failed tries to place work.

-- A try to place is over when the scheduler says so, when a retry gets an allocation, or with its instance.
CREATE OR REPLACE VIEW tries AS
SELECT f.cluster, f.id, f.at, f.namespace, f.job, f.job_instance_id, f.task_group, f.cause, f.message,
    coalesce(
        f.resolved_at,
        (SELECT min(a.queued_at) FROM allocations a WHERE a.cluster = f.cluster
            AND a.job_instance_id = f.job_instance_id AND a.queued_at >= f.retried_at),
        (SELECT greatest(i.finished_at, f.at) FROM instances i
            WHERE i.cluster = f.cluster AND i.id = f.job_instance_id AND NOT i.active)
    ) AS resolved_at,
    f.allocation_id IS NULL AS is_try, coalesce(f.job_instance_id, '') AS series, coalesce(f.at, 'infinity') AS turn
FROM faults f;

-- Nomad may try anew whenever capacity changes: tries that follow each other without a pause are one failure, named by
-- the first. Each try looks at its own neighbours, since a window over all would keep a condition on time from the index.
CREATE OR REPLACE VIEW episodes AS
SELECT cluster, id, at, namespace, job, job_instance_id, task_group, cause, is_try, is_first,
    (SELECT message FROM tries WHERE cluster = e.cluster AND id = e.last_id) AS message,
    (SELECT resolved_at FROM tries WHERE cluster = e.cluster AND id = e.last_id) AS resolved_at,
    resolved_at AS own_resolved_at, message AS own_message
FROM (
    SELECT f.*,
        coalesce((
            SELECT (f.at > t.resolved_at + interval '2 seconds') IS TRUE FROM tries t
            WHERE t.is_try AND (t.cluster, t.job, t.series) = (f.cluster, f.job, f.series) AND t.turn <= f.turn
                AND (t.namespace, t.task_group, t.cause) IS NOT DISTINCT FROM (f.namespace, f.task_group, f.cause)
                AND (t.turn < f.turn OR t.id < f.id)
            ORDER BY t.turn DESC, t.id DESC LIMIT 1), true) AS is_first,
        coalesce((
            SELECT id FROM (
                SELECT t.id, t.turn, t.resolved_at, lead(t.turn) OVER (PARTITION BY t.cluster ORDER BY t.turn, t.id) AS next
                FROM tries t
                WHERE t.is_try AND (t.cluster, t.job, t.series) = (f.cluster, f.job, f.series) AND t.turn >= f.turn
                    AND (t.namespace, t.task_group, t.cause) IS NOT DISTINCT FROM (f.namespace, f.task_group, f.cause)
                    AND (t.turn > f.turn OR t.id >= f.id)) later
            WHERE next IS NULL OR nullif(next, 'infinity') > resolved_at + interval '2 seconds'
            ORDER BY turn, id LIMIT 1), f.id) AS last_id
    FROM tries f
) e;

CREATE OR REPLACE VIEW placements AS
SELECT cluster, id, at, namespace, job, job_instance_id, task_group, cause, message, resolved_at
FROM episodes WHERE is_try AND is_first;

-- A failure's error, and the one that the scheduler stated. A real error in the log has a signature.
CREATE OR REPLACE VIEW error_choices AS
SELECT cluster, id, at, signature, cause, namespace, job, node, allocation_id, run_id, is_failure,
    left(coalesce((
        SELECT e.error FROM excerpts e
        WHERE e.cluster = s.cluster AND e.allocation_id = s.allocation_id AND e.run_id = s.run_id
            AND NOT s.is_final AND (e.signature IS NOT NULL OR s.error IS NULL)), s.error), 500) AS error,
    left(s.error, 500) AS stated_error
FROM signed_failures s;

-- For a function that runs with its owner's rights: whether its caller may read what came from a log.
CREATE OR REPLACE FUNCTION caller_reads_logs() RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT has_table_privilege(coalesce(nullif(current_setting('role'), 'none'), session_user), 'alloclog.logs', 'SELECT')
$$;

-- For such a function: the error that its caller may see, as an expression over a row `w` of signed_failures. It is the
-- choice of error_choices, but names the cluster $1, so that Citus can run it in any query.
CREATE OR REPLACE FUNCTION visible_error() RETURNS text LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN alloclog_data.caller_reads_logs() THEN $expression$
        left(coalesce((
            SELECT e.error FROM alloclog_data.excerpts e
            WHERE e.cluster = $1 AND e.allocation_id = w.allocation_id AND e.run_id = w.run_id
                AND NOT w.is_final AND (e.signature IS NOT NULL OR w.error IS NULL)), w.error), 500)
    $expression$ ELSE 'left(w.error, 500)' END
$$;

-- Whoever may not read the view `logs` gets only what the scheduler said.
CREATE OR REPLACE VIEW failure_errors AS
SELECT cluster, id, at, signature, cause, namespace, job, node, allocation_id, is_failure,
    CASE WHEN has_table_privilege('alloclog.logs', 'SELECT') THEN error ELSE stated_error END AS error,
    (SELECT e.text FROM excerpts e
        WHERE e.cluster = s.cluster AND e.allocation_id = s.allocation_id AND e.run_id = s.run_id
            AND has_table_privilege('alloclog.logs', 'SELECT')) AS excerpt
FROM error_choices s;

-- PostgreSQL reads a union in the order of an index, or joins it by one, only if no part has a join or a WHERE. So what
-- failed and whose it was are two such unions, and a query can start from either: by time, or by job or node.
CREATE OR REPLACE VIEW bare_failures AS
SELECT f.cluster, f.id, f.kind, f.at, f.resolved_at, o.namespace, o.job, o.job_instance_id, f.allocation_id, f.run_id,
    f.task, o.node, f.cause, (SELECT c.blame FROM alloclog.causes c WHERE c.cause = f.cause) AS blame, f.exit_code,
    f.message
FROM (
    SELECT cluster, id, 'run' AS kind, finished_at AS at, resolved_at, allocation_id, id AS run_id, task, cause,
        exit_code, message, is_failure, allocation_id AS owner, 'placed' AS owner_kind
    FROM runs
    UNION ALL
    SELECT cluster, id, 'allocation', at, resolved_at, allocation_id, NULL::text COLLATE "C", task, cause, NULL::bigint,
        message, allocation_id IS NOT NULL, allocation_id,
        CASE WHEN cause = 'unschedulable' THEN 'unplaced' ELSE 'placed' END
    FROM faults
    UNION ALL
    SELECT cluster, id, 'placement', at, resolved_at, NULL::text COLLATE "C", NULL::text COLLATE "C",
        NULL::text COLLATE "C", cause, NULL::bigint, message, is_try AND is_first, id, 'try'
    FROM episodes
) f JOIN (
    SELECT cluster, id, 'placed' AS kind, namespace, job, job_instance_id, node, true AS is_owner FROM allocations
    UNION ALL
    SELECT cluster, id, 'unplaced', namespace, job, job_instance_id, NULL::text COLLATE "C", true FROM allocations
    UNION ALL
    SELECT cluster, id, 'try', namespace, job, job_instance_id, NULL::text COLLATE "C", allocation_id IS NULL FROM faults
) o ON o.cluster = f.cluster AND o.id = f.owner AND o.kind = f.owner_kind
WHERE f.is_failure AND o.is_owner;

CREATE OR REPLACE VIEW alloclog.failures AS
SELECT f.*,
    (SELECT s.error FROM failure_errors s WHERE s.cluster = f.cluster AND s.id = f.id) AS error,
    (SELECT s.excerpt FROM failure_errors s WHERE s.cluster = f.cluster AND s.id = f.id) AS excerpt,
    -- Until an upgrade has signed an old failure, it has its job's own signature.
    coalesce(
        (SELECT s.signature FROM signed_failures s WHERE s.cluster = f.cluster AND s.id = f.id),
        left(encode(sha256(convert_to(
            concat_ws(E'\n', f.namespace, f.job, (
                SELECT a.step FROM allocations a WHERE a.cluster = f.cluster AND a.id = f.allocation_id), f.task, f.cause), 'UTF8')), 'hex'), 16)) AS signature,
    coalesce(
        (SELECT a.labels FROM allocations a WHERE a.cluster = f.cluster AND a.id = f.allocation_id),
        (SELECT i.labels FROM instances i WHERE i.cluster = f.cluster AND i.id = f.job_instance_id), '{}') AS labels
FROM bare_failures f;

COMMENT ON VIEW alloclog.failures IS 'A fault, once: a failed run, an allocation ended or held up by something that no run shows, or a placement that failed.';
COMMENT ON COLUMN alloclog.failures.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.failures.id IS 'Stays the same when more evidence arrives.';
COMMENT ON COLUMN alloclog.failures.kind IS 'run, allocation or placement. A placement is a failure without an allocation, which includes a failed Job whose pods were never recorded.';
COMMENT ON COLUMN alloclog.failures.at IS 'When it happened or began.';
COMMENT ON COLUMN alloclog.failures.resolved_at IS 'When it stopped holding the work up, by a new attempt or by the end of the work; NULL while it still does.';
COMMENT ON COLUMN alloclog.failures.namespace IS 'The scheduler''s namespace.';
COMMENT ON COLUMN alloclog.failures.job IS 'What its owner calls the job: a dispatch or periodic launch goes by its parent, a pod by its workflow or its top owner, a Mesos task by its name or its group''s.';
COMMENT ON COLUMN alloclog.failures.job_instance_id IS 'The job instance, in job_instances.';
COMMENT ON COLUMN alloclog.failures.allocation_id IS 'The allocation; NULL for a placement.';
COMMENT ON COLUMN alloclog.failures.run_id IS 'The run that shows it, in task_runs.';
COMMENT ON COLUMN alloclog.failures.task IS 'The Nomad task, the container, or the Mesos task''s name.';
COMMENT ON COLUMN alloclog.failures.node IS 'The node''s name.';
COMMENT ON COLUMN alloclog.failures.cause IS 'The root cause, one of causes.';
COMMENT ON COLUMN alloclog.failures.blame IS 'Whose fault the cause is: workload, setup, platform, operator, none or unknown.';
COMMENT ON COLUMN alloclog.failures.exit_code IS 'The run''s exit code.';
COMMENT ON COLUMN alloclog.failures.message IS 'The evidence for the cause, in the scheduler''s words where it has any.';
COMMENT ON COLUMN alloclog.failures.error IS 'The one line that best says what went wrong, from the run''s log or the message; NULL if nothing says more than the exit code.';
COMMENT ON COLUMN alloclog.failures.excerpt IS 'At most five lines of the log that explain it; NULL without a log, and for a role that may not read logs.';
COMMENT ON COLUMN alloclog.failures.signature IS 'Equal for the same fault in any attempt, job or cluster. Without a real error line, it is the job''s own.';
COMMENT ON COLUMN alloclog.failures.labels IS 'The allocation''s, or else the instance''s.';

CREATE OR REPLACE VIEW alloclog.placement_tries AS
SELECT cluster, id, job_instance_id, at, own_resolved_at AS resolved_at, namespace, job, is_first, cause,
    task_group, own_message AS message
FROM episodes WHERE is_try;

COMMENT ON VIEW alloclog.placement_tries IS 'A try to place work that failed. Tries without a pause between them are one row of failures, with the id of the first.';
COMMENT ON COLUMN alloclog.placement_tries.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.placement_tries.id IS 'The id of the try.';
COMMENT ON COLUMN alloclog.placement_tries.job_instance_id IS 'The instance, in job_instances, if it was seen.';
COMMENT ON COLUMN alloclog.placement_tries.at IS 'When it failed.';
COMMENT ON COLUMN alloclog.placement_tries.resolved_at IS 'When this try was over; null while it lasts.';
COMMENT ON COLUMN alloclog.placement_tries.namespace IS 'The namespace of the work.';
COMMENT ON COLUMN alloclog.placement_tries.job IS 'The job of the work.';
COMMENT ON COLUMN alloclog.placement_tries.is_first IS 'Whether it begins a row of failures, which then has its id.';
COMMENT ON COLUMN alloclog.placement_tries.cause IS 'Why it failed, in causes.';
COMMENT ON COLUMN alloclog.placement_tries.task_group IS 'The task group that it tried to place.';
COMMENT ON COLUMN alloclog.placement_tries.message IS 'What the scheduler said.';

CREATE OR REPLACE VIEW alloclog.failure_times AS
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

-- The same rows as `failures`, from one narrow table. A try to place counts only if it begins a row of `failures`.
CREATE OR REPLACE VIEW alloclog.failure_signatures AS
SELECT cluster, id, at, signature, cause, namespace, job, node, allocation_id, error
FROM failure_errors s
WHERE is_failure AND signature <> '' AND (allocation_id IS NOT NULL
    OR (SELECT e.is_first FROM episodes e WHERE e.cluster = s.cluster AND e.id = s.id));

COMMENT ON VIEW alloclog.failure_signatures IS 'A row of failures, with only what is quick to find by its signature.';
COMMENT ON COLUMN alloclog.failure_signatures.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.failure_signatures.id IS 'The failure, in failures.';
COMMENT ON COLUMN alloclog.failure_signatures.at IS 'When it failed.';
COMMENT ON COLUMN alloclog.failure_signatures.signature IS 'Equal for the same fault in any attempt, job or cluster.';
COMMENT ON COLUMN alloclog.failure_signatures.cause IS 'The root cause, in causes.';
COMMENT ON COLUMN alloclog.failure_signatures.namespace IS 'The namespace of the work.';
COMMENT ON COLUMN alloclog.failure_signatures.job IS 'The job of the work.';
COMMENT ON COLUMN alloclog.failure_signatures.node IS 'Where it failed; NULL for work that had no node then.';
COMMENT ON COLUMN alloclog.failure_signatures.allocation_id IS 'The allocation; NULL for a placement.';
COMMENT ON COLUMN alloclog.failure_signatures.error IS 'The one line that best says what went wrong.';

-- A query for the rows of failure_signatures of the cluster $1, without their errors. It is true only within the parts,
-- and for these signatures. Unlike the view it reads one table, so it is quick to plan and Citus can run it in any query.
CREATE OR REPLACE FUNCTION signed_within(home text, parts tstzmultirange, signatures text[]) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    part tstzrange;
    tries text[];
    firsts text[];
    repeats text[] := '{}';
BEGIN
    FOR part IN SELECT unnest(parts) LOOP
        EXECUTE $query$
            SELECT array_agg(id) FROM alloclog_data.signed_failures
            WHERE cluster = $1 AND is_failure AND signature <> '' AND allocation_id IS NULL AND at BETWEEN $2 AND $3
                AND ($4 IS NULL OR signature = ANY ($4))
        $query$ INTO tries USING home, lower(part), upper(part), signatures;
        CONTINUE WHEN tries IS NULL;
        EXECUTE 'SELECT array_agg(id) FROM alloclog_data.episodes WHERE cluster = $1 AND id = ANY ($2) AND is_first'
        INTO firsts USING home, tries;
        repeats := repeats || ARRAY(SELECT unnest(tries) EXCEPT SELECT unnest(firsts));
    END LOOP;
    RETURN format($query$
        SELECT * FROM alloclog_data.signed_failures WHERE cluster = $1 AND is_failure AND signature <> '' AND id <> ALL (%L::text[])
    $query$, repeats);
END $$;
