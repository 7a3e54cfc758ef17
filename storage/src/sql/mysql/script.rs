//! A transaction as few packets: usually one of SQL text, and so one round trip.
//!
//! Packs are binary, and MySQL takes almost as long to read them as hex as it does to store them. So where there are
//! many bytes in few rows, those go as the parameters of a prepared statement, which is a round trip of its own.

use std::mem::take;
use std::time::Duration;

use crate::sql::session::{Insert, Value, push_hex};

/// Room in a packet for all but the rows.
const OVERHEAD: usize = 2048;
/// MySQL parses a statement whole. With many more rows, it would not stay in the processor's cache.
const ROWS_PER_STATEMENT: usize = 512;
/// Each of these numbers of rows is prepared once on a connection.
const ROWS_PER_BOUND: [usize; 5] = [256, 64, 16, 4, 1];
/// With fewer bytes than this, or narrower rows, the round trips cost more than the hex.
const MIN_BOUND_BYTES: usize = 64 << 10;
const MIN_BOUND_ROW_BYTES: usize = 1 << 10;
/// About what MySQL reads as hex in a second. The further away it is, the more bytes a round trip must save.
const HEX_BYTES_PER_SECOND: f64 = 100e6;

/// What a connection's packets are fitted to.
#[derive(Clone, Copy)]
pub(super) struct Link {
    pub packet_bytes: usize,
    pub round_trip: Duration,
}

pub(super) enum Packet<'a> {
    Text(String),
    /// Whole rows of `insert`.
    Bound {
        insert: &'a Insert<'a>,
        values: &'a [Value<'a>],
    },
}

/// Makes the packets one at a time, so that a large batch is never in memory twice.
pub(super) struct Script<'a> {
    inserts: &'a [&'a Insert<'a>],
    /// How many values of the first insert have been sent.
    sent: usize,
    /// These two are empty once they have been sent.
    opening: String,
    closing: String,
    /// For rows, in a packet.
    room: usize,
    min_bound_bytes: usize,
}

impl<'a> Script<'a> {
    pub fn new(opening: String, inserts: &'a [&'a Insert<'a>], closing: String, link: Link) -> Self {
        let min_bound_bytes = MIN_BOUND_BYTES.max((link.round_trip.as_secs_f64() * HEX_BYTES_PER_SECOND) as usize);
        Self { inserts, sent: 0, opening, closing, room: link.packet_bytes.saturating_sub(OVERHEAD), min_bound_bytes }
    }

    /// The first rows of `values`, if they are better bound than sent as text.
    fn to_bind(&self, values: &'a [Value<'a>], width: usize) -> Option<&'a [Value<'a>]> {
        let mut sizes = ROWS_PER_BOUND.into_iter().filter_map(|rows| values.get(..rows * width));
        let rows = sizes.find(|rows| rows.len() == width || longest_text(rows) <= self.room)?;
        let least = self.min_bound_bytes.max(rows.len() / width * MIN_BOUND_ROW_BYTES);
        (bytes(rows) >= least || longest_text(rows) > self.room).then_some(rows)
    }

    /// Appends a statement with the first rows of `values`, as many as fit. Returns how many values those are.
    fn push_rows(&self, sql: &mut String, insert: &Insert, values: &[Value]) -> usize {
        let (width, mut longest) = (insert.columns.len(), sql.len());
        let fits = |row: &&[Value]| {
            longest += longest_text(row);
            longest <= self.room
        };
        let count = values.chunks(width).take(ROWS_PER_STATEMENT).take_while(fits).count() * width;
        for (index, row) in values[..count].chunks(width).enumerate() {
            if index == 0 {
                separate(sql);
                sql.extend(["INSERT ", &insert.target()]);
            } else {
                sql.push(',');
            }
            for (column, value) in row.iter().enumerate() {
                sql.push(if column == 0 { '(' } else { ',' });
                push_value(sql, value);
            }
            sql.push(')');
        }
        count
    }
}

impl<'a> Iterator for Script<'a> {
    type Item = Packet<'a>;

    fn next(&mut self) -> Option<Packet<'a>> {
        let mut sql = take(&mut self.opening);
        while let Some((insert, rest)) = self.inserts.split_first() {
            let values = &insert.values[self.sent..];
            match self.to_bind(values, insert.columns.len()) {
                _ if values.is_empty() => (self.inserts, self.sent) = (rest, 0),
                Some(values) if sql.is_empty() => {
                    self.sent += values.len();
                    return Some(Packet::Bound { insert, values });
                }
                Some(_) => return Some(Packet::Text(sql)),
                None => match self.push_rows(&mut sql, insert, values) {
                    0 => return Some(Packet::Text(sql)),
                    count => self.sent += count,
                },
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

fn push_value(sql: &mut String, value: &Value) {
    match value {
        Value::Null => sql.push_str("NULL"),
        Value::Int(number) => sql.push_str(itoa::Buffer::new().format(*number)),
        Value::Bytes(bytes) => push_hex(sql, bytes),
    }
}

fn bytes(values: &[Value]) -> usize {
    values.iter().filter_map(Value::as_bytes).map(<[u8]>::len).sum()
}

fn longest_text(values: &[Value]) -> usize {
    const LONGEST_NUMBER: usize = 22;
    values.len() * LONGEST_NUMBER + 2 * bytes(values)
}
