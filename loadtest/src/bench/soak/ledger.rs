//! Everything that the cluster has acknowledged, until it has been read back.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use hyper::StatusCode;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::Finding;
use super::caller::{Caller, Failure, in_time};
use crate::pattern;

/// How long the cluster keeps values, results and runs. It is short, so that the disk can level off.
pub(super) const RETENTION: Duration = Duration::from_secs(180);
const PERIOD: Duration = Duration::from_millis(200);
const CHECKS_AT_ONCE: usize = 64;
const BREACHES_SHOWN: usize = 10;

/// Bytes that no other request has.
#[derive(Clone, Copy)]
pub(super) struct Content {
    pub(super) number: u64,
    pub(super) length: u64,
}

impl Content {
    pub(super) fn bytes(self) -> Bytes {
        let mut bytes = self.number.to_be_bytes().to_vec();
        pattern::pieces(self.length - 8).for_each(|piece| bytes.extend_from_slice(piece));
        bytes.into()
    }

    /// What is stored first stays through the whole run, and is read again at its end.
    pub(super) fn is_lasting(self) -> bool {
        self.number < 2000
    }
}

/// A path, and what it must show.
pub(super) enum Promise {
    Stored(String, Content),
    /// Of an async call.
    Result(String, Content),
    Run(String),
}

#[derive(Debug, PartialEq)]
enum Verdict {
    Kept,
    /// Ask again.
    Open,
    Broken,
}

impl Promise {
    fn path(&self) -> &str {
        let (Self::Stored(path, _) | Self::Result(path, _) | Self::Run(path)) = self;
        path
    }

    fn judge(&self, status: StatusCode, body: &[u8]) -> Verdict {
        match (self, status.as_u16()) {
            (_, 429 | 503) | (Self::Result(..), 202) => Verdict::Open,
            (Self::Stored(_, it) | Self::Result(_, it), 200) if it.bytes() == body => Verdict::Kept,
            (Self::Run(_), 200) => {
                let run: Value = serde_json::from_slice(body).unwrap_or_default();
                match run["Status"].as_str() {
                    Some("Queued" | "Pending" | "Running") => Verdict::Open,
                    Some("Succeeded") if run["Tries"] == 1 => Verdict::Kept,
                    _ => Verdict::Broken,
                }
            }
            _ => Verdict::Broken,
        }
    }
}

#[derive(Default)]
pub(super) struct Ledger(Mutex<Pages>);

#[derive(Default)]
struct Pages {
    /// With the time of each one's acknowledgement, oldest first.
    open: VecDeque<(Promise, Instant)>,
    lasting: Vec<Promise>,
    kept: u64,
    broken: u64,
    /// Of broken promises and wrong answers.
    breaches: u64,
    first_breaches: Vec<String>,
}

impl Ledger {
    fn pages(&self) -> MutexGuard<'_, Pages> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn add(&self, promise: Promise) {
        self.pages().open.push_back((promise, Instant::now()));
    }

    /// Notes what will fail the command.
    pub(super) fn report(&self, breach: String) {
        let mut pages = self.pages();
        pages.breaches += 1;
        if pages.first_breaches.len() < BREACHES_SHOWN {
            eprintln!("wrong: {breach}");
            pages.first_breaches.push(breach);
        }
    }

    /// Checks each promise once it is `age` old, for as long as `work` takes.
    pub(super) async fn check_during<T>(
        &self,
        caller: &Caller,
        age: Duration,
        work: impl Future<Output = T>,
    ) -> T {
        let is_done = std::cell::Cell::new(false);
        let work = async {
            let outcome = work.await;
            is_done.set(true);
            outcome
        };
        // Never dropped in a round, which would forget the promises that it holds.
        let checks = async {
            while !is_done.get() {
                self.check_round(caller, age).await;
            }
        };
        tokio::join!(work, checks).0
    }

    /// Checks all that is open.
    pub(super) async fn settle(&self, caller: &Caller) {
        while !self.pages().open.is_empty() {
            self.check_round(caller, Duration::ZERO).await;
        }
    }

    pub(super) fn recall_lasting(&self) {
        let lasting = std::mem::take(&mut self.pages().lasting);
        lasting.into_iter().for_each(|promise| self.add(promise));
    }

    async fn check_round(&self, caller: &Caller, age: Duration) {
        let due: Vec<_> = {
            let open = &mut self.pages().open;
            let count = open.iter().take_while(|it| it.1.elapsed() >= age).count();
            open.drain(..count).collect()
        };
        let check = async |(promise, made)| self.check(caller, promise, made).await;
        (stream::iter(due).for_each_concurrent(CHECKS_AT_ONCE, check)).await;
        sleep(PERIOD).await;
    }

    async fn check(&self, caller: &Caller, promise: Promise, made: Instant) {
        let answer = in_time(caller.call("GET", promise.path())).await;
        let verdict =
            (answer.as_ref()).map_or(Verdict::Open, |it| promise.judge(it.status(), it.body()));
        match verdict {
            Verdict::Open if made.elapsed() < RETENTION => {
                self.pages().open.push_front((promise, made));
            }
            Verdict::Kept => {
                self.pages().kept += 1;
                match &promise {
                    Promise::Stored(_, it) if it.is_lasting() => self.pages().lasting.push(promise),
                    Promise::Stored(path, _) => drop(in_time(caller.call("DELETE", path)).await),
                    Promise::Result(..) | Promise::Run(_) => {}
                }
            }
            Verdict::Open | Verdict::Broken => {
                self.pages().broken += 1;
                let answer = answer.map_or_else(|it| it, |it| Failure::of(it.status(), it.body()));
                let (path, age) = (promise.path(), made.elapsed());
                self.report(format!("{path}, {age:.0?} old: {}", answer.text()));
            }
        }
    }

    pub(super) fn finding(&self) -> Finding {
        let Pages { kept, broken, .. } = *self.pages();
        Finding {
            check: "Acknowledged values, files, async calls and runs".into(),
            measured: format!("{broken} lost, {kept} read back"),
            target: "None lost".into(),
            is_met: Some(broken == 0 && kept > 0),
        }
    }

    pub(super) fn ensure_unbroken(&self) -> Result<()> {
        let pages = self.pages();
        let (count, first) = (pages.breaches, pages.first_breaches.join("\n"));
        ensure!(count == 0, "{count} answers were wrong, such as:\n{first}");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::{Broken, Kept, Open};
    use super::*;

    #[test]
    fn only_the_very_bytes_or_one_good_try_keep_a_promise() {
        let content = |number| Content { number, length: 64 };
        let (own, other) = (content(1).bytes(), content(2).bytes());
        let stored = Promise::Stored(String::new(), content(1));
        let result = Promise::Result(String::new(), content(1));
        let run = Promise::Run(String::new());
        for (promise, status, body, expected) in [
            (&stored, 200, &own[..], Kept),
            (&stored, 200, &own[..63], Broken),
            (&stored, 200, &other, Broken),
            (&stored, 404, b"", Broken),
            (&stored, 202, b"", Broken),
            (&stored, 503, b"", Open),
            (&result, 200, &own, Kept),
            (&result, 202, b"", Open),
            (&result, 410, b"", Broken),
            (&result, 504, b"", Broken),
            (&run, 200, br#"{"Status":"Succeeded","Tries":1}"#, Kept),
            (&run, 200, br#"{"Status":"Succeeded","Tries":2}"#, Broken),
            (&run, 200, br#"{"Status":"Queued","Tries":0}"#, Open),
            (&run, 200, br#"{"Status":"Failed","Tries":1}"#, Broken),
            (&run, 404, b"", Broken),
        ] {
            let verdict = promise.judge(StatusCode::from_u16(status).unwrap(), body);
            assert_eq!(verdict, expected, "{status} {body:?}");
        }
    }
}
