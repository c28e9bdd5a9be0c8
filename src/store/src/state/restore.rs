//! What of the state is data, and how a backup's data takes its place through the log.
//!
//! From the first step to the last the tables are half there, so all else is refused.

use std::io;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::record::Table;
use super::{
    ADMIN_TOKEN, INSTALLED, LEVEL, MEMBERSHIP, PROGRESS, Progress, Row, SNAPSHOT, View, blobs,
    schedules,
};
use crate::command::{Mutation, Outcome};
use crate::{Full, Use};

/// The cluster's last restore.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Restore {
    ticket: u64,
    phase: Phase,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Phase {
    Rows,
    Blobs,
    Done,
}

/// A mutation of a restore. It is a disk and wire format, like those of `command`. Each may be
/// repeated.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Step {
    /// Needs a store that is empty, or that an unfinished restore has left. That one then fails.
    Begin,
    /// Stores rows, and removes those that have no record.
    Rows(Bytes),
    /// The rows are whole, so that the blobs to which they refer can be uploaded.
    Blobs,
    /// With the progress of the state that was backed up.
    Finish(Box<Progress>),
}

impl Step {
    /// No less than the bytes that it takes in a batch, beside the framing.
    pub(crate) fn size(&self) -> usize {
        match self {
            Self::Rows(rows) => rows.len(),
            _ => 2 * size_of::<Progress>(),
        }
    }
}

impl Row {
    /// Whether it belongs to the users, and not to the cluster that happens to hold it.
    pub(crate) fn is_data(&self) -> bool {
        let of_cluster = [
            PROGRESS,
            MEMBERSHIP,
            SNAPSHOT,
            INSTALLED,
            LEVEL,
            ADMIN_TOKEN,
        ];
        let is_of_cluster = self.table == Table::Meta
            && (of_cluster.contains(&&self.key[..]) || super::producers::owns(&self.key));
        !is_of_cluster && !super::values::is_own(self.table, &self.key)
    }

    /// The row that removes this one in [`Step::Rows`].
    pub(crate) fn removal(self) -> Self {
        let record = Vec::new();
        Self { record, ..self }
    }
}

impl Progress {
    pub(crate) fn is_restoring(&self) -> bool {
        self.restore.is_some_and(|it| it.phase != Phase::Done)
    }

    pub(crate) fn may_restore(&self) -> bool {
        self.is_restoring() || Use::of(&self.account).total() == 0
    }

    /// As [`may_restore`](Self::may_restore), but the runs of configured schedules do not count.
    /// A new cluster has those within a minute, whatever its operator does.
    pub(crate) fn may_restore_over(&self, view: &View) -> io::Result<bool> {
        let used = Use::of(&self.account);
        Ok(self.may_restore()
            || (used.total() == used.queues_bytes && schedules::are_the_only_writers(view)?))
    }

    /// Whether a restore under way forbids `mutation`.
    pub(super) fn holds_back(&self, mutation: &Mutation) -> bool {
        use blobs::Change::{Lapse, NextVoters};
        match (self.restore.map(|it| it.phase), mutation) {
            (None | Some(Phase::Done), _) => false,
            (
                _,
                Mutation::Restore { .. }
                | Mutation::MintAdminToken { .. }
                | Mutation::RaiseLevel { .. },
            ) => false,
            (_, Mutation::Blobs(NextVoters(_))) => false,
            // The backup's own pins are not in the account yet, so they must not lapse.
            (Some(Phase::Blobs), Mutation::Blobs(change)) => *change == Lapse,
            _ => true,
        }
    }
}

/// A step that is not this restore's to take is answered with [`Outcome::ConditionUnmet`].
pub(super) fn apply(
    view: &mut View,
    progress: &mut Progress,
    ticket: u64,
    step: Step,
) -> io::Result<Outcome> {
    let ours = progress.restore.filter(|it| it.ticket == ticket);
    let phase = match (step, ours.map(|it| it.phase)) {
        (Step::Begin, _) if progress.may_restore_over(view)? => {
            *progress = continued(progress, Progress::default());
            Phase::Rows
        }
        (Step::Rows(rows), Some(Phase::Rows)) => {
            let rows: Vec<_> = Row::all_in(&rows[..]).collect::<io::Result<_>>()?;
            if progress.account.limits.is_disk_full && rows.iter().any(|it| !it.record.is_empty()) {
                return Ok(Outcome::Full(Full::Disk));
            }
            (rows.into_iter().filter(Row::is_data)).for_each(|row| view.copy(row));
            Phase::Rows
        }
        (Step::Blobs, Some(Phase::Rows | Phase::Blobs)) => Phase::Blobs,
        (Step::Finish(theirs), Some(Phase::Blobs)) => {
            // The pins of the last uploads may still be there.
            let pinned = progress.account;
            *progress = continued(progress, *theirs);
            progress.account.merge(&pinned);
            blobs::break_journal(view)?;
            Phase::Done
        }
        (Step::Finish(_), Some(Phase::Done)) => Phase::Done,
        _ => return Ok(Outcome::ConditionUnmet),
    };
    progress.restore = Some(Restore { ticket, phase });
    Ok(Outcome::Done)
}

/// The totals of `data`, at the place in the log where `ours` is. Time and revisions never go back.
fn continued(ours: &Progress, mut data: Progress) -> Progress {
    data.account.limits = ours.account.limits;
    Progress {
        applied: ours.applied,
        log_bytes: ours.log_bytes,
        time: ours.time.max(data.time),
        revision: ours.revision.max(data.revision),
        ..data
    }
}
