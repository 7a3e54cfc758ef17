//! What the routes of a source share: the names in their paths, their bodies, and the refusal during an erasure.

use axum::extract::{FromRequestParts, Path};
use axum::http::StatusCode;
use axum::http::request::Parts;
use centrifuge_cluster::sources::Transaction;
use centrifuge_schemas::limits::NAME_BYTES;
use centrifuge_schemas::{Name, parse};
use serde::Deserialize;
use serde_json::{Map, Value};
use utoipa::IntoParams;

use crate::problem::Problem;

#[derive(Clone, Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct SourcePath {
    pub source: Name,
}

#[derive(Clone, Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct PairPath {
    pub source: Name,
    /// The destination's.
    pub name: Name,
}

fn check(field: &str, name: &str) -> Result<(), Problem> {
    match name.len() {
        // Clients resolve these two in a path, so what was made under one could not be reached again.
        _ if matches!(name, "." | "..") => Err(Problem::bad_request(format!("{field}: {name:?} cannot be a name"))),
        1..=NAME_BYTES => Ok(()),
        bytes => Err(Problem::bad_request(format!("{field}: has {bytes} bytes; a name has 1 to {NAME_BYTES}"))),
    }
}

impl<S: Send + Sync> FromRequestParts<S> for SourcePath {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let Path(path) = Path::<Self>::from_request_parts(parts, state).await.map_err(Problem::bad_request)?;
        check("source", &path.source).map(|()| path)
    }
}

impl<S: Send + Sync> FromRequestParts<S> for PairPath {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let Path(path) = Path::<Self>::from_request_parts(parts, state).await.map_err(Problem::bad_request)?;
        check("source", &path.source).and(check("name", &path.name)).map(|()| path)
    }
}

impl PairPath {
    pub fn missing(&self) -> Problem {
        Problem::new(StatusCode::NOT_FOUND, format!("the source {:?} has no destination {:?}", self.source, self.name))
    }
}

/// The content type is not looked at, and the error quotes nothing, since a body may hold secrets.
pub fn object(body: &[u8]) -> Result<Map<String, Value>, Problem> {
    match serde_json::from_str(&parse::text(body).map_err(Problem::bad_request)?) {
        Ok(Value::Object(fields)) => Ok(fields),
        Ok(_) => Err(Problem::bad_request("the body must be a JSON object")),
        Err(error) => Err(Problem::bad_request(format!("the body is not JSON: {error}"))),
    }
}

/// For a route whose fields all have defaults.
pub fn optional_object(body: &[u8]) -> Result<Value, Problem> {
    if body.trim_ascii().is_empty() { Ok(Map::new().into()) } else { object(body).map(Value::from) }
}

pub fn refuse_during_erasure(catalog: &Transaction, source: &Name) -> Result<(), Problem> {
    match catalog.erasure(source)? {
        Some(erasure) if erasure.ended_at.is_none() => {
            Err(Problem::conflict(format!("the source {source:?} is being erased")))
        }
        _ => Ok(()),
    }
}
