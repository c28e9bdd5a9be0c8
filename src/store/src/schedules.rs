//! Jobs' schedules, each with the last occurrence that it has had. The store knows nothing of cron.
//!
//! A [`Firing`] moves that mark and queues the run in one command, and only if the mark is still
//! what its sender saw. So neither a lost answer nor a second leader can fire an occurrence twice.
//!
//! Times are the wall clock's, in Unix seconds. These types are a disk and wire format.

use std::io;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::calls::{Order, QueueName, Secret};
use crate::command::{Mutation, Outcome};
use crate::state::restore::Restore;
use crate::state::{View, schedules};
use crate::{Error, Store};

/// The most schedules that may be made through the API. Outsiders can fill only half of that.
pub const MAX_SCHEDULES: u64 = 100_000;

/// One schedule.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schedule {
    /// The name that it is listed under. It must have no zero byte.
    pub job: String,
    /// Tells it from the others of that name.
    pub id: String,
    /// Who made it.
    pub origin: Origin,
    /// When it occurs and what it runs.
    pub body: Bytes,
    /// Its last occurrence, or else when it was made.
    pub last: i64,
    /// Whether its name had no definition when it was made, so that the default job stood in.
    pub takes_default: bool,
}

/// Who made a schedule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    /// A job's definition. It is stored only for its mark, and takes none of the quota.
    Configured,
    /// An internal caller.
    Internal,
    /// Any other caller.
    Outside,
}

/// What storing a schedule does to one that has its job and id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Put {
    /// Keeps the old one.
    Add,
    /// Takes its place, and neither repeats an occurrence nor, if it is the same, skips one.
    Replace,
    /// Keeps the old one, and leaves the store [unedited](Schedules::is_edited).
    Recover,
}

/// One occurrence of a schedule.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Firing {
    pub(crate) number: u64,
    pub(crate) from: i64,
    pub(crate) to: i64,
    pub(crate) run: Option<(QueueName, Secret, Order)>,
}

impl Firing {
    /// Moves the mark of schedule `number` `from` one time `to` another, and queues `run`.
    pub fn new(number: u64, from: i64, to: i64, run: Option<(QueueName, Order)>) -> Self {
        let run = run.map(|(queue, order)| (queue, Secret::generate(), order));
        Self {
            number,
            from,
            to,
            run,
        }
    }

    /// No less than the bytes that it takes in a command.
    pub fn size(&self) -> usize {
        let run = self.run.as_ref().map(|(queue, _, order)| {
            queue.len() + order.input.inline_size() + 9 * order.retries.pauses.len()
        });
        112 + run.unwrap_or(0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Command {
    Put(Schedule, Put),
    Remove(u64),
    Fire(Vec<Firing>),
}

impl Command {
    /// No less than the bytes that it takes in a batch, with a mutation's framing.
    pub(crate) fn size(&self) -> usize {
        match self {
            Self::Put(schedule, _) => schedule.size(),
            Self::Remove(_) => 0,
            Self::Fire(firings) => firings.iter().map(Firing::size).sum(),
        }
    }
}

impl Schedule {
    pub(crate) fn size(&self) -> usize {
        self.job.len() + self.id.len() + self.body.len()
    }
}

/// Changes whenever the set of schedules does. A firing leaves it alone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Edition {
    /// How many have ever been stored, which is the number of the next.
    pub added: u64,
    /// How many have ever been removed or replaced.
    pub removed: u64,
    restore: Option<Restore>,
}

impl Edition {
    /// Whether numbers mean what they did in `earlier`. A restore brings others.
    pub fn continues(&self, earlier: &Self) -> bool {
        self.restore == earlier.restore
    }

    fn of(view: &View, restore: Option<Restore>) -> io::Result<Self> {
        let ledger = schedules::ledger(view)?;
        Ok(Self {
            added: ledger.added,
            removed: ledger.removed,
            restore,
        })
    }

    pub(crate) fn publish(
        view: &View,
        restore: Option<Restore>,
        to: &watch::Sender<Self>,
    ) -> io::Result<()> {
        let now = Self::of(view, restore)?;
        to.send_if_modified(|known| std::mem::replace(known, now) != now);
        Ok(())
    }
}

/// A cheap handle on every schedule. Each has a number, which counts up and is not used again.
#[derive(Clone)]
pub struct Schedules(Store);

impl Store {
    /// The schedules of jobs.
    pub fn schedules(&self) -> Schedules {
        Schedules(self.clone())
    }
}

impl Schedules {
    /// Follows this node's copy.
    pub fn editions(&self) -> watch::Receiver<Edition> {
        self.0.shared().schedules.subscribe()
    }

    /// That of this node's copy now. [`editions`](Self::editions) may lag behind it.
    pub fn edition(&self) -> Result<Edition, Error> {
        self.read(|view| Edition::of(view, view.progress()?.restore))
    }

    /// Waits until this node's copy has every write that was acknowledged before the call. All
    /// reads are of that copy.
    pub async fn catch_up(&self) -> Result<(), Error> {
        self.0.view().await.map(drop)
    }

    /// Stores a schedule. Returns whether its job and id were free.
    pub async fn put(&self, schedule: Schedule, put: Put) -> Result<bool, Error> {
        Ok(self.write(Command::Put(schedule, put)).await? > 0)
    }

    /// Removes a schedule. Returns false if it was gone.
    pub async fn remove(&self, number: u64) -> Result<bool, Error> {
        Ok(self.write(Command::Remove(number)).await? > 0)
    }

    /// Returns how many took effect. One whose run finds no room leaves its mark where it was.
    pub async fn fire(&self, firings: Vec<Firing>) -> Result<u64, Error> {
        self.write(Command::Fire(firings)).await
    }

    /// One schedule.
    pub fn get(&self, number: u64) -> Result<Option<Schedule>, Error> {
        self.read(|view| schedules::get(view, number))
    }

    /// The number of the schedule that has this job and id.
    pub fn find(&self, job: &str, id: &str) -> Result<Option<u64>, Error> {
        self.read(|view| schedules::find(view, job, id))
    }

    /// The numbers of a job's schedules, in order.
    pub fn of(&self, job: &str) -> Result<Vec<u64>, Error> {
        self.read(|view| schedules::of(view, job))
    }

    /// The first `limit` schedules whose number is at least `from`.
    pub fn page(&self, from: u64, limit: usize) -> Result<Vec<(u64, Schedule)>, Error> {
        self.read(|view| schedules::page(view, from, limit))
    }

    /// Whether a caller has ever added or removed one.
    pub fn is_edited(&self) -> Result<bool, Error> {
        self.read(|view| Ok(schedules::ledger(view)?.is_edited))
    }

    async fn write(&self, command: Command) -> Result<u64, Error> {
        match self.0.write(Mutation::Schedules(Box::new(command))).await? {
            Outcome::Changed(count) => Ok(count),
            _ => unreachable!("a change is answered with its count"),
        }
    }

    fn read<T>(&self, read: impl FnOnce(&View) -> io::Result<T>) -> Result<T, Error> {
        let view = (self.0.shared().serving.read().as_ref()).map(|it| it.state.view());
        let view = view.ok_or(Error::Unavailable)?;
        if self.0.is_restoring() {
            return Err(Error::Restoring);
        }
        read(&view).map_err(Error::unreadable)
    }
}
