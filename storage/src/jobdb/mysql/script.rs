//! A transaction as few packets of SQL text: usually one, and so one round trip.
//!
//! Prepared statements of many rows take MySQL no less CPU, and each of them is a round trip.

use std::mem::take;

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
    /// These two are empty once they have been sent.
    opening: String,
    closing: String,
    limit: usize,
}

impl<'a> Script<'a> {
    pub fn new(opening: String, inserts: &'a [Insert<'a>], closing: String, packet_bytes: usize) -> Self {
        let limit = packet_bytes.saturating_sub(OVERHEAD);
        Self { inserts, sent: 0, opening, closing, limit }
    }

    /// Appends statements with the rows of `insert` that fit. Returns the first that does not.
    fn push_rows(&mut self, sql: &mut String, insert: &'a Insert<'a>) -> Option<&'a [Value<'a>]> {
        let width = insert.columns.len();
        while self.sent < insert.values.len() {
            let rows = insert.values[self.sent..].chunks(width);
            let mut longest = sql.len();
            let fits = |row: &&[Value]| {
                longest += longest_text(row);
                longest <= self.limit
            };
            match rows.clone().take(ROWS_PER_STATEMENT).take_while(fits).count() {
                0 => return rows.into_iter().next(),
                count => {
                    push_statement(sql, insert, &insert.values[self.sent..][..count * width]);
                    self.sent += count * width;
                }
            }
        }
        None
    }
}

impl<'a> Iterator for Script<'a> {
    type Item = Packet<'a>;

    fn next(&mut self) -> Option<Packet<'a>> {
        let mut sql = take(&mut self.opening);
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
        if !self.closing.is_empty() {
            separate(&mut sql);
            sql += &take(&mut self.closing);
        }
        (!sql.is_empty()).then_some(Packet::Text(sql))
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

/// Parsing is a third of what a row costs MySQL, so a column that is null in all of these rows is left out.
fn push_statement(sql: &mut String, insert: &Insert, values: &[Value]) {
    let rows = values.chunks(insert.columns.len());
    let is_used = |column: &usize| rows.clone().any(|row| !matches!(row[*column], Value::Null));
    let used: Vec<usize> = (0..insert.columns.len()).filter(is_used).collect();
    let names: Vec<&str> = used.iter().map(|column| insert.columns[*column]).collect();
    separate(sql);
    sql.extend(["INSERT INTO ", insert.table, " (", &names.join(","), ") VALUES "]);
    for (index, row) in rows.enumerate() {
        sql.push_str(if index == 0 { "(" } else { ",(" });
        for (index, column) in used.iter().enumerate() {
            if index > 0 {
                sql.push(',');
            }
            push_value(sql, &row[*column]);
        }
        sql.push(')');
    }
}

fn push_value(sql: &mut String, value: &Value) {
    match value {
        Value::Null => sql.push_str("NULL"),
        Value::Int(number) => sql.push_str(itoa::Buffer::new().format(*number)),
        Value::Bytes(bytes) => push_bytes(sql, bytes),
    }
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
