//! A TCP proxy that lengthens each round trip, as a network does, without limiting how much is under way.

use std::time::Duration;

use anyhow::Result;
use bytes::BytesMut;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

const CHUNK: usize = 256 * 1024;
/// With [`CHUNK`], a window far larger than any commit.
const CHUNKS_UNDER_WAY: usize = 256;

pub struct Delay {
    pub port: u16,
    _task: AbortOnDropHandle<()>,
}

impl Delay {
    /// Holds what clients send to `server` for `delay`.
    pub async fn start(server: String, delay: Duration) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let port = listener.local_addr()?.port();
        let task = tokio::spawn(async move {
            // A connection's error reaches the client as a closed connection.
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(forward(client, server.clone(), delay));
            }
        });
        Ok(Self { port, _task: AbortOnDropHandle::new(task) })
    }
}

async fn forward(mut client: TcpStream, server: String, delay: Duration) -> Result<()> {
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) = (client.split(), server.split());
    let (under_way, mut arriving) = mpsc::channel(CHUNKS_UNDER_WAY);
    let take = async move {
        let mut buffer = BytesMut::with_capacity(CHUNK);
        while from_client.read_buf(&mut buffer).await? > 0 {
            under_way.send((Instant::now() + delay, buffer.split())).await?;
            buffer.reserve(CHUNK / 4);
        }
        anyhow::Ok(())
    };
    let give = async {
        while let Some((due, bytes)) = arriving.recv().await {
            tokio::time::sleep_until(due).await;
            to_server.write_all(&bytes).await?;
        }
        Ok(to_server.shutdown().await?)
    };
    let answer = async {
        tokio::io::copy(&mut from_server, &mut to_client).await?;
        Ok(to_client.shutdown().await?)
    };
    tokio::try_join!(take, give, answer).map(drop)
}
