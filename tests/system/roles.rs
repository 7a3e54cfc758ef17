//! What each kind of token may do, on every route that the OpenAPI description has.

use anyhow::Result;
use centrifuge_loadtest::*;
use reqwest::Method;
use serde_json::{Value, json};

use crate::fixture::*;

const ROLES: [&str; 4] = ["produce", "read", "operate", "admin"];
/// In the name of everything that belongs to the other source.
const OTHER: &str = "rival";

/// The tokens that each route takes beside an admin's. `own-read` and `own-edit` are a source's.
const ALLOWED: &[(&str, &str)] = &[
    ("GET /v1/token", "produce read operate own-read own-edit"),
    ("POST /v1/jobs", "produce"),
    ("GET /v1/status", "read operate"),
    ("GET /v1/history", "read operate"),
    ("GET /v1/destinations", "read operate"),
    ("GET /v1/pauses", "read operate"),
    ("GET /v1/sources", "read operate"),
    ("GET /v1/sources/{source}/erasure", "read operate"),
    ("GET /v1/queues", "read operate own-read own-edit"),
    ("GET /v1/jobs", "read operate own-read own-edit"),
    ("GET /v1/jobs/{id}", "read operate own-read own-edit"),
    ("GET /v1/stats", "read operate own-read own-edit"),
    ("GET /v1/replays", "read operate own-read own-edit"),
    ("GET /v1/replays/{id}", "read operate own-read own-edit"),
    ("GET /v1/sources/{source}/destinations", "read operate own-read own-edit"),
    ("GET /v1/sources/{source}/destinations/{name}", "read operate own-read own-edit"),
    ("POST /v1/flush", "operate"),
    ("POST /v1/pause", "operate"),
    ("POST /v1/resume", "operate"),
    ("POST /v1/retry", "operate"),
    ("POST /v1/cancel", "operate"),
    ("POST /v1/replays", "operate own-edit"),
    ("DELETE /v1/replays/{id}", "operate own-edit"),
    ("PUT /v1/sources/{source}/destinations/{name}", "own-edit"),
    ("PATCH /v1/sources/{source}/destinations/{name}", "own-edit"),
    ("DELETE /v1/sources/{source}/destinations/{name}", "own-edit"),
    ("POST /v1/sources/{source}/destinations/{name}/rotate-secret", "own-edit"),
    ("POST /v1/sources/{source}/destinations/{name}/test", "own-edit"),
    ("GET /v1/sources/{source}/tokens", ""),
    ("POST /v1/sources/{source}/tokens", ""),
    ("DELETE /v1/sources/{source}/tokens/{id}", ""),
    ("DELETE /v1/sources/{source}", ""),
];

async fn start(cluster: &mut Cluster) -> Result<Node> {
    allow_pairs(cluster)?;
    let tokens = ROLES.map(|role| format!("{{ name = '{role}', token = '{role}', role = '{role}' }}"));
    cluster.configure(&format!("[api]\ntoken = 'root'\ntokens = [{}]", tokens.join(", ")))?;
    cluster.start(Role::Run).await
}

/// Each route's method and path, sorted, so that the erasure can be put last.
async fn described(run: &Node) -> Result<Vec<(Method, String)>> {
    let (description, mut routes) = (run.api.get("/openapi.json").await?, Vec::new());
    for (path, methods) in description["paths"].as_object().into_iter().flatten() {
        for method in methods.as_object().into_iter().flatten().map(|(method, _)| method.to_uppercase()) {
            routes.push((method.parse()?, path.clone()));
        }
    }
    routes.sort_by_key(|(_, path)| path == "/v1/sources/{source}");
    Ok(routes)
}

#[tokio::test]
async fn each_route_and_the_rpc_take_exactly_the_tokens_that_they_should() -> Result<()> {
    let mut cluster = local().await?;
    cluster.use_mysql()?;
    cluster.use_consul()?;
    let run = start(&mut cluster).await?;
    let mut tokens = Vec::from(ROLES.map(|role| (role, role.to_owned())));
    tokens.insert(0, ("own-read", source_token(&run, "shop", "read").await?));
    tokens.insert(0, ("own-edit", source_token(&run, "shop", "edit").await?));
    let grpc = reqwest::Client::builder().http2_prior_knowledge().no_proxy().tls_certs_only([]).build()?;
    for (kind, token) in &tokens {
        let request = grpc.post(format!("http://{}/centrifuge.v1.Director/Submit", run.rpc_address)).bearer_auth(token);
        let reply = request.header("content-type", "application/grpc").body(vec![0; 5]).send().await?;
        assert_eq!(reply.headers().get("grpc-status").is_some_and(|status| status == "16"), *kind != "admin", "{kind}");
    }
    let mut routes = described(&run).await?;
    assert_eq!(routes.len(), ALLOWED.len());
    routes.insert(0, (Method::GET, "/metrics".to_owned()));
    for (method, path) in routes {
        let route = format!("{method} {path}");
        let known = ALLOWED.iter().chain([&("GET /metrics", "read operate")]).find(|(known, _)| *known == route);
        let allowed = known.unwrap_or_else(|| panic!("nobody has decided who may call {route}")).1;
        let path = path.replace("{source}", "shop").replace("{name}", "hook").replace("{id}", &"0".repeat(27));
        for (kind, token) in &tokens {
            let status = Api::new(&run.api.url, Some(token))?.request(method.clone(), &path).send().await?.status();
            let is_allowed = *kind == "admin" || allowed.split(' ').any(|allowed| allowed == *kind);
            assert!(
                status != 401 && !status.is_server_error() && (status != 403) == is_allowed,
                "{kind}: {route} got {status}"
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_sources_token_never_reads_changes_or_learns_of_another_source_or_the_fleet() -> Result<()> {
    let mut cluster = on_kafka(1).await?;
    cluster.use_jaeger()?;
    let endpoint = Endpoint::start(|request| Reply::status(400).body(request.body.clone()))?;
    let run = start(&mut cluster).await?;
    // Both call theirs by the same name.
    for source in ["shop", OTHER] {
        put_pair(&run, source, "hook", json!({"url": endpoint.url(&format!("/{source}")), "types": ["*"]})).await?;
    }
    let event = |source| {
        Record::new(json!({"source": source, "type": "a", "idempotency_key": "k", "payload": source}).to_string())
    };
    cluster.produce(&[OTHER, "shop", OTHER, "shop", OTHER].map(event)).await?;
    wait_archived(&cluster, 5).await?;
    let ids = async |source: &str| -> Result<Vec<String>> {
        let found = run.api.get(&format!("/v1/jobs?source={source}")).await?;
        Ok(found["jobs"].as_array().into_iter().flatten().map(|job| job["id"].as_str().unwrap().to_owned()).collect())
    };
    let (own_ids, mut foreign) = (ids("shop").await?, ids(OTHER).await?);
    let rival = Api::new(&run.api.url, Some(&source_token(&run, OTHER, "edit").await?))?;
    for (api, body) in
        [(&rival, json!({"id": foreign[0]})), (&run.api, json!({"source": [OTHER, "shop"], "reason": "expired"}))]
    {
        foreign.push(api.post("/v1/replays", &body).await?["id"].as_str().unwrap().to_owned());
    }
    wait_archived(&cluster, 6).await?;
    foreign.push(
        run.api.get(&format!("/v1/sources/{OTHER}/tokens")).await?["tokens"][0]["id"].as_str().unwrap().to_owned(),
    );
    let (status, before) = (run.api.get("/v1/status").await?, run.api.get(&pair_path(OTHER, "hook")).await?);
    let fleet =
        [&status["directors"][0]["id"], &status["jobdbs"][0]["server"]].map(|it| it.as_str().unwrap().to_owned());
    let (directory, jaeger) = (cluster.directory().display().to_string(), cluster.stack.jaeger_url.clone());
    let hidden = [&fleet[..], &foreign, &[OTHER.to_owned(), cluster.name.clone(), directory, jaeger]].concat();

    let own = Api::new(&run.api.url, Some(&source_token(&run, "shop", "edit").await?))?;
    let ask = async |method: Method, path: &str, body: Value| -> Result<(u16, Value)> {
        let (status, reply) = call(&own, method.clone(), path, &body).await?;
        let leak = hidden
            .iter()
            .find(|hidden| reply.to_string().contains(*hidden) && !format!("{path}{body}").contains(*hidden));
        assert_eq!(leak, None, "{method} {path} got {reply}");
        Ok((status, reply))
    };
    for (method, path) in described(&run).await? {
        let at =
            |source: &str, id: &str| path.replace("{source}", source).replace("{name}", "hook").replace("{id}", id);
        let selector = json!({"source": OTHER, "destination": "hook"});
        if path.contains("{source}") || method == Method::POST {
            assert_eq!(ask(method.clone(), &at(OTHER, &foreign[0]), selector).await?.0, 403, "{method} {path}");
        } else if path.contains("{id}") {
            let never = ask(method.clone(), &at("", &"0".repeat(27)), json!({})).await?.1.to_string();
            for id in &foreign[..5] {
                let (status, reply) = ask(method.clone(), &at("", id), json!({})).await?;
                assert_eq!((status, reply.to_string().replace(id, &"0".repeat(27))), (404, never.clone()));
            }
        } else {
            assert!(
                matches!(ask(method.clone(), &format!("{path}?source={OTHER}"), json!({})).await?.0, 400 | 403),
                "{path}"
            );
        }
        if method == Method::GET {
            ask(method, &at("shop", &own_ids[0]), json!({})).await?;
        }
    }
    let get = async |path: &str| anyhow::Ok(ask(Method::GET, path, json!({})).await?.1);
    let (mut found, mut after) = (Vec::new(), Some(String::new()));
    while let Some(cursor) = after {
        let page = get(&format!("/v1/jobs?idempotency_key=k&limit=1&after={cursor}")).await?;
        found.extend(page["jobs"].as_array().into_iter().flatten().map(|job| job["id"].as_str().unwrap().to_owned()));
        after = page["next"].as_str().map(str::to_owned);
    }
    assert_eq!(found, own_ids);
    run.api.post("/v1/flush", &json!({})).await?;
    assert_eq!(get("/v1/stats?group_by=source&destination=hook").await?["discarded"], 2);
    assert_eq!(get(&format!("/v1/queues?search={OTHER}")).await?["total"], 0);
    assert_eq!(get("/v1/replays").await?["replays"], json!([]));
    for (filter, matched) in
        [(json!({"all": true, "dry_run": true}), 2), (json!({"id": foreign[1], "dry_run": true}), 0)]
    {
        assert_eq!(ask(Method::POST, "/v1/replays", filter).await?.1["matched"], matched);
    }
    endpoint.reset();
    ask(Method::POST, "/v1/replays", json!({"all": true, "again": true})).await?;
    wait_for("the replay to end", DEADLINE, async || Ok(get("/v1/replays").await?["replays"][0]["state"] == "done"))
        .await?;
    wait_count(&run, "pending", 0).await?;
    assert_eq!(bodies(&endpoint), [r#""shop""#; 2]);
    assert_eq!(run.api.get(&pair_path(OTHER, "hook")).await?["updated_at"], before["updated_at"]);

    run.api.post("/v1/pause", &json!({"source": "shop"})).await?;
    submit(&run, json!({"source": "shop", "type": "a", "payload": 1})).await?;
    run.api.post("/v1/cancel", &json!({"source": "shop"})).await?;
    let (_, cancelled) = ask(Method::POST, "/v1/replays", json!({"reason": "cancelled", "dry_run": true})).await?;
    assert_eq!((&cancelled["matched"], &cancelled["cancelled"]), (&json!(0), &json!(1)));

    let id = get("/v1/token").await?["name"].as_str().unwrap().to_owned();
    cluster.run(&["source", "token", "shop", "--revoke", &id, "--url", &run.api.url]).await?;
    assert_eq!(call(&own, Method::GET, "/v1/jobs", &json!({})).await?.0, 401);
    let brief = run.api.post("/v1/sources/shop/tokens", &json!({"expires_in": "1s"})).await?;
    let brief = Api::new(&run.api.url, brief["token"].as_str())?;
    wait_for("it to expire", DEADLINE, async || Ok(call(&brief, Method::GET, "/v1/jobs", &json!({})).await?.0 == 401))
        .await
}
