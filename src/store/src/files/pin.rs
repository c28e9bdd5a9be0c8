//! An upload's hold on its space and on its blob, from this node's side.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::upload::Patience;
use super::{Blob, Hash};
use crate::command::{Mutation, Outcome};
use crate::key::random;
use crate::service::Shared;
use crate::state::blobs::{self, Change};
use crate::{Error, Full};

/// A quarter of [`blobs::LEASE_MILLISECONDS`].
const RENEWAL_PERIOD: Duration = Duration::from_millis(blobs::LEASE_MILLISECONDS / 4);

/// What a mutation carries to turn an upload's pin into a reference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub(crate) ticket: u64,
    /// The uploaded bytes.
    pub blob: Blob,
}

/// A blob that is on a majority's disks. Dropping this lets go of it, unless a mutation has
/// adopted its claim.
pub struct Pinned {
    pub(super) pin: Pin,
    pub(super) blob: Blob,
    pub(super) patience: Patience,
}

impl Pinned {
    /// For one mutation.
    pub fn claim(&self) -> Claim {
        let (ticket, blob) = (self.pin.ticket, self.blob);
        Claim { ticket, blob }
    }

    /// Says that the claim was adopted, which spares a write to the log.
    pub fn adopted(mut self) {
        self.pin.may_be_in_log = false;
    }
}

/// Renews itself for as long as it lives. If this node dies, it lapses.
pub(super) struct Pin {
    shared: Arc<Shared>,
    pub(super) ticket: u64,
    may_be_in_log: bool,
    runtime: Handle,
    renewing: JoinHandle<()>,
}

impl Pin {
    /// Takes no space yet.
    pub(super) fn new(shared: &Arc<Shared>) -> Self {
        let (ticket, renewer) = (random(), Arc::clone(shared));
        let renewing = tokio::spawn(async move {
            loop {
                sleep(RENEWAL_PERIOD).await;
                let _ = submit(&renewer, Change::Renew { ticket }).await;
            }
        });
        Self {
            shared: Arc::clone(shared),
            ticket,
            may_be_in_log: false,
            runtime: Handle::current(),
            renewing,
        }
    }

    /// Reserves `size` bytes in all, and holds the blob once its `hash` is known.
    pub(super) async fn set(&mut self, size: u64, hash: Option<Hash>) -> Result<(), Error> {
        if self.shared.volumes.leave_no_room() {
            return Err(Full::Disk.into());
        }
        let (ticket, before) = (self.ticket, self.may_be_in_log);
        self.may_be_in_log = true;
        match submit(&self.shared, Change::Pin { ticket, size, hash }).await {
            Ok(()) => Ok(()),
            // The file is not stored, whatever becomes of the pin.
            Err(Error::OutcomeUnknown) => Err(Error::Unavailable),
            Err(error) => {
                self.may_be_in_log = before;
                Err(error)
            }
        }
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        self.renewing.abort();
        if self.may_be_in_log {
            let (shared, ticket) = (Arc::clone(&self.shared), self.ticket);
            // If this fails, the pin lapses.
            (self.runtime).spawn(async move { submit(&shared, Change::Unpin { ticket }).await });
        }
    }
}

pub(super) async fn submit(shared: &Shared, change: Change) -> Result<(), Error> {
    match shared.queue.submit(Mutation::Blobs(change)).await? {
        Outcome::Full(full) => Err(full.into()),
        _ => Ok(()),
    }
}
