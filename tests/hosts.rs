//! `SlimGate/Hosts`: a function at the root of a host name.

use axum::response::Redirect;
use http::HeaderMap;

use crate::support::{Function, Gateway, Reply, Upstream, run};

const HOSTS: &str = "SlimGate/Hosts";

fn named(name: &'static str, hosts: &str) -> (Upstream, Function) {
    let upstream = Upstream::new(async move || name);
    let function = Function::new(name, upstream.url()).annotation(HOSTS, hosts);
    (upstream, function)
}

async fn get(gateway: &Gateway, host: &str, path: &str) -> Reply {
    gateway.get(path).header("host", host).send().await
}

#[tokio::test]
async fn the_most_exact_claim_serves_a_host_however_it_is_spelt() {
    let (_a, any) = named("any", "*.example.com");
    let (_b, deep) = named("deep", "*.eu.example.com");
    let (_c, exact) = named("exact", "Shop.EU.example.com., other.test");
    let gateway = Gateway::with([any, deep, exact]).start().await;
    for (host, expected) in [
        ("shop.eu.example.com", "exact"),
        ("SHOP.eu.Example.com.:8443", "exact"),
        ("other.test", "exact"),
        ("blog.eu.example.com", "deep"),
        ("eu.example.com", "any"),
        ("a.b.example.com:80", "any"),
    ] {
        assert_eq!(get(&gateway, host, "/").await.text(), expected, "{host}");
    }
    for host in ["example.com", ".example.com", "badexample.com", "[::1]:80"] {
        assert_eq!(get(&gateway, host, "/x").await.status, 404, "{host}");
        let by_path = get(&gateway, host, "/function/deep").await;
        assert_eq!(by_path.text(), "deep", "{host}");
    }
}

#[tokio::test]
async fn every_path_of_a_host_is_the_functions_and_counts_as_its_call() {
    let (upstream, app) = named("app", "app.test");
    let gateway = Gateway::with([app]).start().await;
    let paths = ["/", "/metrics", "/data/sets/a?b=%20", "/function/app/x"];
    for path in paths {
        assert_eq!(get(&gateway, "app.test", path).await.text(), "app");
    }
    assert_eq!(upstream.targets(), paths);
    assert_eq!(upstream.header("x-forwarded-host").unwrap(), "app.test");
    assert_eq!(upstream.header("x-forwarded-prefix"), None);
    let calls = [("endpoint", "/function/{name}/{*path}")];
    let counted = async || gateway.metric("http_requests_received_total", &calls).await;
    crate::support::eventually("all are counted", async || counted().await == 4.0).await;
}

#[tokio::test]
async fn no_wildcard_takes_the_probes_that_come_by_address() {
    let (upstream, app) = named("app", "*.1, *.0.0.1");
    let gateway = Gateway::with([app]).start().await;
    for host in ["127.0.0.1", "10.0.0.1:5000", "[::ffff:10.0.0.1]:5000"] {
        assert_eq!(get(&gateway, host, "/health").await.text(), "OK", "{host}");
    }
    assert!(upstream.seen().is_empty());
}

#[tokio::test]
async fn a_redirect_to_the_replica_leads_back_to_the_host() {
    let upstream = Upstream::new(async |headers: HeaderMap| {
        Redirect::to(&format!(
            "http://{}/next",
            headers["host"].to_str().unwrap()
        ))
    });
    let app = Function::new("app", upstream.url()).annotation(HOSTS, "app.test");
    let gateway = Gateway::with([app]).start().await;
    let reply = get(&gateway, "app.test:81", "/").await;
    assert_eq!(reply.headers["location"], "http://app.test:81/next");
}

#[tokio::test]
async fn visibility_and_path_rules_hold_on_a_host() {
    let (upstream, app) = named("app", "app.test");
    let app = app.annotation("SlimFaas/PathsStartWithVisibility", "Private:/admin");
    let (hidden, secret) = named("secret", "secret.test");
    let secret = secret.annotation("SlimFaas/DefaultVisibility", "Private");
    let gateway = Gateway::with([app, secret]).setting("SlimGate__AdminToken", "key");
    let gateway = gateway.start().await;
    for (host, path) in [
        ("app.test", "/admin"),
        ("app.test", "/x/../ADMIN"),
        ("secret.test", "/"),
    ] {
        assert_eq!(get(&gateway, host, path).await.status, 404, "{host}{path}");
    }
    assert_eq!((upstream.seen().len(), hidden.seen().len()), (0, 0));
    let inside = gateway.get("/").header("host", "secret.test").bearer("key");
    assert_eq!(inside.send().await.text(), "secret");
}

#[tokio::test]
async fn of_two_claims_the_first_listed_wins_and_the_other_is_reported() {
    let (zebra, ant) = (
        Upstream::new(async || "zebra"),
        Upstream::new(async || "ant"),
    );
    let manifest = format!(
        "functions:
  zebra: {{ urls: [{}], annotations: {{ {HOSTS}: app.test }} }}
  ant: {{ urls: [{}], annotations: {{ {HOSTS}: 'APP.test, ant.test, ant.test' }} }}",
        zebra.url(),
        ant.url()
    );
    let gateway = Gateway::with([]).file("manifest.yaml", manifest);
    let gateway = gateway.setting("SlimGate__AdminToken", "key").start().await;
    assert_eq!(get(&gateway, "app.test", "/").await.text(), "zebra");
    assert_eq!(get(&gateway, "ant.test", "/").await.text(), "ant");
    let conflicts = async || gateway.metric("slimgate_host_conflicts", &[]).await;
    crate::support::eventually("it is counted", async || conflicts().await == 1.0).await;
    let mut validate = crate::support::slimgate(gateway.folder());
    let checked = run(validate.args(["local", "validate", "-f", "manifest.yaml"])).await;
    let expected = "claims app.test, which stays with zebra";
    assert!(checked.stderr.contains(expected), "{}", checked.stderr);
}

#[tokio::test]
async fn what_is_no_host_name_is_refused_with_the_cause() {
    for (hosts, cause) in [
        ("https://app.test", "no scheme, port or path"),
        ("app.test:8080", "no scheme, port or path"),
        ("*", "a list such as"),
        ("a.*.test", "a list such as"),
        ("10.0.0.1", "no address"),
        ("café.test", "xn--"),
    ] {
        let (_upstream, app) = named("app", hosts);
        let refused = run(Gateway::with([app]).command()).await;
        assert!(
            refused.stderr.contains(cause),
            "{hosts}: {}",
            refused.stderr
        );
    }
}
