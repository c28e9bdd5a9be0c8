//! When to send, when to try again, and what to tell the operator.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use opentelemetry_proto::tonic::resource::v1::Resource;
use prometheus::IntCounter;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep};
use tokio_util::sync::CancellationToken;

use super::collector::Collector;
use super::queue::Queue;
use super::{Gather, encode, print};
use crate::settings::telemetry::{self as settings, Pace};

/// The pauses between the tries of one batch, in milliseconds. They outlast a collector's restart.
const PAUSES: [u64; 6] = [250, 1000, 2000, 4000, 8000, 16_000];
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const WARNING_PERIOD: Duration = Duration::from_secs(60);

/// Counts what one signal loses, and warns of it at a bounded rate.
pub(super) struct Losses {
    signal: &'static str,
    dropped: IntCounter,
    /// When the last warning was given, and the count then.
    told: Option<(Instant, u64)>,
}

impl Losses {
    pub(super) fn new(signal: &'static str, dropped: IntCounter) -> Self {
        Self {
            signal,
            dropped,
            told: None,
        }
    }

    pub(super) fn counter(&self) -> IntCounter {
        self.dropped.clone()
    }

    pub(super) fn add(&self, count: usize) {
        self.dropped.inc_by(count as u64);
    }

    pub(super) fn warn(&mut self, reason: &str) {
        if (self.told).is_none_or(|(at, _)| at.elapsed() >= WARNING_PERIOD) {
            let (signal, dropped) = (self.signal, self.dropped.get());
            self.told = Some((Instant::now(), dropped));
            tracing::warn!(signal, dropped, reason, "telemetry is not getting through");
        }
    }

    /// Warns if more was dropped than the last warning said.
    pub(super) fn warn_of_news(&mut self) {
        if self.dropped.get() > self.told.map_or(0, |(_, count)| count) {
            self.warn("its reader was away, or too slow");
        }
    }
}

/// Sends one signal to its collector.
pub(super) struct Exporter {
    collector: Collector,
    losses: Losses,
    stop: CancellationToken,
}

impl Exporter {
    pub(super) fn new(
        settings: settings::Collector,
        losses: Losses,
        stop: CancellationToken,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            collector: Collector::new(settings)?,
            losses,
            stop,
        })
    }

    pub(super) fn queue<T>(&self, pace: Pace) -> Arc<Queue<T>> {
        Queue::new(pace, self.losses.counter())
    }

    /// Sends a message of `count` items. A stop cuts the pause short, and leaves one last try.
    async fn send(&mut self, message: Bytes, count: usize, pauses: &[u64]) {
        let mut pauses = pauses.iter();
        loop {
            let is_last = self.stop.is_cancelled();
            let Err(failure) = self.collector.send(message.clone()).await else {
                return self.losses.warn_of_news();
            };
            let pause = pauses.next().filter(|_| failure.may_pass && !is_last);
            if pause.is_none() {
                self.losses
                    .add(failure.rejected.unwrap_or(count).min(count));
            }
            let (host, reason) = (self.collector.host(), failure.reason);
            self.losses.warn(&format!("{host}: {reason:.300}"));
            let Some(&pause) = pause else { return };
            // Varied, so that the nodes do not all come back at once.
            let pause = Duration::from_millis(fastrand::u64(pause..pause * 3 / 2));
            let pause = pause.max(failure.retry_after).min(LONGEST_PAUSE);
            self.stop.run_until_cancelled(sleep(pause)).await;
        }
    }
}

/// Sends what comes into the queue, if the signal is exported, until the stop has emptied it.
pub(super) async fn drain<T>(
    signal: Option<(Arc<Queue<T>>, Exporter)>,
    encode: impl Fn(Vec<T>) -> Bytes,
) {
    let Some((queue, mut exporter)) = signal else {
        return;
    };
    while let Some(batch) = queue.next_batch(&exporter.stop).await {
        let count = batch.len();
        exporter.send(encode(batch), count, &PAUSES).await;
    }
}

/// Reads the metrics at each interval, and once more at the stop.
pub(super) struct Meter {
    pub(super) exporter: Option<Exporter>,
    pub(super) printed: Option<Arc<Queue<String>>>,
    pub(super) interval: Duration,
    pub(super) gather: Arc<OnceLock<Gather>>,
}

impl Meter {
    pub(super) async fn run(mut self, resource: &Resource, stop: &CancellationToken) {
        if self.exporter.is_none() && self.printed.is_none() {
            return stop.cancelled().await;
        }
        let started = SystemTime::now();
        let mut ticks = interval_at(Instant::now() + self.interval, self.interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut is_running = true;
        while is_running {
            is_running = stop.run_until_cancelled(ticks.tick()).await.is_some();
            let Some(families) = self.gather.get().map(|gather| gather()) else {
                continue;
            };
            if let Some(lines) = &self.printed {
                (families.iter()).for_each(|family| lines.push(print::metric(family)));
            }
            if let Some(exporter) = &mut self.exporter {
                let message = encode::metrics(resource, &families, started);
                // The values are totals, so the next interval makes up for a failure.
                exporter.send(message, families.len(), &[]).await;
            }
        }
    }
}
