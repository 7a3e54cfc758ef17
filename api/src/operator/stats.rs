//! Counts of events by how they ended, from the history, and of those that still wait.

use std::collections::{BTreeMap, HashSet};
use std::str::FromStr;
use std::time::Duration;

use axum::Json;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use centrifuge_schemas::control::QueueQuery;
use centrifuge_schemas::parse::{self, Invalid, quoted};
use centrifuge_schemas::{Moment, Name, Selector, Timestamp};
use centrifuge_storage::history::{self, CountQuery, Counts, Group, GroupBy};
use centrifuge_storage::markers;
use centrifuge_storage::{StorageError, retry};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::broadcast::{Unanswered, add_unanswered};
use super::finished::{self, Reach};
use super::flush::flush;
use super::state::{Api, Operator};
use super::{destinations, queues};
use crate::caller::Caller;
use crate::problem::Problem;
use crate::query::{optional, window};

const LATE_AFTER: Duration = Duration::from_mins(1);
/// Less than the commands wait.
const COUNT_TIMEOUT: Duration = Duration::from_secs(45);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Grouping {
    Source,
    Destination,
    Hour,
    Day,
}

impl FromStr for Grouping {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_lowercase().as_str() {
            "source" => Ok(Self::Source),
            "destination" => Ok(Self::Destination),
            "hour" => Ok(Self::Hour),
            "day" => Ok(Self::Day),
            _ => Err(format!("{} is not one of source, destination, hour and day", quoted(text))),
        }
    }
}

#[derive(Debug)]
struct LateAfter(Duration);

impl FromStr for LateAfter {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        parse::duration(text).map(Self)
    }
}

#[derive(Debug, Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct StatsQuery {
    source: Option<String>,
    destination: Option<String>,
    /// Events that ended at or after this: a date, a timestamp, or an age such as `7d`.
    #[serde(deserialize_with = "optional")]
    #[param(value_type = Option<String>)]
    since: Option<Moment>,
    /// Events that ended before this.
    #[serde(deserialize_with = "optional")]
    #[param(value_type = Option<String>)]
    until: Option<Moment>,
    /// A delivery is late if it took longer; `1m` by default.
    #[serde(deserialize_with = "optional")]
    #[param(value_type = Option<String>)]
    late_after: Option<LateAfter>,
    #[serde(deserialize_with = "optional")]
    #[param(inline)]
    group_by: Option<Grouping>,
}

/// An event counts once: by its first delivery, or else by how its last replay ended.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Figures {
    pub succeeded: u64,
    /// A part of `succeeded`: by a later attempt than the first, or by a replay.
    pub succeeded_after_retry: u64,
    /// A part of `succeeded`: more than `late_after` from its first acceptance.
    pub late: u64,
    pub discarded: u64,
    pub archived: u64,
    /// Events that no pair wanted. They are no part of `archived`.
    #[serde(default)]
    pub unmatched: u64,
    /// Jobs that wait now, whatever `since` and `until` say.
    pub pending: u64,
    /// This and the next: the time from first acceptance to delivery, to three digits.
    pub p50_seconds: Option<f64>,
    pub p99_seconds: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Stats {
    #[serde(flatten)]
    pub total: Figures,
    /// With `group_by`, those that have any event, by name or time.
    pub groups: Vec<StatsGroup>,
    pub late_after_seconds: f64,
    #[serde(flatten)]
    pub reach: Reach,
    /// The latest jobs of these are in no count.
    pub unanswered: Vec<Unanswered>,
}

/// It has the one of its first four fields that `group_by` names. Hours and days are in UTC.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct StatsGroup {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub destination: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hour: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub day: Option<Timestamp>,
    #[serde(flatten)]
    pub figures: Figures,
}

/// Count events by how they ended
#[utoipa::path(get, path = "/v1/stats", params(StatsQuery), responses((status = 200, body = Stats)))]
pub async fn show_stats(
    State(api): Api,
    caller: Caller,
    Query(query): Query<StatsQuery>,
) -> Result<Json<Stats>, Problem> {
    let StatsQuery { source, destination, since, until, late_after, group_by: grouping } = query;
    let (window, late_after) = (window(since, until)?, late_after.map_or(LATE_AFTER, |late| late.0));
    // An unset variable must not put all tenants' figures into one's report.
    if [&source, &destination].contains(&&Some(String::new())) {
        return Err(Problem::bad_request("source or destination is empty; leave it out to count all"));
    }
    if !api.history.is_kept() {
        return Err(Problem::new(StatusCode::CONFLICT, "history.retain is 0s, so there are no outcomes to count"));
    }
    let selector =
        Selector { source: caller.narrow(source.map(Name::from))?, destination: destination.map(Name::from) };
    let group_by = grouping.map(|grouping| match grouping {
        Grouping::Source => GroupBy::Source,
        Grouping::Destination => GroupBy::Destination,
        Grouping::Hour => GroupBy::Period(Duration::from_hours(1)),
        Grouping::Day => GroupBy::Period(Duration::from_hours(24)),
    });
    let place = api.sources_turn.join(&caller)?;
    // In the order in which a job passes them, so that one which ends meanwhile is never left out.
    let Waiting { groups: waiting, oldest_at, mut unanswered } = count_waiting(&api, &selector, group_by).await?;
    let pending = waiting.values().sum();
    // Each flush makes an object, so a source's figures may be a few seconds old.
    if caller.source().is_none() {
        add_unanswered(&mut unanswered, flush(&api).await);
    }
    let unanswered = Unanswered::for_caller(unanswered, &caller);
    let reach = finished::reach(&api).await.map_err(Problem::unavailable)?.for_caller(&caller);
    let _turn = api.sources_turn.take(place.as_ref()).await;
    let query = CountQuery { selector, window: window.clone(), late_after, group_by, replaying: HashSet::new() };
    let (total, mut groups) = count_ended(&api, query, oldest_at).await.map_err(|problem| match caller.source() {
        // The cause has the size of everyone's history.
        Some(_) if problem.status < 500 => {
            Problem { detail: "that time is too long; narrow it with since".into(), ..problem }
        }
        _ => problem,
    })?;

    let has_group =
        |group: &&Group| group_by.is_some() && (matches!(group, Group::Named(_)) || window.contains(&Timestamp::now()));
    waiting.keys().filter(has_group).for_each(|group| _ = groups.entry(group.clone()).or_default());
    let row = |(group, counts): (Group, Counts)| {
        let row =
            StatsGroup { figures: figures(&counts, waiting.get(&group).copied().unwrap_or(0)), ..Default::default() };
        match (group, grouping) {
            (Group::Named(name), Some(Grouping::Source)) => StatsGroup { source: Some(name), ..row },
            (Group::Named(name), _) => StatsGroup { destination: Some(name), ..row },
            (Group::From(start), Some(Grouping::Hour)) => StatsGroup { hour: Some(start), ..row },
            (Group::From(start), _) => StatsGroup { day: Some(start), ..row },
        }
    };
    let (total, groups) = (figures(&total, pending), groups.into_iter().map(row).collect());
    Ok(Json(Stats { total, groups, late_after_seconds: late_after.as_secs_f64(), reach, unanswered }))
}

fn figures(counts: &Counts, pending: u64) -> Figures {
    let Counts { succeeded, succeeded_after_retry, late, discarded, archived, unmatched, replaying, .. } = *counts;
    // A replay may still be in Kafka.
    let pending = pending.max(replaying);
    let [p50_seconds, p99_seconds] = [0.5, 0.99].map(|at| counts.delivery.quantile(at).map(|time| time.as_secs_f64()));
    Figures {
        succeeded,
        succeeded_after_retry,
        late,
        discarded,
        archived,
        unmatched,
        pending,
        p50_seconds,
        p99_seconds,
    }
}

struct Waiting {
    /// By time, they are all in the present period.
    groups: BTreeMap<Group, u64>,
    oldest_at: Option<Timestamp>,
    unanswered: Vec<Unanswered>,
}

async fn count_waiting(api: &Operator, selector: &Selector, group_by: Option<GroupBy>) -> Result<Waiting, Problem> {
    let query = QueueQuery { selector: selector.clone(), limit: QueueQuery::MAX_LIMIT, ..QueueQuery::default() };
    let (mut lengths, unanswered): (Vec<(Name, u64, Option<Timestamp>)>, _) = if group_by == Some(GroupBy::Source) {
        let (listing, unanswered) = queues::list(api, query).await;
        (listing.items.into_iter().map(|queue| (queue.source, queue.length, queue.oldest_at)).collect(), unanswered)
    } else {
        let (listing, unanswered) = destinations::list(api, query).await;
        (listing.items.into_iter().map(|info| (info.destination, info.length, info.oldest_at)).collect(), unanswered)
    };
    lengths.retain(|(_, length, _)| *length > 0);
    if lengths.len() >= QueueQuery::MAX_LIMIT {
        let detail = format!("{} or more queues have jobs; name a source or a destination", QueueQuery::MAX_LIMIT);
        return Err(Problem::new(StatusCode::UNPROCESSABLE_ENTITY, detail));
    }
    let oldest_at = lengths.iter().filter_map(|(.., oldest_at)| *oldest_at).min();
    let (mut waiting, now) = (BTreeMap::new(), Timestamp::now());
    for (name, length, _) in lengths {
        let group = if let Some(GroupBy::Period(period)) = group_by {
            Group::From(now.floor(period))
        } else {
            Group::Named(name)
        };
        *waiting.entry(group).or_default() += length;
    }
    Ok(Waiting { groups: waiting, oldest_at, unanswered })
}

async fn count_ended(
    api: &Operator,
    mut query: CountQuery,
    oldest_waiting: Option<Timestamp>,
) -> Result<(Counts, BTreeMap<Group, Counts>), Problem> {
    let count = async {
        let (_turn, now) = (api.counting.acquire().await, Timestamp::now());
        // An earlier replay would be the oldest job.
        query.replaying = markers::waiting(&*api.history.store, oldest_waiting.unwrap_or(now)).await?;
        history::count(&api.history, &query, now).await
    };
    retry::within(COUNT_TIMEOUT, "it", count).await.map_err(|error| match error {
        StorageError::Invalid(cause) => Problem::new(StatusCode::UNPROCESSABLE_ENTITY, cause),
        error => Problem::unavailable(Unanswered::history(error.to_string())),
    })
}
