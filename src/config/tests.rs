use std::fs;
use std::time::Duration;

use centrifuge_schemas::route::{Field, Fields, Start};
use centrifuge_schemas::settings::{Rate, Settings};
use prometheus_client::registry::Registry;
use tempfile::TempDir;

use super::*;

const FULL: &str = r#"
cluster = "shop"

[api]
listen = "0.0.0.0:8000"
token = "${API_TOKEN}"

[kafka]
brokers = ["kafka-1:9092", "kafka-2:9092"]
properties = { "security.protocol" = "SSL", ssl.ca.location = "ca.pem", "fetch.min.bytes" = 10 }

[jobdb]
servers = ["mysql://app:${DB_PASSWORD}@db-1:3306", "mysql://app:${DB_PASSWORD}@db-2"]
retiring = ["db-2"]
cycle_size = "1GiB"

[archive]
url = "archive"

[delivery]
timeout = "5s"
retry_statuses = [401, 404]

[destinations.crm-eu]
url = "https://crm.example.com/événements"
method = "put"
headers = { Authorization = "Bearer ${file:token}" }
signing_secrets = ["whsec_c2VjcmV0"]
rate_limit = "600/m"
sources.shop-42.rate_limit = "3000/s"
max_attempts = 3
discard_statuses = [404]

[[routes]]
topic = "orders"
destinations = ["crm-eu"]
start = "group:old"
source = "json:/account/id"
"#;

const SECRET: &str = "p@ss/w:rd#50%";

struct Folder {
    directory: TempDir,
    source: Source,
}

impl Folder {
    fn new(config: impl AsRef<[u8]>, variables: &[(&str, &str)]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let variables = [("API_TOKEN", "api-token"), ("DB_PASSWORD", SECRET)].iter().chain(variables);
        let source = Source {
            file: Some(directory.path().join("centrifuge.toml")),
            variables: variables.map(|&(name, value)| (name.into(), value.into())).collect(),
            dev: false,
        };
        let folder = Self { directory, source };
        folder.write("centrifuge.toml", config);
        folder.write("token", "\u{feff}crm-token\r\n");
        folder
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.directory.path().join(name), content).unwrap();
    }

    fn load(&self) -> Config {
        Config::read(&self.source).unwrap_or_else(|error| panic!("{error}"))
    }

    fn error(&self) -> String {
        Config::read(&self.source).err().expect("the config should be refused").to_string()
    }
}

#[test]
fn an_empty_config_has_the_defaults() {
    let folder = Folder::new("", &[("CENTRIFUGE_PORT", "tcp://10.0.0.1:7070"), ("CENTRIFUGE__KAFKA__BROKERS", "")]);
    let config = folder.load();
    assert_eq!((config.cluster.as_str(), config.api.url().as_str()), ("centrifuge", "http://127.0.0.1:7070"));
    assert_eq!(config.data_dir, folder.directory.path().join("centrifuge-data"));
    assert_eq!((config.director.limits.payload_cache, config.jobdb.cycling.cycle_size), (128 << 20, 4 << 30));
    assert_eq!(*config.settings, Settings::default());
    assert!(config.kafka.is_none() && config.consul.is_none() && config.tracing.endpoint.is_none());
}

#[test]
fn every_section_is_resolved() {
    let folder = Folder::new(FULL, &[]);
    let config = folder.load();
    let beside = |name| folder.directory.path().join(name).display().to_string();
    assert_eq!((config.api.url().as_str(), config.api.token.as_deref()), ("http://127.0.0.1:8000", Some("api-token")));
    assert_eq!(config.archive.url, beside("archive"));
    assert_eq!(config.jobdb.servers[0], "mysql://app:p%40ss%2Fw%3Ard%2350%25@db-1:3306");
    assert_eq!(Vec::from_iter(&config.jobdb.retiring), ["db-2:3306"]);

    let kafka = config.kafka.unwrap();
    assert_eq!([kafka.brokers, kafka.topic, kafka.group], ["kafka-1:9092,kafka-2:9092", "shop.jobs", "shop"]);
    assert_eq!(kafka.properties["ssl.ca.location"], beside("ca.pem"));
    assert_eq!(kafka.properties["fetch.min.bytes"], "10");
    assert_eq!(config.routes[0].start, Start::Group("old".into()));
    assert_eq!(config.routes[0].source, Fields(vec![Field::Json("/account/id".into())]));

    let crm = &config.settings.destinations["crm-eu"];
    assert_eq!(crm.headers["authorization"], "Bearer crm-token");
    assert_eq!((crm.method.clone(), &crm.signing_keys[..]), (Some(http::Method::PUT), &[b"secret".to_vec()][..]));
    assert_eq!((crm.limits.rate, crm.limits.rate_for(&"shop-42".into())), (Some(Rate(10.0)), Some(Rate(3000.0))));
    assert_eq!((crm.delivery.timing.timeout, crm.delivery.timing.max_attempts), (Duration::from_secs(5), Some(3)));
    assert_eq!((&crm.delivery.retry_statuses[..], &crm.delivery.discard_statuses[..]), (&[401][..], &[404][..]));
}

#[test]
fn files_from_other_systems_read_like_clean_ones() {
    let folder = Folder::new(FULL, &[]);
    let clean = folder.load().digests;
    let windows = format!("\u{feff}{}", FULL.replace('\n', "\r\n"));
    let files: [Vec<u8>; 3] = [
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        windows.into_bytes(),
    ];
    for file in files {
        folder.write("centrifuge.toml", file);
        assert_eq!(folder.load().digests, clean);
    }
    folder.write("centrifuge.toml", FULL.replace('\n', "\r"));
    let error = folder.error();
    assert!(error.contains("line 1, column 2: carriage return must be followed by newline"), "{error}");
}

#[test]
fn variables_override_keys() {
    let variables = [
        ("CENTRIFUGE__API__LISTEN", "[::1]:0"),
        ("CENTRIFUGE__KAFKA__BROKERS", "a:1, b:2"),
        ("CENTRIFUGE__KAFKA__CREATE_TOPICS", "False"),
        ("CENTRIFUGE__KAFKA__PROPERTIES__CLIENT_RACK", "b"),
        ("CENTRIFUGE__DELIVERY__RETRY_STATUSES", "[403]"),
        ("CENTRIFUGE__DESTINATIONS__CRM_EU__MAX_CONCURRENCY", "7"),
        ("CENTRIFUGE__DESTINATIONS__CRM_EU__HEADERS__X_KEY", "12345"),
        ("CENTRIFUGE__ROUTES__0__START", "latest"),
    ];
    let config = Folder::new(FULL, &variables).load();
    let (kafka, crm) = (config.kafka.unwrap(), &config.settings.destinations["crm-eu"]);
    assert_eq!(config.api.listen.0.to_string(), "[::1]:0");
    assert_eq!((kafka.brokers.as_str(), kafka.create_topics), ("a:1,b:2", false));
    assert_eq!(kafka.properties["client.rack"], "b");
    assert_eq!(config.settings.delivery.retry_statuses, [403]);
    assert_eq!((crm.limits.max_concurrency, crm.headers["x-key"].as_bytes()), (Some(7), &b"12345"[..]));
    assert_eq!(config.routes[0].start, Start::Latest);
}

#[test]
fn a_bad_variable_is_named() {
    let error = |name, value| Folder::new("", &[(name, value)]).error();
    assert!(error("CENTRIFUGE__KAFKA__BROKER", "a:1").starts_with("CENTRIFUGE__KAFKA__BROKER: unknown key; did you"));
    assert!(error("CENTRIFUGE__KAFAK__BROKERS", "a:1").starts_with("CENTRIFUGE__KAFAK__BROKERS: unknown key; did you"));
    assert!(error("CENTRIFUGE__API__TOKEN__OLD", "a").starts_with("CENTRIFUGE__API__TOKEN__OLD: expected a single"));
    assert!(error("CENTRIFUGE__ROUTES__0__START", "latest").contains("the file has no routes[0]"));
    assert!(error("CENTRIFUGE__JOBDB__SPARES", "x").starts_with("jobdb.spares (from CENTRIFUGE__JOBDB__SPARES): "));
}

#[test]
fn a_bad_standard_variable_is_a_warning_and_counts_as_unset() {
    for (name, value) in [
        ("OTEL_TRACES_SAMPLER", "parentbased_jaeger_remote"),
        ("OTEL_TRACES_SAMPLER_ARG", "5%"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "hunter22:4317"),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "unix:///hunter22"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
        ("OTEL_EXPORTER_OTLP_TRACES_COMPRESSION", "brotli"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "10s"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "a=b,Authorization: hunter22"),
        ("OTEL_RESOURCE_ATTRIBUTES", "prod"),
        ("OTEL_SDK_DISABLED", "1"),
        ("OTEL_TRACES_EXPORTER", "otlp,zipkin"),
        ("OTEL_PROPAGATORS", "tracecontext,b3"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "99999999999"),
        ("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "0"),
        ("OTEL_BSP_SCHEDULE_DELAY", "-1"),
    ] {
        let tracing = Folder::new("", &[(name, value)]).load().tracing;
        let [warning] = &tracing.warnings[..] else { panic!("{name} gave {:?}", tracing.warnings) };
        assert!(warning.contains(name) && !warning.contains("hunter22"), "{warning}");
        let settings = (tracing.endpoint, tracing.sample_ratio, tracing.queue_spans, tracing.batch_spans);
        assert_eq!((settings, tracing.export_every), ((None, 0.01, 16_384, 512), Duration::from_secs(1)));
    }
}

#[test]
fn a_bad_config_is_told_its_key_and_cause() {
    let routed = |route: &str| format!("kafka.brokers = 'k:1'\ndestinations.crm.url = 'http://c'\nroutes = [{route}]");
    let mysql = "archive.url = 'a'\njobdb.servers = ['mysql://db']";
    let cases: &[(&str, &str)] = &[
        ("[delivery]\ntimout = '5s'", "delivery.timout: unknown key; did you mean delivery.timeout?"),
        ("[director]\nmaxJobs = 1", "did you mean director.max_jobs?"),
        ("[api]\ncluster = 'a'", "api.cluster: unknown key here; did you mean cluster?"),
        ("[director]\nmax_attempts = 1", "did you mean delivery.max_attempts or destinations.NAME.max_attempts?"),
        (
            "[delivery]\nbackoff_jitter = 1",
            "delivery.backoff_jitter: unknown key; the keys here are disable_after, timeout, ",
        ),
        ("consul.token = 'a'", "consul.url: it is required"),
        ("[destination.crm]", "did you mean destinations?"),
        ("[destinations.api.example.com]", "needs quotes"),
        ("[routes]\ntopic = 'a'", "routes: expected a list, as in [[routes]]"),
        ("api = 7070", "api: expected a table"),
        ("[delivery]\ntimeout = 5", "delivery.timeout: \"5\" has no unit"),
        ("[delivery]\ntimeout = 5s", "line 2, column 11"),
        ("destinations.a.timeout = '6m'", "destinations.a.timeout: must be at most 5m"),
        ("delivery.retry_statuses = [500, 200]", "delivery.retry_statuses[1]: \"200\" is not a whole number from 300"),
        ("delivery = { retry_statuses = [409], discard_statuses = [409] }", "409 is in retry_statuses too"),
        ("delivery.ca_file = 'token'", "delivery.ca_file: the file holds no whole PEM certificate"),
        ("director.payload_cache = 128", "director.payload_cache: \"128\" is not a size"),
        ("director.tls_cert = 'token'", "director.tls_key: it is required"),
        ("director.advertise = '0.0.0.0:1'", "director.advertise: "),
        ("api.token = '${NONE}'", "api.token: the environment variable NONE is not set"),
        ("api.token = '${file:none}'", "api.token: cannot read"),
        ("api.accepted_tokens = ['old']", "api.token: it is required with accepted_tokens"),
        ("api.tls_key = 'token'", "api.tls_cert: it is required with tls_key"),
        ("destinations.a = { url = 'http://a', endpoints = 'any' }", "is neither below-url nor same-origin"),
        ("destinations.a.endpoints = 'below-url'", "destinations.a.url: it is required with endpoints"),
        ("api.listen = ':7070'", "api.token: it is required, because api.listen (0.0.0.0:7070)"),
        ("director.listen = '10.0.0.1:1'", "api.token: it is required, because director.listen"),
        ("jobdb.servers = ['mysql://db']", "archive.url: it is required with jobdb.servers"),
        ("consul.url = 'http://c'", "jobdb.servers: it is required with consul.url"),
        (&format!("{mysql}\njobdb.retiring = ['other']"), "is not one of jobdb.servers (db:3306)"),
        (&format!("{mysql}\njobdb.retiring = ['db']"), "every server is retiring"),
        ("archive.url = 'gs://bucket'", "archive.url: the URL has an unknown scheme"),
        ("archive.endpoint = 'http://store'", "archive.url: a folder takes no archive.endpoint"),
        ("kafka.topic = 'a'", "kafka.brokers: it is required"),
        ("destinations.crm.signing_secrets = ['c2VjcmV0']", "destinations.crm.url: it is required"),
        ("destinations.crm.headers.Host = 'a'", "destinations.crm.headers.Host: "),
        (&routed("{ topic = 'a', destinations = ['crm'] }"), "routes[0].start: it is required"),
        (&routed("{ topic = 'a', destinations = ['crn'], start = 'latest' }"), "did you mean \"crm\"?"),
        (&routed("{ topic = 'centrifuge.rejects', destinations = 'crm', start = 'latest' }"), "cannot be routed"),
        (&routed("{ topic = 'a', destinations = 'crm', start = 'latest', request.url = '/x' }"), "`path` is added"),
        ("destinations.crm.url = 'http://c/${key}'", "write {{ key }} in a route's request.path"),
    ];
    for (config, expected) in cases {
        let error = Folder::new(config, &[]).error();
        assert!(error.contains(expected) && error.contains("centrifuge.toml"), "{config}\ngave: {error}");
    }
}

#[test]
fn no_error_repeats_a_secret() {
    let configs = [
        "api.token = \"hunter22",
        "api.token = hunter22",
        "api.token = 'hunter22 x'",
        "api.token = ['hunter22']",
        "api = 'hunter22'",
        "archive.url = 'key:hunter22@s3://bucket'",
        "routes = ['hunter22']",
        "kafka = { brokers = 'k:1', properties = 'hunter22' }",
        "api.token = '${hunter22!}'",
        "api = { token = 'a', accepted_tokens = ['hunter22 x'] }",
        "api.listen = '${HIDDEN}'",
        "api.listen = 'http://admin:hunter22@127.0.0.1:7070'",
        "api = { tls_cert = 'centrifuge.toml', tls_key = '-----BEGIN PRIVATE KEY----- hunter22' }",
        "destinations.a.headers.'Authorization: Bearer hunter22' = ''",
        "jobdb.servers = ['mysql://app:hunter22@db:port']",
        "jobdb.servers = ['mysql://app:hunter22@db?ssl-mode=no']",
        "jobdb.retiring = ['mysql://app:hunter22@db']",
        "kafka.brokers = 'app:hunter22@kafka:9092'",
        "destinations.a.url = 'ftp://hunter22'",
        "destinations.a.headers.Key = \"hunter22\\nx\"",
        "destinations.a.signing_secrets = ['hunter22!']",
    ];
    for config in configs {
        let error = Folder::new(config, &[("HIDDEN", "hunter22")]).error();
        assert!(!error.contains("hunter22"), "{error}");
    }
}

#[test]
fn what_is_filled_in_is_not_expanded_again() {
    let folder = Folder::new("api.token = '$${A}-${A}-$A'", &[("A", "${B}")]);
    assert_eq!(folder.load().api.token.as_deref(), Some("${A}-${B}-$A"));
}

#[test]
fn a_client_needs_only_its_own_secrets() {
    let mut folder = Folder::new(FULL, &[]);
    folder.source.variables.remove("DB_PASSWORD");
    assert!(folder.error().contains("DB_PASSWORD"));
    assert!(Publishing::read(&folder.source).is_ok());

    folder.write("centrifuge.toml", "api = { accepted_tokens = '${NONE}', tls_key = 'none' }\nconsul.url = '${NONE}'");
    assert!(api(&folder.source).is_ok() && archive(&folder.source).is_ok());
    folder.write("centrifuge.toml", "kafak.brokers = 'k:1'");
    assert!(Publishing::read(&folder.source).is_err_and(|error| error.to_string().contains("did you mean kafka?")));
}

#[test]
fn a_heading_alone_is_the_same_as_no_section() {
    let config = Folder::new("[kafka]\n[consul]\n[jobdb]", &[]).load();
    assert!(config.kafka.is_none() && config.consul.is_none());
}

#[test]
fn tracing_follows_the_config_and_then_the_standard_variables() {
    let tracing = |config: &str, variables: &[(&str, &str)]| {
        let tracing = Folder::new(config, variables).load().tracing;
        (tracing.endpoint.map(String::from).unwrap_or_default(), tracing.sample_ratio)
    };
    let standard = [("OTEL_EXPORTER_OTLP_ENDPOINT", "http://env:1/otlp/"), ("OTEL_TRACES_SAMPLER_ARG", "0.5")];
    let config = "tracing = { endpoint = 'http://file:1/v1/traces', sample_ratio = 1 }";
    assert_eq!(tracing("", &standard), ("http://env:1/otlp/v1/traces".into(), 0.5));
    assert_eq!(tracing(config, &standard), ("http://file:1/v1/traces".into(), 1.0));
    assert_eq!(tracing("", &[("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "http://a/b")]), ("http://a/b".into(), 0.01));
    assert_eq!(tracing("", &[("OTEL_TRACES_SAMPLER", "parentbased_always_off")]).1, 0.0);
    assert_eq!(tracing(config, &[("OTEL_SDK_DISABLED", "TRUE")]).0, "");
}

#[test]
fn dev_allows_loopback_for_every_destination() {
    let mut folder = Folder::new("destinations.a.allow_networks = ['10.1.2.3/8']", &[]);
    folder.source.dev = true;
    let config = folder.load();
    let networks = config.settings.destinations["a"].delivery.allow_networks.iter().map(ToString::to_string);
    assert_eq!(networks.collect::<Vec<_>>(), ["10.0.0.0/8", "127.0.0.0/8", "::1/128"]);
    assert_eq!(config.tracing.sample_ratio, 1.0);
}

#[test]
fn a_director_advertises_an_address_that_others_can_reach() {
    let address = |advertise: &str, bound: &str| {
        let config = Folder::new("", &[("CENTRIFUGE__DIRECTOR__ADVERTISE", advertise)]).load();
        config.director.address(bound.parse().unwrap()).unwrap_or_default()
    };
    assert_eq!(address("", "127.0.0.1:5"), "http://127.0.0.1:5");
    assert_eq!(address("", "0.0.0.0:5"), "");
    assert_eq!(address("director-1", "0.0.0.0:5"), "http://director-1:5");
    assert_eq!(address("fd00::1:7071", "[::]:5"), "http://[fd00::1]:7071");
}

#[tokio::test]
async fn a_reload_applies_a_good_config_and_keeps_the_old_one_for_a_bad() {
    let folder = Folder::new(FULL, &[]);
    let mut metrics = Registry::default();
    let (mut reloader, live) = Reloader::new(folder.source.clone(), &folder.load(), &mut metrics);
    let header = || live.settings.borrow().destinations["crm-eu"].headers["authorization"].clone();
    let shows = |line: &str| {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &metrics).unwrap();
        text.lines().any(|shown| shown == line)
    };

    folder.write("token", "second");
    reloader.reload().await;
    assert_eq!(header(), "Bearer second");
    assert!(shows("config_last_reload_successful 1") && shows("config_restart_needed 0"));

    folder.write("token", "third");
    for bad in [FULL.replace("600/m", "fast"), String::new(), " \n\t\n".to_owned(), "# nothing\n".to_owned()] {
        folder.write("centrifuge.toml", bad);
        reloader.reload().await;
        assert_eq!(header(), "Bearer second");
        assert!(shows("config_last_reload_successful 0") && live.refusal.borrow().is_some());
    }

    folder.write("centrifuge.toml", FULL.replace("8000", "8001"));
    reloader.reload().await;
    assert_eq!(header(), "Bearer third");
    assert_eq!(*live.refusal.borrow(), None);
    assert!(shows("config_last_reload_successful 1") && shows("config_restart_needed 1"));
}

#[tokio::test]
async fn a_reload_changes_the_tokens_but_never_leaves_an_exposed_listener_without_one() {
    let folder = Folder::new("api = { listen = ':1', token = '${file:token}', accepted_tokens = '${file:old}' }", &[]);
    folder.write("old", "one\ntwo\n");
    let (mut reloader, live) = Reloader::new(folder.source.clone(), &folder.load(), &mut Registry::default());
    let accepted =
        || ["crm-token", "new", "one", "two"].map(|token| live.tokens.borrow().bearer(token.as_bytes()).is_some());
    assert_eq!(accepted(), [true, false, true, true]);

    folder.write("token", "new");
    folder.write("old", "two");
    reloader.reload().await;
    assert_eq!(accepted(), [false, true, false, true]);

    folder.write("centrifuge.toml", "api.listen = '127.0.0.1:1'");
    reloader.reload().await;
    assert_eq!(accepted(), [false, true, false, true]);
    assert!(live.refusal.borrow().as_ref().is_some_and(|cause| cause.contains("api.token")));
}

#[tokio::test(start_paused = true)]
async fn a_file_that_keeps_changing_is_read_within_two_seconds() {
    for millis in [10, 100, 300, 450, 60_000] {
        let folder = Folder::new("", &[]);
        let (files, began) = (folder.load().files, tokio::time::Instant::now());
        let changing = async {
            for length in 1..1000 {
                folder.write("centrifuge.toml", "#".repeat(length));
                tokio::time::sleep(Duration::from_millis(millis)).await;
            }
        };
        tokio::select! { biased; () = reload::settled_change(&files) => {}, () = changing => {} }
        assert!((500..2000).contains(&began.elapsed().as_millis()), "{:?} at {millis} ms", began.elapsed());
    }
}

#[test]
fn changed_keys_that_need_a_restart_are_named() {
    let folder = Folder::new(FULL, &[]);
    let old = folder.load();
    let new =
        FULL.replace("kafka-2", "kafka-3").replace("cycle_size", "#").replace("5s", "6s").replace("retiring", "#");
    folder.write("centrifuge.toml", new);
    assert_eq!(reload::needing_restart(&old.digests, &folder.load().digests), ["jobdb.cycle_size", "kafka.brokers"]);
}

#[test]
fn a_change_to_a_file_that_the_config_names_is_noticed() {
    let folder = Folder::new(FULL, &[]);
    let files = folder.load().files;
    assert_eq!(files.now(), files);
    folder.write("token", "another");
    assert_ne!(files.now(), files);
}
