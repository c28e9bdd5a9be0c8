//! Traces, metrics and logs by OTLP, and the access log.
//!
//! A serving thread only puts what has ended in a bounded [`queue`], and never waits. A thread of
//! this module's own encodes and sends it. With nothing turned on, neither exists.

mod collector;
mod encode;
mod export;
mod logs;
mod print;
mod queue;
mod spans;

use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use prometheus::proto::MetricFamily;
use prometheus::{IntCounterVec, Opts, Registry};
use slimgate_model::trace::Tracer;
use tokio_util::sync::CancellationToken;

use self::export::{Exporter, Losses};
pub(crate) use self::logs::LogLayer;
use self::queue::Queue;
use self::spans::Spans;
use crate::settings::telemetry::{self as settings, Pace, Signal};

/// The longest that a collector, or the reader of standard output, can delay the node's exit.
const FLUSH_TIME: Duration = Duration::from_secs(2);

const PRINTING: Pace = Pace {
    delay: Duration::from_millis(20),
    batch: 512,
    capacity: 8192,
};

type Gather = Box<dyn Fn() -> Vec<MetricFamily> + Send + Sync>;

/// A node's telemetry. Dropping it sends what is left.
#[derive(Default)]
pub(crate) struct Telemetry {
    pub(crate) tracer: Tracer,
    pub(crate) log_layer: Option<LogLayer>,
    gather: Arc<OnceLock<Gather>>,
    dropped: Option<IntCounterVec>,
    stop: CancellationToken,
    thread: Option<JoinHandle<()>>,
}

impl Telemetry {
    /// Fails if a certificate cannot be read. It does not wait for a collector.
    pub(crate) fn start(settings: &settings::Telemetry) -> anyhow::Result<Self> {
        let mut this = Self::default();
        if *settings == settings::Telemetry::default() {
            return Ok(this);
        }
        let counter = |name, help| IntCounterVec::new(Opts::new(name, help), &["signal"]);
        let dropped = counter(
            "slimgate_telemetry_dropped_total",
            "Spans, log records, metrics and printed lines that were given up.",
        )?;
        let losses = |signal| Losses::new(signal, dropped.with_label_values(&[signal]));
        let resource = encode::resource(&settings.resource);
        let exporter = |name, signal: &Signal| {
            let new = |to| Exporter::new(to, losses(name), this.stop.clone());
            signal.collector.clone().map(new).transpose()
        };
        let traces = exporter("traces", &settings.traces)?;
        let metrics = exporter("metrics", &settings.metrics)?;
        let logs = exporter("logs", &settings.logs)?;
        let traces = traces.map(|it| (it.queue(settings.traces.pace), it));
        let logs = logs.map(|it| (it.queue(settings.logs.pace), it));
        let mut unprinted = losses("stdout");
        let lines = Queue::new(PRINTING, unprinted.counter());

        let is_tracing = traces.is_some() || settings.traces.is_printed;
        if is_tracing || settings.access_log {
            this.tracer = Tracer::new(Spans {
                is_tracing,
                settings: settings.clone(),
                exported: traces.as_ref().map(|(queue, _)| queue.clone()),
                lines: lines.clone(),
            });
        }
        this.log_layer = logs.as_ref().map(|(queue, _)| LogLayer(queue.clone()));
        let meter = export::Meter {
            exporter: metrics,
            printed: settings.metrics.is_printed.then(|| lines.clone()),
            interval: settings.metrics.pace.delay,
            gather: this.gather.clone(),
        };
        let stop = this.stop.clone();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let run = move || {
            let loops = async {
                tokio::join!(
                    export::drain(traces, |batch| encode::traces(&resource, batch)),
                    export::drain(logs, |batch| encode::logs(&resource, batch)),
                    async {
                        // Printing stops last, since the final metrics may add lines.
                        let metered = CancellationToken::new();
                        let metering = async {
                            meter.run(&resource, &stop).await;
                            metered.cancel();
                        };
                        tokio::join!(metering, print::run(&lines, &mut unprinted, &metered));
                    },
                )
            };
            let out_of_time = async {
                stop.cancelled().await;
                tokio::time::sleep(FLUSH_TIME).await;
                tracing::warn!("stopped before all telemetry had been delivered");
            };
            runtime.block_on(async {
                tokio::select! {
                    _ = loops => {}
                    () = out_of_time => {}
                }
            });
            // A write or a name look-up may hang for good.
            runtime.shutdown_background();
        };
        this.thread = Some(thread::Builder::new().name("telemetry".into()).spawn(run)?);
        this.dropped = Some(dropped);
        Ok(this)
    }

    /// Adds its own metrics to `registry`, and exports what `gather` gives from now on.
    pub(crate) fn watch(
        &self,
        registry: &Registry,
        gather: impl Fn() -> Vec<MetricFamily> + Send + Sync + 'static,
    ) -> prometheus::Result<()> {
        self.gather.get_or_init(|| Box::new(gather));
        let register = |it: &IntCounterVec| registry.register(Box::new(it.clone()));
        self.dropped.iter().try_for_each(register)
    }
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        self.stop.cancel();
        if let Some(thread) = self.thread.take() {
            // A panic there has been printed already.
            let _ = thread.join();
        }
    }
}
