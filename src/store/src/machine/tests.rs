use futures_util::{FutureExt, stream};
use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;

use super::*;
use crate::log::Log;
use crate::raft::Entry;
use crate::testing::{batch, entry, metrics, raw_entry, set};

fn machine(folder: &TempDir, entries: u64, bytes: u64) -> Machine {
    let state = State::open(&folder.path().join("state"), 1 << 20).unwrap();
    let interval = SnapshotInterval { entries, bytes };
    Machine::new(Arc::new(state), interval, metrics()).unwrap()
}

async fn apply(machine: &mut Machine, entry: Entry) -> Option<Trigger> {
    let entries = stream::iter([Ok((entry, None))]);
    machine.apply(entries).await.unwrap();
    *machine.snapshot_due().borrow()
}

struct InTemporaryFolder;

impl StoreBuilder<Types, Log, Machine, TempDir> for InTemporaryFolder {
    async fn build(&self) -> Result<(TempDir, Log, Machine), StorageError<Types>> {
        let folder = TempDir::new().unwrap();
        let log = Log::open(folder.path(), metrics()).unwrap();
        let machine = machine(&folder, 5000, 64 << 20);
        Ok((folder, log, machine))
    }
}

#[tokio::test]
async fn openrafts_storage_suite_passes() {
    Suite::test_all(InTemporaryFolder).await.unwrap();
}

#[tokio::test]
async fn a_snapshot_falls_due_at_the_first_interval_reached() {
    let folder = TempDir::new().unwrap();
    let mut machine = machine(&folder, 3, 1000);
    let (entries, bytes) = (Some(Trigger::Entries), Some(Trigger::Bytes));
    let steps = [
        (1, None),
        (1, None),
        (1, entries),
        (600, None),
        (600, bytes),
        (1, None),
    ];
    for (index, (size, due)) in (0..).zip(steps) {
        let write = batch(index + 1, vec![set("a", vec![0; size], 0)]);
        assert_eq!(apply(&mut machine, entry(index, 1, &write)).await, due);
        assert!(machine.0.metrics.bytes_since_snapshot.get() > size as u64);
        if due.is_some() {
            machine.build_snapshot().await.unwrap();
            assert_eq!(machine.0.metrics.bytes_since_snapshot.get(), 0);
        }
    }
}

#[tokio::test]
async fn entries_are_applied_while_the_file_is_busy_up_to_a_bound() {
    let folder = TempDir::new().unwrap();
    let mut machine = machine(&folder, 5000, 64 << 20);
    let write = |index| {
        entry(
            index,
            1,
            &batch(
                index + 1,
                vec![set(&format!("v{index}"), vec![0; 1 << 20], 0)],
            ),
        )
    };
    let state = Arc::clone(&machine.0.state);
    let busy = Arc::clone(&machine.0.file).lock_owned().await;
    for index in 0..7 {
        assert!(apply(&mut machine, write(index)).now_or_never().is_some());
    }
    let mut eighth = std::pin::pin!(apply(&mut machine, write(7)));
    assert!(eighth.as_mut().now_or_never().is_none());
    drop(busy);
    eighth.await;
    assert_eq!(state.unwritten_bytes(), 0);
    assert_eq!(state.written().progress().unwrap().applied.index(), Some(7));
}

#[tokio::test]
async fn a_foreign_payload_is_skipped_and_counted() {
    let folder = TempDir::new().unwrap();
    let mut machine = machine(&folder, 5000, 64 << 20);
    let whole = crate::envelope::seal(&batch(1, vec![set("a", "v", 0)]));
    apply(&mut machine, raw_entry(0, 7, "not ours")).await;
    let due = apply(&mut machine, raw_entry(1, 7, whole.slice(..20))).await;
    assert_eq!(due, Some(Trigger::Incompatible));
    for command_id in ["unknown", "1"] {
        let skipped = machine.0.metrics.skipped.with_label_values(&[command_id]);
        assert_eq!(skipped.get(), 1);
    }
    let progress = machine.0.state.view().progress().unwrap();
    assert_eq!(progress.applied.index(), Some(1));
    assert_eq!((progress.values, progress.time), (0, 0));
}
