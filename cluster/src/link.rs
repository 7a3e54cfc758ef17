//! What one role needs of another.

use std::sync::Arc;

use async_trait::async_trait;
use centrifuge_schemas::Submission;
use centrifuge_schemas::control::{Member, Reply, Request};

/// A way to one Director, in this process or over gRPC. Every call ends within a bounded time.
#[async_trait]
pub trait Link: Send + Sync {
    /// Returns once the jobs are durable.
    async fn submit(&self, jobs: Vec<Submission>) -> Result<(), LinkError>;

    async fn control(&self, request: Request) -> Result<Reply, LinkError>;
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LinkError {
    /// Nothing was taken.
    #[error("{0}")]
    Refused(String),
    /// Nothing listens there, so nothing was taken.
    #[error("{0}")]
    Gone(String),
    /// The outcome is unknown.
    #[error("{0}")]
    Failed(String),
}

pub trait Dialer: Send + Sync {
    /// Does not wait for a connection.
    fn dial(&self, member: &Member) -> Result<Arc<dyn Link>, LinkError>;
}

/// What the API needs of the Manager in its process.
pub trait ManagerStatus: Send + Sync {
    /// What keeps the leading Manager, this one or another, from its work.
    fn problems(&self) -> Vec<String>;

    /// Takes the number of jobs between Directors, for a metric that only the leader shows.
    fn show_moving_jobs(&self, jobs: u64);
}
