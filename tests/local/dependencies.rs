//! `SlimFaas/DependsOn` among functions, and waking with any call.

use serde_json::{Value, json};

use super::project::{DEPENDS_ON, IDLE, Project};
use super::waking::{drowsy, outlast_idle_timeout};

fn gated(depends_on: &str) -> Value {
    json!({ "annotations": { DEPENDS_ON: depends_on, IDLE: 1 }, "environment": { "GATED": 1 } })
}

#[tokio::test]
async fn dependencies_start_first_and_side_by_side_and_stay_while_they_are_needed() {
    let project = Project::new()
        .function("top", gated(r#"["left", "right"]"#))
        .function("left", gated("base"))
        .function("right", gated("base"))
        .function("base", gated(""))
        .function("clock", drowsy());
    let all = ["base", "left", "right", "top"];
    let starts = || all.map(|name| project.noted(&format!("{name}/started")).len());
    let up = project.up().await;
    let call = tokio::spawn(up.get("/function/top/hold").open());

    project.until_noted("base/started", 1).await;
    assert_eq!(up.size("left").await, (0, 0));
    project.touch("base/gate");
    project.until_noted("left/started", 1).await;
    project.until_noted("right/started", 1).await;
    project.touch("left/gate");
    up.until_size("left", (1, 1)).await;
    assert_eq!(up.size("top").await, (0, 0));
    project.touch("right/gate");
    project.touch("top/gate");

    let held = call.await.unwrap();
    outlast_idle_timeout(&up).await;
    assert_eq!(up.size("base").await, (1, 1));
    project.touch("top/release");
    assert_eq!(held.finish().await.text(), "firstlast");
    for name in all {
        up.until_size(name, (0, 0)).await;
    }
    assert_eq!(starts(), [1; 4]);
}

#[tokio::test]
async fn a_call_to_a_running_function_wakes_its_dependency_and_those_that_follow_any_call() {
    let api = json!({ "SlimFaas/ReplicasMin": 1, DEPENDS_ON: "store" });
    let eager = json!({ "SlimFaas/ReplicasStartAsSoonAsOneFunctionRetrieveARequest": true });
    let project = Project::new()
        .function("api", json!({ "annotations": api }))
        .function("eager", json!({ "annotations": eager }))
        .function("store", json!({}))
        .function("other", json!({}));
    let up = project.up().await;
    up.until_size("api", (1, 1)).await;
    for name in ["store", "eager"] {
        assert_eq!(up.size(name).await, (0, 0));
    }
    up.describe("api").await;
    for name in ["store", "eager"] {
        up.until_size(name, (1, 1)).await;
    }
    assert_eq!(up.size("other").await, (0, 0));
}

#[tokio::test]
async fn a_crash_at_start_fails_the_calls_that_wait_for_it_and_shows_its_last_output() {
    // These calls would otherwise outwait the test.
    let project = Project::new()
        .function("broken", json!({ "environment": { "EXIT": 3 } }))
        .function("api", json!({ "annotations": { DEPENDS_ON: "broken" } }));
    let mut up = project.up().await;
    let call = |name| up.get(&format!("/function/{name}/")).send();
    let (direct, dependent) = tokio::join!(call("broken"), call("api"));
    for reply in [direct, dependent] {
        reply.refusal(503);
        assert!(reply.text().contains("is failing to start"), "{reply:?}");
    }
    assert_eq!(project.noted("api/started"), [0; 0]);

    let ending = "[function/broken/0] ProcessExited: exit status: 3; next try in";
    up.process.line(&format!("{ending} 2 s")).await;
    let console = up.process.stdout();
    let place = |line: &str| console.find(line).unwrap();
    assert!(place("[function/broken/0] last words\n") < place(ending));

    project.touch("broken/mended");
    up.until_size("broken", (1, 1)).await;
    up.describe("api").await;
}
