//! Keeps a caller to one request of a kind at a time.

use std::collections::HashSet;
use std::hash::Hash;

use axum::http::StatusCode;
use centrifuge_schemas::Name;
use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use tokio::sync::MutexGuard;

use crate::caller::Caller;
use crate::problem::Problem;

#[derive(Default)]
pub struct Claims<K>(Mutex<HashSet<K>>);

pub(super) struct Claim<'a, K: Eq + Hash>(&'a Claims<K>, K);

impl<K: Clone + Eq + Hash> Claims<K> {
    /// `refusal` is the detail of the 429, if the key is claimed already.
    pub(super) fn claim(&self, key: K, refusal: &str) -> Result<Claim<'_, K>, Problem> {
        let is_free = self.0.lock().insert(key.clone());
        if is_free { Ok(Claim(self, key)) } else { Err(Problem::new(StatusCode::TOO_MANY_REQUESTS, refusal)) }
    }
}

impl<K: Eq + Hash> Drop for Claim<'_, K> {
    fn drop(&mut self) {
        self.0.0.lock().remove(&self.1);
    }
}

/// The one turn that sources' tokens share at counts and dry runs, so that they never shut an operator out. Each source
/// has one place in its line.
#[derive(Default)]
pub struct SourcesTurn {
    waiting: Claims<Name>,
    turn: tokio::sync::Mutex<()>,
}

impl SourcesTurn {
    /// `None` for an operator, who needs none.
    pub(super) fn join(&self, caller: &Caller) -> Result<Option<Claim<'_, Name>>, Problem> {
        let refusal = "another count for this source is under way; try again in a moment";
        caller.source().map(|source| self.waiting.claim(source.clone(), refusal)).transpose()
    }

    pub(super) async fn take(&self, place: Option<&Claim<'_, Name>>) -> Option<MutexGuard<'_, ()>> {
        OptionFuture::from(place.map(|_| self.turn.lock())).await
    }
}
