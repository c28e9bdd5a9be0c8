//! The supervisor's handle on a user's command: the one way in which any is started and stopped.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;
use std::{fmt, io};

use rustix::process::{self, Pid, Signal};
use tokio::time::timeout;

use super::child::{Child, Launcher};
use super::console::Log;
use super::keeper::{Order, Report};
use super::procfs::Family;
use super::wire::{self, Inbox, Outbox};

/// The time between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(5);

/// A command under its keeper. Dropping this kills the command, and all that it started.
pub(super) struct Kept {
    keeper: Child,
    group: Option<Pid>,
    reports: Inbox,
    orders: Outbox,
}

/// How a command ended. There is no status if its keeper was killed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Exit(Option<ExitStatus>);

impl Exit {
    pub(super) fn is_success(self) -> bool {
        self.0.is_some_and(|it| it.success())
    }

    /// Its exit code. As in a shell, a signal gives 128 and its number.
    pub(super) fn code(self) -> Option<i32> {
        let status = self.0?;
        status.code().or(status.signal().map(|it| 128 + it))
    }

    /// What ended it, unless it exited by itself.
    pub(super) fn violence(self) -> Option<String> {
        (self.0.and_then(|it| it.code()).is_none()).then(|| format!("it was ended ({self})"))
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(status) => status.fmt(f),
            None => f.write_str("its keeper was killed"),
        }
    }
}

impl Kept {
    pub(super) async fn start(launcher: &Launcher, log: &Log, order: &Order) -> io::Result<Self> {
        let (keeper, socket) = launcher.keeper(log)?;
        let (mut reports, mut orders) = wire::split(socket)?;
        orders.send(order).await?;
        match reports.receive().await? {
            Report::Started(group) => Ok(Self {
                keeper,
                group: Pid::from_raw(group),
                reports,
                orders,
            }),
            Report::Failed(cause) => Err(io::Error::other(cause)),
            Report::Exited(_) => Err(io::ErrorKind::InvalidData.into()),
        }
    }

    pub(super) fn family(&self) -> Option<Family> {
        Some(Family {
            keeper: self.keeper.pid()?,
            first: self.group?,
        })
    }

    /// Waits for the command itself to end. Cancelling this loses nothing.
    pub(super) async fn exited(&mut self) -> Exit {
        match self.reports.receive().await {
            Ok(Report::Exited(status)) => Exit(Some(ExitStatus::from_raw(status))),
            _ => Exit(None),
        }
    }

    /// Sends SIGTERM, and SIGKILL to whatever is left after the grace.
    pub(super) async fn stop(mut self) {
        if self.orders.send(&()).await.is_ok() {
            let _ = timeout(GRACE, self.keeper.wait()).await;
        }
        self.kill().await;
    }

    /// Returns once all are gone, and their last output is in the log.
    pub(super) async fn kill(mut self) {
        drop(self.orders);
        let ended = timeout(GRACE, self.keeper.wait()).await;
        let cleaned_up = matches!(ended, Ok(Ok(status)) if status.success());
        if let (false, Some(group)) = (cleaned_up, self.group) {
            let _ = process::kill_process_group(group, Signal::KILL);
        }
        self.keeper.finish_output().await;
    }
}
