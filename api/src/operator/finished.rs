//! Asking the history, which may be slow or away like any other part of the fleet.

use std::time::Duration;

use centrifuge_schemas::Timestamp;
use centrifuge_storage::history::{self, Found, SearchQuery};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::broadcast::{Unanswered, within};
use super::state::Operator;
use crate::caller::Caller;

/// With the JobDBs' turn before it, this is less than the dashboard waits.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(12);

/// How far back finished jobs are known.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Reach {
    /// When the oldest job in the history finished; null if it has none, and for a source's token.
    pub history_since: Option<Timestamp>,
    /// `history.retain`.
    pub retain_seconds: u64,
}

impl Reach {
    /// The oldest job may be another source's.
    pub(super) fn for_caller(self, caller: &Caller) -> Self {
        Self { history_since: self.history_since.filter(|_| caller.source().is_none()), ..self }
    }

    pub fn describe(&self) -> String {
        match self.history_since {
            Some(since) => format!("The history goes back to {:.0}", jiff::Timestamp::from(since)),
            None if self.retain_seconds > 0 => "The history is empty".to_owned(),
            None => {
                "No history is kept (history.retain), so a finished job is known only until its JobDB is cycled".into()
            }
        }
    }
}

/// It is the quickest question, so it comes first, and a store that is away is not asked another.
pub(super) async fn reach(api: &Operator) -> Result<Reach, Unanswered> {
    let history_since =
        within(SEARCH_TIMEOUT, api.history.start(Timestamp::now())).await.map_err(Unanswered::history)?;
    Ok(Reach { history_since, retain_seconds: api.history.retention.retain.as_secs() })
}

/// Call it after the JobDBs have been read: a JobDB is dropped only once its outcomes are here.
pub(super) async fn search(api: &Operator, query: &SearchQuery) -> Result<Found, Unanswered> {
    within(SEARCH_TIMEOUT, history::search(&api.history, query, Timestamp::now())).await.map_err(Unanswered::history)
}
