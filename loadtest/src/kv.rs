//! Key-value stores under load: slimgate's, etcd and Redis, driven by one generator.

mod cluster;
mod connection;
mod etcd;
mod load;

pub(crate) use self::cluster::{Cluster, Scratch, bytes_under};
pub(crate) use self::load::{Extent, Load, Operation, Tally, Values};

/// What is at the other end of a connection.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum System {
    #[value(skip)]
    Slimgate,
    /// Three nodes, over gRPC
    Etcd,
    /// One node, with `appendfsync always`
    Redis,
}
