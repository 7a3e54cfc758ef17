//! `centrifuge catalog`: the steps that take a person's word.

use std::sync::Arc;

use anyhow::{Result, bail};
use centrifuge_cluster::registry::{Fleet, Placement};
use centrifuge_storage::jobdb::JobDbServer;
use clap::{Args, Subcommand};
use serde_json::json;

use crate::config::{Config, Source};
use crate::exit::Usage;
use crate::serve::storage;
use crate::terminal::{escape, say};

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Move a stopped cluster to this config's Consul, or to running without one
    Adopt,
    /// Give up the jobs on a MySQL server that is lost and no longer in jobdb.servers
    Forget {
        #[arg(value_name = "HOST:PORT")]
        server: String,
    },
}

pub async fn run(Arguments { command, json }: Arguments, source: &Source) -> Result<()> {
    let config = Config::read(source)?;
    let message = match command {
        Command::Adopt => adopt(&config).await?,
        Command::Forget { server } => forget(&storage::fleet_to_inspect(&config)?, server.trim()).await?,
    };
    match json {
        true => say!("{}", json!({"message": message})),
        false => say!("{}", escape(&message)),
    }
    Ok(())
}

async fn adopt(config: &Config) -> Result<String> {
    if !config.has_catalog_on_mysql() {
        bail!(Usage("this config has no jobdb.servers, and a cluster in data_dir needs no adopting".into()));
    }
    storage::fleet_to_inspect(config)?.adopt().await?;
    let place = if config.consul.is_some() { "with this Consul" } else { "without Consul" };
    Ok(format!("The cluster {:?} now runs {place}, and keeps its jobs and pauses.", config.cluster))
}

async fn forget(fleet: &Fleet, server: &str) -> Result<String> {
    let is_listed = |name: &str| fleet.servers().iter().any(|listed: &Arc<dyn JobDbServer>| listed.name() == name);
    if is_listed(server) {
        bail!(Usage(format!("{server} is in jobdb.servers; take it out first, or empty it with jobdb.retiring")));
    }
    let mut missing = Placement::all_in(fleet.catalog()).await?;
    missing.retain(|placement| !is_listed(&placement.server));
    let Some(placement) = missing.iter().find(|placement| placement.server == server) else {
        let names: Vec<_> = missing.iter().map(|placement| placement.server.as_str()).collect();
        // What was typed may be a URL with its password, so it is not repeated.
        bail!(Usage(match names.join(", ").as_str() {
            "" => "no server is missed, so there is none to forget".to_owned(),
            names => format!("name one of the servers that are missed, as HOST:PORT: {names}"),
        }));
    };
    placement.forget(fleet.catalog()).await?;
    Ok(format!("Forgot {server}. If it is ever in jobdb.servers again, its jobs are delivered after all."))
}
