//! Queues and destinations, merged over the Directors and the jobs that are between them.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::Hash;
use std::time::Duration;

use axum::Json;
use axum::extract::{Query, State};
use centrifuge_schemas::control::{DestinationInfo, LastError, Listing, QueueInfo, QueueQuery, Reply, Request, Wait};
use centrifuge_schemas::{Name, Selector, Timestamp};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::broadcast::{Unanswered, ask_all};
use super::snapshot::{FleetSnapshot, Scope};
use super::state::{Api, Operator};
use crate::problem::Problem;
use crate::query::{optional, page_size};

/// An error this old no longer counts against a destination that has nothing failing in its queues.
const RECENT: Duration = Duration::from_secs(300);
/// The share of failed attempts from which a destination is failing, and below which it is healthy.
const FAILING_FROM: f64 = 0.5;
const HEALTHY_BELOW: f64 = 0.02;
/// About how many attempts a Director's `failure_ratio` stands for.
const LATEST_ATTEMPTS: u64 = 50;
/// Destinations are ranked here, so each Director is asked for more than the page.
const RANKED_DESTINATIONS: usize = 1_000;

#[derive(Debug, Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ListQuery {
    /// Only this source.
    #[serde(deserialize_with = "optional")]
    source: Option<String>,
    /// Only this destination.
    #[serde(deserialize_with = "optional")]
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
    fn for_directors(self) -> Result<(QueueQuery, usize), Problem> {
        let offset = self.offset.unwrap_or(0);
        let limit = offset.saturating_add(page_size(self.limit)?);
        if limit > QueueQuery::MAX_LIMIT {
            let most = QueueQuery::MAX_LIMIT;
            return Err(Problem::bad_request(format!("offset and limit reach past {most}; narrow the search")));
        }
        let selector = Selector { source: self.source.map(Name::from), destination: self.destination.map(Name::from) };
        Ok((QueueQuery { selector, search: self.search, failing: self.failing.unwrap_or(false), limit }, offset))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Queues {
    /// Longest first.
    pub queues: Vec<QueueView>,
    /// How many match. A queue that is on two Directors, and not on this page or an earlier one, counts twice.
    pub total: u64,
    pub unanswered: Vec<Unanswered>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct QueueView {
    #[serde(flatten)]
    pub queue: QueueInfo,
    /// The age of the oldest waiting job.
    pub oldest_seconds: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Destinations {
    /// Worst first: by health, then by length.
    pub destinations: Vec<DestinationView>,
    pub total: u64,
    pub unanswered: Vec<Unanswered>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct DestinationView {
    #[serde(flatten)]
    pub destination: DestinationInfo,
    pub health: Health,
    /// The age of the oldest waiting job.
    pub oldest_seconds: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Health {
    /// Half or more of its latest attempts failed, or it is not configured.
    Failing,
    /// Some did.
    Degraded,
    Healthy,
}

/// List queues
#[utoipa::path(get, path = "/v1/queues", params(ListQuery), responses((status = 200, body = Queues)))]
pub async fn list_queues(State(api): Api, Query(query): Query<ListQuery>) -> Result<Json<Queues>, Problem> {
    let (query, offset) = query.for_directors()?;
    let (end, now) = (query.limit, Timestamp::now());
    let expect = |reply| if let Reply::Queues(listing) = reply { Some(listing) } else { None };
    let request = Request::Queues(query.clone());
    let (listings, unanswered) = list_everywhere(&api, query, request, expect, QueueInfo::clone).await;
    let Listing { items, total } = merge_queues(listings);
    let view = |queue: QueueInfo| QueueView { oldest_seconds: age(queue.oldest_at, now), queue };
    Ok(Json(Queues { queues: items.into_iter().take(end).skip(offset).map(view).collect(), total, unanswered }))
}

/// List destinations
#[utoipa::path(get, path = "/v1/destinations", params(ListQuery), responses((status = 200, body = Destinations)))]
pub async fn list_destinations(State(api): Api, Query(query): Query<ListQuery>) -> Result<Json<Destinations>, Problem> {
    let (query, offset) = query.for_directors()?;
    let end = query.limit;
    let request = Request::Destinations(QueueQuery { limit: end.max(RANKED_DESTINATIONS), ..query.clone() });
    let expect = |reply| if let Reply::Destinations(listing) = reply { Some(listing) } else { None };
    let (listings, unanswered) = list_everywhere(&api, query, request, expect, as_destination).await;
    let Listing { items, total } = merge_destinations(listings, Timestamp::now());
    Ok(Json(Destinations { destinations: items.into_iter().take(end).skip(offset).collect(), total, unanswered }))
}

/// What one queue adds to its destination.
fn as_destination(queue: &QueueInfo) -> DestinationInfo {
    let QueueInfo { destination, length, oldest_at, waiting, .. } = queue.clone();
    DestinationInfo { destination, queues: 1, length, oldest_at, waiting, ..DestinationInfo::default() }
}

/// A listing from each Director, and one of the queues that are between Directors.
async fn list_everywhere<T>(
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

pub(super) fn merge_queues(listings: Vec<Listing<QueueInfo>>) -> Listing<QueueInfo> {
    let key = |queue: &QueueInfo| (queue.source.clone(), queue.destination.clone());
    let mut merged = merge(listings, key, add_queue);
    // The Directors' own order, so that a page is a slice of the longer listing that the next page asks for.
    merged.items.sort_by_cached_key(|queue| (Reverse((queue.length, queue.failing)), key(queue)));
    merged
}

pub(super) fn merge_destinations(listings: Vec<Listing<DestinationInfo>>, now: Timestamp) -> Listing<DestinationView> {
    let Listing { items, total } = merge(listings, |info| info.destination.clone(), add_destination);
    let view = |destination: DestinationInfo| DestinationView {
        health: health(&destination, now),
        oldest_seconds: age(destination.oldest_at, now),
        destination,
    };
    let mut items: Vec<_> = items.into_iter().map(view).collect();
    items.sort_by_cached_key(|view| {
        (view.health, Reverse(view.destination.length), view.destination.destination.clone())
    });
    Listing { items, total }
}

fn merge<T, K: Eq + Hash>(listings: Vec<Listing<T>>, key: impl Fn(&T) -> K, add: fn(&mut T, T)) -> Listing<T> {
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

fn add_queue(sum: &mut QueueInfo, part: QueueInfo) {
    if part.waiting.is_some() && (part.length > sum.length || sum.waiting.is_none()) {
        (sum.waiting, sum.waiting_until) = (part.waiting, part.waiting_until);
    }
    sum.length += part.length;
    sum.in_flight += part.in_flight;
    sum.retrying += part.retrying;
    sum.concurrency += part.concurrency;
    sum.failing |= part.failing;
    sum.oldest_at = sum.oldest_at.into_iter().chain(part.oldest_at).min();
    sum.last_error = latest(sum.last_error.take(), part.last_error);
}

fn add_destination(sum: &mut DestinationInfo, part: DestinationInfo) {
    // It is paused only if all of its jobs are.
    let unpaused = |info: &DestinationInfo| info.length > 0 && info.waiting != Some(Wait::Paused);
    let tells_more = part.waiting.is_some() && (part.length > sum.length || sum.waiting.is_none());
    if (unpaused(&part), tells_more) > (unpaused(sum), false) {
        sum.waiting = part.waiting;
    }
    let [before, added] = [&*sum, &part].map(|info| (info.succeeded + info.failed).min(LATEST_ATTEMPTS) as f64);
    sum.failure_ratio = (sum.failure_ratio * before + part.failure_ratio * added) / (before + added).max(1.0);
    sum.queues += part.queues;
    sum.failing_queues += part.failing_queues;
    sum.length += part.length;
    sum.in_flight += part.in_flight;
    sum.succeeded += part.succeeded;
    sum.failed += part.failed;
    sum.oldest_at = sum.oldest_at.into_iter().chain(part.oldest_at).min();
    sum.last_error = latest(sum.last_error.take(), part.last_error);
}

fn latest(one: Option<LastError>, other: Option<LastError>) -> Option<LastError> {
    one.into_iter().chain(other).max_by_key(|error| error.at)
}

fn age(since: Option<Timestamp>, now: Timestamp) -> Option<u64> {
    since.map(|since| now.since(since).as_secs())
}

fn health(info: &DestinationInfo, now: Timestamp) -> Health {
    let has_errors =
        info.failing_queues > 0 || info.last_error.as_ref().is_some_and(|last| now.since(last.at) < RECENT);
    if info.waiting == Some(Wait::UnknownDestination) || (has_errors && info.failure_ratio >= FAILING_FROM) {
        Health::Failing
    } else if info.failing_queues > 0 || (has_errors && info.failure_ratio >= HEALTHY_BELOW) {
        Health::Degraded
    } else {
        Health::Healthy
    }
}
