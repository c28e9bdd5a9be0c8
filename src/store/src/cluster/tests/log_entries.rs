//! Payloads that no producer of ours would send, put to a real leader.

use bytes::Bytes;

use super::nodes::{Cluster, eventually};
use crate::command::{Batch, Mutation, Verdict};
use crate::counter::Amount;
use crate::envelope;
use crate::testing::key;

/// Sends the same bytes until they are answered, as a producer does.
async fn propose(cluster: &Cluster, payload: Bytes) -> Verdict {
    let (opened, mut verdict) = (cluster.opened(0), None);
    eventually(async || {
        let (sender, payload) = (opened.clone(), payload.clone());
        let sent = async move { sender.propose(payload).await };
        verdict = opened.runtime.spawn(sent).await.unwrap();
        verdict.is_some()
    })
    .await;
    verdict.unwrap()
}

/// An increment from a later generation of node 2.
fn increment(cluster: &Cluster, sequence: u64) -> Bytes {
    let (identity, amount) = (cluster.opened(2).identity, Amount::Integer(1));
    envelope::seal(&Batch {
        producer: identity.node,
        generation: identity.generation + 1,
        sequence,
        request: sequence,
        mutations: vec![Mutation::Add {
            key: key("n"),
            amount,
            ttl: None,
        }],
        seen: 0,
    })
}

#[tokio::test]
async fn every_node_refuses_a_gap_and_answers_a_replay_from_its_record() {
    let cluster = Cluster::of(3).await;
    let send = |sequence| propose(&cluster, increment(&cluster, sequence));
    let (Verdict::Applied(outcomes) | Verdict::Replayed(outcomes)) = send(1).await else {
        panic!("the first batch was refused");
    };
    assert_eq!(send(3).await, Verdict::Gap);
    assert_eq!(send(1).await, Verdict::Replayed(outcomes));
    for at in 0..3 {
        assert_eq!(cluster.counted(at).await, 1);
        assert!(!cluster.shows(at, "command_batch_sequence_gaps_total 0"));
    }
    send(2).await;
    send(3).await;
    assert_eq!(send(1).await, Verdict::Stale);
    assert_eq!(cluster.counted(1).await, 3);
}

#[tokio::test]
async fn every_node_skips_and_counts_a_foreign_payload_and_goes_on() {
    let cluster = Cluster::of(3).await;
    assert!(cluster.shows(0, "raft_last_skipped_index -1"));
    let too_long = [&increment(&cluster, 1)[..], b"!"].concat();
    for (payload, command_id, label, kind) in [
        (b"not ours".to_vec(), None, "unknown", "format"),
        (too_long, Some(1), "1", "size"),
    ] {
        let length = format!("raft_last_skipped_length_bytes {}", payload.len());
        let verdict = propose(&cluster, payload.into()).await;
        assert_eq!(verdict, Verdict::Skipped { command_id });
        for at in 0..3 {
            assert_eq!(cluster.counted(at).await, 0);
            let skipped = &cluster.store(at).shared().metrics.skipped;
            assert!(skipped.with_label_values(&[label]).get() > 0);
            assert!(cluster.shows(at, &length) && !cluster.shows(at, "raft_last_skipped_index -1"));
            assert!(!cluster.shows(at, &format!("raft_command_{kind}_violation_total 0")));
        }
    }
    eventually(async || cluster.shows(1, "snapshot_last_trigger{cause=\"incompatible\"} 1")).await;
    assert_eq!(cluster.count(1).await, 1);
}
