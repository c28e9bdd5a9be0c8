//! Keeps what is measured on one core, and what loads it on another.

use anyhow::{Result, bail};

/// One of the cores that this program may use, or [two](Core::and).
#[derive(Clone, Copy)]
pub(crate) struct Core(pub(crate) usize, Option<usize>);

/// The core for the program under test, and the core for everything else.
pub(crate) fn pair() -> Result<(Core, Core)> {
    // The first and the last: core 0 takes more interrupts, so it gets the load.
    match affinity::get()?[..] {
        [first, .., last] => Ok((Core(last, None), Core(first, None))),
        _ => bail!("this benchmark needs two cores"),
    }
}

impl Core {
    /// Runs `action` on this core. A process that it starts stays there, with all its threads.
    pub(crate) fn run<T>(self, action: impl FnOnce() -> Result<T>) -> Result<T> {
        let _pinned = self.hold()?;
        action()
    }

    /// Keeps this thread here until the guard is dropped.
    pub(crate) fn hold(self) -> Result<Pinned> {
        let before = affinity::get()?;
        affinity::set(&[self.0, self.1.unwrap_or(self.0)])?;
        Ok(Pinned { before })
    }

    /// Both, for a program that may use either.
    pub(crate) fn and(self, other: Self) -> Self {
        Self(self.0, Some(other.0))
    }

    pub(crate) fn count(self) -> usize {
        1 + usize::from(self.1.is_some())
    }
}

pub(crate) struct Pinned {
    before: Vec<usize>,
}

impl Drop for Pinned {
    fn drop(&mut self) {
        let _ = affinity::set(&self.before);
    }
}

#[cfg(target_os = "linux")]
mod affinity {
    use anyhow::Result;
    use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

    pub(super) fn get() -> Result<Vec<usize>> {
        let set = sched_getaffinity(None)?;
        Ok((0..CpuSet::MAX_CPU)
            .filter(|&core| set.is_set(core))
            .collect())
    }

    pub(super) fn set(cores: &[usize]) -> Result<()> {
        let mut set = CpuSet::new();
        cores.iter().for_each(|&core| set.set(core));
        Ok(sched_setaffinity(None, &set)?)
    }
}

#[cfg(not(target_os = "linux"))]
mod affinity {
    use anyhow::{Result, bail};

    pub(super) fn get() -> Result<Vec<usize>> {
        bail!("pinning to a core needs Linux")
    }

    pub(super) fn set(_: &[usize]) -> Result<()> {
        get().map(drop)
    }
}
