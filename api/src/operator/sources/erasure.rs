//! Starting a source's erasure, and showing how far it is. The leading Manager carries it out.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use centrifuge_cluster::sources::Erasure;
use centrifuge_schemas::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::change::change;
use super::path::SourcePath;
use crate::caller::Caller;
use crate::operator::state::Api;
use crate::problem::Problem;

const OUT_OF_REACH: [&str; 6] = [
    "Kafka: the jobs, routed, rejects and outcomes topics, until their retention ends",
    "traces",
    "logs",
    "MySQL's binary logs and replicas that lag",
    "backups, and copies of the archive or the history",
    "old or locked versions of objects, in a bucket with versioning or Object Lock",
];

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ErasureView {
    /// `running` or `done`.
    pub state: String,
    #[serde(flatten)]
    pub erasure: Erasure,
    /// Where the source's data may still be, and no erasure reaches.
    pub out_of_reach: Vec<String>,
}

impl ErasureView {
    pub const OUT_OF_REACH: &[&str] = &OUT_OF_REACH;

    fn new(erasure: Erasure) -> Self {
        let state = if erasure.ended_at.is_some() { "done" } else { "running" }.to_owned();
        Self { state, erasure, out_of_reach: OUT_OF_REACH.map(str::to_owned).into() }
    }
}

/// Erase a source
///
/// Erases its waiting jobs, archive lines, history, destinations and tokens. It cannot be undone or stopped.
#[utoipa::path(
    delete,
    path = "/v1/sources/{source}",
    params(SourcePath),
    responses((status = 202, description = "The erasure is under way", body = ErasureView)),
)]
pub async fn erase_source(
    State(api): Api,
    caller: Caller,
    SourcePath { source }: SourcePath,
) -> Result<(StatusCode, Json<ErasureView>), Problem> {
    let erasure = change(&api, move |catalog| Ok(catalog.begin_erasure(&source, Timestamp::now())?)).await?;
    tracing::info!(source = ?erasure.source, by = caller.name(), "erasing a source");
    Ok((StatusCode::ACCEPTED, Json(ErasureView::new(erasure))))
}

/// Show a source's latest erasure
#[utoipa::path(get, path = "/v1/sources/{source}/erasure", params(SourcePath), responses((status = 200, body = ErasureView)))]
pub async fn show_erasure(State(api): Api, SourcePath { source }: SourcePath) -> Result<Json<ErasureView>, Problem> {
    let missing = Problem::new(StatusCode::NOT_FOUND, format!("the source {source:?} has never been erased"));
    let erasure = api.sources.edit(move |catalog| catalog.erasure(&source)).await?;
    erasure.map(|erasure| Json(ErasureView::new(erasure))).ok_or(missing)
}
