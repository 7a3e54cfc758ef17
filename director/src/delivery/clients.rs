//! One HTTP client for each origin, so that idle connections can be counted and closed however many hosts there are.
//! reqwest bounds them only for each host.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use centrifuge_schemas::Destination;
use centrifuge_schemas::settings::Settings;
use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};
use reqwest::Client;
use rustls::{ClientConfig, RootCertStore};
use url::{Position, Url};

use super::guard::Resolver;
use super::{Attempt, Failure, Outcome, request};

/// Shorter than the 60 s after which many load balancers drop a connection without a word.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const REPLY_HEADERS: usize = 256;

pub struct Clients {
    most_idle: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// What the clients were made for. Their guards and roots come from it.
    settings: Option<Arc<Settings>>,
    /// By the extra roots that they trust.
    tls: Vec<(Vec<Vec<u8>>, ClientConfig)>,
    /// The destinations' own URLs, parsed.
    urls: HashMap<Destination, Url>,
    origins: HashMap<Key, Origin>,
    idle: usize,
    clock: u64,
}

type Key = (Destination, String);

struct Origin {
    client: Client,
    made_at: u64,
    used_at: u64,
    /// At most this many of its connections are idle.
    idle: usize,
}

/// The use of one connection.
pub struct Lease<'a> {
    clients: &'a Clients,
    client: Client,
    key: Key,
    made_at: u64,
    /// Without a reply, no connection is left over.
    pub answered: bool,
}

impl Clients {
    pub fn new(most_idle: usize) -> Self {
        Self { most_idle, state: Mutex::default() }
    }

    /// What [`request::locate`] says. A destination's own URL is parsed only once.
    pub fn locate(&self, attempt: &Attempt) -> Result<(Url, bool), Outcome> {
        if attempt.job.endpoint.is_some() {
            return request::locate(attempt);
        }
        let (mut state, destination) = (self.state_for(attempt), &attempt.job.queue.destination);
        if let Some(url) = state.urls.get(destination) {
            return Ok((url.clone(), true));
        }
        request::locate(attempt).inspect(|(url, _)| drop(state.urls.insert(destination.clone(), url.clone())))
    }

    fn state_for(&self, attempt: &Attempt) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        if !state.settings.as_ref().is_some_and(|settings| Arc::ptr_eq(settings, &attempt.settings)) {
            *state = State { settings: Some(attempt.settings.clone()), clock: state.clock, ..State::default() };
        }
        state
    }

    pub fn lease(&self, attempt: &Attempt, url: &Url, trusted: bool) -> Result<Lease<'_>, Outcome> {
        let origin = [url.scheme(), &url[Position::BeforeHost..Position::AfterPort]].join("/");
        let key = (attempt.job.queue.destination.clone(), origin);
        let state = &mut *self.state_for(attempt);
        state.clock += 1;
        let origin = match state.origins.get_mut(&key) {
            Some(origin) => origin,
            None => {
                let client =
                    state.make(attempt, trusted).map_err(|error| Outcome::from_failure(Failure::Config, error))?;
                let origin = Origin { client, made_at: state.clock, used_at: 0, idle: 0 };
                state.origins.entry(key.clone()).or_insert(origin)
            }
        };
        origin.used_at = state.clock;
        if origin.idle > 0 {
            origin.idle -= 1;
            state.idle -= 1;
        }
        Ok(Lease { clients: self, client: origin.client.clone(), key, made_at: origin.made_at, answered: false })
    }
}

impl State {
    fn make(&mut self, attempt: &Attempt, trusted: bool) -> Result<Client, String> {
        let delivery = attempt.settings.delivery(&attempt.job.queue.destination);
        Client::builder()
            .tls_backend_preconfigured(self.tls(&delivery.extra_roots)?)
            .dns_resolver(Resolver::new((!trusted).then_some(&delivery.allow_networks)))
            // On HTTP/2 one source's hanging requests would use up the streams that all sources share.
            .http1_only()
            // A 200 with an untidy head is still a success, and must not be sent again.
            .http1_ignore_invalid_headers_in_responses(true)
            .http1_allow_obsolete_multiline_headers_in_responses(true)
            .http1_allow_spaces_after_header_name_in_responses(true)
            .http1_max_headers(REPLY_HEADERS)
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .no_proxy()
            .pool_idle_timeout(IDLE_TIMEOUT)
            .build()
            .map_err(|error| format!("cannot make an HTTP client: {error}"))
    }

    fn tls(&mut self, extra_roots: &[Vec<u8>]) -> Result<ClientConfig, String> {
        if let Some((_, config)) = self.tls.iter().find(|(roots, _)| roots == extra_roots) {
            return Ok(config.clone());
        }
        let mut roots = system_roots().clone();
        for root in extra_roots {
            roots
                .add(root.as_slice().into())
                .map_err(|error| format!("ca_file has an unusable certificate: {error}"))?;
        }
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let mut config =
            builder.map_err(|error| error.to_string())?.with_root_certificates(roots).with_no_client_auth();
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        self.tls.push((extra_roots.to_vec(), config.clone()));
        Ok(config)
    }

    /// Drops the clients that were used longest ago, which closes their idle connections.
    fn evict(&mut self, down_to: usize) {
        let mut ages: Vec<(u64, usize)> = self.origins.values().map(|origin| (origin.used_at, origin.idle)).collect();
        ages.sort_unstable();
        let mut last_evicted = 0;
        for (used_at, idle) in ages {
            if self.idle <= down_to {
                break;
            }
            self.idle -= idle;
            last_evicted = used_at;
        }
        self.origins.retain(|_, origin| origin.used_at > last_evicted);
    }
}

fn system_roots() -> &'static RootCertStore {
    static ROOTS: OnceLock<RootCertStore> = OnceLock::new();
    ROOTS.get_or_init(|| {
        let found = rustls_native_certs::load_native_certs();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(found.certs);
        if roots.is_empty() {
            tracing::warn!(errors = ?found.errors, "the system has no root certificates; only ca_file is trusted");
        }
        roots
    })
}

impl Lease<'_> {
    pub fn client(&self) -> &Client {
        &self.client
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        let state = &mut *self.clients.state.lock();
        if let Some(origin) = state.origins.get_mut(&self.key).filter(|origin| origin.made_at == self.made_at) {
            // A client counts as at least one connection, so that their number is bounded too.
            let left = usize::from(self.answered || origin.idle == 0);
            origin.idle += left;
            state.idle += left;
            if state.idle > self.clients.most_idle {
                state.evict(self.clients.most_idle * 3 / 4);
            }
        }
    }
}
