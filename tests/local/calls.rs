//! How async calls wake a function and keep it awake.

use super::project::Project;
use super::waking::{drowsy, outlast_idle_timeout};
use crate::calls::queue;

#[tokio::test]
async fn waiting_work_keeps_a_function_up_and_a_delayed_or_paused_call_does_not() {
    let project = Project::new()
        .function("api", drowsy())
        .function("clock", drowsy());
    let up = project.up().await;
    queue(
        up.post("/async-function/api/echo")
            .header("SlimGate-Delay", "3600"),
    )
    .await;
    up.post("/async-calls/api/pause").send().await;
    let held = queue(up.post("/async-function/api/hold")).await;
    outlast_idle_timeout(&up).await;
    assert_eq!(project.noted("api/started"), [0; 0]);

    up.post("/async-calls/api/resume").send().await;
    project.until_noted("api/call-began", 1).await;
    outlast_idle_timeout(&up).await;
    project.touch("api/release");
    assert_eq!(held.ended(&up).await, "succeeded 1 200");
    up.until_size("api", (0, 0)).await;

    let soon = queue(
        up.post("/async-function/api/echo")
            .header("SlimGate-Delay", "0.2"),
    )
    .await;
    assert_eq!(soon.ended(&up).await, "succeeded 1 200");
    assert_eq!(project.noted("api/started").len(), 2);
}
