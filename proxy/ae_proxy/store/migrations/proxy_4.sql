CREATE TABLE tokens (id TEXT PRIMARY KEY, token BLOB NOT NULL) WITHOUT ROWID;  -- A Token.

-- A secret is 256 random bits, so a plain hash of it cannot be searched back.
CREATE TABLE token_secrets (
  sha256 BLOB PRIMARY KEY,
  token TEXT NOT NULL REFERENCES tokens ON DELETE CASCADE,
  expiry REAL  -- Set once a rotation has replaced it.
) WITHOUT ROWID;

-- The columns are those of an AuditEntry.
CREATE TABLE audit (
  id INTEGER PRIMARY KEY,
  time REAL NOT NULL,
  caller TEXT NOT NULL,
  subject TEXT NOT NULL,
  method TEXT NOT NULL,
  resource TEXT NOT NULL,
  detail TEXT NOT NULL,
  outcome TEXT NOT NULL,
  request_id TEXT NOT NULL,
  of_results INTEGER NOT NULL
);
CREATE INDEX audit_without_results ON audit (id) WHERE NOT of_results;

ALTER TABLE experiments ADD COLUMN owner TEXT NOT NULL DEFAULT '';
ALTER TABLE experiments ADD COLUMN labels TEXT NOT NULL DEFAULT '{}';  -- A JSON object.
-- Its limits were set aside from its owner's budget for a start, which may not show in its state yet.
ALTER TABLE experiments ADD COLUMN reserved INTEGER NOT NULL DEFAULT 0;
CREATE INDEX experiments_by_owner ON experiments (owner);
CREATE INDEX experiments_with_labels ON experiments (state) WHERE labels != '{}';

-- What each owner's deleted experiments had used, so that deleting refunds nothing.
CREATE TABLE past_usage (
  owner TEXT PRIMARY KEY,
  candidates INTEGER NOT NULL,
  input_tokens INTEGER NOT NULL,
  output_tokens INTEGER NOT NULL
) WITHOUT ROWID;

ALTER TABLE launches ADD COLUMN owner TEXT NOT NULL DEFAULT '';
ALTER TABLE launches ADD COLUMN operation TEXT;  -- Its ID, if BeginLaunch made one.
ALTER TABLE launches ADD COLUMN outcome BLOB;    -- Once that is done: its error or response.
CREATE UNIQUE INDEX launches_by_operation ON launches (operation);

-- Every program up to the last one here has a row. cache/nicknames.py adds the rest.
CREATE TABLE nicknames (
  program INTEGER PRIMARY KEY REFERENCES programs ON DELETE CASCADE,
  nickname TEXT NOT NULL
);
CREATE INDEX nicknames_by_text ON nicknames (nickname);

-- Experiments and sessions that upstream is being asked to delete.
CREATE TABLE deletions (name TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE INDEX launches_by_experiment ON launches (experiment);

-- When the proxy first saw it in its present state. Retention counts from there.
ALTER TABLE experiments ADD COLUMN state_since REAL NOT NULL DEFAULT 0;
UPDATE experiments SET state_since = strftime('%s', 'now');
CREATE TRIGGER on_state_event AFTER INSERT ON events WHEN NEW.kind = 'state' BEGIN
  UPDATE experiments SET state_since = strftime('%s', 'now') WHERE id = NEW.experiment;
END;

-- The numbers between these two were skipped at a start. A cursor among them is of another history.
CREATE TABLE cursor_gaps (last INTEGER NOT NULL, next INTEGER PRIMARY KEY);

ALTER TABLE experiments ADD COLUMN verification BLOB;  -- A Verification.

-- How many tokens an experiment had used when it had this many programs.
CREATE TABLE token_marks (
  experiment INTEGER NOT NULL REFERENCES experiments ON DELETE CASCADE,
  step INTEGER NOT NULL,  -- It grows by one for each percent more programs, so there are few rows.
  programs INTEGER NOT NULL,
  tokens INTEGER NOT NULL,
  PRIMARY KEY (experiment, step)
) WITHOUT ROWID;
