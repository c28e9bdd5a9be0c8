//! The bounded queue between those who record and the thread that sends.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus::IntCounter;
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::settings::telemetry::Pace;

/// It wakes its one reader twice for a batch at most, and never while it is empty.
pub(super) struct Queue<T> {
    items: Mutex<VecDeque<T>>,
    grown: Notify,
    pace: Pace,
    dropped: IntCounter,
}

impl<T> Queue<T> {
    pub(super) fn new(pace: Pace, dropped: IntCounter) -> Arc<Self> {
        Arc::new(Self {
            items: Mutex::default(),
            grown: Notify::new(),
            pace,
            dropped,
        })
    }

    /// A full queue drops the item, and counts it.
    pub(super) fn push(&self, item: T) {
        let mut items = self.items.lock();
        let length = items.len() + 1;
        if length > self.pace.capacity {
            drop(items);
            return self.dropped.inc();
        }
        items.push_back(item);
        drop(items);
        if length == 1 || length == self.pace.batch {
            self.grown.notify_one();
        }
    }

    /// Waits for a batch that is full or due. After `stop` it gives what is left, and then `None`.
    pub(super) async fn next_batch(&self, stop: &CancellationToken) -> Option<Vec<T>> {
        let due = async {
            self.until_it_holds(1).await;
            let _ = timeout(self.pace.delay, self.until_it_holds(self.pace.batch)).await;
        };
        stop.run_until_cancelled(due).await;
        let mut items = self.items.lock();
        let count = items.len().min(self.pace.batch);
        (count > 0).then(|| items.drain(..count).collect())
    }

    async fn until_it_holds(&self, count: usize) {
        while self.items.lock().len() < count {
            self.grown.notified().await;
        }
    }
}
