use std::time::Duration;

use super::{assert_refused, headers_of, read};
use crate::{Destination, limits};

fn with(fields: &str) -> Result<crate::Job, String> {
    read(&format!(r#"{{"source":"s","destination":"d","payload_text":"",{fields}}}"#))
}

#[test]
fn the_payload_keeps_its_bytes() {
    let deep = format!("{}{}", "[".repeat(5000), "]".repeat(5000));
    for payload in
        [r#"{"z":1, "n":18446744073709551617,"p":1.10,"s":"\u00e9\/"}"#, "\"\\ud800\"", "1e999", "false", &deep]
    {
        let job = read(&format!("{{\"source\":\"s\",\"destination\":\"d\",\"payload\": {payload} }}")).unwrap();
        assert_eq!(job.payload, payload.as_bytes());
        assert_eq!(headers_of(&job), [("content-type", "application/json")]);
    }
}

#[test]
fn other_languages_spellings_give_the_same_job() {
    let clean =
        read(r#"{"source":"42","destination":"d","payload":1,"idempotency_key":"7","max_attempts":3,"timeout":"5s"}"#);
    assert_eq!(clean.as_ref().unwrap().overrides.timeout, Some(Duration::from_secs(5)));
    for spelled in [
        r#"{"Source":42,"Destination":"d","Payload":1,"IdempotencyKey":7,"MaxAttempts":3.0,"Timeout":"00:00:05"}"#,
        r#"{"source":"4\u0032","destination":"d","payload":1,"payloadText":null,"idempotency-key":"7","maxAttempts":"3",
            "timeout":"PT5S","endpoint":null,"headers":null}"#,
        r#"{"SOURCE":"42","DESTINATION":"d","PAYLOAD":1,"MAX_ATTEMPTS":3,"TIMEOUT":"5000ms","ENDPOINT":"","METHOD":"",
            "HEADERS":{"Idempotency-Key":["7"],"X-None":null}}"#,
        "\u{feff} {\"source\":42,\"destination\":\"d\",\"payload\":1,\"idempotencykey\":7,\"max-attempts\":3,\r\n\
         \"timeout\":\"5s\",\"headers\":[ ]}\r\n",
    ] {
        assert_eq!(read(spelled), clean, "{spelled}");
    }
}

#[test]
fn base64_is_taken_in_every_common_shape() {
    for text in ["+/+/AA==", "+/+/AA", "-_-_AA", r"+\/+\/\r\nAA==\n"] {
        let job = read(&format!(r#"{{"source":"s","destination":"d","payload_base64":"{text}"}}"#)).unwrap();
        assert_eq!(job.payload[..], [0xfb, 0xff, 0xbf, 0], "{text}");
    }
}

#[test]
fn a_job_without_a_destination_queues_under_its_host() {
    for (endpoint, host) in [("HTTPS://u:p@Example.COM:443/a/../b", "example.com"), ("http://[::1]:8080", "[::1]:8080")]
    {
        let job = read(&format!(r#"{{"source":"s","endpoint":"{endpoint}","payload":1}}"#)).unwrap();
        assert_eq!((job.queue.destination, job.endpoint.as_deref()), (Destination::Host(host.into()), Some(endpoint)));
    }
}

#[test]
fn an_error_names_the_field_and_the_cause() {
    let fields = [
        (r#""idempotancy_key":"k""#, r#"unknown field "idempotancy_key"; did you mean "idempotency_key"?"#),
        (r#""url":"http://a""#, r#"did you mean "endpoint"?"#),
        (r#""\u001b[2J":1"#, "unknown field"),
        (r#""Source":"t""#, "source: is given twice"),
        (r#""payload":1"#, "payload_text: cannot be given beside payload"),
        (r#""timeout":30"#, r#"timeout: "30" has no unit"#),
        (r#""timeout":"6m""#, "timeout: must be at most 5m"),
        (r#""expire_after":"0s""#, "expire_after: must be at least 1ms"),
        (r#""backoff_min":"2m","backoff_max":"1m""#, "backoff_min: 2m is above backoff_max"),
        (r#""backoff_coefficient":1e999"#, "backoff_coefficient: must be a number of at least 1"),
        (r#""max_attempts":0"#, "max_attempts: must be at least 1"),
        (r#""max_attempts":2.5"#, "max_attempts: \"2.5\" is not a whole number"),
        (r#""max_attempts":true"#, "max_attempts: must be a number, not true or false"),
        (r#""method":"PO ST""#, "method: \"PO ST\" is not an HTTP method"),
        (r#""encoding":"br""#, "encoding: \"br\" is not supported"),
        (r#""encoding":"gzip","headers":{"content-encoding":"br"}"#, "encoding: sets the Content-Encoding"),
        (r#""idempotency_key":"é""#, "idempotency_key: has 'é'"),
        (r#""idempotency_key":"a","headers":{"Idempotency-Key":"b"}"#, "differs"),
        (r#""replay_of":"17""#, "replay_of: not a job id"),
        (r#""endpoint":"file:///etc/passwd""#, "endpoint: the URL must start with http"),
        (r#""headers":{"X-A":"1\n2"}"#, "headers: the value of the header \"X-A\" has a line break"),
        (r#""headers":{"X-A":{}}"#, "headers: \"X-A\": must be a string, not an object"),
        (r#""headers":["X-A: 1"]"#, "headers: must be an object"),
    ];
    for (field, words) in fields {
        assert_refused(with(field), words);
    }
    let whole = [
        ("", "the value is empty"),
        (r#"{"source":"#, "ends before the object is complete"),
        (r#"{"source":"s",}"#, "trailing comma at column 15"),
        (r#"{"payload":{"a":NaN}}"#, "column 17; JSON has no NaN"),
        ("{\n\"payload\":[-Infinity]}", "line 2, column 13; JSON has no NaN"),
        ("{'source':'s'}", "double quotes"),
        ("{ // the tenant\n}", "no comments"),
        ("```json\n{}\n```", "Markdown fence"),
        ("{} {}", "trailing characters"),
        ("[{}]", "not an array"),
        (r#""{\"source\":1}""#, "serialised twice"),
        (r#"{"destination":"d","payload":1}"#, "source: is missing"),
        (r#"{"source":"","destination":"d","payload":1}"#, "source: is empty"),
        (r#"{"source":1.5,"destination":"d","payload":1}"#, "source: must be a string or an integer"),
        (r#"{"source":"s","payload":1}"#, "endpoint: is missing"),
        (r#"{"source":"s","destination":"d","payload":null}"#, "payload: is missing or null"),
        (r#"{"source":"s","destination":"d","payload_text":{}}"#, "payload_text: must be a string"),
        (r#"{"source":"s","destination":"d","payload_text":"\ud800"}"#, "payload_text: has half of a surrogate"),
        (r#"{"source":"s","destination":"d","payload_base64":"a*b="}"#, "payload_base64: is not base64"),
    ];
    for (text, words) in whole {
        assert_refused(read(text), words);
    }
}

#[test]
fn empty_header_values_count_too() {
    let headers = |count| with(&format!(r#""headers":{{"a":{:?}}}"#, vec![""; count]));
    assert_eq!(headers(limits::HEADER_COUNT).unwrap().headers.len(), limits::HEADER_COUNT);
    assert_refused(headers(limits::HEADER_COUNT + 1), "headers: there are more than 100 headers");
}

#[test]
fn each_limit_is_exact() {
    let cases = [
        (r#"{"destination":"d","payload":1,"source":"@"}"#, limits::NAME_BYTES, "source: has 256 bytes"),
        (r#"{"source":"s","payload":1,"destination":"@"}"#, limits::NAME_BYTES, "destination: has 256 bytes"),
        (r#"{"source":"s","destination":"d","payload":1,"idempotency_key":"@"}"#, limits::NAME_BYTES, "key: has 256"),
        (r#"{"source":"s","payload":1,"endpoint":"http://a/@"}"#, limits::ENDPOINT_BYTES - 9, "has 8193 bytes"),
        (
            r#"{"source":"s","destination":"d","payload_text":"","headers":{"a":"@"}}"#,
            limits::HEADER_BYTES - 1,
            "65536",
        ),
        (
            r#"{"source":"s","destination":"d","payload_text":"@"}"#,
            limits::PAYLOAD_BYTES,
            "payload: has 10485761 bytes",
        ),
    ];
    for (job, limit, words) in cases {
        assert_eq!(read(&job.replace('@', &"x".repeat(limit))).err(), None);
        assert_refused(read(&job.replace('@', &"x".repeat(limit + 1))).map(drop), words);
    }
}
