//! Local mode: functions as processes of this machine.
//!
//! ```text
//! supervisor          owns the state folder, the listening sockets, the replicas and the jobs' runs
//! ├─ node             one to seven gateways; each asks for sizes and runs over its link, and is restarted if it dies
//! └─ keeper           one for each replica, process and run, and spares; ends all that its command started
//!    └─ the command   in a process group of its own
//! ```
//!
//! The nodes and the keepers are this same program, run with [`NODE_COMMAND`] or
//! [`KEEPER_COMMAND`]. Each has a private socket to the supervisor as its standard input, and the
//! kernel closes that socket however the supervisor ends.

mod child;
mod console;
mod debug;
mod fleet;
mod keeper;
mod kept;
mod link;
mod node;
mod ports;
mod probe;
mod process;
mod procfs;
mod replica;
mod runner;
mod runs;
pub mod state;
mod supervisor;
mod tail;
mod wire;

pub use keeper::keep;
pub use link::{Handover, Link, Peers};
pub use supervisor::{StartError, Supervisor};

/// The argument with which the program must call [`Handover::receive`] and run a node.
pub const NODE_COMMAND: &str = "local-node";

/// The argument with which the program must call [`keep`].
pub const KEEPER_COMMAND: &str = "local-keeper";
