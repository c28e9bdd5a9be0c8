//! WebSocket workers, reached through nodes that they did not connect to.

use serde_json::json;

use super::harness::Cluster;
use crate::real_clients::python;
use crate::support::{Frame, Gateway, Process, Signal, Worker, eventually};
use crate::workers::until_workers;

/// Three nodes that take workers on their usual ports, and one that does not lead.
async fn cluster() -> (Cluster, usize) {
    let setup = || Gateway::with([]).setting("SlimGate__InternalNetworks", "127.0.0.1");
    let mut cluster = Cluster::planned(3, setup).await;
    for node in 0..3 {
        let port = cluster[node].address.port();
        cluster[node].set("SlimFaas__WebSocketPort", port.to_string());
        cluster[node].set("SlimGate__WorkerToken", "open-sesame");
    }
    cluster.start_all().await;
    let follower = cluster.others(cluster.until_whole().await)[0];
    (cluster, follower)
}

#[tokio::test]
async fn every_node_reaches_a_worker_at_a_follower() {
    let (cluster, home) = cluster().await;
    let configuration =
        json!({ "subscribeEvents": [{ "name": "e" }], "numberParallelRequestPerPod": 1 });
    let mut worker = Worker::registered(*cluster[home], "job", configuration.clone()).await;
    for node in cluster.clients(&[0, 1, 2]) {
        until_workers(node, 1).await;
        assert_eq!(node.post("/publish-event/e").send().await.status, 204);
        worker.hear(4).await;

        let accepted = node.post("/async-function/job").send().await;
        let id = worker.hear(2).await["correlationId"].take();
        worker.say(3, "", json!({ "elementId": id })).await;
        let path = format!("{}?wait=50", accepted.header("location").unwrap());
        assert_eq!(node.get(&path).send().await.json()["state"], "succeeded");
    }

    let [far, other] = cluster.clients(&cluster.others(home))[..] else {
        unreachable!()
    };
    let mut rival = Worker::connect(far, "/ws").await;
    assert_eq!(rival.register("job", json!({})).await["success"], false);

    // The limit holds across nodes, and a full worker is passed over with any kind of body.
    let held = tokio::spawn(far.get("/function/job").open());
    let stream = worker.bare_call().await;
    other.get("/function/job").send().await.refusal(503);
    let echo = Worker::registered(far, "job", configuration).await.echo();
    until_workers(other, 2).await;
    let bytes: Vec<u8> = (0..3_000_000_u32).map(|it| (it % 251) as u8).collect();
    for size in [10, 10, bytes.len(), bytes.len()] {
        let reply = other
            .post("/function/job")
            .body(bytes[..size].to_vec())
            .send()
            .await;
        assert_eq!(reply.header("x-worker"), Some(&*echo));
        assert!(reply.body == bytes[..size]);
    }

    worker.put(Frame::RESPONSE_START, &stream, "{}").await;
    worker.put(Frame::RESPONSE_CHUNK, &stream, "first").await;
    let mut answer = held.await.unwrap();
    assert_eq!(answer.piece().await.unwrap(), "first");
    drop(answer);
    assert_eq!(worker.frame(Frame::CANCEL).await.stream, stream);
}

#[tokio::test]
async fn workers_go_with_their_node_and_need_no_quorum() {
    let (mut cluster, home) = cluster().await;
    let [far, third] = cluster.others(home)[..] else {
        unreachable!()
    };
    let mut worker = Worker::registered(*cluster[home], "job", json!({})).await;
    // A node that starts later learns of it.
    cluster.restart(far, Signal::KILL).await;
    cluster.until_whole().await;
    until_workers(*cluster[far], 1).await;

    let waiting = tokio::spawn(cluster[far].get("/function/job").send());
    worker.bare_call().await;
    let streaming = tokio::spawn(cluster[far].get("/function/job").open());
    let stream = worker.bare_call().await;
    worker.put(Frame::RESPONSE_START, &stream, "{}").await;
    let streaming = streaming.await.unwrap();
    cluster[home].stop(Signal::KILL).await;
    waiting.await.unwrap().refusal(503);
    assert!(streaming.try_finish().await.is_err());
    until_workers(*cluster[far], 0).await;

    cluster[third].stop(Signal::KILL).await;
    let echo = Worker::registered(*cluster[far], "job", json!({}))
        .await
        .echo();
    let reply = cluster[far].get("/function/job").send().await;
    assert_eq!(reply.header("x-worker"), Some(&*echo));
}

#[tokio::test]
async fn calls_wait_while_a_stopping_node_sends_its_worker_to_another() {
    let (mut cluster, home) = cluster().await;
    let far = *cluster[cluster.others(home)[0]];
    let mut worker = Worker::registered(*cluster[home], "job", json!({})).await;
    until_workers(far, 1).await;
    let open = tokio::spawn(far.get("/function/job").send());
    let stream = worker.bare_call().await;
    cluster[home].signal(Signal::TERM);
    eventually("the worker is unrouted", async || {
        far.get("/status-function/job").send().await.json()["NumberReady"] == 0
    })
    .await;
    let waiting = tokio::spawn(far.post("/function/job").body("later").send());
    let mut next = Worker::connect(far, "/ws").await;
    worker.answer(&stream, json!({}), "earlier").await;
    assert_eq!(worker.closed().await.0, 1001);
    next.register("job", json!({})).await;
    let _echo = next.echo();
    assert_eq!(open.await.unwrap().text(), "earlier");
    assert_eq!(waiting.await.unwrap().text(), "later");
    cluster[home].until_ended().await;
}

#[tokio::test]
async fn after_a_partition_the_older_configuration_keeps_the_name() {
    let (cluster, home) = cluster().await;
    let far = *cluster[cluster.others(home)[0]];
    let older = Worker::registered(*cluster[home], "job", json!({}))
        .await
        .echo();
    until_workers(far, 1).await;
    cluster.network.cut_off(home);
    until_workers(far, 0).await;
    let mut younger = Worker::registered(far, "job", json!({ "numberParallelRequest": 1 })).await;
    cluster.network.heal();
    assert_eq!(younger.closed().await.0, 1013);
    let reply = far.get("/function/job").send().await;
    assert_eq!(reply.header("x-worker"), Some(&*older));
}

#[tokio::test]
#[ignore = "needs python3 with slimfaas-client"]
async fn the_python_client_serves_a_cluster_from_a_follower() {
    let (cluster, home) = cluster().await;
    let url = format!("ws://{}/ws?token=open-sesame", cluster[home].address);
    let mut client = Process::spawn(python("slimfaas_worker.py").arg(url));
    let large = "0123456789".repeat(300_000);
    for (index, node) in cluster.clients(&[0, 1, 2]).into_iter().enumerate() {
        until_workers(node, 1).await;
        for body in ["", "small", &large] {
            let call = node.post("/function/job/a%20b?c=d").body(body.to_owned());
            let reply = call.header("content-type", "text/x-test").send().await;
            assert_eq!(
                (reply.status, reply.header("x-seen")),
                (201, Some("POST a b ?c=d"))
            );
            assert_eq!(reply.header("content-type"), Some("text/x-test"));
            assert!(reply.text() == body);
        }

        let event = node.post(&format!("/publish-event/news/{index}"));
        assert_eq!(event.body(vec![0; 700_000]).send().await.status, 204);
        client.line(&format!("event news {index} 700000")).await;

        for (path, state, tries) in [
            ("now", "succeeded", 1),
            ("later", "succeeded", 1),
            ("flaky", "succeeded", 2),
            ("broken", "failed", 2),
        ] {
            let call = node.post(&format!("/async-function/job/{path}"));
            let accepted = call.body("work").send().await;
            let followed = format!("{}?wait=50", accepted.header("location").unwrap());
            let call = node.get(&followed).send().await.json();
            assert_eq!(
                (&call["state"], &call["tries"]),
                (&json!(state), &json!(tries)),
                "{path}"
            );
        }
    }
    assert!(
        !client.stderr().contains("disconnected"),
        "{}",
        client.stderr()
    );
}
