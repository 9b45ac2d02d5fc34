-- Derived from the revisions. Both hold a list of model.resources.Resource, which the views expand.

CREATE TABLE holdings (
    cluster text COLLATE "C" NOT NULL,
    allocation_id text COLLATE "C" NOT NULL,
    resources jsonb NOT NULL,
    PRIMARY KEY (allocation_id, cluster)
);

CREATE TABLE offers (
    observed_at timestamptz,
    cluster text COLLATE "C" NOT NULL,
    node_id text COLLATE "C" NOT NULL,
    "order" bytea NOT NULL,
    rank bytea NOT NULL,
    mhz_per_core numeric,
    resources jsonb NOT NULL,
    PRIMARY KEY (node_id, cluster, "order")
);
CREATE INDEX offers_speed ON offers (node_id, cluster, observed_at, mhz_per_core) WHERE mhz_per_core IS NOT NULL;
