//! Limits that span Directors. A round asks each for its demand, proposes the new split to all, and confirms it only
//! once all have taken it. Until then each uses the lesser of old and new, so the sum holds wherever a round stops.

mod fair;
mod split;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use centrifuge_cluster::{Link, LinkError};
use centrifuge_schemas::Timestamp;
use centrifuge_schemas::control::{Member, Reply, Request, Shares};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use crate::problems::Subject;
use crate::term::Term;
use split::{Demands, Split};

/// Between rounds while there is something to split.
const BUSY_INTERVAL: Duration = Duration::from_millis(500);
/// Between rounds otherwise; these only notice a limit that a reload has added.
const IDLE_INTERVAL: Duration = Duration::from_secs(2);
/// The least time between rounds, however the members change.
const MIN_INTERVAL: Duration = Duration::from_millis(50);
/// How long a Director has to answer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
/// An unchanged split is sent again this often, in case a deposed leader's last proposal arrived late.
const REFRESH_INTERVAL: Duration = Duration::from_secs(10);
/// How long a Director keeps a slot that is in short supply: several rounds, since handing one over takes two.
const TURN: Duration = Duration::from_secs(2);
/// Failed rounds in a row before it is a problem; a Director that is stopping may miss one.
const TOLERATED_FAILURES: u32 = 3;

type Links = BTreeMap<String, (Member, Arc<dyn Link>)>;

struct Rounds<'a> {
    term: &'a Term,
    began: Instant,
    epoch: u64,
    /// The last split that every Director took. None uses more than that.
    agreed: Split,
    /// When it was confirmed, unless a round has failed since.
    confirmed_at: Option<Instant>,
}

/// Runs until it is dropped.
pub(crate) async fn run(term: &Term) {
    // Starting from the time keeps one leader's epochs apart from another's.
    let epoch = Timestamp::now().as_micros().unsigned_abs();
    let mut rounds = Rounds { term, began: Instant::now(), epoch, agreed: BTreeMap::new(), confirmed_at: None };
    let mut members = term.fleet.watch_members();
    let mut failures = 0_u32;
    loop {
        members.mark_unchanged();
        let outcome = rounds.run().await;
        failures = if outcome.is_ok() { 0 } else { failures.saturating_add(1) };
        term.metrics.share_failures.inc_by(outcome.is_err().into());
        let cause = outcome.as_ref().err().filter(|_| failures >= TOLERATED_FAILURES);
        term.problems.set(Subject::Shares, cause.map(|cause| format!("the last split of the limits stands: {cause}")));
        sleep(MIN_INTERVAL).await;
        // New members or the time passing: both start a round.
        let _ = timeout(outcome.unwrap_or(BUSY_INTERVAL).saturating_sub(MIN_INTERVAL), members.changed()).await;
    }
}

impl Rounds<'_> {
    /// Returns the time until the next round.
    async fn run(&mut self) -> Result<Duration, String> {
        let links = self.term.router.links().into_iter();
        let links: Links = links.map(|(member, link)| (member.id.clone(), (member, link))).collect();
        let demands = demands(&links).await?;
        let turn = self.began.elapsed().as_secs() / TURN.as_secs();
        let split = split::split(&demands, &self.agreed, turn as usize);
        let homes = |split: &Split| split.values().next().map(|shares| shares.homes.clone());
        let homes_moved = homes(&split) != homes(&self.agreed);
        if split != self.agreed || self.confirmed_at.is_none_or(|at| at.elapsed() >= REFRESH_INTERVAL) {
            self.install(&links, split).await?;
        }
        let limited = demands.values().any(|demand| !demand.destinations.is_empty() || !demand.queues.is_empty());
        let starting = links.values().any(|(member, _)| !member.has_share);
        // Queues whose home has moved are reported as away from it only now, and have no share until the next round.
        Ok(match (homes_moved, starting || (limited && demands.len() > 1)) {
            (true, _) => MIN_INTERVAL,
            (false, true) => BUSY_INTERVAL,
            (false, false) => IDLE_INTERVAL,
        })
    }

    async fn install(&mut self, links: &Links, split: Split) -> Result<(), String> {
        self.confirmed_at = None;
        self.epoch += 1;
        let epoch = self.epoch;
        self.tell(links, &split, |shares| Request::ProposeShares(Shares { epoch, ..shares.clone() })).await?;
        self.agreed = split;
        self.tell(links, &self.agreed, |_| Request::ConfirmShares(epoch)).await?;
        self.confirmed_at = Some(Instant::now());
        Ok(())
    }

    async fn tell(&self, links: &Links, split: &Split, request: impl Fn(&Shares) -> Request) -> Result<(), String> {
        if !self.term.session.leads() {
            return Err("this Manager no longer leads".into());
        }
        let replies = join_all(split.iter().map(|(id, shares)| ask(&links[id], request(shares)))).await;
        replies.into_iter().try_for_each(|reply| reply.map(drop))
    }
}

/// Leaves out Directors that are gone, and those that have neither a JobDB nor a share yet.
async fn demands(links: &Links) -> Result<Demands, String> {
    let replies = join_all(links.values().map(|link| ask(link, Request::Demand))).await;
    let mut demands = BTreeMap::new();
    for ((id, (member, _)), reply) in links.iter().zip(replies) {
        match reply? {
            Some(Reply::Demand(demand)) if demand.takes_jobs || member.has_share => {
                demands.insert(id.clone(), demand);
            }
            Some(Reply::Demand(_)) | None => {}
            Some(_) => return Err(format!("the Director {id} did not say what its demand is")),
        }
    }
    Ok(demands)
}

/// `None` from a Director that is gone, and so uses nothing. One that merely fails to answer may be using its share.
async fn ask((member, link): &(Member, Arc<dyn Link>), request: Request) -> Result<Option<Reply>, String> {
    match timeout(ANSWER_TIMEOUT, link.control(request)).await {
        Ok(Ok(reply)) => Ok(Some(reply)),
        Ok(Err(LinkError::Gone(_))) => Ok(None),
        Ok(Err(error)) => Err(format!("the Director {} failed to answer: {error}", member.id)),
        Err(_) => Err(format!("the Director {} did not answer within {ANSWER_TIMEOUT:?}", member.id)),
    }
}
