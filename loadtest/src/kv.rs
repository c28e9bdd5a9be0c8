//! Key-value stores under load: slimgate's, etcd and Redis, driven by one generator.

mod cluster;
mod connection;
mod etcd;
mod load;
mod nats;

pub(crate) use self::cluster::{Cluster, Scratch, bytes_under};
pub(crate) use self::connection::Connection;
pub(crate) use self::load::{Extent, Load, Operation, Tally, Values};
pub(crate) use self::nats::Nats;

/// What is at the other end of a connection.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum System {
    #[value(skip)]
    Slimgate,
    /// Three nodes, over gRPC
    Etcd,
    /// One node, with `appendfsync always`
    Redis,
    /// slimgate's queue for this function, where a write is an async call.
    #[value(skip)]
    Queue(&'static str),
    /// A JetStream work queue.
    #[value(skip)]
    Nats,
}
