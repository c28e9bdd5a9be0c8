//! Where functions run: local processes and fixed addresses.
//!
//! - [`manifest`] reads the file that declares them.
//! - [`fixed`] serves functions that something else keeps running.
//! - [`local`] starts and stops them as processes of this machine.

pub mod fixed;
pub mod local;
pub mod manifest;
pub mod open_files;
