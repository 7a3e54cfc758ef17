//! Destinations, merged over the Directors and the jobs that are between them.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use axum::Json;
use axum::extract::{Query, State};
use centrifuge_schemas::control::{DestinationInfo, Listing, QueueInfo, QueueQuery, Reply, Request, Wait};
use centrifuge_schemas::{Name, Timestamp};
use centrifuge_storage::StorageError;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::broadcast::{CALL_TIMEOUT, Unanswered, add_unanswered, ask_all, within};
use super::health::{Health, Verdicts};
use super::listing::{ListQuery, age, latest, list_everywhere, merge};
use super::state::{Api, Operator};
use crate::problem::Problem;

/// About how many attempts a Director's `failure_ratio` stands for.
const LATEST_ATTEMPTS: u64 = 50;
/// Destinations are ranked here, so each Director is asked for more than the page.
const RANKED_DESTINATIONS: usize = 1_000;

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

/// List destinations
///
/// `search` and `failing` choose destinations, whose figures are then of all their queues. With `source`, they are of
/// that source's.
#[utoipa::path(get, path = "/v1/destinations", params(ListQuery), responses((status = 200, body = Destinations)))]
pub async fn list_destinations(State(api): Api, Query(query): Query<ListQuery>) -> Result<Json<Destinations>, Problem> {
    let (query, offset) = query.for_directors()?;
    let (end, query) = (query.limit, QueueQuery { limit: query.limit.max(RANKED_DESTINATIONS), ..query });
    let (mut listing, mut unanswered) = list(&api, query.clone()).await;
    let mut verdicts = Verdicts::default();
    let is_whole = query.selector.source.is_none();
    if is_whole {
        let read = within(CALL_TIMEOUT, Verdicts::read(&api.fleet.records(), Timestamp::now())).await;
        verdicts = read.map_err(|error| unanswered.push(Unanswered::registry(error))).unwrap_or_default();
    }
    let listed: BTreeSet<Name> = listing.items.iter().map(|info| info.destination.clone()).collect();
    let mut idle = BTreeSet::new();
    if is_whole && !query.failing {
        let (configured, text) =
            (api.settings.borrow().clone(), query.search.as_deref().unwrap_or_default().to_lowercase());
        let is_asked = |name: &&Name| query.selector.destination.as_ref().is_none_or(|asked| asked == *name);
        let known = configured.destinations.keys().chain(verdicts.unwell()).filter(is_asked);
        idle.extend(known.filter(|name| name.to_lowercase().contains(&text) && !listed.contains(*name)).cloned());
    }
    if query.search.is_some() || query.failing {
        let (whole, silent) =
            list(&api, QueueQuery { search: None, failing: false, among: Some(listed), ..query }).await;
        listing.items = whole.items;
        add_unanswered(&mut unanswered, silent);
    }
    if is_whole && unanswered.is_empty() {
        remember(&api, &mut verdicts, &listing.items).await;
    }
    let total = listing.total + idle.len() as u64;
    let idle = idle.into_iter().map(|destination| DestinationInfo { destination, ..DestinationInfo::default() });
    let ranked = rank(listing.items.into_iter().chain(idle), &verdicts, Timestamp::now());
    Ok(Json(Destinations { destinations: ranked.into_iter().take(end).skip(offset).collect(), total, unanswered }))
}

fn listing(reply: Reply) -> Option<Listing<DestinationInfo>> {
    if let Reply::Destinations(listing) = reply { Some(listing) } else { None }
}

/// In no order.
pub(super) async fn list(api: &Operator, query: QueueQuery) -> (Listing<DestinationInfo>, Vec<Unanswered>) {
    let request = Request::Destinations(query.clone());
    let (listings, unanswered) = list_everywhere(api, query, request, listing, as_destination).await;
    (merge(listings, |info| info.destination.clone(), add_destination), unanswered)
}

/// Keeps the destinations' health for after a restart, whether or not anyone is looking.
pub(super) async fn keep_health(api: &Operator) -> Result<(), StorageError> {
    let query = QueueQuery { limit: RANKED_DESTINATIONS, ..QueueQuery::default() };
    let (listings, silent) = ask_all(&api.router, &[], Request::Destinations(query), listing).await;
    if silent.is_empty() {
        let mut verdicts = Verdicts::read(&api.fleet.records(), Timestamp::now()).await?;
        remember(api, &mut verdicts, &merge(listings, |info| info.destination.clone(), add_destination).items).await;
    }
    Ok(())
}

async fn remember(api: &Operator, verdicts: &mut Verdicts, destinations: &[DestinationInfo]) {
    if verdicts.learn(destinations, Timestamp::now())
        && let Err(error) = within(CALL_TIMEOUT, verdicts.write(&api.fleet.records())).await
    {
        tracing::debug!(error, "cannot keep the destinations' health");
    }
}

pub(super) fn rank(
    all: impl Iterator<Item = DestinationInfo>,
    verdicts: &Verdicts,
    now: Timestamp,
) -> Vec<DestinationView> {
    let view = |mut destination: DestinationInfo| DestinationView {
        health: verdicts.judge(&mut destination),
        oldest_seconds: age(destination.oldest_at, now),
        destination,
    };
    let mut views: Vec<_> = all.map(view).collect();
    // One that is idle and unknown is of less interest than a healthy one at work.
    let order = |view: &DestinationView| {
        (view.health.min(Health::Unknown), Reverse(view.destination.length), Reverse(view.health))
    };
    views.sort_by_cached_key(|view| (order(view), view.destination.destination.clone()));
    views
}

/// What one queue adds to its destination.
fn as_destination(queue: &QueueInfo) -> DestinationInfo {
    let QueueInfo { destination, length, retrying, oldest_at, waiting, .. } = queue.clone();
    DestinationInfo { destination, queues: 1, length, retrying, oldest_at, waiting, ..DestinationInfo::default() }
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
    sum.retrying += part.retrying;
    sum.succeeded += part.succeeded;
    sum.failed += part.failed;
    sum.oldest_at = sum.oldest_at.into_iter().chain(part.oldest_at).min();
    sum.last_error = latest(sum.last_error.take(), part.last_error);
}
