//! Directors that refuse or hang when told to, and jobs for them. The tests of the API use this file too.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use centrifuge_cluster::registry::{Fleet, LocalRegistry};
use centrifuge_cluster::sources::{Sources, SourcesParts};
use centrifuge_cluster::{Dialer, FanOut, Link, LinkError, Router};
use centrifuge_schemas::control::{Member, Reply, Request};
use centrifuge_schemas::{Job, Submission};
use centrifuge_storage::catalog::Catalog;
use parking_lot::Mutex;
use tokio::sync::watch;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Mood {
    #[default]
    Taking,
    Refusing,
    Hanging,
}

#[derive(Default)]
pub struct Director {
    pub mood: watch::Sender<Mood>,
    /// Every job that it was given, repeats included.
    pub jobs: Mutex<Vec<Job>>,
}

#[async_trait]
impl Link for Director {
    async fn submit(&self, jobs: Vec<Submission>) -> Result<(), LinkError> {
        if *self.mood.subscribe().wait_for(|mood| *mood != Mood::Hanging).await.unwrap() == Mood::Refusing {
            return Err(LinkError::Refused("it cannot write".into()));
        }
        self.jobs.lock().extend(jobs.iter().map(|submission| Job::clone(submission.job())));
        Ok(())
    }

    async fn control(&self, _: Request) -> Result<Reply, LinkError> {
        Err(LinkError::Refused("ingest only submits".into()))
    }
}

#[derive(Clone)]
pub struct Directors(BTreeMap<String, Arc<Director>>);

impl Dialer for Directors {
    fn dial(&self, member: &Member) -> Result<Arc<dyn Link>, LinkError> {
        Ok(self.0[&member.id].clone())
    }
}

impl Directors {
    pub fn new(count: usize) -> Self {
        Self((0..count).map(|id| (id.to_string(), Arc::default())).collect())
    }

    pub fn get(&self, id: usize) -> &Director {
        &self.0[&id.to_string()]
    }

    pub fn jobs(&self) -> Vec<Job> {
        self.0.values().flat_map(|director| director.jobs.lock().clone()).collect()
    }

    pub fn count(&self) -> usize {
        self.0.values().map(|director| director.jobs.lock().len()).sum()
    }

    /// No source has a pair.
    pub fn fan_out(&self) -> FanOut {
        let fleet = Fleet::new(Arc::new(LocalRegistry::default()), Vec::new(), Catalog::in_memory());
        let keys = watch::channel(Default::default()).1;
        let (sources, following) =
            Sources::new(SourcesParts { catalog: Catalog::in_memory(), fleet, keys, delivers: false });
        tokio::spawn(following);
        let member = |id: &String| Member { id: id.clone(), address: String::new(), accepting: true, has_share: true };
        FanOut {
            router: Router::new(watch::channel(self.0.keys().map(member).collect()).1, Arc::new(self.clone())),
            sources,
        }
    }
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let waiting = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(90), waiting).await.unwrap_or_else(|_| panic!("never: {what}"));
}

pub fn job_line(source: &str, number: usize) -> String {
    format!("{{\"source\":\"{source}\",\"endpoint\":\"http://example.com/\",\"payload\":{number}}}\n")
}

/// The payloads of jobs made by [`job_line`], in order of size.
pub fn numbers(jobs: &[Job]) -> Vec<usize> {
    let mut numbers: Vec<usize> =
        jobs.iter().map(|job| str::from_utf8(&job.payload).unwrap().parse().unwrap()).collect();
    numbers.sort_unstable();
    numbers
}
