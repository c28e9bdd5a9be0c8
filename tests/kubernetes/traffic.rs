//! Steady calls of every kind, none of which may fail or be lost.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::until;
use crate::support::{Client, Reply};

const PAUSE: Duration = Duration::from_millis(50);

pub(super) struct Traffic {
    gateway: Client,
    token: String,
    stop: Arc<AtomicBool>,
    /// Sync calls and async calls of the function `echo`, and increments of a counter.
    callers: [JoinHandle<Vec<Result<Reply, String>>>; 3],
}

impl Traffic {
    pub(super) fn start(gateway: Client, token: &str) -> Self {
        let stop = Arc::new(AtomicBool::new(false));
        let paths = [
            "/function/echo/sleep/30",
            "/async-function/echo/sleep/30",
            "/data/sets/count/incr",
        ];
        let callers = paths.map(|path| {
            let (stop, token) = (Arc::clone(&stop), token.to_owned());
            tokio::spawn(async move {
                let mut replies = Vec::new();
                while !stop.load(Relaxed) {
                    let reply = gateway.post(path).bearer(&token).try_send().await;
                    replies.push(reply.map_err(|error| format!("{path}: {error:?}")));
                    sleep(PAUSE).await;
                }
                replies
            })
        });
        let token = token.to_owned();
        Self {
            gateway,
            token,
            stop,
            callers,
        }
    }

    pub(super) async fn stop_and_check(self) {
        self.stop.store(true, Relaxed);
        let mut answered = Vec::new();
        for (caller, status) in self.callers.into_iter().zip([200, 202, 200]) {
            let replies = caller.await.unwrap();
            let is_good =
                |reply: &Result<Reply, _>| reply.as_ref().is_ok_and(|it| it.status == status);
            let failed: Vec<_> = replies.iter().filter(|it| !is_good(it)).collect();
            assert!(failed.is_empty() && !replies.is_empty(), "{failed:#?}");
            answered.push(Vec::from_iter(replies.into_iter().flatten()));
        }
        println!(
            "sync, async, counter: {:?}",
            Vec::from_iter(answered.iter().map(Vec::len))
        );
        let get = |path: &str| self.gateway.get(path).bearer(&self.token).send();
        assert_eq!(
            get("/data/sets/count").await.text(),
            answered[2].len().to_string()
        );
        for accepted in &answered[1] {
            let result = format!("{}/result?wait=30", accepted.header("location").unwrap());
            let ended = async || Some(get(&result).await).filter(|it| it.status != 202);
            let result = until("an async call has ended", ended).await;
            assert_eq!(result.json()["uri"], "/sleep/30", "{result:?}");
        }
    }
}
