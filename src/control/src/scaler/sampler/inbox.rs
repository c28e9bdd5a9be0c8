//! What other threads and nodes want of the sampler.

use std::collections::HashMap;

use parking_lot::Mutex;
use serde_json::Value;
use slimgate_model::FunctionName;
use tokio::sync::{Notify, oneshot};

use super::{Inquiry, InquiryError};

/// Each may take a second of the sampler's thread.
const MAX_WAITING_INQUIRIES: usize = 64;

pub(in crate::scaler) type Outcome = Result<Value, InquiryError>;

/// Why a function is to be sampled now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::scaler) enum Urge {
    /// Its calls are piling up.
    Alarm,
    /// It has woken, or this node has begun to lead.
    Begin,
}

#[derive(Default)]
pub(in crate::scaler) struct Inbox {
    pub(super) bell: Notify,
    urges: Mutex<HashMap<FunctionName, Urge>>,
    inquiries: Mutex<Vec<(u64, Inquiry)>>,
    /// The inquiries that this node's callers are waiting for.
    expected: Mutex<HashMap<u64, oneshot::Sender<Outcome>>>,
}

impl Inbox {
    pub(in crate::scaler) fn urge(&self, function: FunctionName, urge: Urge) {
        let mut urges = self.urges.lock();
        let strongest = urges.entry(function).or_insert(urge);
        *strongest = urge.max(*strongest);
        self.bell.notify_one();
    }

    /// False if too many are waiting.
    pub(in crate::scaler) fn submit(&self, id: u64, inquiry: Inquiry) -> bool {
        let mut inquiries = self.inquiries.lock();
        let has_room = inquiries.len() < MAX_WAITING_INQUIRIES;
        inquiries.extend(has_room.then_some((id, inquiry)));
        self.bell.notify_one();
        has_room
    }

    pub(super) fn expect(&self, id: u64) -> oneshot::Receiver<Outcome> {
        let ((sender, receiver), mut expected) = (oneshot::channel(), self.expected.lock());
        expected.retain(|_, it| !it.is_closed());
        expected.insert(id, sender);
        receiver
    }

    /// Gives the outcome back if it is for another node.
    pub(in crate::scaler) fn settle(&self, id: u64, outcome: Outcome) -> Option<Outcome> {
        match self.expected.lock().remove(&id) {
            Some(caller) => caller.send(outcome).ok().and(None),
            None => Some(outcome),
        }
    }

    pub(super) fn take_urges(&self) -> HashMap<FunctionName, Urge> {
        std::mem::take(&mut self.urges.lock())
    }

    pub(super) fn take_inquiries(&self) -> Vec<(u64, Inquiry)> {
        std::mem::take(&mut self.inquiries.lock())
    }
}
