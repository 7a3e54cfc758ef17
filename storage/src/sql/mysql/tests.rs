use super::location;
use super::script::{Capabilities, Packet, Script};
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
    let values = payloads.iter().map(|payload| Value::bytes(payload)).collect();
    let inserts =
        [Insert { table: "none", columns: &["a"], values: Vec::new() }, Insert { table: "t", columns: &["a"], values }];
    let show = |packet| match packet {
        Packet::Text(sql) => sql,
        Packet::Bound { table, .. } => format!("bound {table}"),
    };
    Script::new("BEGIN".into(), &inserts, "COMMIT".into(), Capabilities { packet_bytes, json_table: true })
        .map(show)
        .collect()
}

#[test]
fn a_transaction_that_fits_is_one_packet_with_no_backslash() {
    assert_eq!(
        packets(&[b"it's", b"\\'", b"\xff", b""], 1 << 20),
        ["BEGIN;INSERT INTO t (a) VALUES (_binary'it''s'),(x'5c27'),(x'ff'),(x'');COMMIT"]
    );
}

#[test]
fn a_column_is_left_out_only_if_every_row_has_null_in_it() {
    let values = vec![Value::Int(1), Value::Null, Value::Null, Value::Int(2), Value::Null, Value::Int(3)];
    let inserts = [Insert { table: "t", columns: &["a", "b", "c"], values }];
    let packets: Vec<_> = Script::new(
        "BEGIN".into(),
        &inserts,
        "COMMIT".into(),
        Capabilities { packet_bytes: 1 << 20, json_table: true },
    )
    .collect();
    assert!(
        matches!(&packets[..], [Packet::Text(sql)] if sql == "BEGIN;INSERT INTO t (a,c) VALUES (1,NULL),(2,3);COMMIT")
    );
}

#[test]
fn packets_stay_under_the_limit_and_lose_no_row() {
    let (small, large) = ([0xff; 300], [0xff; 3000]);
    let mut rows = vec![&small[..]; 40];
    rows.insert(20, &large);
    let packets = packets(&rows, 4096);
    assert!(packets.iter().all(|packet| packet.len() <= 4096));
    assert_eq!(packets.iter().filter(|packet| *packet == "bound t").count(), 1);
    assert_eq!(packets.concat().matches("(x'").count(), 40);
}

#[test]
fn many_rows_go_by_column_if_the_server_can_count_them() {
    let values = (0..50).flat_map(|n| [Value::Int(n - 1), Value::bytes(if n == 0 { b"\\'" } else { b"" })]).collect();
    let inserts = [Insert { table: "t", columns: &["a", "b"], values }];
    let sql = |json_table| match Script::new(
        String::new(),
        &inserts,
        String::new(),
        Capabilities { packet_bytes: 1 << 20, json_table },
    )
    .next()
    {
        Some(Packet::Text(sql)) => sql,
        _ => panic!("no text"),
    };
    assert!(sql(true).starts_with("INSERT INTO t (a,b) SELECT MID('-1 0 1 2") && !sql(true).contains('\\'));
    assert!(sql(false).starts_with("INSERT INTO t (a,b) VALUES (-1,x'5c27'),(0,x'')"));
}

#[test]
fn packets_by_column_stay_under_the_limit() {
    let payloads: Vec<Vec<u8>> = (0..5000).map(|n| vec![0xff; n % 40]).collect();
    let packets = packets(&payloads.iter().map(Vec::as_slice).collect::<Vec<_>>(), 16 << 10);
    assert!(packets[0].contains("JSON_TABLE") && packets.iter().all(|packet| packet.len() <= 16 << 10));
}
