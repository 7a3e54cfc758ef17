-- Format 1 as it was released. Never edit this file.

CREATE TABLE jobs (
  id              BLOB    NOT NULL PRIMARY KEY,
  source          BLOB    NOT NULL,
  destination     BLOB    NOT NULL,
  named           INTEGER NOT NULL,
  idempotency_key BLOB,
  created_at      INTEGER NOT NULL,
  expire_at       INTEGER NOT NULL,
  size            INTEGER NOT NULL,
  spec            BLOB    NOT NULL,
  payload         BLOB    NOT NULL
);

CREATE TABLE job_state_transitions (
  job_id  BLOB    NOT NULL,
  seq     INTEGER NOT NULL,
  state   INTEGER NOT NULL,
  at      INTEGER NOT NULL,
  attempt INTEGER NOT NULL,
  status  INTEGER,
  detail  BLOB,
  PRIMARY KEY (job_id, seq)
) WITHOUT ROWID;

CREATE TABLE commits (
  number INTEGER NOT NULL PRIMARY KEY,
  token  INTEGER NOT NULL,
  sealed INTEGER NOT NULL
);

CREATE TABLE format_version (
  version INTEGER NOT NULL PRIMARY KEY
);

