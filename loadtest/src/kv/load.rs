//! The generator: each connection sends its next request when the last is answered.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::System;
use super::connection::Connection;
use crate::pattern;
use crate::process::PATIENCE;

const SMALLEST: usize = 256;
const LARGEST: usize = 4 << 10;
const MEBIBYTE: usize = 1 << 20;
/// How many places in [`TEXT`] a value may start at.
const STARTS: usize = 1 << 16;

static TEXT: LazyLock<String> = LazyLock::new(|| pattern::text(STARTS + MEBIBYTE));

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Operation {
    Write,
    Read,
    #[value(skip)]
    Delete,
    /// A write that needs a value to be there, and gives it an hour to live.
    #[value(skip)]
    Renew,
    /// This command of a counter, with its query.
    #[value(skip)]
    Count(&'static str),
}

/// The value of each key follows from its number, so that any read can be checked.
#[derive(Clone, Copy)]
pub(crate) enum Values {
    /// 256 B.
    Small,
    /// 256 B to 4 KiB, evenly.
    Mixed,
    /// 1 KiB.
    Kibibyte,
    /// 1 MiB, the most that a set takes.
    Mebibyte,
}

impl Values {
    pub(crate) fn of(self, number: usize) -> &'static str {
        let length = match self {
            Self::Small => SMALLEST,
            Self::Kibibyte => 1 << 10,
            Self::Mebibyte => MEBIBYTE,
            Self::Mixed => SMALLEST + (scatter(number) >> 32) as usize % (LARGEST - SMALLEST + 1),
        };
        &TEXT[number % STARTS..][..length]
    }
}

/// One to one, so that keys written in turn land all over the key space.
fn scatter(number: usize) -> u64 {
    (number as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

pub(crate) fn key(number: usize) -> String {
    format!("{:016x}", scatter(number))
}

/// The first `count` keys, as a list gives them.
pub(crate) fn sorted_keys(count: usize) -> Vec<String> {
    let mut keys: Vec<_> = (0..count).map(key).collect();
    keys.sort_unstable();
    keys
}

/// When a run ends.
#[derive(Clone, Copy)]
pub(crate) enum Extent {
    EachKeyOnce,
    RandomKeysFor(Duration),
}

#[derive(Clone, Copy)]
pub(crate) struct Load {
    pub(crate) operation: Operation,
    pub(crate) connections: usize,
    pub(crate) keys: usize,
    pub(crate) values: Values,
    pub(crate) extent: Extent,
}

/// What one run got.
#[derive(Default)]
pub(crate) struct Tally {
    /// How long each right answer took, in milliseconds.
    pub(crate) latencies: Vec<f32>,
    /// A connection stops at its first failure.
    pub(crate) failures: Vec<anyhow::Error>,
    pub(crate) elapsed: Duration,
}

impl Tally {
    /// Right answers a second.
    pub(crate) fn rate(&self) -> f64 {
        self.latencies.len() as f64 / self.elapsed.as_secs_f64()
    }

    pub(crate) fn all_right(mut self) -> Result<Self> {
        self.failures.pop().map_or(Ok(self), Err)
    }
}

impl Load {
    /// Writes each key once, on 64 connections.
    pub(crate) const fn filling(keys: usize, values: Values) -> Self {
        Self {
            operation: Operation::Write,
            connections: 64,
            keys,
            values,
            extent: Extent::EachKeyOnce,
        }
    }

    /// Deals the connections out over `ports`. The clock starts once all are open.
    pub(crate) async fn run(self, system: System, ports: &[u16]) -> Result<Tally> {
        let mut connections = Vec::new();
        for &port in ports.iter().cycle().take(self.connections) {
            let opened = timeout(PATIENCE, Connection::open(system, port)).await;
            connections.push(opened.context("no connection")??);
        }
        let began = Instant::now();
        let mut callers = JoinSet::new();
        for (place, connection) in connections.into_iter().enumerate() {
            callers.spawn(async move {
                let mut latencies = Vec::new();
                let ended = self.call(connection, place, began, &mut latencies).await;
                (latencies, ended.err())
            });
        }
        let callers = callers.join_all().await;
        let mut tally = Tally {
            elapsed: began.elapsed(),
            ..Tally::default()
        };
        for (latencies, failure) in callers {
            tally.latencies.extend(latencies);
            tally.failures.extend(failure);
        }
        Ok(tally)
    }

    async fn call(
        self,
        mut connection: Connection,
        place: usize,
        began: Instant,
        latencies: &mut Vec<f32>,
    ) -> Result<()> {
        let mut in_turn = (place..self.keys).step_by(self.connections);
        let mut random = fastrand::Rng::new();
        let mut next = || match self.extent {
            Extent::EachKeyOnce => in_turn.next(),
            Extent::RandomKeysFor(time) => {
                (began.elapsed() < time).then(|| random.usize(..self.keys))
            }
        };
        while let Some(number) = next() {
            let (key, value) = (key(number), self.values.of(number));
            let sent = Instant::now();
            let answer = async {
                match self.operation {
                    Operation::Write => connection.write(&key, value).await,
                    Operation::Read => connection.read(&key, value).await,
                    Operation::Delete => connection.delete(&key).await,
                    Operation::Renew => connection.renew(&key, value).await,
                    Operation::Count(command) => connection.count(&key, command).await,
                }
            };
            timeout(PATIENCE, answer).await.context("no answer")??;
            latencies.push(sent.elapsed().as_secs_f32() * 1e3);
        }
        Ok(())
    }
}
