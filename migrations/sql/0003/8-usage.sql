-- Finds the end of an imported recording.
CREATE INDEX revisions_imported ON revisions (cluster, observed_at) WHERE NOT live;

-- Finds an allocation that is known only from its events.
CREATE INDEX events_by_name ON events (object_name) WHERE of_allocation AND object_name IS NOT NULL;
