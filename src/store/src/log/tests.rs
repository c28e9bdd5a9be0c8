mod properties;

use std::fs;
use std::path::PathBuf;

use openraft::storage::RaftLogStorageExt;
use tempfile::TempDir;

use super::format::segment_number;
use super::*;
use crate::testing::{hex, log_id, metrics, raw_entry};

fn open(folder: &Path) -> io::Result<Log> {
    Log::open(folder, metrics())
}

fn read_back(folder: &Path) -> io::Result<Vec<Entry>> {
    open(folder)?.entries(..).collect()
}

fn entries(count: u64, size: usize) -> Vec<Entry> {
    let entry = |index| raw_entry(index, 5, vec![index as u8 + 1; size]);
    (0..count).map(entry).collect()
}

/// The newest file, and its frames without the zeros that follow them.
fn last_segment(folder: &Path) -> (PathBuf, Vec<u8>) {
    let files = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path());
    let segment = files.filter_map(|it| segment_number(&it)).max().unwrap();
    let path = segment_path(folder, segment);
    let mut bytes = fs::read(&path).unwrap();
    let mut end = format::Place { segment, offset: 0 };
    while let Some(length) = end.frame_length(&bytes) {
        end = end.after(length);
    }
    bytes.truncate(end.offset);
    (path, bytes)
}

/// A closed log.
struct Written {
    folder: TempDir,
    file: PathBuf,
    bytes: Vec<u8>,
    last_record: usize,
}

impl Written {
    async fn new(entries: &[Entry]) -> Self {
        let folder = TempDir::new().unwrap();
        let mut log = open(folder.path()).unwrap();
        log.next_generation().await.unwrap();
        let mut last_record = 0;
        for entry in entries {
            last_record = last_segment(folder.path()).1.len();
            log.blocking_append([entry.clone()]).await.unwrap();
        }
        drop(log);
        let (file, bytes) = last_segment(folder.path());
        Self {
            folder,
            file,
            bytes,
            last_record,
        }
    }

    fn reopen_as(&self, bytes: &[u8]) -> io::Result<Vec<Entry>> {
        fs::write(&self.file, bytes).unwrap();
        read_back(self.folder.path())
    }
}

#[tokio::test]
async fn a_last_record_cut_or_zeroed_at_any_offset_is_dropped() {
    let entries = entries(3, 10);
    let log = Written::new(&entries).await;
    for offset in log.last_record..log.bytes.len() {
        let mut torn = log.bytes[..offset].to_vec();
        assert_eq!(log.reopen_as(&torn).unwrap(), entries[..2], "cut {offset}");
        torn.resize(log.bytes.len(), 0);
        assert_eq!(log.reopen_as(&torn).unwrap(), entries[..2], "zero {offset}");
        // A disk may also keep the end of a write and lose its start.
        let mut torn = log.bytes.clone();
        torn[log.last_record..offset.max(log.last_record + 8)].fill(0);
        assert_eq!(log.reopen_as(&torn).unwrap(), entries[..2], "hole {offset}");
    }
}

#[tokio::test]
async fn a_flipped_bit_before_the_last_record_is_damage_and_nothing_is_cut() {
    let log = Written::new(&entries(3, 10)).await;
    for offset in 0..log.last_record {
        for bit in 0..8 {
            let mut flipped = log.bytes.clone();
            flipped[offset] ^= 1 << bit;
            let error = log.reopen_as(&flipped).unwrap_err();
            assert_eq!(error.kind(), io::ErrorKind::InvalidData, "{offset}.{bit}");
            assert_eq!(fs::read(&log.file).unwrap(), flipped);
        }
    }
}

#[tokio::test]
async fn a_torn_value_that_looks_like_a_log_is_still_a_torn_tail() {
    let inner = Written::new(&entries(3, 10)).await;
    let log = Written::new(&[raw_entry(0, 5, inner.bytes)]).await;
    assert_eq!(
        log.reopen_as(&log.bytes[..log.bytes.len() - 20]).unwrap(),
        []
    );
}

fn assert_damaged(folder: &Path) {
    let error = crate::OpenError::in_folder(folder, read_back(folder).unwrap_err());
    assert!(matches!(error, crate::OpenError::Damaged { .. }), "{error}");
}

#[tokio::test]
async fn a_file_that_is_cut_emptied_or_missing_is_damage() {
    let entries = entries(10, 1 << 20);
    let log = Written::new(&entries).await;
    let folder = log.folder.path();
    assert_eq!(log.file, segment_path(folder, 2));
    for segment in 0..=2 {
        let path = segment_path(folder, segment);
        let bytes = fs::read(&path).unwrap();
        let first_frame = format::Place { segment, offset: 0 }.frame_length(&bytes);
        fs::write(&path, vec![0; bytes.len()]).unwrap();
        assert_damaged(folder);
        if segment < 2 {
            for kept in [bytes.len() - 1, first_frame.unwrap()] {
                fs::write(&path, &bytes[..kept]).unwrap();
                assert_damaged(folder);
            }
        }
        fs::remove_file(&path).unwrap();
        assert_damaged(folder);
        fs::write(&path, bytes).unwrap();
    }
    assert!(read_back(folder).unwrap() == entries);
}

#[tokio::test]
async fn damage_to_the_last_entry_is_found_once_it_was_committed() {
    let log = Written::new(&entries(3, 10)).await;
    let mut open = open(log.folder.path()).unwrap();
    open.save_committed(Some(log_id(1, 2))).await.unwrap();
    let mut bytes = Vec::new();
    while bytes.len() <= log.bytes.len() {
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        bytes = last_segment(log.folder.path()).1;
    }
    drop(open);
    bytes[log.bytes.len() - 1] ^= 1;
    assert!(log.reopen_as(&bytes).is_err());
}

#[tokio::test]
async fn any_run_of_changes_and_restarts_keeps_what_a_plain_list_would() {
    for seed in 0..4 {
        let mut random = fastrand::Rng::with_seed(seed);
        let folder = TempDir::new().unwrap();
        let mut log = open(folder.path()).unwrap();
        let (mut kept, mut purged, mut term) = (Vec::<Entry>::new(), None, 1);
        for _ in 0..80 {
            let at = random.usize(..=kept.len());
            let id_before = kept[..at].last().map(|it| it.log_id).or(purged);
            let next = kept.last().map(|it| it.log_id).or(purged).next_index();
            match random.u8(..12) {
                0 => {
                    log.truncate_after(id_before).await.unwrap();
                    kept.truncate(at);
                    term += 1;
                }
                1 if id_before.is_some() => {
                    log.purge(id_before.unwrap()).await.unwrap();
                    (purged, kept) = (id_before, kept.split_off(at));
                }
                2 if at == 0 => {
                    // As after a snapshot from the leader.
                    (purged, kept) = (Some(log_id(term, next + 5)), Vec::new());
                    log.purge(purged.unwrap()).await.unwrap();
                }
                3 => {
                    drop(log);
                    log = open(folder.path()).unwrap();
                    assert!(log.try_get_log_entries(..).await.unwrap() == kept);
                    assert_eq!(log.summary().purged, purged);
                }
                _ => {
                    let size = [10, 1 << 20][random.usize(..2)];
                    let mut entry = raw_entry(next, 5, vec![random.u8(..); size]);
                    entry.log_id = log_id(term, next);
                    kept.push(entry.clone());
                    log.blocking_append([entry]).await.unwrap();
                }
            }
        }
        assert!(log.try_get_log_entries(..).await.unwrap() == kept);
        log.purge(log_id(term, 1000)).await.unwrap();
        drop(log);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}

#[tokio::test]
async fn entries_written_after_a_truncation_can_be_read() {
    let folder = TempDir::new().unwrap();
    let mut log = open(folder.path()).unwrap();
    let mut entries = entries(14, 1 << 20);
    log.blocking_append(entries.clone()).await.unwrap();
    log.truncate_after(Some(log_id(1, 1))).await.unwrap();
    for at in 2..entries.len() {
        entries[at].log_id = log_id(2, at as u64);
        log.blocking_append([entries[at].clone()]).await.unwrap();
        assert!(log.try_get_log_entries(..).await.unwrap() == entries[..=at]);
    }
}

#[tokio::test]
async fn each_opening_is_a_new_generation_of_the_same_node() {
    let folder = TempDir::new().unwrap();
    let next = async || {
        open(folder.path())
            .unwrap()
            .next_generation()
            .await
            .unwrap()
    };
    let (first, second) = (next().await, next().await);
    assert_eq!((first.generation, second.generation), (1, 2));
    assert_eq!(first.node, second.node);
}

#[tokio::test]
async fn records_keep_their_bytes() {
    let folder = TempDir::new().unwrap();
    let mut log = open(folder.path()).unwrap();
    let (node, generation, cluster) = (9, 2, Some(5));
    let identity = Identity {
        node,
        generation,
        cluster,
    };
    log.save_identity(identity).await.unwrap();
    log.save_vote(&Vote::new_committed(1, 9)).await.unwrap();
    let members = openraft::Membership::new_with_defaults(vec![[9].into()], []);
    let payloads = [Payload::Membership(members), Payload::Blank];
    let own = (0..).zip(payloads).map(|(index, payload)| Entry {
        log_id: log_id(1, index),
        payload,
    });
    let entries: Vec<_> = own.chain([raw_entry(2, 5, "x")]).collect();
    log.blocking_append(entries).await.unwrap();
    let (first, second) = (log_id(1, 0), log_id(1, 1));
    let rest = [
        Record::Commit(second),
        Record::Truncate(Some(second)),
        Record::Purge(first),
    ];
    log.writer.add(rest).unwrap();
    drop(log);
    let golden = concat!(
        // A frame.
        "0000002de61e9655",
        // The opening summary.
        "0000000f73da788b81a753756d6d61727995c0c0c0c0c0",
        // The node's identity.
        "0000000ed8458ff881a84964656e7469747993090205",
        // A frame.
        "0000001343d90e63",
        // A vote.
        "0000000b5b240e0981a4566f746592920109c3",
        // A frame.
        "00000083a52259cc",
        // A membership entry.
        "0000002a44f5aff481a5456e74727992929201090081aa4d656d6265727368697092919109810991a96c6f63",
        "616c686f7374",
        // A blank entry.
        "0000001392dc761181a5456e747279929292010901a5426c616e6b",
        // A proposal.
        "0000002eff1d4d1581a5456e74727992929201090281a64e6f726d616c9305c4017893cfffffffffffffffff",
        "cfffffffffffffffffc2",
        // A frame.
        "00000040434f5454",
        // A commit.
        "0000000df9d2a23481a6436f6d6d69749292010901",
        // A truncation.
        "0000000f3ec1e26481a85472756e636174659292010901",
        // A purge.
        "0000000c976f057681a550757267659292010900",
    );
    assert_eq!(hex(&last_segment(folder.path()).1), golden);
}
