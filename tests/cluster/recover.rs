//! `slimgate cluster recover`: a new cluster from one survivor.

use std::fs;

use futures_util::future::join_all;

use super::harness::Cluster;
use crate::backup::{everything, fill};
use crate::support::{Operator, Signal, eventually};

async fn assert_shut_out(cluster: &Cluster, old: &[usize]) {
    let checks = old.iter().map(async |&old| {
        let node = &cluster[old];
        let says_why = async || {
            let trouble = node.view().await["trouble"].take();
            trouble
                .as_str()
                .is_some_and(|it| it.contains("was recovered from"))
        };
        eventually("it knows of its successor", says_why).await;
        let write = node.post("/data/sets/split").send();
        let (write, read) = tokio::join!(write, node.get("/data/sets/empty").send());
        assert_eq!((write.status, read.status), (503, 503));
        assert_eq!(node.status_of("/ready").await, 503);
    });
    join_all(checks).await;
}

#[tokio::test]
async fn one_survivor_starts_a_new_cluster_that_old_members_cannot_mix_with() {
    let (mut cluster, operator) = (Cluster::of_three().await, Operator::new());
    // The leader has every acknowledged write, and may not have noted the last one's commit.
    let survivor = cluster.until_whole().await;
    let (lost, data) = (cluster.others(survivor), cluster[survivor].data());
    fill(&cluster[survivor]).await;
    let expected = everything(&cluster[survivor]).await;
    let leader = cluster[survivor].id().await;
    let old_id = cluster[survivor].view().await["clusterId"].take();
    let recover = [
        "cluster",
        "recover",
        "--data",
        data.to_str().unwrap(),
        "--yes",
    ];
    operator.run(&recover).await.ended(2, "is in use");
    cluster.kill_all().await;

    // Without a yes it only tells, and the folder stays a member of the old cluster.
    let unasked = operator.run(&recover[..4]).await;
    unasked.ended(2, "What may be lost");
    unasked.ended(2, &format!("leader {leader}, entry"));
    unasked.ended(2, &cluster[lost[0]].listed.to_string());
    cluster.start(&[survivor]).await;
    cluster[survivor].id().await;
    assert_eq!(cluster[survivor].view().await["clusterId"], old_id);
    cluster[survivor].stop(Signal::KILL).await;

    operator
        .run(&recover)
        .await
        .ended(0, "is now the only member");
    operator.run(&recover).await.ended(0, "no other members");
    cluster.start(&[survivor]).await;
    cluster.leader_among(&[survivor]).await;
    assert_ne!(cluster[survivor].view().await["clusterId"], old_id);
    assert!(everything(&cluster[survivor]).await == expected);

    // The two are a majority of the old cluster, behind the same list of addresses.
    cluster.start(&lost).await;
    assert_shut_out(&cluster, &lost).await;
    let write = cluster[survivor].post("/data/sets/new").body("new");
    assert_eq!(write.send().await.status, 200);
    assert_eq!(cluster[survivor].status_of("/data/sets/split").await, 404);
    let view = cluster[survivor].view().await;
    assert_eq!(view["members"].as_array().unwrap().len(), 1);

    // What an old member holds can still be saved, and with an empty folder it joins.
    for &old in &lost {
        cluster[old].stop(Signal::KILL).await;
        let (name, data) = (format!("old{old}"), cluster[old].data());
        let backup = operator
            .run(&["backup", &name, "--data", data.to_str().unwrap()])
            .await;
        assert!(operator.path(&name).exists(), "{backup:?}");
        fs::remove_dir_all(data).unwrap();
    }
    cluster.start(&lost).await;
    cluster.until_whole().await;
    let expected = everything(&cluster[survivor]).await;
    cluster[survivor].stop(Signal::KILL).await;
    let is_served = async || cluster[lost[0]].status_of("/data/sets/new").await == 200;
    eventually("the others lead", is_served).await;
    assert!(everything(&cluster[lost[0]]).await == expected);
}

#[tokio::test]
async fn an_old_majority_stops_for_a_successor_that_it_does_not_list_and_stays_stopped() {
    let (mut cluster, operator) = (Cluster::of_three().await, Operator::new());
    let (survivor, old) = (0, [1, 2]);
    let recover = async |data: std::path::PathBuf| {
        let data = data.to_str().unwrap();
        operator
            .run(&["cluster", "recover", "--yes", "--data", data])
            .await
    };
    // The others run on, with a list in which the survivor's address leads nowhere.
    cluster[survivor].stop(Signal::KILL).await;
    cluster.leader_among(&old).await;
    recover(cluster[survivor].data())
        .await
        .ended(0, "is now the only member");
    cluster.readdress(survivor);
    cluster.start(&[survivor]).await;
    assert_shut_out(&cluster, &old).await;

    cluster.kill_all().await;
    cluster.start(&old).await;
    assert_shut_out(&cluster, &old).await;

    // Should the new cluster be lost too, an old folder is still a way out.
    cluster[1].stop(Signal::TERM).await;
    recover(cluster[1].data())
        .await
        .ended(0, "has been recovered before");
    cluster.start(&[1]).await;
    cluster.leader_among(&[1]).await;
    assert_eq!(cluster[1].post("/data/sets/new").send().await.status, 200);
}
