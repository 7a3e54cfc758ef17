//! Who is calling, and what each kind of token may do.

use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use centrifuge_cluster::sources::{SourceRole, SourceToken};
use centrifuge_cluster::{Bearer, TokenRole};
use centrifuge_schemas::{Name, Timestamp};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::problem::Problem;

#[derive(Clone, Debug)]
pub enum Caller {
    /// With one of the config's tokens, or on a listener that has none.
    Operator(Bearer),
    Source(SourceToken),
}

/// The tokens that a route takes, beside an admin's.
#[derive(Clone, Copy)]
pub struct Access {
    roles: &'static [TokenRole],
    /// A handler that takes a source's token must keep it to that source, unless its path has a `{source}`.
    source_roles: &'static [SourceRole],
}

impl Access {
    pub const ADMIN: Self = Self { roles: &[], source_roles: &[] };
    pub const PRODUCE: Self = Self { roles: &[TokenRole::Produce], ..Self::ADMIN };
    pub const OPERATE: Self = Self { roles: &[TokenRole::Operate], ..Self::ADMIN };
    pub const READ: Self = Self { roles: &[TokenRole::Read, TokenRole::Operate], ..Self::ADMIN };
    pub const ANY: Self =
        Self { roles: &[TokenRole::Produce, TokenRole::Read, TokenRole::Operate], ..Self::ADMIN }.or_its_source();

    pub const fn or_its_source(self) -> Self {
        Self { source_roles: &[SourceRole::Read, SourceRole::Edit], ..self }
    }

    pub const fn or_its_editor(self) -> Self {
        Self { source_roles: &[SourceRole::Edit], ..self }
    }

    pub fn check(self, caller: &Caller) -> Result<(), Problem> {
        let own = match caller {
            Caller::Operator(Bearer { role, .. }) if *role == TokenRole::Admin || self.roles.contains(role) => {
                return Ok(());
            }
            Caller::Source(token) if self.source_roles.contains(&token.role) => return Ok(()),
            Caller::Operator(Bearer { name, role }) => format!("the token {name:?} has the role {role}"),
            Caller::Source(token) => format!("this is a source's {} token", token.role),
        };
        Err(Problem::forbidden(format!("{own}, and this needs {}", self.describe())))
    }

    pub fn describe(self) -> String {
        let roles = self.roles.iter().chain(&[TokenRole::Admin]).map(ToString::to_string);
        let sources = match Vec::from_iter(self.source_roles.iter().map(ToString::to_string)).join(" or ") {
            none if none.is_empty() => none,
            roles => format!(", or the source's own {roles} token"),
        };
        format!("the role {}{sources}", Vec::from_iter(roles).join(" or "))
    }
}

impl Caller {
    /// The one source that it may know of, if it is kept to one.
    pub fn source(&self) -> Option<&Name> {
        if let Self::Source(token) = self { Some(&token.source) } else { None }
    }

    /// The source that a request is about: the one that it names, or else the caller's own.
    pub fn narrow(&self, named: Option<Name>) -> Result<Option<Name>, Problem> {
        match (self.source(), named) {
            (Some(own), Some(named)) if *own != named => {
                Err(Problem::forbidden(format!("this token is for the source {own:?} alone")))
            }
            (own, named) => Ok(named.or_else(|| own.cloned())),
        }
    }

    /// For logs.
    pub fn name(&self) -> &str {
        match self {
            Self::Operator(bearer) => &bearer.name,
            Self::Source(token) => &token.id,
        }
    }
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = Problem;

    /// The listener's guard has put it there.
    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        parts.extensions.get().cloned().ok_or_else(|| Problem::new(StatusCode::UNAUTHORIZED, "this needs a token"))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct OwnToken {
    /// Its `name` in the config, or a source's token's id.
    pub name: String,
    /// `produce`, `read`, `operate` or `admin`; with a `source`, `read` or `edit`.
    pub role: String,
    pub source: Option<Name>,
    pub expires_at: Option<Timestamp>,
}

/// Show what the caller's token is for
#[utoipa::path(get, path = "/v1/token", responses((status = 200, body = OwnToken)))]
pub async fn show_own_token(caller: Caller) -> Json<OwnToken> {
    let (role, expires_at) = match &caller {
        Caller::Operator(bearer) => (bearer.role.to_string(), None),
        Caller::Source(token) => (token.role.to_string(), Some(token.expires_at)),
    };
    Json(OwnToken { name: caller.name().to_owned(), role, source: caller.source().cloned(), expires_at })
}
