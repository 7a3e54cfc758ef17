//! The intake over HTTP, and what publishes through it.

#[path = "../../../ingest/src/tests/directors.rs"]
mod directors;
mod intake;
mod replay;

use std::sync::Arc;

use centrifuge_cluster::Tracer;
use centrifuge_cluster::http::Proxy;
use prometheus_client::registry::Registry;
use tokio::sync::watch;

use self::directors::Directors;
use crate::{App, Client, Intake, routes};

/// Serves the intake, with no named destination, and returns its address.
async fn serve_intake(directors: &Directors) -> String {
    let intake =
        Intake::new(directors.fan_out(), watch::channel(Arc::default()).1, Tracer::off(), &mut Registry::default());
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let app = App::new();
    app.open(routes::of_ingest(intake), directors.fan_out().sources, || Ok(()));
    tokio::spawn(axum::serve(listener, app.router(watch::channel(Default::default()).1)).into_future());
    url
}

async fn client(directors: &Directors) -> Client {
    Client::new(serve_intake(directors).await.parse().unwrap(), Proxy::Never, None, &[]).unwrap()
}
