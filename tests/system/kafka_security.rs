//! Brokers that want TLS, and a password by SASL PLAIN or SCRAM.

use std::fs;

use anyhow::{Context, Result};
use centrifuge_loadtest::*;
use tokio::process::Command;

use crate::fixture::*;

fn variable(name: &str) -> Result<String> {
    std::env::var(name).with_context(|| format!("{name} is not set; run: eval \"$(compose/stack env)\""))
}

fn tls_settings() -> Result<String> {
    Ok(format!(
        "[kafka]\nbrokers = {:?}\n[kafka.properties]\n'security.protocol' = 'SSL'\n'ssl.ca.location' = {:?}",
        variable("KAFKA_TLS_BROKERS")?,
        variable("KAFKA_CA_FILE")?,
    ))
}

fn sasl_settings(mechanism: &str, password: &str) -> Result<String> {
    Ok(format!(
        "[kafka]\nbrokers = {:?}\n[kafka.properties]\n'security.protocol' = 'SASL_SSL'\n'ssl.ca.location' = {:?}
         'sasl.mechanism' = {mechanism:?}\n'sasl.username' = {:?}\n'sasl.password' = {password:?}",
        variable("KAFKA_SASL_BROKERS")?,
        variable("KAFKA_CA_FILE")?,
        variable("KAFKA_SASL_USERNAME")?,
    ))
}

/// Uses each of Centrifuge's Kafka clients: the producer of `send`, the consumer, and those for topics and rejects.
async fn deliver_with(settings: &str) -> Result<()> {
    let mut cluster = local().await?;
    cluster.configure(settings)?;
    let endpoint = crm(&mut cluster, |_| Reply::ok())?;
    let _run = cluster.start(Role::Run).await?;

    fs::write(cluster.directory().join("job.json"), job("A").to_string())?;
    cluster.run(&["send", "job.json"]).await?;
    cluster.produce(&[Record::new("no job")]).await?;
    wait_body(&endpoint, "A").await?;
    wait_rejects(&cluster, 1).await.map(drop)
}

#[tokio::test]
async fn tls() -> Result<()> {
    deliver_with(&tls_settings()?).await
}

#[tokio::test]
async fn the_brokers_ca_may_be_among_the_systems_roots_or_where_openssls_variable_says() -> Result<()> {
    let (mut cluster, ca) = (local().await?, variable("KAFKA_CA_FILE")?);
    let brokers = variable("KAFKA_TLS_BROKERS")?;
    cluster.configure(&format!("[kafka]\nbrokers = {brokers:?}\nproperties.'security.protocol' = 'SSL'"))?;
    let check = async |prepare: &str| {
        // The mounts of a namespace are its own, so the machine's roots stay as they are.
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-ec", &format!("{prepare}; exec \"$@\""), &ca]);
        command.args([BINARY, "check", "--config"]).arg(cluster.config_path());
        let output = command.env_remove("SSL_CERT_FILE").env_remove("SSL_CERT_DIR").output().await?;
        anyhow::Ok((output.status.code(), String::from_utf8(output.stdout)? + str::from_utf8(&output.stderr)?))
    };
    let install = "for roots in /etc/ssl /etc/pki; do [ ! -d $roots ] || mount -t tmpfs tmpfs $roots; done
                   mkdir /etc/ssl/certs; cp \"$0\" /etc/ssl/certs/ca-certificates.crt";
    for (prepare, expected) in [(install, 0), ("export SSL_CERT_FILE=\"$0\"", 0), ("true", 1)] {
        let (code, printed) = check(prepare).await?;
        assert_eq!(code, Some(expected), "{prepare}: {printed}");
    }
    Ok(())
}

#[tokio::test]
async fn sasl_plain_and_scram() -> Result<()> {
    for mechanism in ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] {
        deliver_with(&sasl_settings(mechanism, &variable("KAFKA_SASL_PASSWORD")?)?).await.context(mechanism)?;
    }
    Ok(())
}

#[tokio::test]
async fn check_names_a_wrong_password_without_showing_it() -> Result<()> {
    let mut cluster = local().await?;
    cluster.configure(&sasl_settings("SCRAM-SHA-512", "not-the-password")?)?;

    let printed = failure(&cluster, &["check"], 1).await?;
    assert_mentions(&printed.to_lowercase(), &["kafka", "authentication"]);
    assert!(!printed.contains("not-the-password"));
    Ok(())
}

#[tokio::test]
async fn check_names_the_security_protocol_when_a_broker_hangs_up_over_it() -> Result<()> {
    let (mut without_tls, mut without_sasl) = (local().await?, local().await?);
    without_tls.configure(&format!("kafka.brokers = {:?}", variable("KAFKA_TLS_BROKERS")?))?;
    without_sasl.configure(&tls_settings()?)?;
    without_sasl.configure(&format!("kafka.brokers = {:?}", variable("KAFKA_SASL_BROKERS")?))?;

    let printed = tokio::try_join!(failure(&without_tls, &["check"], 1), failure(&without_sasl, &["check"], 1))?;
    for printed in [printed.0, printed.1] {
        assert_mentions(&printed, &["security.protocol"]);
        assert!(!printed.contains("no answer"), "{printed}");
    }
    Ok(())
}

#[tokio::test]
async fn a_slow_handshake_is_waited_out_whether_the_password_is_right_or_wrong() -> Result<()> {
    // TLS and SCRAM take five round trips, which together outlast the 5 s that one question may take.
    let slow = Delay::start(variable("KAFKA_SASL_BROKERS")?, millis(1_500)).await?;
    let behind_it = async |password: &str| {
        let mut cluster = local().await?;
        cluster.use_kafka(1).await?;
        cluster.configure(&sasl_settings("SCRAM-SHA-512", password)?)?;
        // A broker that is down is no reason to give up on a slow one.
        cluster.configure(&format!("kafka.brokers = '127.0.0.1:1,127.0.0.1:{}'", slow.port))?;
        cluster.add_destination("crm", "http://127.0.0.1:1/", "")?;
        fs::write(cluster.directory().join("job.json"), job("A").to_string())?;
        anyhow::Ok(cluster)
    };
    let (right, wrong) = (behind_it(&variable("KAFKA_SASL_PASSWORD")?).await?, behind_it("not-the-password").await?);

    let (checked, sent, refused) =
        tokio::join!(right.run(&["check"]), right.run(&["send", "job.json"]), failure(&wrong, &["check"], 1));
    assert_mentions(&refused?.to_lowercase(), &["kafka", "authentication"]);
    checked.and(sent).map(drop)
}
