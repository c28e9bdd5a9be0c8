//! Crashes, snapshots and the data folder.

use std::cell::Cell;
use std::fs;
use std::path::{Path, PathBuf};

use futures_util::future::join_all;

use super::{MIB, expiry, read, setup, write};
use crate::support::{Client, Gateway, Signal, eventually, run};

const WRITERS: usize = 8;

async fn last_trigger(client: &Client) -> [f64; 3] {
    let series = async |cause| {
        let labels = [("cause", cause)];
        client
            .metric("slimdata_snapshot_last_trigger", &labels)
            .await
    };
    [
        series("entries").await,
        series("bytes").await,
        series("incompatible").await,
    ]
}

async fn bytes_since_snapshot(client: &Client) -> f64 {
    client
        .metric("slimdata_wal_bytes_since_snapshot", &[])
        .await
}

fn size(path: &Path) -> usize {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| size(&entry.unwrap().path())).sum(),
        // A file of the log may be purged under our eyes.
        Err(_) => fs::metadata(path).map_or(0, |file| file.len() as usize),
    }
}

async fn kill(gateway: &mut Gateway) {
    gateway.process.signal(Signal::KILL);
    gateway.process.exit().await;
}

fn only_log_file(gateway: &Gateway) -> PathBuf {
    let files = fs::read_dir(gateway.folder().join("data/raft-log")).unwrap();
    let mut paths = files.map(|file| file.unwrap().path());
    paths
        .find(|path| path.extension() == Some("wal".as_ref()))
        .unwrap()
}

/// What a second node says when it fails to start on this gateway's folder.
async fn refusal_to_start(gateway: &Gateway) -> String {
    let mut second = setup().setting("SlimData__Directory", gateway.folder().join("data"));
    let finished = run(second.command()).await;
    assert!(finished.code.is_some_and(|code| code != 0), "{finished:?}");
    finished.stderr + &finished.stdout
}

/// Counts and writes until the gateway is gone. `acknowledged` is the counter's last result, and
/// a value named after each earlier result has been acknowledged too.
async fn write_until_killed(client: Client, writer: usize, acknowledged: &Cell<u64>) {
    loop {
        let count = acknowledged.get();
        let set = client.post(&format!("/data/sets/v{writer}-{count}"));
        let incr = client.post(&format!("/data/sets/n{writer}/incr"));
        for call in [set.body(format!("{count:2000}")), incr] {
            let Ok(reply) = call.try_send().await else {
                return;
            };
            assert_eq!(reply.status, 200, "{reply:?}");
        }
        acknowledged.set(count + 1);
    }
}

#[tokio::test]
async fn acknowledged_writes_survive_kill_9_under_load_and_apply_once() {
    for snapshot_entries in ["5000", "7"] {
        let setup = setup().setting("SlimData__SnapshotIntervalEntries", snapshot_entries);
        let mut gateway = setup.start().await;
        let counts = [const { Cell::new(0) }; WRITERS];
        for round in 1..=3 {
            let client = *gateway;
            let writers = (0..WRITERS).map(|at| write_until_killed(client, at, &counts[at]));
            let killer = async {
                let enough = async || counts.iter().all(|count| count.get() >= round * 15);
                eventually("every writer has got on", enough).await;
                kill(&mut gateway).await;
            };
            tokio::join!(join_all(writers), killer);
            gateway.restart(Signal::KILL).await;
            for (writer, count) in counts.iter().enumerate() {
                let stored = read(&gateway, &format!("n{writer}")).await.unwrap();
                let stored: u64 = str::from_utf8(&stored).unwrap().parse().unwrap();
                // The one increment that was in flight may have been applied.
                assert!([count.get(), count.get() + 1].contains(&stored));
                count.set(stored);
                for count in 0..stored {
                    let value = read(&gateway, &format!("v{writer}-{count}")).await;
                    assert_eq!(value.unwrap(), format!("{count:2000}"));
                }
            }
        }
    }
}

#[tokio::test]
async fn deletes_and_expiries_survive_a_restart() {
    let mut gateway = setup().start().await;
    for signal in [Signal::KILL, Signal::TERM] {
        write(&gateway, "/timed?ttl=3600000", "").await;
        write(&gateway, "/deleted", "").await;
        gateway.call("DELETE", "/data/sets/deleted").send().await;
        let before = expiry(&gateway, "timed").await;
        gateway.restart(signal).await;
        assert_eq!(expiry(&gateway, "timed").await, before);
        assert_eq!(read(&gateway, "deleted").await, None);
    }
}

#[tokio::test]
async fn metrics_say_what_brought_the_last_snapshot() {
    let gateway = setup()
        .setting("SlimData__SnapshotIntervalEntries", "20")
        .setting("SlimData__SnapshotIntervalBytes", "100000")
        .start()
        .await;
    write(&gateway, "/a", vec![0; 60_000]).await;
    assert!((60_000.0..61_000.0).contains(&bytes_since_snapshot(&gateway).await));
    assert_eq!(last_trigger(&gateway).await, [0.0; 3]);

    write(&gateway, "/a", vec![0; 60_000]).await;
    let emptied = async || bytes_since_snapshot(&gateway).await == 0.0;
    eventually("a snapshot by bytes", emptied).await;
    assert_eq!(last_trigger(&gateway).await, [0.0, 1.0, 0.0]);

    for _ in 0..20 {
        write(&gateway, "/n/incr", "").await;
    }
    eventually("a snapshot by entries", emptied).await;
    assert_eq!(last_trigger(&gateway).await, [1.0, 0.0, 0.0]);
    assert_eq!(gateway.metric("slimdata_state_key_values", &[]).await, 2.0);
    let size = async || {
        gateway
            .metric("slimdata_snapshot_last_size_bytes", &[])
            .await
            > 0.0
    };
    eventually("the snapshot's size is told", size).await;
}

#[tokio::test]
async fn disk_use_levels_off_under_overwrites() {
    let setup = setup().setting("SlimData__SnapshotIntervalBytes", "1048576");
    let gateway = setup.start().await;
    for _ in 0..160 {
        write(&gateway, "/a", vec![1; MIB / 4]).await;
    }
    let data = gateway.folder().join("data");
    eventually("40 MiB of writes take under half", async || {
        size(&data) - size(&data.join("reserve")) < 20 * MIB
    })
    .await;
}

#[tokio::test]
async fn a_torn_end_of_the_log_is_dropped() {
    let mut gateway = setup().start().await;
    write(&gateway, "/kept", "whole").await;
    write(&gateway, "/torn", vec![b'x'; 1000]).await;
    kill(&mut gateway).await;
    let file = only_log_file(&gateway);
    let bytes = fs::read(&file).unwrap();
    let torn = bytes.windows(500).position(|it| it == [b'x'; 500]).unwrap();
    fs::write(&file, &bytes[..torn + 500]).unwrap();
    gateway.restart(Signal::KILL).await;
    assert_eq!(read(&gateway, "kept").await.unwrap(), "whole");
    assert_eq!(read(&gateway, "torn").await, None);
    write(&gateway, "/next", "").await;
}

#[tokio::test]
async fn damage_inside_the_log_stops_the_start() {
    let mut gateway = setup().start().await;
    write(&gateway, "/first", "needle").await;
    write(&gateway, "/second", "").await;
    kill(&mut gateway).await;
    let file = only_log_file(&gateway);
    let mut bytes = fs::read(&file).unwrap();
    let at = bytes.windows(6).position(|it| it == b"needle").unwrap();
    bytes[at] ^= 1;
    fs::write(&file, &bytes).unwrap();
    let refusal = refusal_to_start(&gateway).await;
    assert!(refusal.contains("is damaged"), "{refusal}");
    assert_eq!(fs::read(&file).unwrap(), bytes);
}

#[tokio::test]
async fn a_second_node_cannot_use_the_folder() {
    let gateway = setup().start().await;
    let refusal = refusal_to_start(&gateway).await;
    assert!(refusal.contains("in use by another"), "{refusal}");
    write(&gateway, "/a", "").await;
}
