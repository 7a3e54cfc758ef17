//! The long-lived tasks of a process, and the order in which they stop.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use centrifuge_schemas::limits;
use tokio::task::{AbortHandle, Id, JoinSet};
use tokio_util::sync::CancellationToken;
use tracing::error;

/// Each stage needs the later ones while it stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// What hands jobs to Directors: the consumer settles and commits, and the Manager's drainer lets go.
    Feeders,
    Director,
    Servers,
}

impl Stage {
    const ALL: [Self; 3] = [Self::Feeders, Self::Director, Self::Servers];

    /// Past this, a service is not answering. Giving up loses no job; it can repeat some, as a crash does.
    fn stop_timeout(self) -> Duration {
        match self {
            Self::Feeders => Duration::from_secs(30),
            Self::Director => limits::TIMEOUT + Duration::from_secs(30),
            Self::Servers => Duration::from_secs(10),
        }
    }
}

struct Task {
    stage: Stage,
    name: &'static str,
    handle: AbortHandle,
}

#[derive(Default)]
pub struct Tasks {
    set: JoinSet<Result<()>>,
    running: HashMap<Id, Task>,
    stops: [CancellationToken; Stage::ALL.len()],
}

impl Tasks {
    /// Cancelled when it is that stage's turn to stop.
    pub fn stop_of(&self, stage: Stage) -> CancellationToken {
        self.stops[stage as usize].clone()
    }

    /// `work` must run until its stage stops, and end then.
    pub fn spawn(&mut self, stage: Stage, name: &'static str, work: impl Future<Output = Result<()>> + Send + 'static) {
        let handle = self.set.spawn(work);
        self.running.insert(handle.id(), Task { stage, name, handle });
    }

    /// For work that can be dropped at any point.
    pub fn spawn_background(&mut self, name: &'static str, work: impl Future<Output = Result<()>> + Send + 'static) {
        let stop = self.stop_of(Stage::Servers);
        self.spawn(Stage::Servers, name, async move {
            stop.run_until_cancelled(work).await.transpose()?;
            stop.cancelled().await;
            Ok(())
        });
    }

    /// Waits for a task to end. That is an error unless it was told to stop.
    async fn next(&mut self) -> Result<()> {
        let (id, outcome) = match self.set.join_next_with_id().await {
            Some(Ok(ended)) => ended,
            Some(Err(error)) => (error.id(), Err(error.into())),
            None => std::future::pending().await,
        };
        let Some(Task { stage, name, .. }) = self.running.remove(&id) else { return Ok(()) };
        outcome.with_context(|| format!("{name} failed"))?;
        if self.stop_of(stage).is_cancelled() { Ok(()) } else { Err(anyhow!("{name} ended by itself")) }
    }

    pub async fn failure(&mut self) -> anyhow::Error {
        loop {
            if let Err(error) = self.next().await {
                return error;
            }
        }
    }

    /// Stops every stage, whatever goes wrong in one, and returns the first failure.
    pub async fn stop(mut self) -> Result<()> {
        let mut failures = Vec::new();
        for stage in Stage::ALL {
            self.stop_of(stage).cancel();
            let ended = async {
                while self.running.values().any(|task| task.stage == stage) {
                    failures.extend(self.next().await.err());
                }
            };
            if tokio::time::timeout(stage.stop_timeout(), ended).await.is_err() {
                for (_, task) in self.running.extract_if(|_, task| task.stage == stage) {
                    task.handle.abort();
                    failures.push(anyhow!("{} did not stop within {} s", task.name, stage.stop_timeout().as_secs()));
                }
            }
        }
        let mut failures = failures.into_iter();
        let first = failures.next();
        failures.for_each(|failure| error!(cause = format!("{failure:#}"), "another task failed"));
        first.map_or(Ok(()), Err)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use parking_lot::Mutex;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_stage_is_told_to_stop_only_once_the_one_before_has_ended() {
        let (mut tasks, ended) = (Tasks::default(), Arc::new(Mutex::new(Vec::new())));
        for (stage, seconds) in [(Stage::Servers, 1), (Stage::Director, 2), (Stage::Feeders, 3)] {
            let (stop, ended) = (tasks.stop_of(stage), ended.clone());
            tasks.spawn(stage, "a task", async move {
                stop.cancelled().await;
                tokio::time::sleep(Duration::from_secs(seconds)).await;
                ended.lock().push(stage);
                Ok(())
            });
        }
        tasks.stop().await.unwrap();
        assert_eq!(*ended.lock(), Stage::ALL);
    }

    #[tokio::test]
    async fn a_task_that_ends_or_panics_is_a_failure() {
        let mut tasks = Tasks::default();
        tasks.spawn(Stage::Feeders, "the consumer", async { Ok(()) });
        assert_eq!(tasks.failure().await.to_string(), "the consumer ended by itself");
        tasks.spawn(Stage::Director, "the Director", async { panic!("a bug") });
        assert_eq!(tasks.failure().await.to_string(), "the Director failed");
    }

    #[tokio::test(start_paused = true)]
    async fn a_task_that_hangs_keeps_no_other_from_stopping() {
        let mut tasks = Tasks::default();
        let director = tasks.stop_of(Stage::Director);
        tasks.spawn(Stage::Feeders, "the consumer", std::future::pending());
        assert_eq!(tasks.stop().await.unwrap_err().to_string(), "the consumer did not stop within 30 s");
        assert!(director.is_cancelled());
    }
}
