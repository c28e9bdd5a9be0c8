//! What must not cost a leader its place, and what must.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::caller::{path, write};
use super::harness::Cluster;
use crate::support::{Client, Gateway, Signal};

/// Longer than any follower waits for a heartbeat.
const ELECTION_TIME: Duration = Duration::from_millis(1500);
const CONNECTIONS_A_NODE: usize = 64;

async fn leaders_seen(cluster: &Cluster, nodes: &[usize]) -> Vec<f64> {
    let seen = nodes
        .iter()
        .map(|&node| cluster[node].gauge("raft_leader_changes_total"));
    join_all(seen).await
}

/// A busy machine can stall a leader by itself, so one calm run in three is enough.
async fn assert_no_election(nodes: usize, trial: impl AsyncFn(&mut Cluster, &[usize])) {
    let mut cluster = Cluster::of_three().await;
    let leader = cluster.until_whole().await;
    let running = Vec::from_iter((leader..leader + nodes).map(|node| node % 3));
    for node in (0..3).filter(|node| !running.contains(node)) {
        cluster[node].stop(Signal::KILL).await;
    }
    for _ in 0..3 {
        cluster.leader_among(&running).await;
        let before = leaders_seen(&cluster, &running).await;
        trial(&mut cluster, &running).await;
        write(&cluster[leader], "afterwards", "").await;
        if leaders_seen(&cluster, &running).await == before {
            return;
        }
    }
    panic!("each of three runs brought an election");
}

/// Writes at every node with no pause, for a few election times.
async fn full_load(clients: Vec<Client>) {
    let writers = clients.into_iter().flat_map(|it| [it; CONNECTIONS_A_NODE]);
    let writers = writers.enumerate().map(async |(writer, client)| {
        let mut connection = client.connect().await;
        let path = path(&writer.to_string());
        let mut write = async || {
            let reply = connection.send(client.post(&path).body(vec![7; 256])).await;
            assert!(matches!(reply.status, 200 | 503), "{reply:?}");
            reply.status == 200
        };
        while !write().await {}
        let _ = timeout(ELECTION_TIME * 2, async {
            loop {
                write().await;
            }
        })
        .await;
    });
    join_all(writers).await;
}

#[tokio::test]
async fn full_write_load_causes_no_election() {
    assert_no_election(3, async |cluster, nodes| {
        full_load(cluster.clients(nodes)).await
    })
    .await;
}

/// The kernel enforces a quota of 400m by stopping a process for 60 ms in each 100 ms. Signals do
/// the same without a cgroup.
#[tokio::test]
async fn full_write_load_under_a_cpu_quota_causes_no_election() {
    const SLICE: Duration = Duration::from_millis(20);
    assert_no_election(3, async |cluster, nodes| {
        let load = tokio::spawn(full_load(cluster.clients(nodes)));
        // Each node runs for two slices in five, out of step with the others.
        for slice in (0..5).cycle().take_while(|_| !load.is_finished()) {
            for &node in nodes {
                let runs = (slice + 2 * node) % 5 < 2;
                cluster[node].signal(if runs { Signal::CONT } else { Signal::STOP });
            }
            sleep(SLICE).await;
        }
        nodes
            .iter()
            .for_each(|&node| cluster[node].signal(Signal::CONT));
        load.await.unwrap();
    })
    .await;
}

/// The followers hear the leader and answer late, as when they wait for their disks.
async fn answer_late(cluster: &mut Cluster, nodes: &[usize]) {
    let leader = cluster.leader_among(nodes).await;
    for &follower in nodes.iter().filter(|&&node| node != leader) {
        cluster.network.hold(follower, leader);
    }
    sleep(ELECTION_TIME).await;
    cluster.network.heal();
    sleep(ELECTION_TIME).await;
}

#[tokio::test]
async fn followers_that_answer_late_cause_no_election() {
    assert_no_election(3, answer_late).await;
}

#[tokio::test]
async fn a_late_follower_causes_no_election_while_the_other_is_down() {
    assert_no_election(2, answer_late).await;
}

#[tokio::test]
async fn a_leader_that_reaches_only_a_minority_lets_go_of_it() {
    let mut cluster = Cluster::of(5, || Gateway::with([])).await;
    let leader = cluster.until_whole().await;
    let others = cluster.others(leader);
    cluster[others[0]].stop(Signal::KILL).await;
    // These two need the vote of the one follower that the leader still reaches.
    for &node in &others[2..] {
        cluster.network.hold(leader, node);
        cluster.network.hold(node, leader);
    }
    write(&cluster[others[3]], "under-a-new-leader", "").await;
}

#[tokio::test]
async fn a_leader_that_can_send_but_not_hear_is_replaced() {
    let cluster = Cluster::of_three().await;
    let leader = cluster.until_whole().await;
    let others = cluster.others(leader);
    others
        .iter()
        .for_each(|&node| cluster.network.hold(node, leader));
    write(&cluster[others[0]], "under-a-new-leader", "").await;
}
