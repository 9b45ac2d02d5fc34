-- What was recorded, how complete it is, and the state of the listeners.

CREATE OR REPLACE VIEW alloclog.revisions AS
SELECT cluster, kind, id, position::text AS version, nullif(observed_at, 'epoch') AS observed_at, epoch::bigint,
    position, (ARRAY['stub', 'full', 'deleted', 'absent'])[form + 1] AS form,
    CASE WHEN live THEN 'live' ELSE 'imported' END AS origin
FROM revisions;

COMMENT ON VIEW alloclog.revisions IS 'A stored version of any object. alloclog export shows its payload.';
COMMENT ON COLUMN alloclog.revisions.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.revisions.kind IS 'The object''s kind, in the scheduler''s word.';
COMMENT ON COLUMN alloclog.revisions.id IS 'The object''s id; namespace/ID for a Nomad job.';
COMMENT ON COLUMN alloclog.revisions.version IS 'Nomad''s index or the resourceVersion, or 0 without one. Mesos has none, so there it is a number that only orders them.';
COMMENT ON COLUMN alloclog.revisions.observed_at IS 'When a listener first saw it; for an import, the newest time in the file so far.';
COMMENT ON COLUMN alloclog.revisions.epoch IS 'Counts the cluster''s wipes and restores. Revisions are ordered by epoch, then position.';
COMMENT ON COLUMN alloclog.revisions.position IS 'The version as a number.';
COMMENT ON COLUMN alloclog.revisions.form IS 'stub (from a list), full, deleted, or absent (a complete list lacked it).';
COMMENT ON COLUMN alloclog.revisions.origin IS 'live or imported.';

CREATE OR REPLACE VIEW alloclog.rejects AS SELECT cluster, at, error, payload FROM rejects;

COMMENT ON VIEW alloclog.rejects IS 'A record that could not be understood.';
COMMENT ON COLUMN alloclog.rejects.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.rejects.at IS 'When it was met.';
COMMENT ON COLUMN alloclog.rejects.error IS 'What is wrong with it.';
COMMENT ON COLUMN alloclog.rejects.payload IS 'The record, masked; only its length and digest if it is not JSON.';

CREATE OR REPLACE VIEW alloclog.logs AS SELECT cluster, run_id, stream, allocation_id, task, captured_at, text FROM logs;

COMMENT ON VIEW alloclog.logs IS 'The last lines of each run that failed, that a fault ended, or that was overdue.';
COMMENT ON COLUMN alloclog.logs.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.logs.run_id IS 'The run, in task_runs.';
COMMENT ON COLUMN alloclog.logs.stream IS 'stdout or stderr on Nomad and Mesos; output on Kubernetes, which merges the two.';
COMMENT ON COLUMN alloclog.logs.allocation_id IS 'The allocation, in allocations.';
COMMENT ON COLUMN alloclog.logs.task IS 'The Nomad task, the container, or the Mesos task''s name.';
COMMENT ON COLUMN alloclog.logs.captured_at IS 'When they were fetched.';
COMMENT ON COLUMN alloclog.logs.text IS 'The lines, masked.';

CREATE OR REPLACE VIEW alloclog.missing_logs AS
SELECT cluster, run_id, allocation_id, task, at, reason FROM missing_logs m
WHERE NOT EXISTS (
    SELECT FROM logs l WHERE l.cluster = m.cluster AND l.allocation_id = m.allocation_id AND l.run_id = m.run_id);

COMMENT ON VIEW alloclog.missing_logs IS 'Why a run that failed, or that a fault ended, has no row in logs.';
COMMENT ON COLUMN alloclog.missing_logs.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.missing_logs.run_id IS 'The run, in task_runs.';
COMMENT ON COLUMN alloclog.missing_logs.allocation_id IS 'The allocation, in allocations.';
COMMENT ON COLUMN alloclog.missing_logs.task IS 'The Nomad task, the container, or the Mesos task''s name.';
COMMENT ON COLUMN alloclog.missing_logs.at IS 'When the reason was found.';
COMMENT ON COLUMN alloclog.missing_logs.reason IS 'disabled, refused, unreachable, gone, superseded, node_lost or expired.';

-- Listeners that first start together begin their spans moments apart, and the earlier may never prove the space
-- between. Recording then counts from the later one's start. A span that follows a break has a reason, so is not this.
-- `db retire` ends a stream with an empty span whose reason is 'retired'. As a span, it is exported with the others.
CREATE OR REPLACE VIEW proofs AS
SELECT cluster, stream, from_at, to_at, next_at, next_reason, retired
FROM (
    SELECT cluster, stream, from_at, to_at, lead(from_at) OVER w AS next_at, lead(gap_reason) OVER w AS next_reason,
        first_value(from_at) OVER w AS began_at, retired
    FROM (
        SELECT *, lead(gap_reason = 'retired') OVER (PARTITION BY cluster, stream ORDER BY from_at) IS TRUE AS retired
        FROM spans
    ) marked
    WHERE gap_reason IS DISTINCT FROM 'retired' OR from_at < to_at
    WINDOW w AS (PARTITION BY cluster, stream ORDER BY from_at)
) s
WHERE (next_reason IS NULL AND next_at < began_at + interval '5 seconds') IS NOT TRUE;

CREATE OR REPLACE VIEW alloclog.coverage AS SELECT cluster, stream, from_at, to_at FROM proofs;

COMMENT ON VIEW alloclog.coverage IS 'A span of time for which a stream is proven complete.';
COMMENT ON COLUMN alloclog.coverage.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.coverage.stream IS 'events on Nomad and Mesos; a resource, such as pods, on Kubernetes.';
COMMENT ON COLUMN alloclog.coverage.from_at IS 'Its start, by the listener''s clock.';
COMMENT ON COLUMN alloclog.coverage.to_at IS 'Its end, which moves on while the stream is followed.';

-- Spans that touch are merged as they are stored, so every space between two is a gap.
CREATE OR REPLACE VIEW alloclog.gaps AS
SELECT s.cluster, s.stream, s.to_at AS from_at, s.next_at AS to_at,
    CASE WHEN s.next_at IS NOT NULL THEN coalesce(s.next_reason, 'nothing proves this stretch complete')
    ELSE coalesce(now.problem, 'no listener is following this stream') END AS reason
FROM proofs s
CROSS JOIN LATERAL (
    SELECT bool_or(problem IS NULL OR optional) AS followed, min(problem) AS problem
    FROM leases WHERE cluster = s.cluster AND stream = s.stream AND alive_until > now()
) now
WHERE s.next_at IS NOT NULL OR now.followed IS NOT TRUE AND NOT s.retired;

COMMENT ON VIEW alloclog.gaps IS 'A hole in coverage since recording began.';
COMMENT ON COLUMN alloclog.gaps.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.gaps.stream IS 'events on Nomad and Mesos; a resource, such as pods, on Kubernetes.';
COMMENT ON COLUMN alloclog.gaps.from_at IS 'The last moment that is proven complete.';
COMMENT ON COLUMN alloclog.gaps.to_at IS 'When coverage resumed; NULL while no listener follows the stream.';
COMMENT ON COLUMN alloclog.gaps.reason IS 'Why continuity could not be proven.';

CREATE OR REPLACE VIEW alloclog.streams AS
SELECT c.cluster, s.stream,
    CASE WHEN s.stream IS NOT NULL THEN coalesce(l.connected, false) END AS connected,
    CASE WHEN l.listeners > 0 THEN coalesce(round(extract(epoch FROM now() - l.spool_since), 1), 0) END
        AS lag_seconds,
    l.spool_records, l.spool_bytes,
    (SELECT max(to_at) FROM spans WHERE cluster = c.cluster AND stream = s.stream) AS complete_until,
    (SELECT count(*) FROM alloclog.gaps WHERE cluster = c.cluster AND stream = coalesce(s.stream, stream)) AS gaps,
    (SELECT count(*) FROM rejects WHERE cluster = c.cluster) AS rejects,
    l.listeners, c.scheduler, coalesce(l.optional, false) AS optional,
    CASE WHEN s.stream IS NOT NULL AND l.connected IS NOT TRUE
        THEN coalesce(l.problem, 'no listener is running') END AS problem
FROM clusters c
LEFT JOIN (SELECT cluster, stream FROM cursors UNION SELECT cluster, stream FROM leases) s USING (cluster)
CROSS JOIN LATERAL (
    SELECT count(*) FILTER (WHERE alive) AS listeners, bool_or(problem IS NULL AND alive) AS connected,
        bool_and(optional) AS optional, min(problem) FILTER (WHERE alive) AS problem,
        coalesce(max(spool_records) FILTER (WHERE alive), max(spool_records)) AS spool_records,
        coalesce(max(spool_bytes) FILTER (WHERE alive), max(spool_bytes)) AS spool_bytes,
        min(spool_since) FILTER (WHERE alive) AS spool_since
    FROM (SELECT *, alive_until > now() AS alive FROM leases
        WHERE cluster = c.cluster AND stream = s.stream) own
) l;

COMMENT ON VIEW alloclog.streams IS 'The present state of each stream that was ever followed, as alloclog status shows it.';
COMMENT ON COLUMN alloclog.streams.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.streams.stream IS 'NULL for a cluster that was only imported, or was retired.';
COMMENT ON COLUMN alloclog.streams.connected IS 'Whether a listener is following it now.';
COMMENT ON COLUMN alloclog.streams.lag_seconds IS 'The age of the oldest record in a live listener''s spool for the cluster.';
COMMENT ON COLUMN alloclog.streams.spool_records IS 'Records spooled for the cluster and not yet stored, as last reported.';
COMMENT ON COLUMN alloclog.streams.spool_bytes IS 'Their size.';
COMMENT ON COLUMN alloclog.streams.complete_until IS 'Up to when it is proven complete.';
COMMENT ON COLUMN alloclog.streams.gaps IS 'Its gaps, an open one included; in a row without a stream, all of the cluster''s.';
COMMENT ON COLUMN alloclog.streams.rejects IS 'The cluster''s rejects.';
COMMENT ON COLUMN alloclog.streams.listeners IS 'How many live listeners follow it or try to.';
COMMENT ON COLUMN alloclog.streams.scheduler IS 'nomad, kubernetes or mesos.';
COMMENT ON COLUMN alloclog.streams.optional IS 'Many clusters lack it, so its absence is no ill health.';
COMMENT ON COLUMN alloclog.streams.problem IS 'Why it is not connected.';

CREATE OR REPLACE VIEW alloclog.upgrades AS SELECT cluster, started_at, stage, done, total FROM upgrades;

COMMENT ON VIEW alloclog.upgrades IS 'A cluster whose old history is still getting this release''s masks and rules, or the operator''s changed rules.';
COMMENT ON COLUMN alloclog.upgrades.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.upgrades.started_at IS 'When the upgrade began.';
COMMENT ON COLUMN alloclog.upgrades.stage IS 'In this order: revisions, verdicts, leftovers, rejects, excerpts, logs. Or key, while the logs wait for a process that has the cluster''s mask key.';
COMMENT ON COLUMN alloclog.upgrades.done IS 'How many rows this stage has handled.';
COMMENT ON COLUMN alloclog.upgrades.total IS 'How many it had before it when it began; NULL if they were not counted.';

CREATE OR REPLACE VIEW alloclog.webhooks AS
SELECT cluster, (SELECT count(*) FROM outbox o WHERE o.cluster = w.cluster AND failure_id <> '') AS waiting,
    failing_since, problem
FROM webhooks w WHERE alive_until > now();

COMMENT ON VIEW alloclog.webhooks IS 'The state of the webhook, for each cluster whose listeners have one.';
COMMENT ON COLUMN alloclog.webhooks.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.webhooks.waiting IS 'Failures that have yet to be sent.';
COMMENT ON COLUMN alloclog.webhooks.failing_since IS 'Since when every delivery has failed; NULL if the last one succeeded.';
COMMENT ON COLUMN alloclog.webhooks.problem IS 'Why the last delivery failed.';
