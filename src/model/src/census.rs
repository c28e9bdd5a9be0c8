//! Who calls from which address.

use std::collections::HashMap;
use std::net::IpAddr;

/// What an address earns those who call from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// They are internal.
    Trusted,
    /// Nothing, though a listed network may cover it.
    Untrusted,
    /// Nothing, even in a listed network: address translation gives it to outsiders.
    Shared,
}

/// The addresses that an orchestrator knows, whether or not they are replicas'.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Census {
    /// The standing of each.
    pub addresses: HashMap<IpAddr, Standing>,
    /// The id of the job's run that calls from each, where one does.
    pub runs: HashMap<IpAddr, String>,
    /// Whether something trusted is starting, and may call before its address is known.
    pub expects_trusted: bool,
}
