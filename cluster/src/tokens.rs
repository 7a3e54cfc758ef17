//! The config's tokens, for the HTTP API and the Directors' RPC alike.

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
#[display(rename_all = "lowercase")]
pub enum TokenRole {
    Produce,
    Read,
    Operate,
    Admin,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bearer {
    pub name: String,
    pub role: TokenRole,
}

/// The default is no token, which only a listener on loopback may have.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Tokens {
    own: Option<String>,
    /// Digests are compared, so that the time taken tells nothing of a token's length either.
    accepted: Vec<([u8; 32], Bearer)>,
}

impl Tokens {
    /// `own` is an admin's. So are `api.accepted_tokens` among `others`, by which a fleet changes its token one
    /// process at a time.
    pub fn new(own: String, others: impl IntoIterator<Item = (String, Bearer)>) -> Self {
        let admin = (own.clone(), Bearer { name: "api.token".to_owned(), role: TokenRole::Admin });
        let accepted = [admin].into_iter().chain(others).map(|(token, bearer)| (Sha256::digest(token).into(), bearer));
        Self { accepted: accepted.collect(), own: Some(own) }
    }

    /// What this process sends. With one, callers need a token too.
    pub fn own(&self) -> Option<&str> {
        self.own.as_deref()
    }

    /// The token in the value of an `Authorization` header.
    pub fn presented(authorization: &[u8]) -> Option<&[u8]> {
        let (scheme, token) = authorization.split_at_checked("bearer ".len())?;
        scheme.eq_ignore_ascii_case(b"bearer ").then_some(token.trim_ascii())
    }

    pub fn bearer(&self, token: &[u8]) -> Option<&Bearer> {
        let given: [u8; 32] = Sha256::digest(token).into();
        self.accepted.iter().find(|(digest, _)| digest.ct_eq(&given).into()).map(|(_, bearer)| bearer)
    }
}
