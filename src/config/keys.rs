//! Every key that a config may have.

use toml::{Table, Value};

/// What may stand under a key.
#[derive(Clone, Copy)]
pub enum Shape {
    Value,
    /// Fixed keys, given in groups.
    Table(&'static [Keys]),
    /// Keys of the user's choice.
    Named(&'static Shape),
    List(&'static Shape),
}

type Keys = &'static [(&'static str, Shape)];

const VALUE: Shape = Shape::Value;

pub const ROOT: Shape = Shape::Table(&[&[
    ("cluster", VALUE),
    ("data_dir", VALUE),
    ("api", Shape::Table(&[API])),
    ("catalog", Shape::Table(&[&[("url", VALUE)]])),
    ("kafka", Shape::Table(&[KAFKA])),
    ("jobdb", Shape::Table(&[JOBDB])),
    ("consul", Shape::Table(&[CONSUL])),
    ("director", Shape::Table(&[DIRECTOR])),
    ("archive", Shape::Table(&[&[("url", VALUE), ("endpoint", VALUE)]])),
    ("tracing", Shape::Table(&[&[("endpoint", VALUE), ("sample_ratio", VALUE), ("jaeger_url", VALUE)]])),
    ("log", Shape::Table(&[&[("format", VALUE), ("level", VALUE)]])),
    ("delivery", Shape::Table(&[DELIVERY])),
    ("destinations", Shape::Named(&Shape::Table(&[DESTINATION, DELIVERY]))),
    ("routes", Shape::List(&Shape::Table(&[ROUTE]))),
]]);

const API: Keys =
    &[("listen", VALUE), ("token", VALUE), ("accepted_tokens", VALUE), ("tls_cert", VALUE), ("tls_key", VALUE)];

const KAFKA: Keys = &[
    ("brokers", VALUE),
    ("topic", VALUE),
    ("rejects_topic", VALUE),
    ("group", VALUE),
    ("create_topics", VALUE),
    ("properties", Shape::Named(&VALUE)),
];

const JOBDB: Keys =
    &[("servers", VALUE), ("retiring", VALUE), ("cycle_after", VALUE), ("cycle_size", VALUE), ("spares", VALUE)];

const CONSUL: Keys =
    &[("url", VALUE), ("token", VALUE), ("ca_file", VALUE), ("client_cert", VALUE), ("client_key", VALUE)];

const DIRECTOR: Keys = &[
    ("listen", VALUE),
    ("advertise", VALUE),
    ("payload_cache", VALUE),
    ("max_jobs", VALUE),
    ("max_bytes", VALUE),
    ("tls_cert", VALUE),
    ("tls_key", VALUE),
    ("tls_ca", VALUE),
];

const DELIVERY: Keys = &[
    ("timeout", VALUE),
    ("backoff_min", VALUE),
    ("backoff_max", VALUE),
    ("backoff_coefficient", VALUE),
    ("expire_after", VALUE),
    ("max_attempts", VALUE),
    ("retry_statuses", VALUE),
    ("discard_statuses", VALUE),
    ("allow_networks", VALUE),
    ("ca_file", VALUE),
];

const DESTINATION: Keys = &[
    ("url", VALUE),
    ("method", VALUE),
    ("headers", Shape::Named(&VALUE)),
    ("signing_secrets", VALUE),
    ("endpoints", VALUE),
    ("rate_limit", VALUE),
    ("rate_limit_per_source", VALUE),
    ("max_concurrency", VALUE),
    ("sources", Shape::Named(&Shape::Table(&[&[("rate_limit", VALUE)]]))),
];

const ROUTE: Keys = &[
    ("topic", VALUE),
    ("destinations", VALUE),
    ("start", VALUE),
    ("source", VALUE),
    ("idempotency_key", VALUE),
    ("content_type", VALUE),
];

impl Shape {
    fn keys(self) -> impl Iterator<Item = (&'static str, Self)> {
        let groups = if let Self::Table(groups) = self { groups } else { &[] };
        groups.iter().flat_map(|keys| keys.iter().copied())
    }

    pub fn under(self, key: &str) -> Option<Self> {
        match self {
            Self::Named(inner) | Self::List(inner) => Some(*inner),
            _ => self.keys().find(|(known, _)| *known == key).map(|(_, shape)| shape),
        }
    }

    /// The full names of the keys called `key`, at any depth.
    fn homes(self, path: &str, key: &str) -> Vec<String> {
        match self {
            Self::Value => Vec::new(),
            Self::Named(inner) => inner.homes(&join(path, "NAME"), key),
            Self::List(inner) => inner.homes(&format!("{path}[N]"), key),
            Self::Table(_) => self
                .keys()
                .flat_map(|(known, shape)| match join(path, known) {
                    path if known == key => vec![path],
                    path => shape.homes(&path, key),
                })
                .collect(),
        }
    }

    /// What to write in place of `key`, which this table does not have.
    pub fn advice(self, path: &str, key: &str) -> String {
        let known = || self.keys().map(|(known, _)| known);
        let Some((near, close)) = nearest(key, known()) else { return format!("{path} is a value, not a table") };
        let homes = ROOT.homes("", key);
        if close {
            format!("unknown key; did you mean {}?", join(path, near))
        } else if homes.is_empty() {
            let all = known().collect::<Vec<_>>().join(", ");
            format!("unknown key; the nearest is {}. The keys here are {all}", join(path, near))
        } else {
            format!("unknown key here; did you mean {}?", homes.join(" or "))
        }
    }
}

/// The most similar of `known`, and whether it is close enough to be a slip.
pub fn nearest<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> Option<(&'a str, bool)> {
    let plain = |text: &str| text.to_lowercase().replace(['_', '-'], "");
    let word = plain(word);
    let likeness = |known: &str| strsim::normalized_damerau_levenshtein(&word, &plain(known));
    known.max_by(|a, b| likeness(a).total_cmp(&likeness(b))).map(|near| (near, likeness(near) >= 0.66))
}

/// A key's full name, as TOML writes it.
pub fn join(path: &str, key: &str) -> String {
    let bare = !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    let dot = if path.is_empty() { "" } else { "." };
    if bare { format!("{path}{dot}{key}") } else { format!("{path}{dot}{key:?}") }
}

/// The first key that `shape` does not know, with advice.
pub fn find_unknown(table: &Table, shape: Shape, path: &str) -> Option<(String, String)> {
    table.iter().find_map(|(key, value)| {
        let full = join(path, key);
        match (shape.under(key), value) {
            (None, Value::Table(_)) if path.starts_with("destinations.") && shape.under("url").is_some() => {
                Some((full, format!("{} (A name with a dot in it needs quotes.)", shape.advice(path, key))))
            }
            (None, _) => Some((full, shape.advice(path, key))),
            (Some(inner @ (Shape::Table(_) | Shape::Named(_))), Value::Table(table)) => {
                find_unknown(table, inner, &full)
            }
            (Some(Shape::List(inner)), Value::Array(list)) => list
                .iter()
                .enumerate()
                .find_map(|(index, item)| find_unknown(item.as_table()?, *inner, &format!("{full}[{index}]"))),
            _ => None,
        }
    })
}
