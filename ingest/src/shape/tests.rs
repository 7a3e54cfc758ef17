use std::time::Duration;

use centrifuge_schemas::form::{Decoded, Header, Record};
use centrifuge_schemas::route::Route;
use centrifuge_schemas::settings::Settings;
use centrifuge_schemas::{Job, keys};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::codec::Codec;
use super::{Shaper, Shapers, Unshaped, json};

fn route(mut keys: Value) -> Route {
    for (name, value) in [("topic", "rows"), ("destinations", "crm"), ("start", "earliest")] {
        keys[name] = value.into();
    }
    keys::read(keys).unwrap()
}

fn shape_with(keys: Value, key: Option<&[u8]>, value: Option<&[u8]>, headers: &[Header]) -> Result<Decoded, String> {
    let record = Record { topic: &"rows".into(), partition: 2, offset: 7, timestamp: 1_000, key, value, headers };
    let mut shapers = Shapers::new(&[route(keys)], None, &Settings::default()).unwrap();
    shapers.decode(&record, &Settings::default(), Duration::ZERO).map_err(|unshaped| match unshaped {
        Unshaped::Invalid(cause) => cause.0,
        Unshaped::Waits(id) => panic!("it waits for {id}"),
    })
}

fn shape(keys: Value, key: &str, value: &str) -> Result<Decoded, String> {
    shape_with(keys, Some(key.as_bytes()), Some(value.as_bytes()), &[(b"tenant", Some(b"t-1"))])
}

fn job(decoded: Result<Decoded, String>) -> Job {
    decoded.unwrap().into_jobs().next().expect("a job")
}

fn body(decoded: Result<Decoded, String>) -> String {
    String::from_utf8(job(decoded).payload.to_vec()).unwrap()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T, String>, words: &str) {
    assert!(outcome.as_ref().is_err_and(|cause| cause.contains(words)), "{words:?} is missing from {outcome:?}");
}

#[test]
fn a_value_adds_no_segment_and_no_query_to_a_path() {
    let path = |template: &str, id: Value| {
        let shaped = shape(json!({"request": {"path": template}}), "k", &json!({"id": id}).to_string());
        shaped.map(|decoded| job(Ok(decoded)).endpoint.unwrap())
    };
    assert_eq!(path("a/{{ value.id }}", json!("x/y?z=1&#é %")).unwrap(), "/a/x%2Fy%3Fz%3D1%26%23%C3%A9%20%25");
    assert_eq!(path("/a/{{ value.id | urlencode | safe }}", json!("x/y")).unwrap(), "/a/x%2Fy");
    assert_eq!(path("/{{ offset }}?q={{ value.id }}&t={{ headers.tenant }}", json!("")).unwrap(), "/7?q=&t=t-1");
    assert_eq!(path("/{{ value.id }}", json!(u64::MAX)).unwrap(), "/18446744073709551615");
    for (id, words) in [
        (json!(""), "is empty"),
        (json!(".."), "as a segment"),
        (json!("x/../../admin"), "as a segment"),
        (json!("..\\admin"), "as a segment"),
        (json!(null), "is null"),
        (json!({"a": 1}), "an object"),
    ] {
        assert_refused(path("/a/{{ value.id }}/b", id), words);
    }
    assert_refused(path("/a/{{ value.ID }}", json!(1)), "request.path: a value is missing: `value.ID`");
}

#[test]
fn a_value_adds_no_header() {
    let keys = json!({"request": {"headers": {"X-Name": "{{ value.name }}", "Idempotency-Key": "k-{{ offset }}"}}});
    let made = job(shape(keys.clone(), "k", r#"{"name": "Zoë"}"#));
    assert_eq!((made.headers[1].1.as_bytes(), made.key().as_str()), ("Zoë".as_bytes(), "k-7"));
    assert_eq!(made.payload, r#"{"name": "Zoë"}"#);
    assert_refused(shape(keys, "k", r#"{"name": "a\r\nX-Admin: 1"}"#), "line break");
}

#[test]
fn a_value_stays_text_in_any_body() {
    let (mut random, parts) =
        (SmallRng::seed_from_u64(1), ["\"", "\\", "\0", "\n", "é", "{{", ",", "null", "a", "\\u0022"]);
    let template = r#"{"bare": {{ value.a }}, "quoted": "\"{{ value.a }}\\", "filtered": {{ value.a | tojson }}, "all": "{{ value }}"}"#;
    for _ in 0..200 {
        let text =
            String::from_iter((0..random.random_range(0..5)).map(|_| parts[random.random_range(0..parts.len())]));
        let value = json!({"a": text}).to_string();
        let sent: Value =
            serde_json::from_str(&body(shape(json!({"request": {"body": template}}), "k", &value))).unwrap();
        assert_eq!(sent, json!({"bare": text, "quoted": format!("\"{text}\\"), "filtered": text, "all": value}));
    }
    for (content_type, sent) in [
        ("application/x-www-form-urlencoded", "a=%3Cb%3E%26c%3D"),
        ("text/xml; charset=utf-8", "a=&lt;b&gt;&amp;c="),
        ("text/plain", "a=<b>&c="),
    ] {
        let keys = json!({"content_type": content_type, "request": {"body": "a={{ value }}"}});
        assert_eq!(body(shape(keys, "k", "<b>&c=")), sent);
    }
    assert_refused(shape(json!({"request": {"body": "a={{ value }}"}}), "k", "1"), "give the route a content_type");
}

#[test]
fn no_filter_or_operator_makes_text_of_null_or_escapes_a_value_less() {
    let value = r#"{"a": "x&y", "none": null, "list": ["a", null], "long": 19.989999999999998437, "empty": ""}"#;
    let filled = |template: &str| {
        let keys = json!({"content_type": "application/x-www-form-urlencoded", "request": {"body": template}});
        shape(keys, "k", value).map(|decoded| body(Ok(decoded)))
    };
    for expression in [
        "value.none | lower",
        "value.a ~ value.none",
        "value.list | join(',')",
        "value.none | float",
        "'%s' | format(value.none)",
    ] {
        assert_refused(filled(&format!("{{{{ {expression} }}}}")), "is null");
    }
    assert_refused(filled("{{ value | trim }}"), "an object");
    assert_refused(filled("{{ (value.b | lower) ~ 'x' }}"), "`value.b`");
    for (expression, text) in [
        ("value.a | e", "x%26amp%3By"),
        ("value.long | float | round(precision=1)", "20.0"),
        ("value.a | upper ~ 1 ~ true", "X%26Y1true"),
        ("[1, 'b'] | join('-')", "1-b"),
        ("value.b | lower | default(value.none or 'none')", "none"),
    ] {
        assert_eq!(filled(&format!("{{{{ {expression} }}}}")).as_deref(), Ok(text));
    }
    assert_refused(shape(json!({"request": {"path": "/c/{{ value.empty if value.empty }}"}}), "k", value), "is empty");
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

#[test]
fn json_keeps_its_order_and_its_digits() {
    let text = r#"{"z":123456789012345678901234567890123456789012,"y":0.1000000000000000055,"x":[1e999,-0.5,1e-400,true,null,"\"é"],"w":{}}"#;
    assert_eq!(body(shape(json!({"request": {"body": "{{ value | tojson }}"}}), "k", text)), text);
    let deep = "[".repeat(100) + "1" + &"]".repeat(100);
    assert_refused(shape(json!({"when": "value"}), "k", &deep), "nested more than 64");
}

#[test]
fn when_filters_and_reads_a_decimal_as_a_number() {
    let passes = |when: &str, value: &str| shape(json!({"when": when}), "5", value).map(|it| it != Decoded::Filtered);
    assert_eq!(passes("value.status != 'draft'", r#"{"status": "draft"}"#), Ok(false));
    assert_eq!(passes("{{ value.status != 'draft' and key == 5 }}", r#"{"status": "paid"}"#), Ok(true));
    for (total, expected) in [(r#""99.50""#, false), (r#""100.01""#, true), ("7", false), ("1e400", false)] {
        assert_eq!(
            passes("value.total > 100", &format!(r#"{{"total": {total}}}"#)).unwrap_or(false),
            expected,
            "{total}"
        );
    }
    assert_eq!(passes("value.total is defined and value.total >= -1", "{}"), Ok(false));
    assert_refused(passes("value.status != 'draft'", "{}"), "when: a value is missing: `value.status`");
    assert_refused(passes("value.total > 1", "{}"), "`value.total`");
    assert_refused(passes("value.total > 1", r#"{"total": "many"}"#), "a string cannot be compared with a number");
    for when in [
        "key in [4, 5]",
        "-5 < value.total",
        "value.total < value.limit",
        "value.total * 2 == 19",
        "'total' in value",
        "'.' in value.total",
    ] {
        assert_eq!(passes(when, r#"{"total": "9.50", "limit": "10.00"}"#), Ok(true), "{when}");
    }
}

#[test]
fn arithmetic_keeps_every_digit() {
    let value =
        r#"{"p": "19.99", "long": "1234567890123456.78", "f": 0.1, "tiny": "1e-999999999", "a": "x", "no": null}"#;
    let result = |sum: &str| shape(json!({"request": {"body": format!("{{{{ {sum} }}}}")}}), "k", value);
    for (sum, expected) in [
        ("(value.p * 100) | int", "1999"),
        ("value.long * 1 + value.p", "1234567890123476.77"),
        ("value.f + 0.2", "0.3"),
        ("offset - value.p", "-12.99"),
        ("value.p - value.p", "0"),
        ("value.a + value.p", r#""x19.99""#),
        ("[offset] + [partition]", "[7,2]"),
    ] {
        assert_eq!(body(result(sum)), expected, "{sum}");
    }
    assert_refused(result("value.p + value.p"), "to join them");
    assert_refused(result("value.no + 1"), "null");
    for sum in ["value.tiny + 1", "value.a * 2"] {
        assert_refused(result(sum), "only numbers");
    }
}

#[test]
fn a_template_is_checked_when_it_is_read() {
    for (keys, words) in [
        (json!({"when": "value.a && value.b"}), "when: syntax error"),
        (json!({"when": "status == 'paid'"}), "a field is value.status"),
        (json!({"when": "op == 'c'"}), "needs unwrap"),
        (json!({"when": "1 < value.total < 100"}), "a < b and b < c"),
        (json!({"when": "value.a is startswith('a')"}), "no test"),
        (json!({"when": "value.a.lower() == 'a'"}), "no method"),
        (
            json!({"request": {"body": "{{ vaule }}"}}),
            "request.body: there is no variable \"vaule\"; did you mean \"value\"?",
        ),
        (json!({"request": {"body": "{% if false %}{{ value | to_json }}{% endif %}"}}), "no filter \"to_json\""),
        (json!({"request": {"body": "{% set a %}{{ value }}{% endset %}"}}), "escaping"),
        (json!({"request": {"path": "/{{ key"}}), "request.path: syntax error"),
        (json!({"request": {"path": "https://example.com/{{ key }}"}}), "no host"),
        (json!({"request": {"headers": {"Host": "{{ key }}"}}}), "request.headers.Host"),
        (json!({"on_delete": {"method": "DELETE"}}), "says what is deleted"),
        (json!({"request": {"path": "/{{ value.id }}"}, "on_delete": {}}), "a tombstone has no value"),
        (json!({"request": {"path": "/customers/{id}"}}), "two braces"),
        (json!({"when": "headers.x-tenant == 'a'"}), "headers['x-tenant']"),
        (json!({"when": "value.a\u{a0}== 1"}), r#"at "\u{a0}== 1""#),
        (json!({"unwrap": "debezium", "when": "op == 'delete'"}), "op is never"),
    ] {
        assert_refused(Shaper::check(&route(keys), &Settings::default()).map_err(|error| error.to_string()), words);
    }
}

#[test]
fn a_templates_work_is_bounded() {
    let value = format!(r#"{{"list": [{}1], "n": 2000000000}}"#, "1,".repeat(2_000));
    for template in [
        "{% for a in value.list %}{% for b in value.list %}{% endfor %}{% endfor %}1",
        "{{ 'x' | indent(value.n, true) }}",
        "{% set it = namespace(a='x') %}{% for _ in range(28) %}{% set it.a = it.a + it.a %}{% endfor %}1",
        "{% set it = namespace(a='x') %}{% for _ in range(28) %}{% set it.a = it.a ~ it.a %}{% endfor %}1",
        "{% set it = namespace(a=[1]) %}{% for _ in range(24) %}{% set it.a = it.a + it.a %}{% endfor %}1",
    ] {
        assert_refused(shape(json!({"request": {"body": template}}), "k", &value), "request.body");
    }
}

fn debezium(more: Value, op: &str, before: Value, after: Value) -> Result<Decoded, String> {
    let named = |field, kind, name| json!({"field": field, "type": kind, "name": name, "parameters": {"scale": "2"}});
    let columns = [
        named("price", "bytes", "org.apache.kafka.connect.data.Decimal"),
        named("day", "int32", "io.debezium.time.Date"),
        named("at", "int64", "io.debezium.time.MicroTimestamp"),
        named("span", "int64", "io.debezium.time.MicroTime"),
        named("any", "struct", "io.debezium.data.VariableScaleDecimal"),
    ];
    let rows = ["before", "after"].map(|field| json!({"field": field, "type": "struct", "fields": columns}));
    let value =
        json!({"schema": {"type": "struct", "fields": rows}, "payload": {"op": op, "before": before, "after": after}});
    let mut keys = more;
    keys["unwrap"] = "debezium".into();
    shape(keys, r#"{"schema": {"type": "struct"}, "payload": {"id": 4}}"#, &value.to_string())
}

#[test]
fn a_debezium_event_is_its_row_in_the_order_of_its_key() {
    let row = json!({"price": "+x4=", "day": 2_932_896, "at": 253_402_300_799_999_999_u64, "span": -90_000_500_000_i64, "any": {"scale": 3, "value": "AQ=="}});
    let made = job(debezium(json!({}), "c", Value::Null, row));
    let sent = json!({"price": "-12.50", "day": "9999-12-31", "at": "9999-12-31T23:59:59.999999", "span": "-25:00:00.5", "any": "0.001"});
    assert_eq!(serde_json::from_slice::<Value>(&made.payload).unwrap(), sent);
    assert_eq!(made.order_key().map(|key| &**key), Some(r#"{"id":4}"#));
    assert_eq!(
        body(debezium(json!({}), "u", Value::Null, json!({"price": 1.5, "day": null}))),
        r#"{"day":null,"price":"1.50"}"#
    );
    assert_eq!(body(shape(json!({"unwrap": "debezium"}), "k", r#"{"op": "r", "after": {"id": 1}}"#)), r#"{"id":1}"#);
    assert_refused(debezium(json!({}), "c", Value::Null, json!({"at": i64::MAX})), "after: at: a date or a timestamp");
    for keys in [json!({}), json!({"when": "value.status != 'draft'"})] {
        assert_refused(debezium(keys, "t", Value::Null, Value::Null), "when = \"op != 't'\"");
    }
    assert_refused(shape(json!({"unwrap": "debezium"}), "k", r#"{"id": 1}"#), "not a Debezium event");
}

#[test]
fn a_delete_is_sent_once_and_never_dropped_unasked() {
    let keys = json!({
        "source": ["json:/tenant", "key:/id"], "when": "value.status != 'draft'",
        "request": {"method": "PUT", "path": "/rows/{{ key.id }}"}, "on_delete": {},
    });
    let deleted = job(debezium(keys.clone(), "d", json!({"tenant": "shop"}), Value::Null));
    let seen =
        (deleted.method.unwrap().to_string(), deleted.endpoint.unwrap(), deleted.payload.len(), deleted.headers.len());
    assert_eq!((seen, &*deleted.queue.source), (("DELETE".into(), "/rows/4".into(), 0, 0), "shop"));
    for (when, is_sent) in [
        ("value.status == 'active'", true),
        ("value.status | default('') == 'active'", true),
        ("value is defined and value.status is defined", true),
        ("key.id == 5 and value.status == 'active'", false),
        ("value.status == 'active' and key.id == 5", false),
        ("value.status == 'active' and op != 'd'", false),
        ("value.status == 'active' and key.id == 4", true),
        ("not (value.hidden or key.id == 4)", false),
        ("not value.hidden or key.id == 5", true),
        ("(before if op == 'd' else value).status == 'active'", false),
    ] {
        let shaped = debezium(
            json!({"when": when, "on_delete": {"path": "/{{ key.id }}"}}),
            "d",
            json!({"status": null}),
            Value::Null,
        );
        assert_eq!(shaped.unwrap() != Decoded::Filtered, is_sent, "{when}");
    }
    assert_eq!(
        debezium(json!({"when": "value.status != 'a' and op != 'd'"}), "d", json!({"status": null}), Value::Null),
        Ok(Decoded::Filtered)
    );
    assert_refused(debezium(json!({}), "d", json!({}), Value::Null), "give the route an on_delete");

    let tombstone = |keys: Value| shape_with(keys, Some(br#"{"id": 4}"#), None, &[]);
    let deleted = job(tombstone(keys));
    assert_eq!(
        (deleted.endpoint.as_deref(), &*deleted.queue.source, deleted.order.is_some()),
        (Some("/rows/4"), "4", true)
    );
    assert_eq!(
        tombstone(json!({"unwrap": "debezium", "on_delete": {"path": "/{{ key.id }}"}})),
        Ok(Decoded::Tombstone)
    );
    assert_eq!(tombstone(json!({"when": "value.a"})), Ok(Decoded::Tombstone));
}

#[test]
fn connects_envelope_is_taken_off() {
    let connect = || json!({"unwrap": "connect", "source": ["header:shop", "text:unknown"]});
    let made =
        job(shape(connect(), "k", r#"{"payload": 0, "schema": {"name": "org.apache.kafka.connect.data.Timestamp"}}"#));
    assert_eq!(
        (&made.payload[..], &*made.queue.source, made.order),
        (&b"\"1970-01-01T00:00:00Z\""[..], "unknown", None)
    );
    assert_eq!(job(shape(json!({"order_key": "partition"}), "k", "1")).order_key().map(|key| &**key), Some("rows/2"));
    assert_eq!(shape(connect(), "k", r#"{"schema": null, "payload": null}"#), Ok(Decoded::Tombstone));
    assert_refused(shape(connect(), "k", r#"{"id": 1}"#), "as unwrap = \"connect\" needs");
}

#[test]
fn a_framed_value_is_never_sent_as_json_with_its_prefix() {
    let framed = Some(&b"\0\0\0\0\x07{\"id\": 1}"[..]);
    let stated: &[Header] = &[(b"content-type", Some(b"application/json"))];
    let in_header: &[Header] = &[(b"__value_schema_id", Some(&[1; 17]))];
    for (keys, value, headers) in [
        (json!({}), framed, &[][..]),
        (json!({}), framed, stated),
        (json!({}), Some(b"\x02a"), in_header),
        (json!({"content_type": "application/vnd.api+json"}), framed, &[]),
        (json!({"request": {"path": "/a", "headers": {"Content-Type": "application/json"}}}), framed, &[]),
        (json!({"request": {"body": "{{ value }}"}}), framed, &[]),
        (json!({"unwrap": "debezium"}), framed, &[]),
    ] {
        assert_refused(shape_with(keys, None, value, headers), "format = \"registry\"");
    }
    assert_eq!(
        job(shape_with(json!({"content_type": "application/octet-stream"}), None, framed, &[])).payload.len(),
        14
    );
}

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
    std::thread::Builder::new().stack_size(super::STACK_BYTES).spawn(deep).unwrap().join().unwrap();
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
