//! What a node can tell about its cluster.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The cluster as one node sees it. Ids are 16 hexadecimal digits.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
}

/// One member of the cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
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
