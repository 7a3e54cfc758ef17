-- Format 1 as it was released. Never edit this file.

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

