//! A JobDB: jobs and their transitions, only ever inserted, by one fenced owner at a time.

mod cluster_lock;
mod damage;
mod database;
mod format;
mod format_1;
mod format_2;
mod handovers;
mod mysql;
mod names;
mod outbox;
mod place;
mod scan;
mod space;
mod sqlite;
mod traits;
mod writer;

pub use self::cluster_lock::ClusterLock;
pub use self::damage::{Damage, RowKey};
pub use self::mysql::MysqlServer;
pub use self::outbox::{Cursor, FinishedJob, FinishedPage, Mark};
pub use self::place::{JobRef, Place};
pub use self::space::Space;
pub use self::sqlite::SqliteFolder;
pub use self::traits::{
    Batch, Claim, Description, Filter, JobDb, JobDbServer, JobDbWriter, JobSummary, Page, Published, read_around_damage,
};
