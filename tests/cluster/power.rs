//! Power cuts. A killed process leaves its writes in the page cache, so these tests also put each
//! file back as it was at its last sync. Names are taken to be durable at once.

use std::fs;
use std::os::unix::fs::MetadataExt;

use super::caller::{assert_samples, write_samples};
use super::calls::Traffic;
use super::files::{assert_stored, store};
use super::harness::Cluster;
use super::load::Load;
use super::node::{Node, files_in};
use super::preload::preload;
use crate::files::content;
use crate::support::Gateway;

const COPIES: &str = "synced";

fn discard_unsynced_bytes(node: &Node) {
    for file in files_in(&node.data()) {
        let inode = file.metadata().unwrap().ino();
        let copy = node.beside_data(COPIES).join(inode.to_string());
        let synced = if copy.exists() {
            fs::read(copy).unwrap()
        } else {
            Vec::new()
        };
        fs::write(file, synced).unwrap();
    }
}

async fn survives_power_cuts(size: usize) {
    let mut calls = Traffic::new();
    // So that some cuts come during a snapshot, or after its purge of the log.
    let setup =
        || Gateway::with([calls.function()]).setting("SlimData__SnapshotIntervalEntries", "25");
    let mut cluster = Cluster::planned(size, setup).await;
    let all = cluster.listed.clone();
    for &node in &all {
        let copies = cluster[node].beside_data(COPIES);
        fs::create_dir(&copies).unwrap();
        cluster[node].set("SYNCED_COPIES", copies);
        preload(&mut cluster[node], "synced_copies").await;
    }
    cluster.start_all().await;
    write_samples(&cluster[0]).await;
    for round in 0..3 {
        let leader = cluster.until_whole().await;
        let load = Load::on(&cluster.clients(&all)).await;
        load.until_more(5 + 3 * round).await;
        let file = content(round, 300_000);
        store(&cluster[leader], "file", &file).await;
        calls.start(cluster.clients(&all));
        calls.until_more(6).await;
        cluster.kill_all().await;
        let mut ledger = load.stop().await;
        calls.stop().await;
        all.iter()
            .for_each(|&node| discard_unsynced_bytes(&cluster[node]));

        // Any majority must have it all: also the one that lacks the leader's copy.
        let (absent, majority) = all
            .iter()
            .partition::<Vec<_>, _>(|&&it| size > 1 && it == leader);
        for nodes in [majority, absent] {
            cluster.start(&nodes).await;
            ledger.assert_kept_by(&cluster.clients(&nodes)).await;
            assert_stored(&cluster.clients(&nodes), "file", &file).await;
        }
    }
    calls.assert_kept(&cluster[0]).await;
    assert_samples(&cluster.clients(&all)).await;
    for node in all {
        let log = cluster[node].log();
        assert!(!log.contains("damaged"), "{log}");
    }
}

#[tokio::test]
async fn acknowledged_writes_survive_a_power_cut_of_all_three_nodes() {
    survives_power_cuts(3).await;
}

#[tokio::test]
async fn acknowledged_writes_survive_a_power_cut_of_a_lone_node() {
    survives_power_cuts(1).await;
}
