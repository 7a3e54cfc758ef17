//! Jobs with order keys: what a stuck key costs the others, what order costs, and how long a change of the fleet
//! pauses a key.

mod isolation;
mod pauses;
mod speed;

use anyhow::Result;

use super::{Harness, Part};

pub async fn run(harness: &Harness<'_>, part: &mut Part) -> Result<()> {
    match part.name {
        "isolation" => isolation::run(harness, part).await,
        "speed" => speed::many_keys(harness, part).await,
        "one-key" => speed::one_key(harness, part).await,
        "scaling" => pauses::scaling(harness, part).await,
        _ => pauses::failover(harness, part).await,
    }
}
