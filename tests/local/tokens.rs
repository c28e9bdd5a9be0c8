//! What is refused for its token or its pace wakes nothing.

use serde_json::{Value, json};

use super::project::Project;
use crate::auth::Issuer;
use crate::real_clients::python;
use crate::support::run;

#[tokio::test]
async fn only_an_admitted_caller_wakes_a_function() {
    let issuer = Issuer::new();
    let guarded = json!({
        "SlimGate/Auth": issuer.rule(json!({ "Scopes": "wake" })),
        "SlimFaas/SubscribeEvents": "e", "SlimGate/WakeOnEvent": true,
    });
    let limited = json!({
        "SlimGate/RateLimit": r#"{"PerSecond":0.001}"#, "SlimGate/ProbePaths": "/probe",
    });
    let project = Project::new()
        .function("guarded", json!({ "annotations": guarded }))
        .function("limited", json!({ "annotations": limited }))
        .function("open", json!({}));
    let up = project.up().await;
    let weak = issuer.token(json!({}));
    for path in [
        "/function/guarded/",
        "/async-function/guarded/",
        "/publish-event/e",
        "/wake-function/guarded",
    ] {
        up.post(path).send().await.refusal(401);
        up.post(path).bearer(&weak).send().await.refusal(403);
    }
    // A probe uses up the limit and wakes nothing.
    assert_eq!(up.get("/function/limited/probe").send().await.status, 200);
    for path in [
        "/function/limited/",
        "/async-function/limited/",
        "/wake-function/limited",
    ] {
        up.post(path).send().await.refusal(429);
    }

    assert_eq!(up.post("/wake-functions").send().await.status, 204);
    up.until_size("open", (1, 1)).await;
    assert_eq!(up.size("limited").await, (0, 0));
    assert_eq!(up.size("guarded").await, (0, 0));

    let token = issuer.token(json!({ "scope": "wake" }));
    let woken = up
        .post("/wake-function/guarded")
        .bearer(&token)
        .send()
        .await;
    assert_eq!(woken.status, 204);
    up.until_size("guarded", (1, 1)).await;
}

#[tokio::test]
#[ignore = "needs python3 with PyJWT and cryptography"]
async fn good_tokens_of_pyjwt_pass_and_bad_ones_leave_the_function_asleep() {
    let issuer = Issuer::new();
    let made = run(python("make_tokens.py").args([&issuer.name, "shop"])).await;
    assert_eq!(made.code, Some(0), "{}", made.stderr);
    let made: Value = serde_json::from_str(&made.stdout).unwrap();
    issuer.state().published = made["keys"].as_array().unwrap().clone();
    let annotations = json!({ "SlimGate/Auth": issuer.rule(json!({})) });
    let project = Project::new().function("app", json!({ "annotations": annotations }));
    let up = project.up().await;

    for (kind, expected, size) in [("bad", 401, (0, 0)), ("good", 200, (1, 1))] {
        for (name, token) in made[kind].as_object().unwrap() {
            let call = up.get("/function/app/").bearer(token.as_str().unwrap());
            let reply = call.send().await;
            assert_eq!(reply.status, expected, "{name}: {reply:?}");
        }
        assert_eq!(up.size("app").await, size);
    }
}
