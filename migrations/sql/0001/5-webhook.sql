-- A row says that some listener of the cluster has a webhook, so that every listener fills the outbox.
CREATE TABLE webhooks (
    cluster text COLLATE "C" PRIMARY KEY,
    -- Failures from before this are history, not news.
    since timestamptz NOT NULL,
    alive_until timestamptz NOT NULL,
    -- No listener sends before this: one is sending, or the receiver has failed or asked for a pause.
    paused_until timestamptz NOT NULL DEFAULT 'epoch',
    -- Each message moves this on, and none is sent while it lies too far ahead.
    spent_until timestamptz NOT NULL DEFAULT 'epoch',
    refusals integer NOT NULL DEFAULT 0
);

CREATE TABLE outbox (
    queued_at timestamptz NOT NULL DEFAULT statement_timestamp(),
    held_until timestamptz,
    -- Only in the row whose failure_id is empty: how many failures a full outbox has given up.
    dropped bigint NOT NULL DEFAULT 0,
    cluster text COLLATE "C" NOT NULL,
    failure_id text COLLATE "C" NOT NULL,
    allocation_id text COLLATE "C",
    PRIMARY KEY (cluster, failure_id)
);
CREATE INDEX outbox_by_age ON outbox (cluster, queued_at, failure_id);

CREATE TABLE webhook_folds (
    until timestamptz NOT NULL,
    cluster text COLLATE "C" NOT NULL,
    -- A digest of namespace, job and cause.
    topic text COLLATE "C" NOT NULL,
    PRIMARY KEY (cluster, topic)
);
