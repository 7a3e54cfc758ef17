use centrifuge_schemas::form::{Decoded, Header};
use serde_json::{Value, json};

use super::{assert_refused, body, job, shape, shape_with};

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
        "source": "key:/id", "when": "value.status != 'draft'",
        "request": {"method": "PUT", "path": "/rows/{{ key.id }}"}, "on_delete": {},
    });
    let deleted = job(debezium(keys.clone(), "d", json!({"tenant": "shop"}), Value::Null));
    let seen =
        (deleted.method.unwrap().to_string(), deleted.endpoint.unwrap(), deleted.payload.len(), deleted.headers.len());
    assert_eq!((seen, &*deleted.queue.source), (("DELETE".into(), "/rows/4".into(), 0, 0), "4"));
    let by_row = json!({"source": "json:/tenant", "on_delete": {"path": "/{{ key.id }}"}});
    assert_eq!(&*job(debezium(by_row, "d", json!({"tenant": "shop"}), Value::Null)).queue.source, "shop");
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
    for (when, missing) in [("key.Id == 4", "`key.Id`"), ("value.a or headers.shop == 'a'", "`headers.shop`")] {
        let keys = json!({"when": when, "on_delete": {"path": "/{{ key.id }}"}});
        assert_refused(debezium(keys, "d", json!({}), Value::Null), missing);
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
