-- Finds the end of an imported recording.
CREATE INDEX revisions_imported ON revisions (cluster, observed_at) WHERE NOT live;

-- Finds an allocation that is known only from its events.
CREATE INDEX events_by_name ON events (object_name) WHERE of_allocation AND object_name IS NOT NULL;

-- Wasted hours and capacity are counted differently now. Upkeep works the sums out again.
DELETE FROM usage_tallies;
DELETE FROM failure_tallies;
DELETE FROM tallied;
DELETE FROM node_tallies;
