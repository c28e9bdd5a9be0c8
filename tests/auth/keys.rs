//! Getting an issuer's keys: TLS, outages and rotation.

use std::cell::Cell;

use futures_util::future::join_all;
use serde_json::json;

use super::{Issuer, guarded, status};
use crate::support::{Function, Gateway, Upstream, eventually};
use crate::tls::Authority;

#[tokio::test]
async fn a_rotation_under_load_fails_no_valid_call() {
    let (issuer, app) = (Issuer::new(), Upstream::echo());
    let gateway = Gateway::with([guarded("app", &app, &issuer.rule(json!({})))]);
    let gateway = gateway.start().await;
    let (first, rotations, answered) = (issuer.token(json!({})), Cell::new(0), Cell::new(0));
    let caller = async || {
        let mut connection = gateway.connect().await;
        while rotations.get() < 3 {
            for token in [&issuer.token(json!({})), &first] {
                let reply = connection
                    .send(gateway.get("/function/app").bearer(token))
                    .await;
                assert_eq!(reply.status, 200, "{reply:?}");
            }
            answered.set(answered.get() + 1);
            if answered.get() % 40 == 0 {
                issuer.rotate();
                rotations.set(rotations.get() + 1);
            }
        }
    };
    join_all((0..8).map(|_| caller())).await;
    let fetches = issuer.server.targets().into_iter();
    assert!(fetches.filter(|it| it.ends_with("/keys")).count() <= 4);

    // The fetch that brings a new key also ends the cached tokens of one that was withdrawn.
    issuer.state().published.clear();
    issuer.rotate();
    let call = |token: &str| gateway.get("/function/app").bearer(token);
    assert_eq!(status(call(&issuer.token(json!({})))).await, 200);
    call(&first).send().await.refusal(401);
}

#[tokio::test]
async fn an_outage_gives_503_only_before_the_first_keys() {
    let (issuer, app) = (Issuer::new(), Upstream::echo());
    let gateway = Gateway::with([guarded("app", &app, &issuer.rule(json!({})))]);
    let gateway = gateway.start().await;
    let call = || {
        gateway
            .get("/function/app")
            .bearer(&issuer.token(json!({})))
    };
    issuer.state().is_down = true;
    let reply = call().send().await;
    reply.refusal(503);
    assert_eq!(reply.header("retry-after"), Some("1"));
    gateway.get("/function/app").send().await.refusal(401);
    assert!(app.seen().is_empty());

    issuer.state().is_down = false;
    assert_eq!(status(call()).await, 200);
    issuer.state().is_down = true;
    let unseen = issuer.token(json!({ "sub": "bob" }));
    issuer.rotate();
    call().send().await.refusal(401);
    assert_eq!(
        status(gateway.get("/function/app").bearer(&unseen)).await,
        200
    );
}

#[tokio::test]
async fn keys_come_over_verified_tls() {
    let (authority, app) = (Authority::new(), Upstream::echo());
    let issuer = || Issuer::with(Some(authority.acceptor("127.0.0.1")));
    let (cluster, downgraded, renamed, plain) = (issuer(), issuer(), issuer(), Issuer::new());
    downgraded.state().discovery["jwks_uri"] = format!("{}keys", plain.name).into();
    renamed.state().discovery["issuer"] = "https://other.test".into();
    let trusting = |issuer: &Issuer| issuer.rule(json!({ "CaFile": "ca.pem" }));
    let functions = [
        Function::new("default", app.url()),
        guarded("untrusted", &app, &cluster.rule(json!({}))),
        guarded("downgraded", &app, &trusting(&downgraded)),
        guarded("renamed", &app, &trusting(&renamed)),
    ];
    let rule = cluster.rule(json!({ "CaFile": "ca.pem", "TokenFile": "token" }));
    let gateway = Gateway::with(functions)
        .file("ca.pem", authority.0.pem())
        .file("token", "of-the-gateway\n")
        .setting("SlimFaas__AllowUnsecureSsl", "true")
        .setting("SlimGate__Auth", rule);
    let gateway = gateway.start().await;
    let token = cluster.token(json!({}));
    assert_eq!(
        status(gateway.get("/function/default").bearer(&token)).await,
        200
    );
    let shown = cluster.server.header("authorization");
    assert_eq!(shown.as_deref(), Some("Bearer of-the-gateway"));

    // The first of these was verified a moment ago, but with keys that this rule cannot get.
    for (name, token, cause) in [
        ("untrusted", token, "invalid peer certificate"),
        ("downgraded", downgraded.token(json!({})), "is not https"),
        (
            "renamed",
            renamed.token(json!({})),
            "names the issuer https://other.test",
        ),
    ] {
        let call = gateway.get(&format!("/function/{name}")).bearer(&token);
        call.send().await.refusal(503);
        let log = || gateway.process.stdout() + &gateway.process.stderr();
        eventually(cause, async || log().contains(cause)).await;
    }
    assert!(plain.server.seen().is_empty());
}
