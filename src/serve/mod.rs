//! A process that serves: `run`, `ingest`, `director` and `manager`, and the demo's Centrifuge.

mod availability;
mod carry_over;
mod connections;
pub mod https;
mod process;
mod role;
mod signals;
mod slots;
pub mod sources;
pub mod storage;
mod tasks;
mod wiring;

use anyhow::Result;
pub use process::Process;
pub use role::Role;
pub use signals::stop_on_signal;

use crate::config::{Config, Source};
use crate::exit::Usage;
use crate::telemetry::logs;

pub async fn run(role: Role, source: Source) -> Result<()> {
    let stop = stop_on_signal()?;
    let config = Config::read(&source)?;
    if role != Role::All && config.consul.is_none() {
        let advice = "set consul.url and jobdb.servers, or use `centrifuge run` for one process";
        return Err(Usage(format!("`centrifuge {role}` is a part of a fleet; {advice}")).into());
    }
    logs::start(config.log);
    let listener = connections::bind("api.listen", config.api.listen.0).await?;
    let mut process = Process::new(role, source, config, listener)?;
    let life = async {
        process.start().await?;
        Err(process.failure().await)
    };
    let outcome = stop.run_until_cancelled(life).await.unwrap_or(Ok(()));
    process.stop(outcome).await
}
