//! The leader's rounds of merging and deleting the history's objects.

use std::time::Duration;

use centrifuge_storage::StorageError;
use centrifuge_storage::history::Upkeep;
use tokio::time::{Instant, sleep};

use crate::problems::Subject;
use crate::term::Term;

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const USUAL_PAUSE: Duration = Duration::from_secs(15);
/// A round lists every object, so with very many the pause is this many times as long as the round.
const PAUSE_FACTOR: u32 = 20;

pub(crate) async fn run(term: &Term) {
    let (mut upkeep, retain) = (Upkeep::new(term.history.clone()), term.history.retention.retain);
    let usual = if term.history.is_kept() { (retain / 2).clamp(SHORTEST_PAUSE, USUAL_PAUSE) } else { USUAL_PAUSE };
    loop {
        let began = Instant::now();
        let rewriting = term.rewriting.lock().await;
        let round = upkeep.round((term.wall_clock)()).await;
        drop(rewriting);
        let problem = round.as_ref().err().map(|error| match error {
            StorageError::Damaged(cause) => format!("the history is damaged: {cause}; remove that object"),
            error => format!("the history is not being merged or expired: {error}"),
        });
        term.problems.set(Subject::History, problem);
        match round {
            Ok(true) => {}
            Ok(false) => sleep(usual.max((began.elapsed() * PAUSE_FACTOR).min(USUAL_PAUSE * PAUSE_FACTOR))).await,
            Err(_) => sleep(usual).await,
        }
    }
}
