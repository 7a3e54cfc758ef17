use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use centrifuge_schemas::control::{Member, Reply, Request};
use centrifuge_schemas::wire::proto::{ControlMessage, SubmitRequest};
use centrifuge_schemas::{Submission, root_cause};
use tokio::sync::watch;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, Status};

use super::channel::{ADDRESSEE, MESSAGE_BYTES, Security, WINDOW_BYTES};
use super::stubs::director_client::DirectorClient;
use crate::tls::{self, Trust};
use crate::{Dialer, Link, LinkError, Tokens};

/// A Director that is frozen or cut off is given up after both have passed. A slow one still answers pings.
const PING_AFTER: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_millis(2500);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// Longer than a Director lets any call wait.
const CALL_TIMEOUT: Duration = Duration::from_secs(45);

pub struct GrpcDialer {
    security: Security,
    local: Option<(String, Arc<dyn Link>)>,
}

impl GrpcDialer {
    /// `local` is the id and link of this process's own Director, which is called directly.
    pub fn new(security: Security, local: Option<(String, Arc<dyn Link>)>) -> Self {
        Self { security, local }
    }

    fn connect(&self, Member { id, address, .. }: &Member) -> Result<Remote, Box<dyn Error>> {
        let mut endpoint = Endpoint::from_shared(address.to_owned())?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_AFTER)
            .keep_alive_timeout(PING_TIMEOUT)
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES);
        if address.starts_with("https://") {
            let tls = ClientTlsConfig::new().timeout(CONNECT_TIMEOUT);
            let trust = self.security.ca.as_deref().map_or_else(|| Trust::system_and(&[]), Trust::only)?;
            endpoint = endpoint.tls_config_with_verifier(tls, Arc::new(trust))?;
        }
        let client = DirectorClient::new(endpoint.connect_lazy()).max_decoding_message_size(MESSAGE_BYTES);
        Ok(Remote { client, addressee: id.parse()?, tokens: self.security.tokens.clone() })
    }
}

impl Dialer for GrpcDialer {
    fn dial(&self, member: &Member) -> Result<Arc<dyn Link>, LinkError> {
        if let Some((_, local)) = self.local.as_ref().filter(|(id, _)| *id == member.id) {
            return Ok(local.clone());
        }
        match self.connect(member) {
            Ok(remote) => Ok(Arc::new(remote)),
            Err(error) => Err(LinkError::Refused(format!("cannot dial {:?}: {}", member.address, root_cause(&*error)))),
        }
    }
}

struct Remote {
    client: DirectorClient<Channel>,
    addressee: AsciiMetadataValue,
    tokens: watch::Receiver<Tokens>,
}

impl Remote {
    fn request<T>(&self, message: T) -> Result<tonic::Request<T>, LinkError> {
        let mut request = tonic::Request::new(message);
        request.metadata_mut().insert(ADDRESSEE, self.addressee.clone());
        if let Some(token) = self.tokens.borrow().own() {
            let unfit = |_| LinkError::Refused("api.token cannot be sent in a header".into());
            request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().map_err(unfit)?);
        }
        Ok(request)
    }
}

async fn answer<T>(call: impl Future<Output = Result<tonic::Response<T>, Status>>) -> Result<T, LinkError> {
    let answered = tokio::time::timeout(CALL_TIMEOUT, call).await;
    answered
        .map_err(|_| LinkError::Failed("no answer in time".into()))?
        .map(tonic::Response::into_inner)
        .map_err(classify)
}

#[async_trait]
impl Link for Remote {
    async fn submit(&self, jobs: Vec<Submission>) -> Result<(), LinkError> {
        let request = self.request(SubmitRequest { jobs: jobs.iter().map(Into::into).collect() })?;
        answer(self.client.clone().submit(request)).await.map(drop)
    }

    async fn control(&self, request: Request) -> Result<Reply, LinkError> {
        let json = serde_json::to_vec(&request).map_err(|error| LinkError::Refused(error.to_string()))?;
        let reply = answer(self.client.clone().control(self.request(ControlMessage { json })?)).await?;
        serde_json::from_slice(&reply.json).map_err(|error| LinkError::Failed(format!("unreadable reply: {error}")))
    }
}

fn classify(status: Status) -> LinkError {
    let Some(cause) = status.source().map(root_cause) else {
        let message = status.message().to_owned();
        return match status.code() {
            Code::NotFound => LinkError::Gone(message),
            Code::FailedPrecondition | Code::Unauthenticated | Code::InvalidArgument => LinkError::Refused(message),
            _ => LinkError::Failed(message),
        };
    };
    match cause.downcast_ref::<std::io::Error>().map(std::io::Error::kind) {
        Some(std::io::ErrorKind::ConnectionRefused) => LinkError::Gone(cause.to_string()),
        _ => LinkError::Failed(tls::explain(&status, "director.tls_ca").unwrap_or_else(|| cause.to_string())),
    }
}
