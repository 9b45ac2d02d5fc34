CREATE TABLE config_states (
    observed_at timestamptz NOT NULL,
    created_at timestamptz,
    written_at timestamptz,
    cluster text COLLATE "C" NOT NULL,
    id text COLLATE "C" NOT NULL,
    "order" bytea NOT NULL,
    rank bytea NOT NULL,
    kind text NOT NULL,
    namespace text COLLATE "C",
    name text COLLATE "C",
    data jsonb,
    rules smallint NOT NULL,
    PRIMARY KEY (id, cluster, "order")
);
CREATE INDEX config_states_by_name ON config_states (name, cluster, namespace, "order");
CREATE INDEX config_states_by_time ON config_states (cluster, namespace, observed_at);
