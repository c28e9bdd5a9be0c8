//! Starting the node and the keepers.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use rustix::process::Pid;
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};

use super::console::Console;

/// Starts copies of this program.
#[derive(Clone)]
pub(super) struct Launcher {
    pub(super) program: PathBuf,
    pub(super) console: Console,
}

impl Launcher {
    /// Gives the child and the socket that is its standard input. Its output is shown under `label`.
    pub(super) fn launch(&self, command: &str, label: &str) -> io::Result<(Child, UnixStream)> {
        let (ours, theirs) = UnixStream::pair()?;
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
        tokio::spawn(self.console.clone().relay(label.to_owned(), output));
        Ok((child, ours))
    }
}

/// A child's id, until it has been waited for.
pub(super) fn pid(child: &Child) -> Option<Pid> {
    Pid::from_raw(child.id()?.try_into().ok()?)
}
