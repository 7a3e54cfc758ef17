//! The leader's care of the pairs: their events go to the outcomes topic, their settings come under the first of
//! `catalog.keys`, and what has expired is deleted.

use std::time::Duration;

use centrifuge_storage::Result;
use tokio::time::{Instant, sleep};

use crate::problems::Subject;
use crate::term::Term;

/// Looking for events costs no I/O.
const INTERVAL: Duration = Duration::from_millis(500);
/// These two go through every pair.
const REKEY_INTERVAL: Duration = Duration::from_secs(3);
const SWEEP_INTERVAL: Duration = Duration::from_mins(1);
const EVENTS_AT_ONCE: usize = 1_000;

/// Runs until it is dropped.
pub(crate) async fn run(term: &Term) {
    let events = async {
        loop {
            let failure = publish_events(term).await.err();
            let problem = failure.map(|error| format!("pairs' events wait in the catalog, and none is lost: {error}"));
            term.problems.set(Subject::Pairs, problem);
            sleep(INTERVAL).await;
        }
    };
    tokio::join!(events, keep_tidy(term));
}

async fn publish_events(term: &Term) -> Result<()> {
    while term.sources.known().events > 0 {
        let events = term.sources.edit(|catalog| catalog.events(EVENTS_AT_ONCE)).await?;
        for sink in &term.sinks {
            sink.write_events(&events).await?;
        }
        let ids: Vec<_> = events.iter().map(|event| event.id).collect();
        term.sources
            .edit(move |catalog| {
                catalog.remove_events(&ids);
                Result::<()>::Ok(())
            })
            .await?;
    }
    Ok(())
}

/// The catalog's outage is reported as such, and `status` counts the pairs that are still under an older key.
async fn keep_tidy(term: &Term) {
    let (mut swept_at, mut has_rekeyed) = (Instant::now(), false);
    loop {
        sleep(REKEY_INTERVAL).await;
        let round = async {
            while term.sources.rekey().await? > 0 {
                has_rekeyed = true;
            }
            // The log still has what the older keys can decrypt.
            if has_rekeyed {
                term.sources.compact().await?;
                term.events.record("Every pair is encrypted with the first of catalog.keys".to_owned());
                has_rekeyed = false;
            }
            if swept_at.elapsed() >= SWEEP_INTERVAL {
                swept_at = Instant::now();
                term.sources.sweep((term.wall_clock)()).await?;
            }
            Result::<()>::Ok(())
        };
        round.await.unwrap_or_else(|error| tracing::debug!(%error, "cannot tidy the pairs"));
    }
}
