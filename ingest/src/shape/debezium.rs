//! Debezium's change events.

use centrifuge_schemas::parse::{Invalid, quoted, refuse};
use minijinja::Value;

use super::value::Members;

pub struct Change {
    pub op: Value,
    pub before: Value,
    /// As it is now or, if it is deleted, as it last was.
    pub row: Value,
}

impl Change {
    pub fn of(event: &Value) -> Result<Self, Invalid> {
        let member = |name| Members::of(event).and_then(|event| event.get(name)).cloned();
        let Some(op) = member("op").filter(|op| op.as_str().is_some()) else {
            refuse!(
                "the value is not a Debezium event, as it has no \"op\"; for rows that are unwrapped already, leave out unwrap"
            );
        };
        let [before, after] = ["before", "after"].map(|name| member(name).unwrap_or_else(|| ().into()));
        let mut change = Self { op, row: after, before };
        if change.is_delete() {
            change.row = change.before.clone();
        }
        Ok(change)
    }

    pub fn is_delete(&self) -> bool {
        self.op.as_str() == Some("d")
    }

    /// Fails for an event that gives a row no new state, such as the truncation of a table.
    pub fn check_row(&self) -> Result<(), Invalid> {
        let op = self.op.as_str().unwrap_or_default();
        let advice = if self.is_delete() { "give the route an on_delete, or " } else { "" };
        if self.is_delete() || self.row.is_none() {
            refuse!(
                "the Debezium event has op = {0}, and no new row; {advice}leave such events out with when = \"op != '{1}'\"",
                quoted(op),
                op.get(..1).unwrap_or_default().escape_debug()
            );
        }
        Ok(())
    }
}
