//! What the lists of queues and of destinations share.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::Hash;

use centrifuge_schemas::control::{LastError, Listing, QueueInfo, QueueQuery, Reply, Request};
use centrifuge_schemas::{Name, Selector, Timestamp};
use serde::Deserialize;
use utoipa::IntoParams;

use super::broadcast::{Unanswered, ask_all};
use super::snapshot::{FleetSnapshot, Scope};
use super::state::Operator;
use crate::problem::Problem;
use crate::query::{name, optional, page_size};

#[derive(Debug, Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ListQuery {
    /// Only this source.
    #[serde(deserialize_with = "name")]
    source: Option<String>,
    /// Only this destination.
    #[serde(deserialize_with = "name")]
    destination: Option<String>,
    /// Part of a source's or destination's name, in any letter case.
    #[serde(deserialize_with = "optional")]
    search: Option<String>,
    /// Only queues whose latest attempt failed.
    #[serde(deserialize_with = "optional")]
    failing: Option<bool>,
    /// How many to skip.
    #[serde(deserialize_with = "optional")]
    offset: Option<usize>,
    /// From 1 to 1,000; 50 by default.
    #[serde(deserialize_with = "optional")]
    limit: Option<usize>,
}

impl ListQuery {
    /// What to ask each Director, whose answer holds the page and all before it; and where the page starts.
    pub(super) fn for_directors(self) -> Result<(QueueQuery, usize), Problem> {
        let offset = self.offset.unwrap_or(0);
        let limit = offset.saturating_add(page_size(self.limit)?);
        if limit > QueueQuery::MAX_LIMIT {
            let most = QueueQuery::MAX_LIMIT;
            return Err(Problem::bad_request(format!("offset and limit reach past {most}; narrow the search")));
        }
        let selector = Selector { source: self.source.map(Name::from), destination: self.destination.map(Name::from) };
        Ok((
            QueueQuery { selector, search: self.search, failing: self.failing.unwrap_or(false), among: None, limit },
            offset,
        ))
    }
}

/// A listing from each Director, and one of the queues that are between Directors.
pub(super) async fn list_everywhere<T>(
    api: &Operator,
    mut query: QueueQuery,
    request: Request,
    expect: fn(Reply) -> Option<Listing<T>>,
    item: fn(&QueueInfo) -> T,
) -> (Vec<Listing<T>>, Vec<Unanswered>) {
    let found = FleetSnapshot::take(api, Scope::Queues).await;
    let (mut listings, mut unanswered) = ask_all(&api.router, &found.silent(), request, expect).await;
    query.search = query.search.as_deref().map(str::to_lowercase);
    let moving = found.counts().flat_map(|count| &count.queues).filter(|(queue, _)| query.matches(queue, false));
    let items: Vec<_> = moving.map(|(_, queue)| item(queue)).collect();
    listings.push(Listing { total: items.len() as u64, items });
    for (member, report) in found.reports {
        unanswered.extend(report.err().map(|error| Unanswered::director(&member.id, error)));
    }
    unanswered.extend(found.unanswered);
    (listings, unanswered)
}

pub(super) fn merge<T, K: Eq + Hash>(
    listings: Vec<Listing<T>>,
    key: impl Fn(&T) -> K,
    add: fn(&mut T, T),
) -> Listing<T> {
    let mut total: u64 = listings.iter().map(|listing| listing.total).sum();
    let mut merged = HashMap::new();
    for item in listings.into_iter().flat_map(|listing| listing.items) {
        match merged.entry(key(&item)) {
            Entry::Vacant(entry) => drop(entry.insert(item)),
            Entry::Occupied(mut entry) => {
                add(entry.get_mut(), item);
                total = total.saturating_sub(1);
            }
        }
    }
    Listing { items: merged.into_values().collect(), total }
}

pub(super) fn latest(one: Option<LastError>, other: Option<LastError>) -> Option<LastError> {
    one.into_iter().chain(other).max_by_key(|error| error.at)
}

pub(super) fn age(since: Option<Timestamp>, now: Timestamp) -> Option<u64> {
    since.map(|since| now.since(since).as_secs())
}
