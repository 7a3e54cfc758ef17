//! Encoding and decoding, away from the threads that deliver.

use std::panic::{AssertUnwindSafe, catch_unwind};

use parquet::errors::{ParquetError, Result};

/// So few rows take less time than a change of thread.
const INLINE_ROWS: usize = 512;

/// Parquet's decoders can panic on a damaged page, which is an error like any other.
pub async fn run<T: Send + 'static>(rows: usize, work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let done = match rows < INLINE_ROWS {
        true => catch_unwind(AssertUnwindSafe(work)).ok(),
        false => tokio::task::spawn_blocking(work).await.ok(),
    };
    done.unwrap_or_else(|| Err(invalid("its pages cannot be processed")))
}

pub fn invalid(cause: impl ToString) -> ParquetError {
    ParquetError::General(cause.to_string())
}
