use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use centrifuge_cluster::{Dialer, Link, LinkError, Router, Tracer};
use centrifuge_schemas::control::{Member, Reply, Request};
use centrifuge_schemas::{Job, Submission};
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use tokio::sync::watch;

use crate::{Publisher, intake};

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

    pub fn router(&self) -> Router {
        let member = |id: &String| Member { id: id.clone(), address: String::new(), accepting: true, has_share: true };
        Router::new(watch::channel(self.0.keys().map(member).collect()).1, Arc::new(self.clone()))
    }

    /// Serves the HTTP intake, with no named destination, and returns its address.
    pub async fn intake(&self) -> String {
        let app =
            intake::router(self.router(), watch::channel(Arc::default()).1, Tracer::off(), &mut Registry::default());
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, app).into_future());
        url
    }

    pub async fn publisher(&self) -> Publisher {
        Publisher::intake(&self.intake().await, None, &[]).unwrap()
    }
}
