//! Backups of a cluster that is in use, and restores into several nodes.

use std::cell::Cell;

use futures_util::future::join_all;

use super::harness::Cluster;
use crate::backup::{everything, fill, node};
use crate::files::{content, on_disk, upload};
use crate::support::{Client, Gateway, Operator, Signal, eventually, wait_for};

const WRITERS: usize = 4;
const KEYS: u64 = 3;

/// The first key of each writer is a file, and the second a value of several rows.
fn path(writer: usize, key: u64) -> (String, String) {
    let (kind, id) = (
        if key == 0 { "files" } else { "sets" },
        format!("w{writer}-{key}"),
    );
    (
        format!("/data/{kind}?id={id}"),
        format!("/data/{kind}/{id}"),
    )
}

fn value(writer: usize, step: u64) -> Vec<u8> {
    let rest = content(
        step * 10 + writer as u64,
        [40_000, 70_000, 0][(step % KEYS) as usize],
    );
    [&step.to_be_bytes()[..], &rest].concat()
}

/// Writes its steps to its keys in turn, so that only consecutive steps are ever there together.
async fn write(client: Client, writer: usize, done: &Cell<u64>, stop: &Cell<bool>) {
    while !stop.get() {
        let step = done.get();
        let call = client
            .post(&path(writer, step % KEYS).0)
            .body(value(writer, step));
        done.set(step + u64::from(call.send().await.status == 200));
    }
}

#[tokio::test]
async fn a_backup_under_load_restores_to_a_state_that_existed() {
    let often = || Gateway::with([]).setting("SlimData__SnapshotIntervalEntries", "40");
    let (cluster, operator) = (Cluster::of(3, often).await, Operator::new());
    let (done, stop) = (<[Cell<u64>; WRITERS]>::default(), Cell::new(false));
    let writers = (0..WRITERS).map(|it| write(*cluster[it % 3], it, &done[it], &stop));
    let backups = async {
        let mut bounds = Vec::new();
        for node in 0..3 {
            let from = done.each_ref().map(Cell::get);
            let moved_on = async || (0..WRITERS).all(|it| done[it].get() > from[it] + KEYS);
            eventually("the writers go on", moved_on).await;
            let (name, before) = (format!("b{node}"), done.each_ref().map(Cell::get));
            let taken = async || {
                operator
                    .run_at(&cluster[node], &["backup", &name])
                    .await
                    .code
                    == Some(0)
            };
            eventually("a backup between elections", taken).await;
            bounds.push((name, before, done.each_ref().map(Cell::get)));
        }
        stop.set(true);
        bounds
    };
    for (name, before, after) in tokio::join!(backups, join_all(writers)).0 {
        let new = node().start().await;
        operator
            .run_at(&new, &["restore", &name])
            .await
            .ended(0, "Restored");
        for writer in 0..WRITERS {
            let mut steps = Vec::new();
            for key in 0..KEYS {
                let body = new.get(&path(writer, key).1).send().await.body;
                let step = u64::from_be_bytes(*body.first_chunk().unwrap());
                assert!(body == value(writer, step), "{name} {writer} {key}");
                steps.push(step);
            }
            steps.sort();
            assert_eq!(steps[2] - steps[0], KEYS - 1, "{name}: {steps:?}");
            assert!((before[writer] - 1..=after[writer]).contains(&steps[2]));
        }
    }
}

#[tokio::test]
async fn a_restore_through_a_follower_reaches_every_node_even_one_that_was_away() {
    let (old, operator) = (node().start().await, Operator::new());
    fill(&old).await;
    upload(&old, "other", &content(2, 50_000)).send().await;
    operator
        .run_at(&old, &["backup", "b"])
        .await
        .ended(0, "Wrote");
    let mut cluster = Cluster::of_three().await;
    let followers = cluster.others(cluster.until_whole().await);
    cluster[followers[0]].stop(Signal::KILL).await;
    wait_for("a restore between elections", async || {
        let restore = operator
            .run_at(&cluster[followers[1]], &["restore", "b"])
            .await;
        (restore.code == Some(0)).then_some(())
    })
    .await;
    cluster.start(&followers[..1]).await;
    for node in 0..3 {
        let has_files = async || on_disk(&cluster[node].data()).len() == 2;
        eventually("it has its own copies", has_files).await;
        cluster.until_whole().await;
        assert!(everything(&cluster[node]).await == everything(&old).await);
    }
}

#[tokio::test]
async fn a_restored_folder_is_the_start_of_a_cluster() {
    let (old, operator) = (node().start().await, Operator::new());
    fill(&old).await;
    operator
        .run_at(&old, &["backup", "b"])
        .await
        .ended(0, "Wrote");
    let mut cluster = Cluster::planned(3, || Gateway::with([])).await;
    let data = cluster[1].data();
    let restore = ["restore", "b", "--data", data.to_str().unwrap()];
    operator.run(&restore).await.ended(0, "Restored");
    cluster.start_all().await;
    assert!(everything(&cluster[2]).await == everything(&old).await);
}
