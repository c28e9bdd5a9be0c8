//! The quota and a full disk, on one node. `cluster::space` has what needs peers.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Command;

use futures_util::future::join_all;
use tempfile::TempDir;

use crate::backup::{node, used};
use crate::files::content;
use crate::support::{Client, Gateway, Operator, Process, Signal, TOKEN, Upstream, eventually};

pub(crate) const MIB: u64 = 1 << 20;

/// A small file system, mounted in a namespace that ends with the test.
pub(crate) struct Volume {
    root: PathBuf,
    _holder: Process,
    _point: TempDir,
}

impl Volume {
    pub(crate) async fn of(bytes: u64) -> Self {
        let point = TempDir::new().unwrap();
        let script = r#"mount -t tmpfs -o size="$1" tmpfs "$0" && echo mounted && exec sleep 900"#;
        let mut command = Command::new("unshare");
        command.args(["--mount", "--map-root-user", "sh", "-c", script]);
        let mut holder = Process::spawn(command.arg(point.path()).arg(bytes.to_string()));
        holder.line("mounted").await;
        Self {
            root: format!("/proc/{}/root{}", holder.id(), point.path().display()).into(),
            _holder: holder,
            _point: point,
        }
    }

    pub(crate) fn data(&self) -> PathBuf {
        self.root.join("data")
    }

    /// Takes every free byte, as another program might.
    pub(crate) fn clog(&self) {
        let mut file = File::create(self.root.join("clog")).unwrap();
        let filled = io::copy(&mut io::repeat(1).take(256 * MIB), &mut file);
        assert_eq!(filled.unwrap_err().kind(), io::ErrorKind::StorageFull);
    }

    pub(crate) fn unclog(&self) {
        fs::remove_file(self.root.join("clog")).unwrap();
    }
}

/// Stores values of `size` bytes under `prefix` and a number, until one gets 507 with `cause`.
/// Returns the paths of those that were acknowledged.
pub(crate) async fn fill_up(
    client: &Client,
    prefix: &str,
    size: usize,
    cause: &str,
) -> Vec<String> {
    let (mut connection, mut stored) = (client.connect().await, Vec::new());
    let kind = if size > MIB as usize { "files" } else { "sets" };
    let started = std::time::Instant::now();
    for number in (0..).take_while(|_| started.elapsed().as_secs() < 180) {
        let call = client.post(&format!("/data/{kind}?id={prefix}{number}"));
        // A file is refused before it is read, which ends the connection.
        let reply = match kind {
            "files" => call.body(content(number, size)).try_send().await.ok(),
            _ => Some(connection.send(call.body(content(number, size))).await),
        };
        match reply {
            Some(reply) if reply.status == 200 => {
                stored.push(format!("/data/{kind}/{prefix}{number}"))
            }
            Some(reply) if reply.status != 503 && reply.refusal(507).contains(cause) => {
                return stored;
            }
            _ => tokio::time::sleep(std::time::Duration::from_millis(20)).await,
        }
    }
    panic!("nothing was refused with {cause:?}");
}

/// Repeats a request that an election or a reopening of the store may hold up.
pub(crate) async fn until_status(client: &Client, method: &str, path: &str, status: u16) {
    let is_answered = async || client.call(method, path).send().await.status == status;
    eventually(&format!("{status} to {method} {path}"), is_answered).await;
}

#[tokio::test]
async fn at_the_quota_only_what_would_grow_is_refused() {
    let gateway = node()
        .setting("SlimGate__QuotaBytes", "300000")
        .start()
        .await;
    let brief = gateway.post("/data/sets/brief").body(vec![0; 100_000]);
    assert_eq!(brief.send().await.status, 200);
    let large = fill_up(&gateway, "large", 50_000, "quota of 300000 bytes").await;
    fill_up(&gateway, "tiny", 0, "SlimGate__QuotaBytes").await;
    for path in [
        "/data/sets/counter/incr",
        "/data/hashsets?id=a-hashset",
        "/data/files?id=a-file",
    ] {
        gateway.post(path).send().await.refusal(507);
    }
    let grown = gateway.post(&large[0]).body(vec![1; 100_000]);
    grown.send().await.refusal(507);
    assert_eq!(gateway.get(&large[0]).send().await.body, content(0, 50_000));
    let same_size = gateway.post(&large[0]).body(vec![1; 50_000]);
    assert_eq!(same_size.send().await.status, 200);
    assert_eq!(gateway.get("/ready").send().await.status, 200);

    let sets = gateway
        .metric("slimdata_space_used_bytes", &[("kind", "sets")])
        .await;
    assert!((299_000.0..=300_000.0).contains(&sets), "{sets}");
    let status = Operator::new().run_at(&gateway, &["cluster"]).await;
    status.ended(0, "of 292.97 KiB (99%)");
    status.ended(0, "files 0 B, queues 0 B");

    // Expiry makes room with no caller's help.
    let expiring = gateway.post("/data/sets/brief?ttl=1").body(vec![0; 65_000]);
    assert_eq!(expiring.send().await.status, 200);
    let is_swept = async || used(&gateway).await["setsBytes"].as_u64() < Some(200_000);
    eventually("the sweep", is_swept).await;
}

#[tokio::test]
async fn the_account_is_no_less_than_what_values_take_on_disk() {
    for (size, quota) in [
        (0, 2 * MIB),
        (1400, 4 * MIB),
        (2100, 4 * MIB),
        (33_000, 4 * MIB),
    ] {
        let gateway = node().setting("SlimGate__QuotaBytes", quota.to_string());
        let mut gateway = gateway.start().await;
        let prefixes = Vec::from_iter((0..32).map(|it| format!("{it}-")));
        join_all(
            prefixes
                .iter()
                .map(|it| fill_up(&gateway, it, size, "quota")),
        )
        .await;
        gateway.restart(Signal::TERM).await;
        let state = fs::metadata(gateway.folder().join("data/state.redb")).unwrap();
        let taken = state.blocks() * 512;
        assert!(taken < quota + quota / 4, "{taken} for values of {size}");
    }
}

#[tokio::test]
#[ignore = "needs unshare, and leave to mount"]
async fn the_default_quota_stops_values_and_then_files_before_a_small_volume_is_full() {
    let volume = Volume::of(96 * MIB).await;
    let gateway = node()
        .setting("SlimData__Directory", volume.data())
        .start()
        .await;
    let status = gateway.get("/cluster").bearer(TOKEN).send().await.json();
    assert_eq!(status["space"]["quotaBytes"], 48 * MIB);
    let values = fill_up(&gateway, "v", 250_000, "quota").await;
    assert!(values.len() > 180, "{}", values.len());
    for path in values {
        until_status(&gateway, "DELETE", &path, 204).await;
    }
    // The state file has to give back the room that the values took.
    let files = fill_up(&gateway, "f", 2 * MIB as usize, "quota").await;
    assert_eq!(files.len(), 23);
}

#[tokio::test]
#[ignore = "needs unshare, and leave to mount"]
async fn a_disk_that_the_store_itself_has_filled_is_freed_through_the_api() {
    let volume = Volume::of(64 * MIB).await;
    let mut gateway = node()
        .setting("SlimData__Directory", volume.data())
        .setting("SlimGate__QuotaBytes", (1024 * MIB).to_string())
        .start()
        .await;
    let mut stored = Vec::new();
    // The first refusals pass once the log is purged.
    for round in ["a", "b", "c"] {
        stored.extend(fill_up(&gateway, round, 250_000, "disk").await);
        gateway.restart(Signal::KILL).await;
    }
    let is_settled = async || {
        let has_reserve = volume.data().join("reserve").exists();
        has_reserve
            && gateway
                .metric("slimdata_wal_bytes_since_snapshot", &[])
                .await
                < 2.0 * MIB as f64
    };
    eventually("the node holds its reserve", is_settled).await;
    volume.clog();
    gateway.restart(Signal::KILL).await;
    gateway.post("/data/sets/more").send().await.refusal(507);
    let operator = Operator::new();
    operator
        .run_at(&gateway, &["cluster"])
        .await
        .ended(0, "is full");
    operator
        .run_at(&gateway, &["backup", "b"])
        .await
        .ended(0, "Wrote");

    // The oldest lie at the start of the state file, so that cutting its end frees nothing.
    let kept = stored.split_off(stored.len() * 3 / 4);
    for path in stored {
        until_status(&gateway, "DELETE", &path, 204).await;
    }
    until_status(&gateway, "POST", "/data/sets/more", 200).await;
    for path in kept {
        assert_eq!(gateway.get(&path).send().await.body.len(), 250_000);
    }
}

#[tokio::test]
#[ignore = "needs unshare, and leave to mount"]
async fn a_node_with_no_byte_left_starts_and_serves_its_functions() {
    let (volume, app) = (Volume::of(64 * MIB).await, Upstream::echo());
    let mut gateway = Gateway::before(app.url())
        .setting("Data__DefaultVisibility", "Public")
        .setting("SlimData__Directory", volume.data())
        .start()
        .await;
    // Only the log has it, so the next start needs room to replay it.
    let write = gateway.post("/data/sets/a").body(content(1, 1 << 20));
    assert_eq!(write.send().await.status, 200);
    gateway.process.signal(Signal::KILL);
    gateway.process.exit().await;
    fs::remove_file(volume.data().join("reserve")).unwrap();
    volume.clog();
    gateway.restart(Signal::KILL).await;
    assert_eq!(gateway.get("/function/app").send().await.status, 200);
    assert!(gateway.post("/data/sets/b").send().await.status >= 500);

    volume.unclog();
    until_status(&gateway, "POST", "/data/sets/b", 200).await;
    assert!(gateway.get("/data/sets/a").send().await.body == content(1, 1 << 20));
}
