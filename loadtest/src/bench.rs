//! The benchmarks, one for each subcommand.

pub(crate) mod all;
pub(crate) mod calls;
pub(crate) mod capacity;
pub(crate) mod files;
pub(crate) mod jobs;
pub(crate) mod mcp;
pub(crate) mod memory;
pub(crate) mod proxy;
pub(crate) mod scale;
pub(crate) mod soak;
pub(crate) mod store;
pub(crate) mod wake;
pub(crate) mod workers;
