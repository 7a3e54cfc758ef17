//! Restate's server and SDK, installed from npm into `target/restate/`.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use crate::stack::checkout;

const LOCK: &str = "package-lock.json";

pub struct Packages {
    folder: PathBuf,
    with_node: PathBuf,
}

impl Packages {
    /// Asks npm only when the lock file has changed.
    pub async fn install() -> Result<Self> {
        let (project, folder) = (checkout().join("loadtest/peer/restate"), checkout().join("target/restate"));
        fs::create_dir_all(&folder)?;
        for file in [".npmrc", "package.json", LOCK, "handler.js"] {
            fs::copy(project.join(file), folder.join(file)).with_context(|| format!("cannot copy Restate's {file}"))?;
        }
        let this = Self { with_node: project.join("with-node"), folder };
        let (lock, installed) = (fs::read(project.join(LOCK))?, this.folder.join("node_modules/installed-lock"));
        if !installed.exists() || fs::read(&installed)? != lock {
            eprintln!("fetching Restate with npm");
            let mut npm = tokio::process::Command::from(this.command(&["npm", "ci", "--omit=dev", "--ignore-scripts"]));
            let output = npm.kill_on_drop(true).output().await.context("cannot run npm")?;
            ensure!(output.status.success(), "npm failed: {}", String::from_utf8_lossy(&output.stderr));
            fs::write(installed, lock)?;
        }
        Ok(this)
    }

    /// The program itself, because npm's wrapper would stand between it and whoever measures or kills it.
    pub fn server(&self) -> Result<PathBuf> {
        let processor = match std::env::consts::ARCH {
            "x86_64" => "x64",
            "aarch64" => "arm64",
            other => bail!("Restate has no build for {other}"),
        };
        Ok(self.folder.join(format!("node_modules/@restatedev/restate-server-linux-{processor}/bin/restate-server")))
    }

    pub fn handler(&self, port: u16, url: &str) -> Command {
        let mut node = self.command(&["node", "handler.js", &port.to_string(), url]);
        // Else it logs two lines for each invocation.
        node.env("RESTATE_LOGGING", "WARN");
        node
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.with_node);
        command.args(arguments).current_dir(&self.folder);
        command
    }
}
