-- The part of its job that an allocation runs.
ALTER TABLE allocations ADD COLUMN step text COLLATE "C";

-- The newest statements of the operator's own rules, as MessagePack, and how often they have changed the rules.
ALTER TABLE clusters ADD COLUMN statements bytea;
ALTER TABLE clusters ADD COLUMN rule_changes smallint NOT NULL DEFAULT 0;

-- The runs of workflow tools.
ALTER TABLE allocations ADD COLUMN leads boolean NOT NULL DEFAULT false;
ALTER TABLE instances ADD COLUMN outcome text;
ALTER TABLE instances ADD COLUMN part_of text COLLATE "C";
