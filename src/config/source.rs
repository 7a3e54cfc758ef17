//! Where a config comes from.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub const DEFAULT_FILE: &str = "centrifuge.toml";

/// Names the key and the cause, and holds no secret.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub(super) String);

/// A reload reads from the same place.
#[derive(Clone, Default)]
pub struct Source {
    /// `--config`
    pub file: Option<PathBuf>,
    pub variables: BTreeMap<String, String>,
    /// `--dev`
    pub dev: bool,
}

impl Source {
    pub fn from_process(file: Option<PathBuf>) -> Self {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        Self { file, variables: std::env::vars_os().filter_map(text).collect(), dev: false }
    }

    /// The file in use, if there is one.
    pub fn path(&self) -> Option<&Path> {
        self.file.as_deref().or_else(|| Some(Path::new(DEFAULT_FILE)).filter(|path| path.symlink_metadata().is_ok()))
    }

    /// A variable that is set and not empty.
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    /// A relative path starts at the config file's folder, so that it means the same from any working directory.
    pub fn locate(&self, path: &str) -> PathBuf {
        if let (Some(rest), Some(home)) = (path.strip_prefix("~/"), self.variable("HOME")) {
            return Path::new(home).join(rest);
        }
        let file = self.path().filter(|file| file.is_file());
        file.and_then(Path::parent).unwrap_or(Path::new("")).join(path)
    }
}
