//! Starting the node and the keepers.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::Pid;
use tokio::net::unix::pipe;
use tokio::process::Command;
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::KEEPER_COMMAND;
use super::console::{Console, Log};
use super::keeper::Order;
use super::ports::Ports;
use crate::manifest::{Placeholders, Program};
use crate::open_files;

/// Keeps a new spare's start from competing with that of the function that took the last.
const SPARE_DELAY: Duration = Duration::from_millis(50);
/// Bounds the wait for a child's last output, which a paused terminal can hold up.
const LAST_OUTPUT_WAIT: Duration = Duration::from_secs(1);

/// Starts copies of this program. Each comes with the socket that is its standard input.
pub(super) struct Launcher {
    pub(super) console: Console,
    pub(super) ports: Ports,
    /// The limit that the supervisor was started with, before it raised its own.
    open_files: Option<u64>,
    program: PathBuf,
    spares: Mutex<Vec<Spawned>>,
    spare_taken: Notify,
}

/// A node or a keeper, whose output is being copied to its log.
pub(super) struct Child {
    process: tokio::process::Child,
    output: JoinHandle<()>,
}

struct Spawned {
    child: tokio::process::Child,
    socket: UnixStream,
    output: pipe::Receiver,
}

impl Launcher {
    pub(super) fn new(console: Console, ports: Ports) -> io::Result<Self> {
        let open_files = open_files::limit();
        if let Err(error) = open_files::raise_limit() {
            console.say(format_args!(
                "warning: cannot raise the limit on open files: {error}"
            ));
        }
        Ok(Self {
            console,
            ports,
            open_files,
            program: std::env::current_exe()?,
            spares: Mutex::default(),
            spare_taken: Notify::new(),
        })
    }

    /// What a keeper needs to run `program`, with its placeholders filled in and its `PORT` set.
    pub(super) fn order(&self, program: &Program, values: &Placeholders<'_>) -> Order {
        let directory = program.working_directory.clone();
        // The inherited one names the supervisor's folder.
        let mut environment = BTreeMap::from([("PWD".into(), directory.display().to_string())]);
        let given = program.environment.iter();
        environment.extend(given.map(|(name, value)| (name.clone(), values.expand(value))));
        environment.extend(values.port.map(|port| ("PORT".into(), port.to_string())));
        Order {
            command: program.command.iter().map(|it| values.expand(it)).collect(),
            directory,
            environment,
            open_files: self.open_files,
        }
    }

    /// Starts a child whose output goes to `log`.
    pub(super) fn launch(&self, command: &str, log: &Log) -> io::Result<(Child, UnixStream)> {
        Ok(self.spawn(command)?.show(log))
    }

    /// A spare keeper, or else a new one.
    pub(super) fn keeper(&self, log: &Log) -> io::Result<(Child, UnixStream)> {
        self.spare_taken.notify_waiters();
        let spare = self.spares.lock().pop_if(Spawned::is_running);
        match spare {
            Some(spare) => Ok(spare.show(log)),
            None => self.launch(KEEPER_COMMAND, log),
        }
    }

    /// Has `count` keepers waiting until `stop`. Each takes 3 ms off a cold start.
    pub(super) async fn keep_spares(&self, count: usize, stop: &CancellationToken) {
        let refill = async {
            loop {
                {
                    let mut spares = self.spares.lock();
                    spares.retain_mut(Spawned::is_running);
                    let missing = spares.len()..count;
                    spares.extend(missing.flat_map(|_| self.spawn(KEEPER_COMMAND)));
                }
                self.spare_taken.notified().await;
                sleep(SPARE_DELAY).await;
            }
        };
        stop.run_until_cancelled(refill).await;
        let spares = std::mem::take(&mut *self.spares.lock());
        for mut spare in spares {
            let _ = spare.child.kill().await;
        }
    }

    fn spawn(&self, command: &str) -> io::Result<Spawned> {
        let (socket, theirs) = UnixStream::pair()?;
        let (output, input) = io::pipe()?;
        let output = pipe::Receiver::from_owned_fd(output.into())?;
        let child = Command::new(&self.program)
            .arg(command)
            .stdin(OwnedFd::from(theirs))
            .stdout(input.try_clone()?)
            .stderr(input)
            // Ctrl-C and a kill of the supervisor's group must reach the supervisor alone.
            .process_group(0)
            .spawn()?;
        Ok(Spawned {
            child,
            socket,
            output,
        })
    }
}

impl Spawned {
    fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    fn show(self, log: &Log) -> (Child, UnixStream) {
        let child = Child {
            process: self.child,
            output: tokio::spawn(log.clone().relay(self.output)),
        };
        (child, self.socket)
    }
}

impl Child {
    /// Its id, until it has been waited for.
    pub(super) fn pid(&self) -> Option<Pid> {
        Pid::from_raw(self.process.id()?.try_into().ok()?)
    }

    pub(super) async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.process.wait().await
    }

    pub(super) async fn kill(&mut self) -> io::Result<()> {
        self.process.kill().await
    }

    /// Waits for the output of a child that has ended, so that what is said of it comes after.
    pub(super) async fn finish_output(self) {
        let _ = timeout(LAST_OUTPUT_WAIT, self.output).await;
    }
}
