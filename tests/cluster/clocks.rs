//! Expiry when the nodes' clocks disagree.

use std::time::{Duration, Instant};

use tokio::time::sleep_until;

use super::caller::{insist, read, write};
use super::harness::Cluster;
use super::preload::preload;
use crate::support::{Client, Gateway, Signal, eventually};

const TTL: Duration = Duration::from_secs(4);

/// The line of the list for `id`, which has its expiry.
async fn listed(client: &Client, id: &str) -> serde_json::Value {
    let list = insist(|| client.get("/data/sets")).await.json();
    let mut lines = list.as_array().unwrap().iter();
    lines.find(|line| line["id"] == id).unwrap().clone()
}

async fn expiry_survives_a_leader_whose_clock_is_off_by(seconds: i32) {
    let mut cluster = Cluster::planned(3, || Gateway::with([])).await;
    for node in [1, 2] {
        cluster[node].set("CLOCK_SHIFT_SECONDS", seconds.to_string());
        preload(&mut cluster[node], "shifted_clock").await;
    }
    cluster.start_all().await;
    // The first node founds, and so leads, unless a busy machine has brought an election.
    eventually("the node with the right time leads", async || {
        let leader = cluster.until_whole().await;
        if leader != 0 {
            cluster[leader].stop(Signal::KILL).await;
            cluster.leader_among(&cluster.others(leader)).await;
            cluster.start(&[leader]).await;
        }
        leader == 0
    })
    .await;

    write(&cluster[1], "long?ttl=600000", "kept").await;
    let expiry = listed(&cluster[0], "long").await;
    let sent = Instant::now();
    write(&cluster[2], &format!("short?ttl={}", TTL.as_millis()), "").await;
    let written = Instant::now();
    write(
        &cluster[0],
        &format!("gone?ttl={}", TTL.as_millis() / 2),
        "",
    )
    .await;
    eventually("a value expires", async || {
        read(&cluster[0], "gone").await.is_none()
    })
    .await;

    cluster[0].stop(Signal::KILL).await;
    let leader = cluster.leader_among(&[1, 2]).await;
    let early = read(&cluster[leader], "short").await.is_none() && sent.elapsed() < TTL;
    assert!(!early, "it expired before its time");
    // Had its time started over with the new leader, it would have a second more to live.
    sleep_until((written + TTL + TTL / 4).into()).await;
    assert_eq!(read(&cluster[leader], "short").await, None);

    cluster.start(&[0]).await;
    for client in cluster.clients(&[0, 1, 2]) {
        assert_eq!(read(&client, "gone").await, None);
        assert_eq!(read(&client, "short").await, None);
        assert_eq!(read(&client, "long").await.unwrap(), "kept");
        assert_eq!(listed(&client, "long").await, expiry);
    }
    let reported = async || (0..3).any(|node| cluster[node].log().contains("clock skew"));
    eventually("the skew is reported", reported).await;
}

#[tokio::test]
async fn a_leader_an_hour_ahead_expires_nothing_early() {
    expiry_survives_a_leader_whose_clock_is_off_by(3600).await;
}

#[tokio::test]
async fn a_leader_an_hour_behind_brings_nothing_back() {
    expiry_survives_a_leader_whose_clock_is_off_by(-3600).await;
}
