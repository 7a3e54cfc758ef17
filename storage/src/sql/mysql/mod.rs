//! Connections to MySQL, on which no wait is without a limit.

mod location;
mod script;
#[cfg(test)]
mod tests;

use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join;
use futures_util::{FutureExt, TryStreamExt};
use parking_lot::Mutex;
use rustls::CertificateError;
use sqlx::mysql::{MySqlConnectOptions, MySqlDatabaseError};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Either, MySqlConnection};
use tokio::time::Instant;

use self::script::{Link, Packet, Script};
use super::session::{Connector, Insert, Later, Session, SqlError, SqlResult, Value, Visit};
use crate::retry::within;
use crate::{Result, StorageError};

/// How long the server may be silent before it counts as stalled.
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a client may be silent while it holds locks. A takeover from a frozen owner waits this long.
const FROZEN_SECONDS: u32 = 3;
/// Longer than a frozen client keeps its locks, and shorter than `REPLY_TIMEOUT`.
const LOCK_WAIT_SECONDS: u32 = 5;
/// When the server closes a connection that holds nothing.
const IDLE_SECONDS: u32 = 60;
/// The server's memory for parsing grows with a packet. A busy commit fits in one of these.
const PACKET_BYTES: usize = 4 << 20;
/// Up to this round trip, sending a commit's first rows ahead saves more time than it takes.
const NEAR: Duration = Duration::from_millis(2);
/// A name can move to another server while the first keeps its connections.
pub const CONNECTION_LIFETIME: Duration = Duration::from_secs(60);
/// A part of `SET` that changes nothing, but fails on a read-only server, and so keeps the rest of its packet from
/// running. A demoted primary would answer reads with old rows, and take writes from a user who has `SUPER`.
const ON_PRIMARY: &str = "completion_type = IF(@@read_only OR @@innodb_read_only, -1, 0)";

pub struct MysqlConnector {
    name: String,
    options: MySqlConnectOptions,
    /// The least that any connection has seen, since a busy moment says nothing about distance.
    round_trip: Mutex<Duration>,
}

impl MysqlConnector {
    pub fn parse(text: &str) -> Result<Self> {
        let (name, options) = location::parse(text)?;
        // Statements hold payloads, so they are never logged. `open` makes all the session's settings at once.
        let options = options.disable_statement_logging().set_names(false).timezone(None);
        let options = options.pipes_as_concat(false).no_engine_substitution(false);
        Ok(Self { name, options, round_trip: Mutex::new(REPLY_TIMEOUT) })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub async fn open(&self) -> SqlResult<MysqlSession> {
        let server = format!("MySQL at {}", self.name);
        let connection = await_reply(&server, self.options.connect()).await?;
        let link = Link { packet_bytes: PACKET_BYTES, round_trip: Duration::ZERO };
        let mut session = MysqlSession { server, connection: Some(connection), link, opened: Instant::now() };
        // MySQL escapes every bound value, for a log that may be off. Without backslashes, that takes far less time.
        let settings = format!(
            "SET character_set_client = binary, character_set_connection = binary, character_set_results = utf8mb4, \
             sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION,NO_BACKSLASH_ESCAPES', autocommit = 1, \
             sql_select_limit = 18446744073709551615, wait_timeout = {IDLE_SECONDS}, \
             net_read_timeout = {FROZEN_SECONDS}, net_write_timeout = {LOCK_WAIT_SECONDS}, \
             innodb_lock_wait_timeout = {LOCK_WAIT_SECONDS}, lock_wait_timeout = {LOCK_WAIT_SECONDS}; \
             SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ; \
             SELECT @@max_allowed_packet"
        );
        let mut allowed = 0;
        session.query(&settings, &mut |row| row.int(0).map(|bytes| allowed = bytes)).await?;
        let packet_bytes = usize::try_from(allowed).map_or(PACKET_BYTES, |allowed| allowed.min(PACKET_BYTES));
        let mut round_trip = self.round_trip.lock();
        *round_trip = session.opened.elapsed().min(*round_trip);
        session.link = Link { packet_bytes, round_trip: *round_trip };
        Ok(session)
    }
}

#[async_trait]
impl Connector for MysqlConnector {
    async fn connect(&self) -> SqlResult<Box<dyn Session>> {
        Ok(Box::new(self.open().await?))
    }
}

pub struct MysqlSession {
    /// As messages name it.
    server: String,
    /// Taken for the length of a call, so that a call which is cancelled or times out closes it.
    connection: Option<MySqlConnection>,
    link: Link,
    opened: Instant,
}

impl MysqlSession {
    async fn send(&mut self, packet: Packet<'_>, visit: Visit<'_>) -> SqlResult<()> {
        let closed = || SqlError::Disconnected(format!("the connection to {} is closed", self.server));
        let mut connection = self.connection.take().ok_or_else(closed)?;
        let outcome = match packet {
            Packet::Text(sql) => send_text(&self.server, &mut connection, sql, visit).await,
            Packet::Bound { insert, values } => {
                await_reply(&self.server, send_bound(&mut connection, insert, values)).await
            }
        };
        if outcome.as_ref().err().is_none_or(SqlError::keeps_connection) {
            self.connection = Some(connection);
        }
        outcome
    }

    /// MySQL stops at the first statement of a packet that fails, so `COMMIT` can travel with the rows.
    async fn transact(&mut self, inserts: &[Insert<'_>], later: Later<'_>) -> SqlResult<()> {
        let opening = format!("SET wait_timeout = {FROZEN_SECONDS}, {ON_PRIMARY}; BEGIN");
        if later.is_made() || self.link.round_trip > NEAR {
            let later = later.made().await?;
            return self.send_all(opening, inserts.iter().chain(&*later).collect(), ending("COMMIT")).await;
        }
        let (sent, later) = join(self.send_all(opening, inserts.iter().collect(), String::new()), later.made()).await;
        let later = sent.and(later.map_err(Into::into))?;
        self.send_all(String::new(), later.iter().collect(), ending("COMMIT")).await
    }

    async fn send_all(&mut self, opening: String, inserts: Vec<&Insert<'_>>, closing: String) -> SqlResult<()> {
        for packet in Script::new(opening, &inserts, closing, self.link) {
            self.send(packet, &mut |_| Ok(())).await?;
        }
        Ok(())
    }
}

/// A commit counts only if the server is still the primary afterwards.
fn ending(verb: &str) -> String {
    format!("{verb}; SET wait_timeout = {IDLE_SECONDS}, {ON_PRIMARY}")
}

#[async_trait]
impl Session for MysqlSession {
    async fn query(&mut self, sql: &str, visit: Visit<'_>) -> SqlResult<()> {
        self.send(Packet::Text(format!("SET {ON_PRIMARY}; {sql}")), visit).await?;
        // Else every idle connection would keep room for the largest payload that it ever read.
        self.connection.iter_mut().for_each(Connection::shrink_buffers);
        Ok(())
    }

    async fn insert(&mut self, inserts: &[Insert<'_>], later: Later<'_>) -> SqlResult<()> {
        let outcome = self.transact(inserts, later).await;
        if outcome.is_err()
            && self.connection.is_some()
            && let Err(error) = self.send(Packet::Text(ending("ROLLBACK")), &mut |_| Ok(())).await
        {
            tracing::debug!(?error, "rolling back by closing the connection");
            self.connection = None;
        }
        outcome
    }

    fn has_expired(&self) -> bool {
        self.opened.elapsed() >= CONNECTION_LIFETIME
    }
}

impl Drop for MysqlSession {
    /// Says goodbye, or the server would count and log an aborted connection.
    fn drop(&mut self) {
        if let (Some(connection), Ok(runtime)) = (self.connection.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(async { tokio::time::timeout(REPLY_TIMEOUT, connection.close()).await });
        }
    }
}

async fn send_text(server: &str, connection: &mut MySqlConnection, sql: String, visit: Visit<'_>) -> SqlResult<()> {
    let mut replies = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_many(connection);
    while let Some(reply) = await_reply(server, replies.try_next()).await? {
        if let Either::Right(row) = reply {
            visit(&row)?;
        }
    }
    Ok(())
}

async fn send_bound(connection: &mut MySqlConnection, insert: &Insert<'_>, values: &[Value<'_>]) -> sqlx::Result<()> {
    let sql = format!("INSERT {}{}", insert.target(), insert.placeholders(values.len() / insert.columns.len()));
    let query = values.iter().fold(sqlx::query(AssertSqlSafe(sql)), |query, value| match value {
        Value::Null => query.bind(None::<i64>),
        Value::Int(number) => query.bind(*number),
        Value::Bytes(bytes) => query.bind(bytes.as_ref()),
    });
    query.execute(&mut *connection).await?;
    connection.shrink_buffers();
    Ok(())
}

async fn await_reply<T>(server: &str, step: impl Future<Output = sqlx::Result<T>>) -> SqlResult<T> {
    let reply = within(REPLY_TIMEOUT, server, step.map(Ok)).await?;
    reply.map_err(|error| classify(server, &error))
}

/// What is wrong with the server's TLS, and the safe way to mend it.
fn tls_advice(error: &sqlx::Error) -> Option<String> {
    let problem = match error {
        sqlx::Error::Tls(cause) => return Some(format!("{cause}; give it TLS and a certificate for its host name")),
        sqlx::Error::Io(cause) => match cause.get_ref()?.downcast_ref()? {
            rustls::Error::InvalidCertificate(problem) => problem,
            _ => return None,
        },
        _ => return None,
    };
    Some(match problem {
        CertificateError::UnknownIssuer => "its certificate's CA is unknown; add ?ssl-ca=FILE to its URL".to_owned(),
        CertificateError::NotValidForNameContext { .. } => {
            format!("{problem}; give it a certificate for that name, or add tls-sni-servername=NAME to its URL")
        }
        CertificateError::Other(other) if other.to_string().contains("CaUsedAsEndEntity") => {
            "its certificate is marked as a CA's; make it again with basicConstraints=CA:FALSE".to_owned()
        }
        _ => format!("its certificate cannot be used ({problem}); give it a new one, and name the CA in ?ssl-ca=FILE"),
    })
}

fn classify(server: &str, error: &sqlx::Error) -> SqlError {
    if let Some(cause) = tls_advice(error) {
        return SqlError::Other(StorageError::Invalid(format!(
            "{server} is not trusted: {cause}. On a network that you trust, the URL may instead state \
             ssl-mode=required, which takes any certificate, or ssl-mode=disabled"
        )));
    }
    let Some(reply) = error.as_database_error().and_then(|error| error.try_downcast_ref::<MySqlDatabaseError>()) else {
        return SqlError::Disconnected(format!("{server}: {error}"));
    };
    let message = format!("{server}: {} (error {})", reply.message(), reply.number());
    match reply.number() {
        1062 => SqlError::Duplicate,
        // A lock wait timed out; a deadlock.
        1205 | 1213 => SqlError::Contended(message),
        // The server is stopping, or has ended the session.
        1053 | 1152 | 1158..=1161 | 1927 | 4031 => SqlError::Disconnected(message),
        // `ON_PRIMARY` has failed, or a write was refused. A new connection may lead to the new primary.
        1231 | 1290 | 1792 | 1836 if reply.number() != 1231 || reply.message().contains("completion_type") => {
            SqlError::Disconnected(format!("{server} has read_only set; its name must lead to the primary"))
        }
        // No such database or table.
        1049 | 1146 => StorageError::Missing(format!("a JobDB on {server}")).into(),
        // Access is denied; a packet or a value is too large; the server insists on TLS.
        1044 | 1045 | 1142 | 1143 | 1153 | 1227 | 1406 | 3159 => StorageError::Invalid(message).into(),
        _ => StorageError::Unavailable(message).into(),
    }
}
