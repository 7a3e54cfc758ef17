use std::sync::Arc;
use std::time::Duration;

use centrifuge_schemas::Submission;
use centrifuge_schemas::wire::proto::{ControlMessage, SubmitReply, SubmitRequest};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Identity, Server, ServerTlsConfig};
use tonic::{Request, Response, Status};

use super::channel::{ADDRESSEE, MESSAGE_BYTES, Security, WINDOW_BYTES};
use super::stubs::director_server::{self, DirectorServer};
use crate::{Bearer, Link, LinkError, TokenRole, Tokens};

/// How long replies that are on their way get after `stop`. A frozen client must not keep the process alive.
const GRACE: Duration = Duration::from_secs(1);

pub async fn serve(
    listener: TcpListener,
    id: String,
    director: Arc<dyn Link>,
    security: Security,
    stop: CancellationToken,
) -> Result<(), tonic::transport::Error> {
    let mut server = Server::builder()
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        .max_frame_size(1 << 20)
        .http2_keepalive_interval(Some(Duration::from_secs(30)));
    if let Some((certificate, key)) = &security.identity {
        server = server.tls_config(ServerTlsConfig::new().identity(Identity::from_pem(certificate, key)))?;
    }
    let service = DirectorServer::new(Service { id, director }).max_decoding_message_size(MESSAGE_BYTES);
    let service = InterceptedService::new(service, move |request| authorise(request, &security.tokens.borrow()));
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    let overdue = async {
        stop.cancelled().await;
        tokio::time::sleep(GRACE).await;
    };
    tokio::select! {
        served = server.add_service(service).serve_with_incoming_shutdown(incoming, stop.cancelled()) => served,
        () = overdue => Ok(()),
    }
}

fn authorise(request: Request<()>, tokens: &Tokens) -> Result<Request<()>, Status> {
    let given = request.metadata().get("authorization").map_or(&[][..], |value| value.as_bytes());
    match Tokens::presented(given).and_then(|token| tokens.bearer(token)) {
        _ if tokens.own().is_none() => Ok(request),
        Some(Bearer { role: TokenRole::Admin, .. }) => Ok(request),
        _ => Err(Status::unauthenticated(
            "api.token is missing or differs from this Director's, and is not among its api.accepted_tokens",
        )),
    }
}

struct Service {
    id: String,
    director: Arc<dyn Link>,
}

impl Service {
    fn open<T>(&self, request: Request<T>) -> Result<T, Status> {
        match request.metadata().get(ADDRESSEE) {
            Some(id) if id != self.id.as_str() => Err(Status::not_found("another Director has its address now")),
            _ => Ok(request.into_inner()),
        }
    }
}

fn status(error: LinkError) -> Status {
    match error {
        LinkError::Refused(cause) | LinkError::Gone(cause) => Status::failed_precondition(cause),
        LinkError::Failed(cause) => Status::aborted(cause),
    }
}

fn invalid(error: impl ToString) -> Status {
    Status::invalid_argument(error.to_string())
}

#[tonic::async_trait]
impl director_server::Director for Service {
    async fn submit(&self, request: Request<SubmitRequest>) -> Result<Response<SubmitReply>, Status> {
        let jobs = self.open(request)?.jobs.into_iter().map(Submission::try_from).collect::<Result<_, _>>();
        self.director.submit(jobs.map_err(invalid)?).await.map_err(status)?;
        Ok(Response::new(SubmitReply {}))
    }

    async fn control(&self, request: Request<ControlMessage>) -> Result<Response<ControlMessage>, Status> {
        let request = serde_json::from_slice(&self.open(request)?.json).map_err(invalid)?;
        let reply = self.director.control(request).await.map_err(status)?;
        let json = serde_json::to_vec(&reply).map_err(|error| Status::internal(error.to_string()))?;
        Ok(Response::new(ControlMessage { json }))
    }
}
