//! The table of routes. A new route is a handler with `#[utoipa::path]`, and one line here that says who may call it.
//! Its entry in `/openapi.json` and the refusal of unknown query parameters follow from that attribute.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Path, Request, State};
use axum::middleware::{map_request, map_request_with_state};
use axum::routing::get;
use axum::{Json, Router};
use centrifuge_schemas::Name;
use utoipa::openapi::path::{Operation, ParameterIn};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, OpenApi, Paths, Ref, RefOr, ResponseBuilder};
use utoipa::{OpenApi as _, ToSchema};
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouter};
use utoipa_axum::routes;

use crate::caller::{self, Access, Caller};
use crate::dashboard;
use crate::intake::{self, Intake};
use crate::operator::sources::{erasure, listing, pairs, test_event, tokens};
use crate::operator::{Operator, actions, destinations, flush, job, queues, replays, samples, search, stats, status};
use crate::problem::{MEDIA_TYPE, Problem};
use crate::query::refuse_parameters;

/// The largest is a pair at its limits.
const OPERATOR_BODY_BYTES: usize = 64 << 10;

fn intake_table() -> OpenApiRouter<Arc<Intake>> {
    table([(routes!(intake::submit_jobs), Access::PRODUCE)])
}

fn operator_table() -> OpenApiRouter<Arc<Operator>> {
    table([
        (routes!(caller::show_own_token), Access::ANY),
        (routes!(status::show_status), Access::READ),
        (routes!(samples::show_history), Access::READ),
        (routes!(queues::list_queues), Access::READ.or_its_source()),
        (routes!(destinations::list_destinations), Access::READ),
        (routes!(search::search_jobs), Access::READ.or_its_source()),
        (routes!(job::show_job), Access::READ.or_its_source()),
        (routes!(stats::show_stats), Access::READ.or_its_source()),
        (routes!(flush::flush_now), Access::OPERATE),
        (routes!(replays::start_replay), Access::OPERATE.or_its_editor()),
        (routes!(replays::list_replays), Access::READ.or_its_source()),
        (routes!(replays::show_replay), Access::READ.or_its_source()),
        (routes!(replays::stop_replay), Access::OPERATE.or_its_editor()),
        (routes!(actions::list_pauses), Access::READ),
        (routes!(actions::pause), Access::OPERATE),
        (routes!(actions::resume), Access::OPERATE),
        (routes!(actions::retry), Access::OPERATE),
        (routes!(actions::cancel), Access::OPERATE),
        (routes!(listing::list_sources), Access::READ),
        (routes!(pairs::list_pairs), Access::READ.or_its_source()),
        (routes!(pairs::show_pair), Access::READ.or_its_source()),
        (routes!(pairs::put_pair, pairs::patch_pair, pairs::remove_pair), Access::ADMIN.or_its_editor()),
        (routes!(pairs::rotate_secret), Access::ADMIN.or_its_editor()),
        (routes!(test_event::send_test), Access::ADMIN.or_its_editor()),
        (routes!(tokens::make_token, tokens::list_tokens), Access::ADMIN),
        (routes!(tokens::revoke_token), Access::ADMIN),
        (routes!(erasure::erase_source), Access::ADMIN),
        (routes!(erasure::show_erasure), Access::READ),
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
fn table<S: Clone + Send + Sync + 'static>(
    rows: impl IntoIterator<Item = (UtoipaMethodRouter<S>, Access)>,
) -> OpenApiRouter<S> {
    rows.into_iter().fold(OpenApiRouter::new(), |table, ((schemas, mut paths, mut handler), access)| {
        let mut parameters = operations(&mut paths).flat_map(|operation| operation.parameters.iter().flatten());
        if !parameters.any(|parameter| matches!(parameter, RefOr::T(it) if it.parameter_in == ParameterIn::Query)) {
            handler = handler.route_layer(map_request(refuse_parameters));
        }
        drop(parameters);
        for operation in operations(&mut paths) {
            let before = operation.description.take().map(|text| text + "\n\n").unwrap_or_default();
            operation.description = Some(format!("{before}It needs {}.", access.describe()));
        }
        table.routes((schemas, paths, handler.route_layer(map_request_with_state(access, authorize))))
    })
}

/// A source's token gets no further than its own `{source}`.
async fn authorize(
    State(access): State<Access>,
    caller: Caller,
    Path(names): Path<HashMap<String, Name>>,
    request: Request,
) -> Result<Request, Problem> {
    access.check(&caller)?;
    caller.narrow(names.get("source").cloned()).map(|_| request)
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
