//! `api.token` and `api.accepted_tokens`, for the HTTP API and the Directors' RPC alike.

use sha2::{Digest, Sha256};
use subtle::{Choice, ConstantTimeEq};

/// The default is no token, which only a listener on loopback may have.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Tokens {
    own: Option<String>,
    /// Digests are compared, so that the time taken tells nothing of a token's length either.
    accepted: Vec<[u8; 32]>,
}

impl Tokens {
    /// `others` are accepted too, so that a fleet can change its token one process at a time.
    pub fn new(own: String, others: &[String]) -> Self {
        let accepted = others.iter().chain([&own]).map(|token| Sha256::digest(token).into()).collect();
        Self { own: Some(own), accepted }
    }

    /// What this process sends. With one, callers need a token too.
    pub fn own(&self) -> Option<&str> {
        self.own.as_deref()
    }

    /// `authorization` is the value of that header.
    pub fn check(&self, authorization: &[u8]) -> Result<(), &'static str> {
        match authorization.split_at_checked("bearer ".len()) {
            _ if self.own.is_none() => Ok(()),
            Some((scheme, given)) if scheme.eq_ignore_ascii_case(b"bearer ") => {
                let given: [u8; 32] = Sha256::digest(given.trim_ascii()).into();
                let known = self.accepted.iter().fold(Choice::from(0), |known, token| known | token.ct_eq(&given));
                bool::from(known).then_some(()).ok_or("the token is neither api.token nor one of api.accepted_tokens")
            }
            _ => Err("this API needs the token in api.token, as `Authorization: Bearer TOKEN`"),
        }
    }
}
