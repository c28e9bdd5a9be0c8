//! The commands that ask a running gateway about its functions, calls, jobs and data.

mod call;
mod calls;
mod data;
mod explain;
mod gateway;
mod jobs;
mod status;
mod time;
mod transfer;

use clap::Subcommand;
use slimgate_store::{Id, InvalidId};

use super::Failure;
use super::operator::block_on;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Show which functions are awake and which sleep
    Status(status::Status),
    /// Wake functions without calling them
    Wake(status::Wake),
    /// Call a function, and print its answer
    ///
    /// It exits with 1 if the status is 400 or more, or if the answer breaks off.
    Call(call::Arguments),
    /// Say why a function has its size
    Explain(explain::Arguments),
    /// Follow async calls, and steer their queues
    Calls(calls::Arguments),
    /// Show, run and schedule jobs
    Jobs(jobs::Arguments),
    /// Read and write stored values and files
    Data(data::Arguments),
}

pub(crate) fn run(command: Command) -> Result<(), Failure> {
    block_on(async {
        match command {
            Command::Status(it) => it.run().await,
            Command::Wake(it) => it.run().await,
            Command::Call(it) => it.run().await,
            Command::Explain(it) => it.run().await,
            Command::Calls(it) => it.run().await,
            Command::Jobs(it) => it.run().await,
            Command::Data(it) => it.run().await,
        }
    })
}

/// An id has no character that could change the URL that it is put in.
fn id(text: &str) -> Result<Id, InvalidId> {
    text.to_owned().try_into()
}
