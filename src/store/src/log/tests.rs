use std::fs;
use std::path::PathBuf;

use openraft::storage::RaftLogStorageExt;
use tempfile::TempDir;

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

/// A closed log of one file.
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
        let mut last_record = 0;
        for entry in entries {
            last_record = log.chunks.read().on_disk_size() as usize;
            log.blocking_append([entry.clone()]).await.unwrap();
        }
        let file = tail::last_chunk(folder.path()).unwrap().unwrap();
        let bytes = fs::read(&file).unwrap();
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

#[tokio::test]
async fn a_tail_torn_while_the_next_file_was_being_started_is_dropped() {
    let entries = entries(2, 10);
    let log = Written::new(&entries).await;
    let next = chunked_wal::Config::chunk_file_name((log.bytes.len() as u64).into());
    fs::write(log.folder.path().join(next), "").unwrap();
    let torn = &log.bytes[..log.bytes.len() - 9];
    assert_eq!(log.reopen_as(torn).unwrap(), entries[..1]);
}

#[tokio::test]
async fn a_cut_in_an_earlier_file_is_damage() {
    let log = Written::new(&entries(6, 1 << 20)).await;
    let first = chunked_wal::Config::chunk_file_name(0.into());
    let first = log.folder.path().join(first);
    assert_ne!(first, log.file);
    let bytes = fs::read(&first).unwrap();
    fs::write(first, &bytes[..bytes.len() - 1]).unwrap();
    let error = read_back(log.folder.path()).unwrap_err();
    let error = crate::OpenError::in_folder(log.folder.path(), error);
    assert!(matches!(error, crate::OpenError::Damaged { .. }), "{error}");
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
    let identity = Some(Field(Identity {
        node,
        generation,
        cluster,
    }));
    log.chunks.write().save_user_data(identity).unwrap();
    log.save_vote(&Vote::new_committed(1, 9)).await.unwrap();
    let members = openraft::Membership::new_with_defaults(vec![[9].into()], []);
    let payloads = [Payload::Membership(members), Payload::Blank];
    let own = (0..).zip(payloads).map(|(index, payload)| Entry {
        log_id: log_id(1, index),
        payload,
    });
    let entries: Vec<_> = own.chain([raw_entry(2, 5, "x")]).collect();
    log.blocking_append(entries).await.unwrap();
    log.save_committed(Some(log_id(1, 1))).await.unwrap();
    log.truncate_after(Some(log_id(1, 1))).await.unwrap();
    log.purge(log_id(1, 0)).await.unwrap();
    drop(log);
    let file = tail::last_chunk(folder.path()).unwrap().unwrap();
    let golden = concat!(
        // The file's opening state.
        "00000005010000000000000000007aee9474",
        // The node's identity.
        "000000050100000000010000000426291b059309020500000000df3e8b4c",
        // A vote.
        "0000000000000005512e2b9392920109c3000000009eb90908",
        // A membership entry.
        "0000000100000005512e2b9392920109000000001d4242b3c581aa4d656d6265727368697092919109810991",
        "a96c6f63616c686f737400000000bdf3420c",
        // A blank entry.
        "0000000100000005512e2b93929201090100000006c8277a29a5426c616e6b000000005aff153e",
        // A proposal.
        "0000000100000005512e2b939292010902000000216d2dcf4281a64e6f726d616c9305c4017893cfffffffff",
        "ffffffffcfffffffffffffffffc200000000e3509911",
        // A commit.
        "0000000200000005512e2b939292010901000000000abd6e39",
        // A truncation.
        "000000030100000005512e2b93929201090100000000c9551f6b",
        // A purge.
        "0000000400000005512e2b9392920109000000000085781519",
    );
    assert_eq!(hex(&fs::read(file).unwrap()), golden);
}
