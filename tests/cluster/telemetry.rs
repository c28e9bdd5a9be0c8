//! A trace that crosses nodes.

use super::harness::Cluster;
use crate::calls::{App, queue};
use crate::support::{Gateway, eventually};
use crate::telemetry::{Collector, attribute, exporting, in_trace};

#[tokio::test]
async fn a_call_that_a_follower_took_is_tried_by_the_leader_in_the_same_trace() {
    let (collector, app) = (Collector::new(), App::new());
    let functions = || Gateway::with([app.function("app", 60, &[0])]);
    let cluster = Cluster::of(3, || exporting(functions(), &collector.server.url())).await;
    let expected = [
        "POST /async-function/app/{*path}",
        "  send app",
        "    process app",
        "      POST app",
        "    process app!",
        "      POST app!",
        "    wait app",
    ];
    let mut trace = 0_u128;
    // On a busy machine, the follower may have become the leader meanwhile.
    eventually("a trace has two nodes", async || {
        trace += 1;
        let follower = cluster.others(cluster.until_whole().await)[0];
        let call = cluster[follower].post("/async-function/app/status/500,200");
        queue(in_trace(call, trace)).await;
        collector.until_trace(trace, &expected).await;
        let mut spans = collector.spans();
        spans.retain(|it| it.trace_id == trace.to_be_bytes());
        let node = |at: usize| attribute(&spans[at].attributes, "service.instance.id");
        (1..spans.len()).any(|at| node(at) != node(0))
    })
    .await;
}
