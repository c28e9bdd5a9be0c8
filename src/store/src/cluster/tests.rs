//! Whole stores in one process, on loopback ports.

mod decisions;
mod log_entries;
mod nodes;
mod upgrades;

use std::fs;
use std::os::unix::fs::FileExt;

use bytes::Bytes;
use futures_util::future::join_all;
use openraft::raft::{AppendEntriesRequest, VoteRequest, VoteResponse};
use slimgate_model::Nodes;

use self::nodes::{Cluster, eventually, persist};
use crate::command::Verdict;
use crate::message::{Appended, Reply, Report, Request, encode};
use crate::opened::Opened;
use crate::raft::{LogId, Types, Vote};
use crate::testing::{hex, id, log_id, raw_entry};
use crate::{Condition, Error, Space, Ttl};
use openraft::LogIdOptionExt;

#[tokio::test]
async fn any_node_takes_writes_and_every_node_reads_them() {
    let cluster = Cluster::of(3).await;
    for round in 0..30 {
        assert_eq!(cluster.count(round % 3).await, round + 1);
        assert_eq!(cluster.counted((round + 1) % 3).await, round + 1);
    }
    let tokens = join_all((0..3).map(|at| cluster.store(at).admin_token())).await;
    assert!(tokens.iter().all(|token| *token == tokens[0]));
}

#[tokio::test]
async fn nobody_founds_while_a_peer_is_silent() {
    let mut cluster = Cluster::stopped(3);
    cluster.start(0, &[0, 1, 2]);
    cluster.start(1, &[0, 1, 2]);
    let (first, second) = (cluster.opened(0), cluster.opened(1).identity.node);
    eventually(async || first.peers.answering()[1] == Some(second)).await;
    drop(first);
    // The third's port is open and mute, so this outlasts several passes.
    assert!(
        cluster
            .store(0)
            .ask_others(Bytes::new())
            .await
            .iter()
            .all(Result::is_err)
    );
    assert_eq!(cluster.store(0).status().await.cluster_id, None);
    cluster.start(2, &[0, 1, 2]);
    cluster.settle(&[0, 1, 2]).await;
}

#[tokio::test]
async fn without_a_quorum_a_node_refuses_and_says_that_nothing_changed() {
    let mut cluster = Cluster::of(3).await;
    let leader = cluster.leader().await;
    for other in (0..3).filter(|&other| other != leader) {
        cluster.stop(other).await;
    }
    let store = cluster.store(leader).clone();
    eventually(async || !store.is_ready() && !*store.leadership().borrow()).await;
    let write = store.add_integer(id("n"), 1, None, Condition::NONE);
    let (write, read) = tokio::join!(write, store.get(Space::Sets, id("n")));
    assert_eq!(
        (write, read),
        (Err(Error::Unavailable), Err(Error::Unavailable))
    );
    cluster.start((leader + 1) % 3, &[0, 1, 2]);
    assert_eq!(cluster.count(leader).await, 1);
}

#[tokio::test]
async fn a_leader_hands_over_and_no_write_counts_twice() {
    let cluster = Cluster::of(3).await;
    let leader = cluster.leader().await;
    let write = async |at| {
        for _ in 0..50 {
            cluster.count(at).await;
        }
    };
    let hand_over = async {
        eventually(async || cluster.counted(leader).await > 10).await;
        cluster.store(leader).hand_over().await;
    };
    tokio::join!(write(0), write(1), write(2), hand_over);
    eventually(async || cluster.leader().await != leader).await;
    assert_eq!(cluster.counted(leader).await, 150);
}

#[tokio::test]
async fn a_wiped_founder_and_a_damaged_node_replace_their_old_selves() {
    let mut cluster = Cluster::of(3).await;
    for _ in 0..100 {
        cluster.count(1).await;
    }
    let large = Bytes::from(vec![7; 1 << 20]);
    let set = cluster.store(1).set(
        Space::Sets,
        id("large"),
        large.clone(),
        None,
        Condition::NONE,
    );
    set.await.unwrap();
    for _ in 0..50 {
        cluster.count(1).await;
    }
    for at in [0, 2] {
        let old = cluster.store(at).status().await;
        cluster.stop(at).await;
        match at {
            0 => fs::remove_dir_all(cluster.folder(at)).unwrap(),
            _ => fs::write(cluster.folder(at).join("state.redb"), [7; 8192]).unwrap(),
        }
        cluster.start(at, &[0, 1, 2]);
        cluster.settle(&[0, 1, 2]).await;
        let new = cluster.store(at).status().await;
        assert!(new.node != old.node && new.cluster_id == old.cluster_id);
        assert!(
            cluster
                .opened(at)
                .state
                .view()
                .installed()
                .unwrap()
                .is_some()
        );
        assert_eq!(cluster.counted(at).await, 150);
        let read = cluster.store(at).get(Space::Sets, id("large")).await;
        assert!(read.unwrap().unwrap().value == large);
    }
    assert_eq!(
        fs::read_dir(cluster.folder(2).join("damaged"))
            .unwrap()
            .count(),
        1
    );
}

#[tokio::test]
async fn damage_that_a_read_meets_is_not_served_and_heals() {
    let cluster = Cluster::of(3).await;
    // More than the cache holds, so that reads go to the file.
    let (names, value) = (["a", "b", "c"], Bytes::from(b"a marker".repeat(100_000)));
    for name in names {
        let set = || {
            cluster
                .store(0)
                .set(Space::Sets, id(name), value.clone(), None, Condition::NONE)
        };
        persist(set).await;
    }
    cluster.counted(2).await;
    cluster.opened(2).machine.sync().await.unwrap();
    let (old, path) = (
        cluster.opened(2).identity.node,
        cluster.folder(2).join("state.redb"),
    );
    let file = fs::OpenOptions::new().write(true).open(&path).unwrap();
    for (page, bytes) in (0..).zip(fs::read(&path).unwrap().chunks(4096)) {
        if let Some(at) = bytes.windows(8).position(|it| it == b"a marker") {
            file.write_all_at(b"A", page * 4096 + at as u64).unwrap();
        }
    }
    eventually(async || {
        let mut served = 0;
        for name in names {
            if let Ok(read) = cluster.store(2).get(Space::Sets, id(name)).await {
                assert!(read.unwrap().value == value);
                served += 1;
            }
        }
        served == names.len() && cluster.opened(2).identity.node != old
    })
    .await;
    assert!(cluster.folder(2).join("damaged").exists());
}

#[tokio::test]
async fn a_follower_that_lost_an_acknowledged_record_is_sent_it_again() {
    let mut cluster = Cluster::of(3).await;
    let leader = cluster.leader().await;
    let (follower, opening) = ((leader + 1) % 3, cluster.opened(leader).identity);
    cluster.count(follower).await;
    let holds_all = |opened: &Opened| {
        let is_last = |now: &openraft::RaftMetrics<Types>, held: &Option<LogId>| {
            held.index() == now.last_log_index
        };
        opened.raft_now(|now| {
            now.replication
                .iter()
                .flatten()
                .all(|(_, held)| is_last(now, held))
        })
    };
    eventually(async || holds_all(&cluster.opened(leader))).await;
    cluster.stop(follower).await;
    // As after a kill, the state has none of it, and the log ends inside the counter's entry.
    fs::remove_file(cluster.folder(follower).join("state.redb")).unwrap();
    for file in fs::read_dir(cluster.folder(follower).join("raft-log")).unwrap() {
        let path = file.unwrap().path();
        let bytes = fs::read(&path).unwrap();
        if let Some(at) = bytes.windows(7).position(|it| it == b"Integer") {
            fs::write(path, &bytes[..at]).unwrap();
        }
    }
    cluster.start(follower, &[0, 1, 2]);
    assert_eq!(cluster.counted(follower).await, 1);
    assert!(!cluster.opened(follower).had_data);
    assert_eq!(cluster.opened(leader).identity, opening);
}

#[tokio::test]
async fn members_find_each_other_at_new_addresses() {
    let mut cluster = Cluster::of(3).await;
    cluster.count(0).await;
    for at in 0..3 {
        cluster.stop(at).await;
    }
    cluster.change_addresses();
    (0..3).for_each(|at| cluster.start(at, &[0, 1, 2]));
    cluster.settle(&[0, 1, 2]).await;
    assert_eq!(cluster.count(2).await, 2);
}

#[tokio::test]
async fn one_node_grows_to_three_shrinks_to_one_and_takes_the_others_back() {
    let mut cluster = Cluster::stopped(3);
    cluster.start_without_peers(1).unwrap();
    cluster.count(1).await;
    cluster.stop(1).await;
    (0..3).for_each(|at| cluster.start(at, &[0, 1, 2]));
    cluster.settle(&[0, 1, 2]).await;
    assert_eq!(cluster.count(0).await, 2);

    cluster.stop(1).await;
    let refusal = cluster.start_without_peers(1).unwrap_err().to_string();
    assert!(refusal.contains("no peers are set"), "{refusal}");
    cluster.start(1, &[1]);
    cluster.settle(&[1]).await;
    eventually(async || !cluster.store(0).is_ready() && !cluster.store(2).is_ready()).await;
    assert_eq!(cluster.count(1).await, 3);

    cluster.stop(1).await;
    cluster.start(1, &[0, 1, 2]);
    cluster.settle(&[0, 1, 2]).await;
    assert_eq!(cluster.count(2).await, 4);
}

#[tokio::test]
async fn two_nodes_with_data_of_their_own_refuse_to_serve_under_one_list() {
    let mut cluster = Cluster::stopped(2);
    for at in 0..2 {
        cluster.start_without_peers(at).unwrap();
        cluster.count(at).await;
        cluster.stop(at).await;
    }
    cluster.start(0, &[0, 1]);
    assert!(cluster.opened(0).is_rival(), "a silent peer may have data");
    cluster.start(1, &[0, 1]);
    let has_heard = |at| {
        cluster
            .opened(at)
            .peers
            .any_fails_with(&slimgate_peer::Error::OtherCluster)
    };
    eventually(async || (0..2).all(|at| has_heard(at) && cluster.opened(at).is_rival())).await;
    let read = cluster.store(0).get(Space::Sets, id("n")).await;
    assert_eq!(read, Err(Error::Unavailable));
    cluster.stop(0).await;
    fs::remove_dir_all(cluster.folder(0)).unwrap();
    cluster.start(0, &[0, 1]);
    cluster.settle(&[0, 1]).await;
    assert_eq!(cluster.counted(0).await, 1);
}

#[tokio::test]
async fn only_the_newest_set_aside_copy_outlasts_the_repair() {
    let mut cluster = Cluster::of(3).await;
    cluster.stop(2).await;
    let copies = ["999", "1000"].map(|time| cluster.folder(2).join("damaged").join(time));
    copies
        .iter()
        .for_each(|copy| fs::create_dir_all(copy).unwrap());
    cluster.start(2, &[0, 1, 2]);
    eventually(async || !copies[0].exists()).await;
    assert!(copies[1].exists());
}

#[tokio::test]
async fn time_carries_on_under_a_new_leader() {
    const HOUR: u64 = 3_600_000;
    let mut cluster = Cluster::of(3).await;
    for (name, hours) in [("gone", 1), ("kept", 3)] {
        let (store, ttl) = (cluster.store(0), Ttl::new(hours * HOUR));
        persist(|| store.set(Space::Sets, id(name), "v".into(), ttl, Condition::NONE)).await;
    }
    let shared = |at| cluster.store(at).shared();
    let later = shared(0).clock.now() + 2 * HOUR;
    eventually(async || {
        shared(cluster.leader().await).clock.at_least(later);
        (0..3).all(|at| shared(at).metrics.clock_skew.get() < -7000.0)
    })
    .await;
    let leader = cluster.leader().await;
    let other = (leader + 1) % 3;
    cluster.stop(leader).await;
    cluster.counted(other).await;
    let read = |name| cluster.store(other).get(Space::Sets, id(name));
    assert_eq!(read("gone").await, Ok(None));
    assert!(read("kept").await.unwrap().is_some());
}

#[tokio::test]
async fn a_question_gets_one_result_for_each_other_node() {
    let mut cluster = Cluster::of(3).await;
    cluster
        .store(1)
        .answer_with(std::sync::Arc::new(|question| question.slice(1..)));
    cluster.stop(2).await;
    let answers = async || cluster.store(0).ask_others("?yes".into()).await;
    eventually(async || matches!(&answers().await[..], [Ok(yes), Err(_)] if yes == "yes")).await;
}

#[test]
fn messages_keep_their_bytes() {
    let (vote, last) = (Vote::new_committed(1, 9), Some(log_id(1, 4)));
    let append = AppendEntriesRequest {
        vote,
        prev_log_id: last,
        entries: vec![raw_entry(5, 7, "e")],
        leader_commit: last,
    };
    let requests = [
        Request::Append(append, 8),
        Request::Vote(VoteRequest::new(vote, last)),
        Request::PreVote(VoteRequest::new(vote, last)),
        Request::TakeOver(openraft::raft::TransferLeaderRequest::new(vote, 3, last)),
        Request::Propose("e".into()),
        Request::Standing,
        Request::Report,
        Request::Question("q".into()),
    ];
    let replies = [
        Reply::Append(Appended::Upto(last)),
        Reply::Append(Appended::Conflict(log_id(1, 4), Some(vec![log_id(1, 2)]))),
        Reply::Append(Appended::HigherVote(vote)),
        Reply::Vote(VoteResponse::new(vote, last, true), Some(8)),
        Reply::TakeOver(Ok(())),
        Reply::Proposed(Verdict::Gap),
        Reply::Standing(crate::quorum::Standing {
            vote,
            lead: Some(crate::quorum::Lead {
                index: 4,
                voters: vec![[9].into()],
            }),
        }),
        Reply::Report(Report {
            node: 9,
            cluster: Some(5),
            listed: vec![Some(9), None],
            applied: Some(4),
            had_data: false,
            volume: Default::default(),
            level: 1,
            is_stopping: false,
        }),
        Reply::Answer("a".into()),
        Reply::Declined,
    ];
    let golden = concat!(
        "929881a6417070656e64929492920109c392920109049192929201090581a64e6f726d616c9307c4016593cf",
        "ffffffffffffffffcfffffffffffffffffc292920109040881a4566f74659392920109c39292010904c081a7",
        "507265566f74659392920109c39292010904c081a854616b654f7665729392920109c303929201090481a750",
        "726f706f7365c40165a85374616e64696e67a65265706f727481a85175657374696f6ec401719a81a6417070",
        "656e6481a45570746f929201090481a6417070656e6481a8436f6e666c696374929292010904919292010902",
        "81a6417070656e6481aa486967686572566f746592920109c381a4566f7465929392920109c3c39292010904",
        "0881a854616b654f76657281a24f6bc081a850726f706f736564a347617081a85374616e64696e6792929201",
        "09c3920491910981a65265706f72749809059209c004c201920000c2",
        "81a6416e73776572c40161a84465636c696e6564",
    );
    assert_eq!(hex(&encode(&(requests, replies))), golden);
}
