//! `slimgate cluster recover`: a new cluster from one survivor.

use std::fs;

use super::harness::Cluster;
use crate::backup::{everything, fill};
use crate::support::{Operator, Signal, eventually};

#[tokio::test]
async fn one_survivor_starts_a_new_cluster_that_old_members_cannot_mix_with() {
    let (mut cluster, operator) = (Cluster::of_three().await, Operator::new());
    // The leader has every acknowledged write, and may not have noted the last one's commit.
    let survivor = cluster.until_whole().await;
    let (lost, data) = (cluster.others(survivor), cluster[survivor].data());
    fill(&cluster[survivor]).await;
    let expected = everything(&cluster[survivor]).await;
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
    for &old in &lost {
        cluster[old].until_logged(&["was recovered from"]).await;
        let write = cluster[old].post("/data/sets/split").send();
        let read = cluster[old].get("/data/sets/empty").send();
        let (write, read) = tokio::join!(write, read);
        assert_eq!((write.status, read.status), (503, 503));
        assert_eq!(cluster[old].status_of("/ready").await, 503);
    }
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
