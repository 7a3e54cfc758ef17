use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use svix_ksuid::{Ksuid, KsuidLike};

use super::assert_refused;
use crate::route::{Field, Start};
use crate::{JobId, parse};

#[test]
fn durations_are_read_as_people_and_languages_write_them() {
    let cases = [
        ("1h30m", 5_400_000),
        ("1h 30m", 5_400_000),
        ("1.5h", 5_400_000),
        ("500ms", 500),
        ("1m30.5s", 90_500),
        ("PT5S", 5000),
        ("pt0.5s", 500),
        ("P1DT1H", 90_000_000),
        ("00:00:05", 5000),
        (" 10 Seconds ", 10_000),
        ("10S", 10_000),
        ("2d", 172_800_000),
        ("1 week", 604_800_000),
    ];
    for (text, millis) in cases {
        assert_eq!(parse::duration(text), Ok(Duration::from_millis(millis)), "{text}");
    }
}

#[test]
fn ambiguous_durations_are_refused() {
    let cases = [
        ("30", "no unit"),
        ("1.5", "no unit"),
        ("5M", "not a duration"),
        ("P5M", "months"),
        ("-5s", "negative"),
        ("soon", "not a duration"),
        ("", "not a duration"),
        ("40000d", "100 years"),
        ("99999999999999999999s", "not a duration"),
    ];
    for (text, words) in cases {
        assert_refused(parse::duration(text), words);
    }
}

#[test]
fn rates_need_a_period() {
    for (text, rate) in
        [("5000/s", 5000.0), ("60 / min", 1.0), ("1_800/H", 0.5), ("6 per minute", 0.1), ("50/10s", 5.0)]
    {
        assert_eq!(parse::rate(text).map(|rate| rate.0), Ok(rate), "{text}");
    }
    for text in ["100", "1,000/s", "5/", "inf/s", "nan/s", "5/0s", "5/fortnight"] {
        assert_refused(parse::rate(text), "not a rate");
    }
    assert_refused(parse::rate("0/s"), "above zero");
}

#[test]
fn urls_that_could_not_be_sent_as_written_are_refused_without_being_repeated() {
    let cases = [
        ("example.com/SECRET", "http://"),
        ("ftp://example.com/SECRET", "http://"),
        ("http:example.com/SECRET", "http://"),
        ("http:///SECRET", "no host"),
        ("http://example.com/SECRET x", "%20"),
        ("http://example.com/SECRET\n", "%0A"),
        ("http://example.com\\@other/SECRET", "%5C"),
        ("http://example.com:99999/SECRET", "port"),
    ];
    for (text, words) in cases {
        assert_refused(parse::endpoint(text), words);
        assert!(!parse::endpoint(text).unwrap_err().0.contains("SECRET"));
    }
}

#[test]
fn a_header_may_be_any_text_on_one_line() {
    assert_eq!(parse::header("X-Name", "café\tau lait").unwrap().1.as_bytes(), "café\tau lait".as_bytes());
    assert_refused(parse::header("X-Name", "a\r\nHost: b"), "\"X-Name\" has a line break");
    assert_refused(parse::header("X Name", "a"), "\"X Name\" is not a header name");
    for name in ["Host", "content-length", "Transfer-Encoding", "Centrifuge-Attempt"] {
        assert_refused(parse::header(name, "1"), name);
    }
}

#[test]
fn a_byte_order_mark_decides_how_text_is_decoded() {
    let text = "{\"é😀\"}\r\n";
    let marked = format!("\u{feff}{text}");
    assert_eq!(parse::owned_text(text.into()).as_deref(), Ok(text));
    assert_eq!(parse::owned_text(marked.clone().into()).as_deref(), Ok(text));
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        let utf16 = |text: &str| text.encode_utf16().flat_map(order).collect::<Vec<_>>();
        assert_eq!(parse::owned_text(utf16(&marked)).as_deref(), Ok(text));
        assert_refused(parse::text(&utf16(text)), "line 1 is not UTF-8");
        assert_refused(parse::text(&utf16("{}")), "as UTF-16 with a byte-order mark");
    }
    assert_refused(parse::text(b"\xff\xfe\0\0{\0\0\0"), "write it as UTF-8");
    assert_refused(parse::text(b"{}\n{\"caf\xe9\"}"), "line 2 is not UTF-8");
    assert_refused(parse::text(b"\xff\xfe{\0}"), "cut short");
}

#[test]
fn route_settings_are_read_and_written_alike() {
    for text in ["latest", "earliest", "group:Old:Sink"] {
        assert_eq!(text.parse::<Start>().unwrap().to_string(), text);
    }
    for text in ["key", "header:Tenant", "json:/account/id"] {
        assert_eq!(text.parse::<Field>().unwrap().to_string(), text);
    }
    assert_refused("group:".parse::<Start>(), "group:NAME");
    assert_refused("json:account.id".parse::<Field>(), "JSON Pointer");
}

#[test]
fn ids_are_written_as_any_ksuid_library_writes_them_and_ordered_by_their_bytes() {
    let mut rng = SmallRng::seed_from_u64(1);
    let random = (0..2_000).map(|round| {
        let mut bytes: [u8; 20] = rng.random();
        bytes[..round % 20].fill(0);
        bytes
    });
    let mut last = [0; 20];
    for bytes in random.chain([[0; 20], [0xff; 20]]) {
        assert_eq!(JobId::from_bytes(bytes).cmp(&JobId::from_bytes(last)), bytes.cmp(&last));
        last = bytes;
        assert_eq!(JobId::from_bytes(bytes).to_string(), Ksuid::from_bytes(bytes).to_base62());
    }
}

#[test]
fn only_a_near_name_is_suggested() {
    let suggested = |name| parse::nearest(name, ["crm", "warehouse"]);
    assert_eq!([" crm ", "CRM", "crn", "ware"].map(suggested), [Some("crm"), Some("crm"), Some("crm"), None]);
}
