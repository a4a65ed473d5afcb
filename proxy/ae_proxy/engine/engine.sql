-- The local engine's state. Times are seconds since 1970, and states are the protos' numbers.

CREATE TABLE sessions (
  id INTEGER PRIMARY KEY AUTOINCREMENT,
  name TEXT NOT NULL UNIQUE,
  engine TEXT NOT NULL,
  resource BLOB NOT NULL
);

CREATE TABLE experiments (
  id INTEGER PRIMARY KEY AUTOINCREMENT,
  name TEXT NOT NULL UNIQUE,
  session TEXT NOT NULL REFERENCES sessions (name) ON DELETE CASCADE,
  resource BLOB NOT NULL,  -- The AlphaEvolveExperiment as it was created.
  state INTEGER NOT NULL,  -- As last set. The passing of time can pause or end a RUNNING one.
  seed TEXT,
  main_metric TEXT,
  started REAL,
  active REAL,             -- When a candidate last went out or came back.
  total INTEGER NOT NULL DEFAULT 0,
  completed INTEGER NOT NULL DEFAULT 0,
  failed INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX experiments_by_session ON experiments (session);

-- The candidates that wait for their scores.
CREATE TABLE locks (
  program INTEGER PRIMARY KEY REFERENCES programs ON DELETE CASCADE,
  experiment INTEGER NOT NULL,
  token TEXT NOT NULL,
  expiry REAL NOT NULL
);
CREATE INDEX locks_by_experiment ON locks (experiment);

-- Of every program's files, so that none is generated twice.
CREATE TABLE digests (
  experiment INTEGER NOT NULL REFERENCES experiments ON DELETE CASCADE,
  digest BLOB NOT NULL,
  PRIMARY KEY (experiment, digest)
) WITHOUT ROWID;
