//! The quota, and the bound on transfers.

use super::*;

const MIB: usize = 1 << 20;

#[tokio::test]
async fn an_upload_past_the_quota_is_refused_before_its_end() {
    let quota = (4 * MIB).to_string();
    let gateway = setup().setting("SlimGate__QuotaBytes", quota).start().await;
    for length in [5 << 20, i64::MAX as u64] {
        assert_eq!(offer(&gateway, length, &[]).await, 507);
    }
    let mut endless = gateway.wire().await;
    let chunked = ["Transfer-Encoding: chunked"];
    endless.ask("POST /data/files", &chunked).await;
    endless.chunk(&"x".repeat(6 * MIB)).await;
    assert_eq!(endless.status().await, 507);
    until_count(&data(&gateway), 0).await;

    // Neither the refused upload nor a deleted file keeps its space.
    let bytes = content(1, 3 * MIB);
    let fits = async || upload(&gateway, "f", &bytes).try_send().await;
    for _ in 0..2 {
        eventually("room", async || {
            fits().await.is_ok_and(|it| it.status == 200)
        })
        .await;
        assert_eq!(offer(&gateway, 2 << 20, &[]).await, 507);
        assert_stored(&gateway, "f", &bytes).await;
        delete(&gateway, "f").await;
    }
}

#[tokio::test]
async fn a_transfer_past_the_budget_is_refused_while_small_files_and_downloads_go_on() {
    for setting in ["MaxPendingTransfers", "QueueWaitTimeoutSeconds"] {
        let setup = setup().setting("SlimData__Files__MaxInFlightBytes", "1");
        let setup = setup.setting("SlimData__Files__DropPageCache", "true");
        let setting = format!("SlimData__Files__{setting}");
        let gateway = setup.setting(&setting, "0").start().await;
        let bytes = content(1, 2 * BLOCK);
        store(&gateway, "large", &bytes).await;
        let mut running = begin_upload(&gateway, "slow", BLOCK, 0).await;

        let refused = upload(&gateway, "f", &content(2, 40_000)).send().await;
        refused.refusal(429);
        assert_eq!(refused.header("retry-after"), Some("1"));
        store(&gateway, "small", &content(1, 10)).await;
        assert_stored(&gateway, "large", &bytes).await;

        running.send(&"x".repeat(BLOCK)).await;
        assert_eq!(running.status().await, 200);
        store(&gateway, "f", &bytes).await;
    }
}
