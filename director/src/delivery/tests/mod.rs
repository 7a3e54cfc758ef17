mod addresses;
mod batches;
mod connections;
mod endpoints;
mod tls;

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use centrifuge_schemas::settings::{Delivery, DestinationSettings, Settings};
use centrifuge_schemas::{Destination, Job, JobId, QueueKey, Target, Timestamp, guard};
use http::Method;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use super::*;

#[test]
fn the_guard_passes_only_public_addresses() {
    let passes = |text: &str| guard::check(text.parse().unwrap(), &[]).is_ok();
    let reserved = "0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.2 169.254.1.1 172.31.255.255 192.168.0.1 198.18.0.1 224.0.0.1 \
        255.255.255.255 :: ::1 ::ffff:127.0.0.1 ::127.0.0.1 64:ff9b::a00:1 2002:7f00:1:: 2001::1 2001:db8::1 fd00::1 fe80::1 ff02::1 \
        168.63.129.16 ::ffff:168.63.129.16 64:ff9b::a83f:8110 2002:a83f:8110:: 2a00::5efe:a83f:8110 100.100.100.200 \
        192.0.0.192 161.26.0.10 fd00:ec2::254 64:ff9b:1::1";
    for address in reserved.split_whitespace() {
        assert!(!passes(address), "{address} passes");
    }
    for address in ["11.0.0.1", "172.32.0.1", "100.128.0.1", "2a00::1", "::ffff:11.0.0.1", "64:ff9b::b00:1"] {
        assert!(passes(address), "{address} is blocked");
    }
}

#[test]
fn allow_networks_opens_just_what_it_covers() {
    let allowed = ["10.0.0.0/8".parse().unwrap()];
    let found = ["192.168.0.1", "10.0.0.1"].map(|address| address.parse().unwrap());
    assert_eq!(guard::permitted(found.to_vec(), &allowed).unwrap(), found[1..]);
    assert!(guard::permitted(found[..1].to_vec(), &allowed).unwrap_err().to_string().contains("allow_networks"));
}

#[test]
fn a_metadata_address_is_opened_only_by_an_entry_of_its_own() {
    let wide = ["0.0.0.0/0", "::/0"].map(|network| network.parse().unwrap());
    for address in ["169.254.169.254", "168.63.129.16", "100.100.100.200", "fd00:ec2::254"] {
        let address: IpAddr = address.parse().unwrap();
        assert!(guard::check(address, &wide).is_err() && guard::check(address, &[address.into()]).is_ok(), "{address}");
    }
}

#[test]
fn retry_after_is_seconds_or_a_date_that_lies_ahead() {
    let read = |value| reply::retry_after(value, UNIX_EPOCH + Duration::from_secs(784_111_772));
    for value in ["0", "-5", "soon", "", "1.2.3", "Sun, 06 Nov 1994 08:00:00 GMT"] {
        assert_eq!(read(value), None, "{value}");
    }
    for value in
        [" 5", "5.0", "Sun, 06 Nov 1994 08:49:37 GMT", "Sunday, 06-Nov-94 08:49:37 GMT", "Sun Nov  6 08:49:37 1994"]
    {
        assert_eq!(read(value), Some(Duration::from_secs(5)), "{value}");
    }
    assert_eq!(read("99999999999999999999"), Some(Duration::MAX));
}

#[test]
fn statuses_can_be_moved_between_retrying_and_discarding() {
    let delivery = Delivery { retry_statuses: vec![401], discard_statuses: vec![501], ..Delivery::default() };
    let settings = Settings { delivery, ..Settings::default() };
    let target = Target::new(&settings, &Destination::default(), None);
    let verdicts = [204, 302, 400, 401, 408, 429, 500, 501]
        .map(|status| Outcome::judge(status, || target.retries(status)).verdict);
    let (ok, no, again) = (Verdict::Succeeded, Verdict::Refused, Verdict::Retry);
    assert_eq!(verdicts, [ok, no, no, again, again, again, again, no]);
}

#[test]
fn a_key_with_a_dot_is_signed_under_a_digest() {
    let [(_, id), _, (_, signatures)] = signature::headers([&[1; 24][..], &[2; 24]].into_iter(), "order.17", 1, b"{}");
    assert!(!id.contains('.') && id != signature::headers(std::iter::empty(), "order.18", 1, b"{}")[0].1);
    assert_eq!(signatures.split(' ').filter(|signature| signature.starts_with("v1,")).count(), 2);
}

/// Answers 401, untidily, with the request's head as the body, and tells when a connection ends.
async fn echo() -> (u16, mpsc::UnboundedReceiver<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (port, (closed, closings)) = (listener.local_addr().unwrap().port(), mpsc::unbounded_channel());
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let (closed, mut buffer) = (closed.clone(), [0; 4096]);
            tokio::spawn(async move {
                while let Ok(length @ 1..) = stream.read(&mut buffer).await {
                    let head = format!(
                        "HTTP/1.1 401 No\r\nUn tidy: a\r\nfolded: b\r\n c\r\n{}content-length: {length}\r\n\r\n",
                        "a: b\r\n".repeat(101)
                    );
                    stream.write_all(&[head.as_bytes(), &buffer[..length]].concat()).await.unwrap();
                }
                closed.send(())
            });
        }
    });
    (port, closings)
}

fn attempt(destination: Destination, endpoint: Option<String>, settings: &Arc<Settings>) -> Attempt {
    let job = Job::new(JobId::new(Timestamp::now(), [1; 16]), QueueKey { source: "a".into(), destination }, "".into());
    Attempt {
        job: Arc::new(Job { endpoint, ..job }),
        number: 1,
        settings: settings.clone(),
        pair: None,
        trace: None,
        lease: None,
    }
}

fn to_host(endpoint: String, settings: &Arc<Settings>) -> Attempt {
    attempt(Destination::Host("crm".into()), Some(endpoint), settings)
}

fn allowing_loopback() -> Settings {
    let delivery = Delivery { allow_networks: vec!["127.0.0.0/8".parse().unwrap()], ..Delivery::default() };
    Settings { delivery, ..Settings::default() }
}

#[tokio::test]
async fn a_url_goes_out_as_it_was_given() {
    let (listener, settings) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::new(allowing_loopback()));
    let address = listener.local_addr().unwrap();
    for (given, sent) in [
        ("", "/"),
        ("?a='b'", "/?a='b'"),
        ("/a/../%2e/{b}//?n=O'B&p=%2f+#part", "/a/../%2e/{b}//?n=O'B&p=%2f+"),
        ("/./\u{e9}?\"", "/./%C3%A9?%22"),
    ] {
        let serve = async {
            let (mut stream, mut head) = (listener.accept().await.unwrap().0, vec![0; 4096]);
            let length = stream.read(&mut head).await.unwrap();
            head.truncate(length);
            let start = format!("HTTP/1.1 401 No\r\ncontent-length: {length}\r\n\r\n");
            stream.write_all(&[start.as_bytes(), &head].concat()).await.unwrap();
            String::from_utf8(head).unwrap()
        };
        let (transport, url) = (HttpTransport::new(1024), format!("http://user:p%2Fw@{address}{given}"));
        let (outcome, head) = tokio::join!(transport.deliver(to_host(url, &settings)), serve);
        assert!(head.starts_with(&format!("POST {sent} HTTP/1.1")), "{head}");
        assert!(outcome.excerpt.unwrap().contains("Basic ***"));
    }
}

#[tokio::test]
async fn loopback_is_blocked_by_name_and_by_literal_in_any_spelling() {
    let (port, _closings) = echo().await;
    for host in ["localhost", "127.0.0.1", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"] {
        let outcome =
            HttpTransport::new(1024).deliver(to_host(format!("http://{host}:{port}/"), &Arc::default())).await;
        assert!(outcome.verdict == Verdict::Blocked && outcome.error.unwrap().contains("allow_networks"), "{host}");
    }
}

#[tokio::test]
async fn a_destinations_secrets_go_only_to_its_origin_and_come_back_in_no_excerpt() {
    let ((port, _closings), (other, _others)) = (echo().await, echo().await);
    let mut crm =
        DestinationSettings { url: Some(format!("http://localhost:{port}/?key=sesame1")), ..Default::default() };
    crm.headers.insert("authorization", "Bearer sesame2".parse().unwrap());
    crm.headers.insert("cookie", "id=sesame3; theme=dark".parse().unwrap());
    let settings = Arc::new(Settings { destinations: [("crm".into(), Arc::new(crm))].into(), ..allowing_loopback() });
    let (transport, named, elsewhere) =
        (HttpTransport::new(1024), Destination::Named("crm".into()), format!("http://127.0.0.1:{other}"));

    let excerpt = transport.deliver(attempt(named.clone(), None, &settings)).await.excerpt.unwrap();
    assert!(excerpt.contains("key=***") && excerpt.contains("Bearer ***") && !excerpt.contains("sesame"), "{excerpt}");
    assert_eq!(transport.deliver(attempt(named, Some(elsewhere.clone()), &settings)).await.verdict, Verdict::Blocked);
    assert!(!transport.deliver(to_host(elsewhere, &settings)).await.excerpt.unwrap().contains("authorization"));
}
