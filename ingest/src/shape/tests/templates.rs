use centrifuge_schemas::settings::Settings;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::{assert_refused, body, job, route, shape};
use crate::shape::Shaper;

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
    for template in ["{% if value %}{}{% endif %}", "{{ value if value }}"] {
        assert_refused(shape(json!({"request": {"body": template}}), "k", "0"), "is empty, not JSON");
    }
    assert_eq!(body(shape(json!({"request": {"body": ""}}), "k", "0")), "");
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
        "value.list | map('upper') | first ~ value.list | map('upper') | last",
        "'%s' | format(value.none)",
    ] {
        assert_refused(filled(&format!("{{{{ {expression} }}}}")), "is null");
    }
    assert_refused(filled("{{ value | trim }}"), "an object");
    assert_refused(filled("{{ (value.b | lower) ~ 'x' }}"), "`value.b`");
    for (expression, text) in [
        ("value.a | e", "x%26amp%3By"),
        ("value.long | float | round(precision=2)", "19.99"),
        ("value.a | upper ~ 1 ~ true", "X%26Y1true"),
        ("[1, 'b'] | join('-')", "1-b"),
        ("value.b | lower | default(value.none or 'none')", "none"),
    ] {
        assert_eq!(filled(&format!("{{{{ {expression} }}}}")).as_deref(), Ok(text));
    }
    assert_refused(shape(json!({"request": {"path": "/c/{{ value.empty if value.empty }}"}}), "k", value), "is empty");
}

#[test]
fn json_keeps_its_order_and_its_digits() {
    let text = r#"{"z":123456789012345678901234567890123456789012,"y":0.1000000000000000055,"x":[1e999,-0.5,1e-400,true,null,"\"é"],"w":{}}"#;
    assert_eq!(body(shape(json!({"request": {"body": "{{ value | tojson }}"}}), "k", text)), text);
    let deep = "[".repeat(100) + "1" + &"]".repeat(100);
    assert_refused(shape(json!({"when": "value"}), "k", &deep), "nested more than 64");
}

#[test]
fn a_template_is_checked_when_it_is_read() {
    for (keys, words) in [
        (json!({"when": "value.a && value.b"}), "when: syntax error"),
        (json!({"when": "status == 'paid'"}), "a field is value.status"),
        (json!({"when": "op == 'c'"}), "needs unwrap"),
        (json!({"when": "valeu.name[:2] == 'a'"}), "did you mean"),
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
fn a_template_may_reuse_a_variables_name() {
    let keys = json!({"request": {"body": "{% set value = value.inner %}{{ value }}"}});
    assert_eq!(body(shape(keys, "k", r#"{"inner": 1}"#)), "1");
    let keys = json!({"on_delete": {"path": "/a?{% for name, value in headers | items %}{{ value }}{% endfor %}"}});
    Shaper::check(&route(keys), &Settings::default()).unwrap();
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
        "{% for _ in value.list %}{% set _ = value.list | sort | sum %}{% endfor %}1",
    ] {
        assert_refused(shape(json!({"request": {"body": template}}), "k", &value), "request.body");
    }
}
