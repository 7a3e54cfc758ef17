//! A loopback proxy in front of the real MySQL, which records statements and breaks connections at chosen points.

use std::io;
use std::sync::Arc;

use centrifuge_storage::jobdb::MysqlServer;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::services::variable;

const QUERY: u8 = 3;

#[derive(Default)]
struct Shared {
    statements: Vec<String>,
    connections: usize,
    down: bool,
    cut: CancellationToken,
    interception: Option<oneshot::Sender<OpenTransaction>>,
}

pub struct Proxy {
    url: String,
    shared: Arc<Mutex<Shared>>,
    _listener: AbortOnDropHandle<()>,
}

/// The server's side of a connection that has sent all of a transaction but its `COMMIT`.
pub struct OpenTransaction(TcpStream);

impl OpenTransaction {
    async fn query(&mut self, sql: &str) -> io::Result<()> {
        let length = u32::try_from(sql.len() + 1).unwrap().to_le_bytes();
        self.0.write_all(&[&length, &[QUERY][..], sql.as_bytes()].concat()).await?;
        for _statement in sql.split(';') {
            assert_eq!(packet(&mut self.0).await?[4], 0, "the server answers OK");
        }
        Ok(())
    }

    /// Stops the server from ending it as a frozen client's.
    pub async fn keep_open(mut self) -> Self {
        self.query("SET wait_timeout = 60").await.unwrap();
        self
    }

    pub async fn commit(mut self) {
        self.query("COMMIT").await.unwrap();
    }
}

impl Proxy {
    pub async fn start() -> Self {
        let url = variable("MYSQL_URL");
        let (credentials, server) = url.rsplit_once('@').unwrap();
        let (listener, shared) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::default());
        Self {
            url: format!("{credentials}@{}?ssl-mode=disabled", listener.local_addr().unwrap()),
            _listener: AbortOnDropHandle::new(tokio::spawn(accept(listener, server.to_owned(), Arc::clone(&shared)))),
            shared,
        }
    }

    pub fn server(&self, cluster: &str) -> MysqlServer {
        MysqlServer::new(&self.url, cluster).unwrap()
    }

    /// One for each round trip since the last call.
    pub fn statements(&self) -> Vec<String> {
        std::mem::take(&mut self.shared.lock().statements)
    }

    pub fn connections(&self) -> usize {
        self.shared.lock().connections
    }

    /// Closes every connection, as a restart or `wait_timeout` would.
    pub fn cut(&self) {
        std::mem::take(&mut self.shared.lock().cut).cancel();
    }

    /// Holds back the next `COMMIT`, hangs up on its client, and refuses connections until `reopen`.
    pub fn intercept_commit(&self) -> oneshot::Receiver<OpenTransaction> {
        let (sender, receiver) = oneshot::channel();
        self.shared.lock().interception = Some(sender);
        receiver
    }

    pub fn reopen(&self) {
        self.shared.lock().down = false;
    }
}

async fn accept(listener: TcpListener, server: String, shared: Arc<Mutex<Shared>>) {
    let mut relays = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        if shared.lock().down {
            continue;
        }
        let (server, shared) = (TcpStream::connect(&server).await.unwrap(), shared.clone());
        let cut = shared.lock().cut.clone();
        shared.lock().connections += 1;
        relays.spawn(async move {
            cut.run_until_cancelled(relay(client, server, &shared)).await;
            shared.lock().connections -= 1;
        });
    }
}

async fn relay(mut client: TcpStream, mut server: TcpStream, shared: &Mutex<Shared>) -> io::Result<()> {
    client.set_nodelay(true)?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) = (client.split(), server.split());
    let requests = async {
        loop {
            let packet = packet(&mut from_client).await?;
            if packet[3] == 0 && packet[4] == QUERY {
                let (sql, mut shared) = (String::from_utf8_lossy(&packet[5..]).into_owned(), shared.lock());
                if let Some((body, _)) = sql.split_once("COMMIT")
                    && let Some(interception) = shared.interception.take()
                {
                    shared.down = true;
                    return io::Result::Ok((body.trim_end_matches(';').to_owned(), interception));
                }
                shared.statements.push(sql);
            }
            to_server.write_all(&packet).await?;
        }
    };
    let (body, interception) = tokio::select! {
        intercepted = requests => intercepted?,
        closed = tokio::io::copy(&mut from_server, &mut to_client) => return closed.map(drop),
    };
    let mut transaction = OpenTransaction(server);
    if !body.is_empty() {
        transaction.query(&body).await?;
    }
    interception.send(transaction).map_err(|_| io::ErrorKind::BrokenPipe.into())
}

/// With its header: three bytes of length, and a sequence number.
async fn packet(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let header = stream.read_u32_le().await?;
    let mut packet = vec![0; 4 + (header & 0xff_ffff) as usize];
    packet[..4].copy_from_slice(&header.to_le_bytes());
    stream.read_exact(&mut packet[4..]).await?;
    Ok(packet)
}
