//! Finds the setting with which the relay or a peer is at its best on this machine.

use std::time::Duration;

use anyhow::{Context, Result};

use super::contender::Contender;
use super::trial::{self, Topic};
use crate::scenarios::peer::Peer;
use crate::scenarios::{Harness, Part};
use crate::secs;

/// A setting with less than this share of the best rate is not worth a second try.
const CLOSE: f64 = 0.75;

/// Tries each setting for a few seconds, and those that are close to the best once more.
pub async fn fastest<'a>(
    harness: &Harness<'_>,
    part: &Part,
    settings: &[(Contender, &'a Topic)],
    peer: Option<&Peer>,
    reply_after: Duration,
) -> Result<(Contender, &'a Topic)> {
    // A group of many consumers takes some seconds to form.
    let length = secs(if peer.is_some() { 4 } else { 2 });
    let mut totals: Vec<_> = settings.iter().map(|setting| (*setting, 0.0)).collect();
    for _ in 0..2 {
        totals.sort_by(|(_, one), (_, other)| f64::total_cmp(other, one));
        let close = totals.iter().filter(|(_, total)| *total >= totals[0].1 * CLOSE).count();
        // The runner-up always stays, in case the machine stalled during its try.
        totals.truncate(close.max(2));
        for ((contender, topic), total) in &mut totals {
            let rate = trial::sample(harness, *contender, peer, topic, reply_after, length).await?;
            part.say(format!("trying {contender:?}: {rate:.0} jobs/s"));
            *total += rate;
        }
    }
    let (best, _) = totals.into_iter().max_by(|a, b| f64::total_cmp(&a.1, &b.1)).context("there is no setting")?;
    part.say(format!("chose {:?}", best.0));
    Ok(best)
}
