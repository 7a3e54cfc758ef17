use std::time::Duration;

use serde_json::{Value, json};

use super::read;
use crate::destination::DestinationKeys;
use crate::pair::{Draft, Edit, Editor, LoadedPair, Refusal, SourceChange, SourceTable};
use crate::settings::{Rate, Settings};
use crate::{Destination, Job, JobId, Target, Timestamp, archive, keys};

const SECRET: &str = "whsec_c3BhcmU=";
const NOW: Timestamp = Timestamp::ZERO;

fn config() -> Settings {
    let shared = |keys| {
        let settings =
            keys::read::<DestinationKeys>(keys).unwrap().validate(&Default::default(), &mut |_| unreachable!());
        settings.unwrap().into()
    };
    let crm = json!({
        "url": "https://crm.example/", "headers": {"X-Partner": "ours", "X-Api-Key": "default"}, "signing_secrets": "b3Vycw",
        "source_headers": ["X-Api-Key"], "rate_limit_per_source": "10/s", "retry_statuses": [401],
    });
    Settings {
        destinations: [("crm".into(), shared(crm)), ("open".into(), shared(json!({})))].into(),
        ..Settings::default()
    }
}

fn edit(editor: Editor, replaces: bool, name: &str, old: Option<&Draft>, body: Value) -> Result<Draft, String> {
    let (source, name, config) = ("shop".into(), name.into(), config());
    let edit = Edit { source: &source, name: &name, editor, replaces, config: &config, spare_secret: SECRET, now: NOW };
    edit.apply(old, body.as_object().unwrap().clone()).map(|(draft, _)| draft).map_err(|refusal| match refusal {
        Refusal::Invalid(error) => format!("400 {error}"),
        Refusal::Forbidden(error) => format!("403 {error}"),
    })
}

fn put(name: &str, body: Value) -> Draft {
    edit(Editor::Operator, true, name, None, body).unwrap()
}

fn with_target<T>(draft: &Draft, look: impl FnOnce(Target) -> T) -> T {
    let (config, settings) = (config(), draft.text.clone().validate().unwrap());
    look(Target::new(&config, &Destination::Named(draft.pair.name.clone()), Some(&settings)))
}

fn headers(draft: &Draft) -> Vec<String> {
    with_target(draft, |target| {
        target.headers().map(|(name, value)| format!("{name}: {}", value.to_str().unwrap())).collect()
    })
}

#[test]
fn an_invalid_pair_is_refused_by_its_field_and_no_secret_is_repeated() {
    let url = "https://example.com/";
    let many = |count: usize| Value::from_iter((0..count).map(|number| (format!("x-{number}"), json!("s3cret"))));
    for (name, body, expected) in [
        ("hook", json!({}), "url: it is required"),
        ("hook", json!({"url": "ftp://s3cret"}), "url: the URL must start"),
        ("hook", json!({"url": "http://10.0.0.1/s3cret"}), "url: it leads to a private"),
        ("hook", json!({"url": "http://[::ffff:127.0.0.1]/"}), "url: it leads to a private"),
        ("hook", json!({"url": "https://example.com/***"}), "url: it has ***"),
        ("hook", json!({"url": url, "type": ["a"]}), "type: unknown key; did you mean types?"),
        ("hook", json!({"url": url, "types": ["a.*.b"]}), "types[0]:"),
        ("hook", json!({"url": url, "types": vec!["a"; 101]}), "types: there are 101; the limit for a pair is 100"),
        ("hook", json!({"url": url, "headers": many(21)}), "headers: there are 21; the limit for a pair is 20"),
        ("hook", json!({"url": url, "headers": {"a": "s3cret".repeat(2000)}}), "headers: they have 12001 bytes"),
        ("hook", json!({"url": url, "headers": {"a": "s3cret\n:"}}), "headers.a: the value"),
        ("hook", json!({"url": url, "headers": {"Key: s3cret": ""}}), "headers.Key:"),
        ("hook", json!({"url": url, "headers": {"Host": "s3cret"}}), "headers.Host:"),
        ("hook", json!({"url": url, "headers": {"a": "***"}}), "headers.a: there is no earlier value"),
        ("hook", json!({"url": url, "headers": "a: s3cret"}), "headers: must be an object"),
        ("hook", json!({"url": url, "signing_secrets": ["s3cret!"]}), "signing_secrets[0]:"),
        ("hook", json!({"url": url, "rate_limit": 5}), "rate_limit:"),
        ("hook", json!({"url": url, "disabled": "maybe"}), "disabled:"),
        ("hook", json!({"url": url, "ca_file": "/etc/passwd"}), "ca_file: only the config"),
        ("hook", json!({"url": url, "allow_networks": ["0.0.0.0/0"]}), "allow_networks: only the config"),
        ("open", json!({"headers": {"a": "s3cret"}}), "headers: the config's destination has no url"),
    ] {
        let error = edit(Editor::Operator, true, name, None, body).err().unwrap();
        assert!(error.starts_with(&format!("400 {expected}")) && !error.contains("s3cret"), "{error}");
    }
}

#[test]
fn a_reply_shows_no_secret_and_changes_nothing_when_it_is_sent_back() {
    let body = json!({"url": "https://u:s3cret@example.com/hooks/S3CRETs3cret?k=s3cret", "headers": {"X-Key": "s3cret"}, "types": "a.*, b"});
    let made = put("hook", body);
    let shown = Value::from(made.shown());
    assert!(!shown.to_string().contains("s3cret") && !shown.to_string().contains(SECRET), "{shown}");
    for (editor, replaces) in [(Editor::Operator, true), (Editor::Source, true), (Editor::Source, false)] {
        assert!(edit(editor, replaces, "hook", Some(&made), shown.clone()).unwrap() == made);
    }
}

#[test]
fn a_put_keeps_only_the_secret_and_a_patch_all_that_it_does_not_name() {
    let made = put(
        "hook",
        json!({"url": "https://a.example/", "headers": {"A": "${HOME}", "B": "2"}, "timeout": "1s", "types": ["*"]}),
    );
    let patched = edit(Editor::Source, false, "hook", Some(&made), json!({"headers": {"b": null, "C": 3}})).unwrap();
    assert_eq!(headers(&patched), ["a: ${HOME}", "c: 3"]);
    assert!(patched.pair.wants("any") && patched.shown()["timeout"] == "1s");
    let replaced = edit(Editor::Source, true, "hook", Some(&made), json!({"url": "https://b.example/"})).unwrap();
    assert_eq!(Value::from(replaced.text.keys), json!({"url": "https://b.example/", "signing_secrets": [SECRET]}));
    assert!(!replaced.pair.wants("any"));
    let refusal = |old, name, body| edit(Editor::Operator, false, name, Some(old), body).err().unwrap();
    assert!(refusal(&made, "hook", json!({"url": null})).starts_with("400 url: it is required"));
    assert!(
        refusal(&put("crm", json!({})), "crm", json!({"url": "https://b.example/"}))
            .starts_with("400 url: this pair lies")
    );
}

#[test]
fn a_disabled_pair_that_gets_a_new_url_still_knows_since_when_it_failed() {
    let mut failed = put("hook", json!({"url": "https://a.example/", "disabled": true}));
    failed.pair.failing_since = Some(NOW);
    let patch = |old, body| edit(Editor::Source, false, "hook", Some(old), body).unwrap();
    let mended = patch(&failed, json!({"url": "https://b.example/"}));
    assert_eq!(
        [&mended, &patch(&mended, json!({"disabled": false}))].map(|it| it.pair.failing_since),
        [Some(NOW), None]
    );
}

#[test]
fn a_shared_destinations_secrets_never_go_to_a_sources_url() {
    let own = put("crm", json!({"url": "https://shop.example/"}));
    assert_eq!(headers(&own), [""; 0]);
    with_target(&own, |target| {
        assert_eq!(Vec::from_iter(target.signing_keys(NOW)), [b"spare"]);
        assert_eq!((target.rate(&"shop".into()), target.retries(401)), (None, None));
    });
    let shared = put("crm", json!({"headers": {"X-Api-Key": "its"}, "rate_limit": "50/s", "discard_statuses": [401]}));
    assert_eq!(headers(&shared).last().unwrap(), "x-api-key: its");
    with_target(&shared, |target| {
        assert_eq!(Vec::from_iter(target.signing_keys(NOW)), [b"ours"]);
        assert_eq!((target.rate(&"shop".into()), target.retries(401)), (Some(Rate(50.0)), Some(false)));
    });
}

#[test]
fn a_source_sets_only_its_headers_and_lower_limits_on_a_shared_destination() {
    let granted = put("crm", json!({"headers": {"X-Account": "7"}, "rate_limit": "20/s", "types": ["a"]}));
    let by_source = |old, body| edit(Editor::Source, true, "crm", old, body);
    for (old, body, key) in [
        (None, json!({"url": "https://shop.example/"}), "name"),
        (None, json!({"rate_limit": "11/s"}), "rate_limit"),
        (Some(&granted), json!({"rate_limit": "21/s"}), "rate_limit"),
        // Whether it has guessed the value makes no difference.
        (Some(&granted), json!({"headers": {"X-Account": "7"}}), "headers.X-Account"),
        (Some(&granted), json!({"headers": {"X-Account": null}}), "headers.X-Account"),
        (Some(&granted), json!({"types": ["*"]}), "types"),
        (Some(&granted), json!({"disabled": true}), "disabled"),
        (Some(&granted), json!({"endpoints": "same-origin"}), "endpoints"),
    ] {
        assert!(by_source(old, body).err().unwrap().starts_with(&format!("403 {key}:")), "{key}");
    }
    let lowered = by_source(Some(&granted), json!({"headers": {"x-api-key": "its"}, "rate_limit": "5/s"})).unwrap();
    assert_eq!(headers(&lowered)[2..], ["x-account: 7", "x-api-key: its"]);
    assert_eq!(with_target(&lowered, |target| target.rate(&"shop".into())), Some(Rate(5.0)));
    assert!(by_source(Some(&lowered), json!({})).unwrap() == granted);
    let capped =
        |key: &str, value| edit(Editor::Source, true, "hook", None, json!({"url": "https://a.example/", key: value}));
    assert_eq!(capped("timeout", "11s").err().unwrap(), "400 timeout: must be at most 10s");
    assert!(capped("expire_after", "5h").is_err() && capped("expire_after", "4h").is_ok());
}

#[test]
fn a_rotated_secret_signs_for_its_grace_and_a_grace_of_zero_revokes_all() {
    let (mut draft, hour) = (put("hook", json!({"url": "https://a.example/"})), Duration::from_hours(1));
    let keys = |draft: &Draft, at| {
        with_target(draft, |target| target.signing_keys(at).map(<[u8]>::to_vec).collect::<Vec<_>>())
    };
    draft.text.rotate("bmV3", hour, NOW);
    assert_eq!(
        (keys(&draft, NOW), keys(&draft, NOW + hour)),
        (vec![b"new".to_vec(), b"spare".into()], vec![b"new".to_vec()])
    );
    draft.text.rotate("bmV3ZXI", Duration::ZERO, NOW);
    assert_eq!(keys(&draft, NOW), [b"newer"]);
}

#[test]
fn an_event_becomes_the_same_jobs_each_time_one_for_each_pair_that_wants_it() {
    let mut table = SourceTable::default();
    for (name, types) in
        [("all", json!("*")), ("orders", json!(["order.*"])), ("paid", json!(["order.paid"])), ("none", json!([]))]
    {
        let pair = put(name, json!({"url": "https://a.example/", "types": types})).pair;
        table.apply(SourceChange::Pair(LoadedPair { pair, settings: None }.into()));
    }
    let event =
        |source: &str, kind: &str| read(&json!({"source": source, "type": kind, "payload": 1}).to_string()).unwrap();
    let names = |event: &Job| Vec::from_iter(table.fan_out(event).map(|job| job.queue.destination.name().to_string()));
    assert_eq!(names(&event("shop", "order.paid")), ["all", "orders", "paid"]);
    assert_eq!(names(&event("shop", "order.paid.late")), ["all", "orders"]);
    assert_eq!(
        (names(&event("shop", "orders")), names(&event("other", "order.paid"))),
        (vec!["all".to_owned()], vec![])
    );
    let ids = |event: &Job| std::collections::BTreeSet::from_iter(table.fan_out(event).map(|job| job.id));
    let (paid, next) = (event("shop", "order.paid"), JobId::new(NOW, 1_u128.to_be_bytes()));
    assert!(
        ids(&paid).len() == 3
            && ids(&paid) == ids(&paid)
            && ids(&paid).is_disjoint(&ids(&Job { id: next, ..paid.clone() }))
    );
    assert!(table.fan_out(&paid).all(|job| !job.is_event() && job.key() == paid.key()));
}

#[test]
fn erasing_lines_keeps_every_other_byte_and_takes_the_sources_damaged_ones() {
    use std::io::{Read, Write};
    let kept = [
        "{\"source\":\"shop-2\",\"payload_text\":\"\\\"source\\\":\\\"shop\\\"\"}",
        "not JSON",
        r#"{"source":"a","headers":{"source":"shop"}}"#,
    ];
    let lines = [r#"{"source":"shop","payload_text":"x"}"#, kept[0], kept[1], r#"{"source":"shop","payl"#, kept[2]];
    let mut object = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    object.write_all(lines.join("\n").as_bytes()).unwrap();
    let (object, mut text) = (object.finish().unwrap(), String::new());
    let (rest, erased) = archive::without_source(&object, "shop").unwrap().unwrap();
    flate2::read::GzDecoder::new(&rest[..]).read_to_string(&mut text).unwrap();
    assert_eq!((erased, text), (2, kept.join("\n") + "\n"));
    assert!(archive::without_source(&rest, "shop").unwrap().is_none());
    assert!(archive::without_source(&object[..object.len() - 9], "shop").is_err());
}
