use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use futures_util::future::join_all;
use tempfile::TempDir;

use super::*;
use crate::Space::Sets;
use crate::read_admin_token;
use crate::testing::{eventually, id, raw_entry};

const HOUR: u64 = 3_600_000;

fn open_with(folder: &Path, snapshot_interval_entries: u64) -> Result<Store, OpenError> {
    let options = Options {
        directory: folder.to_owned(),
        snapshot_interval_entries,
        snapshot_interval_bytes: 64 << 20,
        quotas: Default::default(),
        small_caches: true,
        retention: Default::default(),
        files: Default::default(),
        cluster: None,
    };
    Store::open(options, &Registry::new())
}

fn open(folder: &Path) -> Store {
    open_with(folder, 5000).unwrap()
}

fn refusal(folder: &Path) -> String {
    open_with(folder, 5000).err().unwrap().to_string()
}

async fn put(store: &Store, name: &str, value: &'static str, ttl: u64) {
    let set = store.set(Sets, id(name), value.into(), Ttl::new(ttl), Condition::NONE);
    set.await.unwrap();
}

async fn get(store: &Store, name: &str) -> Option<Bytes> {
    let found = store.get(Sets, id(name)).await.unwrap();
    found.map(|found| found.value)
}

async fn incr(store: &Store) -> String {
    let counted = store.add_integer(id("n"), 1, None, Condition::NONE).await;
    counted.unwrap().value
}

fn let_pass(store: &Store, milliseconds: u64) {
    let clock = &store.0.shared.clock;
    clock.at_least(clock.now() + milliseconds);
}

fn raft(store: &Store) -> crate::raft::Raft {
    store.0.shared.serving.read().as_ref().unwrap().raft.clone()
}

/// A closed store with one value, whose log has been purged.
async fn closed_after_a_snapshot() -> TempDir {
    let folder = TempDir::new().unwrap();
    let store = open_with(folder.path(), 1).unwrap();
    put(&store, "a", "a value to look for", 0).await;
    let applied = store.view().await.unwrap().progress().unwrap().applied;
    let wait = raft(&store).wait(Some(Duration::from_secs(60)));
    wait.purged(applied, "purge").await.unwrap();
    store.shutdown().await;
    folder
}

#[tokio::test]
async fn values_and_the_token_outlast_the_store() {
    let parent = TempDir::new().unwrap();
    let folder = parent.path().join("new/data");
    let store = open(&folder);
    put(&store, "a", "kept", 0).await;
    let token = store.admin_token().await;
    let random = token.strip_prefix(slimgate_model::MINTED_TOKEN_PREFIX);
    assert_eq!(random.map(str::len), Some(32));
    store.shutdown().await;
    assert!(!store.is_ready());
    assert_eq!(store.get(Sets, id("a")).await, Err(Error::Unavailable));
    assert_eq!(
        store.delete(Sets, id("a"), Condition::NONE).await,
        Err(Error::Unavailable)
    );

    fs::remove_file(folder.join("admin-token")).unwrap();
    let store = open(&folder);
    assert_eq!(get(&store, "a").await.unwrap(), "kept");
    assert_eq!(read_admin_token(&folder).unwrap(), token);
    let mode = |name| {
        fs::metadata(folder.join(name))
            .unwrap()
            .permissions()
            .mode()
            & 0o777
    };
    let modes = [".", "raft-log", "admin-token", "state.redb"].map(mode);
    assert_eq!(modes, [0o700, 0o700, 0o600, 0o600]);
}

#[tokio::test]
async fn two_stores_cannot_share_a_folder() {
    let folder = TempDir::new().unwrap();
    let first = open(folder.path());
    assert!(refusal(folder.path()).contains("in use by another slimgate node"));
    put(&first, "a", "still served", 0).await;
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("format"), "2\n").unwrap();
    assert!(refusal(folder.path()).contains("has format 2, which is newer"));
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[tokio::test]
async fn a_folder_that_lost_a_part_is_damaged() {
    fn halve(path: &Path) -> std::io::Result<()> {
        let bytes = fs::read(path)?;
        fs::write(path, &bytes[..bytes.len() / 2])
    }
    fn alter_the_value(path: &Path) -> std::io::Result<()> {
        let mut bytes = fs::read(path)?;
        while let Some(at) = bytes.windows(7).position(|it| it == b"to look") {
            bytes[at] = b'T';
        }
        fs::write(path, bytes)
    }
    type Harm = fn(&Path) -> std::io::Result<()>;
    let harms: [(&str, Harm); 6] = [
        ("raft-log", |path| fs::remove_dir_all(path)),
        ("state.redb", |path| fs::remove_file(path)),
        ("state.redb", |path| fs::write(path, [7; 8192])),
        ("state.redb", halve),
        ("state.redb", alter_the_value),
        ("format", |path| fs::write(path, "")),
    ];
    for (name, harm) in harms {
        let folder = closed_after_a_snapshot().await;
        harm(&folder.path().join(name)).unwrap();
        // The first refusal must not paper over the harm.
        for _ in 0..2 {
            let refusal = refusal(folder.path());
            assert!(refusal.contains("is damaged"), "{name}: {refusal}");
        }
    }
}

#[tokio::test]
async fn a_folder_that_lost_both_log_and_state_does_not_start_empty() {
    let folder = closed_after_a_snapshot().await;
    fs::remove_file(folder.path().join("state.redb")).unwrap();
    fs::remove_dir_all(folder.path().join("raft-log")).unwrap();
    assert!(refusal(folder.path()).contains("is damaged: the log is missing"));
}

#[tokio::test]
async fn the_log_rebuilds_a_state_that_was_never_synced() {
    let folder = TempDir::new().unwrap();
    let store = open(folder.path());
    for _ in 0..3 {
        incr(&store).await;
    }
    store.shutdown().await;
    fs::remove_file(folder.path().join("state.redb")).unwrap();
    assert_eq!(get(&open(folder.path()), "n").await.unwrap(), "3");
}

#[tokio::test]
async fn a_value_seen_to_expire_stays_expired_under_a_slower_clock() {
    for by_list in [false, true] {
        let folder = TempDir::new().unwrap();
        let store = open(folder.path());
        put(&store, "a", "brief", HOUR).await;
        assert!(get(&store, "a").await.is_some());
        let_pass(&store, HOUR);
        if by_list {
            let page = store.list(Sets, None).await.unwrap().next_page().await;
            assert_eq!(page.unwrap().lines, []);
        } else {
            assert_eq!(get(&store, "a").await, None);
        }
        let seen_at = time(&store.view().await.unwrap()).unwrap();
        store.shutdown().await;
        let store = open(folder.path());
        assert_eq!(get(&store, "a").await, None);
        assert!(store.0.shared.clock.now() >= seen_at);
    }
}

#[tokio::test]
async fn expired_values_are_reclaimed_without_being_read() {
    let folder = TempDir::new().unwrap();
    let store = open(folder.path());
    let names: Vec<_> = (0..1100).map(|n| n.to_string()).collect();
    join_all(names.iter().map(|name| put(&store, name, "", HOUR))).await;
    let_pass(&store, HOUR);
    eventually(async || store.view().await.unwrap().progress().unwrap().values == 0).await;
}

#[tokio::test]
async fn a_limit_counts_only_live_values() {
    let folder = TempDir::new().unwrap();
    let store = open(folder.path());
    // More than the list's own sweep takes.
    let names: Vec<_> = (0..1100).map(|n| n.to_string()).collect();
    join_all(names.iter().map(|name| put(&store, name, "", HOUR))).await;
    join_all(["x", "y", "z"].map(|name| put(&store, name, "", 0))).await;
    let_pass(&store, HOUR);
    let selection = Selection {
        limit: NonZeroU64::new(2),
        ..Selection::default()
    };
    let mut listing = store.list(Sets, Some(selection)).await.unwrap();
    let mut ids = Vec::new();
    while let Ok(page) = listing.next_page().await {
        assert!(!page.lines.is_empty());
        ids.extend(page.lines.into_iter().map(|line| line.id));
    }
    assert_eq!(ids, [id("x"), id("y")]);
}

#[tokio::test]
async fn an_open_list_shows_one_moment_and_holds_up_no_write() {
    let folder = TempDir::new().unwrap();
    let store = open_with(folder.path(), 2).unwrap();
    let names: Vec<_> = (0..3000).map(|n| format!("{n:04}")).collect();
    for some in names.chunks(500) {
        join_all(some.iter().map(|name| put(&store, name, "", 0))).await;
    }
    let mut listing = store.list(Sets, None).await.unwrap();
    let mut page = listing.next_page().await.unwrap();
    store
        .delete(Sets, id("2999"), Condition::NONE)
        .await
        .unwrap();
    put(&store, "0000", "", HOUR).await;
    let mut lines = page.lines;
    while !page.is_last {
        page = listing.next_page().await.unwrap();
        lines.append(&mut page.lines);
    }
    assert!(lines.iter().map(|line| line.id.as_str()).eq(&names));

    let mut abandoned = store.list(Sets, None).await.unwrap();
    abandoned.next_page().await.unwrap();
    tokio::time::pause();
    tokio::time::sleep(Duration::from_secs(61)).await;
    assert_eq!(store.0.lists.available_permits(), MAX_OPEN_LISTS);
    assert!(!abandoned.next_page().await.unwrap().is_last);
    assert_eq!(abandoned.next_page().await.err(), Some(Error::Unavailable));
}

#[tokio::test]
async fn the_store_reopens_itself_after_raft_halts() {
    let folder = TempDir::new().unwrap();
    let store = open(folder.path());
    incr(&store).await;
    raft(&store).shutdown().await.unwrap();
    eventually(async || {
        store
            .delete(Sets, id("other"), Condition::NONE)
            .await
            .is_ok()
    })
    .await;
    assert_eq!(incr(&store).await, "2");
}

#[tokio::test]
async fn the_store_reopens_itself_after_a_flush_fails() {
    let folder = TempDir::new().unwrap();
    let store = open(folder.path());
    let serving = || store.0.shared.serving.read().clone();
    let broken = Arc::downgrade(&serving().unwrap());
    put(&store, "a", "only in memory and the log", 0).await;
    serving().unwrap().state.break_file();
    eventually(async || broken.strong_count() == 0 && store.is_ready()).await;
    assert_eq!(
        get(&store, "a").await.unwrap(),
        "only in memory and the log"
    );
}

#[tokio::test]
async fn an_unknown_command_halts_the_store() {
    let folder = TempDir::new().unwrap();
    let store = open(folder.path());
    let entry = raw_entry(0, 0, &b"SLDC/1\x02\0\0\0\0"[..]);
    let crate::raft::Payload::Normal(proposal) = entry.payload else {
        unreachable!()
    };
    raft(&store).client_write(proposal).await.unwrap_err();
    eventually(async || !store.is_ready()).await;
    store.shutdown().await;
    assert!(refusal(folder.path()).contains("a command that this release does not know"));
}
