-- A JobDB on MySQL, format 2. docs/formats.md describes the columns.
-- Users' text is binary, so that it is compared byte for byte whatever the server's character set.

CREATE TABLE jobs (
  id              BINARY(20)      NOT NULL PRIMARY KEY,
  source          VARBINARY(1024) NOT NULL,
  destination     VARBINARY(1024) NOT NULL,
  idempotency_key VARBINARY(1024),
  place           BIGINT          NOT NULL,
  summary         VARBINARY(4096) NOT NULL
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE job_packs (
  number BIGINT     NOT NULL PRIMARY KEY,
  pack   MEDIUMBLOB NOT NULL
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE job_state_transitions (
  seq    BIGINT     NOT NULL PRIMARY KEY,
  block  BIGINT     NOT NULL,
  places BIGINT     NOT NULL,
  pack   MEDIUMBLOB NOT NULL,
  INDEX by_block (block, seq, places)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE commits (
  number BIGINT  NOT NULL PRIMARY KEY,
  token  BIGINT  NOT NULL,
  sealed TINYINT NOT NULL
) ENGINE = InnoDB;

CREATE TABLE marks (
  name          VARBINARY(1024) NOT NULL,
  commit_number BIGINT          NOT NULL,
  content       MEDIUMBLOB      NOT NULL,
  PRIMARY KEY (name, commit_number)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE format_version (
  version INT NOT NULL PRIMARY KEY
) ENGINE = InnoDB;

INSERT INTO commits VALUES (0, 0, 0);

-- Last, because this row says that the JobDB is complete.
INSERT INTO format_version VALUES (2);
