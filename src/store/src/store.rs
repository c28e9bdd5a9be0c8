//! The handle through which the rest of the program reads and writes.

use std::num::NonZeroU64;
use std::sync::Arc;

use bytes::Bytes;
use prometheus::Registry;
use tokio::sync::{Semaphore, watch};

use crate::command::{Mutation, Outcome};
use crate::counter::Amount;
use crate::key::Key;
use crate::queue::DEADLINE;
use crate::service::{self, Shared, sweep};
use crate::state::{self, Value, View};
use crate::{
    Condition, Decimal, Error, Id, Listing, OpenError, Options, Revision, Selection, Space,
    Versioned,
};

/// The largest value.
pub const MAX_VALUE_BYTES: usize = 1 << 20;

const MAX_OPEN_LISTS: usize = 64;

/// How long a value lives, in milliseconds.
pub type Ttl = NonZeroU64;

/// A cheap handle to the store, for use on any tokio runtime. Dropping the last one stops it.
#[derive(Clone)]
pub struct Store(Arc<Handle>);

struct Handle {
    shared: Arc<Shared>,
    lists: Arc<Semaphore>,
    /// The store's thread holds the receiver until it has let go of the folder.
    stop: watch::Sender<bool>,
}

impl Store {
    /// Opens the data folder and starts the store's threads. Blocks until it can serve, unless
    /// that needs other nodes.
    pub fn open(options: Options, registry: &Registry) -> Result<Self, OpenError> {
        let (stop, stopping) = watch::channel(false);
        Ok(Self(Arc::new(Handle {
            shared: service::start(options, registry, stopping)?,
            lists: Arc::new(Semaphore::new(MAX_OPEN_LISTS)),
            stop,
        })))
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.0.shared
    }

    /// Whether reads and writes can be served now.
    pub fn is_ready(&self) -> bool {
        self.0.shared.serving.read().is_some()
            && self.0.shared.has_consensus()
            && !self.is_restoring()
    }

    /// Whether this node votes, and has of late confirmed with a quorum that it is up to date.
    pub fn has_consensus(&self) -> bool {
        self.0.shared.has_consensus()
    }

    /// The token that was minted with the store. Resolves once the node has first caught up.
    pub async fn admin_token(&self) -> String {
        self.0.shared.admin_token.wait().await.clone()
    }

    /// Stops the store, and returns once the folder is free for another.
    pub async fn shutdown(&self) {
        self.0.stop.send_replace(true);
        self.0.stop.closed().await;
    }

    /// Stores `value`. Without a `ttl` it does not expire.
    pub async fn set(
        &self,
        space: Space,
        id: Id,
        value: Bytes,
        ttl: Option<Ttl>,
        condition: Condition,
    ) -> Result<Revision, Error> {
        assert_ne!(space, Space::Files, "a file is stored by `put_file`");
        if value.len() > MAX_VALUE_BYTES {
            return Err(Error::TooLarge);
        }
        let set = |key| Mutation::Set { key, value, ttl };
        match self.write_if(Key { space, id }, condition, set).await? {
            Outcome::Stored(revision) => Ok(revision),
            _ => unreachable!("a set is answered with its revision"),
        }
    }

    /// Removes a value, if there is one.
    pub async fn delete(&self, space: Space, id: Id, condition: Condition) -> Result<(), Error> {
        let delete = |key| Mutation::Delete { key };
        self.write_if(Key { space, id }, condition, delete)
            .await
            .map(drop)
    }

    /// Adds to an integer counter and returns its new text. Without a `ttl` the expiry is kept.
    pub async fn add_integer(
        &self,
        id: Id,
        by: i64,
        ttl: Option<Ttl>,
        condition: Condition,
    ) -> Result<Versioned<String>, Error> {
        self.add(id, Amount::Integer(by), ttl, condition).await
    }

    /// Like [`add_integer`](Self::add_integer), for a decimal counter.
    pub async fn add_decimal(
        &self,
        id: Id,
        by: Decimal,
        ttl: Option<Ttl>,
        condition: Condition,
    ) -> Result<Versioned<String>, Error> {
        self.add(id, Amount::Decimal(by), ttl, condition).await
    }

    /// Reads a live value. Every write that was acknowledged before the call shows.
    pub async fn get(&self, space: Space, id: Id) -> Result<Option<Versioned<Bytes>>, Error> {
        let key = Key { space, id };
        let read = |view: &View| state::value(view, &key).map_err(Error::unreadable);
        let view = self.view().await?;
        let value = read(&view)?;
        let expiry = value.as_ref().and_then(|value| value.expiry);
        if expiry.is_none_or(|expiry| expiry > self.0.shared.clock.now()) {
            return Ok(value.map(Value::versioned));
        }
        if expiry <= Some(time(&view)?) {
            return Ok(None);
        }
        drop(view);
        let view = self.tick(space).await?;
        let time = time(&view)?;
        let value = read(&view)?.filter(|value| value.is_live(time));
        Ok(value.map(Value::versioned))
    }

    /// Reads this node's own copy of a value, which may be behind. It needs no quorum.
    pub fn peek(&self, space: Space, id: Id) -> Result<Option<Versioned<Bytes>>, Error> {
        let opened = self.0.shared.opened.read().clone();
        let view = opened.ok_or(Error::Unavailable)?.state.view();
        let value = state::value(&view, &Key { space, id }).map_err(Error::unreadable)?;
        let now = self.0.shared.clock.now();
        Ok(value.filter(|it| it.is_live(now)).map(Value::versioned))
    }

    /// Lists the live values, as they all were at one moment during the call.
    pub async fn list(&self, space: Space, selection: Option<Selection>) -> Result<Listing, Error> {
        let slot = Arc::clone(&self.0.lists).acquire_owned();
        let Ok(Ok(slot)) = tokio::time::timeout(DEADLINE, slot).await else {
            return Err(Error::Busy);
        };
        let mut view = self.view().await?;
        let next = state::first_expiry_after(&view, space, time(&view)?);
        let next = next.map_err(Error::unreadable)?;
        if next.is_some_and(|expiry| expiry <= self.0.shared.clock.now()) {
            drop(view);
            view = self.tick(space).await?;
        }
        let time = time(&view)?;
        Ok(Listing::start(view, space, selection, time, slot))
    }

    async fn add(
        &self,
        id: Id,
        amount: Amount,
        ttl: Option<Ttl>,
        condition: Condition,
    ) -> Result<Versioned<String>, Error> {
        let space = Space::Sets;
        let add = |key| Mutation::Add { key, amount, ttl };
        match self.write_if(Key { space, id }, condition, add).await? {
            Outcome::Counted(counted) => Ok(counted),
            _ => unreachable!("a counter is answered with its text"),
        }
    }

    /// Writes one value, and turns the outcomes that changed nothing into errors.
    pub(crate) async fn write_if(
        &self,
        key: Key,
        condition: Condition,
        change: impl FnOnce(Key) -> Mutation,
    ) -> Result<Outcome, Error> {
        let mutation = if condition == Condition::NONE {
            change(key)
        } else {
            let then = Box::new(change(key.clone()));
            Mutation::If {
                key,
                condition,
                then,
            }
        };
        match self.write(mutation).await? {
            Outcome::Refused(error) => Err(error.into()),
            Outcome::ConditionUnmet => Err(Error::ConditionUnmet),
            outcome => Ok(outcome),
        }
    }

    pub(crate) async fn write(&self, mutation: Mutation) -> Result<Outcome, Error> {
        if self.0.shared.serving.read().is_none() {
            return Err(Error::Unavailable);
        }
        crate::levels::admit(&self.0.shared, mutation.level())?;
        if mutation.needs_room() && self.0.shared.volumes.leave_no_room() {
            return Err(crate::Full::Disk.into());
        }
        match self.0.shared.queue.submit(mutation).await? {
            Outcome::Full(full) => Err(full.into()),
            outcome => Ok(outcome),
        }
    }

    /// Brings the log's time up to now, for a read that is the first to see a value expire.
    /// Otherwise a restart with a slower clock could bring the value back.
    async fn tick(&self, space: Space) -> Result<Arc<View>, Error> {
        match self.write(sweep(space)).await {
            Ok(_) => self.view().await,
            Err(Error::OutcomeUnknown) => Err(Error::Unavailable),
            Err(error) => Err(error),
        }
    }

    /// The state, with every write in it that was acknowledged before the call.
    pub(crate) async fn view(&self) -> Result<Arc<View>, Error> {
        let view = self.confirmed_view().await?;
        match self.is_restoring() {
            true => Err(Error::Restoring),
            false => Ok(view),
        }
    }

    /// The same, even if it is only a part of a backup.
    pub(crate) async fn confirmed_view(&self) -> Result<Arc<View>, Error> {
        let serving = self.0.shared.serving.read().clone();
        let serving = serving.ok_or(Error::Unavailable)?;
        // The only member is its own quorum, and has applied whatever it acknowledged.
        if !serving.is_alone {
            serving.confirm_read().await?;
        }
        Ok(serving.state.view())
    }
}

/// The log's time, by which expiry is judged.
fn time(view: &View) -> Result<u64, Error> {
    Ok(view.progress().map_err(Error::unreadable)?.time)
}

#[cfg(test)]
mod tests;
