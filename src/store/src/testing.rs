//! What this crate's tests share.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use openraft::impls::leader_id_adv::LeaderId;
use prometheus::Registry;

use crate::command::{Batch, Mutation};
use crate::key::Key;
use crate::metrics::Metrics;
use crate::raft::{Entry, LogId, Payload, Proposal};
use crate::{Condition, Id, Revisions, Space, Ttl, envelope};

pub(crate) fn metrics() -> Arc<Metrics> {
    Arc::new(Metrics::register(&Registry::new()).unwrap())
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        write!(text, "{byte:02x}").unwrap();
        text
    })
}

pub(crate) fn id(text: &str) -> Id {
    text.to_owned().try_into().unwrap()
}

pub(crate) fn key(text: &str) -> Key {
    let (space, id) = (Space::Sets, id(text));
    Key { space, id }
}

/// A `ttl` of 0 is none.
pub(crate) fn set(name: &str, value: impl Into<Bytes>, ttl: u64) -> Mutation {
    Mutation::Set {
        key: key(name),
        value: value.into(),
        ttl: Ttl::new(ttl),
    }
}

pub(crate) fn only_if(
    name: &str,
    required: Option<Revisions>,
    excluded: Option<Revisions>,
    then: Mutation,
) -> Mutation {
    Mutation::If {
        key: key(name),
        condition: Condition { required, excluded },
        then: Box::new(then),
    }
}

pub(crate) fn batch(sequence: u64, mutations: Vec<Mutation>) -> Batch {
    Batch {
        producer: 9,
        generation: 2,
        sequence,
        request: 100 + sequence,
        mutations,
        seen: 0,
    }
}

pub(crate) fn log_id(term: u64, index: u64) -> LogId {
    LogId::new(LeaderId { term, node_id: 9 }, index)
}

pub(crate) fn raw_entry(index: u64, time: u64, envelope: impl Into<Bytes>) -> Entry {
    let envelope = envelope.into();
    Entry {
        log_id: log_id(1, index),
        payload: Payload::Normal(Proposal {
            time,
            envelope,
            limits: Default::default(),
        }),
    }
}

pub(crate) fn entry(index: u64, time: u64, batch: &Batch) -> Entry {
    raw_entry(index, time, envelope::seal(batch))
}

pub(crate) async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    let waiting = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    let patience = Duration::from_secs(60);
    tokio::time::timeout(patience, waiting).await.unwrap();
}
