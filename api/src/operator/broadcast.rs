//! Asking many parts of the fleet at once, and going on without those that do not answer.

use std::fmt::Display;
use std::time::Duration;

use centrifuge_cluster::Router;
use centrifuge_cluster::registry::Unreachable;
use centrifuge_schemas::control::{Member, Reply, Request};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::caller::Caller;

/// A frozen process holds a reply up for this long; a busy one needs far less.
pub(super) const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// A retry or cancel may go through millions of jobs.
const ACTION_TIMEOUT: Duration = Duration::from_secs(45);

/// A part of the fleet that a reply lacks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, derive_more::Display)]
#[display("{who} did not answer: {error}")]
pub struct Unanswered {
    /// Such as `Director ID`, `JobDB server HOST:PORT` or `the registry`.
    pub who: String,
    pub error: String,
}

impl Unanswered {
    /// A source's token learns that the reply may lack something, and nothing of the fleet.
    pub(super) fn for_caller(parts: Vec<Self>, caller: &Caller) -> Vec<Self> {
        if caller.source().is_none() || parts.is_empty() {
            return parts;
        }
        vec![Self { who: "a part of the service".to_owned(), error: "try again in a moment".to_owned() }]
    }

    pub(super) fn director(id: &str, error: String) -> Self {
        Self { who: format!("Director {id}"), error }
    }

    pub(super) fn jobdb(name: &str, error: String) -> Self {
        Self { who: format!("JobDB {name}"), error }
    }

    pub(super) fn history(error: String) -> Self {
        Self { who: "the history".to_owned(), error }
    }

    pub(super) fn archive(error: String) -> Self {
        Self { who: "the archive".to_owned(), error }
    }

    pub(super) fn registry(error: String) -> Self {
        Self { who: "the registry".to_owned(), error }
    }
}

impl From<Unreachable> for Unanswered {
    fn from(Unreachable { server, cause }: Unreachable) -> Self {
        Self { who: format!("JobDB server {server}"), error: cause }
    }
}

pub(super) async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, impl Display>>,
) -> Result<T, String> {
    match tokio::time::timeout(limit, call).await {
        Ok(outcome) => outcome.map_err(|error| error.to_string()),
        Err(_) => Err(format!("timed out after {limit:?}")),
    }
}

/// Each Director's reply, of the kind that `expect` takes.
pub(super) async fn ask_each<T>(
    router: &Router,
    except: &[Member],
    request: Request,
    expect: fn(Reply) -> Option<T>,
) -> Vec<(Member, Result<T, String>)> {
    let limit = if matches!(request, Request::Retry(_) | Request::Cancel(_)) { ACTION_TIMEOUT } else { CALL_TIMEOUT };
    let links = router.links().into_iter().filter(|(member, _)| except.iter().all(|other| other.id != member.id));
    let calls = links.map(|(member, link)| {
        let request = request.clone();
        async move {
            let reply = within(limit, link.control(request)).await;
            (member, reply.and_then(|reply| expect(reply).ok_or_else(|| "its reply is of another kind".to_owned())))
        }
    });
    join_all(calls).await
}

/// The replies that came, and the Directors from which none did.
pub(super) async fn ask_all<T>(
    router: &Router,
    except: &[Member],
    request: Request,
    expect: fn(Reply) -> Option<T>,
) -> (Vec<T>, Vec<Unanswered>) {
    let (mut replies, mut unanswered) = (Vec::new(), Vec::new());
    for (member, reply) in ask_each(router, except, request, expect).await {
        match reply {
            Ok(reply) => replies.push(reply),
            Err(error) => unanswered.push(Unanswered::director(&member.id, error)),
        }
    }
    (replies, unanswered)
}

/// Names no part twice.
pub(super) fn add_unanswered(known: &mut Vec<Unanswered>, mut more: Vec<Unanswered>) {
    more.retain(|part| known.iter().all(|it| it.who != part.who));
    known.extend(more);
}
