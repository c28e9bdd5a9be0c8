//! Files on three nodes: where the copies are, and who mends them.

use std::fs;

use bytes::Bytes;

use super::caller::insist;
use super::harness::Cluster;
use super::node::Node;
use crate::files::{
    BLOCK, begin_upload, content, flip_bit, on_disk, only_file, path, until_count, upload,
};
use crate::support::{Client, Signal, eventually, wait_for};

const MIB: usize = 1 << 20;

/// A node that refuses an upload may hang up on the rest of it.
pub(super) async fn store(client: &Client, id: &str, bytes: &Bytes) {
    let reply = wait_for("the store takes a file", async || {
        let reply = upload(client, id, bytes).try_send().await;
        reply.ok().filter(|reply| reply.status != 503)
    });
    let reply = reply.await;
    assert_eq!(reply.status, 200, "{reply:?}");
}

pub(super) async fn assert_stored(clients: &[Client], id: &str, bytes: &[u8]) {
    for client in clients {
        let reply = insist(|| client.get(&path(id))).await;
        let found = (reply.status, reply.body.len());
        assert_eq!(found, (200, bytes.len()), "{id} at {client:?}");
        assert!(reply.body == bytes, "{id} has other bytes at {client:?}");
    }
}

async fn assert_range(client: &Client, bytes: &[u8], from: usize, to: usize) {
    let range = format!("bytes={from}-{to}");
    let reply = insist(|| client.get(&path("f")).header("range", &range)).await;
    assert_eq!(reply.status, 206);
    assert!(reply.body == bytes[from..=to], "{range} has other bytes");
}

async fn until_mib_in_use(node: &Node, mib: u64) {
    let used = async || node.view().await["space"]["used"]["filesBytes"].as_u64();
    let what = format!("files take {mib} MiB");
    eventually(&what, async || {
        used().await.is_some_and(|it| it >> 20 == mib)
    })
    .await;
}

#[tokio::test]
async fn a_file_larger_than_a_nodes_memory_goes_in_at_one_and_out_at_another() {
    let cluster = Cluster::of_three().await;
    let bytes = content(1, 100 * MIB);
    store(&cluster[0], "f", &bytes).await;
    assert_stored(&cluster.clients(&[1]), "f", &bytes).await;
    for node in 0..3 {
        only_file(&cluster[node].data()).await;
        let peak = cluster[node].peak_data_mib();
        assert!(peak < 72.0, "node {node} took {peak} MiB");
    }
    let deleted = insist(|| cluster[2].call("DELETE", &path("f"))).await;
    assert_eq!(deleted.status, 204);
    for node in 0..3 {
        until_count(&cluster[node].data(), 0).await;
    }
}

#[tokio::test]
async fn an_abandoned_upload_leaves_nothing_and_a_slow_one_keeps_its_room() {
    let mut cluster = Cluster::of_three().await;
    let leader = cluster.until_whole().await;
    let (client, doomed) = (*cluster[leader], cluster.others(leader)[0]);

    // Every node has bytes of it before it has ended.
    let left = begin_upload(&client, "left", 5 * MIB, 2 * BLOCK).await;
    for node in 0..3 {
        let has_bytes = |file| fs::metadata(file).is_ok_and(|it| it.len() > 0);
        let has_bytes = async || on_disk(&cluster[node].data()).into_iter().any(has_bytes);
        eventually("a draft with bytes", has_bytes).await;
    }
    drop(left);
    for node in 0..3 {
        until_count(&cluster[node].data(), 0).await;
    }

    until_mib_in_use(&cluster[leader], 0).await;

    // The slow one is the older, so it would lapse first if it were not renewed.
    let mut slow = begin_upload(&client, "slow", 5 * MIB, MIB).await;
    let _orphan = begin_upload(&cluster[doomed], "orphan", 5 * MIB, MIB).await;
    until_mib_in_use(&cluster[leader], 10).await;
    cluster.restart(doomed, Signal::KILL).await;
    until_mib_in_use(&cluster[leader], 5).await;

    slow.send(&"x".repeat(4 * MIB)).await;
    assert_eq!(slow.status().await, 200);
    for node in 0..3 {
        only_file(&cluster[node].data()).await;
    }
    let all = cluster.clients(&cluster.listed);
    assert_stored(&all, "slow", &vec![b'x'; 5 * MIB]).await;
    assert_eq!(insist(|| client.get(&path("left"))).await.status, 404);
}

#[tokio::test]
async fn damage_on_every_node_is_served_around_and_repaired() {
    let cluster = Cluster::of_three().await;
    let bytes = content(1, 4 * BLOCK);
    store(&cluster[0], "f", &bytes).await;
    let mut files = Vec::new();
    for node in 0..3 {
        files.push(only_file(&cluster[node].data()).await);
    }
    let good = fs::read(&files[0]).unwrap();
    // In a block's bytes on two nodes, and in the last block's checksum on the third.
    for (file, offset) in files.iter().zip([9, BLOCK + 9, good.len() - 1]) {
        flip_bit(file, offset);
    }
    assert_range(&cluster[1], &bytes, BLOCK + 5, BLOCK + 15).await;
    assert_stored(&cluster.clients(&cluster.listed), "f", &bytes).await;
    for (node, file) in files.iter().enumerate() {
        cluster[node].until_logged(&["damaged"]).await;
        eventually("a repair", async || fs::read(file).unwrap() == good).await;
    }
}

#[tokio::test]
async fn voters_stay_until_a_majority_of_the_next_has_every_file() {
    let mut cluster = Cluster::of_three().await;
    let bytes = content(1, 3 * BLOCK);
    cluster[2].stop(Signal::KILL).await;
    store(&cluster[0], "f", &bytes).await;
    let file = only_file(&cluster[0].data()).await;
    // With a file where its folder belongs, a node cannot keep a copy.
    let folder = file.parent().unwrap().strip_prefix(cluster[0].data());
    let obstacles = [1, 2].map(|node| cluster[node].data().join(folder.clone().unwrap()));
    fs::write(&obstacles[1], "").unwrap();
    cluster.start(&[2]).await;
    cluster.until_whole().await;
    assert_range(&cluster[2], &bytes, BLOCK - 5, 2 * BLOCK + 5).await;

    let is_counted = async || cluster[2].gauge("files_missing").await == 1.0;
    eventually("the node counts the file as missing", is_counted).await;

    cluster[1].wipe().await;
    fs::create_dir_all(obstacles[0].parent().unwrap()).unwrap();
    fs::write(&obstacles[0], "").unwrap();
    cluster.start(&[1]).await;
    // The leader writes an entry each time that it would like to promote the new node.
    let applied = async || cluster[0].gauge("raft_applied_log_index").await;
    let goal = applied().await + 10.0;
    eventually("several tries", async || applied().await >= goal).await;
    let (view, new) = (cluster[0].view().await, cluster[1].id().await);
    let mut members = view["members"].as_array().unwrap().iter();
    let member = members.find(|it| it["id"] == *new).unwrap();
    assert_eq!(member["role"], "learner");

    // Nor is an upload acknowledged with one copy.
    let alone = upload(&cluster[0], "again", &bytes).send().await;
    alone.refusal(503);

    fs::remove_file(&obstacles[0]).unwrap();
    cluster.until_whole().await;
    cluster[0].wipe().await;
    assert_stored(&cluster.clients(&[1, 2]), "f", &bytes).await;
}
