//! Where functions run: Kubernetes, Docker, local processes and fixed addresses.
//!
//! - [`manifest`] reads the file that declares them.
//! - [`fixed`] serves functions that something else keeps running.
//! - [`local`] starts and stops them as processes of this machine.
//! - [`kubernetes`] finds and sizes them in a namespace.
//! - [`docker`] starts and stops them as containers of Docker or Podman.

mod ask;
mod backoff;
pub mod docker;
pub mod fixed;
pub mod kubernetes;
pub mod local;
pub mod manifest;
pub mod open_files;
mod run;
mod script;
pub mod url_template;
