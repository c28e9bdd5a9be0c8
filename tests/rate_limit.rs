//! `SlimGate/RateLimit`.

use serde_json::json;

use crate::auth::Issuer;
use crate::support::{Call, Function, Gateway, Upstream, eventually};

/// Two calls, and then none for longer than a test lasts.
fn limited(name: &str, app: &Upstream, by: &str) -> Function {
    let limit = json!({ "PerSecond": 0.001, "Burst": 2, "By": by }).to_string();
    Function::new(name, app.url()).annotation("SlimGate/RateLimit", &limit)
}

async fn statuses<const N: usize>(calls: [Call; N]) -> Vec<u16> {
    let mut statuses = Vec::new();
    for call in calls {
        statuses.push(call.send().await.status);
    }
    statuses
}

#[tokio::test]
async fn calls_and_events_share_a_functions_limit_and_it_refills() {
    let (app, other) = (Upstream::echo(), Upstream::echo());
    let subscriber = |it: Function| it.annotation("SlimFaas/SubscribeEvents", "e");
    let quick = Function::new("quick", other.url());
    let gateway = Gateway::with([
        subscriber(limited("app", &app, "function")),
        subscriber(Function::new("free", app.url())),
        quick.annotation("SlimGate/RateLimit", r#"{"PerSecond":2,"Burst":1}"#),
    ]);
    let gateway = gateway.start().await;
    let call = |path| gateway.at("127.0.0.2").post(path);
    let passed = [gateway.get("/function/app"), call("/publish-event/e")];
    assert_eq!(statuses(passed).await, [200, 204]);
    for path in ["/function/app", "/async-function/app", "/publish-event/e"] {
        let reply = call(path).send().await;
        assert!(reply.refusal(429).contains("SlimGate/RateLimit"));
        let wait: u32 = reply.header("retry-after").unwrap().parse().unwrap();
        assert!((800..=1000).contains(&wait), "{wait}");
    }
    assert_eq!(app.seen().len(), 3);

    for status in [429, 200] {
        eventually("the limit is met, and then refills", async || {
            call("/function/quick").send().await.status == status
        })
        .await;
    }
}

#[tokio::test]
async fn wakes_and_refused_events_use_up_no_limit() {
    let app = Upstream::echo();
    let subscriber =
        |name| limited(name, &app, "function").annotation("SlimFaas/SubscribeEvents", "e");
    let gateway = Gateway::with(["full", "other"].map(subscriber))
        .start()
        .await;
    let five = |path| statuses([path; 5].map(|it| gateway.post(it)));
    assert_eq!(five("/wake-function/full").await, [204; 5]);
    assert_eq!(five("/function/full").await, [200, 200, 429, 429, 429]);
    assert_eq!(five("/wake-function/full").await, [429; 5]);
    assert_eq!(five("/publish-event/e").await, [429; 5]);
    assert_eq!(five("/function/other").await, [200, 200, 429, 429, 429]);
}

#[tokio::test]
async fn callers_are_told_apart_by_address_or_by_subject() {
    let (issuer, app) = (Issuer::new(), Upstream::echo());
    let rule = issuer.rule(json!({ "PublicPaths": ["/open"] }));
    let gateway = Gateway::with([
        limited("address", &app, "address"),
        limited("subject", &app, "Subject").annotation("SlimGate/Auth", &rule),
    ]);
    let gateway = gateway.setting("SlimGate__TrustedProxies", "127.0.0.1");
    let gateway = gateway.start().await;
    let from =
        |peer, told| (gateway.at(peer).get("/function/address")).header("x-forwarded-for", told);
    let untrusted = ["10.0.0.1", "10.0.0.2", "10.0.0.3"].map(|it| from("127.0.0.2", it));
    assert_eq!(statuses(untrusted).await, [200, 200, 429]);
    let proxied = [
        "2001:db8::1",
        "2001:db8::2",
        "2001:db8::f:0:0:3",
        "2001:db8:0:1::1",
        "10.0.0.1",
    ];
    let proxied = proxied.map(|it| from("127.0.0.1", it));
    assert_eq!(statuses(proxied).await, [200, 200, 429, 200, 200]);

    let call = |path| gateway.get(&format!("/function/subject{path}"));
    assert_eq!(statuses(["/"; 3].map(call)).await, [401; 3]);
    let tokens = ["ann", "ann", "ann", "bob"].map(|it| issuer.token(json!({ "sub": it })));
    let named = tokens.map(|it| call("/").bearer(&it));
    assert_eq!(statuses(named).await, [200, 200, 429, 200]);
    assert_eq!(statuses(["/open"; 3].map(call)).await, [200, 200, 429]);
}
