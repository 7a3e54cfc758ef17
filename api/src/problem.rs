//! Errors, as RFC 9457 describes them.

use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use centrifuge_schemas::JobId;
use centrifuge_storage::StorageError;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub const MEDIA_TYPE: &str = "application/problem+json";
/// An error's text is a sentence or two; anything longer is not worth passing on.
const ERROR_BYTES: usize = 16 << 10;

/// Why a request failed.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    pub title: String,
    pub status: u16,
    /// The cause, and the way out where there is one.
    pub detail: String,
    /// The invalid jobs of a `POST /v1/jobs`, up to 100.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<InvalidJob>,
    /// With a 503 to `POST /v1/jobs`: the ids of its first jobs, which were taken before the Directors stopped taking any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ids: Vec<JobId>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct InvalidJob {
    pub line: usize,
    /// Its position among the request's jobs, from 1.
    pub job: usize,
    pub detail: String,
}

impl Problem {
    pub(crate) fn new(status: StatusCode, detail: impl ToString) -> Self {
        let title = status.canonical_reason().unwrap_or("Error").to_owned();
        Self { title, status: status.as_u16(), detail: detail.to_string(), errors: Vec::new(), ids: Vec::new() }
    }

    pub(crate) fn bad_request(detail: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    pub(crate) fn forbidden(detail: impl ToString) -> Self {
        Self::new(StatusCode::FORBIDDEN, detail)
    }

    pub(crate) fn conflict(detail: impl ToString) -> Self {
        Self::new(StatusCode::CONFLICT, detail)
    }

    pub(crate) fn internal(detail: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, detail)
    }

    pub(crate) fn unavailable(detail: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, detail)
    }
}

/// An error of the catalog.
impl From<StorageError> for Problem {
    fn from(error: StorageError) -> Self {
        match error {
            StorageError::Invalid(cause) => Self::conflict(cause),
            StorageError::Damaged(cause) => Self::internal(cause),
            error => Self::unavailable(format!("pairs are kept in the catalog, which did not answer: {error}")),
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let advice = match status {
            StatusCode::UNAUTHORIZED => Some([(header::WWW_AUTHENTICATE, "Bearer")]),
            StatusCode::SERVICE_UNAVAILABLE => Some([(header::RETRY_AFTER, "1")]),
            _ => None,
        };
        (status, advice, [(header::CONTENT_TYPE, MEDIA_TYPE)], axum::Json(self)).into_response()
    }
}

/// The router and its extractors refuse in plain text, or with no body at all.
pub async fn as_problem(response: Response, method: &Method, path: &str) -> Response {
    let status = response.status();
    if status.as_u16() < 400 || response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == MEDIA_TYPE) {
        return response;
    }
    let (mut parts, body) = response.into_parts();
    let text = axum::body::to_bytes(body, ERROR_BYTES).await.unwrap_or_default();
    let detail = match status {
        _ if !text.is_empty() => {
            String::from_utf8_lossy(&text).trim().trim_start_matches("Failed to deserialize query string: ").to_owned()
        }
        StatusCode::NOT_FOUND => {
            format!("this process has no route {path}; an ingest serves POST /v1/jobs, and a Manager the rest of /v1")
        }
        StatusCode::METHOD_NOT_ALLOWED => format!("this process does not take {method} on {path}"),
        _ => format!("{method} {path} failed"),
    };
    parts.headers.remove(header::CONTENT_TYPE);
    parts.headers.remove(header::CONTENT_LENGTH);
    (parts.headers, Problem::new(status, detail)).into_response()
}

/// For a source's token. The cause of a server's error names parts of the fleet, so only the log gets it.
pub async fn without_cause(response: Response) -> Response {
    let status = response.status();
    if !status.is_server_error() {
        return response;
    }
    let cause = axum::body::to_bytes(response.into_body(), ERROR_BYTES).await.unwrap_or_default();
    tracing::debug!(cause = ?String::from_utf8_lossy(&cause), "a source's request failed");
    Problem::new(status, "the service cannot answer that right now; try again in a moment").into_response()
}
