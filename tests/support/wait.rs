//! Waiting for conditions, with a deadline.

use std::time::Duration;

/// The bound on every wait. Only a failing test meets it, so it allows for a very busy machine.
const PATIENCE: Duration = Duration::from_secs(60);

/// Awaits `future`, or fails the test naming `what` it was waiting for.
pub(crate) async fn within<T>(what: &str, future: impl Future<Output = T>) -> T {
    let outcome = tokio::time::timeout(PATIENCE, future).await;
    outcome.unwrap_or_else(|_| panic!("gave up waiting: {what}"))
}

/// Asks again and again until there is a value.
pub(crate) async fn wait_for<T>(what: &str, mut look: impl AsyncFnMut() -> Option<T>) -> T {
    within(what, async {
        loop {
            if let Some(value) = look().await {
                return value;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await
}

/// Asks again and again until the answer is true.
pub(crate) async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    wait_for(what, async || holds().await.then_some(())).await;
}
