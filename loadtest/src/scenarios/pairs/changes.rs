//! Keeps giving pairs new credentials, in the background.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::Result;
use rand::seq::SliceRandom;
use tokio::task::JoinSet;
use tokio::time::interval;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::endpoints::Pairs;
use crate::Api;

/// One PUT.
pub struct Change {
    pub began: Instant,
    pub ended: Instant,
    /// 0 if there was no answer.
    pub status: u16,
}

impl Change {
    pub fn is_acknowledged(&self) -> bool {
        self.status == 200
    }
}

/// Ends when it is stopped or dropped.
pub struct Changes {
    stop: CancellationToken,
    task: AbortOnDropHandle<Result<Vec<Change>>>,
}

impl Changes {
    /// Begins `rate` changes a second, however long they take, at each of `apis` in turn.
    pub fn start(pairs: &Pairs, apis: Vec<Api>, rate: f64) -> Self {
        let stop = CancellationToken::new();
        let task = tokio::spawn(run(pairs.clone(), apis, rate, stop.clone()));
        Self { stop, task: AbortOnDropHandle::new(task) }
    }

    /// Waits for those that have begun, and returns all.
    pub async fn stop(self) -> Result<Vec<Change>> {
        self.stop.cancel();
        self.task.await?
    }
}

async fn run(pairs: Pairs, apis: Vec<Api>, rate: f64, stop: CancellationToken) -> Result<Vec<Change>> {
    // A pair has one change at a time, or it would be open which of two came last.
    let mut idle: VecDeque<_> = (0..pairs.layout.pairs()).map(|number| pairs.layout.pair(number)).collect();
    idle.make_contiguous().shuffle(&mut rand::rng());
    let (mut ticks, mut running, mut changes) =
        (interval(Duration::from_secs_f64(1.0 / rate)), JoinSet::new(), Vec::new());
    for api in apis.into_iter().cycle() {
        if stop.run_until_cancelled(ticks.tick()).await.is_none() {
            break;
        }
        while let Some((pair, change)) = running.try_join_next().transpose()? {
            idle.push_back(pair);
            changes.push(change);
        }
        let Some(pair) = idle.pop_front() else { continue };
        let (pairs, began) = (pairs.clone(), Instant::now());
        running.spawn(async move {
            let status = pairs.try_put(&api, pair).await.map_or(0, |(status, _)| status.as_u16());
            (pair, Change { began, ended: Instant::now(), status })
        });
    }
    changes.extend(running.join_all().await.into_iter().map(|(_, change)| change));
    Ok(changes)
}
