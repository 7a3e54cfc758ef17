//! A transaction as few packets of SQL text: usually one, and so one round trip.
//!
//! Prepared statements of many rows take MySQL no less CPU, and each of them is a round trip.

use std::mem::take;

use super::statement::push_statement;
use crate::sql::session::{Insert, Value};

/// Room in a packet for all but the rows.
const OVERHEAD: usize = 2048;
/// MySQL parses a statement whole. With many more rows, it would not stay in the processor's cache.
const ROWS_PER_STATEMENT: usize = 512;

/// What a server takes.
#[derive(Clone, Copy, Default)]
pub(super) struct Capabilities {
    pub packet_bytes: usize,
    pub json_table: bool,
}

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
    server: Capabilities,
}

impl<'a> Script<'a> {
    pub fn new(opening: String, inserts: &'a [Insert<'a>], closing: String, server: Capabilities) -> Self {
        Self { inserts, sent: 0, opening, closing, server }
    }

    /// Appends statements with the rows of `insert` that fit. Returns the first that does not.
    fn push_rows(&mut self, sql: &mut String, insert: &'a Insert<'a>) -> Option<&'a [Value<'a>]> {
        let width = insert.columns.len();
        while self.sent < insert.values.len() {
            let rows = insert.values[self.sent..].chunks(width);
            let mut longest = sql.len();
            let fits = |row: &&[Value]| {
                longest += longest_text(row);
                longest + OVERHEAD <= self.server.packet_bytes
            };
            match rows.clone().take(ROWS_PER_STATEMENT).take_while(fits).count() {
                0 => return rows.into_iter().next(),
                count => {
                    separate(sql);
                    push_statement(sql, insert, &insert.values[self.sent..][..count * width], self.server.json_table);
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
