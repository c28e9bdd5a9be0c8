//! What nodes say to each other. These types are a wire format, like those of `command`.

use std::io;

use bytes::Bytes;
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::command::Verdict;
use crate::quorum::Standing;
use crate::raft::{LogId, NodeId, SnapshotMeta, Types, Vote};

/// A request with the sender's cluster, which may have changed since the handshake.
pub(crate) type Call = (Option<u64>, Request);

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// With the leader's store time.
    Append(AppendEntriesRequest<Types>, u64),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    TakeOver(TransferLeaderRequest<Types>),
    /// A producer's envelope, for the leader.
    Propose(Bytes),
    /// Asks whom the node follows, for a read.
    Standing,
    /// Announces the sender, and asks for a [`Report`].
    Report,
    /// From the rest of the node to its like.
    Question(Bytes),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    Append(Appended),
    /// With the voter's store time, if it has had it from a leader.
    Vote(VoteResponse<Types>, Option<u64>),
    TakeOver(TransferLeaderResponse<Types>),
    Proposed(Verdict),
    Standing(Standing),
    Report(Report),
    Answer(Bytes),
    /// The node cannot do that now.
    Declined,
}

/// Raft's [`AppendResult`], which has no wire form of its own.
#[derive(Serialize, Deserialize)]
pub(crate) enum Appended {
    Upto(Option<LogId>),
    Conflict(LogId, Option<Vec<LogId>>),
    HigherVote(Vote),
}

impl From<AppendResult<Types>> for Appended {
    fn from(result: AppendResult<Types>) -> Self {
        match result {
            Ok(last) => Self::Upto(last),
            Err(AppendError::Conflict { log_id, hint }) => {
                Self::Conflict(log_id, hint.map(|hint| hint.log_ids))
            }
            Err(AppendError::HigherVote(vote)) => Self::HigherVote(vote),
        }
    }
}

impl From<Appended> for AppendResult<Types> {
    fn from(appended: Appended) -> Self {
        match appended {
            Appended::Upto(last) => Ok(last),
            Appended::Conflict(log_id, hint) => {
                let hint = hint.map(ConflictHint::new);
                Err(AppendError::Conflict { log_id, hint })
            }
            Appended::HigherVote(vote) => Err(AppendError::HigherVote(vote)),
        }
    }
}

/// What a node says of itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) node: NodeId,
    /// `None` means that it is empty.
    pub(crate) cluster: Option<u64>,
    /// Who answers at each address of its peer list.
    pub(crate) listed: Vec<Option<NodeId>>,
    pub(crate) applied: Option<u64>,
    /// Whether it has set damaged data aside, so that being empty does not mean being new.
    pub(crate) had_data: bool,
    /// The highest command level that it knows.
    pub(crate) level: u32,
    pub(crate) volume: crate::space::Volume,
    /// Whether it has been told to stop.
    pub(crate) is_stopping: bool,
}

/// The first frame on a connection of its own.
#[derive(Serialize, Deserialize)]
pub(crate) enum Opening {
    Snapshot(Offer),
    Blobs(crate::files::port::Ask),
}

/// What a snapshot's stream starts with.
#[derive(Serialize, Deserialize)]
pub(crate) struct Offer {
    pub(crate) cluster: Option<u64>,
    pub(crate) vote: Vote,
    pub(crate) meta: SnapshotMeta,
}

pub(crate) fn encode(message: &impl Serialize) -> Bytes {
    let bytes = rmp_serde::to_vec(message).expect("a message can be written to memory");
    bytes.into()
}

/// The decoder's own message is left out: it may quote a stored value.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    rmp_serde::from_slice(bytes).map_err(|_| io::Error::other("a peer's message is not understood"))
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;
    use slimgate_fuzz::{damaged, seeded};

    use super::*;
    use crate::testing::{log_id, raw_entry};

    fn calls() -> Vec<Bytes> {
        let append = AppendEntriesRequest {
            vote: Vote::new_committed(1, 9),
            prev_log_id: Some(log_id(1, 4)),
            entries: vec![raw_entry(5, 1000, "a"), raw_entry(6, 1000, "")],
            leader_commit: Some(log_id(1, 3)),
        };
        let requests = [
            Request::Append(append, 1000),
            Request::Vote(VoteRequest::new(Vote::new(2, 9), Some(log_id(1, 6)))),
            Request::Propose("envelope".into()),
        ];
        requests.map(|request| encode(&(Some(7), request))).into()
    }

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn a_call_is_no_larger_than_the_bytes_that_it_came_in(
            bytes in damaged(prop::sample::select(calls())),
        ) {
            if let Ok(call) = decode::<Call>(&bytes) {
                let again = encode(&call);
                // A variant may come as its number, and is written as its name.
                prop_assert!(again.len() <= bytes.len() + 32);
                prop_assert_eq!(encode(&decode::<Call>(&again).unwrap()), again);
            }
        }
    }
}
