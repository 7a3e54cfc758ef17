-- A JobDB on SQLite, format 2. docs/formats.md describes the columns.

CREATE TABLE jobs (
  id              BLOB    NOT NULL PRIMARY KEY,
  source          BLOB    NOT NULL,
  destination     BLOB    NOT NULL,
  idempotency_key BLOB,
  place           INTEGER NOT NULL,
  summary         BLOB    NOT NULL
) WITHOUT ROWID;

CREATE TABLE job_packs (
  number INTEGER NOT NULL PRIMARY KEY,
  pack   BLOB    NOT NULL
);

CREATE TABLE job_state_transitions (
  seq    INTEGER NOT NULL PRIMARY KEY,
  block  INTEGER NOT NULL,
  places INTEGER NOT NULL,
  pack   BLOB    NOT NULL
);

CREATE INDEX by_block ON job_state_transitions (block, seq, places);

CREATE TABLE commits (
  number INTEGER NOT NULL PRIMARY KEY,
  token  INTEGER NOT NULL,
  sealed INTEGER NOT NULL
);

CREATE TABLE marks (
  name          BLOB    NOT NULL,
  commit_number INTEGER NOT NULL,
  content       BLOB    NOT NULL,
  PRIMARY KEY (name, commit_number)
) WITHOUT ROWID;

CREATE TABLE format_version (
  version INTEGER NOT NULL PRIMARY KEY
);

INSERT INTO commits VALUES (0, 0, 0);

INSERT INTO format_version VALUES (2);
