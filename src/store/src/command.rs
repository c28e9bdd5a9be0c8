//! What the log carries, and what applying it answers.
//!
//! These types are a disk and wire format: MessagePack, with fields by position and variants by
//! name. Add a variant, or a last field with a default; never reorder or rename. After a
//! release, either needs a new level: see `levels`.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::calls::Acceptance;
use crate::calls::command::{Change, Command};
use crate::counter::Amount;
use crate::key::Key;
use crate::raft::NodeId;
use crate::state::blobs;
use crate::{Claim, Condition, CounterError, Full, Revision, Space, Ttl, Versioned, schedules};

/// Mutations of one producer that are applied together, in order, at most once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Batch {
    pub(crate) producer: NodeId,
    /// Goes up each time that the producer's store opens.
    pub(crate) generation: u64,
    /// Counts from 1 in each generation.
    pub(crate) sequence: u64,
    /// Tells a retry from another batch. A mutation's id is this and its position.
    pub(crate) request: u64,
    pub(crate) mutations: Vec<Mutation>,
    /// The last entry that the producer had applied when it sealed the batch.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(crate) seen: u64,
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Mutation {
    /// Without a `ttl`, clears the expiry.
    Set {
        key: Key,
        value: Bytes,
        ttl: Option<Ttl>,
    },
    Delete {
        key: Key,
    },
    /// Without a `ttl`, keeps the expiry.
    Add {
        key: Key,
        amount: Amount,
        ttl: Option<Ttl>,
    },
    /// Removes up to `limit` values that have expired by the entry's time.
    Sweep {
        space: Space,
        limit: u32,
    },
    /// Allows the commands up to a level, which every member has said that it knows.
    RaiseLevel {
        to: u32,
    },
    /// Takes `candidate` as the admin token, unless there is one.
    MintAdminToken {
        candidate: String,
    },
    /// Applies `then` only if the value at `key` meets `condition`, by the entry's time.
    If {
        key: Key,
        condition: Condition,
        then: Box<Mutation>,
    },
    /// Like `Set`, with an encoded [`File`](crate::File). Does nothing if the claim has lapsed.
    PutFile {
        key: Key,
        file: Bytes,
        claim: Option<Claim>,
        ttl: Option<Ttl>,
    },
    Blobs(blobs::Change),
    /// One step of the restore that `ticket` names.
    Restore {
        ticket: u64,
        step: crate::state::restore::Step,
    },
    Calls(Box<Command>),
    Schedules(Box<schedules::Command>),
}

impl Mutation {
    /// The level that the cluster needs for it. One that is added after a release gets the next.
    pub(crate) fn level(&self) -> u32 {
        match self {
            Self::If { then, .. } => then.level(),
            _ => crate::levels::FIRST,
        }
    }

    /// Whether a full disk makes `apply` refuse it.
    pub(crate) fn needs_room(&self) -> bool {
        match self {
            Self::If { then, .. } => then.needs_room(),
            Self::Calls(command) => matches!(**command, Command::On(_, Change::Accept { .. })),
            Self::Schedules(command) => !matches!(**command, schedules::Command::Remove(_)),
            _ => matches!(
                self,
                Self::Set { .. } | Self::Add { .. } | Self::PutFile { .. }
            ),
        }
    }

    /// Whether a caller can be told to come back. The rest ends work that was accepted, frees room
    /// or is due now.
    pub(crate) fn is_new_work(&self) -> bool {
        self.needs_room() && !matches!(self, Self::Schedules(_))
    }

    /// No less than the bytes that it takes in a batch.
    pub(crate) fn size(&self) -> usize {
        const FRAMING: usize = 96;
        FRAMING
            + match self {
                Self::Set { key, value, .. } => key.id.as_str().len() + value.len(),
                Self::Delete { key } | Self::Add { key, .. } => key.id.as_str().len(),
                Self::Sweep { .. } | Self::RaiseLevel { .. } => 0,
                Self::PutFile { key, file, .. } => key.id.as_str().len() + file.len() + 64,
                Self::Blobs(change) => change.size(),
                Self::Restore { step, .. } => step.size(),
                Self::Calls(command) => command.size(),
                Self::Schedules(command) => command.size(),
                Self::MintAdminToken { candidate } => candidate.len(),
                Self::If {
                    key,
                    condition,
                    then,
                } => key.id.as_str().len() + condition.size() + then.size(),
            }
    }
}

/// The answer to one mutation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Outcome {
    Done,
    Stored(Revision),
    /// A counter's new text.
    Counted(Versioned<String>),
    Refused(CounterError),
    ConditionUnmet,
    /// There is no room for it. Nothing changed.
    Full(Full),
    /// A restore has not finished. Nothing changed.
    Restoring,
    Accepted(Acceptance),
    /// How many calls or schedules were changed.
    Changed(u64),
}

/// The answer to one log entry.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Verdict {
    /// One outcome for each mutation.
    Applied(Vec<Outcome>),
    /// The batch was applied before, with these outcomes.
    Replayed(Vec<Outcome>),
    /// An earlier batch of the producer is missing. Nothing changed.
    Gap,
    /// The producer has moved past this batch, or was removed since. Nothing changed.
    Stale,
    /// The payload is not an envelope of ours. Nothing changed.
    Skipped { command_id: Option<u8> },
    /// The entry is one of Raft's own.
    NoBatch,
}
