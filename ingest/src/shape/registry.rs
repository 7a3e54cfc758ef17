//! The schemas of a schema registry, by their ids. Each is fetched in the background when a record first names it.
//!
//! Only the registry's own word that it has no such schema rejects a record. Any other failure makes it wait.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use centrifuge_cluster::http::{self, Proxy};
use centrifuge_cluster::tls::{self, Trust};
use centrifuge_schemas::form::framing::SchemaId;
use centrifuge_schemas::parse::{Invalid, quoted};
use centrifuge_schemas::{mask, root_cause};
use parking_lot::{Condvar, Mutex};
use reqwest::{Client, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;
use url::Url;

use super::codec::Codec;
use crate::Error;

const TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// For so long, further records with a schema that is missing are rejected without asking again.
const MISSING_FOR: Duration = Duration::from_secs(5);
/// Records that are not framed at all can name any number of ids.
const MAX_SCHEMAS: usize = 4096;
/// Far more than a registry keeps for one schema.
const REPLY_BYTES: usize = 16 << 20;
const MAX_REFERENCES: usize = 256;
/// The registry's error codes for a subject, a version and a schema that it does not have.
const NOT_FOUND: [u32; 3] = [40401, 40402, 40403];

/// `[schema_registry]`. It holds secrets, so it is not `Debug`.
#[derive(Clone)]
pub struct RegistryOptions {
    pub url: Url,
    pub user: Option<String>,
    pub password: Option<String>,
    /// The DER certificates of `ca_file`.
    pub extra_roots: Vec<Vec<u8>>,
}

/// Why a record has no jobs.
#[derive(Debug, derive_more::From)]
pub enum Unshaped {
    Invalid(Invalid),
    /// Not yet: its schema is being fetched.
    Waits(SchemaId),
}

enum Entry {
    Fetching,
    Ready(Arc<Codec>),
    Unusable(Invalid, Instant),
    Failed(Instant),
}

enum Failure {
    Unusable(Invalid),
    /// It does not know the path, or does not take what is in it.
    Misunderstood(String),
    Unanswered(String),
}

#[derive(Default)]
struct State {
    schemas: HashMap<SchemaId, Entry>,
    /// Why the latest request failed, if it did.
    problem: Option<String>,
}

pub struct SchemaRegistry {
    options: RegistryOptions,
    client: Client,
    runtime: Handle,
    state: Mutex<State>,
    fetched: Condvar,
}

#[derive(Deserialize)]
struct Registered {
    schema: String,
    #[serde(rename = "schemaType")]
    kind: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Clone, PartialEq, Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i64,
}

#[derive(Deserialize)]
struct Refusal {
    error_code: u32,
}

impl SchemaRegistry {
    /// It connects at first use.
    pub fn new(options: RegistryOptions) -> Result<Arc<Self>, Error> {
        let tls = || Trust::system_and(&options.extra_roots)?.http1_client();
        let client = http::client(&options.url, Proxy::FromEnvironment, tls)
            .and_then(|client| client.timeout(TIMEOUT).build().map_err(|error| root_cause(&error).to_string()))
            .map_err(|cause| Error(format!("schema_registry: {cause}")))?;
        Ok(Arc::new(Self {
            options,
            client,
            runtime: Handle::current(),
            state: Mutex::default(),
            fetched: Condvar::new(),
        }))
    }

    /// It does not wait. If the schema is not here yet, ask again later.
    pub(super) fn codec(self: &Arc<Self>, id: SchemaId) -> Result<Arc<Codec>, Unshaped> {
        let schemas = &mut self.state.lock().schemas;
        match schemas.get(&id) {
            Some(Entry::Ready(codec)) => return Ok(codec.clone()),
            Some(Entry::Unusable(cause, at)) if at.elapsed() < MISSING_FOR => return Err(cause.clone().into()),
            Some(Entry::Failed(at)) if at.elapsed() < RETRY_AFTER => return Err(Unshaped::Waits(id)),
            Some(Entry::Fetching) => return Err(Unshaped::Waits(id)),
            _ => {}
        }
        if schemas.len() >= MAX_SCHEMAS {
            let mut kept = 0..MAX_SCHEMAS / 2;
            schemas.retain(|_, entry| matches!(entry, Entry::Ready(_)) && kept.next().is_some());
        }
        schemas.insert(id, Entry::Fetching);
        self.runtime.spawn(self.clone().fetch(id));
        Err(Unshaped::Waits(id))
    }

    /// Blocks while the schema is being fetched, for `longest` at most. Returns whether the registry has answered.
    pub fn wait_for(&self, id: SchemaId, longest: Duration) -> bool {
        let mut state = self.state.lock();
        self.fetched.wait_while_for(
            &mut state,
            |state| matches!(state.schemas.get(&id), Some(Entry::Fetching)),
            longest,
        );
        !matches!(state.schemas.get(&id), Some(Entry::Fetching | Entry::Failed(_)))
    }

    pub fn problem(&self) -> Option<String> {
        self.state.lock().problem.clone()
    }

    pub fn origin(&self) -> String {
        mask::origin(&self.options.url)
    }

    /// Asks for a schema as reading would. That it does not exist is a good answer too.
    pub async fn check(&self) -> Result<(), Error> {
        match self.get::<Registered>(&["schemas", "ids", "1"]).await {
            Err(Failure::Unanswered(cause) | Failure::Misunderstood(cause)) => Err(Error(cause)),
            _ => Ok(()),
        }
    }

    async fn fetch(self: Arc<Self>, id: SchemaId) {
        let (entry, problem) = match self.compile(id).await {
            Ok(codec) => (Entry::Ready(codec.into()), None),
            Err(Failure::Unusable(cause)) => {
                (Entry::Unusable(cause.of(format_args!("schema {id}")), Instant::now()), None)
            }
            Err(Failure::Unanswered(cause) | Failure::Misunderstood(cause)) => {
                let problem = format!("cannot get schema {id} from the registry at {}: {cause}", self.origin());
                (Entry::Failed(Instant::now()), Some(problem))
            }
        };
        let mut state = self.state.lock();
        state.schemas.insert(id, entry);
        state.problem = problem;
        self.fetched.notify_all();
    }

    async fn compile(&self, id: SchemaId) -> Result<Codec, Failure> {
        let Registered { schema, kind, references } = self.schema(id).await?;
        let (kind, mut referenced) = (kind.unwrap_or_else(|| "AVRO".to_owned()), Vec::new());
        if kind != "JSON" {
            self.follow(references, &mut Vec::new(), &mut referenced).await?;
        }
        let compiled = tokio::task::spawn_blocking(move || Codec::new(&kind, schema, referenced)).await;
        compiled.unwrap_or_else(|error| Err(Invalid(error.to_string()))).map_err(Failure::Unusable)
    }

    /// Stray bytes can name an id that is out of range, or a GUID where a registry has none. It then answers as a
    /// wrong URL would, but knows the path of a usual id.
    async fn schema(&self, id: SchemaId) -> Result<Registered, Failure> {
        let path = ["schemas", if matches!(id, SchemaId::Guid(_)) { "guids" } else { "ids" }, &id.to_string()];
        match self.get(&path).await {
            Err(Failure::Misunderstood(_)) if self.check().await.is_ok() => match self.get(&path).await {
                Err(Failure::Misunderstood(_)) => {
                    Err(Failure::Unusable(Invalid("the registry takes no such id".into())))
                }
                answered => answered,
            },
            answered => answered,
        }
    }

    /// Adds names and schemas to `found`, each after those that it refers to.
    async fn follow(
        &self,
        references: Option<Vec<Reference>>,
        seen: &mut Vec<Reference>,
        found: &mut Vec<(String, String)>,
    ) -> Result<(), Failure> {
        for reference in references.unwrap_or_default() {
            if seen.contains(&reference) {
                continue;
            } else if seen.len() == MAX_REFERENCES {
                return Err(Failure::Unusable(Invalid(format!("it refers to more than {MAX_REFERENCES} others"))));
            }
            seen.push(reference.clone());
            let Reference { name, subject, version } = reference;
            let inner: Registered = match self.get(&["subjects", &subject, "versions", &version.to_string()]).await {
                Err(Failure::Unusable(cause)) => {
                    Err(Failure::Unusable(cause.of(format_args!("its reference {}", quoted(&name)))))
                }
                other => other,
            }?;
            Box::pin(self.follow(inner.references, seen, found)).await?;
            found.push((name, inner.schema));
        }
        Ok(())
    }

    async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T, Failure> {
        let RegistryOptions { user, password, .. } = &self.options;
        let mut url = self.options.url.clone();
        url.path_segments_mut().iter_mut().for_each(|segments| _ = segments.pop_if_empty().extend(path));
        // Old records may have been written with a version that has been deleted since.
        url.query_pairs_mut().extend_pairs((path[0] == "subjects").then_some(("deleted", "true")));
        url.set_query(url.query().filter(|query| !query.is_empty()).map(str::to_owned).as_deref());
        let request = self.client.get(url);
        let request = if let Some(user) = user { request.basic_auth(user, password.as_ref()) } else { request };
        let unanswered = |error: reqwest::Error| {
            Failure::Unanswered(
                tls::explain(&error, "schema_registry.ca_file").unwrap_or_else(|| root_cause(&error).to_string()),
            )
        };
        let (mut response, mut body) = (request.send().await.map_err(unanswered)?, Vec::new());
        while body.len() <= REPLY_BYTES
            && let Some(chunk) = response.chunk().await.map_err(unanswered)?
        {
            body.extend(chunk);
        }
        if !response.status().is_success() {
            return Err(refusal(response.status(), &body));
        }
        serde_json::from_slice(&body)
            .map_err(|_| Failure::Unanswered("its reply is not a schema; check schema_registry.url".into()))
    }
}

fn refusal(status: StatusCode, body: &[u8]) -> Failure {
    match status.as_u16() {
        404 if serde_json::from_slice(body).is_ok_and(|Refusal { error_code }| NOT_FOUND.contains(&error_code)) => {
            Failure::Unusable(Invalid("the registry does not have it".to_owned()))
        }
        400 | 404 | 422 => Failure::Misunderstood(format!(
            "it answered {status}, and not as a schema registry would; check schema_registry.url"
        )),
        401 | 403 => Failure::Unanswered(format!("it answered {status}; check schema_registry.user and password")),
        _ => Failure::Unanswered(format!("it answered {status}")),
    }
}
