//! Async calls in a cluster, and the stream of them that the tests of faults and power cuts add.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::harness::Cluster;
use crate::calls::{App, Queued, queue};
use crate::support::{Client, Function, Gateway, Signal, eventually};

/// Queues calls at every node, and remembers each 202.
pub(super) struct Traffic {
    app: App,
    accepted: Arc<Mutex<Vec<Queued>>>,
    callers: JoinSet<()>,
}

impl Traffic {
    pub(super) fn new() -> Self {
        Self {
            app: App::new(),
            accepted: Arc::default(),
            callers: JoinSet::new(),
        }
    }

    /// The function that the nodes must have.
    pub(super) fn function(&self) -> Function {
        let function = self.app.function("app", 2, &[0, 0]);
        let function = function.annotation("SlimFaas/NumberParallelRequest", "200");
        function.annotation("SlimFaas/NumberParallelRequestPerPod", "200")
    }

    pub(super) fn start(&mut self, clients: Vec<Client>) {
        for client in clients {
            let accepted = self.accepted.clone();
            self.callers.spawn(async move {
                for path in ["/", "/status/500,200", "/"].into_iter().cycle() {
                    let call = client
                        .post(&format!("/async-function/app{path}"))
                        .try_send();
                    if let Ok(Ok(reply)) = timeout(Duration::from_secs(10), call).await
                        && reply.status == 202
                    {
                        accepted.lock().unwrap().push(Queued::of(&reply));
                    }
                    // Paces the calls, so that a long run stays small.
                    sleep(Duration::from_millis(50)).await;
                }
            });
        }
    }

    pub(super) async fn until_more(&self, calls: usize) {
        let count = || self.accepted.lock().unwrap().len();
        let goal = count() + calls;
        eventually("more calls are accepted", async || count() >= goal).await;
    }

    pub(super) async fn stop(&mut self) {
        self.callers.shutdown().await;
    }

    /// Checks that every 202 has been delivered or is a dead letter, and that no try came twice.
    pub(super) async fn assert_kept(&mut self, client: &Client) {
        self.stop().await;
        let accepted = std::mem::take(&mut *self.accepted.lock().unwrap());
        assert!(!accepted.is_empty());
        let mut endings = Vec::new();
        for call in &accepted {
            endings.push(call.ended(client).await);
        }
        let mut tries = HashMap::<_, Vec<_>>::new();
        for head in self.app.upstream.seen() {
            let [id, number] = ["slimfaas-element-id", "slimfaas-try-number"]
                .map(|name| head.headers[name].to_str().unwrap().to_owned());
            let earlier = tries.entry(id.clone()).or_default();
            assert!(
                !earlier.contains(&number),
                "try {number} of {id} came twice"
            );
            earlier.push(number);
        }
        let mut dead = 0;
        for (call, ending) in accepted.iter().zip(endings) {
            dead += usize::from(ending.starts_with("failed 3 "));
            let is_delivered = ending.starts_with("succeeded") && tries.contains_key(&call.id);
            assert!(
                is_delivered || ending.starts_with("failed 3 "),
                "{call:?}: {ending}"
            );
        }
        println!(
            "{} calls were accepted, and {dead} are dead letters",
            accepted.len()
        );
    }
}

async fn cluster(function: impl Fn() -> Function) -> Cluster {
    Cluster::of(3, || Gateway::with([function()])).await
}

#[tokio::test]
async fn with_no_fault_each_call_is_delivered_once_however_long_it_runs() {
    let app = App::new();
    // The slow calls use most of their timeout, and outlast a claim's grace of 10 s.
    let cluster = cluster(|| app.function("app", 15, &[0])).await;
    let mut calls = Vec::new();
    for turn in 0..8 {
        calls.push(queue(cluster[turn % 3].post("/async-function/app/slow/12")).await);
    }
    let mut callers = JoinSet::new();
    for (turn, client) in cluster
        .clients(&[0, 1, 2])
        .into_iter()
        .cycle()
        .take(150)
        .enumerate()
    {
        let size = if turn < 3 { 300_000 } else { turn };
        callers.spawn(queue(
            client.post("/async-function/app").body(vec![7; size]),
        ));
    }
    let quick = callers.join_all().await;
    for call in &quick {
        assert_eq!(call.ended(&cluster[1]).await, "succeeded 1 200");
    }
    for call in &calls {
        assert_eq!(call.ended(&cluster[2]).await, "succeeded 1 200");
    }
    assert_eq!(app.upstream.seen().len(), 158);
    for node in 0..3 {
        let labels = [("function", "app"), ("event", "succeeded")];
        let count = async || {
            cluster[node]
                .metric("slimgate_function_queue_calls_total", &labels)
                .await
        };
        eventually("every node counts them", async || count().await == 158.0).await;
    }
}

#[tokio::test]
async fn a_running_and_a_retrying_call_outlive_the_death_of_every_node() {
    let app = App::new();
    // The timeout is too long to wait out: a node that restarts gives its claims up at once.
    let mut cluster = cluster(|| app.function("app", 3600, &[3, 0, 0])).await;
    let running = queue(cluster[0].post("/async-function/app/hold")).await;
    let retrying = queue(cluster[1].post("/async-function/app/status/500,500,200")).await;
    app.until_called(2).await;
    eventually("a try is recorded", async || {
        retrying.brief(&cluster[2]).await.ends_with("00")
    })
    .await;
    cluster.kill_all().await;
    cluster.start_all().await;
    app.until_called(3).await;
    eventually("a second try", async || app.tries_of(&running) == [1, 2]).await;
    app.release(1);
    assert_eq!(running.ended(&cluster[2]).await, "succeeded 2 200");
    assert_eq!(retrying.ended(&cluster[2]).await, "succeeded 3 200");
    assert_eq!(app.tries_of(&retrying), [1, 2, 3]);
}

#[tokio::test]
async fn a_leader_that_is_told_to_stop_finishes_its_call_and_costs_the_others_no_try() {
    let app = App::new();
    let serial = || {
        app.function("app", 120, &[])
            .annotation("SlimFaas/NumberParallelRequest", "1")
    };
    let mut cluster = cluster(serial).await;
    let mut calls = vec![queue(cluster[0].post("/async-function/app/hold")).await];
    let leader = cluster.until_whole().await;
    app.until_called(1).await;
    for _ in 0..50 {
        calls.push(queue(cluster[leader].post("/async-function/app")).await);
    }
    cluster[leader].signal(Signal::TERM);
    let next = cluster.leader_among(&cluster.others(leader)).await;
    assert_eq!(calls[0].brief(&cluster[next]).await, "running 1 null");
    assert_eq!(app.upstream.seen().len(), 1);
    app.release(1);
    cluster[leader].until_ended().await;
    for call in &calls {
        assert_eq!(call.ended(&cluster[next]).await, "succeeded 1 200");
    }
    assert_eq!(app.upstream.seen().len(), 51);
}

#[tokio::test]
async fn the_calls_of_a_node_that_stays_dead_are_tried_again_before_their_timeout() {
    let app = App::new();
    let mut cluster = cluster(|| app.function("app", 3600, &[0])).await;
    let leader = cluster.until_whole().await;
    let call = queue(cluster[leader].post("/async-function/app/hold")).await;
    app.until_called(1).await;
    cluster[leader].stop(Signal::KILL).await;
    app.until_called(2).await;
    app.release(1);
    let other = cluster.others(leader)[0];
    assert_eq!(call.ended(&cluster[other]).await, "succeeded 2 200");
}
