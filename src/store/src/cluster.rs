//! What a node does because it has peers.
//!
//! `peers` finds out who is at each address. `network` carries Raft's calls there, `answers` takes
//! them, and `transfer` moves snapshots. `plan` decides about founding and membership, and
//! `steward` acts on that. `health` publishes whether the node has consensus.

pub(crate) mod answers;
pub(crate) mod health;
pub(crate) mod network;
mod pace;
pub(crate) mod peers;
pub(crate) mod plan;
pub(crate) mod steward;
pub(crate) mod transfer;

#[cfg(test)]
mod tests;
