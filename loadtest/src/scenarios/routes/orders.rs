//! An order of 20 values, in Avro and as the JSON that it must become.

use prost::encoding::encode_varint;
use serde_json::json;

use crate::traffic::scramble;
use crate::{Record, Reply, Request};

const KEY: &str = r#"{"type": "record", "name": "Key", "fields": [{"name": "id", "type": "long"}]}"#;
const VALUE: &str = r#"{"type": "record", "name": "Order", "namespace": "shop", "fields": [
    {"name": "n", "type": "long"},
    {"name": "source", "type": "string"},
    {"name": "id", "type": {"type": "string", "logicalType": "uuid"}},
    {"name": "status", "type": {"type": "enum", "name": "Status", "symbols": ["PAID", "SHIPPED"]}},
    {"name": "created_at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
    {"name": "due", "type": {"type": "int", "logicalType": "date"}},
    {"name": "total", "type": {"type": "bytes", "logicalType": "decimal", "precision": 10, "scale": 2}},
    {"name": "currency", "type": "string"},
    {"name": "gift", "type": "boolean"},
    {"name": "coupon", "type": ["null", "string"]},
    {"name": "note", "type": ["null", "string"]},
    {"name": "customer", "type": {"type": "record", "name": "Customer", "fields": [
        {"name": "id", "type": "long"}, {"name": "name", "type": "string"}, {"name": "email", "type": "string"}]}},
    {"name": "items", "type": {"type": "array", "items": {"type": "record", "name": "Item", "fields": [
        {"name": "sku", "type": "string"}, {"name": "title", "type": "string"}, {"name": "count", "type": "int"}]}}}]}"#;
const NOTE: &str = "Please leave it with the neighbour on the ground floor if nobody answers the door.";
const TITLES: [&str; 2] = ["Olive wool scarf", "Navy rain jacket"];
/// 2026-12-31, and its noon.
const DAY: u64 = 20_818;
const NOON: u64 = 1_798_718_400_000;

/// Serves the key's schema as 1, and the value's as 2.
pub fn registry(request: &Request) -> Reply {
    Reply::ok().body(json!({"schema": if request.uri.path().ends_with('1') { KEY } else { VALUE }}).to_string())
}

struct Order {
    id: String,
    cents: u16,
    customer: u64,
}

impl Order {
    fn new(job: u64) -> Self {
        let random = scramble(job);
        let id = format!("{:08x}-0000-4000-8000-{:012x}", random >> 32, scramble(random) >> 16);
        Self { id, cents: (random % 30_000) as u16, customer: random % 1_000_000 }
    }
}

pub fn json(job: u64) -> String {
    let Order { id, cents, customer } = Order::new(job);
    let items = TITLES.map(|title| format!(r#"{{"sku":"sku-{cents}","title":"{title}","count":2}}"#)).join(",");
    let (second, total) = (job % 60, format!("{}.{:02}", cents / 100, cents % 100));
    format!(
        concat!(
            r#"{{"n":{},"source":"shop","id":"{}","status":"PAID","created_at":"2026-12-31T12:00:{:02}.125Z","#,
            r#""due":"2026-12-31","total":"{}","currency":"EUR","gift":false,"coupon":null,"note":"{}","#,
            r#""customer":{{"id":{customer},"name":"Customer {customer}","email":"c{customer}@example.com"}},"items":[{}]}}"#
        ),
        job,
        id,
        second,
        total,
        NOTE,
        items,
        customer = customer
    )
}

pub fn avro(job: u64) -> Record {
    let Order { id, cents, customer } = Order::new(job);
    let value =
        Datum::framed(2).long(job).bytes("shop").bytes(id).long(0).long(NOON + job % 60 * 1_000 + 125).long(DAY);
    let value = value.bytes(cents.to_be_bytes()).bytes("EUR").long(0).long(0).long(1).bytes(NOTE);
    let value = value.long(customer).bytes(format!("Customer {customer}")).bytes(format!("c{customer}@example.com"));
    let item = |value: Datum, title| value.bytes(format!("sku-{cents}")).bytes(title).long(2);
    Record::new(TITLES.into_iter().fold(value.long(2), item).long(0).0).with_key(Datum::framed(1).long(job).0)
}

struct Datum(Vec<u8>);

impl Datum {
    fn framed(schema: u8) -> Self {
        Self(vec![0, 0, 0, 0, schema])
    }

    fn long(mut self, number: u64) -> Self {
        encode_varint(2 * number, &mut self.0);
        self
    }

    fn bytes(self, bytes: impl AsRef<[u8]>) -> Self {
        Self([&self.long(bytes.as_ref().len() as u64).0, bytes.as_ref()].concat())
    }
}
