//! Bearer tokens: every way into a function, the default rule, and issuers.

mod issuer;
mod keys;
mod ways;

use serde_json::{Value, json};

pub(crate) use self::issuer::Issuer;
use crate::support::{Call, Function, Gateway, Upstream, Worker, run};

const ADMIN_TOKEN: &str = "the-admin-token-of-this-test-0123456789";
const INSIDER: &str = "127.0.0.10";

fn guarded(name: &str, app: &Upstream, rule: &str) -> Function {
    Function::new(name, app.url()).annotation("SlimGate/Auth", rule)
}

async fn status(call: Call) -> u16 {
    call.send().await.status
}

/// `base`, with the keys of `more`.
fn merged(mut base: Value, more: Value) -> Value {
    let object = base.as_object_mut().unwrap();
    object.extend(more.as_object().unwrap().clone());
    base
}

#[tokio::test]
async fn refusals_follow_rfc_6750_and_never_reach_the_function_or_the_log() {
    let (issuer, app) = (Issuer::new(), Upstream::echo());
    let rule = issuer.rule(json!({ "Scopes": ["read"], "Claims": { "realm_access.roles": "a" } }));
    let gateway = Gateway::with([guarded("app", &app, &rule)]).start().await;
    let good = json!({ "scope": "write read", "realm_access": { "roles": ["b", "a"] } });
    let call = || gateway.get("/function/app/");

    for bare in [call(), call().header("authorization", "Basic YTpi")] {
        let reply = bare.send().await;
        reply.refusal(401);
        let challenge = reply.header("www-authenticate");
        assert_eq!(challenge, Some(r#"Bearer realm="slimgate", scope="read""#));
    }
    for (change, status, word) in [
        (json!({ "exp": issuer::now() - 1 }), 401, "expired"),
        (json!({ "exp": "tomorrow" }), 401, "not a signed"),
        (json!({ "nbf": issuer::now() + 600 }), 401, "not valid yet"),
        (json!({ "iss": "https://other.test" }), 401, "issuer"),
        (json!({ "aud": ["other"] }), 401, "audience"),
        (json!({ "scope": "reader" }), 403, "scope"),
        (json!({ "realm_access": { "roles": ["b"] } }), 403, "claim"),
    ] {
        let token = issuer.token(merged(good.clone(), change));
        let reply = call().bearer(&token).send().await;
        assert!(reply.refusal(status).contains(word), "{reply:?}");
        let error = match status {
            401 => r#"error="invalid_token""#,
            _ => r#"error="insufficient_scope""#,
        };
        assert!(reply.header("www-authenticate").unwrap().contains(error));
        let log = gateway.process.stdout() + &gateway.process.stderr();
        assert!(log.contains("refused") && token.split('.').all(|it| !log.contains(it)));
    }
    let token = issuer.token(good);
    let twice = call().bearer(&token).bearer("unverified").send().await;
    twice.refusal(400);
    assert!(app.seen().is_empty());

    let preflight = (gateway.call("OPTIONS", "/function/app/"))
        .header("origin", "https://shop.test")
        .header("access-control-request-method", "GET");
    assert_eq!(status(preflight).await, 204);
    assert_eq!(status(call().bearer(&token)).await, 200);
    assert_eq!(app.header("authorization"), Some(format!("Bearer {token}")));
}

#[tokio::test]
async fn claim_headers_come_from_the_token_alone() {
    let (issuer, app) = (Issuer::new(), Upstream::echo());
    let rule = issuer.rule(json!({
        "PublicPaths": ["/open"], "AllowInternal": true,
        "ClaimHeaders": { "sub": "X-User", "https://shop.test/team": "X-Team" },
    }));
    let gateway = Gateway::with([guarded("app", &app, &rule)]);
    let gateway = gateway.setting("SlimGate__InternalNetworks", INSIDER);
    let gateway = gateway.start().await;
    let token = issuer.token(json!({}));
    let team = issuer.token(json!({ "https://shop.test/team": "a\r\nX-Admin: 1" }));
    let (private, open) = ("/function/app/", "/function/app/open/a");
    for (call, expected) in [
        (gateway.get(private).bearer(&token), [Some("ann"), None]),
        (gateway.get(open).bearer(&token), [Some("ann"), None]),
        (gateway.get(open).bearer("stale"), [None, None]),
        (gateway.get(open), [None, None]),
        (gateway.at(INSIDER).get(private), [None, None]),
        (
            gateway.get(private).bearer(&team),
            [Some("ann"), Some(r#""a\r\nX-Admin: 1""#)],
        ),
    ] {
        let names = ["x-user", "x-user", "x_user", "x.user", "x-team"];
        let forged = names.iter().fold(call, |it, name| it.header(name, "root"));
        assert_eq!(status(forged.header("connection", "X-User")).await, 200);
        let seen = ["x-user", "x-team"].map(|name| app.header(name));
        assert_eq!(seen, expected.map(|it| it.map(String::from)));
        assert!(app.last().headers.values().all(|value| value != "root"));
    }
    gateway.get(private).send().await.refusal(401);
}

#[tokio::test]
async fn the_default_covers_every_function_that_makes_no_choice() {
    let (issuer, app) = (Issuer::new(), Upstream::echo());
    let private = Function::new("private", app.url());
    let functions = [
        Function::new("forgotten", app.url()),
        private.annotation("SlimFaas/DefaultVisibility", "Private"),
        guarded("open", &app, "None"),
        guarded("own", &app, &issuer.rule(json!({ "Audience": "own" }))),
    ];
    let rule = json!({
        "issuer": issuer.name, "Audience": ["shop", "b"], "Scopes": [], "AllowInternal": false,
        "Claims": { "https://shop.test/Paid": true },
    });
    let gateway = Gateway::with(functions)
        .file(
            "appsettings.json",
            json!({ "SlimGate": { "Auth": rule } }).to_string(),
        )
        .setting("SlimGate__AdminToken", ADMIN_TOKEN)
        .setting("SlimGate__InternalNetworks", INSIDER);
    let gateway = gateway.start().await;
    let usual = issuer.token(json!({ "https://shop.test/Paid": true }));
    let own = issuer.token(json!({ "aud": "own" }));
    for (name, expected) in [
        ("forgotten", [401, 200, 401, 401, 401]),
        ("private", [404, 404, 404, 401, 401]),
        ("open", [200; 5]),
        ("own", [401, 401, 200, 401, 401]),
    ] {
        let path = format!("/function/{name}");
        let found = [
            status(gateway.get(&path)).await,
            status(gateway.get(&path).bearer(&usual)).await,
            status(gateway.get(&path).bearer(&own)).await,
            status(gateway.get(&path).bearer(ADMIN_TOKEN)).await,
            status(gateway.at(INSIDER).get(&path)).await,
        ];
        assert_eq!(found, expected, "{name}");
    }
}

#[tokio::test]
async fn a_workers_function_is_under_the_default() {
    let (issuer, port) = (Issuer::new(), crate::support::Ports::reserve());
    let gateway = Gateway::with([])
        .setting("SlimGate__Auth", issuer.rule(json!({})))
        .setting("SlimGate__InternalNetworks", "127.0.0.1")
        .setting("SlimGate__Port", port.first.to_string())
        .setting("SlimFaas__WebSocketPort", port.first.to_string());
    let gateway = gateway.start().await;
    let _worker = Worker::registered(*gateway, "w", json!({})).await.echo();
    gateway.get("/function/w").send().await.refusal(401);
    let call = gateway.get("/function/w").bearer(&issuer.token(json!({})));
    assert_eq!(status(call).await, 200);
}

#[tokio::test]
async fn a_token_can_make_its_caller_internal_or_admin_and_is_then_kept_from_functions() {
    let (issuer, app) = (Issuer::new(), Upstream::echo());
    let private = |it: Function| it.annotation("SlimFaas/DefaultVisibility", "Private");
    let functions = [
        private(Function::new("plain", app.url())),
        private(guarded("same", &app, &issuer.rule(json!({})))),
    ];
    let claims = |claims| issuer.rule(json!({ "Claims": claims }));
    let internal = claims(json!({ "kubernetes.io.namespace": { "AnyOf": ["a", "b"] } }));
    let gateway = Gateway::with(functions)
        .setting("SlimGate__InternalAuth", internal)
        .setting("SlimGate__AdminAuth", claims(json!({ "groups": "ops" })));
    let gateway = gateway.start().await;
    let pod = |namespace| issuer.token(json!({ "kubernetes.io": { "namespace": namespace } }));
    let (inside, admin) = (pod("b"), issuer.token(json!({ "groups": ["ops"] })));
    for (token, expected) in [
        (&pod("c"), [404, 404, 404]),
        (&inside, [200, 403, 200]),
        (&admin, [200, 200, 200]),
    ] {
        let get = async |path| status(gateway.get(path).bearer(token)).await;
        let data = get("/data/sets").await;
        let found = [
            data,
            get("/cluster/backup").await,
            get("/function/plain").await,
        ];
        assert_eq!(found, expected);
    }
    assert!(
        app.seen()
            .iter()
            .all(|it| !it.headers.contains_key("authorization"))
    );

    // The function's own rule decides which token it gets.
    let user = issuer.token(json!({}));
    for (call, passed_on) in [
        (gateway.get("/function/same").bearer(&inside), &inside),
        (
            gateway.get("/function/same").bearer(&inside).bearer(&user),
            &user,
        ),
    ] {
        assert_eq!(status(call).await, 200);
        assert_eq!(
            app.header("authorization"),
            Some(format!("Bearer {passed_on}"))
        );
    }
}

#[tokio::test]
async fn a_bad_rule_stops_the_gateway_and_names_its_fault() {
    let app = Upstream::echo();
    let good = r#"{"Issuer":"https://id.test","Audience":"a"}"#;
    let with = |name, value| Gateway::with([]).setting(name, value);
    for (mut setup, expected) in [
        (Gateway::with([guarded("app", &app, "")]), "SlimGate/Auth"),
        (
            with("SlimGate__Auth", r#"{"Issuer":"https://id.test"}"#),
            "Audience",
        ),
        (with("SlimGate__Auth__Isuer", "https://id.test"), "isuer"),
        (
            with("SlimGate__Auth", good).setting("SlimGate__Auth__Scopes", "a"),
            "one value",
        ),
    ] {
        let finished = run(setup.command()).await;
        assert_ne!(finished.code, Some(0));
        let said = finished.stderr.to_lowercase();
        assert!(said.contains(&expected.to_lowercase()), "{said}");
    }
}
