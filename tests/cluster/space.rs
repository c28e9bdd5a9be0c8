//! Clusters at their quota, and on disks that are full.

use std::time::{Duration, Instant};

use super::harness::Cluster;
use crate::files::content;
use crate::space::{MIB, Volume, fill_up, until_status};
use crate::support::{Gateway, Setup, Signal, Upstream, eventually};

#[tokio::test]
async fn a_cluster_at_its_quota_is_brought_back_through_the_api_alone() {
    let small = || Gateway::with([]).setting("SlimGate__QuotaBytes", "1000000");
    let mut cluster = Cluster::of(3, small).await;
    let leader = cluster.until_whole().await;
    let others = cluster.others(leader);
    let stored = fill_up(&cluster[others[0]], "v", 60_000, "quota").await;

    cluster[leader].stop(Signal::KILL).await;
    cluster.leader_among(&others).await;
    for &node in &others {
        assert_eq!(fill_up(&cluster[node], "w", 60_000, "quota").await, [""; 0]);
        until_status(&cluster[node], "GET", &stored[0], 200).await;
    }
    for path in &stored[..3] {
        until_status(&cluster[others[1]], "DELETE", path, 204).await;
    }
    cluster.start(&[leader]).await;
    cluster.until_whole().await;
    assert!(
        !fill_up(&cluster[leader], "w", 60_000, "quota")
            .await
            .is_empty()
    );
}

async fn on_volumes(sizes: [u64; 3], setup: impl Fn() -> Setup) -> (Cluster, Vec<Volume>) {
    let (mut cluster, mut volumes) = (Cluster::planned(3, setup).await, Vec::new());
    for (node, size) in sizes.into_iter().enumerate() {
        volumes.push(Volume::of(size * MIB).await);
        cluster[node].set("SlimData__Directory", volumes[node].data());
    }
    cluster.start_all().await;
    (cluster, volumes)
}

#[tokio::test]
#[ignore = "needs unshare, and leave to mount"]
async fn disks_that_fill_during_writes_lose_nothing_and_writes_resume_with_room() {
    let app = Upstream::echo();
    let (mut cluster, volumes) = on_volumes([128; 3], || Gateway::before(app.url())).await;
    let clogging = async {
        until_status(&cluster[1], "GET", "/data/sets/v40", 200).await;
        volumes.iter().for_each(Volume::clog);
    };
    let (stored, ()) = tokio::join!(fill_up(&cluster[0], "v", 100_000, "disk"), clogging);
    for is_restarted in [false, true] {
        if is_restarted {
            cluster.kill_all().await;
            cluster.start_all().await;
        }
        for node in 0..3 {
            let started = Instant::now();
            let write = cluster[node].post("/data/sets/more").send().await;
            assert!(matches!(write.status, 503 | 507), "{write:?}");
            assert!(started.elapsed() < Duration::from_secs(30));
            assert_eq!(cluster[node].status_of("/function/app").await, 200);
            until_status(&cluster[node], "GET", &stored[0], 200).await;
        }
    }
    until_status(&cluster[2], "DELETE", &stored[0], 204).await;

    volumes.iter().for_each(Volume::unclog);
    for node in 0..3 {
        until_status(&cluster[node], "POST", "/data/sets/more", 200).await;
        for path in &stored[1..] {
            let seed = path.rsplit('v').next().unwrap().parse().unwrap();
            let is_whole =
                async || cluster[node].get(path).send().await.body == content(seed, 100_000);
            eventually(path, is_whole).await;
        }
    }
}

#[tokio::test]
#[ignore = "needs unshare, and leave to mount"]
async fn the_smallest_volume_sets_the_quota_and_one_full_disk_stops_nobody() {
    let (cluster, volumes) = on_volumes([128, 128, 64], || Gateway::with([])).await;
    for node in 0..3 {
        assert_eq!(cluster[node].view().await["space"]["quotaBytes"], 32 * MIB);
    }
    let leader = cluster.until_whole().await;
    volumes[leader].clog();
    let others = cluster.others(leader);
    cluster.leader_among(&others).await;
    until_status(&cluster[others[0]], "POST", "/data/sets/a", 200).await;
}
