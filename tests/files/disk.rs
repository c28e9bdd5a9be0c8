//! What is on the disk, and what happens when that is damaged.

use super::*;
use crate::support::Signal;

#[tokio::test]
async fn equal_bytes_are_stored_once_and_go_with_their_last_name() {
    let gateway = setup().start().await;
    let (bytes, folder) = (content(1, BLOCK), data(&gateway));
    for id in ["a", "a", "b"] {
        store(&gateway, id, &bytes).await;
    }
    let shared = only_file(&folder).await;
    store(&gateway, "a", &content(2, BLOCK)).await;
    delete(&gateway, "a").await;
    assert_eq!(only_file(&folder).await, shared);
    assert_stored(&gateway, "b", &bytes).await;
    store(&gateway, "b", &content(1, 1)).await;
    until_count(&folder, 0).await;

    let brief = upload(&gateway, "c&ttl=1", &bytes).send().await;
    assert_eq!(brief.status, 200);
    let has_expired = async || gateway.get(&path("c")).send().await.status == 404;
    eventually("the file expires", has_expired).await;
    until_count(&folder, 0).await;
}

#[tokio::test]
async fn a_download_outlasts_the_removal_of_its_file() {
    let gateway = setup().start().await;
    let bytes = content(1, 17 << 20);
    store(&gateway, "f", &bytes).await;
    let download = gateway.get(&path("f")).open().await;
    delete(&gateway, "f").await;
    until_count(&data(&gateway), 0).await;
    assert!(download.finish().await.body == bytes);
}

#[tokio::test]
async fn a_crash_leaves_no_draft_and_no_stray_file() {
    let mut gateway = setup().start().await;
    let (bytes, folder) = (content(1, BLOCK), data(&gateway));
    store(&gateway, "f", &bytes).await;
    let kept = only_file(&folder).await;
    let mut stray = kept.file_name().unwrap().to_str().unwrap().to_owned();
    stray.replace_range(48.., &"0".repeat(16));
    let _cut = begin_upload(&gateway, "f", 4 * BLOCK, 2 * BLOCK).await;
    until_count(&folder, 2).await;
    gateway.process.signal(Signal::KILL);
    gateway.process.exit().await;
    fs::copy(&kept, kept.with_file_name(stray)).unwrap();
    gateway.restart(Signal::KILL).await;
    assert_eq!(only_file(&folder).await, kept);
    assert_stored(&gateway, "f", &bytes).await;
}

#[tokio::test]
async fn damaged_bytes_are_never_served() {
    let mut gateway = setup().start().await;
    let (bytes, client) = (content(1, 3 * BLOCK), *gateway);
    store(&client, "f", &content(2, bytes.len())).await;
    let first = only_file(&data(&gateway)).await;
    let another_file = fs::read(&first).unwrap();
    store(&client, "f", &bytes).await;
    eventually("the first is collected", async || !first.exists()).await;
    let file = only_file(&data(&gateway)).await;
    let from = |start: usize| {
        let range = format!("bytes={start}-{}", start + 9);
        client.get(&path("f")).header("range", &range).send()
    };

    flip_bit(&file, BLOCK + 500);
    assert!(client.get(&path("f")).try_send().await.is_err());
    assert!(from(BLOCK + 495).await.refusal(500).contains("damaged"));
    assert_eq!(from(2 * BLOCK).await.body, bytes[2 * BLOCK..][..10]);
    gateway.process.line("damaged").await;

    for wrong in [&another_file[..], &bytes[..BLOCK]] {
        fs::write(&file, wrong).unwrap();
        from(0).await.refusal(500);
    }
    fs::remove_file(&file).unwrap();
    from(0).await.refusal(404);
    store(&client, "again", &bytes).await;
    assert_stored(&client, "f", &bytes).await;
}
