-- Experiments that are deleted, and whose programs and other rows have yet to be purged.
CREATE TABLE remains (experiment INTEGER PRIMARY KEY, name TEXT NOT NULL);
