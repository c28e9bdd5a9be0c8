//! `/data/files` on one node, as its callers see it. `cluster::files` has what needs peers.

mod api;
mod disk;
mod limits;

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use crate::support::{Call, Client, Gateway, Setup, Wire, eventually, wait_for};

/// What one checksum covers.
pub(crate) const BLOCK: usize = 256 << 10;

/// Bytes that do not repeat, and differ with the seed.
pub(crate) fn content(seed: u64, length: usize) -> Bytes {
    // Longer than most files here, and a prime, so that no two blocks are alike.
    let mut period = vec![0; length.min(1_000_003)];
    fastrand::Rng::with_seed(seed).fill(&mut period);
    let mut bytes = period.repeat(length.div_ceil(period.len().max(1)));
    bytes.truncate(length);
    bytes.into()
}

pub(crate) fn path(id: &str) -> String {
    format!("/data/files/{id}")
}

pub(crate) fn upload(client: &Client, id: &str, bytes: &Bytes) -> Call {
    let call = client.post(&format!("/data/files?id={id}"));
    call.body(bytes.clone())
}

/// Announces `length` bytes, and sends the first `sent`, all `x`.
pub(crate) async fn begin_upload(client: &Client, id: &str, length: usize, sent: usize) -> Wire {
    let mut wire = client.wire().await;
    let length = format!("Content-Length: {length}");
    let (request, headers) = (format!("POST /data/files?id={id}"), [&*length, EXPECT]);
    wire.ask(&request, &headers).await;
    assert_eq!(wire.status().await, 100);
    wire.send(&"x".repeat(sent)).await;
    wire
}

const EXPECT: &str = "Expect: 100-continue";

/// The status that comes before any byte of an upload is sent: 100 if it is welcome.
pub(crate) async fn offer(client: &Client, length: u64, header: &[&str]) -> u16 {
    let mut wire = client.wire().await;
    let length = format!("Content-Length: {length}");
    let headers = [&[&*length, EXPECT], header].concat();
    wire.ask("POST /data/files?id=offered", &headers).await;
    wire.status().await
}

/// The stored files and the drafts in a data folder.
pub(crate) fn on_disk(data: &Path) -> Vec<PathBuf> {
    let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
    let files = entries(data.join("blobs")).flat_map(|folder| entries(folder.path()));
    files.map(|file| file.path()).collect()
}

/// Waits until the folder has one file and no draft, and gives that file.
pub(crate) async fn only_file(data: &Path) -> PathBuf {
    wait_for("one stored file", async || match &on_disk(data)[..] {
        [file] if !file.parent()?.ends_with("drafts") => Some(file.clone()),
        _ => None,
    })
    .await
}

pub(crate) async fn until_count(data: &Path, count: usize) {
    let what = format!("{count} files in {}", data.display());
    eventually(&what, async || on_disk(data).len() == count).await;
}

pub(crate) fn flip_bit(file: &Path, offset: usize) {
    let flipped = fs::read(file).unwrap()[offset] ^ 1;
    let file = fs::File::options().write(true).open(file).unwrap();
    file.write_all_at(&[flipped], offset as u64).unwrap();
}

fn setup() -> Setup {
    Gateway::with([]).setting("Data__DefaultVisibility", "Public")
}

fn data(gateway: &Gateway) -> PathBuf {
    gateway.folder().join("data")
}

/// Uploads, and gives the `ETag`.
async fn store(client: &Client, id: &str, bytes: &Bytes) -> String {
    let reply = upload(client, id, bytes).send().await;
    assert_eq!((reply.status, reply.text()), (200, id));
    reply.header("etag").unwrap().to_owned()
}

async fn assert_stored(client: &Client, id: &str, bytes: &[u8]) {
    let reply = client.get(&path(id)).send().await;
    assert_eq!((reply.status, reply.body.len()), (200, bytes.len()), "{id}");
    assert!(reply.body == bytes, "{id} has other bytes");
}

async fn delete(client: &Client, id: &str) {
    assert_eq!(client.call("DELETE", &path(id)).send().await.status, 204);
}
