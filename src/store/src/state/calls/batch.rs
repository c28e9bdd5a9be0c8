//! Applies the queue commands of one entry, and writes what they share only once.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;

use super::super::record::Table;
use super::super::{Progress, View};
use super::editor::{Editor, Queue};
use super::shelves::{self, Shelf};
use super::{LEDGER, Ledger, OPEN, key};
use crate::calls::command::{Change, Command};
use crate::calls::{Acceptance, Holder, QueueName, Stage, runs};
use crate::command::Outcome;
use crate::raft::NodeId;

/// What an entry has changed and not yet written.
#[derive(Default)]
pub(in crate::state) struct Changes {
    sender: Holder,
    queues: BTreeMap<QueueName, Queue>,
    ledger: Option<Ledger>,
}

impl Changes {
    /// For a batch of this producer.
    pub(in crate::state) fn of(node: NodeId, generation: u64) -> Self {
        Self {
            sender: Holder { node, generation },
            ..Self::default()
        }
    }

    /// Gives the changes so far, and goes on with none.
    pub(in crate::state) fn take(&mut self) -> Self {
        std::mem::replace(self, Self::of(self.sender.node, self.sender.generation))
    }

    pub(in crate::state) fn apply(
        &mut self,
        view: &mut View,
        progress: &mut Progress,
        command: Command,
    ) -> io::Result<Outcome> {
        let (name, change) = match command {
            Command::On(name, change) => (name, change),
            Command::Expire(retention) => {
                shelves::expire(self, view, progress, retention)?;
                return Ok(Outcome::Done);
            }
        };
        let sender = self.sender;
        let mut editor = self.editor(view, progress, name)?;
        let mut changed = 0;
        match change {
            Change::Accept {
                secret,
                order,
                idempotency,
                offer,
            } => {
                if let Some(idempotency) = &idempotency
                    && let Some(earlier) = shelves::recall(editor.view, idempotency)?
                {
                    return Ok(Outcome::Accepted(earlier));
                }
                let beside = idempotency.as_ref().map_or(0, |_| shelves::key_cost());
                // The offer says nothing of what the runs before this one wait for.
                let Queue { name, head, .. } = &editor.queue;
                let is_behind = runs::is_of_runs(name) && head.count(&[Stage::Fresh]) > 0;
                let offer = offer.filter(|_| !is_behind);
                let outcome = editor.accept(secret, *order, beside)?;
                offer.map_or(Ok(()), |offer| editor.claim(&offer, sender, u64::MAX))?;
                if let (Some(idempotency), Outcome::Accepted(Acceptance::Queued(id))) =
                    (idempotency, &outcome)
                {
                    shelves::remember(self.ledger(view)?, view, progress, idempotency, *id);
                }
                return Ok(outcome);
            }
            Change::Step { settlements, offer } => {
                for settlement in settlements {
                    changed += u64::from(editor.settle(settlement)?);
                }
                offer.map_or(Ok(()), |offer| editor.claim(&offer, sender, u64::MAX))?;
            }
            Change::ClaimUpTo { limit, last } => editor.claim(&runs::offer(limit), sender, last)?,
            Change::Tend { silent } => editor.tend(&silent, sender)?,
            Change::Cancel(number) => changed += u64::from(editor.cancel(number)?),
            Change::Revive(numbers) => {
                for number in numbers {
                    changed += u64::from(editor.revive(number)?);
                }
            }
            Change::Purge(numbers, state) => {
                for number in numbers {
                    changed += u64::from(editor.purge(number, state)?);
                }
            }
            Change::Pause(is_paused) => editor.queue.head.is_paused = is_paused,
        }
        Ok(Outcome::Changed(changed))
    }

    /// Ends the entry. Any mutation may have taken the room of what is only kept.
    pub(in crate::state) fn finish(
        mut self,
        view: &mut View,
        progress: &mut Progress,
    ) -> io::Result<()> {
        let mut ended = Vec::new();
        for queue in self.queues.values_mut() {
            let lists = std::mem::take(&mut queue.ended);
            let shelves = [false, true].map(|has_failed| Shelf::of(&queue.name, has_failed));
            let lists = shelves.into_iter().zip(lists);
            let lists = lists.filter(|(_, numbers)| !numbers.is_empty());
            ended.extend(lists.map(|(shelf, numbers)| (shelf, queue.name.clone(), numbers)));
        }
        for (shelf, queue, numbers) in ended {
            shelves::add(
                self.ledger(view)?,
                view,
                progress.time,
                shelf,
                &queue,
                numbers,
            )?;
        }
        shelves::make_room(&mut self, view, progress)?;
        if self.queues.is_empty() && self.ledger.is_none() {
            return Ok(());
        }
        let queues = std::mem::take(&mut self.queues);
        let ledger = self.ledger(view)?;
        ledger.version += 1;
        for (name, queue) in queues {
            ledger.note(&name);
            view.put(Table::Queues, name.as_bytes(), &queue.head);
            if let Some(open) = queue.open {
                view.put(Table::CallIndex, &key(OPEN, &name, &[]), &open);
            }
        }
        view.put(Table::CallIndex, LEDGER, ledger);
        Ok(())
    }

    pub(super) fn editor<'a>(
        &'a mut self,
        view: &'a mut View,
        progress: &'a mut Progress,
        name: QueueName,
    ) -> io::Result<Editor<'a>> {
        let queue = match self.queues.entry(name) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let name = new.key().clone();
                new.insert(Queue {
                    head: super::head(view, &name)?,
                    name,
                    open: None,
                    ended: Default::default(),
                })
            }
        };
        Ok(Editor {
            view,
            progress,
            queue,
        })
    }

    pub(super) fn ledger(&mut self, view: &View) -> io::Result<&mut Ledger> {
        let ledger = self.ledger.take().map_or_else(|| super::ledger(view), Ok)?;
        Ok(self.ledger.insert(ledger))
    }
}
