//! `SlimGate/WaitingPage`: what a browser gets while a function starts.

use serde_json::json;

use super::browser::Browser;
use super::project::{Project, Running};
use crate::support::Call;

async fn start() -> (Project, Running) {
    let annotations = json!({ "SlimGate/WaitingPage": true, "SlimGate/Hosts": "foreign.test" });
    let gated = json!({ "GATED": 1 });
    let keys = json!({ "environment": gated, "annotations": annotations });
    let project = Project::new().function("app", keys);
    let up = project.up().await;
    (project, up)
}

fn navigate(call: Call) -> Call {
    call.header("accept", "text/html,*/*;q=0.8")
}

#[tokio::test]
async fn a_navigation_gets_the_page_at_once_and_every_other_call_waits() {
    let (project, up) = start().await;
    let page = navigate(up.get("/function/app/echo")).send().await;
    assert_eq!(page.status, 503);
    assert_eq!(page.headers["content-type"], "text/html; charset=utf-8");
    assert_eq!(page.headers["cache-control"], "no-store");
    project.until_noted("app/started", 1).await;

    let asking = up.call("OPTIONS", "/function/app/echo");
    let calls = [
        asking.header("slimgate-wait", "ready"),
        up.get("/function/app/"),
        navigate(up.post("/function/app/")),
        navigate(up.get("/function/app/")).header("sec-fetch-mode", "cors"),
    ];
    let calls = calls.map(|call| tokio::spawn(call.send()));
    let waiting = async || up.metric("slimgate_function_waiting_calls", &[]).await;
    crate::support::eventually("all wait", async || waiting().await == 4.0).await;
    project.touch("app/gate");
    for (call, status) in calls.into_iter().zip([204, 200, 200, 200]) {
        assert_eq!(call.await.unwrap().status, status);
    }
    assert_eq!(project.noted("app/echoed"), [0; 0]);
    assert_eq!(navigate(up.get("/function/app/")).send().await.status, 200);
}

#[tokio::test]
#[ignore = "needs chromium"]
async fn a_browser_shows_the_page_and_then_loads_the_address_once() {
    let (project, up) = start().await;
    let _browser = Browser::open(&format!("http://foreign.test:{}/echo", up.address.port()));
    let asking = [("method", "OPTIONS")];
    let open = async || up.metric("http_requests_in_progress", &asking).await;
    crate::support::eventually("the page asks", async || open().await == 1.0).await;
    project.touch("app/gate");
    assert_eq!(project.until_noted("app/echoed", 1).await.len(), 1);
}
