//! Waiting for a named condition.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

/// Polling starts quickly, for short waits, and slows to this, to leave the CPU to what is being tested.
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub const fn millis(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// Polls until `condition` is true. An error counts as "not yet"; the last one is reported if time runs out.
pub async fn wait_for(name: &str, deadline: Duration, mut condition: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    wait_for_value(name, deadline, async move || Ok(condition().await?.then_some(()))).await
}

/// Polls until `probe` has a value, and returns it.
pub async fn wait_for_value<T>(
    name: &str,
    deadline: Duration,
    mut probe: impl AsyncFnMut() -> Result<Option<T>>,
) -> Result<T> {
    let started = Instant::now();
    let mut pause = millis(5);
    loop {
        let cause = match probe().await {
            Ok(Some(value)) => return Ok(value),
            Ok(None) => String::new(),
            Err(error) => format!(": {error:#}"),
        };
        if started.elapsed() > deadline {
            return Err(anyhow!("waited {deadline:.0?} in vain for {name}{cause}"));
        }
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}
