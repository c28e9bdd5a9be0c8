//! What the tests share: real slimgate processes, callers, stand-in functions and waiting.
//!
//! ```ignore
//! let echo = Upstream::echo();
//! let gateway = Gateway::with([Function::new("echo", echo.url())]).start().await;
//! let reply = gateway.post("/function/echo").body("hello").send().await;
//! assert_eq!((reply.status, reply.text()), (200, "hello"));
//! ```
//!
//! Everything here panics rather than return an error, and no wait outlasts a minute.

mod client;
mod gateway;
pub(crate) mod image;
pub(crate) mod job;
mod operator;
pub(crate) mod pod;
mod ports;
mod process;
mod upstream;
mod wait;
mod wire;
mod worker;

pub(crate) use client::{Call, Client, Connection, Reply, Stream, piped_body};
pub(crate) use gateway::{Function, Gateway, Setup};
pub(crate) use operator::{Operator, TOKEN};
pub(crate) use ports::{ClosedPort, Ports};
pub(crate) use process::{Finished, Process, Signal, run, slimgate};
pub(crate) use upstream::Upstream;
pub(crate) use wait::{eventually, wait_for, within};
pub(crate) use wire::{RawUpstream, Wire};
pub(crate) use worker::{Frame, Worker};
