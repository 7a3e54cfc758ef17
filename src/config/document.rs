//! A config file with the environment's overrides applied, before any value in it is interpreted.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use centrifuge_schemas::parse;
use toml::Table;

use super::files::Files;
use super::reader::Section;
use super::{ConfigError, keys, overrides};

const DEFAULT_FILE: &str = "centrifuge.toml";

/// Where a config comes from. A reload reads from the same place.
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

    /// Interprets as much of the config as `read` asks for, so a command needs only the secrets that it uses.
    pub fn read<T>(&self, read: impl FnOnce(&Section) -> Result<T, ConfigError>) -> Result<T, ConfigError> {
        self.read_and_watch(read).0
    }

    /// Also gives the files that the outcome depends on, whether or not it is good.
    pub fn read_and_watch<T>(
        &self,
        read: impl FnOnce(&Section) -> Result<T, ConfigError>,
    ) -> (Result<T, ConfigError>, Files) {
        let mut document = Document {
            source: self,
            table: Table::new(),
            overridden: BTreeMap::new(),
            files: RefCell::default(),
            digests: RefCell::default(),
        };
        let outcome = document.fill().and_then(|()| read(&Section::root(&document)));
        (outcome, document.files.into_inner())
    }
}

/// A digest of each key's value, to tell what a reload changed without keeping secrets twice.
pub type Digests = BTreeMap<String, u64>;

pub struct Document<'a> {
    pub source: &'a Source,
    pub table: Table,
    /// The variable that set each key.
    overridden: BTreeMap<String, &'a str>,
    pub files: RefCell<Files>,
    pub digests: RefCell<Digests>,
}

impl Document<'_> {
    fn fill(&mut self) -> Result<(), ConfigError> {
        match self.source.path() {
            Some(path) => {
                let bytes = self.files.get_mut().read(path).map_err(ConfigError)?;
                self.table = parse_toml(&bytes).map_err(|cause| ConfigError(format!("{}: {cause}", path.display())))?;
            }
            None => self.files.get_mut().watch(Path::new(DEFAULT_FILE)),
        }
        for (variable, text) in &self.source.variables {
            let key = overrides::apply(&mut self.table, variable, text);
            let key = key.map_err(|cause| ConfigError(format!("{variable}: {cause}")))?;
            self.overridden.extend(key.map(|key| (key, variable.as_str())));
        }
        keys::find_unknown(&self.table, keys::ROOT, "").map_or(Ok(()), |(key, advice)| Err(self.error(&key, advice)))
    }

    pub fn error(&self, key: &str, cause: impl Display) -> ConfigError {
        let within = |outer: &str| key.strip_prefix(outer).is_some_and(|s| s.is_empty() || s.starts_with(['.', '[']));
        ConfigError(match (self.overridden.iter().rfind(|(outer, _)| within(outer)), self.source.path()) {
            (Some((_, variable)), _) => format!("{key} (from {variable}): {cause}"),
            (None, Some(path)) => format!("{}: {key}: {cause}", path.display()),
            (None, None) => format!("{key}: {cause}"),
        })
    }

    /// A relative path starts at the config file's folder, so that it means the same from any working directory.
    pub fn locate(&self, path: &str) -> PathBuf {
        if let (Some(rest), Some(home)) = (path.strip_prefix("~/"), self.source.variable("HOME")) {
            return Path::new(home).join(rest);
        }
        let file = self.source.path().filter(|file| file.is_file());
        file.and_then(Path::parent).unwrap_or(Path::new("")).join(path)
    }

    pub fn record(&self, key: &str, value: impl Hash) {
        let mut digests = self.digests.borrow_mut();
        let digest = digests.entry(key.split('[').next().unwrap_or(key).to_owned()).or_default();
        let mut hasher = DefaultHasher::new();
        (*digest, value).hash(&mut hasher);
        *digest = hasher.finish();
    }
}

/// The parser's own report quotes the line, which may hold a secret; this one gives its place.
fn parse_toml(bytes: &[u8]) -> Result<Table, String> {
    let text = parse::text(bytes).map_err(|error| error.to_string())?;
    // Old Macs end lines with a lone CR, and DOS tools end a file with Ctrl-Z.
    let text = text.trim_end_matches('\u{1a}').replace("\r\n", "\n").replace('\r', "\n");
    text.parse().map_err(|error: toml::de::Error| {
        let (before, after) = text.split_at_checked(error.span().map_or(0, |span| span.start)).unwrap_or((&text, ""));
        let start = before.rsplit('\n').next().unwrap_or_default();
        let line = format!("{start}{}", after.lines().next().unwrap_or_default());
        let (number, column) = (before.matches('\n').count() + 1, start.chars().count() + 1);
        format!("line {number}, column {column}: {}{}", error.message().trim().replace('\n', "; "), hint(&line))
    })
}

fn hint(line: &str) -> &'static str {
    let value = line.split_once('=').map(|(_, value)| value.trim_start());
    if line.starts_with("```") {
        " (take out the Markdown fence)"
    } else if line.contains(['“', '”', '‘', '’']) {
        " (the line has typographic quotes; use straight ones)"
    } else if line.contains(['\u{a0}', '\u{200b}', '\u{feff}']) {
        " (the line has a no-break or zero-width space)"
    } else if value.is_some_and(|value| value.starts_with('"') && value.contains('\\')) {
        " (text with backslashes goes in single quotes)"
    } else if value.is_some_and(|value| value.starts_with(|c: char| c.is_alphanumeric() || c == '$')) {
        " (text, durations and rates go in quotes, as in timeout = \"10s\")"
    } else if value.is_none() && line.contains(':') {
        " (the config is TOML: key = \"value\")"
    } else {
        ""
    }
}
