//! The table of routes. A new route is a handler with `#[utoipa::path]`, and one line here. Its entry in
//! `/openapi.json` and the refusal of unknown query parameters follow from that attribute, and it needs the token.

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::middleware::map_request;
use axum::routing::get;
use axum::{Json, Router};
use utoipa::openapi::path::{Operation, ParameterIn};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, OpenApi, Paths, Ref, RefOr, ResponseBuilder};
use utoipa::{OpenApi as _, ToSchema};
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouter};
use utoipa_axum::routes;

use crate::dashboard;
use crate::intake::{self, Intake};
use crate::operator::{Operator, actions, destinations, flush, job, queues, replays, samples, search, stats, status};
use crate::problem::{MEDIA_TYPE, Problem};
use crate::query::refuse_parameters;

/// An action's body is two names, and a replay's is its filters.
const OPERATOR_BODY_BYTES: usize = 16 << 10;

fn intake_table() -> OpenApiRouter<Arc<Intake>> {
    table([routes!(intake::submit_jobs)])
}

fn operator_table() -> OpenApiRouter<Arc<Operator>> {
    table([
        routes!(status::show_status),
        routes!(samples::show_history),
        routes!(queues::list_queues),
        routes!(destinations::list_destinations),
        routes!(search::search_jobs),
        routes!(job::show_job),
        routes!(stats::show_stats),
        routes!(flush::flush_now),
        routes!(replays::start_replay, replays::list_replays),
        routes!(replays::show_replay, replays::stop_replay),
        routes!(actions::list_pauses),
        routes!(actions::pause),
        routes!(actions::resume),
        routes!(actions::retry),
        routes!(actions::cancel),
    ])
}

/// What an ingest serves.
pub fn of_ingest(intake: Intake) -> Router {
    intake_table().with_state(Arc::new(intake)).into()
}

/// What a Manager serves.
pub fn of_manager(operator: Arc<Operator>) -> Router {
    let description = Arc::new(description());
    Router::from(operator_table().with_state(operator))
        .route("/openapi.json", get(async move || Json(description)).route_layer(map_request(refuse_parameters)))
        .merge(dashboard::routes())
        .layer(DefaultBodyLimit::max(OPERATOR_BODY_BYTES))
}

/// A handler that describes query parameters refuses unknown ones as it reads them. The others are made to refuse all.
fn table<S: Clone + Send + Sync + 'static>(rows: impl IntoIterator<Item = UtoipaMethodRouter<S>>) -> OpenApiRouter<S> {
    rows.into_iter().fold(OpenApiRouter::new(), |table, (schemas, mut paths, mut handler)| {
        let mut parameters = operations(&mut paths).flat_map(|operation| operation.parameters.iter().flatten());
        if !parameters.any(|parameter| matches!(parameter, RefOr::T(it) if it.parameter_in == ParameterIn::Query)) {
            handler = handler.route_layer(map_request(refuse_parameters));
        }
        drop(parameters);
        table.routes((schemas, paths, handler))
    })
}

fn operations(paths: &mut Paths) -> impl Iterator<Item = &mut Operation> {
    let items = paths.paths.values_mut();
    items.flat_map(|item| [&mut item.get, &mut item.post, &mut item.put, &mut item.patch, &mut item.delete]).flatten()
}

pub(crate) fn description() -> OpenApi {
    #[derive(utoipa::OpenApi)]
    #[openapi(
        info(title = "Centrifuge", description = "Hands jobs over, shows where they are, and acts on their queues."),
        components(schemas(Problem))
    )]
    struct Head;
    let mut document =
        Head::openapi().merge_from(operator_table().into_openapi()).merge_from(intake_table().into_openapi());
    // The macro fills in an empty one from the crate's manifest.
    document.info.license = None;
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", bearer);
    // The empty requirement stands for a listener without a token.
    document.security = Some(vec![SecurityRequirement::new("token", [""; 0]), SecurityRequirement::default()]);

    let problem = Content::new(Some(Ref::from_schema_name(Problem::name())));
    let error = ResponseBuilder::new().description("An error").content(MEDIA_TYPE, problem).build();
    for operation in operations(&mut document.paths) {
        operation.tags = None;
        // OpenAPI requires one, and the schema already says what is in the reply.
        if let Some(RefOr::T(success)) = operation.responses.responses.get_mut("200") {
            success.description = "Success".to_owned();
        }
        operation.responses.responses.insert("default".to_owned(), error.clone().into());
    }
    document
}
