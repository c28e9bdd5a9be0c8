//! What is remembered of each producer, so that none of its batches applies twice.
//!
//! A producer's records go with its membership. From then on its batches are refused, and if it
//! joins again, so are those that it sealed before that.

use std::cmp::Ordering;
use std::io;

use serde::{Deserialize, Serialize};

use super::View;
use super::record::Table;
use crate::command::{Batch, Outcome, Verdict};
use crate::raft::{Membership, NodeId};

/// Leads to a [`LastBatch`].
const LAST_BATCH: &[u8] = b"producer/";
/// Leads to the index of the entry that added a member. Founders have none.
const JOINED: &[u8] = b"joined/";

/// A producer's last batch. It sends the next only once this one is answered, so no earlier
/// answer can still be wanted.
#[derive(Default, Serialize, Deserialize)]
struct LastBatch {
    generation: u64,
    sequence: u64,
    request: u64,
    outcomes: Vec<Outcome>,
}

fn key(kind: &[u8], node: NodeId) -> Vec<u8> {
    [kind, &node.to_be_bytes()].concat()
}

/// Whether a key of `Table::Meta` is one of these.
pub(super) fn owns(key: &[u8]) -> bool {
    key.starts_with(LAST_BATCH) || key.starts_with(JOINED)
}

/// The answer to a batch that must not be applied, or `None` if it is its producer's next.
pub(super) fn screen(view: &View, batch: &Batch) -> io::Result<Option<Verdict>> {
    let last = view.get::<LastBatch>(Table::Meta, &key(LAST_BATCH, batch.producer))?;
    if last.is_none() {
        let members = view.membership()?;
        if members.log_id().is_some() && !has(&members, batch.producer) {
            return Ok(Some(Verdict::Stale));
        }
        // A node that was removed and added while it ran is in the middle of its sequence.
        if let Some(joined) = view.get::<u64>(Table::Meta, &key(JOINED, batch.producer))? {
            return Ok((batch.seen < joined).then_some(Verdict::Stale));
        }
    }
    let last = last.unwrap_or_default();
    let expected = match batch.generation.cmp(&last.generation) {
        Ordering::Less => return Ok(Some(Verdict::Stale)),
        Ordering::Equal if (batch.sequence, batch.request) == (last.sequence, last.request) => {
            return Ok(Some(Verdict::Replayed(last.outcomes)));
        }
        Ordering::Equal => last.sequence + 1,
        Ordering::Greater => 1,
    };
    Ok(match batch.sequence.cmp(&expected) {
        Ordering::Less => Some(Verdict::Stale),
        Ordering::Greater => Some(Verdict::Gap),
        Ordering::Equal => None,
    })
}

/// Stores the answer to `batch` for a retry, and returns it.
pub(super) fn remember(view: &mut View, batch: &Batch, outcomes: Vec<Outcome>) -> Verdict {
    let last = LastBatch {
        generation: batch.generation,
        sequence: batch.sequence,
        request: batch.request,
        outcomes,
    };
    view.put(Table::Meta, &key(LAST_BATCH, batch.producer), &last);
    Verdict::Applied(last.outcomes)
}

/// Notes who comes and goes with the membership `new`, before that is stored.
pub(super) fn follow(view: &mut View, new: &Membership) -> io::Result<()> {
    let old = view.membership()?;
    for (&gone, _) in old.nodes().filter(|&(&node, _)| !has(new, node)) {
        view.remove(Table::Meta, &key(LAST_BATCH, gone));
        view.remove(Table::Meta, &key(JOINED, gone));
    }
    if let Some(entry) = old.log_id().and(*new.log_id()) {
        for (&come, _) in new.nodes().filter(|&(&node, _)| !has(&old, node)) {
            view.put(Table::Meta, &key(JOINED, come), &entry.index);
        }
    }
    Ok(())
}

fn has(members: &Membership, node: NodeId) -> bool {
    members.nodes().any(|(&member, _)| member == node)
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;
    use crate::command::Mutation;
    use crate::envelope;
    use crate::raft::Payload;
    use crate::state::State;
    use crate::testing::{batch, entry, hex, raw_entry};

    #[test]
    fn a_removed_producer_is_forgotten_and_its_late_batch_never_applies_again() {
        let folder = TempDir::new().unwrap();
        let state = State::open(&folder.path().join("state"), 0).unwrap();
        let members_become = |index, nodes: &[NodeId]| {
            let voters = vec![nodes.iter().copied().collect()];
            let mut entry = raw_entry(index, 0, "");
            entry.payload =
                Payload::Membership(openraft::Membership::new_with_defaults(voters, []));
            state.apply(&entry).unwrap();
        };
        let send = |index, sequence, seen| {
            let batch = Batch {
                seen,
                ..batch(sequence, vec![])
            };
            state.apply(&entry(index, 0, &batch)).unwrap().0
        };
        let records = || {
            state.flush().unwrap();
            let rows = state.written().snapshot().unwrap().snapshot;
            let rows = rows.map(Result::unwrap);
            let rows = rows.filter(|row| row.key.ends_with(&9_u64.to_be_bytes()));
            Vec::from_iter(rows.map(|row| format!("{} {}", hex(&row.key), hex(&row.record))))
        };
        members_become(0, &[1, 9]);
        assert_eq!(send(1, 1, 0), Verdict::Applied(vec![]));
        assert_eq!(records().len(), 1);
        members_become(2, &[1]);
        assert_eq!(send(3, 1, 0), Verdict::Stale);
        assert_eq!(records(), [""; 0]);

        members_become(4, &[1, 9]);
        assert_eq!(records(), ["6a6f696e65642f0000000000000009 d96485a804"]);
        assert_eq!(send(5, 1, 0), Verdict::Stale);
        assert_eq!(send(6, 2, 4), Verdict::Applied(vec![]));
        assert_eq!(send(7, 1, 0), Verdict::Stale);
        assert_eq!(send(8, 4, 7), Verdict::Gap);
        members_become(9, &[1]);
        assert_eq!(records(), [""; 0]);
    }

    #[test]
    fn a_batch_that_has_seen_entries_and_raises_the_level_keeps_its_bytes() {
        let batch = Batch {
            seen: 7,
            ..batch(1, vec![Mutation::RaiseLevel { to: 2 }])
        };
        let golden = "534c44432f31010000001596090201659181aa52616973654c6576656c910207";
        assert_eq!(hex(&envelope::seal(&batch)), golden);
    }
}
