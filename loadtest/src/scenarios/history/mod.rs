//! The history at size, and with a sink down.

mod month;
mod sample;
mod sink_down;

use super::{Harness, Part};

pub async fn run(harness: &Harness<'_>) -> Vec<Part> {
    let only = |is_timed: bool| {
        let names = harness.names.iter().copied().filter(|name| name.ends_with("-down") != is_timed).collect();
        Harness { names, ..harness.clone() }
    };
    let mut parts = only(true).each(false, month::run).await;
    // These two measure no speed, so they share the time.
    parts.extend(only(false).each(true, sink_down::run).await);
    parts
}
