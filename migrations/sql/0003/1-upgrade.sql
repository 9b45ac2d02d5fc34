-- Only release 0.1.0 used these, and the last one served 0.2.0's way to upgrade.
DROP INDEX runs_failed;
DROP INDEX job_versions_by_job;
DROP INDEX faults_by_time;
DROP INDEX revisions_outdated;

-- The version of the rules that made a row. An upgrade writes all rows anew, and then deletes those that are left over.
ALTER TABLE allocations ADD COLUMN rules smallint NOT NULL DEFAULT 2;
ALTER TABLE documents ADD COLUMN rules smallint NOT NULL DEFAULT 2;
ALTER TABLE runs ADD COLUMN rules smallint NOT NULL DEFAULT 2;
ALTER TABLE faults ADD COLUMN rules smallint NOT NULL DEFAULT 2;
ALTER TABLE instances ADD COLUMN rules smallint NOT NULL DEFAULT 2;
ALTER TABLE job_versions ADD COLUMN rules smallint NOT NULL DEFAULT 2;
ALTER TABLE sightings ADD COLUMN rules smallint NOT NULL DEFAULT 2;
ALTER TABLE events ADD COLUMN rules smallint NOT NULL DEFAULT 2;
ALTER TABLE node_states ADD COLUMN rules smallint NOT NULL DEFAULT 2;
ALTER TABLE holdings ADD COLUMN rules smallint NOT NULL DEFAULT 2;
ALTER TABLE offers ADD COLUMN rules smallint NOT NULL DEFAULT 2;
ALTER TABLE device_grants ADD COLUMN rules smallint NOT NULL DEFAULT 2;
ALTER TABLE device_reservations ADD COLUMN rules smallint NOT NULL DEFAULT 2;
ALTER TABLE device_publications ADD COLUMN rules smallint NOT NULL DEFAULT 2;
ALTER TABLE device_offers ADD COLUMN rules smallint NOT NULL DEFAULT 2;
ALTER TABLE device_marks ADD COLUMN rules smallint NOT NULL DEFAULT 2;
ALTER TABLE topologies ADD COLUMN rules smallint NOT NULL DEFAULT 2;
ALTER TABLE dossiers ADD COLUMN rules smallint NOT NULL DEFAULT 2;
ALTER TABLE archived_facts ADD COLUMN rules smallint NOT NULL DEFAULT 2;
ALTER TABLE dictionaries ADD COLUMN rules smallint NOT NULL DEFAULT 2;

-- While an upgrade builds a subject's new dossier, recording goes on with the old one.
ALTER TABLE dossiers DROP CONSTRAINT dossiers_pkey;
ALTER TABLE dossiers ADD CONSTRAINT dossiers_pkey PRIMARY KEY (subject, cluster, rules);
ALTER TABLE archived_facts DROP CONSTRAINT archived_facts_pkey;
ALTER TABLE archived_facts ADD CONSTRAINT archived_facts_pkey PRIMARY KEY (subject, cluster, rules, series, key);
ALTER TABLE clusters ADD COLUMN rules smallint NOT NULL DEFAULT 2;

CREATE TABLE upgrades (
    started_at timestamptz NOT NULL DEFAULT now(),
    done bigint NOT NULL DEFAULT 0,
    total bigint,
    rules smallint NOT NULL,
    cluster text COLLATE "C" PRIMARY KEY,
    stage text NOT NULL,
    place bytea
);

-- The strings that `db redact` removed, encrypted under the mask key. They hold for all clusters.
CREATE TABLE redactions (sealed bytea NOT NULL, digest bytea PRIMARY KEY);
ALTER TABLE revisions ADD COLUMN redacted boolean NOT NULL DEFAULT false;

-- The listener that has just claimed the name. The claim counts as its lease until it has a real one.
ALTER TABLE clusters ADD COLUMN claimed_by text COLLATE "C";
ALTER TABLE clusters ADD COLUMN claimed_until timestamptz;

-- What each listener of a cluster asks to be kept. NULL sets no limit.
CREATE TABLE retention (
    stated_at timestamptz NOT NULL,
    history interval,
    logs interval,
    max_size bigint,
    cluster text COLLATE "C" NOT NULL,
    listener text COLLATE "C" NOT NULL,
    PRIMARY KEY (cluster, listener)
);
