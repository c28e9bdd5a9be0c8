//! Child processes that end when they are dropped, and the ports that they listen on.

use std::ffi::OsStr;
use std::io::{Read, Seek};
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};

/// How long anything may take to start or to answer.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);
const TIME_TO_STOP: Duration = Duration::from_secs(5);

/// Fails, naming all that are missing, unless every program is on `PATH`.
pub(crate) fn require(programs: &[&str]) -> Result<()> {
    let folders: Vec<PathBuf> =
        env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    let is_missing = |name: &&str| !folders.iter().any(|folder| folder.join(name).is_file());
    let mut missing: Vec<_> = programs.iter().copied().filter(is_missing).collect();
    missing.sort_unstable();
    missing.dedup();
    ensure!(
        missing.is_empty(),
        "not found on PATH: {}",
        missing.join(", ")
    );
    Ok(())
}

/// A command that runs in `folder`, and inherits no setting that could change its behaviour.
pub(crate) fn command(program: impl AsRef<OsStr>, folder: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir(folder).env_clear().env("HOME", folder);
    command.envs(env::var_os("PATH").map(|path| ("PATH", path)));
    command
}

/// The first of `count` free ports in a row, below those that outgoing connections take.
pub(crate) fn free_ports(count: u16) -> Result<u16> {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let own_range = 10_000 + (std::process::id() % 90) as u16 * 100;
    for _ in 0..100 {
        let first = own_range + NEXT.fetch_add(count, Ordering::Relaxed) % 1000;
        if (first..first + count).all(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok())
        {
            return Ok(first);
        }
    }
    bail!("found no {count} free ports from {own_range} on")
}

/// A running program.
pub(crate) struct Process {
    name: String,
    child: Child,
    /// Both output streams. A file, so that the child never waits for a reader.
    output: fs::File,
}

impl Process {
    pub(crate) fn spawn(command: &mut Command) -> Result<Self> {
        let name = command.get_program().display().to_string();
        let output = tempfile::tempfile()?;
        command
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output.try_clone()?);
        let child = command
            .spawn()
            .with_context(|| format!("cannot start {name}"))?;
        Ok(Self {
            name,
            child,
            output,
        })
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    /// Ends it with SIGKILL.
    pub(crate) fn kill(&mut self) -> Result<()> {
        self.child.kill()?;
        self.child.wait()?;
        Ok(())
    }

    /// Tries `check` until it succeeds. Fails with the program's output if it ends or takes too long.
    pub(crate) async fn until<T>(
        &mut self,
        mut check: impl AsyncFnMut() -> Result<T>,
    ) -> Result<T> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let error = match check().await {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            if self.child.try_wait()?.is_some() || Instant::now() > deadline {
                let output = self.output()?;
                bail!("gave up waiting for {}: {error:#}\n{output}", self.name);
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// Waits for the program to succeed within `limit`, and returns its output.
    pub(crate) async fn finish(mut self, limit: Duration) -> Result<String> {
        let deadline = Instant::now() + limit;
        loop {
            if let Some(status) = self.child.try_wait()? {
                let output = self.output()?;
                ensure!(
                    status.success(),
                    "{} ended with {status}\n{output}",
                    self.name
                );
                return Ok(output);
            }
            if Instant::now() > deadline {
                let output = self.output()?;
                bail!("{} ran for over {limit:?}\n{output}", self.name);
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    fn output(&mut self) -> Result<String> {
        let mut bytes = Vec::new();
        self.output.rewind()?;
        self.output.read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let is_running = |child: &mut Child| matches!(child.try_wait(), Ok(None));
        // SIGTERM first, so that a supervisor can end its own children.
        if is_running(&mut self.child) {
            let _ = kill_process(Pid::from_child(&self.child), Signal::TERM);
        }
        let deadline = Instant::now() + TIME_TO_STOP;
        while is_running(&mut self.child) && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(2));
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_missing_program_is_named() {
        let error = require(&["no-such-b", "no-such-a", "no-such-b"]).unwrap_err();
        assert_eq!(error.to_string(), "not found on PATH: no-such-a, no-such-b");
    }
}
