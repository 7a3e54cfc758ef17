//! `check` fails where `run` or `replay` would, and what is on disk is the owner's alone.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use centrifuge_loadtest::*;
use serde_json::{Value, json};

use crate::fixture::*;

#[tokio::test]
async fn a_secured_consul_needs_its_ca_a_certificate_and_rights_to_sessions_and_keys() -> Result<()> {
    let consul = private(&[Service::ConsulSecure]).await?;
    let variable = async |name: &str| consul.variable(&format!("CONSUL_SECURE_{name}")).await;
    let (url, master, ca) = (variable("URL").await?, variable("TOKEN").await?, variable("CA_FILE").await?);
    let (certificate, key) = (variable("CLIENT_CERT").await?, variable("CLIENT_KEY").await?);
    let admin = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([reqwest::Certificate::from_pem(&fs::read(&ca)?)?])
        .identity(reqwest::Identity::from_pem(&[fs::read(&certificate)?, fs::read(&key)?].concat())?)
        .build()?;
    let put = async |path: &str, body: Value| -> Result<Value> {
        let request = admin.put(format!("{url}/v1/acl/{path}")).header("x-consul-token", &master).json(&body);
        Ok(request.send().await?.error_for_status()?.json().await?)
    };
    let mut cluster = local().await?;
    cluster.use_mysql()?;
    let keys = format!("key_prefix \"centrifuge/{}/\" {{ policy = \"write\" }}", cluster.name);
    put("policy", json!({"Name": "keys", "Rules": keys})).await?;
    put("policy", json!({"Name": "sessions", "Rules": "session_prefix \"\" { policy = \"write\" }"})).await?;
    let token = async |policies: &[&str]| -> Result<String> {
        let policies: Vec<_> = policies.iter().map(|name| json!({"Name": name})).collect();
        Ok(format!("token = {}", put("token", json!({"Policies": policies})).await?["SecretID"]))
    };

    for (setting, lacking) in [
        (format!("url = {url:?}"), "consul.ca_file"),
        (format!("ca_file = {ca:?}"), "consul.client_cert"),
        (format!("client_cert = {certificate:?}\nclient_key = {key:?}"), "consul.token"),
        (token(&["keys"]).await?, "consul.token"),
        (token(&["sessions"]).await?, "consul.token"),
    ] {
        cluster.configure(&format!("[consul]\n{setting}"))?;
        assert_mentions(&failure(&cluster, &["check"], 1).await?, &["failed for consul", lacking]);
    }
    let mut refused = cluster.spawn(Role::Director)?;
    wait_for("the Director to give up", DEADLINE, async || Ok(refused.exited()?.is_some())).await?;
    assert_mentions(&refused.log(), &["consul.token"]);

    cluster.configure(&format!("[consul]\n{}", token(&["keys", "sessions"]).await?))?;
    cluster.run(&["check"]).await?;
    // The server's own certificate will do too.
    cluster.configure(&format!("consul.ca_file = {:?}", certificate.replace("-cli-", "-server-")))?;
    let endpoint = crm(&mut cluster, |_| Reply::ok())?;
    let run = cluster.start(Role::Run).await?;
    submit(&run, job("A")).await?;
    let arrived = wait_body(&endpoint, "A").await;
    // The clean-up speaks neither TLS nor to this Consul.
    cluster.use_consul()?;
    arrived.map(drop)
}

/// A store as strict as any of Google's, Alibaba's, and a bucket with Object Lock. It denies requests for `denied`.
fn strict_store(denied: &'static str, has_object: bool) -> impl FnMut(&Request) -> Reply + Send + 'static {
    let error = |status, code: &str| Reply::status(status).body(format!("<Error><Code>{code}</Code></Error>"));
    move |request| {
        let is_list = request.uri.query().is_some_and(|query| query.contains("list-type"));
        let is_history = request.uri.query().is_some_and(|query| query.contains("history"));
        let contents = if has_object && !is_history { "<Contents><Key>prefix/v1/object</Key></Contents>" } else { "" };
        match if is_list { "LIST" } else { request.method.as_str() } {
            _ if !request.header("host").is_some_and(|host| host.contains(".localhost")) => {
                error(403, "SecondLevelDomainForbidden")
            }
            verb if verb == denied => error(403, "AccessDenied"),
            "LIST" => Reply::ok().body(format!("<ListBucketResult>{contents}</ListBucketResult>")),
            "POST" if request.header("content-length").is_none() => Reply::status(411),
            "POST" => Reply::ok()
                .body("<InitiateMultipartUploadResult><UploadId>1</UploadId></InitiateMultipartUploadResult>"),
            "PUT" if request.header("content-md5").is_none() => error(400, "InvalidRequest"),
            "GET" if !has_object => error(404, "NoSuchKey"),
            _ => Reply::ok(),
        }
    }
}

#[tokio::test]
async fn a_strict_s3_store_works_and_a_missing_right_is_named() -> Result<()> {
    let store = Endpoint::start(strict_store("", false))?;
    let mut cluster = local().await?;
    // The clean-up looks for this bucket on the real store.
    cluster.configure(&format!("archive.url = 's3://{}/prefix'", cluster.stack.s3_bucket))?;
    let _endpoint = crm(&mut cluster, |_| Reply::status(400))?;
    // As the proxy, the store gets the requests for any host, and no name is looked up.
    let to_store = |command: &mut Command| {
        command.env("AWS_ENDPOINT_URL_S3", format!("http://localhost:{}", store.port()));
        for name in ["HTTP_PROXY", "http_proxy"] {
            command.env(name, store.url("")).env_remove("NO_PROXY").env_remove("no_proxy");
        }
    };
    for (denied, has_object, outcome) in [
        ("", false, "s3://"),
        ("DELETE", true, "s3:DeleteObject"),
        ("GET", false, "s3:GetObject"),
        ("GET", true, "s3:GetObject"),
        ("LIST", false, "s3:ListBucket"),
        ("POST", false, "s3:PutObject"),
    ] {
        store.set_script(strict_store(denied, has_object));
        let mut check = cluster.command(&["check", "--json"]);
        to_store(&mut check);
        let output = tokio::process::Command::from(check).output().await?;
        let printed = String::from_utf8(output.stdout)?;
        assert_eq!(output.status.success(), matches!(denied, "" | "DELETE"), "{printed}");
        assert_mentions(&printed, &[outcome]);
    }

    // A Director reads nothing.
    store.set_script(strict_store("GET", false));
    let mut run = cluster.spawn_with(Role::Run, |command| to_store(command.arg("--dev")))?;
    run.ready().await?;
    submit(&run, job("A")).await?;
    let is_archived =
        |put: &Request| put.method == "PUT" && put.uri.path().starts_with("/prefix/v1/") && put.status == 200;
    wait_for("the job to be archived", DEADLINE, async || Ok(store.requests().iter().any(is_archived))).await
}

#[tokio::test]
async fn without_the_right_to_delete_the_history_goes_on_and_says_so() -> Result<()> {
    let store = Endpoint::start(|request| match request.method.as_str() {
        "DELETE" => Reply::status(403).body("<Error><Code>AccessDenied</Code></Error>"),
        "POST" => {
            Reply::ok().body("<InitiateMultipartUploadResult><UploadId>1</UploadId></InitiateMultipartUploadResult>")
        }
        "GET"
            if request
                .uri
                .query()
                .is_some_and(|query| query.contains("start-after=prefix%2Fhistory%2Fv1%2Fdate%3D1970")) =>
        {
            let key = "prefix/history/v1/date=2020-01-01/hour=00/000000000000000000000000001.parquet";
            Reply::ok().body(format!("<ListBucketResult><Contents><Key>{key}</Key></Contents></ListBucketResult>"))
        }
        _ => Reply::ok().body("<ListBucketResult></ListBucketResult>"),
    })?;
    let mut cluster = local().await?;
    cluster.configure(&format!(
        "[archive]\nurl = 's3://{}/prefix'\nendpoint = {:?}",
        cluster.stack.s3_bucket,
        store.url("")
    ))?;
    let _endpoint = crm(&mut cluster, |_| Reply::ok())?;
    let run = cluster.start(Role::Run).await?;
    let says_so =
        async || Ok(run.api.get("/v1/status").await?["problems"].to_string().contains("need s3:DeleteObject"));
    wait_for("the status to name the right", DEADLINE, says_so).await?;
    submit(&run, job("A")).await?;
    let is_row = |put: &Request| put.method == "PUT" && put.uri.path().ends_with(".parquet");
    wait_for("the outcome to be written", DEADLINE, async || Ok(store.requests().iter().any(is_row))).await
}

#[tokio::test]
async fn the_check_makes_no_folder_and_finds_one_that_cannot_be_used() -> Result<()> {
    let cluster = local().await?;
    cluster.run(&["check"]).await?;
    for (folder, inner, service) in [("data", "jobdbs", "data_dir"), ("archive", "v1", "archive")] {
        let folder = cluster.directory().join(folder);
        fs::create_dir(&folder).context("the check has made it")?;
        fs::write(folder.join(inner), "")?;
        assert_mentions(&failure(&cluster, &["check"], 1).await?, &[&format!("failed for {service}")]);
        fs::remove_file(folder.join(inner))?;
    }
    Ok(())
}

#[tokio::test]
async fn only_the_owner_can_read_what_is_stored_now_or_was_before() -> Result<()> {
    let mut cluster = local().await?;
    let _endpoint = crm(&mut cluster, |_| Reply::status(400))?;
    let shell = |script: &str| -> Result<String> {
        Ok(String::from_utf8(
            Command::new("sh").args(["-ec", script]).current_dir(cluster.directory()).output()?.stdout,
        )?)
    };
    let mut run = cluster.start(Role::Run).await?;
    submit(&run, job_with("A", json!({"headers": {"Authorization": "Bearer secret"}}))).await?;
    wait_archived(&cluster, 1).await?;
    steer_crm(&run, "pause").await?;
    assert_mentions(&shell("find data archive")?, &[".sqlite-wal", ".sqlite-shm", ".jsonl.gz", ".lock"]);
    assert_eq!(shell("find data archive -perm /077")?, "");

    run.kill()?;
    shell("touch archive/notes; chmod -R go+rX data archive")?;
    run.restart().await?;
    assert_eq!(
        shell("find data archive -perm /077")?,
        "archive\narchive/notes\n",
        "what is not its own stays as it is"
    );
    Ok(())
}
