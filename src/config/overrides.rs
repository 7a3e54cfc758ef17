//! `CENTRIFUGE__KAFKA__BROKERS` and the like.

use toml::{Table, Value};

use super::keys::{self, Shape};

const PREFIX: &str = "CENTRIFUGE__";

/// Sets the key that a variable names, if it is one of ours, and returns that key.
///
/// An empty variable counts as unset, because Compose and Helm pass unset ones on that way.
pub fn apply(root: &mut Table, variable: &str, text: &str) -> Result<Option<String>, String> {
    let Some(name) = variable.strip_prefix(PREFIX).filter(|_| !text.is_empty()) else { return Ok(None) };
    let segments: Vec<_> = name.split("__").collect();
    set(root, keys::ROOT, "", &segments, value(text)).map(Some)
}

/// Lists and tables are written as in TOML; anything else is a string, which every key takes.
fn value(text: &str) -> Value {
    let structured = text.trim_start().starts_with(['[', '{']).then(|| text.trim().parse().ok());
    structured.flatten().unwrap_or_else(|| text.into())
}

fn set(table: &mut Table, shape: Shape, path: &str, segments: &[&str], value: Value) -> Result<String, String> {
    let Some((segment, rest)) = segments.split_first() else { return Err(format!("{path} is a table, not a value")) };
    let key = spelling(table, shape, path, segment)?;
    let full = keys::join(path, &key);
    let inner = shape.under(&key).ok_or_else(|| shape.advice(path, &key))?;
    if rest.is_empty() {
        table.insert(key, value);
        return Ok(full);
    }
    match (inner, table.entry(key).or_insert_with(|| Table::new().into())) {
        (Shape::List(item), list) => {
            let found = rest[0].parse().ok().and_then(|index: usize| list.get_mut(index)?.as_table_mut());
            let table = found.ok_or_else(|| format!("the file has no {full}[{}]; they count from 0", rest[0]))?;
            set(table, *item, &format!("{full}[{}]", rest[0]), &rest[1..], value)
        }
        (_, Value::Table(table)) => set(table, inner, &full, rest, value),
        _ => Err(format!("{full} is a value, not a table")),
    }
}

/// A variable's name has no `-`, `.` or lower case, so it matches the key in the file that differs only in those.
fn spelling(table: &Table, shape: Shape, path: &str, segment: &str) -> Result<String, String> {
    let lower = segment.to_lowercase();
    if !matches!(shape, Shape::Named(_)) {
        return Ok(lower);
    }
    let plain = |key: &str| key.to_lowercase().replace(['-', '.'], "_");
    let mut alike = table.keys().filter(|key| plain(key) == plain(segment));
    match (alike.next(), alike.next()) {
        (Some(one), Some(other)) => Err(format!("it could mean {one:?} or {other:?} in {path}")),
        (Some(key), None) => Ok(key.clone()),
        _ if path == "kafka.properties" => Ok(lower.replace('_', ".")),
        _ if path.ends_with(".headers") => Ok(lower.replace('_', "-")),
        _ => Ok(lower),
    }
}
