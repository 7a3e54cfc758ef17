use centrifuge_schemas::form::Decoded;
use serde_json::json;

use super::{assert_refused, body, shape};

#[test]
fn when_filters_and_reads_a_decimal_as_a_number() {
    let passes = |when: &str, value: &str| shape(json!({"when": when}), "5", value).map(|it| it != Decoded::Filtered);
    assert_eq!(passes("value.status != 'draft'", r#"{"status": "draft"}"#), Ok(false));
    assert_eq!(passes("{{ value.status != 'draft' and key == 5 }}", r#"{"status": "paid"}"#), Ok(true));
    for (total, expected) in [(r#""99.50""#, false), (r#""100.01""#, true), ("7", false), ("1e400", true)] {
        assert_eq!(passes("value.total > 100", &format!(r#"{{"total": {total}}}"#)), Ok(expected), "{total}");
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
fn tests_and_sorting_compare_as_the_operators_do() {
    let value = r#"{"total": "12.50", "a": "1234567890123456.78", "b": "1234567890123456.79", "no": null,
        "items": [{"p": "9.50", "n": "b"}, {"p": 250, "n": "B"}, {"p": "10.25", "n": "a"}]}"#;
    let passes = |when: &str| shape(json!({"when": when}), "4", value).map(|it| it != Decoded::Filtered);
    for when in [
        "value.total is lt(100) and value.total is not gt(100) and value.total is eq(12.5)",
        "key is in([4]) and key is even and key is not odd and key is divisibleby(2)",
        "value.a < value.b and value.a * 1 == value.a and value.a * 1 != value.b",
        "value.total != '12.5'",
        "value.items | selectattr('p', 'gt', 100) | map(attribute='p') | list == [250]",
        "value.items | map(attribute='p') | sort == ['9.50', '10.25', 250]",
        "value.items | sort(attribute='n, p', reverse=true) | map(attribute='p') | list == [250, '9.50', '10.25']",
        "[value.total, 100] | max == 100 and (value.items | min(attribute='p')).n == 'b'",
        "['10', '9a', '9'] | sort == ['10', '9', '9a']",
        "value.no is none and value.no is not startingwith('N') and value.total is endingwith(50)",
        "[] | max is undefined",
        "value.total is divisibleby(0.05) and (value.a * 100) is even and (value.a * 1) is number",
        "value.items | length - 2 == true and (value.no is none) == 1",
        "(value.total if value.no) != 'x'",
        "topic[:1] == 'r' and (key | default('none'))[:2] == '4'",
    ] {
        assert_eq!(passes(when), Ok(true), "{when}");
    }
    for (when, words) in [
        ("value.nope is none", "`value.nope`"),
        ("value.nope is not string", "`value.nope`"),
        ("value.items | selectattr('P', 'eq', 1)", "missing"),
        ("value.items | sort(attribute='P')", "missing"),
        ("value.items | rejectattr('P', 'none')", "missing"),
        ("1 not in [value.nope]", "missing"),
        ("[value.no] | max", "null is neither"),
        ("value.no > 1", "value.no > 1"),
        ("['a', 1] | sort", "cannot be compared"),
    ] {
        assert_refused(passes(when), words);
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
        ("-value.long", "-1234567890123456.78"),
        ("(-value.long) | abs | round(2)", "1234567890123456.78"),
        ("['1.015', '2.675', '-0.125'] | map('round', 2) | list", "[1.02,2.68,-0.13]"),
        ("['12.5' | round, value.p | round(1, 'floor'), value.p | round(-1)]", "[13,19.9,20]"),
        ("[value.long | int, value.a | int(7), '1f' | int(base=16), true | int]", "[1234567890123456,7,31,1]"),
        ("[value.p, value.f, 0.2] | sum", "20.29"),
        ("[value, value] | sum(attribute='p')", "39.98"),
        ("value.p | float / 2", "9.995"),
        ("[value.p / 2, offset / 7 * 12 / 2, (1 / offset * 12 / 2) | round(3)]", "[9.995,6.0,0.857]"),
        ("[value.p // 0.01, value.p % 1, -value.p // 2, -offset % 3]", "[1999,0.99,-10,2]"),
        ("value.p * (1 - 0.07)", "18.5907"),
        ("value.a ~ (' ' ~ value.no if value.no)", r#""x""#),
        ("(value.no if value.no) | default(1)", "1"),
    ] {
        assert_eq!(body(result(sum)), expected, "{sum}");
    }
    assert_refused(result("value.p + value.p"), "to join them");
    assert_refused(result("value.no + 1"), "(x or 0)");
    assert_refused(result("value.p ** 2"), "`| float`");
    assert_refused(result("value.p | round(value.digits)"), "missing");
    for sum in ["value.p / 0", "value.p // 0", "value.p % 0"] {
        assert_refused(result(sum), "by zero");
    }
    assert_refused(result("[value] | sum(attribute='P')"), "missing");
    for sum in ["value.tiny + 1", "value.a * 2", "'NaN' | int", "'NaN' | float", "'1_0' | abs"] {
        assert_refused(result(sum), "only numbers");
    }
}
