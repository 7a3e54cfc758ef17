//! Which Director gets which job.

use std::sync::Arc;
use std::time::Duration;

use centrifuge_schemas::Submission;
use centrifuge_schemas::control::Member;
use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::lanes::Lanes;
use crate::peers::{Peer, Peers};
use crate::{Dialer, Link, home};

/// How long ordered jobs wait in their lanes: longer than it takes to replace a Director that was killed. Jobs that
/// are submitted again count as new ones, so they may go out twice.
const ORDERED_TIMEOUT: Duration = Duration::from_secs(20);

/// Jobs that no Director took, to be submitted again.
#[derive(Debug)]
pub struct Untaken {
    pub jobs: Vec<Submission>,
    pub cause: String,
}

#[derive(Clone)]
pub struct Router {
    peers: Peers,
    pub(crate) lanes: Lanes,
}

impl Router {
    pub fn new(members: watch::Receiver<Vec<Member>>, dialer: Arc<dyn Dialer>) -> Self {
        let peers = Peers::new(members, dialer);
        Self { lanes: Lanes::new(peers.clone(), rand::random()), peers }
    }

    pub fn has_director(&self) -> bool {
        !self.peers.is_empty()
    }

    pub fn links(&self) -> Vec<(Member, Arc<dyn Link>)> {
        self.peers.all().into_iter().map(|(member, peer)| (member, peer.link.clone())).collect()
    }

    /// Why some ordered jobs have not been taken for this long.
    pub fn ordered_trouble(&self, lasting: Duration) -> Option<String> {
        self.lanes.trouble(lasting)
    }

    /// Returns once the jobs are durable. Ordered ones follow those of the calls that have returned.
    pub async fn submit(&self, mut jobs: Vec<Submission>) -> Result<(), Untaken> {
        let ordered = Vec::from_iter(jobs.extract_if(.., |job| job.slot().is_some()));
        if ordered.is_empty() {
            return self.submit_anywhere(jobs).await;
        }
        let missing = self.lanes.push(ordered.clone()).missing_at(Instant::now() + ORDERED_TIMEOUT);
        let (missing, others) = tokio::join!(biased; missing, self.submit_anywhere(jobs));
        if missing.is_empty() {
            return others;
        }
        let ordered = ordered.into_iter().filter(|job| job.slot().is_some_and(|slot| missing.contains(&slot)));
        let jobs = others.err().into_iter().flat_map(|untaken| untaken.jobs).chain(ordered).collect();
        Err(Untaken {
            jobs,
            cause: self.lanes.trouble(Duration::ZERO).unwrap_or_else(|| "none has answered in time".into()),
        })
    }

    /// Offers each job to its queue's home, and then to the next Director in its order, until one has it durably.
    async fn submit_anywhere(&self, mut jobs: Vec<Submission>) -> Result<(), Untaken> {
        let mut cause = "no Director is running".to_owned();
        let mut candidates = self.peers.answering();
        while !jobs.is_empty() && !candidates.is_empty() {
            let parts = split(std::mem::take(&mut jobs), &candidates);
            let results = join_all(parts.iter().map(|(peer, part)| peer.submit(part.clone()))).await;
            for ((peer, part), result) in parts.into_iter().zip(results) {
                if let Err(error) = result {
                    cause = format!("Director {}: {error}", peer.id);
                    candidates.retain(|candidate| candidate.id != peer.id);
                    jobs.extend(part);
                }
            }
        }
        if jobs.is_empty() { Ok(()) } else { Err(Untaken { jobs, cause }) }
    }
}

fn split(jobs: Vec<Submission>, candidates: &[Arc<Peer>]) -> Vec<(Arc<Peer>, Vec<Submission>)> {
    if let [only] = candidates {
        return vec![(only.clone(), jobs)];
    }
    let ids: Vec<(usize, &str)> = candidates.iter().map(|peer| peer.id.as_str()).enumerate().collect();
    let mut parts: Vec<_> = candidates.iter().map(|peer| (peer.clone(), Vec::new())).collect();
    for job in jobs {
        let index = home(&job.job().queue, &ids, |(_, id)| id).map_or(0, |(index, _)| *index);
        parts[index].1.push(job);
    }
    parts.retain(|(_, part)| !part.is_empty());
    parts
}
