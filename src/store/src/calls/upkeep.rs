//! Publishes each queue's summary as entries are applied, and proposes what time alone calls for.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::join_all;
use openraft::LogIdOptionExt;
use parking_lot::RwLock;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};

use super::command::{Change, Command};
use super::{Holder, QueueName, Retention, Summary};
use crate::command::Mutation;
use crate::opened::Opened;
use crate::raft::NodeId;
use crate::schedules::Edition;
use crate::state::{View, calls};

/// How long a node with claims may be silent before they lapse. That outlasts an election, a
/// restart of its links, and most pauses.
const MAX_SILENCE: Duration = Duration::from_secs(15);
/// In milliseconds: how often such a node is asked, and how long expiries gather for one entry.
const PERIOD: u64 = 1000;
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// The latest summary of every queue. It outlives a reopening of the store.
#[derive(Default)]
pub(crate) struct Board {
    pub(super) queues: RwLock<BTreeMap<QueueName, watch::Sender<Arc<Summary>>>>,
    pub(super) added: watch::Sender<()>,
}

impl Board {
    fn publish(&self, queue: QueueName, summary: Arc<Summary>) {
        if let Some(known) = self.queues.read().get(&queue) {
            known.send_replace(summary);
            return;
        }
        self.queues
            .write()
            .insert(queue, watch::Sender::new(summary));
        self.added.send_replace(());
    }

    pub(super) fn all(&self) -> Vec<(QueueName, Arc<Summary>)> {
        let queues = self.queues.read();
        let latest = queues
            .iter()
            .map(|(name, it)| (name.clone(), it.borrow().clone()));
        latest.collect()
    }
}

struct Upkeep {
    opened: Arc<Opened>,
    retention: Retention,
    /// When `tend` will next look by itself.
    planned: AtomicU64,
    look_now: Notify,
}

pub(crate) async fn run(opened: Arc<Opened>, retention: Retention) -> io::Result<Infallible> {
    let upkeep = Arc::new(Upkeep {
        opened,
        retention,
        planned: AtomicU64::new(0),
        look_now: Notify::new(),
    });
    // A task, since every entry wakes it.
    let publishing = tokio::spawn(Arc::clone(&upkeep).publish());
    tokio::select! {
        result = publishing => result?,
        result = upkeep.tend() => result,
    }
}

impl Upkeep {
    async fn publish(self: Arc<Self>) -> io::Result<Infallible> {
        let (opened, mut seen, mut restore) = (&self.opened, None, None);
        let me = Holder {
            node: opened.identity.node,
            generation: opened.identity.generation,
        };
        loop {
            let view = opened.state.view();
            let (ledger, progress) = (calls::ledger(&view)?, view.progress()?);
            if std::mem::replace(&mut restore, progress.restore) != restore {
                seen = None;
            }
            if seen != Some(ledger.version) && !progress.is_restoring() {
                let changed = match seen {
                    Some(seen) => ledger.changed_since(&view, seen)?,
                    // A restore may also have removed some.
                    None => {
                        let known = opened.shared.calls.all().into_iter().map(|(name, _)| name);
                        known.chain(calls::names(&view)?).collect()
                    }
                };
                let mut soonest = self.expiry(&view, &ledger)?;
                for queue in changed {
                    let summary = Arc::new(calls::summary(&view, &queue, me)?);
                    soonest = soonest.min(self.due(&summary));
                    if self.others(&summary).next().is_some() {
                        soonest = soonest.min(opened.shared.clock.now() + PERIOD);
                    }
                    opened.shared.calls.publish(queue, summary);
                }
                seen = Some(ledger.version);
                if soonest < self.planned.load(Relaxed) {
                    self.look_now.notify_one();
                }
            }
            Edition::publish(&view, restore, &opened.shared.schedules)?;
            drop(view);
            opened.machine.applied(progress.applied.next_index()).await;
        }
    }

    async fn tend(&self) -> io::Result<Infallible> {
        let shared = &self.opened.shared;
        let mut leadership = shared.leadership.subscribe();
        let mut silent_since = BTreeMap::new();
        loop {
            leadership.mark_unchanged();
            self.planned.store(u64::MAX, Relaxed);
            let queues = shared.calls.all();
            let holders = queues.iter().flat_map(|(_, summary)| self.others(summary));
            let holders: BTreeSet<_> = holders.collect();
            let silent = self.silent(&holders, &mut silent_since).await;

            let (now, view) = (shared.clock.now(), self.opened.state.view());
            let mut soonest = self.expiry(&view, &calls::ledger(&view)?)?;
            drop(view);
            let mut commands =
                Vec::from_iter((soonest <= now).then_some(Command::Expire(self.retention)));
            for (queue, summary) in shared.calls.all() {
                let due = self.due(&summary);
                if due <= now || self.others(&summary).any(|node| silent.contains(&node)) {
                    let silent = silent.clone();
                    commands.push(Command::On(queue, Change::Tend { silent }));
                }
                soonest = soonest.min(due);
            }
            if !commands.is_empty() {
                let submit = |command| shared.queue.submit(Mutation::Calls(Box::new(command)));
                let outcomes = join_all(commands.into_iter().map(submit)).await;
                if outcomes.iter().any(Result::is_err) {
                    sleep(RETRY_PAUSE).await;
                }
                continue;
            }
            if !holders.is_empty() {
                soonest = soonest.min(now + PERIOD);
            }
            self.planned.store(soonest, Relaxed);
            // The store's clock can jump ahead of the timer's, as when the machine has slept.
            let nap = Duration::from_millis((soonest - now).min(60_000));
            tokio::select! {
                () = sleep(nap), if soonest < u64::MAX => {}
                () = self.look_now.notified() => {}
                _ = leadership.changed() => {}
            }
        }
    }

    fn leads(&self) -> bool {
        *self.opened.shared.leadership.borrow()
    }

    /// When this node should next tend the queue.
    fn due(&self, Summary { head, open, me }: &Summary) -> u64 {
        let mortal = open.values().filter(|claim| claim.can_lapse());
        let mut holders = mortal.map(|claim| claim.holder);
        if holders.any(|it| it.node == me.node && it.generation < me.generation) {
            return 0;
        }
        let times = open
            .values()
            .map(|claim| claim.until)
            .chain(head.next_timer);
        times.min().filter(|_| self.leads()).unwrap_or(u64::MAX)
    }

    /// When this node should next have the shelves cleared.
    fn expiry(&self, view: &View, ledger: &calls::Ledger) -> io::Result<u64> {
        if !self.leads() {
            return Ok(u64::MAX);
        }
        if view.progress()?.account.must_reclaim() {
            return Ok(0);
        }
        let ages = ledger.oldest.into_iter().zip(self.retention.by_shelf());
        let ends = ages.filter_map(|(oldest, age)| oldest?.checked_add(age));
        Ok(ends
            .min()
            .map_or(u64::MAX, |end| end.next_multiple_of(PERIOD)))
    }

    /// On the leader, the other nodes that have claims on the queue.
    fn others(&self, summary: &Summary) -> impl Iterator<Item = NodeId> {
        let claims = self.leads().then_some(summary.open.values());
        let mortal = claims.into_iter().flatten().filter(|it| it.can_lapse());
        let holders = mortal.map(|claim| claim.holder.node);
        holders.filter(|&node| node != summary.me.node)
    }

    /// Asks `nodes`, and gives those that have not answered for too long.
    async fn silent(
        &self,
        nodes: &BTreeSet<NodeId>,
        since: &mut BTreeMap<NodeId, Instant>,
    ) -> Vec<NodeId> {
        let reports = join_all(nodes.iter().map(|&node| self.opened.report_of(node))).await;
        let unheard = nodes
            .iter()
            .zip(reports)
            .filter(|(_, report)| report.is_none());
        let first_missed = |node| since.get(&node).copied().unwrap_or_else(Instant::now);
        *since = unheard
            .map(|(&node, _)| (node, first_missed(node)))
            .collect();
        let silent = since
            .iter()
            .filter(|(_, since)| since.elapsed() >= MAX_SILENCE);
        silent.map(|(&node, _)| node).collect()
    }
}
