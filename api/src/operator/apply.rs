//! Takes a retry or cancel to every job that it is meant for. The Directors apply it to those that they have, and it
//! stays in the registry for those that reach a Director later.

use std::time::Duration;

use centrifuge_schemas::control::{Action, Reply, Request, Verb};
use centrifuge_schemas::{Selector, Timestamp};
use tokio::time::{Instant, sleep};

use super::broadcast::{CALL_TIMEOUT, Unanswered, ask_all, within};
use super::snapshot::{FleetSnapshot, Scope};
use super::state::Operator;
use crate::problem::Problem;

/// Time for the drainer to mark the jobs that a Director has just taken, which would be counted twice.
const RECOUNT_DELAY: Duration = Duration::from_millis(300);
/// How long a drain may keep the count from standing still. After that, the jobs on their way are counted twice.
const COUNT_TIMEOUT: Duration = Duration::from_secs(10);

fn jobs(reply: Reply) -> Option<u64> {
    if let Reply::Jobs(jobs) = reply { Some(jobs) } else { None }
}

/// Returns how many jobs it applies to.
pub(super) async fn apply(api: &Operator, verb: Verb, selector: &Selector) -> Result<(u64, Vec<Unanswered>), Problem> {
    let action = Action { verb, selector: selector.clone(), at: Timestamp::now() };
    let stored = within(CALL_TIMEOUT, api.fleet.add_action(&action)).await;
    if stored.is_ok() {
        // One that misses this reads the action by itself, and is named below if it is really silent.
        ask_all(&api.router, &[], Request::ReloadPauses, Some).await;
    }
    let request = if verb == Verb::Cancel { Request::Cancel } else { Request::Retry }(selector.clone());
    let (counts, mut unanswered) = ask_all(&api.router, &[], request, jobs).await;
    let later = match &stored {
        Ok(()) => count_later(api, &action, &mut unanswered).await,
        Err(error) => {
            unanswered.push(Unanswered::registry(format!("{error}; jobs between Directors were not reached")));
            0
        }
    };
    if counts.is_empty() && later == 0 {
        let cause = unanswered.first().map_or_else(|| "no Director is running".to_owned(), Unanswered::to_string);
        let rest =
            if stored.is_ok() { "; it still applies to any job that turns out to be between Directors" } else { "" };
        return Err(Problem::unavailable(format!("{cause}{rest}")));
    }
    Ok((later + counts.iter().sum::<u64>(), unanswered))
}

/// The jobs that the action has met as they arrived, and those that it is going to meet.
async fn count_later(api: &Operator, action: &Action, unanswered: &mut Vec<Unanswered>) -> u64 {
    let deadline = Instant::now() + COUNT_TIMEOUT;
    let mut before = None;
    loop {
        let found = FleetSnapshot::take(api, Scope::Actions).await;
        let queues = found.counts().flat_map(|count| &count.queues);
        let coming: u64 = queues.filter(|(queue, _)| action.selector.matches(queue)).map(|(_, info)| info.length).sum();
        let (applied, _) = ask_all(&api.router, &found.silent(), Request::Applied(action.clone()), jobs).await;
        let applied: u64 = applied.iter().sum();
        let still = (coming == 0 && found.recovering().next().is_none()) || (coming > 0 && before == Some(applied));
        if still || Instant::now() >= deadline {
            unanswered.extend(found.unanswered);
            return applied + coming;
        }
        before = Some(applied);
        sleep(RECOUNT_DELAY).await;
    }
}
