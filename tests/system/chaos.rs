//! The load test's `chaos` scenario, with one fault of each kind.

use anyhow::Result;
use centrifuge_loadtest::scenarios::{Scenario, Settings};

use crate::fixture::BINARY;

#[tokio::test(flavor = "multi_thread")]
async fn a_short_run_loses_and_alters_nothing() -> Result<()> {
    Scenario::Chaos.run(&Settings::short(BINARY, "faults")).await?.check()
}
