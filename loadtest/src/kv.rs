//! Key-value stores under load: slimgate's, etcd and Redis, driven by one generator.

mod cluster;
mod connection;
mod etcd;
mod load;
mod nats;

pub(crate) use self::cluster::{Cluster, Scratch, bytes_under};
pub(crate) use self::connection::Connection;
pub(crate) use self::etcd::Etcd;
pub(crate) use self::load::{Extent, Load, Operation, Tally, Values, key, sorted_keys};
pub(crate) use self::nats::Nats;

/// What is at the other end of a connection.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum System {
    #[value(skip)]
    Slimgate,
    /// slimgate's `/data/{route}`, with the id of a write in the query.
    #[value(skip)]
    Route(&'static str),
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
