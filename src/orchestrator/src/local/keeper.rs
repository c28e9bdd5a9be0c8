//! The keeper: a small parent for one command, which ends everything that the command started.
//!
//! A parent-death signal would miss grandchildren, and a list of groups kept elsewhere would miss
//! a command started just before the supervisor was killed. On Linux the keeper also adopts
//! orphans, so it finds a process that left the group.

use std::collections::BTreeMap;
use std::io::{self, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use rustix::io::{Errno, retry_on_intr};
use rustix::process::{self, Pid, Signal, WaitOptions};
use serde::{Deserialize, Serialize};

use super::procfs::{self, Family};
use super::wire;
use crate::open_files;

const SWEEP_INTERVAL: Duration = Duration::from_millis(10);

/// The first message to a keeper. A second asks for SIGTERM, and the end of input for SIGKILL.
#[derive(Serialize, Deserialize)]
pub(super) struct Order {
    pub(super) command: Vec<String>,
    pub(super) directory: PathBuf,
    pub(super) environment: BTreeMap<String, String>,
    /// A program that uses `select` breaks on the descriptors that a raised limit lets it open.
    pub(super) open_files: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Report {
    Started(i32),
    Failed(String),
    Exited(i32),
}

/// Runs as a keeper, until the command and all that it started are gone.
pub fn keep() -> io::Result<()> {
    #[cfg(target_os = "linux")]
    {
        process::set_child_subreaper(Some(process::getpid()))?;
        // With a name of its own it outlives `killall slimgate`, and cleans up.
        rustix::thread::set_name(c"sg-keeper")?;
    }
    let socket = wire::to_supervisor()?;
    let mut orders = BufReader::new(socket.try_clone()?);
    // A supervisor that is gone shows as the end of the orders.
    let report = |report| drop(wire::encode(&report).and_then(|it| (&socket).write_all(&it)));
    let group = match spawn(&wire::read(&mut orders)?) {
        Ok(group) => group,
        Err(error) => {
            report(Report::Failed(error.to_string()));
            return Ok(());
        }
    };
    report(Report::Started(group.as_raw_pid()));
    thread::spawn(move || {
        while wire::read::<()>(&mut orders).is_ok() {
            signal_all(group, Signal::TERM);
        }
        loop {
            signal_all(group, Signal::KILL);
            thread::sleep(SWEEP_INTERVAL);
        }
    });
    loop {
        match retry_on_intr(|| process::wait(WaitOptions::empty())) {
            Ok(Some((pid, status))) if pid == group => report(Report::Exited(status.as_raw())),
            Ok(_) => {}
            // Where orphans are not adopted, the group can outlast the keeper's children.
            Err(Errno::CHILD) if process::test_kill_process_group(group).is_ok() => {
                thread::sleep(SWEEP_INTERVAL);
            }
            Err(_) => return Ok(()),
        }
    }
}

fn spawn(order: &Order) -> io::Result<Pid> {
    let (program, arguments) = (order.command.split_first()).ok_or(io::ErrorKind::InvalidInput)?;
    open_files::set_limit(order.open_files)?;
    let child = Command::new(program)
        .args(arguments)
        .current_dir(&order.directory)
        .envs(&order.environment)
        .stdin(Stdio::null())
        .process_group(0)
        .spawn()
        .map_err(|error| {
            let hint = hint(&error, program, &order.directory);
            io::Error::other(format!("cannot run {program}: {error}{hint}"))
        })?;
    Ok(Pid::from_child(&child))
}

/// The system says "no such file" for two mistakes that are not a missing program.
fn hint(error: &io::Error, program: &str, directory: &Path) -> &'static str {
    match error.kind() {
        io::ErrorKind::NotFound if program.contains('/') && directory.join(program).is_file() => {
            "; the file exists, so check its #! line, which must not end in CRLF"
        }
        io::ErrorKind::NotFound if program.contains(' ') => {
            "; give each argument as an item of its own, as in [python3, app.py]"
        }
        _ => "",
    }
}

/// An error here means that the process has already gone.
fn signal_all(group: Pid, signal: Signal) {
    let _ = process::kill_process_group(group, signal);
    let family = Family {
        keeper: process::getpid(),
        first: group,
    };
    for pid in procfs::members(family) {
        if process::getpgid(Some(pid)) != Ok(group) {
            let _ = process::kill_process(pid, signal);
        }
    }
}
