use serde_json::{Value, json};

use super::read;
use crate::Target;
use crate::settings::DestinationSettings;
use crate::settings::Settings;
use crate::{Secrets, mask};

fn cut(endpoint: &str, headers: Value, text: &str) -> String {
    let job =
        read(&json!({"source": "s", "endpoint": endpoint, "headers": headers, "payload": 1}).to_string()).unwrap();
    Secrets::of(&job).cut_from(text)
}

#[test]
fn an_echoed_url_shows_just_what_the_endpoint_shows() {
    for target in [
        "/hooks/aB3dE9xQ",
        "/hooks/aB3d/orders/17",
        "/hooks/X1",
        "/bot123456:AAF-x_y/send",
        "/v2/order-events/1234567?key=abc&page=1",
        "/hooks/a%2Fb%20C?sig=x%2By%3D&Zq81",
    ] {
        let endpoint = format!("http://a{target}");
        let shown = mask::url(&endpoint).replace("http://a", "Cannot POST ");
        assert_eq!(cut(&endpoint, json!({}), &format!("Cannot POST {target}")), shown);
    }
}

#[test]
fn a_secret_is_cut_however_the_reply_spells_it() {
    let endpoint = "http://ann:pa55w0rd@a/hooks/aB3dE9xQ?sig=k%2F9+Zz%3D";
    let headers = json!({"Authorization": "Bearer 0123456789ABCDEFGHIJ", "X-Pin": "9Zq7", "Cookie": "id=sesame3; a=b"});
    for (text, shown) in [
        (r"\/hooks\/aB3dE9xQ", r"\/hooks\/***"),
        ("%2Fhooks%2Fab3de9xq", "%2Fhooks%2F***"),
        (r"k\/9 Zz\u003d is wrong", "*** is wrong"),
        ("k&#x2F;9+Zz&#61;", "***"),
        ("next=k%252F9%2BZz%253D", "next=***"),
        ("no user ann:pa55w0rd", "no user ann:***"),
        ("Basic YW5uOnBhNTV3MHJk", "Basic ***"),
        ("bad token 0123456789ABCD…", "bad token ***…"),
        ("pin 9Zq7, session sesame3", "pin ***, session ***"),
        ("é: cannot plan a banner", "é: cannot plan a banner"),
    ] {
        assert_eq!(cut(endpoint, headers.clone(), text), shown);
    }
}

#[test]
fn a_destinations_url_is_cut_by_the_same_rule() {
    let url = Some("http://a/hooks/aB3dE9xQ/correct-horse-battery".to_owned());
    let job = read(r#"{"source": "s", "destination": "d", "payload": 1}"#).unwrap();
    let destinations = [("d".into(), DestinationSettings { url, ..Default::default() }.into())].into();
    let settings = Settings { destinations, ..Settings::default() };
    let secrets = Secrets::of(&job).and(Target::new(&settings, &job.queue.destination, None));
    assert_eq!(secrets.cut_from("Cannot POST /hooks/aB3dE9xQ/correct-horse-battery"), "Cannot POST /hooks/***/***");
}

#[test]
fn a_reply_that_would_take_long_to_search_is_cut_whole() {
    let cookie = |parts| (0..parts).map(|part| format!("aaaaaaaaaaaa{part}")).collect::<Vec<_>>().join(";");
    assert_eq!(cut("http://a/", json!({"Cookie": cookie(2_000)}), "not found"), "***");
    assert_eq!(cut("http://a/", json!({"Cookie": cookie(50)}), &format!("no {}", "a".repeat(8_000))), "***");
    assert_eq!(cut("http://a/", json!({"Cookie": cookie(50)}), "not found"), "not found");
}

#[test]
fn a_value_is_cut_from_an_error_that_quotes_it_escaped_or_shortened() {
    let long = "0123456789".repeat(9);
    let secrets = Secrets::among(["a\tb\"c'd", &long, "10s"]);
    assert_eq!(secrets.cut_from(&format!("{:?} is not 10s", "a\tb\"c'd")), "\"***\" is not 10s");
    assert_eq!(secrets.cut_from(&crate::parse::quoted(&long)), "\"***\"...");
}
