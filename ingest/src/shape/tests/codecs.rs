use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use super::{assert_refused, shape};
use crate::shape::codec::Codec;
use crate::shape::{STACK_BYTES, json};

fn decoded(kind: &str, schema: &str, references: &[(&str, &str)], bytes: &[u8]) -> Result<String, String> {
    let references = references.iter().map(|(name, text)| (name.to_string(), text.to_string())).collect();
    let codec = Codec::new(kind, schema.into(), references);
    codec.and_then(|codec| json::text(&codec.decode(bytes, None)?)).map_err(|cause| cause.0)
}

#[test]
fn avro_takes_debeziums_types_and_any_name_or_default() {
    let schema = r#"{"type": "record", "name": "db-1.Value", "fields": [
        {"name": "made-on", "type": ["null", {"type": "int", "connect.name": "io.debezium.time.Date"}], "default": 5},
        {"name": "ratio", "type": "float"}]}"#;
    assert_eq!(
        decoded("AVRO", schema, &[], b"\x02\x02\xcd\xcc\xcc\x3d").unwrap(),
        r#"{"made-on":"1970-01-02","ratio":0.1}"#
    );
    assert_eq!(decoded("AVRO", schema, &[], b"\0\0\0\xc0\x7f").unwrap(), r#"{"made-on":null,"ratio":"NaN"}"#);
    assert_refused(decoded("AVRO", schema, &[], b"\0\0\0\0\0\0"), "1 bytes are left");
}

const LIST: &str = r#"{"type": "record", "name": "Node", "fields": [{"name": "next", "type": ["null", "Node"]},
    {"name": "all", "type": {"type": "array", "items": "null"}}, {"name": "by", "type": {"type": "map", "values":
    {"type": "bytes", "logicalType": "decimal", "scale": 2}}}, {"name": "kind", "type": {"type": "enum", "name": "Kind", "symbols": ["A"]}}]}"#;
const PROTO: &str = r#"syntax = "proto3"; package shop;
    import "money.proto"; import "confluent/meta.proto"; import "google/type/timeofday.proto"; import "google/protobuf/struct.proto";
    message First { map<int32, string> names = 1; message Inner { Money price = 1 [(confluent.field_meta) = {tags: ["PII"]}];
    google.type.TimeOfDay at = 2; google.protobuf.Struct more = 3; Inner inner = 4; } }"#;
const MONEY: &[(&str, &str)] =
    &[("money.proto", r#"syntax = "proto3"; package shop; message Money { uint64 cents = 1; }"#)];

#[test]
fn protobuf_is_compiled_from_source_and_found_by_its_indexes() {
    assert_eq!(decoded("PROTOBUF", PROTO, MONEY, b"\0\x0a\x05\x08\x07\x12\x01a").unwrap(), r#"{"names":{"7":"a"}}"#);
    let inner = decoded("PROTOBUF", PROTO, MONEY, b"\x04\0\0\x0a\0\x12\x02\x08\x09").unwrap();
    assert_eq!(inner, r#"{"price":{"cents":0},"at":"09:00:00","more":null,"inner":null}"#);
    assert_refused(decoded("PROTOBUF", PROTO, MONEY, b"\x02\x02"), "name no message");
    assert_refused(decoded("PROTOBUF", PROTO, &[], b"\0"), "money.proto");
}

#[test]
fn bytes_that_fit_no_schema_are_refused_within_bounds() {
    let nested = |depth: usize| {
        let wrap =
            |inner: Vec<u8>, _| [&[0x22, inner.len() as u8 | 0x80, (inner.len() >> 7) as u8], &inner[..]].concat();
        decoded("PROTOBUF", PROTO, MONEY, &[vec![4, 0, 0], (0..depth).fold(Vec::new(), wrap)].concat())
    };
    let deep = move || {
        assert_refused(decoded("AVRO", LIST, &[], &[2; 100_000]), "recursion");
        assert_refused(nested(5_000), "recursion");
        nested(99).unwrap();
    };
    std::thread::Builder::new().stack_size(STACK_BYTES).spawn(deep).unwrap().join().unwrap();
    assert_refused(decoded("AVRO", LIST, &[], b"\0\xfe\xff\xff\x7f"), "allocat");
    let references = MONEY.iter().map(|(name, text)| (name.to_string(), text.to_string())).collect();
    let codecs = [
        Codec::new("AVRO", LIST.into(), Vec::new()).unwrap(),
        Codec::new("PROTOBUF", PROTO.into(), references).unwrap(),
    ];
    let (mut random, mut read) = (SmallRng::seed_from_u64(2), 0);
    for _ in 0..20_000 {
        let byte = |_| [0, 0, 0, 2, 2, 4, 8, 0x12, 0x1a, 0x22, 0x7f][random.random_range(0..11)];
        let bytes = Vec::from_iter((0..4 + read % 9).map(byte));
        read += codecs.iter().filter(|codec| codec.decode(&bytes, None).and_then(|it| json::text(&it)).is_ok()).count();
    }
    assert!(read > 5, "{read}");
}

#[test]
fn a_small_record_cannot_take_much_memory() {
    let schema = json!({"type": "array", "items": {"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2000"}}});
    let value = json!({"schema": schema, "payload": vec![""; 40_000]}).to_string();
    assert_refused(shape(json!({"unwrap": "connect"}), "k", &value), "more than 60 MiB");
    let wide = format!(
        r#"syntax = "proto2"; message A {{ repeated A all = 1; optional string s = 2 [default = "{}"]; }}"#,
        "x".repeat(4_000)
    );
    assert_refused(decoded("PROTOBUF", &wide, &[], &[vec![0], [0x0a, 0].repeat(20_000)].concat()), "more than 60 MiB");
}
