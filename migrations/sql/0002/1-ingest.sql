-- A payload of format 2 names its dictionary by digest. One is never changed, and the newest is the one in use.
CREATE TABLE dictionaries (
    created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    cluster text COLLATE "C" NOT NULL,
    digest bytea NOT NULL,
    content bytea NOT NULL,
    PRIMARY KEY (cluster, digest)
);

-- Which release's rules have been applied to a revision. One that knows nothing of this column leaves the default.
ALTER TABLE revisions ADD COLUMN rules smallint NOT NULL DEFAULT 1;

-- Out of line, each new version of a document would leave its old one behind until the next vacuum.
ALTER TABLE documents ALTER body SET STORAGE MAIN;

CREATE INDEX allocations_by_end ON allocations (finished_at);
