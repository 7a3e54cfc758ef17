//! The API's description, generated from its handlers and types.

use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, OpenApi, Ref, RefOr, ResponseBuilder};
use utoipa::{OpenApi as _, ToSchema};

use super::problem::MEDIA_TYPE;
use super::{Problem, actions, history, job, queues, search, status};

#[derive(utoipa::OpenApi)]
#[openapi(
    info(title = "Centrifuge", description = "Hands jobs over, shows where they are, and acts on their queues."),
    paths(
        status::show_status,
        history::show_history,
        queues::list_queues,
        queues::list_destinations,
        search::search_jobs,
        job::show_job,
        actions::list_pauses,
        actions::pause,
        actions::resume,
        actions::retry,
        actions::cancel,
    ),
    components(schemas(Problem))
)]
struct OperatorApi;

pub(super) fn document(intake: Option<OpenApi>) -> OpenApi {
    let mut document = OperatorApi::openapi();
    if let Some(intake) = intake {
        document.merge(intake);
    }
    // The macro fills in an empty one from the crate's manifest.
    document.info.license = None;
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", bearer);
    // The empty requirement stands for a listener without a token.
    document.security = Some(vec![SecurityRequirement::new("token", [""; 0]), SecurityRequirement::default()]);

    let problem = Content::new(Some(Ref::from_schema_name(Problem::name())));
    let error = ResponseBuilder::new().description("An error").content(MEDIA_TYPE, problem).build();
    for operation in document.paths.paths.values_mut().flat_map(|path| [&mut path.get, &mut path.post]).flatten() {
        operation.tags = None;
        // OpenAPI requires one, and the schema already says what is in the reply.
        if let Some(RefOr::T(success)) = operation.responses.responses.get_mut("200") {
            success.description = "Success".to_owned();
        }
        operation.responses.responses.insert("default".to_owned(), error.clone().into());
    }
    document
}
