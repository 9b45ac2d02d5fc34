-- What a Job or a ReplicaSet says of itself, for when its pods don't tell.
ALTER TABLE instances ADD COLUMN counts_running boolean NOT NULL DEFAULT false;
ALTER TABLE instances ADD COLUMN waits_for text;
