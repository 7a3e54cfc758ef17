//! Two MySQL servers behind one address, which leads to whichever is the primary.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use sqlx::{AssertSqlSafe, Connection, MySqlConnection};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use crate::{Service, Stack};

const CATCH_UP_SECONDS: u32 = 240;
const BUFFER: usize = 256 * 1024;

#[derive(Clone)]
struct Server {
    service: Service,
    url: String,
    address: SocketAddr,
}

impl Server {
    fn new(service: Service, url: &str) -> Result<Self> {
        let (_, address) = url.rsplit_once('@').context("MySQL's URL has no credentials")?;
        Ok(Self { service, url: url.to_owned(), address: address.parse()? })
    }

    async fn connect(&self) -> Result<MySqlConnection> {
        MySqlConnection::connect(&self.url).await.with_context(|| format!("cannot reach {}", self.service.name()))
    }

    async fn run(&self, sql: &str) -> Result<()> {
        sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut self.connect().await?).await.context(sql.to_owned()).map(drop)
    }

    /// Waits until it has all that `primary` has now.
    async fn catch_up_with(&self, primary: &Self) -> Result<()> {
        let executed = sqlx::query_scalar("SELECT CAST(@@gtid_executed AS CHAR)");
        let executed: String = executed.fetch_one(&mut primary.connect().await?).await?;
        let wait = sqlx::query_scalar("SELECT WAIT_FOR_EXECUTED_GTID_SET(?, ?)").bind(executed).bind(CATCH_UP_SECONDS);
        let timed_out: i64 = wait.fetch_one(&mut self.connect().await?).await?;
        ensure!(timed_out == 0, "{} did not catch up in {CATCH_UP_SECONDS} s", self.service.name());
        Ok(())
    }
}

struct Routes {
    primary: Server,
    standby: Server,
    /// For each connection's port as MySQL sees it, its client's own.
    client_ports: HashMap<u16, u16>,
}

/// Needs a private stack with [`Service::Mysql`] and [`Service::MysqlReplica`]. Cheap to clone.
#[derive(Clone)]
pub struct Replication {
    /// Leads each new connection to the primary. One that is open stays where it is, as behind a DNS name.
    pub url: String,
    routes: Arc<Mutex<Routes>>,
    _proxy: Arc<AbortOnDropHandle<()>>,
}

impl Replication {
    pub async fn start(stack: &Stack) -> Result<Self> {
        let primary = Server::new(Service::Mysql, &stack.mysql_url)?;
        let standby = Server::new(Service::MysqlReplica, &stack.mysql_replica_url)?;
        standby.run("SET PERSIST super_read_only = ON").await?;
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = primary.url.replace(&primary.address.to_string(), &listener.local_addr()?.to_string());
        let routes = Arc::new(Mutex::new(Routes { primary, standby, client_ports: HashMap::new() }));
        let proxy = AbortOnDropHandle::new(tokio::spawn(accept(listener, routes.clone())));
        let replication = Self { url, routes, _proxy: Arc::new(proxy) };
        replication.follow().await?;
        Ok(replication)
    }

    fn servers(&self) -> (Server, Server) {
        let routes = self.routes.lock();
        (routes.primary.clone(), routes.standby.clone())
    }

    pub fn primary(&self) -> Service {
        self.routes.lock().primary.service
    }

    /// A connection to the primary.
    pub async fn connect(&self) -> Result<MySqlConnection> {
        self.servers().0.connect().await
    }

    /// Has the standby replicate from the primary, also after an error has stopped it.
    pub async fn follow(&self) -> Result<()> {
        let (primary, standby) = self.servers();
        let credentials = primary.url.trim_start_matches("mysql://").rsplit_once('@');
        let (user, password) = credentials.and_then(|(both, _)| both.split_once(':')).context("no password")?;
        let sql = format!(
            "STOP REPLICA; RESET REPLICA ALL; \
             CHANGE REPLICATION SOURCE TO SOURCE_HOST = '{}', SOURCE_PORT = {}, SOURCE_USER = '{user}', \
             SOURCE_PASSWORD = '{password}', SOURCE_AUTO_POSITION = 1, SOURCE_CONNECT_RETRY = 1, \
             SOURCE_RETRY_COUNT = 86400, GET_SOURCE_PUBLIC_KEY = 1; \
             START REPLICA",
            primary.address.ip(),
            primary.address.port(),
        );
        standby.run(&sql).await
    }

    /// Loses nothing. The former primary stays up, read-only and with its connections, and falls behind until
    /// [`Self::follow`].
    pub async fn switch_over(&self) -> Result<()> {
        let (old, new) = self.servers();
        // Most of the wait passes while the primary still takes writes.
        new.catch_up_with(&old).await?;
        old.run("SET PERSIST super_read_only = ON").await?;
        new.catch_up_with(&old).await?;
        new.run("STOP REPLICA; RESET REPLICA ALL; SET PERSIST super_read_only = OFF; SET PERSIST read_only = OFF")
            .await?;
        let mut routes = self.routes.lock();
        (routes.primary, routes.standby) = (new, old);
        Ok(())
    }

    /// The client's own port, for a connection that MySQL sees coming from `port`.
    pub fn client_port(&self, port: u16) -> Option<u16> {
        self.routes.lock().client_ports.get(&port).copied()
    }
}

async fn accept(listener: TcpListener, routes: Arc<Mutex<Routes>>) {
    // A connection's error reaches the client as a closed connection.
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        connections.spawn(forward(client, routes.clone()));
        while connections.try_join_next().is_some() {}
    }
}

async fn forward(mut client: TcpStream, routes: Arc<Mutex<Routes>>) -> Result<()> {
    let address = routes.lock().primary.address;
    let mut server = TcpStream::connect(address).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    routes.lock().client_ports.insert(server.local_addr()?.port(), client.peer_addr()?.port());
    tokio::io::copy_bidirectional_with_sizes(&mut client, &mut server, BUFFER, BUFFER).await?;
    Ok(())
}
