//! Nodes that come back moved, empty, damaged or far behind, and need nobody's help.

use std::fs;
use std::path::{Path, PathBuf};

use super::caller::{assert_samples, insist, path, read, write, write_samples};
use super::harness::Cluster;
use super::load::Load;
use super::node::{Node, files_in};
use crate::support::{Gateway, Setup, Signal, eventually, wait_for};

const ALL: [usize; 3] = [0, 1, 2];
const NEEDLE: &str = "a value to look for in the files";

fn with_frequent_snapshots() -> Setup {
    Gateway::with([]).setting("SlimData__SnapshotIntervalEntries", "10")
}

fn needle_in(bytes: &[u8]) -> impl Iterator<Item = usize> {
    let windows = bytes.windows(NEEDLE.len()).enumerate();
    windows.filter_map(|(at, window)| (window == NEEDLE.as_bytes()).then_some(at))
}

fn file_with_needle(under: &Path) -> Option<PathBuf> {
    let has_it = |file: &PathBuf| fs::read(file).is_ok_and(|it| needle_in(&it).next().is_some());
    files_in(under).into_iter().find(has_it)
}

fn log_folder(node: &Node) -> PathBuf {
    node.data().join("raft-log")
}

/// Stops the leader or, if that is `node`, another: what is written next needs `node`'s vote.
async fn assert_counts_towards_a_quorum(cluster: &mut Cluster, node: usize) {
    let leader = cluster.until_whole().await;
    let other = if leader == node {
        (node + 1) % 3
    } else {
        leader
    };
    cluster[other].stop(Signal::KILL).await;
    write(&cluster[node], "with-its-vote", "").await;
    assert_samples(&[*cluster[node]]).await;
    cluster.start(&[other]).await;
}

#[tokio::test]
async fn all_nodes_restart_on_new_addresses() {
    let mut cluster = Cluster::of_three().await;
    write_samples(&cluster[1]).await;
    let id = cluster[0].view().await["clusterId"].clone();
    cluster.kill_all().await;
    ALL.into_iter().for_each(|node| cluster.readdress(node));
    cluster.start_all().await;
    assert_samples(&cluster.clients(&ALL)).await;
    assert_eq!(cluster[0].view().await["clusterId"], id);
    assert_counts_towards_a_quorum(&mut cluster, 0).await;
}

#[tokio::test]
async fn a_wiped_follower_of_an_idle_cluster_replaces_its_old_self() {
    let mut cluster = Cluster::of_three().await;
    write_samples(&cluster[0]).await;
    let follower = cluster.others(cluster.until_whole().await)[1];
    let old_self = cluster[follower].id().await;
    cluster[follower].wipe().await;
    cluster.start(&[follower]).await;
    cluster.until_whole().await;
    assert_ne!(cluster[follower].id().await, old_self);
    assert_counts_towards_a_quorum(&mut cluster, follower).await;
}

#[tokio::test]
async fn a_wiped_first_node_that_is_cut_off_founds_no_second_cluster() {
    let mut cluster = Cluster::of_three().await;
    write_samples(&cluster[0]).await;
    let id = cluster[0].view().await["clusterId"].clone();
    cluster[0].wipe().await;
    cluster[0].set("SlimData__AllowColdStart", "true");
    cluster.network.cut_off(0);
    cluster.start(&[0]).await;

    // The write waits some seconds for a leader, which is time enough to found.
    cluster[0].post(&path("stray")).send().await.refusal(503);
    assert_eq!(cluster[0].status_of("/ready").await, 503);
    assert!(cluster[0].view().await["clusterId"].is_null());
    write(&cluster[1], "meanwhile", "written").await;

    cluster.network.heal();
    cluster.until_whole().await;
    assert_eq!(cluster[0].view().await["clusterId"], id);
    assert_eq!(read(&cluster[0], "meanwhile").await.unwrap(), "written");
    assert_counts_towards_a_quorum(&mut cluster, 0).await;
}

#[tokio::test]
async fn a_wiped_node_does_not_vote_for_one_that_missed_a_write() {
    let mut cluster = Cluster::of_three().await;
    cluster[2].stop(Signal::KILL).await;
    write_samples(&cluster[0]).await;
    // Now the only copy is on a node that is down.
    cluster[1].stop(Signal::KILL).await;
    cluster[0].wipe().await;
    cluster.start(&[0, 2]).await;
    let sample = |node: usize| cluster[node].get(&path("sample-0")).send();
    let (wiped, behind) = tokio::join!(sample(0), sample(2));
    assert_eq!((wiped.status, behind.status), (503, 503));

    cluster.start(&[1]).await;
    cluster.until_whole().await;
    assert_samples(&cluster.clients(&ALL)).await;
}

#[tokio::test]
async fn a_torn_last_record_is_dropped_wherever_it_ends() {
    let mut attempts = 0;
    // A leader that is cut off logs a write and never acknowledges it, unless it was just deposed.
    let (mut cluster, node, file) = loop {
        let cluster = Cluster::of_three().await;
        write_samples(&cluster[0]).await;
        let leader = cluster.until_whole().await;
        cluster.network.cut_off(leader);
        let writing = tokio::spawn(cluster[leader].post(&path("torn")).body(NEEDLE).try_send());
        let logged = || file_with_needle(&log_folder(&cluster[leader]));
        let settled = async || logged().is_some() || writing.is_finished();
        eventually("the write is logged or refused", settled).await;
        if let Some(file) = logged() {
            break (cluster, leader, file);
        }
        attempts += 1;
        assert!(attempts < 3, "no leader logged the write");
    };
    let id = cluster[node].id().await;
    cluster[node].stop(Signal::KILL).await;
    let files = files_in(&cluster[node].data());
    let saved: Vec<_> = files.iter().map(|file| fs::read(file).unwrap()).collect();
    let whole = fs::read(&file).unwrap();
    let value = needle_in(&whole).next().unwrap();
    let envelope = whole[..value]
        .windows(6)
        .rposition(|it| it == b"SLDC/1")
        .unwrap();

    for end in (envelope..value + NEEDLE.len()).step_by(9) {
        for length in [end, whole.len()] {
            fs::remove_dir_all(log_folder(&cluster[node])).unwrap();
            fs::create_dir(log_folder(&cluster[node])).unwrap();
            for (file, bytes) in files.iter().zip(&saved) {
                fs::write(file, bytes).unwrap();
            }
            let mut torn = whole[..end].to_vec();
            torn.resize(length, 0);
            fs::write(&file, torn).unwrap();
            cluster.start(&[node]).await;
            assert_eq!(
                cluster[node].id().await,
                id,
                "{end} of {length} bytes were kept"
            );
            cluster[node].stop(Signal::KILL).await;
        }
    }
    cluster.network.break_connections();
    cluster.network.heal();
    cluster.start(&[node]).await;
    assert_counts_towards_a_quorum(&mut cluster, node).await;
    assert_eq!(read(&cluster[node], "torn").await, None);
    assert!(!cluster[node].log().contains("damaged"));
}

/// Damages a file of one node, once [`NEEDLE`] is in it.
async fn heals_from(setup: fn() -> Setup, place: &str, damage: fn(&Path)) {
    let mut cluster = Cluster::of(3, setup).await;
    write(&cluster[0], "needle", NEEDLE).await;
    write_samples(&cluster[0]).await;
    let node = cluster.until_whole().await;
    let place = cluster[node].data().join(place);
    let file = wait_for("the value is on disk", async || file_with_needle(&place)).await;
    cluster[node].stop(Signal::TERM).await;
    damage(&file);

    cluster.start(&[node]).await;
    let value = wait_for("the value is served again", async || {
        let reply = cluster[node].get(&path("needle")).send().await;
        (!matches!(reply.status, 500 | 503)).then_some(reply)
    });
    assert_eq!(value.await.text(), NEEDLE);
    cluster[node].until_logged(&["ERROR", "damaged"]).await;
    assert_counts_towards_a_quorum(&mut cluster, node).await;
}

fn flip_a_bit_of_the_value(file: &Path) {
    let mut bytes = fs::read(file).unwrap();
    for at in needle_in(&bytes).collect::<Vec<_>>() {
        bytes[at] ^= 1;
    }
    fs::write(file, bytes).unwrap();
}

#[tokio::test]
async fn a_node_with_a_flipped_bit_in_its_log_heals() {
    heals_from(|| Gateway::with([]), "raft-log", flip_a_bit_of_the_value).await;
}

#[tokio::test]
async fn a_node_that_lost_its_log_heals() {
    let lose = |file: &Path| fs::remove_dir_all(file.parent().unwrap()).unwrap();
    heals_from(with_frequent_snapshots, "raft-log", lose).await;
}

#[tokio::test]
async fn a_node_with_a_flipped_bit_in_its_state_heals() {
    heals_from(
        with_frequent_snapshots,
        "state.redb",
        flip_a_bit_of_the_value,
    )
    .await;
}

#[tokio::test]
async fn a_node_whose_state_file_is_overwritten_heals() {
    let overwrite = |file: &Path| fs::write(file, [0xA5; 1 << 16]).unwrap();
    heals_from(with_frequent_snapshots, "state.redb", overwrite).await;
}

#[tokio::test]
async fn a_node_far_behind_loses_what_was_deleted_while_it_was_away() {
    let mut cluster = Cluster::of(3, with_frequent_snapshots).await;
    write(&cluster[0], "deleted", "").await;
    write_samples(&cluster[0]).await;
    assert!(read(&cluster[2], "deleted").await.is_some());
    let id = cluster[2].id().await;
    cluster[2].stop(Signal::KILL).await;
    let deletion = insist(|| cluster[0].call("DELETE", &path("deleted"))).await;
    assert_eq!(deletion.status, 204);
    let load = Load::on(&cluster.clients(&[0, 1])).await;
    load.until_more(100).await;
    let mut ledger = load.stop().await;

    cluster.start(&[2]).await;
    cluster[2].until_logged(&["received a snapshot"]).await;
    // What it received must have reached its disk.
    cluster.restart(2, Signal::KILL).await;
    assert_eq!(cluster[2].id().await, id);
    assert_eq!(read(&cluster[2], "deleted").await, None);
    ledger.assert_kept_by(&[*cluster[2]]).await;
    assert_counts_towards_a_quorum(&mut cluster, 2).await;
}

#[tokio::test]
async fn one_slow_snapshot_brings_a_follower_back_while_writes_go_on() {
    const VALUES: usize = 16;
    const VALUE_BYTES: usize = 256 << 10;
    let mut cluster = Cluster::of(3, with_frequent_snapshots).await;
    let follower = cluster.others(cluster.until_whole().await)[0];
    let others = cluster.clients(&cluster.others(follower));
    cluster[follower].wipe().await;
    let value: String = (0..VALUE_BYTES).map(|_| fastrand::alphanumeric()).collect();
    for at in 0..VALUES {
        write(&others[0], &format!("large-{at}"), &value).await;
    }
    let load = Load::on(&others).await;
    load.until_more(100).await;

    // It takes four seconds, in which the leader takes many snapshots of its own.
    let state = VALUES * VALUE_BYTES;
    cluster.network.slow(follower, state as u32 / 4);
    let before = cluster.network.received_by(follower);
    let witness = (follower + 1) % 3;
    let earlier_leaders = cluster[witness].gauge("raft_leader_changes_total").await;
    cluster.start(&[follower]).await;
    let received = |cluster: &Cluster| cluster.network.received_by(follower) - before;
    eventually("the snapshot is under way", async || {
        received(&cluster) > state / 8
    })
    .await;
    let ready = cluster[follower].status_of("/ready").await;
    let (id, view) = (cluster[follower].id().await, cluster[witness].view().await);
    let mut members = view["members"].as_array().unwrap().iter();
    let votes = members.any(|it| it["id"] == id && it["role"] != "learner");
    assert!(
        (ready == 503 && !votes) || received(&cluster) >= state,
        "{ready}: {view}"
    );
    assert_eq!(cluster[follower].status_of("/health").await, 200);

    cluster.until_whole().await;
    let received = received(&cluster);
    // A new leader, which a busy machine can bring, has to begin again.
    let elections = cluster[witness].gauge("raft_leader_changes_total").await - earlier_leaders;
    assert!(
        (state..(2 + elections as usize) * state).contains(&received),
        "{received} bytes for {state}"
    );
    load.stop()
        .await
        .assert_kept_by(&[*cluster[follower]])
        .await;
    for at in 0..VALUES {
        assert!(
            read(&cluster[follower], &format!("large-{at}"))
                .await
                .unwrap()
                == value
        );
    }
}

#[tokio::test]
async fn a_follower_that_restarts_in_an_idle_cluster_shows_its_progress() {
    let mut cluster = Cluster::of_three().await;
    let follower = cluster.others(cluster.until_whole().await)[0];
    write(&cluster[follower], "key", "value").await;
    read(&cluster[follower], "key").await;
    let applied = cluster[follower].gauge("raft_applied_log_index").await;
    // The first start replays the log into the state, so the second has nothing to apply.
    for _ in 0..2 {
        cluster.restart(follower, Signal::TERM).await;
        cluster.until_whole().await;
    }
    assert_eq!(cluster[follower].gauge("state_payload_bytes").await, 5.0);
    for index in ["last", "committed", "applied"] {
        let name = format!("raft_{index}_log_index");
        eventually(&name, async || {
            cluster[follower].gauge(&name).await >= applied
        })
        .await;
    }
}
