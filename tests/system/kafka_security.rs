//! Brokers that want TLS, a password by SASL PLAIN or SCRAM, or a token.

use std::fs;

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use centrifuge_loadtest::*;
use tokio::process::Command;

use crate::fixture::*;
use crate::outside::{self, Server};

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
    deliver_on(local().await?, settings).await
}

async fn deliver_on(mut cluster: Cluster, settings: &str) -> Result<()> {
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

#[tokio::test]
async fn oauthbearer_with_oidc() -> Result<()> {
    let oidc = Server::start(&["oidc", "--token-seconds", "60"]).await?;
    let settings = |secret: &str| {
        anyhow::Ok(format!(
            "[kafka]\nbrokers = {:?}\n[kafka.properties]\nsecurity.protocol = 'SASL_PLAINTEXT'\nsasl.mechanism = 'OAUTHBEARER'
             sasl.oauthbearer = {{ method = 'oidc', client.id = 'kafka', client.secret = {secret:?}, token.endpoint.url = {:?} }}",
            variable("KAFKA_OAUTH_BROKERS")?,
            oidc.url("token_url"),
        ))
    };
    deliver_with(&settings("kafka-secret")?).await?;
    let mut cluster = local().await?;
    cluster.configure(&settings("wrong-sesame")?)?;
    let printed = failure(&cluster, &["check"], 1).await?;
    assert!(printed.contains("invalid_client") && !printed.contains("sesame"), "{printed}");
    Ok(())
}

/// The broker's listener stands in for MSK: it takes any token that is a presigned `kafka-cluster:Connect`.
#[tokio::test]
async fn every_client_signs_in_with_msk_iam() -> Result<()> {
    let stack = private(&[Service::KafkaStrict]).await?;
    let (brokers, ca) = (stack.variable("KAFKA_SASL_BROKERS").await?, variable("KAFKA_CA_FILE")?);
    let settings = format!("[kafka]\nbrokers = {brokers:?}\nauth = 'msk-iam'\nproperties.ssl.ca.location = {ca:?}");
    deliver_on(local_on(&stack)?, &settings).await?;

    let mut cluster = local_on(&stack)?;
    cluster.configure(&settings)?;
    let mut check = cluster.command(&["check"]);
    let output = check.env_remove("AWS_ACCESS_KEY_ID").env("HOME", cluster.directory()).output()?;
    assert_mentions(&String::from_utf8(output.stdout)?, &["finds no AWS credentials"]);
    Ok(())
}

#[tokio::test]
async fn an_msk_token_equals_that_of_awss_own_signer() -> Result<()> {
    let parts = |token: &str| {
        let url = url::Url::parse(str::from_utf8(&URL_SAFE_NO_PAD.decode(token.trim())?)?)?;
        let mut query = Vec::from_iter(url.query_pairs().into_owned().filter(|(name, _)| name != "User-Agent"));
        query.sort();
        anyhow::Ok((url[..url::Position::AfterPath].to_owned(), query))
    };
    for session in [None, Some("session/token+a b=")] {
        let mut signer = outside::command(&["msk-token", "--region", "eu-west-1", "--time", "1798718400"]);
        signer.envs([("AWS_ACCESS_KEY_ID", "AKIDEXAMPLE"), ("AWS_SECRET_ACCESS_KEY", "a/secret+key")]);
        let theirs =
            outside::output(signer.env_remove("AWS_SESSION_TOKEN").envs(session.map(|it| ("AWS_SESSION_TOKEN", it))))
                .await?;
        let credentials = aws_credential_types::Credentials::new(
            "AKIDEXAMPLE",
            "a/secret+key",
            session.map(Into::into),
            None,
            "test",
        );
        let ours = centrifuge_ingest::msk_token("eu-west-1", credentials, std::time::UNIX_EPOCH + secs(1_798_718_400));
        assert_eq!(parts(&ours.map_err(anyhow::Error::from_boxed)?)?, parts(&theirs)?);
    }
    Ok(())
}
