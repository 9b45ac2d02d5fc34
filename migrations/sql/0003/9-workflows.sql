-- The part of its job that an allocation runs.
ALTER TABLE allocations ADD COLUMN step text COLLATE "C";

-- The newest statements of the operator's own rules, as MessagePack, and how often they have changed the rules.
ALTER TABLE clusters ADD COLUMN statements bytea;
ALTER TABLE clusters ADD COLUMN rule_changes smallint NOT NULL DEFAULT 0;
