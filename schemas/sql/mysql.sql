-- A JobDB on MySQL, format 1. docs/formats.md describes the columns.
-- Users' text is binary, so that it is compared byte for byte whatever the server's character set.

CREATE TABLE jobs (
  id              BINARY(20)      NOT NULL PRIMARY KEY,
  source          VARBINARY(1024) NOT NULL,
  destination     VARBINARY(1024) NOT NULL,
  named           TINYINT         NOT NULL,
  idempotency_key VARBINARY(1024),
  created_at      BIGINT          NOT NULL,
  expire_at       BIGINT          NOT NULL,
  size            BIGINT          NOT NULL,
  spec            MEDIUMBLOB      NOT NULL,
  payload         MEDIUMBLOB      NOT NULL
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE job_state_transitions (
  job_id  BINARY(20)   NOT NULL,
  seq     BIGINT       NOT NULL,
  state   TINYINT      NOT NULL,
  at      BIGINT       NOT NULL,
  attempt INT UNSIGNED NOT NULL,
  status  SMALLINT UNSIGNED,
  detail  MEDIUMBLOB,
  PRIMARY KEY (job_id, seq)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE commits (
  number BIGINT  NOT NULL PRIMARY KEY,
  token  BIGINT  NOT NULL,
  sealed TINYINT NOT NULL
) ENGINE = InnoDB;

CREATE TABLE format_version (
  version INT NOT NULL PRIMARY KEY
) ENGINE = InnoDB;

INSERT INTO commits VALUES (0, 0, 0);

-- Last, because this row says that the JobDB is complete.
INSERT INTO format_version VALUES (1);
