-- Experiments that are deleted, and whose programs and other rows have yet to be purged.
CREATE TABLE remains (experiment INTEGER PRIMARY KEY, name TEXT NOT NULL);

-- The last segment of the program's name, so that the index also has the order of equal scores.
ALTER TABLE scores ADD COLUMN tie_break TEXT NOT NULL DEFAULT '';
DROP INDEX scores_by_rank;
UPDATE scores SET tie_break = (
  SELECT substr(name, length(rtrim(name, replace(name, '/', ''))) + 1) FROM programs
  WHERE id = program
);
CREATE INDEX scores_by_rank ON scores (experiment, metric, score, tie_break DESC);
