//! How a scenario is to be run.

use std::path::PathBuf;

pub struct Settings {
    /// The `centrifuge` command.
    pub binary: PathBuf,
    /// An earlier build of the command, to compare with in the same run.
    pub baseline: Option<PathBuf>,
    /// Empty for all.
    pub parts: Vec<String>,
    /// Multiplies numbers of jobs and lengths of time.
    pub scale: f64,
    /// Multiplies rates.
    pub pace: f64,
    pub rounds: Option<u32>,
    pub together: bool,
    pub seed: u64,
    pub charts: Option<PathBuf>,
    /// The stack instance on which `chaos` kills services; `headless`, `history` and `tenants` take the next four.
    pub instance: u8,
}

impl Settings {
    /// Full size.
    pub fn new(binary: impl Into<PathBuf>) -> Self {
        Self {
            binary: binary.into(),
            baseline: None,
            parts: Vec::new(),
            scale: 1.0,
            pace: 1.0,
            rounds: None,
            together: false,
            seed: 1,
            charts: None,
            instance: 8,
        }
    }

    /// One part, small and slow enough for a debug build on a busy machine. `chaos` still has every kind of fault.
    pub fn short(binary: impl Into<PathBuf>, part: &str) -> Self {
        Self { parts: vec![part.to_owned()], scale: 0.07, pace: 0.1, ..Self::new(binary) }
    }
}
