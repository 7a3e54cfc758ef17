//! Where a job's own endpoint may lead when its destination has a URL.

use centrifuge_schemas::settings::Endpoints;

use super::*;

fn signing(url: &str) -> DestinationSettings {
    DestinationSettings { url: Some(url.into()), signing_keys: vec![vec![1; 24]], ..Default::default() }
}

fn to(crm: DestinationSettings, path: &str) -> Attempt {
    let settings = Arc::new(Settings { destinations: [("crm".into(), Arc::new(crm))].into(), ..Settings::default() });
    attempt(Destination::Named("crm".into()), Some(format!("http://crm.test{path}")), &settings)
}

fn is_blocked(attempt: &Attempt) -> bool {
    location::Location::of(attempt).is_err_and(|outcome| outcome.verdict == Verdict::Blocked)
}

#[test]
fn secrets_go_only_to_the_urls_path_and_below_however_an_endpoint_is_spelt() {
    let outside = r"/ /other /hooks-evil /hooksx/a /Hooks /hooks;a /hooks%2Fa //hooks /hooks/.. /hooks/../a /hooks/a/../../b
        /hooks/%2e%2E/a /hooks/.%2e /hooks/..%2Fa /hooks/%252e%252e/a /hooks/..%5Ca /hooks/..\a /hooks/..;/a /hooks//../a
        /hooks/;/../a /hooks/./../a /hooks/..%00/a /hooks/..%20/a /hooks/%c0%ae%c0%ae/a /hooks/%u002e%u002e/a /hooks/．．/a
        /hooks/a%2Fb/../../c /other/../hooks /other?/hooks /other#/hooks ?/hooks /hooks/../hooks-evil";
    let inside = "/hooks /hooks/ /hooks?a=../b /hooks/a/b /hooks/a/../b /hooks/a..b /hooks/a%2Fb /hooks/a;v=1 /hooks/é /hook%73/a";
    for url in ["http://crm.test/hooks", "http://CRM.test:80/hooks/?key=1"] {
        for path in outside.split_whitespace() {
            assert!(is_blocked(&to(signing(url), path)), "{path} passes");
        }
        for path in inside.split_whitespace() {
            assert!(location::Location::of(&to(signing(url), path)).is_ok(), "{path} is refused");
        }
    }
    let mut rerouted = to(signing("http://crm.test/hooks"), "/hooks");
    Arc::make_mut(&mut rerouted.job).headers.push(("x-original-url".parse().unwrap(), "/other".parse().unwrap()));
    assert!(is_blocked(&rerouted));
}

#[test]
fn other_paths_are_open_where_there_is_no_secret_or_the_destination_says_so() {
    let plain = |url: &str| DestinationSettings { url: Some(url.into()), ..Default::default() };
    let with_header = |name: &'static str| {
        let mut crm = plain("http://crm.test/hooks");
        crm.headers.insert(name, "a/b".parse().unwrap());
        crm
    };
    for (number, (crm, blocked)) in [
        (plain("http://crm.test/hooks"), false),
        (with_header("content-type"), false),
        (with_header("x-key"), true),
        (plain("http://crm.test/hooks?key=1"), true),
        (plain("http://ann:pw@crm.test/hooks"), true),
        (signing("http://crm.test"), false),
        (DestinationSettings { endpoints: Some(Endpoints::SameOrigin), ..signing("http://crm.test/hooks") }, false),
        (DestinationSettings { endpoints: Some(Endpoints::BelowUrl), ..plain("http://crm.test/hooks") }, true),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(is_blocked(&to(crm, "/other")), blocked, "case {number}");
    }
}

#[tokio::test]
async fn a_relative_endpoint_is_added_to_the_url_and_stays_below_it() {
    let (port, _closings) = echo().await;
    let crm = DestinationSettings { url: Some(format!("http://127.0.0.1:{port}/api/?v=2")), ..Default::default() };
    let settings = Arc::new(Settings { destinations: [("crm".into(), Arc::new(crm))].into(), ..Settings::default() });
    let deliver = async |path: &str| {
        HttpTransport::new(1024).deliver(attempt(Destination::Named("crm".into()), Some(path.into()), &settings)).await
    };
    for (path, sent) in
        [("/rows/é?n=1", "POST /api/rows/"), ("?n=1", "POST /api/?v=***&n=*** "), ("/a#b", "POST /api/a?v=*** ")]
    {
        let excerpt = deliver(path).await.excerpt.unwrap();
        assert!(excerpt.starts_with(sent), "{excerpt}");
    }
    assert_eq!(deliver("/%2e%2e/admin").await.verdict, Verdict::Blocked);
}
