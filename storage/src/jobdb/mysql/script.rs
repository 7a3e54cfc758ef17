//! A transaction as few packets of SQL text: usually one, and so one round trip.
//!
//! Prepared statements of many rows take MySQL no less CPU, and each of them is a round trip.

use crate::jobdb::sql::{Insert, Value, push_hex};

/// Room in a packet for all but the rows.
const OVERHEAD: usize = 1024;
/// MySQL parses a statement whole. Of 16 to 4,000 rows in each, this took it the least CPU for a row.
const ROWS_PER_STATEMENT: usize = 256;

pub(super) enum Packet<'a> {
    Text(String),
    /// A row that might not fit in a packet as text.
    Bound {
        table: &'a str,
        row: &'a [Value<'a>],
    },
}

/// Makes the packets one at a time, so that a large batch is never in memory twice.
pub(super) struct Script<'a> {
    inserts: &'a [Insert<'a>],
    /// How many values of the first insert have been sent.
    sent: usize,
    opening: Option<String>,
    closing: Option<String>,
    limit: usize,
}

impl<'a> Script<'a> {
    pub fn new(opening: String, inserts: &'a [Insert<'a>], closing: String, packet_bytes: usize) -> Self {
        let limit = packet_bytes.saturating_sub(OVERHEAD);
        Self { inserts, sent: 0, opening: Some(opening), closing: Some(closing), limit }
    }

    /// Appends statements with the rows of `insert` that fit. Returns the first that does not.
    fn push_rows(&mut self, sql: &mut String, insert: &'a Insert<'a>) -> Option<&'a [Value<'a>]> {
        for (index, row) in insert.values[self.sent..].chunks(insert.columns).enumerate() {
            if sql.len() + longest_text(row) > self.limit {
                return Some(row);
            }
            if index.is_multiple_of(ROWS_PER_STATEMENT) {
                separate(sql);
                sql.extend(["INSERT INTO ", insert.table, " VALUES "]);
            } else {
                sql.push(',');
            }
            push_row(sql, row);
            self.sent += row.len();
        }
        None
    }
}

impl<'a> Iterator for Script<'a> {
    type Item = Packet<'a>;

    fn next(&mut self) -> Option<Packet<'a>> {
        let mut sql = self.opening.take().unwrap_or_default();
        while let Some((insert, rest)) = self.inserts.split_first() {
            match self.push_rows(&mut sql, insert) {
                None => (self.inserts, self.sent) = (rest, 0),
                Some(row) if sql.is_empty() => {
                    self.sent += row.len();
                    return Some(Packet::Bound { table: insert.table, row });
                }
                Some(_) => return Some(Packet::Text(sql)),
            }
        }
        let closing = self.closing.take()?;
        separate(&mut sql);
        Some(Packet::Text(sql + &closing))
    }
}

fn separate(sql: &mut String) {
    if !sql.is_empty() {
        sql.push(';');
    }
}

fn longest_text(row: &[Value]) -> usize {
    const LONGEST_NUMBER: usize = 22;
    row.iter().map(|value| LONGEST_NUMBER + if let Value::Bytes(bytes) = value { 2 * bytes.len() } else { 0 }).sum()
}

fn push_row(sql: &mut String, row: &[Value]) {
    for (index, value) in row.iter().enumerate() {
        sql.push(if index == 0 { '(' } else { ',' });
        match value {
            Value::Null => sql.push_str("NULL"),
            Value::Int(number) => sql.push_str(itoa::Buffer::new().format(*number)),
            Value::Bytes(bytes) => push_bytes(sql, bytes),
        }
    }
    sql.push(')');
}

/// Quoted text is half as long as hex. What a backslash means depends on `sql_mode`, so text that has one goes as hex.
fn push_bytes(sql: &mut String, bytes: &[u8]) {
    match str::from_utf8(bytes) {
        Ok(text) if !text.is_empty() && !text.contains('\\') && !text.contains('\0') => {
            sql.push_str("_binary");
            for part in text.split('\'') {
                // The quotes of two neighbouring parts make the doubled quote that stands for one.
                sql.extend(["'", part, "'"]);
            }
        }
        _ => push_hex(sql, bytes),
    }
}
