//! What is stored of a call and of a queue. These types are a disk format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{CallId, Offer};
use crate::Blob;
use crate::raft::NodeId;

/// How far a call has come, as its caller sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = CallState)]
pub enum State {
    /// It waits for its first try.
    Queued,
    /// A try is under way.
    Running,
    /// It waits for another try.
    Retrying,
    /// It is done.
    Succeeded,
    /// It is a dead letter.
    Failed,
    /// It was withdrawn.
    Cancelled,
}

impl State {
    /// Whether nothing more happens to the call by itself.
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Cancelled)
    }
}

/// Where in its queue a call is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    /// Ready, and untouched since it was accepted.
    Fresh,
    /// Ready after having been in another stage. These go first.
    Ready,
    /// Waiting for the end of its order's delay.
    Delayed,
    /// Waiting for the end of the pause between two tries.
    Resting,
    /// Claimed by a node.
    Open,
    /// Running without a node that waits for it.
    Deferred,
    /// Done.
    Succeeded,
    /// A dead letter.
    Failed,
    /// Withdrawn.
    Cancelled,
}

/// All that is known of a call but its input and result.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    /// Its id.
    pub id: CallId,
    /// Whether only an internal caller may follow it.
    pub is_private: bool,
    /// Whether following it needs a token, as queueing it did.
    pub is_guarded: bool,
    /// Where it is.
    pub stage: Stage,
    /// How many tries have begun.
    pub tries: u32,
    /// How many of those came before it was last revived.
    pub(crate) earlier_tries: u32,
    /// The code of the last try that gave one.
    pub last_code: Option<u16>,
    /// When it was accepted.
    pub accepted_at: u64,
    /// When the last try began.
    pub started_at: Option<u64>,
    /// When its stage ends, if that has a timer. Otherwise, when it entered the stage.
    pub stage_time: u64,
    /// When its delay ended, or it was last revived.
    pub(crate) wanted_at: u64,
    /// Names its last claim.
    pub ticket: u64,
    pub(crate) place: u64,
    /// What its input's row costs, and the blob that it holds, for as long as it is stored.
    pub(crate) input_cost: u64,
    pub(crate) input_blob: Option<Blob>,
}

impl Status {
    /// How far it has come.
    pub fn state(&self) -> State {
        match self.stage {
            Stage::Ready if self.tries > self.earlier_tries => State::Retrying,
            Stage::Fresh | Stage::Ready | Stage::Delayed => State::Queued,
            Stage::Resting => State::Retrying,
            Stage::Open | Stage::Deferred => State::Running,
            Stage::Succeeded => State::Succeeded,
            Stage::Failed => State::Failed,
            Stage::Cancelled => State::Cancelled,
        }
    }

    /// The pause that would follow the current try, or `None` if that is the last.
    pub fn next_pause(&self, pauses: &[u64]) -> Option<u64> {
        let done = (self.tries - self.earlier_tries).checked_sub(1)?;
        pauses.get(done as usize).copied()
    }
}

/// One opening of one node's store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Holder {
    pub(crate) node: NodeId,
    pub(crate) generation: u64,
}

/// A node's right to run one try.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    /// No other claim of the queue has it, or had it.
    pub ticket: u64,
    /// Where the try is to run.
    pub place: u64,
    /// When the claim lapses.
    pub(crate) until: u64,
    pub(crate) holder: Holder,
}

impl Claim {
    /// Whether time, or the loss of its node, can end it.
    pub(crate) fn can_lapse(&self) -> bool {
        self.until < u64::MAX
    }
}

/// What a queue has done since it began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    /// Calls accepted.
    pub accepted: u64,
    /// Calls that succeeded.
    pub succeeded: u64,
    /// Calls that became dead letters.
    pub failed: u64,
    /// Calls that were cancelled.
    pub cancelled: u64,
    /// Calls that were purged.
    pub purged: u64,
    /// Tries that were followed by another.
    pub retried: u64,
}

/// What was removed before its time, for lack of space.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dropped {
    /// Calls that had succeeded or were cancelled, and runs of jobs.
    pub results: u64,
    /// Calls that had failed.
    pub dead_letters: u64,
    /// Idempotency keys.
    pub keys: u64,
}

/// A queue's counters and cursors. The cursors let a scan start past the rows that were removed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Head {
    /// Its `accepted` is the next call's number.
    pub(crate) totals: Totals,
    /// By [`Stage`].
    pub(crate) counts: [u64; 9],
    /// What the calls that have not ended take of the queue's share.
    pub(crate) bytes: u64,
    /// No fresh call has a lower number.
    pub(crate) fresh_from: u64,
    /// No ready call has a lower number.
    pub(crate) ready_from: u64,
    /// No timer is due earlier.
    pub(crate) next_timer: Option<u64>,
    pub(crate) last_ticket: u64,
    /// How many deferred tries each place has.
    pub(crate) deferred: BTreeMap<u64, u32>,
    pub(crate) is_paused: bool,
    /// Whether the last claim ended unsent.
    pub(crate) is_refused: bool,
}

impl Head {
    pub(crate) fn count(&self, stages: &[Stage]) -> u64 {
        stages.iter().map(|&it| self.counts[it as usize]).sum()
    }

    /// How many claims, open or deferred, each of the offer's places has.
    pub(crate) fn loads(&self, open: &BTreeMap<u64, Claim>, offer: &Offer) -> Vec<u32> {
        let mut loads = self.deferred.clone();
        for claim in open.values() {
            *loads.entry(claim.place).or_default() += 1;
        }
        let load = |id| loads.get(&id).copied().unwrap_or(0);
        offer.places.iter().map(|place| load(place.id)).collect()
    }
}

/// A queue, as of the last entry that this node has applied.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    pub(crate) head: Head,
    pub(crate) open: BTreeMap<u64, Claim>,
    pub(crate) me: Holder,
}

impl Summary {
    /// How many calls are in any of these stages.
    pub fn count(&self, stages: &[Stage]) -> u64 {
        self.head.count(stages)
    }

    /// How many calls could be claimed now.
    pub fn ready(&self) -> u64 {
        self.count(&[Stage::Fresh, Stage::Ready])
    }

    /// What it has done since it began.
    pub fn totals(&self) -> Totals {
        self.head.totals
    }

    /// What its unfinished calls take of its share.
    pub fn bytes(&self) -> u64 {
        self.head.bytes
    }

    /// Whether it gives no claims.
    pub fn is_paused(&self) -> bool {
        self.head.is_paused
    }

    /// Whether the last claim to end was [`Unsent`](super::Ending::Unsent).
    pub fn is_refused(&self) -> bool {
        self.head.is_refused
    }

    /// This node's open claims, with their calls' numbers.
    pub fn own_claims(&self) -> impl Iterator<Item = (u64, Claim)> {
        let open = self.open.iter().map(|(&number, &claim)| (number, claim));
        open.filter(|(_, claim)| claim.holder == self.me)
    }

    /// The numbers of the calls that any node has claimed.
    pub fn claimed(&self) -> impl Iterator<Item = u64> {
        self.open.keys().copied()
    }

    /// Whether any node has a claim on this call.
    pub fn is_claimed(&self, number: u64) -> bool {
        self.open.contains_key(&number)
    }

    /// How many more claims a limit allows.
    pub fn room(&self, limit: u32) -> usize {
        (limit.min(super::MAX_OPEN_CLAIMS) as usize).saturating_sub(self.open.len())
    }

    /// Whether this claim is open.
    pub fn is_open(&self, number: u64, ticket: u64) -> bool {
        self.open.get(&number).is_some_and(|it| it.ticket == ticket)
    }

    /// Whether a try is running at `place`, or awaits its callback from there.
    pub fn has_tries_at(&self, place: u64) -> bool {
        self.head.deferred.get(&place).is_some_and(|&it| it > 0)
            || self.open.values().any(|it| it.place == place)
    }

    /// Whether the limits of `offer` allow one more claim.
    pub fn has_room(&self, offer: &Offer) -> bool {
        let loads = self.head.loads(&self.open, offer);
        self.room(offer.limit) > 0
            && (loads.iter().zip(&offer.places)).any(|(&load, place)| load < place.limit)
    }
}
