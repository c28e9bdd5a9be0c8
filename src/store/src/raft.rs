//! The types and settings that openraft runs with.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use openraft::SnapshotPolicy;
use openraft::type_config::alias;
use serde::{Deserialize, Serialize};

use crate::command::Verdict;
use crate::machine::Machine;
use crate::retention::MAX_HOLD;
use crate::space::Limits;
use crate::state::Rows;

openraft::declare_raft_types!(pub(crate) Types: D = Proposal, R = Verdict);

pub(crate) type NodeId = u64;
pub(crate) type Raft = openraft::Raft<Types, Machine>;
pub(crate) type Entry = alias::EntryOf<Types>;
pub(crate) type LogId = alias::LogIdOf<Types>;
pub(crate) type Membership = alias::StoredMembershipOf<Types>;
pub(crate) type Payload = alias::EntryPayloadOf<Types>;
pub(crate) type Snapshot = alias::SnapshotOf<Types, Rows>;
pub(crate) type SnapshotMeta = alias::SnapshotMetaOf<Types>;
pub(crate) type Vote = alias::VoteOf<Types>;

/// A producer's envelope with the leader's stamp. The stamp is outside, so a retry sends the same
/// bytes.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Proposal {
    pub(crate) time: u64,
    pub(crate) envelope: Bytes,
    pub(crate) limits: Limits,
}

// Never the content: openraft logs entries, and they hold values and tokens.
impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes at {}", self.envelope.len(), self.time)
    }
}

impl fmt::Debug for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// How long a follower refuses to vote against a leader that it has heard from.
pub(crate) const LEASE: Duration = Duration::from_millis(600);

pub(crate) fn config(has_timers: bool) -> openraft::Config {
    let lease = LEASE.as_millis() as u64;
    openraft::Config {
        cluster_name: "slimgate".into(),
        enable_tick: has_timers,
        enable_heartbeat: has_timers,
        enable_elect: has_timers,
        heartbeat_interval: 100,
        election_timeout_min: lease / 2,
        election_timeout_max: lease,
        // A node that returns must not depose a leader that is doing well.
        enable_pre_vote: Some(true),
        enable_leader_restore: Some(false),
        // That would silence a leader, and so depose it, whenever a sync outlasts the lease.
        // `network` silences only one that is cut off.
        quorum_loss_probe_interval: None,
        backoff: Some("20ms 40ms ...200ms".into()),
        install_snapshot_timeout: MAX_HOLD.as_millis() as u64,
        // `retention` asks for both, since it counts bytes and waits for followers.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        ..Default::default()
    }
}
