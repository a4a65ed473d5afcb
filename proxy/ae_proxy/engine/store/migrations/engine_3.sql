-- Each try at writing a candidate, in an experiment that has a model.
CREATE TABLE attempts (
  id INTEGER PRIMARY KEY AUTOINCREMENT,
  experiment INTEGER NOT NULL REFERENCES experiments ON DELETE CASCADE,
  program INTEGER NOT NULL,
  parent INTEGER NOT NULL,
  generator TEXT NOT NULL,
  kind TEXT NOT NULL,
  input_tokens INTEGER NOT NULL,
  output_tokens INTEGER NOT NULL,
  seconds REAL NOT NULL,
  created REAL NOT NULL,
  outcome INTEGER NOT NULL,      -- An Attempt.Outcome.
  problem TEXT NOT NULL,
  gain REAL NOT NULL DEFAULT 0   -- By how much it raised the record.
);
CREATE INDEX attempts_by_experiment ON attempts (experiment);
CREATE INDEX attempts_by_program ON attempts (program);

-- Apart from the rows above, which are read for every candidate.
CREATE TABLE transcripts (
  attempt INTEGER PRIMARY KEY REFERENCES attempts ON DELETE CASCADE,
  text BLOB NOT NULL  -- An Attempt with only its prompt and reply, compressed with zlib.
);

-- The program whose constants a candidate's genes, or a tuner's state, stand for. NULL is the seed.
ALTER TABLE births ADD COLUMN base INTEGER;
ALTER TABLE tuners ADD COLUMN base INTEGER;
