//! The benchmarks, one for each subcommand.

pub(crate) mod memory;
pub(crate) mod proxy;
pub(crate) mod wake;
