-- A batch's revisions share one stored_at, which the index holds once.
CREATE INDEX revisions_by_age ON revisions (stored_at, cluster);
-- What an earlier release stored, until this one's rules have been applied to it.
CREATE INDEX revisions_outdated ON revisions (cluster, id) WHERE rules < 2;
CREATE INDEX logs_by_age ON logs (cluster, captured_at);
CREATE INDEX job_versions_by_instance ON job_versions (job_instance_id) WHERE job_instance_id IS NOT NULL;

-- Pruned objects that their scheduler may still list, so that a list does not bring a part of them back.
CREATE TABLE tombstones (
    position bigint NOT NULL,
    until timestamptz NOT NULL,
    epoch integer NOT NULL,
    -- It can never run again, so later revisions are turned away too.
    final boolean NOT NULL,
    cluster text COLLATE "C" NOT NULL,
    kind text COLLATE "C" NOT NULL,
    id text COLLATE "C" NOT NULL,
    namespace text COLLATE "C",
    PRIMARY KEY (cluster, id, kind)
);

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
