//! A JobDB's handovers, in the table `marks`. One can be larger than a row may be, so it is cut into parts.

use std::sync::Arc;

use centrifuge_schemas::order::Handover;
use centrifuge_schemas::wire::proto;
use prost::Message;

use super::format::Tables;
use super::format_2::pack;
use super::traits::Published;
use crate::Result;
use crate::sql::session::{Row, Value, damaged, hex};

const PART_BYTES: usize = 1 << 20;

fn name(part: usize) -> String {
    format!("handover/{part}")
}

/// The values of `name`, `commit_number` and `content`. The last part is short, or even empty.
pub(super) fn rows(handover: &Handover, commit: i64) -> Result<Vec<Value<'static>>> {
    let (content, mut values) = (proto::Handover::from(handover).encode_to_vec(), Vec::new());
    for part in 0..=content.len() / PART_BYTES {
        let bytes = pack::compress(&content[part * PART_BYTES..content.len().min((part + 1) * PART_BYTES)])?;
        values.extend([Value::Bytes(name(part).into_bytes().into()), Value::Int(commit), Value::Bytes(bytes.into())]);
    }
    Ok(values)
}

pub(super) async fn read(tables: &Tables, after: Option<i64>) -> Result<Option<Published>> {
    let Some(table) = &tables.marks else { return Ok(None) };
    let (mut wanted, mut content) =
        (format!("> {} ORDER BY commit_number DESC LIMIT 1", after.unwrap_or(0)), Vec::new());
    loop {
        let name = hex(name(content.len() / PART_BYTES).as_bytes());
        let sql = format!("SELECT commit_number, content FROM {table} WHERE name = {name} AND commit_number {wanted}");
        let read = |row: &dyn Row| Ok((row.int(0)?, pack::decompress(row.bytes(1)?)?));
        let Some((version, part)) = tables.pool.select(&sql, read).await?.pop() else {
            return if content.is_empty() { Ok(None) } else { Err(damaged("a part of its handover is missing")) };
        };
        content.extend_from_slice(&part);
        if part.len() < PART_BYTES {
            let handover = proto::Handover::decode(&content[..]).map_err(damaged)?.into();
            return Ok(Some(Published { version, handover: Arc::new(handover) }));
        }
        wanted = format!("= {version}");
    }
}
