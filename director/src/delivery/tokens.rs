//! Each destination's OAuth2 token. It is fetched when an attempt needs it, by one request at a time, and renewed in the
//! background before it expires.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use centrifuge_schemas::settings::Settings;
use centrifuge_schemas::{Destination, Target};
use foldhash::HashMap;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use http::HeaderValue;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use super::attempt::{Attempt, Failure, Outcome};
use super::dialer::Means;
use super::token_server::{Granted, TokenServer};

/// A token is renewed this long before it expires, and not sent in its last moments. Of a short life, these are half
/// and a quarter.
const RENEW_BEFORE: Duration = Duration::from_mins(5);
const STOP_BEFORE: Duration = Duration::from_secs(30);
/// Some endpoints answer 403 for an expired token, but for one this young a 403 is about the job.
const YOUNG: Duration = Duration::from_secs(10);
/// Where a new token has not helped, the next refusal waits so long for other jobs to show that the token is good.
const PROOF_WAIT: Duration = Duration::from_millis(250);
/// After a failure, or a new token that is refused too, the next request waits. The wait doubles between these.
const PAUSE: Range<Duration> = Duration::from_millis(500)..Duration::from_secs(8);

pub struct Token {
    pub header: HeaderValue,
    young_until: Instant,
    /// When the latest request that it got through was sent.
    good_at: Mutex<Instant>,
    renew_at: Instant,
    stop_at: Instant,
}

type Fetch = Shared<BoxFuture<'static, Result<Arc<Token>, String>>>;

pub struct TokenSource {
    server: TokenServer,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    token: Option<Arc<Token>>,
    fetch: Option<Fetch>,
    /// Keeps back every request.
    failed: Hold,
    /// Keeps back those for a token in place of a refused one.
    refused: Hold,
    /// The last job that was sent again with a new token was refused with that too.
    was_futile: bool,
}

#[derive(Default)]
struct Hold {
    /// With why.
    until: Option<(Instant, String)>,
    pause: Duration,
}

impl Hold {
    fn begin(&mut self, cause: String) {
        if self.check().is_ok() {
            self.pause = (2 * self.pause).clamp(PAUSE.start, PAUSE.end);
            self.until = Some((Instant::now() + self.pause, cause));
        }
    }

    fn check(&self) -> Result<(), String> {
        self.until.as_ref().filter(|(until, _)| Instant::now() < *until).map_or(Ok(()), |(_, cause)| Err(cause.clone()))
    }
}

impl TokenSource {
    /// A token that is good, and is not `refused`.
    pub async fn get(self: &Arc<Self>, refused: Option<&Arc<Token>>, deadline: Instant) -> Result<Arc<Token>, Outcome> {
        let failed = |cause| Outcome::from_failure(Failure::Token, cause);
        let fetch = {
            let (state, now) = (&mut *self.state.lock(), Instant::now());
            let is_good = |token: &Arc<Token>| now < token.stop_at && !refused.is_some_and(|it| Arc::ptr_eq(it, token));
            match state.token.clone().filter(is_good) {
                Some(token) if now < token.renew_at => return Ok(token),
                Some(token) => {
                    // If that fails, this one still serves.
                    drop(self.fetch(state));
                    return Ok(token);
                }
                None if refused.is_some() && state.fetch.is_none() => {
                    state.refused.check().and_then(|()| self.fetch(state)).map_err(failed)?
                }
                None => self.fetch(state).map_err(failed)?,
            }
        };
        let late = |_| Err("the token server has not answered within the attempt's timeout".to_owned());
        timeout_at(deadline, fetch).await.unwrap_or_else(late).map_err(failed)
    }

    /// The request that is under way, or a new one.
    fn fetch(self: &Arc<Self>, state: &mut State) -> Result<Fetch, String> {
        if let Some(fetch) = &state.fetch {
            return Ok(fetch.clone());
        }
        state.failed.check()?;
        // A task, so that it goes on when the attempts that wait for it have timed out.
        let task = tokio::spawn(self.clone().renew());
        Ok(state.fetch.insert(task.map(|ended| ended.map_err(|error| error.to_string())?).boxed().shared()).clone())
    }

    async fn renew(self: Arc<Self>) -> Result<Arc<Token>, String> {
        let asked = Instant::now();
        let token = self.server.grant().await.map(|Granted { header, life }| {
            let [renew_at, stop_at] =
                [RENEW_BEFORE.min(life / 2), STOP_BEFORE.min(life / 4)].map(|it| asked + life - it);
            Arc::new(Token {
                header,
                good_at: asked.into(),
                young_until: asked + YOUNG.min(life / 4),
                renew_at,
                stop_at,
            })
        });
        let state = &mut *self.state.lock();
        state.fetch = None;
        match &token {
            Ok(token) => (state.token, state.failed) = (Some(token.clone()), Hold::default()),
            Err(cause) => {
                if state.failed.until.is_none() {
                    tracing::warn!("{cause}; jobs wait when the last token has expired");
                }
                state.failed.begin(cause.clone());
            }
        }
        token
    }

    /// Whether a new token might get another reply than `status`. `sent` is when the request was.
    pub async fn blames(&self, token: &Token, sent: Instant, status: Option<u16>) -> bool {
        if matches!(status, Some(200..=299)) {
            let mut good_at = token.good_at.lock();
            *good_at = sent.max(*good_at);
        }
        if !(status == Some(401) || (status == Some(403) && Instant::now() >= token.young_until)) {
            return false;
        }
        let (refused_at, was_futile) = (Instant::now(), self.state.lock().was_futile);
        if was_futile {
            tokio::time::sleep(PROOF_WAIT).await;
        }
        *token.good_at.lock() < refused_at
    }

    /// `status` is the reply to a request that was sent again with a new token.
    pub fn note_resent(&self, status: Option<u16>) {
        let state = &mut *self.state.lock();
        state.was_futile = matches!(status, Some(401 | 403));
        match status {
            Some(401) => state
                .refused
                .begin("the endpoint answers 401 to new tokens too; check oauth2's scopes and audience".into()),
            Some(200..=299) => state.refused = Hold::default(),
            _ => {}
        }
    }
}

/// With the settings that it was last found to fit. A reload that leaves a destination's alone keeps its token.
type Fitted = (Arc<Settings>, Arc<TokenSource>);

#[derive(Default)]
pub struct Tokens(Mutex<HashMap<Destination, Fitted>>);

impl Tokens {
    pub fn source(&self, attempt: &Attempt) -> Result<Option<Arc<TokenSource>>, String> {
        let (target, destination) = (attempt.target(), &attempt.job.queue.destination);
        let Some(oauth2) = target.oauth2() else { return Ok(None) };
        let sources = &mut *self.0.lock();
        let source = match sources.get(destination) {
            Some((settings, source)) if Arc::ptr_eq(settings, &attempt.settings) => return Ok(Some(source.clone())),
            Some((_, source)) if source.server.oauth2 == *oauth2 && source.server.means == Means::of(target) => {
                source.clone()
            }
            _ => Arc::new(TokenSource {
                server: TokenServer::new(oauth2.clone(), Means::of(target))?,
                state: Mutex::default(),
            }),
        };
        sources.retain(|name, _| attempt.settings.destination(name).is_some_and(|known| known.oauth2.is_some()));
        sources.insert(destination.clone(), (attempt.settings.clone(), source.clone()));
        Ok(Some(source))
    }
}

/// Fetches a token for a destination that has `oauth2`, and drops it.
pub async fn check_token(settings: &Settings, destination: &Destination) -> Result<(), String> {
    let target = Target::new(settings, destination, None);
    let Some(oauth2) = target.oauth2() else { return Ok(()) };
    TokenServer::new(oauth2.clone(), Means::of(target))?.grant().await.map(drop)
}
