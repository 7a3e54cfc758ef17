//! Reading and changing pairs.

use std::time::Duration;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Query, State};
use centrifuge_cluster::sources::{Key, Transaction};
use centrifuge_schemas::control::QueueQuery;
use centrifuge_schemas::destination::Span;
use centrifuge_schemas::limits::{CLOCK_SKEW, SOURCE_PAIRS};
use centrifuge_schemas::pair::{Draft, Edit, Editor, Pair, PairEvent, PairEventKind, PairText, Refusal};
use centrifuge_schemas::{Name, Selector, Timestamp, keys};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::change::change;
use super::path::{PairPath, SourcePath, object, optional_object, refuse_during_erasure};
use super::view::{PairBody, PairList, PairView, ReplayOffer};
use crate::caller::Caller;
use crate::operator::broadcast::Unanswered;
use crate::operator::queues;
use crate::operator::state::{Api, Operator};
use crate::problem::Problem;
use crate::query::{optional, page_size};

const GRACE: Duration = Duration::from_hours(24);

#[derive(Debug, Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PageQuery {
    /// How many to skip.
    #[serde(deserialize_with = "optional")]
    offset: Option<usize>,
    /// From 1 to 1,000; 50 by default.
    #[serde(deserialize_with = "optional")]
    limit: Option<usize>,
}

/// List a source's destinations
#[utoipa::path(
    get,
    path = "/v1/sources/{source}/destinations",
    params(SourcePath, PageQuery),
    responses((status = 200, body = PairList)),
)]
pub async fn list_pairs(
    State(api): Api,
    caller: Caller,
    SourcePath { source }: SourcePath,
    Query(page): Query<PageQuery>,
) -> Result<Json<PairList>, Problem> {
    let (offset, limit, own) = (page.offset.unwrap_or(0), page_size(page.limit)?, source.clone());
    let config = api.settings.borrow().clone();
    let (shared, is_source) = (config.clone(), caller.source().is_some());
    let read = move |catalog: &mut Transaction| {
        let pairs = catalog.pairs(&own)?;
        let view = |pair: &Pair| match catalog.pair(&own, &pair.name) {
            Ok(draft) => draft.map(|draft| PairView::new(&draft, &shared)),
            Err(error) => {
                let cause = if is_source { "its settings cannot be read".to_owned() } else { error.to_string() };
                let blank = Draft { pair: pair.clone(), text: PairText::default() };
                Some(PairView { unreadable: Some(cause), ..PairView::new(&blank, &shared) })
            }
        };
        Ok::<_, Problem>((Vec::from_iter(pairs.iter().skip(offset).take(limit).filter_map(view)), pairs.len() as u64))
    };
    let (mut destinations, total) = api.sources.edit(read).await?;
    let unanswered = Unanswered::for_caller(add_queues(&api, source, &mut destinations).await, &caller);
    let open = config.destinations.iter().filter(|(_, shared)| !shared.source_headers.is_empty());
    let open_destinations = open.map(|(name, shared)| (name.clone(), shared.source_headers.clone())).collect();
    Ok(Json(PairList { destinations, total, open_destinations, unanswered }))
}

async fn add_queues(api: &Operator, source: Name, views: &mut [PairView]) -> Vec<Unanswered> {
    if views.is_empty() {
        return Vec::new();
    }
    let (selector, among) =
        (Selector { source: Some(source), destination: None }, views.iter().map(|view| view.name.clone()));
    let query = QueueQuery { selector, among: Some(among.collect()), limit: 2 * SOURCE_PAIRS, ..QueueQuery::default() };
    let (listing, unanswered) = queues::list(api, query).await;
    for queue in &listing.items {
        views.iter_mut().filter(|view| view.name == queue.destination).for_each(|view| view.add_queue(queue));
    }
    unanswered
}

/// Show a source's destination
#[utoipa::path(get, path = "/v1/sources/{source}/destinations/{name}", params(PairPath), responses((status = 200, body = PairView)))]
pub async fn show_pair(State(api): Api, path: PairPath) -> Result<Json<PairView>, Problem> {
    let source = path.source.clone();
    let draft = api.sources.edit(move |catalog| find(catalog, &path)).await?;
    let mut view = PairView::new(&draft, &api.settings.borrow());
    add_queues(&api, source, std::slice::from_mut(&mut view)).await;
    Ok(Json(view))
}

pub(super) fn find(catalog: &Transaction, path: &PairPath) -> Result<Draft, Problem> {
    catalog.pair(&path.source, &path.name)?.ok_or_else(|| path.missing())
}

/// Make or replace a source's destination
///
/// Settings that the body lacks go back to their defaults, but for the signing secrets.
#[utoipa::path(
    put,
    path = "/v1/sources/{source}/destinations/{name}",
    params(PairPath),
    request_body = PairBody,
    responses((status = 200, body = PairView)),
)]
pub async fn put_pair(State(api): Api, caller: Caller, path: PairPath, body: Bytes) -> Result<Json<PairView>, Problem> {
    set(&api, &caller, path, &body, true).await.map(Json)
}

/// Change a source's destination
///
/// Settings and headers that the body lacks stay, and `null` removes one.
#[utoipa::path(
    patch,
    path = "/v1/sources/{source}/destinations/{name}",
    params(PairPath),
    request_body = PairBody,
    responses((status = 200, body = PairView)),
)]
pub async fn patch_pair(
    State(api): Api,
    caller: Caller,
    path: PairPath,
    body: Bytes,
) -> Result<Json<PairView>, Problem> {
    set(&api, &caller, path, &body, false).await.map(Json)
}

async fn set(
    api: &Operator,
    caller: &Caller,
    path: PairPath,
    body: &[u8],
    replaces: bool,
) -> Result<PairView, Problem> {
    let (body, config, secret) = (object(body)?, api.settings.borrow().clone(), new_secret());
    let editor = if caller.source().is_some() { Editor::Source } else { Editor::Operator };
    change(api, move |catalog| {
        let PairPath { source, name } = &path;
        refuse_during_erasure(catalog, source)?;
        let (old, now) = (catalog.pair(source, name)?, Timestamp::now());
        match old {
            None if !replaces => return Err(path.missing()),
            None if [source, name].iter().any(|name| name.trim() != &***name) => {
                return Err(Problem::bad_request(format!("a space begins or ends {source:?} or {name:?}; remove it")));
            }
            None if catalog.pairs(source)?.len() >= SOURCE_PAIRS => {
                return Err(Problem::conflict(format!(
                    "the source has {SOURCE_PAIRS} destinations, which is the limit"
                )));
            }
            _ => {}
        }
        let edit = Edit { source, name, editor, replaces, config: &config, spare_secret: &secret, now };
        let (draft, has_new_secret) = edit.apply(old.as_ref(), body.clone()).map_err(|refusal| match refusal {
            Refusal::Invalid(error) => Problem::bad_request(error),
            Refusal::Forbidden(error) => Problem::forbidden(error),
        })?;
        catalog.put_pair(&draft)?;
        let mut view =
            PairView { signing_secret: has_new_secret.then(|| secret.clone()), ..PairView::new(&draft, &config) };
        match (old.map(|old| old.pair), draft.pair.disabled) {
            (Some(Pair { disabled: Some(disabled), failing_since, .. }), None) => {
                let since = failing_since.unwrap_or(disabled.at) - CLOCK_SKEW;
                view.replay = Some(ReplayOffer { source: source.clone(), destination: name.clone(), since });
            }
            (Some(Pair { disabled: None, .. }), Some(_)) => {
                catalog.add_event(&PairEvent::new(PairEventKind::Disabled, &draft.pair, None, now));
            }
            _ => {}
        }
        Ok(view)
    })
    .await
}

/// Remove a source's destination
///
/// Its waiting jobs go to the archive, with the reason `disabled`.
#[utoipa::path(delete, path = "/v1/sources/{source}/destinations/{name}", params(PairPath), responses((status = 200, body = Removed)))]
pub async fn remove_pair(State(api): Api, caller: Caller, path: PairPath) -> Result<Json<Removed>, Problem> {
    let is_source = caller.source().is_some();
    let remove = move |catalog: &mut Transaction| {
        let pair = catalog
            .pairs(&path.source)?
            .into_iter()
            .find(|pair| pair.name == path.name)
            .ok_or_else(|| path.missing())?;
        refuse_shared(&pair, is_source, "remove")?;
        catalog.remove_pair(pair, Timestamp::now())?;
        Ok(Removed { source: path.source.clone(), name: path.name.clone() })
    };
    change(&api, remove).await.map(Json)
}

#[derive(serde::Serialize, ToSchema)]
pub struct Removed {
    source: Name,
    name: Name,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Rotation {
    /// For how long the old secret signs too; `24h` by default. `0s` revokes it at once.
    #[schema(value_type = Option<String>)]
    grace: Option<Span>,
}

/// Give a source's destination a new signing secret
#[utoipa::path(
    post,
    path = "/v1/sources/{source}/destinations/{name}/rotate-secret",
    params(PairPath),
    request_body = Option<Rotation>,
    responses((status = 200, body = PairView)),
)]
pub async fn rotate_secret(
    State(api): Api,
    caller: Caller,
    path: PairPath,
    body: Bytes,
) -> Result<Json<PairView>, Problem> {
    let Rotation { grace } = keys::read(optional_object(&body)?).map_err(Problem::bad_request)?;
    let (grace, config, secret) = (grace.map_or(GRACE, |grace| grace.0), api.settings.borrow().clone(), new_secret());
    let is_source = caller.source().is_some();
    let rotate = move |catalog: &mut Transaction| {
        let (mut draft, now) = (find(catalog, &path)?, Timestamp::now());
        refuse_shared(&draft.pair, is_source, "rotate the secret of")?;
        if !draft.text.keys.contains_key("signing_secrets") {
            return Err(Problem::conflict("this pair has no secret of its own to rotate; give it signing_secrets"));
        }
        draft.text.rotate(&secret, grace, now);
        draft.pair.updated_at = now;
        catalog.put_pair(&draft)?;
        Ok(PairView { signing_secret: Some(secret.clone()), ..PairView::new(&draft, &config) })
    };
    change(&api, rotate).await.map(Json)
}

pub(super) fn refuse_shared(pair: &Pair, is_source: bool, verb: &str) -> Result<(), Problem> {
    if is_source && !pair.own {
        return Err(Problem::forbidden(format!("a source's token cannot {verb} a shared destination")));
    }
    Ok(())
}

fn new_secret() -> String {
    format!("whsec_{}", Key::generate())
}
