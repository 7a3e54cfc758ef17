//! Sources' own destinations: at size, right after they are made, and with the catalog down.

mod catalog_down;
mod fresh;
mod speed;
mod turn;

use anyhow::Result;

use super::{Harness, Part};

pub async fn run(harness: &Harness<'_>, part: &mut Part) -> Result<()> {
    match part.name {
        "speed" => speed::run(harness, part).await,
        "fresh" => fresh::run(harness, part).await,
        _ => catalog_down::run(harness, part).await,
    }
}
