//! What must hold whichever orchestrator runs the functions.
//!
//! Each orchestrator's test deploys [`functions`] with the program in `support::pod`, and hands its
//! gateway to [`check`]. Local processes are tested here, and the others beside their harness.

use std::collections::HashSet;
use std::env;

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::local::project::{IDLE, Project};
use crate::support::{Client, Signal, TOKEN, eventually, pod, wait_for};

/// Their names and annotations.
pub(crate) fn functions() -> [(&'static str, Value); 2] {
    let scale = json!({
        "ReplicaMax": 3,
        "ScrapeIntervalMilliseconds": 1000,
        "Triggers": [{ "Query": "sum(load)", "Threshold": 2 }],
        "Behavior": { "ScaleDown": { "StabilizationWindowSeconds": 0 } },
    });
    let api = json!({
        IDLE: "4",
        "SlimFaas/Scale": scale.to_string(),
        "prometheus.io/scrape": "true",
        "prometheus.io/port": "{port}",
    });
    // Its name starts with the other's, and they must share no replica.
    let private = json!({ IDLE: "1", "SlimFaas/DefaultVisibility": "Private" });
    [("api", api), ("api-admin", private)]
}

/// A gateway, as a caller sees it whose address earns no trust.
#[derive(Clone, Copy)]
pub(crate) struct Subject<'a> {
    pub(crate) gateway: Client,
    pub(crate) token: &'a str,
}

impl Subject<'_> {
    /// How many replicas are ready, and how many are asked for.
    pub(crate) async fn size(self, name: &str) -> Option<(u64, u64)> {
        let status = self.gateway.get(&format!("/status-function/{name}"));
        let status = status.bearer(self.token).try_send().await.ok()?;
        let status = Some(status).filter(|it| it.status == 200)?.json();
        (status["NumberReady"].as_u64()).zip(status["NumberRequested"].as_u64())
    }

    pub(crate) async fn until_size(self, name: &str, size: (u64, u64)) {
        let what = format!("{name} has (ready, requested) {size:?}");
        eventually(&what, async || self.size(name).await == Some(size)).await;
    }

    /// Calls `/function/{path}`, which must succeed.
    pub(crate) async fn call(self, path: &str) -> String {
        let reply = self.gateway.get(&format!("/function/{path}")).send().await;
        assert_eq!(reply.status, 200, "{reply:?}");
        reply.text().to_owned()
    }

    /// What a replica of the test function says of itself.
    pub(crate) async fn describe(self, name: &str) -> Value {
        serde_json::from_str(&self.call(&format!("{name}/")).await).unwrap()
    }

    /// Keeps calling until it has this size, and no call may fail.
    pub(crate) async fn call_until_size(self, path: &str, size: (u64, u64)) {
        let (name, _) = path.split_once('/').unwrap();
        let what = format!("{name} has (ready, requested) {size:?}");
        eventually(&what, async || {
            self.call(path).await;
            self.size(name).await == Some(size)
        })
        .await;
    }
}

/// `restart` stops every gateway node, and returns once they serve again at the same address.
pub(crate) async fn check(it: Subject<'_>, restart: impl AsyncFnOnce()) {
    it.until_size("api", (0, 0)).await;
    it.until_size("api-admin", (0, 0)).await;
    hides_what_is_private(it).await;
    wakes_once_for_a_burst(it).await;
    follows_a_scraped_metric(it).await;
    replaces_a_replica_that_dies(it).await;
    forgets_nothing(it, restart).await;
}

async fn hides_what_is_private(it: Subject<'_>) {
    let call = || it.gateway.get("/function/api-admin/");
    call().send().await.refusal(404);
    assert_eq!(it.size("api-admin").await, Some((0, 0)));
    assert_eq!(call().bearer(it.token).send().await.status, 200);
    assert_eq!(it.size("api").await, Some((0, 0)));
    it.until_size("api-admin", (0, 0)).await;
}

async fn wakes_once_for_a_burst(it: Subject<'_>) {
    let answers = join_all((0..20).map(|_| it.describe("api"))).await;
    let mut counts: Vec<_> = answers.iter().map(|it| it["calls"].as_u64()).collect();
    counts.sort_unstable();
    assert_eq!(counts, (1..=20).map(Some).collect::<Vec<_>>());
}

async fn follows_a_scraped_metric(it: Subject<'_>) {
    it.call("api/load/6").await;
    it.call_until_size("api/", (3, 3)).await;
    let mut replicas = HashSet::new();
    eventually("three replicas have answered", async || {
        replicas.insert(it.describe("api").await["pod"].to_string());
        replicas.len() == 3
    })
    .await;
    it.call_until_size("api/load/0", (1, 1)).await;
}

async fn replaces_a_replica_that_dies(it: Subject<'_>) {
    let fatal = it.gateway.post("/function/api/exit").send().await;
    fatal.refusal(503);
    let first = wait_for("a new replica answers", async || {
        let reply = it.gateway.get("/function/api/").send().await;
        (reply.status == 200).then(|| reply.json())
    });
    assert_eq!(first.await["calls"], 1);
}

async fn forgets_nothing(it: Subject<'_>, restart: impl AsyncFnOnce()) {
    let write = it.gateway.post("/data/sets?id=kept").bearer(it.token);
    assert_eq!(write.body("safe").send().await.status, 200);
    it.until_size("api", (0, 0)).await;
    restart().await;
    it.until_size("api", (0, 0)).await;
    let read = wait_for("the store answers", async || {
        let read = it.gateway.get("/data/sets/kept").bearer(it.token);
        read.try_send().await.ok().filter(|it| it.status != 503)
    });
    assert_eq!(read.await.text(), "safe");
    let queued = it.gateway.post("/async-function/api/later").send().await;
    assert_eq!(queued.status, 202, "{queued:?}");
    let result = format!("{}/result?wait=50", queued.header("location").unwrap());
    let result = it.gateway.get(&result).bearer(it.token).send().await;
    assert_eq!(result.json()["uri"], "/later");
}

#[tokio::test]
async fn holds_for_local_processes() {
    let mut project = Project::new();
    project.manifest["settings"]["SlimGate__AdminToken"] = TOKEN.into();
    for (name, annotations) in functions() {
        let keys = json!({
            "command": [env::current_exe().unwrap(), "--exact", "--nocapture", pod::TEST],
            "environment": { "AS_POD": 1, "PORTS": "{port}", "HOSTNAME": "{replica}" },
            "health": { "path": "/ready" },
            "annotations": annotations,
        });
        project = project.function(name, keys);
    }
    let mut up = project.up().await;
    let subject = Subject {
        gateway: Client::at(*up, "127.0.0.2"),
        token: TOKEN,
    };
    let restart = async || {
        up.process.signal(Signal::TERM);
        up.process.exit().await;
        up = project.up().await;
    };
    check(subject, restart).await;
}
