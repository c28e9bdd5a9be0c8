//! What a node can tell about its cluster.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The cluster as one node sees it. Ids are 16 hexadecimal digits.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterStatus {
    /// `None` until the node has founded or joined a cluster.
    pub cluster_id: Option<String>,
    /// The protocol that the node speaks.
    pub protocol: String,
    /// The node's release.
    pub build: String,
    /// The node that answers. `None` while its store is closed.
    pub node: Option<String>,
    /// `None` while the node knows of no leader.
    pub leader: Option<String>,
    /// Why the node is not where its peer list says it should be, if so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trouble: Option<String>,
    /// In order of address.
    pub members: Vec<MemberStatus>,
    /// `None` while the node's store is closed.
    pub space: Option<SpaceStatus>,
    /// Whether a restore is under way, or was interrupted.
    pub is_restoring: bool,
}

/// What is stored, and how much may be.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct SpaceStatus {
    /// The quota that holds while this node leads.
    pub quota_bytes: u64,
    /// What counts against it.
    pub used: Use,
    /// This node's, then those of the other listed nodes as they last reported them.
    pub volumes: Vec<VolumeStatus>,
}

/// What stored data takes on each member's disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = SpaceUse)]
pub struct Use {
    /// Sets and hashsets.
    pub sets_bytes: u64,
    /// Files, and uploads under way.
    pub files_bytes: u64,
    /// Queued calls, results and dead letters.
    pub queues_bytes: u64,
}

impl Use {
    /// Each kind's name and bytes.
    pub fn by_kind(&self) -> [(&'static str, u64); 3] {
        [
            ("sets", self.sets_bytes),
            ("files", self.files_bytes),
            ("queues", self.queues_bytes),
        ]
    }

    /// All kinds together.
    pub fn total(&self) -> u64 {
        self.by_kind().iter().map(|(_, bytes)| bytes).sum()
    }
}

/// The file system of a node's data folder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct VolumeStatus {
    /// The node's entry in the peer list. `None` for the node that answers.
    pub address: Option<String>,
    /// 0 if the file system does not say.
    pub size_bytes: u64,
    /// With the room that the node keeps in reserve.
    pub free_bytes: u64,
    /// Whether too little is free to take writes.
    pub is_full: bool,
}

/// One member of the cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct MemberStatus {
    /// Minted with the member's data folder.
    pub id: String,
    /// Its entry in the peer list. Empty for a node that has never had peers.
    pub address: String,
    /// What it does.
    pub role: Role,
    /// The last log entry that it has applied. `None` if it does not answer.
    pub applied_index: Option<u64>,
    /// How many entries it is behind the member that is furthest. `None` if it does not answer.
    pub lag: Option<u64>,
}

/// What a member does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = MemberRole)]
pub enum Role {
    /// Orders the writes.
    Leader,
    /// Votes, and holds a copy.
    Follower,
    /// Is catching up, and does not vote yet.
    Learner,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Leader => "leader",
            Self::Follower => "follower",
            Self::Learner => "learner",
        })
    }
}
