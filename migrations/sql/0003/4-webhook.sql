-- Both are NULL while the receiver takes its messages.
ALTER TABLE webhooks ADD COLUMN problem text;
ALTER TABLE webhooks ADD COLUMN failing_since timestamptz;
