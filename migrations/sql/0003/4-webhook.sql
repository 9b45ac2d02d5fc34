-- Both are NULL while the receiver takes its messages.
ALTER TABLE webhooks ADD COLUMN problem text;
ALTER TABLE webhooks ADD COLUMN failing_since timestamptz;

CREATE VIEW alloclog.webhooks AS
SELECT cluster, (SELECT count(*) FROM outbox o WHERE o.cluster = w.cluster AND failure_id <> '') AS waiting,
    failing_since, problem
FROM webhooks w WHERE alive_until > now();

COMMENT ON VIEW alloclog.webhooks IS 'The state of the webhook, for each cluster whose listeners have one.';
COMMENT ON COLUMN alloclog.webhooks.cluster IS 'The name that the cluster is recorded under.';
COMMENT ON COLUMN alloclog.webhooks.waiting IS 'Failures that have yet to be sent.';
COMMENT ON COLUMN alloclog.webhooks.failing_since IS 'Since when every delivery has failed; NULL if the last one succeeded.';
COMMENT ON COLUMN alloclog.webhooks.problem IS 'Why the last delivery failed.';
