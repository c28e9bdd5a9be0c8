//! Tests that start real slimgate processes on free ports.

#![expect(clippy::unwrap_used, reason = "a panic is how a test's helper fails")]

mod data;
mod local;
mod support;
