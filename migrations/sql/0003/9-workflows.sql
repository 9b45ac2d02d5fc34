-- The part of its job that an allocation runs.
ALTER TABLE allocations ADD COLUMN step text COLLATE "C";
