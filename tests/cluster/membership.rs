//! Founding, and following a peer list that changes.

use super::caller::{assert_samples, path, read, write, write_samples};
use super::harness::Cluster;
use super::load::Load;
use crate::support::{Gateway, Signal, eventually};

/// Changes the peer list as an operator does: new nodes start, and the rest restart in turn.
/// Nodes that are no longer listed keep running, with the list that they had.
async fn relist(cluster: &mut Cluster, size: usize) {
    let before = cluster.listed.len();
    cluster.listed = (0..size).collect();
    cluster.start(&(before..size).collect::<Vec<_>>()).await;
    for node in 0..before.min(size) {
        cluster.restart(node, Signal::TERM).await;
    }
}

async fn members(cluster: &Cluster) -> usize {
    cluster[0].view().await["members"].as_array().unwrap().len()
}

#[tokio::test]
async fn no_cluster_is_founded_while_a_listed_node_is_silent() {
    let mut cluster = Cluster::planned(3, || Gateway::with([])).await;
    cluster[1].set("SlimData__Membership__ChangeTimeoutSeconds", "1");
    cluster[1].set("SlimData__Membership__AnnouncementTimeoutSeconds", "2");
    cluster.start(&[0, 1]).await;
    let refusal = cluster[0].post(&path("early")).send().await;
    assert!(refusal.refusal(503).contains("Nothing was changed"));
    for node in [0, 1] {
        assert!(cluster[node].view().await["clusterId"].is_null());
        assert_eq!(cluster[node].status_of("/ready").await, 503);
        assert_eq!(cluster[node].status_of("/health").await, 200);
    }
    let complaints = |node: usize| cluster[node].log().matches("has not answered").count();
    eventually("each announcement timeout is logged", async || {
        complaints(1) > 1
    })
    .await;
    assert!(complaints(0) <= 1);
    let silent = format!("{} has not answered", cluster[2].listed);
    let says_why = async || cluster[0].view().await["trouble"] == silent;
    eventually("the status names the silent node", says_why).await;
    cluster.start(&[2]).await;
    cluster.until_whole().await;
    assert_eq!(read(&cluster[2], "early").await, None);
}

#[tokio::test]
async fn growing_to_seven_and_back_to_three_loses_no_write() {
    let mut cluster = Cluster::of_three().await;
    write_samples(&cluster[0]).await;
    let load = Load::on(&cluster.clients(&[0, 1, 2])).await;
    // The second step does not wait for the first to be carried out.
    relist(&mut cluster, 5).await;
    relist(&mut cluster, 7).await;
    cluster.until_whole().await;
    assert_samples(&[*cluster[6]]).await;
    // Two nodes are removed while they run, and two are told to stop before they have been.
    relist(&mut cluster, 5).await;
    cluster.until_whole().await;
    relist(&mut cluster, 3).await;
    for node in 3..7 {
        cluster[node].stop(Signal::TERM).await;
    }
    cluster.until_whole().await;
    load.until_more(5).await;
    let mut ledger = load.stop().await;

    // Two nodes are a quorum only if all four have left it.
    cluster[0].stop(Signal::KILL).await;
    write(&cluster[1], "two-of-three", "").await;
    ledger.assert_kept_by(&cluster.clients(&[1, 2])).await;
    assert_samples(&cluster.clients(&[1, 2])).await;
}

#[tokio::test]
async fn a_removed_member_rejoins_only_when_it_is_listed_again() {
    let mut cluster = Cluster::of(4, || Gateway::with([])).await;
    write(&cluster[3], "key", "old").await;
    // It is down, so it never hears that it was removed.
    cluster[3].stop(Signal::KILL).await;
    relist(&mut cluster, 3).await;
    cluster.until_whole().await;
    write(&cluster[0], "key", "new").await;

    cluster.listed.push(3);
    cluster.start(&[3]).await;
    let reply = cluster[3].get(&path("key")).send().await;
    assert!(reply.status == 503 || reply.text() == "new", "{reply:?}");
    assert_eq!(members(&cluster).await, 3);

    for node in 0..3 {
        cluster.restart(node, Signal::TERM).await;
    }
    cluster.until_whole().await;
    assert_eq!(read(&cluster[3], "key").await.unwrap(), "new");
}

#[tokio::test]
async fn an_addition_does_not_wait_for_a_removal_that_is_not_yet_due() {
    let patient =
        || Gateway::with([]).setting("SlimData__Membership__RemovalMissingCycles", "100000");
    let mut cluster = Cluster::of(4, patient).await;
    write_samples(&cluster[0]).await;
    let unlisted = cluster[2].id().await;
    cluster.kill_all().await;
    cluster.listed = vec![0, 1, 3, 4, 5];
    cluster.start(&[0, 1, 3, 4, 5]).await;
    eventually("both new nodes vote", async || {
        cluster[0].gauge("raft_member_count").await == 6.0
    })
    .await;
    assert_samples(&cluster.clients(&[4, 5])).await;
    assert!(cluster[0].view().await.to_string().contains(&unlisted));
}

#[tokio::test]
async fn a_single_node_becomes_a_cluster_with_its_data() {
    let mut cluster = Cluster::of(1, || Gateway::with([])).await;
    write_samples(&cluster[0]).await;
    relist(&mut cluster, 3).await;
    cluster.until_whole().await;
    cluster[0].stop(Signal::KILL).await;
    assert_samples(&cluster.clients(&[1, 2])).await;
}

#[tokio::test]
async fn a_leader_that_is_no_longer_listed_gives_way_and_is_removed() {
    let mut cluster = Cluster::of(4, || Gateway::with([])).await;
    write_samples(&cluster[0]).await;
    let leader = cluster.until_whole().await;
    cluster.listed = cluster.others(leader);
    for node in cluster.listed.clone() {
        cluster.restart(node, Signal::TERM).await;
    }
    cluster.until_whole().await;
    assert_samples(&cluster.clients(&cluster.listed)).await;
    let unready = async || cluster[leader].status_of("/ready").await == 503;
    eventually("the removed node is not ready", unready).await;
}
