//! The sources that have pairs.

use std::cmp::Reverse;

use axum::Json;
use axum::extract::{Query, State};
use centrifuge_schemas::Name;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::operator::state::Api;
use crate::problem::Problem;
use crate::query::{optional, page_size};

#[derive(Debug, Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct SourceQuery {
    /// Part of a source's name, in any letter case.
    #[serde(deserialize_with = "optional")]
    search: Option<String>,
    /// How many to skip.
    #[serde(deserialize_with = "optional")]
    offset: Option<usize>,
    /// From 1 to 1,000; 50 by default.
    #[serde(deserialize_with = "optional")]
    limit: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SourceList {
    /// Those with a failing or disabled destination first, and then by name.
    pub sources: Vec<SourceRow>,
    pub total: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct SourceRow {
    pub source: Name,
    pub destinations: u64,
    /// This and the next are parts of `destinations`.
    pub failing: u64,
    pub disabled: u64,
}

/// List the sources that have destinations of their own
#[utoipa::path(get, path = "/v1/sources", params(SourceQuery), responses((status = 200, body = SourceList)))]
pub async fn list_sources(State(api): Api, Query(query): Query<SourceQuery>) -> Result<Json<SourceList>, Problem> {
    let (limit, text) = (page_size(query.limit)?, query.search.map(|text| text.to_lowercase()));
    api.sources.refresh().await.map_err(Problem::unavailable)?;
    let mut rows = Vec::new();
    for (source, pairs) in api.sources.known().table.sources() {
        let mut row = SourceRow { source: source.clone(), ..SourceRow::default() };
        for pair in pairs.iter().map(|loaded| &loaded.pair).filter(|pair| !pair.is_removed()) {
            row.destinations += 1;
            row.disabled += u64::from(pair.disabled.is_some());
            row.failing += u64::from(pair.disabled.is_none() && pair.failing_since.is_some());
        }
        if row.destinations > 0 && text.as_ref().is_none_or(|text| source.to_lowercase().contains(text)) {
            rows.push(row);
        }
    }
    let is_unwell = |row: &SourceRow| Reverse(row.failing + row.disabled > 0);
    rows.sort_unstable_by(|one, other| (is_unwell(one), &one.source).cmp(&(is_unwell(other), &other.source)));
    let total = rows.len() as u64;
    Ok(Json(SourceList { sources: rows.into_iter().skip(query.offset.unwrap_or(0)).take(limit).collect(), total }))
}
