use serde_json::json;

use super::{decode, only_job, read};
use crate::form::JsonForm;

const PARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
const OTHER: &str = "00-1af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

#[test]
fn a_tracestate_stays_with_its_own_trace_if_it_is_valid() {
    let many = "a=1,".repeat(33);
    for (fields, parent, state, kept) in [
        (json!({}), PARENT, " a=1, b@c=2 ", Some("a=1, b@c=2")),
        (json!({"traceparent": PARENT}), PARENT, "a=1", Some("a=1")),
        (json!({"traceparent": OTHER, "tracestate": "own=1"}), PARENT, "a=1", Some("own=1")),
        (json!({"headers": {"tracestate": "own=1", "x": "y"}}), PARENT, "a=1", Some("own=1")),
        (json!({"traceparent": OTHER}), PARENT, "a=1", None),
        (json!({"tracestate": "own=1"}), "invalid", "a=1", None),
        (json!({}), PARENT, "a=1\r\nx: y", None),
        (json!({}), PARENT, "nonsense", None),
        (json!({}), PARENT, &many, None),
    ] {
        let mut value = json!({"source": "s", "destination": "d", "payload": 1});
        value.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        let headers = [(&b"traceparent"[..], Some(parent.as_bytes())), (b"tracestate", Some(state.as_bytes()))];
        let mut job = only_job(decode(Some(value.to_string().as_bytes()), &headers, None).unwrap());
        assert_eq!(job.tracestate(), kept, "{value} with {state}");
        assert_eq!(read(&serde_json::to_string(&JsonForm::new(&job)).unwrap()).unwrap().headers, job.headers);
        job.take_trace();
        assert_eq!(job.tracestate(), None);
    }
}
