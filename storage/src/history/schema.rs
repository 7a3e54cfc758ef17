//! The columns of format 1.

use std::sync::{Arc, LazyLock};

use parquet::schema::parser::parse_message_type;
use parquet::schema::types::SchemaDescriptor;

pub const VERSION: u32 = 1;
/// Keys of a footer's metadata: the format's version, and about the bytes that the object's rows take in memory.
pub const VERSION_KEY: &str = "centrifuge.format";
pub const WEIGHT_KEY: &str = "centrifuge.weight";

/// What a count needs stands together, so that one request reads it.
const TEXT: &str = "
message outcome {
  required binary idempotency_key (STRING);
  required binary id (STRING);
  required binary source (STRING);
  required binary destination (STRING);
  required binary state (STRING);
  optional binary reason (STRING);
  required int32 attempts;
  required int64 created_at (TIMESTAMP(MICROS, true));
  required int64 finished_at (TIMESTAMP(MICROS, true));
  optional binary replay_of (STRING);
  optional int32 last_status;
  optional binary last_error (STRING);
  optional binary last_reply (STRING);
  optional binary origin (STRING);
  optional binary trace_id (STRING);
  required group transitions (LIST) {
    repeated group list {
      required group element {
        required binary state (STRING);
        required int64 at (TIMESTAMP(MICROS, true));
        required int32 attempt;
        optional int32 status;
        optional binary error (STRING);
        optional binary excerpt (STRING);
        optional binary reason (STRING);
        optional int64 retry_at (TIMESTAMP(MICROS, true));
        optional int64 not_before (TIMESTAMP(MICROS, true));
        required boolean traced;
      }
    }
  }
  optional binary type (STRING);
  optional binary order_key (STRING);
}";

pub static SCHEMA: LazyLock<SchemaDescriptor> =
    LazyLock::new(|| SchemaDescriptor::new(Arc::new(parse_message_type(TEXT).expect("the schema is a constant"))));

/// In the schema's order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Column {
    Key,
    Id,
    Source,
    Destination,
    State,
    Reason,
    Attempts,
    CreatedAt,
    FinishedAt,
    ReplayOf,
    LastStatus,
    LastError,
    LastReply,
    Origin,
    TraceId,
    StepState,
    StepAt,
    StepAttempt,
    StepStatus,
    StepError,
    StepExcerpt,
    StepReason,
    StepRetryAt,
    StepNotBefore,
    StepTraced,
    Type,
    OrderKey,
}

pub const COLUMNS: usize = Column::OrderKey as usize + 1;
/// Every object has these. An optional column that follows them is null in an object that ends before it.
pub const LEAST_COLUMNS: usize = Column::StepTraced as usize + 1;
