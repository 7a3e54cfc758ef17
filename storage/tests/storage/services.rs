//! Finding the real services, and waiting for them.

use std::time::{Duration, Instant};

pub fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; run `eval \"$(compose/stack env)\"`"))
}

/// A name that no other test uses.
pub fn random_name() -> String {
    format!("t{:012x}", rand::random::<u64>() >> 16)
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds().await {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
