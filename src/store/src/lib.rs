//! The Raft store behind the data routes. This is the only crate that sees openraft.
//!
//! A write's way:
//!
//! 1. A [`Store`] handle puts a mutation in the `queue`.
//! 2. The `producer` seals all that waits into one batch (`command`), in an `envelope`.
//! 3. The `leader` stamps the batch with the `clock`, and a quorum syncs it to the `log`.
//! 4. The `machine` applies it to the `state`, and each caller gets its own outcome.
//!
//! Reads go to the state from the caller's thread, once `reads` has confirmed that it is current.
//! All else runs on the thread of `service`, the links to the rest of the `cluster` too.

mod backup;
pub mod calls;
mod clock;
mod cluster;
mod command;
mod condition;
mod counter;
mod envelope;
mod error;
mod files;
mod folder;
mod key;
mod leader;
mod levels;
mod listing;
mod log;
mod machine;
mod message;
mod metrics;
mod nodes;
mod opened;
mod options;
mod producer;
mod queue;
mod quorum;
mod raft;
mod reads;
mod retention;
pub mod schedules;
mod service;
mod space;
mod state;
mod status;
mod stopped;
mod store;
mod tunnels;

pub use backup::{Archive, ArchiveError, Backup, RestoreError, Summary};
pub use cluster::peers::Outlook;
pub use condition::{Condition, Revision, Revisions, Versioned};
pub use counter::{CounterError, Decimal, InvalidDecimal};
pub use envelope::PROTOCOL;
pub use error::{Error, OpenError};
pub use files::{Blob, Claim, Download, File, FileOptions, Hash, Label, NewFile, Pinned};
pub use folder::read_admin_token;
pub use key::{Id, InvalidId, Space};
pub use listing::{Listing, Page, Selection};
pub use options::{ClusterOptions, Membership, Options, PeerList, TlsFiles};
pub use slimgate_peer::Tunnel;
pub use space::{Full, Quotas};
pub use state::Listed;
pub use status::{ClusterStatus, MemberStatus, Role, SpaceStatus, Use, VolumeStatus};
pub use stopped::{Holdings, Stopped};
pub use store::{MAX_VALUE_BYTES, Store, Ttl};

const BUILD: &str = env!("CARGO_PKG_VERSION");

#[cfg(test)]
mod testing;
