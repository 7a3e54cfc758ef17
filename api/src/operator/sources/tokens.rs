//! Tokens for one source.

use std::time::Duration;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use centrifuge_cluster::sources::{SourceRole, SourceToken, Transaction};
use centrifuge_schemas::destination::Span;
use centrifuge_schemas::limits::SOURCE_TOKENS;
use centrifuge_schemas::parse::quoted;
use centrifuge_schemas::{Name, Timestamp, keys, parsed_types};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::path::{SourcePath, optional_object, refuse_during_erasure};
use crate::operator::state::Api;
use crate::problem::Problem;

const EXPIRES_IN: Duration = Duration::from_hours(1);

parsed_types! {
    RoleText(SourceRole) = |text| match text.to_lowercase().as_str() {
        "read" => Ok(SourceRole::Read),
        "edit" => Ok(SourceRole::Edit),
        _ => Err(format!("{} is neither read nor edit", quoted(text))),
    };
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenRequest {
    /// `read` by default.
    #[serde(default, deserialize_with = "RoleText::inner")]
    role: Option<SourceRole>,
    /// `1h` by default.
    #[schema(value_type = Option<String>)]
    expires_in: Option<Span>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct NewToken {
    /// No other reply shows it. The dashboard at `/#token=TOKEN` is the source's own page.
    pub token: String,
    #[serde(flatten)]
    pub about: SourceToken,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TokenList {
    /// Those that have not expired.
    pub tokens: Vec<SourceToken>,
}

/// Make a token for one source
#[utoipa::path(
    post,
    path = "/v1/sources/{source}/tokens",
    params(SourcePath),
    request_body = Option<TokenRequest>,
    responses((status = 200, body = NewToken)),
)]
pub async fn make_token(
    State(api): Api,
    SourcePath { source }: SourcePath,
    body: Bytes,
) -> Result<Json<NewToken>, Problem> {
    let TokenRequest { role, expires_in } = keys::read(optional_object(&body)?).map_err(Problem::bad_request)?;
    let expires_in = expires_in.map_or(EXPIRES_IN, |span| span.0);
    keys::ensure(!expires_in.is_zero(), "expires_in", "must be above zero").map_err(Problem::bad_request)?;
    let make = move |catalog: &mut Transaction| {
        let now = Timestamp::now();
        refuse_during_erasure(catalog, &source)?;
        if catalog.tokens(&source, now)?.len() >= SOURCE_TOKENS {
            let detail = format!("the source has {SOURCE_TOKENS} tokens that have not expired, which is the limit");
            return Err(Problem::conflict(detail));
        }
        let (about, token) = catalog.add_token(&source, role.unwrap_or(SourceRole::Read), now + expires_in);
        Ok(Json(NewToken { token, about }))
    };
    api.sources.edit(make).await
}

/// List a source's tokens
#[utoipa::path(get, path = "/v1/sources/{source}/tokens", params(SourcePath), responses((status = 200, body = TokenList)))]
pub async fn list_tokens(State(api): Api, SourcePath { source }: SourcePath) -> Result<Json<TokenList>, Problem> {
    api.sources.edit(move |catalog| Ok(Json(TokenList { tokens: catalog.tokens(&source, Timestamp::now())? }))).await
}

/// Revoke a source's token
#[utoipa::path(
    delete,
    path = "/v1/sources/{source}/tokens/{id}",
    params(SourcePath, ("id" = String, Path)),
    responses((status = 200, body = SourceToken)),
)]
pub async fn revoke_token(
    State(api): Api,
    Path((source, id)): Path<(Name, String)>,
) -> Result<Json<SourceToken>, Problem> {
    // What was given may be the token itself, so it is not repeated.
    let missing = || Problem::new(StatusCode::NOT_FOUND, "the source has no token with that id");
    api.sources.edit(move |catalog| catalog.remove_token(&source, id.trim())?.map(Json).ok_or_else(missing)).await
}
