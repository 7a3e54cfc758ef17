use std::time::Duration;

use super::location;
use super::script::{Link, Packet, Script};
use crate::sql::session::{Insert, Value};

#[test]
fn only_loopback_or_the_urls_own_word_goes_without_a_verified_certificate() {
    let ca = tempfile::NamedTempFile::new().unwrap();
    for (place, mode) in [
        ("db-1", "VerifyIdentity"),
        ("10.0.0.5:3306/app", "VerifyIdentity"),
        ("127.0.0.1.example.com", "VerifyIdentity"),
        ("[2001:db8::1]", "VerifyIdentity"),
        ("db-1?charset=utf8mb4&timezone=UTC", "VerifyIdentity"),
        ("db-1?ssl-ca=CA", "VerifyIdentity"),
        ("db-1?ssl-mode=required", "Required"),
        ("db-1?ssl-mode=required&sslca=CA", "VerifyCa"),
        ("db-1?sslmode=DISABLED", "Disabled"),
        ("db-1?ssl_mode=verify-ca", "VerifyCa"),
        ("db-1?socket=/run/mysqld.sock", "Preferred"),
        ("127.0.0.2", "Preferred"),
        ("[::1]:3307", "Preferred"),
        ("LocalHost", "Preferred"),
        ("localhost?ssl-ca=CA", "VerifyCa"),
        ("localhost?sslMode=VERIFY_IDENTITY", "VerifyIdentity"),
    ] {
        let url = format!("mysql://app:pw@{}", place.replace("=CA", &format!("={}", ca.path().display())));
        assert_eq!(format!("{:?}", location::parse(&url).unwrap().1.get_ssl_mode()), mode, "{place}");
    }
}

#[test]
fn an_option_that_would_not_be_obeyed_is_refused() {
    for (options, cause) in [
        ("useSSL=true", "\"useSSL\"; the options are ssl-mode"),
        ("tls=true", "\"tls\""),
        ("password=s3cret", "\"password\""),
        ("ssl-mode=verify-full", "verify_identity"),
        ("ssl-mode=verify_identity&sslMode=disabled", "ssl-mode twice"),
        ("ssl-ca=/no/such/file", "ssl-ca that cannot be read"),
        ("ssl-ca=Cargo.toml&ssl-mode=preferred", "would not use"),
        ("ssl-cert=Cargo.toml", "ssl-key"),
    ] {
        let error = location::parse(&format!("mysql://app:s3cret@db-1?{options}")).unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("s3cret"), "{options}: {error}");
    }
}

fn packets(payloads: &[&[u8]], packet_bytes: usize) -> Vec<String> {
    packets_over(payloads, Link { packet_bytes, round_trip: Duration::ZERO })
}

fn packets_over(payloads: &[&[u8]], link: Link) -> Vec<String> {
    let values = payloads.iter().map(|payload| Value::bytes(payload)).collect();
    let inserts =
        [Insert { table: "none", columns: &["a"], values: Vec::new() }, Insert { table: "t", columns: &["a"], values }];
    let show = |packet| match packet {
        Packet::Text(sql) => sql,
        Packet::Bound { insert, values } => format!("bound {} {}", insert.table, values.len()),
    };
    Script::new("BEGIN".into(), &inserts.each_ref(), "COMMIT".into(), link).map(show).collect()
}

#[test]
fn a_transaction_that_fits_is_one_packet_with_no_backslash() {
    assert_eq!(
        packets(&[b"it's", b"\\'", b"\xff", b""], 1 << 20),
        ["BEGIN;INSERT INTO t (a) VALUES (x'69742773'),(x'5c27'),(x'ff'),(x'');COMMIT"]
    );
}

#[test]
fn packets_stay_under_the_limit_and_lose_no_row() {
    let (small, large) = ([0xff; 300], [0xff; 3000]);
    let mut rows = vec![&small[..]; 40];
    rows.insert(20, &large);
    let packets = packets(&rows, 4096);
    assert!(packets.iter().all(|packet| packet.len() <= 4096));
    assert_eq!(packets.iter().filter(|packet| *packet == "bound t 1").count(), 1);
    assert_eq!(packets.concat().matches("(x'").count(), 40);
}

#[test]
fn wide_rows_are_bound_once_there_are_enough_of_them() {
    let (narrow, wide) = ([0xff; 500], [0xff; 5000]);
    assert_eq!(packets(&[&narrow[..]; 1000], 4 << 20).len(), 1);
    assert_eq!(packets(&[&wide[..]; 15], 4 << 20).len(), 1);
    let packets = packets(&[&wide[..]; 83], 4 << 20);
    assert_eq!(packets[..3], ["BEGIN", "bound t 64", "bound t 16"]);
    assert!(packets.len() == 4 && packets[3].matches("(x'").count() == 3 && packets[3].ends_with("COMMIT"));
}

#[test]
fn a_distant_server_gets_fewer_round_trips() {
    let link = Link { packet_bytes: 4 << 20, round_trip: Duration::from_millis(5) };
    let count = |rows: usize| packets_over(&vec![&[0xff; 5000][..]; rows], link).len();
    assert_eq!((count(83), count(255), count(400)), (1, 1, 3));
}
