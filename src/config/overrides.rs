//! `CENTRIFUGE__KAFKA__BROKERS` and the like.

use centrifuge_schemas::keys;
use toml::{Table, Value};

const PREFIX: &str = "CENTRIFUGE__";

/// Sets the key that a variable names, if it is one of ours, and returns that key.
///
/// An empty variable counts as unset, because Compose and Helm pass unset ones on that way.
pub fn apply(root: &mut Value, variable: &str, text: &str) -> Result<Option<String>, String> {
    let Some(path) = variable.strip_prefix(PREFIX).filter(|_| !text.is_empty()) else { return Ok(None) };
    let (mut place, mut key) = (root, String::new());
    for (depth, segment) in path.split("__").enumerate() {
        if key == "routes" {
            key = format!("{key}[{segment}]");
            let route = segment.parse().ok().and_then(|index: usize| place.get_mut(index));
            place = route.ok_or_else(|| format!("the file has no {key}; they count from 0"))?;
        } else {
            let table = place.as_table_mut().ok_or_else(|| format!("{key} is a value, not a table"))?;
            let name = spelling(table, &key, depth, segment)?;
            key = keys::join(&key, &name);
            place = table.entry(name).or_insert_with(|| Table::new().into());
        }
    }
    *place = value(text);
    Ok(Some(key))
}

/// Lists and tables are written as in TOML; anything else is a string, which every key takes.
fn value(text: &str) -> Value {
    let structured = text.trim_start().starts_with(['[', '{']).then(|| text.trim().parse().ok());
    structured.flatten().unwrap_or_else(|| text.into())
}

/// A variable's name has no `-`, `.` or lower case, so it matches the key in the file that differs only in those.
fn spelling(table: &Table, key: &str, depth: usize, segment: &str) -> Result<String, String> {
    let lower = segment.to_lowercase();
    let plain = |name: &str| name.to_lowercase().replace(['-', '.'], "_");
    let mut alike = table.keys().filter(|name| plain(name) == plain(segment));
    match (alike.next(), alike.next()) {
        (Some(one), Some(other)) => Err(format!("it could mean {one:?} or {other:?} in {key}")),
        (Some(name), None) => Ok(name.clone()),
        _ if key == "kafka.properties" => Ok(lower.replace('_', ".")),
        // A destination or a source may be called `headers` too.
        _ if depth == 3 && key.ends_with(".headers") => Ok(lower.replace('_', "-")),
        _ => Ok(lower),
    }
}
