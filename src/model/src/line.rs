//! The first-come line of calls that wait for one function.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use parking_lot::Mutex;
use tokio::sync::Notify;

/// Only the call at the head is ever woken, so a change costs the same however long the line is.
#[derive(Debug)]
pub(crate) struct Line {
    waiters: Mutex<BTreeMap<u64, Arc<Notify>>>,
    next_ticket: AtomicU64,
    len: AtomicUsize,
    node_len: Arc<AtomicUsize>,
}

impl Line {
    pub(crate) fn new(node_len: Arc<AtomicUsize>) -> Self {
        Self {
            waiters: Mutex::default(),
            next_ticket: AtomicU64::new(0),
            len: AtomicUsize::new(0),
            node_len,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.len.load(SeqCst)
    }

    pub(crate) fn node_len(&self) -> usize {
        self.node_len.load(Relaxed)
    }

    pub(crate) fn join(self: &Arc<Self>) -> Place {
        let mut place = Place {
            line: self.clone(),
            ticket: self.next_ticket.fetch_add(1, Relaxed),
            turn: Arc::default(),
            present: false,
        };
        place.step_back_in();
        place
    }

    /// Has the head of the line look again. Call it after the change that may let it through.
    pub(crate) fn nudge(&self) {
        if self.len() > 0
            && let Some((_, head)) = self.waiters.lock().first_key_value()
        {
            head.notify_one();
        }
    }
}

/// A call's place in its function's line. Dropping it leaves the line.
#[derive(Debug)]
pub struct Place {
    line: Arc<Line>,
    ticket: u64,
    turn: Arc<Notify>,
    present: bool,
}

impl Place {
    /// Whether no earlier call is waiting.
    pub fn is_first(&self) -> bool {
        self.line.waiters.lock().keys().next() == Some(&self.ticket)
    }

    /// Waits until something has changed for this call. A change since the last wait counts.
    pub async fn nudged(&self) {
        self.turn.notified().await;
    }

    /// Lets the next call go while this one tries a replica.
    pub fn step_out(&mut self) {
        if std::mem::take(&mut self.present) {
            self.line.waiters.lock().remove(&self.ticket);
            self.line.len.fetch_sub(1, SeqCst);
            self.line.node_len.fetch_sub(1, Relaxed);
            self.line.nudge();
        }
    }

    /// Returns to the same place, ahead of every later call.
    pub fn step_back_in(&mut self) {
        if !std::mem::replace(&mut self.present, true) {
            (self.line.waiters.lock()).insert(self.ticket, self.turn.clone());
            self.line.len.fetch_add(1, SeqCst);
            self.line.node_len.fetch_add(1, Relaxed);
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.step_out();
    }
}
