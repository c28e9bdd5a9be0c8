//! Steady writers that notice a write which is lost or applied twice.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::sleep;

use super::caller::{Caller, Outcome, path, read};
use crate::support::{Client, eventually};

const WRITERS_A_NODE: usize = 2;

/// What one writer knows of the counter that only it increments.
#[derive(Clone, Debug, Default)]
struct Count {
    id: String,
    /// The result of the last acknowledged increment.
    acknowledged: u64,
    /// Increments with an unknown outcome that have not shown up so far.
    in_doubt: u64,
    failures: Vec<String>,
    stopped: bool,
}

impl Count {
    fn observe(&mut self, stored: u64) {
        let possible = self.acknowledged..=self.acknowledged + self.in_doubt;
        assert!(possible.contains(&stored), "{stored} after {self:?}");
        self.in_doubt -= stored - self.acknowledged;
        self.acknowledged = stored;
    }
}

pub(super) struct Load {
    counts: Vec<Arc<Mutex<Count>>>,
    writers: JoinSet<()>,
}

impl Load {
    /// Starts writers at each of these nodes, and waits until all have written.
    pub(super) async fn on(clients: &[Client]) -> Self {
        let mut load = Self {
            counts: Vec::new(),
            writers: JoinSet::new(),
        };
        for &client in clients.iter().flat_map(|it| [it; WRITERS_A_NODE]) {
            let count = Arc::new(Mutex::new(Count {
                id: format!("count-{}", fastrand::u64(..)),
                ..Count::default()
            }));
            load.writers.spawn(count_up(client, count.clone()));
            load.counts.push(count);
        }
        load.until_more(1).await;
        load
    }

    /// Waits until each writer has got this much further.
    pub(super) async fn until_more(&self, writes: u64) {
        let now = |count: &Arc<Mutex<Count>>| count.lock().unwrap().acknowledged;
        let goals: Vec<u64> = self.counts.iter().map(|it| now(it) + writes).collect();
        eventually("every writer gets further", async || {
            let mut counts = self.counts.iter().zip(&goals);
            counts.all(|(count, &goal)| now(count) >= goal)
        })
        .await;
    }

    pub(super) async fn stop(self) -> Ledger {
        for count in &self.counts {
            count.lock().unwrap().stopped = true;
        }
        self.writers.join_all().await;
        let counts = self.counts.iter().map(|it| it.lock().unwrap().clone());
        Ledger(counts.collect())
    }
}

async fn count_up(client: Client, count: Arc<Mutex<Count>>) {
    let mut caller = Caller::new(client, Duration::from_secs(30));
    let path = path(&count.lock().unwrap().id);
    while !count.lock().unwrap().stopped {
        let outcome = caller.send(client.post(&format!("{path}/incr"))).await;
        let read_back = caller.send(client.get(&path)).await;
        record(&mut count.lock().unwrap(), outcome, read_back);
        // Leaves the processor to the nodes.
        sleep(Duration::from_millis(5)).await;
    }
}

fn record(count: &mut Count, increment: Outcome, read_back: Outcome) {
    match increment {
        Outcome::Answered(reply) => {
            assert_eq!(reply.status, 200, "{reply:?}");
            count.acknowledged += 1;
            count.observe(reply.text().parse().unwrap());
        }
        Outcome::Refused(cause) => count.failures.push(cause),
        Outcome::Unknown(cause) => {
            count.in_doubt += 1;
            count.failures.push(cause);
        }
    }
    match read_back {
        Outcome::Answered(reply) if reply.status == 404 => count.observe(0),
        Outcome::Answered(reply) => {
            assert_eq!(reply.status, 200, "{reply:?}");
            count.observe(reply.text().parse().unwrap());
        }
        Outcome::Refused(cause) | Outcome::Unknown(cause) => count.failures.push(cause),
    }
}

/// What the writers were told.
pub(super) struct Ledger(Vec<Count>);

impl Ledger {
    /// Why each request that failed did.
    pub(super) fn failures(&self) -> Vec<&String> {
        self.0.iter().flat_map(|count| &count.failures).collect()
    }

    /// Each of these nodes has every acknowledged write, once.
    pub(super) async fn assert_kept_by(&mut self, clients: &[Client]) {
        for client in clients {
            for count in &mut self.0 {
                let stored = read(client, &count.id).await;
                count.observe(stored.map_or(0, |text| text.parse().unwrap()));
            }
        }
    }
}
