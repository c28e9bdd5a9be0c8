//! Starting the node and the keepers.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::Pid;
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};
use tokio::sync::Notify;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::KEEPER_COMMAND;
use super::console::Console;
use crate::open_files;

/// Keeps a new spare's start from competing with that of the function that took the last.
const SPARE_DELAY: Duration = Duration::from_millis(50);

/// Starts copies of this program. Each comes with the socket that is its standard input.
pub(super) struct Launcher {
    pub(super) console: Console,
    /// The limit that the supervisor was started with, before it raised its own.
    pub(super) open_files: Option<u64>,
    program: PathBuf,
    spare: Mutex<Option<Spawned>>,
    spare_taken: Notify,
}

struct Spawned {
    child: Child,
    socket: UnixStream,
    output: pipe::Receiver,
}

impl Launcher {
    pub(super) fn new(console: Console) -> io::Result<Self> {
        let open_files = open_files::limit();
        if let Err(error) = open_files::raise_limit() {
            console.say(format_args!(
                "warning: cannot raise the limit on open files: {error}"
            ));
        }
        Ok(Self {
            console,
            open_files,
            program: std::env::current_exe()?,
            spare: Mutex::default(),
            spare_taken: Notify::new(),
        })
    }

    /// Starts a child whose output is shown under `label`.
    pub(super) fn launch(&self, command: &str, label: &str) -> io::Result<(Child, UnixStream)> {
        Ok(self.show(self.spawn(command)?, label))
    }

    /// The spare keeper, or else a new one.
    pub(super) fn keeper(&self, label: &str) -> io::Result<(Child, UnixStream)> {
        self.spare_taken.notify_waiters();
        let is_running = |spare: &mut Spawned| matches!(spare.child.try_wait(), Ok(None));
        let spare = self.spare.lock().take_if(is_running);
        match spare {
            Some(spare) => Ok(self.show(spare, label)),
            None => self.launch(KEEPER_COMMAND, label),
        }
    }

    /// Has one keeper waiting until `stop`, which takes 3 ms off a cold call.
    pub(super) async fn keep_a_spare(&self, stop: &CancellationToken) {
        let refill = async {
            loop {
                *self.spare.lock() = self.spawn(KEEPER_COMMAND).ok();
                self.spare_taken.notified().await;
                sleep(SPARE_DELAY).await;
            }
        };
        stop.run_until_cancelled(refill).await;
        let spare = self.spare.lock().take();
        if let Some(mut spare) = spare {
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

    fn show(&self, spawned: Spawned, label: &str) -> (Child, UnixStream) {
        tokio::spawn(self.console.clone().relay(label.to_owned(), spawned.output));
        (spawned.child, spawned.socket)
    }
}

/// A child's id, until it has been waited for.
pub(super) fn pid(child: &Child) -> Option<Pid> {
    Pid::from_raw(child.id()?.try_into().ok()?)
}
