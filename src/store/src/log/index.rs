//! What the records add up to: where each entry is, and the newest ones themselves.

use std::collections::VecDeque;
use std::io;

use openraft::LogIdOptionExt;

use super::format::{Place, Record, Summary};
use crate::raft::{Entry, LogId, Payload};

#[derive(Default)]
pub(super) struct Index {
    pub(super) summary: Summary,
    slots: VecDeque<Slot>,
    /// The payloads of the last slots.
    cached: VecDeque<Payload>,
    cached_bytes: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub(super) id: LogId,
    pub(super) place: Place,
    pub(super) length: usize,
}

pub(super) enum Found {
    Cached(Entry),
    Stored(Slot),
}

impl Index {
    /// Takes in the record that has `length` bytes at `place`.
    pub(super) fn apply(&mut self, record: Record, place: Place, length: usize) -> io::Result<()> {
        let summary = &mut self.summary;
        match record {
            Record::Summary(new) => *summary = new,
            Record::Identity(identity) => summary.identity = Some(identity),
            Record::Vote(vote) => summary.vote = Some(vote),
            Record::Commit(id) => summary.committed = Some(id),
            Record::Entry(id, payload) => {
                if summary.last.is_some() && summary.last.next_index() != id.index {
                    let index = id.index;
                    return Err(io::Error::other(format!("entry {index} is out of order")));
                }
                summary.last = Some(id);
                self.slots.push_back(Slot { id, place, length });
                self.cached.push_back(payload);
                self.cached_bytes += length;
            }
            Record::Truncate(last) => {
                summary.last = last.max(summary.purged);
                let is_after = |slot: &mut Slot| slot.id.index >= last.next_index();
                while let Some(slot) = self.slots.pop_back_if(is_after) {
                    self.cached_bytes -= self.cached.pop_back().map_or(0, |_| slot.length);
                }
            }
            Record::Purge(upto) => {
                summary.purged = summary.purged.max(Some(upto));
                if summary.last.next_index() <= upto.index + 1 {
                    summary.last = summary.purged;
                }
                while let Some(slot) = self.slots.pop_front_if(|it| it.id.index <= upto.index) {
                    if self.cached.len() > self.slots.len() {
                        self.cached.pop_front();
                        self.cached_bytes -= slot.length;
                    }
                }
            }
        }
        Ok(())
    }

    pub(super) fn first(&self) -> Option<Slot> {
        self.slots.front().copied()
    }

    /// The first entry at `index` or after it.
    pub(super) fn find(&self, index: u64) -> Option<Found> {
        let at = usize::try_from(index.saturating_sub(self.first()?.id.index)).ok()?;
        let slot = *self.slots.get(at)?;
        Some(match at.checked_sub(self.slots.len() - self.cached.len()) {
            Some(at) => Found::Cached(Entry {
                log_id: slot.id,
                payload: self.cached[at].clone(),
            }),
            None => Found::Stored(slot),
        })
    }

    /// Forgets payloads that lie before `written`, until no more than `bytes` are kept.
    pub(super) fn shrink(&mut self, bytes: usize, written: Place) {
        while self.cached_bytes > bytes
            && let Some(slot) = self.slots.get(self.slots.len() - self.cached.len())
            && slot.place < written
        {
            self.cached_bytes -= slot.length;
            self.cached.pop_front();
        }
    }
}
