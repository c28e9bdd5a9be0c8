//! What must hold whichever orchestrator runs the jobs.
//!
//! Each orchestrator's test deploys [`jobs`] with the program in `support::job`, and [`function`]
//! with that in `support::pod`. It then hands its gateway to [`check`].

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::contract::Subject;
use crate::local::project::IDLE;
use crate::support::{Call, eventually, wait_for, within};

/// A definition, in no orchestrator's own form.
pub(crate) struct Job {
    pub(crate) name: &'static str,
    pub(crate) is_public: bool,
    pub(crate) parallel: u32,
    pub(crate) depends_on: Option<&'static str>,
    pub(crate) backoff_limit: u32,
    pub(crate) ttl_seconds: u32,
}

/// Each needs its [`environment`].
pub(crate) fn jobs() -> [Job; 5] {
    let job = |name| Job {
        name,
        is_public: false,
        parallel: 2,
        depends_on: None,
        backoff_limit: 0,
        ttl_seconds: 600,
    };
    let (mut open, mut flaky, mut needy) = (job("open"), job("flaky"), job("needy"));
    open.is_public = true;
    (flaky.backoff_limit, flaky.ttl_seconds) = (1, 1);
    needy.depends_on = Some("backend");
    // Its name starts with another's, and they must share no run.
    [open, job("open-pair"), flaky, needy, job("lasting")]
}

/// `gateway` is the host and port at which a run reaches the gateway.
pub(crate) fn environment(gateway: &str) -> [(&'static str, &str); 3] {
    [("AS_JOB", "1"), ("GATEWAY", gateway), ("WORD", "declared")]
}

/// The name and annotations of the function that a job depends on.
pub(crate) fn function() -> (&'static str, Value) {
    let annotations = json!({ IDLE: "1", "SlimFaas/DefaultVisibility": "Private" });
    ("backend", annotations)
}

impl Job {
    /// For a CronJob or a manifest.
    pub(crate) fn annotations(&self) -> Value {
        let mut annotations = json!({
            "SlimFaas/Job": "true",
            "SlimFaas/DefaultVisibility": if self.is_public { "Public" } else { "Private" },
            "SlimFaas/NumberParallelJob": self.parallel.to_string(),
        });
        if let Some(function) = self.depends_on {
            annotations["SlimFaas/DependsOn"] = function.into();
        }
        annotations
    }
}

/// The routes of one definition, for an admin.
#[derive(Clone, Copy)]
pub(crate) struct Runs<'a>(pub(crate) Subject<'a>, pub(crate) &'a str);

impl Runs<'_> {
    /// A request that is an outsider's until it is given a token.
    pub(crate) fn request(self, body: &Value) -> Call {
        let call = self.0.gateway.post(&format!("/job/{}", self.1));
        (call.header("content-type", "application/json")).body(body.to_string())
    }

    /// Queues a run, and gives its id.
    pub(crate) async fn start(self, steps: &[&str]) -> String {
        accepted(self.request(&json!({ "Args": steps })).bearer(self.0.token)).await
    }

    pub(crate) fn call(self, method: &str, rest: &str) -> Call {
        let path = format!("/job/{}{rest}", self.1);
        self.0.gateway.call(method, &path).bearer(self.0.token)
    }

    pub(crate) async fn list(self) -> Vec<Value> {
        let reply = self.call("GET", "").send().await;
        assert_eq!(reply.status, 200, "{reply:?}");
        serde_json::from_slice(&reply.body).unwrap()
    }

    /// Waits for a status, and fails if the run ends with another.
    pub(crate) async fn until(self, id: &str, status: &str) -> Value {
        let what = format!("run {id} of {} is {status}", self.1);
        wait_for(&what, async || {
            let reply = self.call("GET", &format!("/{id}")).try_send().await.ok()?;
            let run = Some(reply).filter(|it| it.status == 200)?.json();
            let has_ended = run["Status"] == "Succeeded" || run["Status"] == "Failed";
            assert!(!has_ended || run["Status"] == status, "{what}: {run}");
            (run["Status"] == status).then_some(run)
        })
        .await
    }

    /// All that a run prints, to its end.
    pub(crate) async fn logs(self, id: &str) -> String {
        let reply = self.call("GET", &format!("/{id}/logs")).send().await;
        assert_eq!(reply.status, 200, "{reply:?}");
        reply.text().to_owned()
    }

    /// Lets the runs go on that await `key`.
    pub(crate) async fn release(self, key: &str) {
        eventually("the store takes a write", async || {
            let write = self.0.gateway.post(&format!("/data/sets?id={key}"));
            let reply = write.bearer(self.0.token).body("go").try_send().await;
            reply.is_ok_and(|it| it.status == 200)
        })
        .await;
    }

    /// How often runs have counted `key`.
    async fn count(self, key: &str) -> u32 {
        let read = self.0.gateway.get(&format!("/data/sets/{key}"));
        let reply = read.bearer(self.0.token).send().await;
        reply.text().parse().unwrap_or(0)
    }
}

/// Sends a request for a run, and gives the run's id.
pub(crate) async fn accepted(call: Call) -> String {
    let reply = call.send().await;
    assert_eq!(reply.status, 202, "{reply:?}");
    reply.json()["Id"].as_str().unwrap().to_owned()
}

/// `restart` stops every gateway node but no run, and returns once they serve at the same address.
pub(crate) async fn check(it: Subject<'_>, restart: impl AsyncFnOnce()) {
    eventually("the definitions are known", async || {
        let status = it.gateway.get("/jobs/status").bearer(it.token).send().await;
        let is_listed = |job: &Job| status.text().contains(&format!("\"{}\"", job.name));
        jobs().iter().all(is_listed)
    })
    .await;
    let open = Runs(it, "open");
    let in_turn = async {
        takes_an_outsiders_words_as_text(open).await;
        streams_its_logs_until_it_is_cancelled(open).await;
        keeps_its_dependency_ready(Runs(it, "needy")).await;
    };
    tokio::join!(
        in_turn,
        frees_a_slot_as_soon_as_a_run_ends(Runs(it, "open-pair")),
        tries_again_and_is_remembered_after_its_ttl(Runs(it, "flaky")),
    );
    assert_eq!(open.list().await.len(), 1);
    outlasts_the_gateway(Runs(it, "lasting"), restart).await;
}

async fn takes_an_outsiders_words_as_text(runs: Runs<'_>) {
    let set = |name: &str| json!({ "Environments": [{ "Name": name, "Value": "x" }] });
    let secret = json!({ "Name": "WORD", "SecretRef": { "Name": "any", "Key": "any" } });
    for body in [
        json!({ "Image": "localhost/other:1" }),
        json!({ "Environments": [secret] }),
        set("LD_PRELOAD"),
    ] {
        runs.request(&body).send().await.refusal(400);
    }
    let private = Runs(runs.0, "lasting").request(&json!({}));
    private.send().await.refusal(400);
    assert!(runs.list().await.is_empty());

    let text = "$(GATEWAY) $$(GATEWAY) $$ $GATEWAY `id`; \"a  b\" * é";
    let body = json!({
        "args": [format!("say={text}"), "env=WORD"],
        "environments": [{ "name": "WORD", "value": text }],
    });
    let send = || accepted(runs.request(&body).header("idempotency-key", "once"));
    let id = send().await;
    let run = runs.until(&id, "Succeeded").await;
    assert_eq!((&run["ExitCode"], &run["Tries"]), (&json!(0), &json!(1)));
    let times = ["InQueueTimestamp", "StartTimestamp", "EndTimestamp"];
    let times = times.map(|key| run[key].as_i64().unwrap());
    assert!(times[0] > 0 && times.is_sorted(), "{run}");
    let logs = runs.logs(&id).await;
    let expected = format!("said {text}\nWORD is {text}\n");
    assert!(logs.contains(&expected), "{logs}");
    assert_eq!(send().await, id);

    let outsiders = runs.0.gateway.get(&format!("/job/open/{id}/logs"));
    outsiders.send().await.refusal(404);
    let anothers = Runs(runs.0, "open-pair").call("DELETE", &format!("/{id}"));
    anothers.send().await.refusal(404);
}

async fn streams_its_logs_until_it_is_cancelled(runs: Runs<'_>) {
    let id = runs.start(&["env=WORD", "await=never"]).await;
    runs.until(&id, "Running").await;
    let mut logs = runs.call("GET", &format!("/{id}/logs")).open().await;
    assert_eq!(logs.status, 200);
    let mut seen = Vec::new();
    while !String::from_utf8_lossy(&seen).contains("WORD is declared") {
        seen.extend(logs.piece().await.unwrap());
    }
    let cancelled = runs.call("DELETE", &format!("/{id}")).send().await;
    assert_eq!(cancelled.status, 200, "{cancelled:?}");
    // Only the end of its process ends them, neatly or not.
    drop(within("the logs end", logs.try_finish()).await);
    eventually("the run is no longer listed", async || {
        runs.list().await.iter().all(|it| it["Id"] != id)
    })
    .await;
}

async fn keeps_its_dependency_ready(runs: Runs<'_>) {
    runs.0.until_size("backend", (0, 0)).await;
    let steps = ["get=/status-function/backend", "get=/function/backend/a"];
    let id = runs.start(&[&["await=awake"], &steps[..]].concat()).await;
    runs.until(&id, "Running").await;
    assert_eq!(runs.0.size("backend").await, Some((1, 1)));
    runs.release("awake").await;
    runs.until(&id, "Succeeded").await;
    let logs = runs.logs(&id).await;
    assert_eq!(logs.matches("got 200").count(), 2, "{logs}");
    assert!(logs.contains("\"NumberReady\":1"), "{logs}");
    // The run is kept for ten minutes more.
    runs.0.until_size("backend", (0, 0)).await;
}

async fn frees_a_slot_as_soon_as_a_run_ends(runs: Runs<'_>) {
    let mut ids = Vec::new();
    for gate in ["first", "rest", "rest", "rest", "rest"] {
        let wait = format!("await={gate}");
        ids.push(runs.start(&["count=pair", &wait, "exit=3"]).await);
    }
    let queue = async || -> Vec<String> {
        let mut list = runs.list().await;
        list.retain(|it| it["Status"] == "Queued");
        let places = list.iter().map(|it| it["PositionInQueue"].as_u64());
        assert!(places.eq((0..list.len() as u64).map(Some)), "{list:?}");
        let ids = list.iter().map(|it| it["Id"].as_str().unwrap().into());
        ids.collect()
    };
    join_all(ids[..2].iter().map(|id| runs.until(id, "Running"))).await;
    assert_eq!(queue().await, ids[2..]);

    runs.release("first").await;
    let failed = runs.until(&ids[0], "Failed").await;
    assert_eq!(failed["ExitCode"], 3, "{failed}");
    assert!(failed["Error"].is_string(), "{failed}");
    runs.until(&ids[2], "Running").await;
    assert_eq!(queue().await, ids[3..]);

    let dequeued = runs.call("DELETE", &format!("/{}", ids[3])).send().await;
    assert_eq!(dequeued.status, 200, "{dequeued:?}");
    assert_eq!(queue().await, ids[4..]);
    runs.release("rest").await;
    join_all([1, 2, 4].map(|at| runs.until(&ids[at], "Failed"))).await;
    assert_eq!(runs.count("pair").await, 4);
}

async fn tries_again_and_is_remembered_after_its_ttl(runs: Runs<'_>) {
    let mends = runs.start(&["fail-once=mends"]).await;
    let fails = runs.start(&["count=fails", "exit=7"]).await;
    // Neither may show as failed while it has a try left.
    let outcomes = async || {
        let ends = tokio::join!(
            runs.until(&mends, "Succeeded"),
            runs.until(&fails, "Failed")
        );
        <[Value; 2]>::from(ends).map(|it| json!([it["ExitCode"], it["Tries"]]))
    };
    assert_eq!(outcomes().await, [json!([0, 2]), json!([7, 2])]);
    eventually("both are removed", async || runs.list().await.is_empty()).await;
    assert_eq!(outcomes().await, [json!([0, 2]), json!([7, 2])]);
    assert_eq!(
        (runs.count("mends").await, runs.count("fails").await),
        (2, 2)
    );
}

async fn outlasts_the_gateway(runs: Runs<'_>, restart: impl AsyncFnOnce()) {
    let mut ids = Vec::new();
    for _ in 0..3 {
        ids.push(runs.start(&["count=begun", "await=back"]).await);
    }
    eventually("two have begun", async || runs.count("begun").await == 2).await;
    restart().await;
    runs.release("back").await;
    for id in &ids {
        assert_eq!(runs.until(id, "Succeeded").await["Tries"], 1);
    }
    assert_eq!(runs.count("begun").await, 3);
}
