//! What callers get while nodes stop, stall and lose each other.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::time::sleep;

use super::caller::{insist, path, read, write};
use super::harness::Cluster;
use super::load::Load;
use crate::support::{Gateway, Signal, Upstream, eventually};

/// Several times any bound that the store promises, for a busy machine.
const GENEROUS: Duration = Duration::from_secs(20);
const MOMENT: Duration = Duration::from_millis(200);

#[tokio::test]
async fn every_node_reads_and_lists_what_any_node_has_just_written() {
    let cluster = Cluster::of_three().await;
    for round in 0..30 {
        let id = format!("key-{round}");
        write(&cluster[round % 3], &id, "value").await;
        let list = insist(|| cluster[(round + 1) % 3].get("/data/sets")).await;
        assert_eq!(list.json().as_array().unwrap().len(), round + 1);
        write(&cluster[round % 3], &id, "newer").await;
        assert_eq!(read(&cluster[(round + 2) % 3], &id).await.unwrap(), "newer");
    }
    eventually("only the leader says that it leads", async || {
        let leader = cluster.until_whole().await;
        let leases = join_all((0..3).map(|node| cluster[node].gauge("raft_has_leader_lease")));
        leases.await == [0, 1, 2].map(|node| f64::from(node == leader))
    })
    .await;
}

#[tokio::test]
async fn a_deposed_leader_never_serves_its_old_value() {
    let mut cluster = Cluster::of_three().await;
    for paused in [false, true] {
        let old = cluster.until_whole().await;
        write(&cluster[old], "key", "old").await;
        assert_eq!(read(&cluster[old], "key").await.unwrap(), "old");
        cluster.network.cut_off(old);
        if paused {
            cluster[old].signal(Signal::STOP);
        }
        write(&cluster[cluster.others(old)[0]], "key", "new").await;

        let id = format!("added-{paused}");
        write(&cluster[cluster.others(old)[1]], &id, "").await;

        let reads = [path("key"), "/data/sets".into()].map(|path| cluster[old].get(&path).send());
        let reads = tokio::spawn(join_all(reads));
        // A paused node finds them waiting, before a timer can tell it that time has passed.
        sleep(MOMENT).await;
        if paused {
            cluster[old].signal(Signal::CONT);
        }
        // Its chance to answer wrongly. A right answer has to wait for the others.
        sleep(MOMENT).await;
        cluster.network.heal();
        for (reply, fresh) in reads.await.unwrap().iter().zip(["new", &id]) {
            assert!(
                reply.status == 503 || reply.text().contains(fresh),
                "{reply:?}"
            );
        }
        assert_eq!(read(&cluster[old], "key").await.unwrap(), "new");
    }
}

#[tokio::test]
async fn without_a_quorum_data_gets_503_and_functions_are_still_served() {
    let echo = Upstream::echo();
    let cluster = Cluster::of(3, || Gateway::before(echo.url())).await;
    write(&cluster[0], "kept", "value").await;
    for node in 0..3 {
        cluster.network.cut_off(node);
    }
    let refusals = (0..3).map(async |node| {
        let (node, id) = (&cluster[node], format!("count-{node}"));
        let began = Instant::now();
        let (increment, reading) = tokio::join!(
            node.post(&path(&format!("{id}/incr"))).send(),
            node.get(&path("kept")).send(),
        );
        assert!(began.elapsed() < GENEROUS);
        reading.refusal(503);
        let may_apply = increment.refusal(503).contains("may still be applied");
        assert_eq!(may_apply, increment.header("retry-after").is_none());

        eventually("it is not ready", async || {
            node.status_of("/ready").await == 503
        })
        .await;
        assert_eq!(node.status_of("/health").await, 200);
        assert_eq!(node.status_of("/serving").await, 200);
        let reply = node.post("/function/app").body("hello").send().await;
        assert_eq!((reply.status, reply.text()), (200, "hello"));
        (id, may_apply)
    });
    let refusals = join_all(refusals).await;

    cluster.network.heal();
    cluster.until_whole().await;
    for (node, (id, may_apply)) in refusals.into_iter().enumerate() {
        // A node's writes keep their order, so this one settles the fate of the earlier one.
        write(&cluster[node], "later", "").await;
        let count = read(&cluster[node], &id).await;
        assert!(
            count.is_none() || (may_apply && count.as_deref() == Some("1")),
            "{count:?}"
        );
    }
}

#[tokio::test]
async fn a_write_whose_answer_is_lost_is_sent_again_and_applies_once() {
    let cluster = Cluster::of_three().await;
    let mut round = 0;
    // An election can get in before the write, or outlast the caller's wait.
    eventually("a batch is answered from the stored response", async || {
        round += 1;
        let id = format!("count-{round}");
        let leader = cluster.until_whole().await;
        let follower = cluster.others(leader)[0];
        let replays = async || {
            cluster[leader]
                .gauge("command_batch_duplicates_total")
                .await
        };
        let earlier_replays = replays().await;
        cluster.network.hold(leader, follower);
        let increment = tokio::spawn(cluster[follower].post(&path(&format!("{id}/incr"))).send());
        eventually("it is applied, or given up", async || {
            increment.is_finished() || read(&cluster[leader], &id).await.is_some()
        })
        .await;
        cluster.network.break_connections();
        cluster.network.heal();

        let reply = increment.await.unwrap();
        if reply.status == 503 {
            return false;
        }
        assert_eq!((reply.status, reply.text()), (200, "1"));
        write(&cluster[follower], "later", "").await;
        assert_eq!(read(&cluster[leader], &id).await.unwrap(), "1");
        replays().await > earlier_replays
    })
    .await;
}

#[tokio::test]
async fn restarting_each_node_in_turn_fails_no_request_at_the_other_two() {
    let mut cluster = Cluster::of_three().await;
    // The leader goes first, so at least one stop has to hand over.
    let first = cluster.until_whole().await;
    for node in (first..first + 3).map(|node| node % 3) {
        let load = Load::on(&cluster.clients(&cluster.others(node))).await;
        cluster[node].stop(Signal::TERM).await;
        load.until_more(10).await;
        // As in a rolling update, a setting changes, and the nodes differ for a while.
        cluster[node].set("SlimData__WalMemoryManagement", "SharedMemory");
        cluster[node].set("SlimData__WarmupRounds", "5");
        cluster[node].set("SlimData__Configuration", r#"{"warmupRounds":"20"}"#);
        cluster.start(&[node]).await;
        cluster.until_whole().await;
        load.until_more(10).await;
        let mut ledger = load.stop().await;
        assert_eq!(ledger.failures(), [""; 0]);
        ledger.assert_kept_by(&cluster.clients(&[0, 1, 2])).await;
    }
    let logs = [0, 1, 2].map(|node| cluster[node].log()).concat();
    assert!(logs.contains("handed leadership over"), "{logs}");
}

#[tokio::test]
async fn writes_resume_after_the_leader_is_killed() {
    let mut cluster = Cluster::of_three().await;
    let mut outages = Vec::new();
    for round in 0..10 {
        let leader = cluster.until_whole().await;
        let survivor = *cluster[cluster.others(leader)[round % 2]];
        write(&survivor, "before", &round.to_string()).await;
        let killed = Instant::now();
        cluster[leader].stop(Signal::KILL).await;
        write(&survivor, "after", "").await;
        outages.push(killed.elapsed());
        assert_eq!(read(&survivor, "before").await, Some(round.to_string()));
        cluster.start(&[leader]).await;
    }
    outages.sort();
    let median = (outages[4] + outages[5]) / 2;
    println!("writes resumed after a median of {median:.2?}: {outages:.2?}");
    assert!(outages[9] < GENEROUS, "{outages:?}");
}
