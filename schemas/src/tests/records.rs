use std::collections::HashSet;

use super::{assert_refused, decode, headers_of, only_job};
use crate::form::{Decoded, Header, Record};
use crate::route::Route;

const TRACE: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
const JOB: &[u8] = br#"{"source":"s","destination":"d","payload":1}"#;

fn headers<'a>(pairs: &[(&'a str, &'a str)]) -> Vec<Header<'a>> {
    pairs.iter().map(|(name, value)| (name.as_bytes(), Some(value.as_bytes()))).collect()
}

fn raw(more: &[(&str, &str)], value: Option<&[u8]>) -> Result<crate::Job, String> {
    let pairs = [&[("centrifuge-source", "s"), ("Centrifuge_Destination", "d")], more].concat();
    decode(value, &headers(&pairs), None).map(only_job)
}

fn route(source: Option<&str>, key: Option<&str>) -> Route {
    let keys = serde_json::json!({"topic": "orders", "destinations": "crm", "start": "latest", "source": source, "idempotency_key": key});
    crate::keys::read(keys).unwrap()
}

#[test]
fn a_raw_record_takes_its_fields_from_its_headers() {
    let more = [
        ("centrifuge-expire-after", "2h"),
        ("centrifuge-header-X-Event", "paid"),
        ("Content-Type", "image/png"),
        ("traceparent", TRACE),
        ("centrifuge-error", "from an earlier rejection"),
        ("other", "ignored"),
    ];
    let bytes: Vec<u8> = (0..=255).collect();
    let job = raw(&more, Some(&bytes)).unwrap();
    assert_eq!(headers_of(&job), [("content-type", "image/png"), ("x-event", "paid")]);
    assert_eq!((job.payload.to_vec(), job.trace.unwrap().to_string()), (bytes, TRACE.to_owned()));
    assert_eq!(job.overrides.expire_after.unwrap().as_secs(), 7200);
}

#[test]
fn a_null_value_is_a_tombstone_unless_it_names_a_job() {
    assert_eq!(decode(None, &[], None), Ok(Decoded::Tombstone));
    assert_eq!(decode(None, &[], Some(&route(Some("header:absent"), None))), Ok(Decoded::Tombstone));
    assert_eq!(raw(&[], None).unwrap().payload.len(), 0);
}

#[test]
fn foreign_headers_of_any_shape_are_passed_over() {
    let odd: [Header; 3] = [(b"\xff\xfe", Some(b"\xff")), (b"traceparent", None), (b"centrifuge-source", None)];
    assert_eq!(only_job(decode(Some(JOB), &odd, None).unwrap()).payload, "1");
}

#[test]
fn a_bad_raw_record_names_its_header() {
    let cases = [
        (("centrifuge-timout", "1s"), "did you mean \"centrifuge-timeout\"?"),
        (("centrifuge-timeout", "1"), "centrifuge-timeout: \"1\" has no unit"),
        (("centrifuge-source", "t"), "centrifuge-source: is given twice"),
        (("centrifuge-payload", "x"), "centrifuge-payload: exists only in the JSON form"),
        (("centrifuge-header-X A", "x"), "\"X A\" is not a header name"),
        (("centrifuge-value-omitted", "9"), "lost its value"),
    ];
    for (header, words) in cases {
        assert_refused(raw(&[header], Some(b"")), words);
    }
    assert_refused(decode(Some(b"a=1"), &headers(&[("centrifuge-destination", "d")]), None), "no centrifuge-source");
    assert_refused(decode(Some(b""), &[(b"centrifuge-source", Some(b"\xff"))], None), "is not UTF-8");
}

#[test]
fn a_routed_record_becomes_one_job_for_each_destination() {
    let route = Route { destinations: vec!["crm".into(), "warehouse".into()], ..route(None, Some("header:ce_id")) };
    let given = headers(&[("ce_id", "e-1"), ("ce_type", "paid"), ("centrifuge-endpoint", "http://elsewhere/")]);
    let jobs: Vec<_> = decode(Some(b" {\"a\": 1}\n"), &given, Some(&route)).unwrap().into_jobs().collect();
    assert_eq!(jobs.iter().map(|job| &**job.queue.destination.name()).collect::<Vec<_>>(), ["crm", "warehouse"]);
    assert_ne!(jobs[0].id, jobs[1].id);
    for job in jobs {
        assert_eq!(headers_of(&job), [("ce-id", "e-1"), ("ce-type", "paid"), ("content-type", "application/json")]);
        assert_eq!((&*job.queue.source, job.key().as_str(), &job.endpoint), ("orders", "e-1", &None));
        assert_eq!((&job.payload[..], job.origin.unwrap().to_string().as_str()), (&b" {\"a\": 1}\n"[..], "orders/3/7"));
    }
}

#[test]
fn a_route_finds_the_source_where_it_is_told_to() {
    let value = br#"{"account":{"id":18446744073709551617,"a/b":["x","y\u00e9"],"none":null}}"#;
    let source = |part| {
        let decoded =
            decode(Some(value), &headers(&[("tenant", "old"), ("tenant", "t-1")]), Some(&route(Some(part), None)));
        decoded.map(|decoded| only_job(decoded).queue.source.to_string())
    };
    let cases = [
        ("key", "k-1"),
        ("header:tenant", "t-1"),
        ("json:/account/id", "18446744073709551617"),
        ("json:/account/a~1b/1", "yé"),
    ];
    for (part, expected) in cases {
        assert_eq!(source(part).as_deref(), Ok(expected));
    }
    assert_refused(source("header:shop"), "source (header:shop): the record has none");
    assert_refused(source("json:/account/id/x"), "the record has none");
    assert_refused(source("json:/account"), "not an object");
    assert_refused(source("json:/account/none"), "the record has none");
}

#[test]
fn a_routed_value_needs_a_content_type_unless_it_is_json() {
    let route = route(None, None);
    assert_refused(decode(Some(b"a=1"), &[], Some(&route)), "give the record a content-type header");
    assert_refused(decode(Some(b"\0\0\0\0\x01\x02"), &[], Some(&route)), "schema registry");
    let job = only_job(decode(Some(b"a=1"), &headers(&[("content-type", "text/plain")]), Some(&route)).unwrap());
    assert_eq!(headers_of(&job), [("content-type", "text/plain")]);
}

/// The headers and the body of the job that a routed record becomes.
fn routed(route: &Route, given: &[(&str, &str)], value: Option<&str>) -> (String, String) {
    let job = only_job(decode(value.map(str::as_bytes), &headers(given), Some(route)).unwrap());
    let lines: Vec<_> = headers_of(&job).iter().map(|(name, value)| format!("{name}: {value}")).collect();
    (lines.join(", "), String::from_utf8(job.payload.to_vec()).unwrap())
}

#[test]
fn a_routes_content_type_is_for_records_that_state_none() {
    let xml = Route { content_type: Some("application/xml".into()), ..route(None, None) };
    for value in ["<a/>", "1", ""] {
        assert_eq!(routed(&xml, &[], Some(value)), ("content-type: application/xml".into(), value.into()));
    }
    assert_eq!(routed(&xml, &[("Content-Type", "text/csv")], Some("a,b")).0, "content-type: text/csv");
}

#[test]
fn a_binary_cloudevent_follows_the_http_binding() {
    let (xml, encoded) = ("content-type: text/xml", "Euro%20%E2%82%AC%20%22100%25%22%0A/a+b");
    let cases = [
        (&[][..], None, "ce-specversion: 1.0".to_owned()),
        (&[], Some(""), "ce-specversion: 1.0".to_owned()),
        (&[], Some("text"), "ce-specversion: 1.0".to_owned()),
        (&[("content-type", "text/xml")], None, format!("ce-specversion: 1.0, {xml}")),
        (&[("ce_datacontenttype", "text/xml")], Some("<a/>"), format!("ce-specversion: 1.0, {xml}")),
        (
            &[("content-type", "text/xml"), ("ce_datacontenttype", "text/xml")],
            None,
            format!("ce-specversion: 1.0, {xml}"),
        ),
        (&[("ce_subject", "Euro € \"100%\"\n/a+b")], None, format!("ce-specversion: 1.0, ce-subject: {encoded}")),
        (&[("ce_id", "old"), ("ce-Id", "new")], None, "ce-id: new, ce-specversion: 1.0".to_owned()),
    ];
    for (more, value, expected) in cases {
        for version in ["ce_specversion", "ce-specversion"] {
            let given = [&[(version, "1.0")], more].concat();
            assert_eq!(routed(&route(None, None), &given, value), (expected.clone(), value.unwrap_or("").into()));
        }
    }
}

#[test]
fn a_structured_cloudevent_has_the_type_of_an_event_and_not_of_its_data() {
    let event = r#"{"type": "t", "source": "/s", "id": "1", "specversion": "1.0", "data": "<a/>"}"#;
    let (own, with_charset) = ("application/cloudevents+json", "application/cloudevents+json; charset=utf-8");
    let cases = [
        (&[("content-type", with_charset)][..], event, with_charset),
        (&[("content-type", "application/xml")], event, own),
        (&[], event, own),
        (&[], r#"{"specversion": "1.0", "order": {"id": "1", "source": "web", "type": "new"}}"#, "application/json"),
        (&[("ce_specversion", "1.0")], event, "application/json"),
    ];
    for (given, value, expected) in cases {
        let (headers, body) = routed(&route(None, None), given, Some(value));
        assert!(headers.ends_with(&format!("content-type: {expected}")) && body == value, "{given:?}: {headers}");
    }
}

#[test]
fn ids_ascend_with_the_offset_and_follow_from_the_whole_record() {
    let (topic, other) = ("jobs".into(), "other".into());
    let timestamp = 1_800_000_000_500;
    let record =
        Record { topic: &topic, partition: 0, offset: 0, timestamp, key: None, value: Some(JOB), headers: &[] };
    let ids: Vec<_> = (0..70_000).step_by(7).map(|offset| Record { offset, ..record }.job_id()).collect();
    assert!(ids.is_sorted_by(|a, b| a < b));
    let changed = [
        record,
        Record { topic: &other, ..record },
        Record { partition: 1, ..record },
        Record { offset: 1 << 40, ..record },
        Record { timestamp: timestamp + 1, ..record },
        Record { timestamp: -1, ..record },
        Record { timestamp: i64::MAX, ..record },
        Record { key: Some(b""), ..record },
        Record { value: Some(b"{}"), ..record },
        Record { headers: &[(b"a", None)], ..record },
        Record { headers: &[(b"a", Some(b""))], ..record },
    ];
    assert_eq!(changed.iter().map(Record::job_id).collect::<HashSet<_>>().len(), changed.len());
    // An upgrade must not give a record that is read again another id.
    assert_eq!(record.job_id().to_string(), "3Ouil4FagxWFh4MefcWfzwDyzOH");
}
