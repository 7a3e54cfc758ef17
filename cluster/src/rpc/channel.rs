//! What both ends of the RPC agree on.

use tokio::sync::watch;

use crate::Tokens;

/// Above the largest batch that ingest or the drainer sends, with the histories of moved jobs.
pub const MESSAGE_BYTES: usize = 128 << 20;
/// Whole batches go out without waiting for the other side's window updates.
pub const WINDOW_BYTES: u32 = 16 << 20;

/// The id of the Director that a call is meant for. Another may have its address by now, even one of another cluster.
pub const ADDRESSEE: &str = "centrifuge-director";

#[derive(Clone)]
pub struct Security {
    pub tokens: watch::Receiver<Tokens>,
    /// A certificate chain and its key, in PEM. With them the server speaks TLS.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
    /// DER certificates that clients trust, in place of the system's roots.
    pub ca: Option<Vec<Vec<u8>>>,
}
