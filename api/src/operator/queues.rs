//! Queues, merged over the Directors and the jobs that are between them.

use std::cmp::Reverse;

use axum::Json;
use axum::extract::{Query, State};
use centrifuge_schemas::Timestamp;
use centrifuge_schemas::control::{Listing, QueueInfo, QueueQuery, Reply, Request};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::broadcast::Unanswered;
use super::listing::{ListQuery, age, latest, list_everywhere, merge};
use super::state::{Api, Operator};
use crate::caller::Caller;
use crate::problem::Problem;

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

/// List queues
#[utoipa::path(get, path = "/v1/queues", params(ListQuery), responses((status = 200, body = Queues)))]
pub async fn list_queues(
    State(api): Api,
    caller: Caller,
    Query(query): Query<ListQuery>,
) -> Result<Json<Queues>, Problem> {
    let (mut query, offset) = query.for_directors()?;
    query.selector.source = caller.narrow(query.selector.source)?;
    let (end, now) = (query.limit, Timestamp::now());
    let (Listing { items, total }, unanswered) = list(&api, query).await;
    let unanswered = Unanswered::for_caller(unanswered, &caller);
    let view = |queue: QueueInfo| QueueView { oldest_seconds: age(queue.oldest_at, now), queue };
    Ok(Json(Queues { queues: items.into_iter().take(end).skip(offset).map(view).collect(), total, unanswered }))
}

pub(super) async fn list(api: &Operator, query: QueueQuery) -> (Listing<QueueInfo>, Vec<Unanswered>) {
    let expect = |reply| if let Reply::Queues(listing) = reply { Some(listing) } else { None };
    let request = Request::Queues(query.clone());
    let (listings, unanswered) = list_everywhere(api, query, request, expect, QueueInfo::clone).await;
    (merge_queues(listings), unanswered)
}

pub(super) fn merge_queues(listings: Vec<Listing<QueueInfo>>) -> Listing<QueueInfo> {
    let key = |queue: &QueueInfo| (queue.source.clone(), queue.destination.clone());
    let mut merged = merge(listings, key, add_queue);
    // The Directors' own order, so that a page is a slice of the longer listing that the next page asks for.
    merged.items.sort_by_cached_key(|queue| (Reverse((queue.length, queue.failing)), key(queue)));
    merged
}

fn add_queue(sum: &mut QueueInfo, part: QueueInfo) {
    if part.waiting.is_some() && (part.length > sum.length || sum.waiting.is_none()) {
        (sum.waiting, sum.waiting_until) = (part.waiting, part.waiting_until);
    }
    sum.length += part.length;
    sum.in_flight += part.in_flight;
    sum.retrying += part.retrying;
    sum.behind += part.behind;
    sum.waiting_for = sum.waiting_for.into_iter().chain(part.waiting_for).min();
    sum.concurrency += part.concurrency;
    sum.failing |= part.failing;
    sum.succeeding = (sum.succeeding || part.succeeding) && !sum.failing;
    sum.oldest_at = sum.oldest_at.into_iter().chain(part.oldest_at).min();
    sum.last_error = latest(sum.last_error.take(), part.last_error);
}
