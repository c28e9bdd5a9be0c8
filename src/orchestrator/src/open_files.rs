//! This process's soft limit on open files, which is usually 1024.

use std::io;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Raises the limit as far as the system allows. A call takes two files, and a replica four.
pub fn raise_limit() -> io::Result<()> {
    let limit = getrlimit(Resource::Nofile);
    // macOS reports no hard limit, and refuses more than this.
    set_limit(limit.maximum.or(limit.current.max(Some(10_240))))
}

/// `None` is no limit.
pub(crate) fn limit() -> Option<u64> {
    getrlimit(Resource::Nofile).current
}

pub(crate) fn set_limit(current: Option<u64>) -> io::Result<()> {
    let limit = getrlimit(Resource::Nofile);
    Ok(setrlimit(Resource::Nofile, Rlimit { current, ..limit })?)
}
