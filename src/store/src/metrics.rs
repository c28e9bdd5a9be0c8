//! The store's series on `/metrics`.

pub(crate) mod pulled;

use prometheus::core::{AtomicU64, Collector, GenericGauge, GenericGaugeVec};
use prometheus::{IntCounter, IntCounterVec, IntGauge, Opts, Registry, Result};

use crate::raft::{Entry, Payload};

pub(crate) type Gauge = GenericGauge<AtomicU64>;

/// Why a snapshot is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trigger {
    Entries,
    Bytes,
    /// A foreign payload was skipped, and the snapshot takes it out of the log.
    Incompatible,
}

const TRIGGERS: [(Trigger, &str); 3] = [
    (Trigger::Entries, "entries"),
    (Trigger::Bytes, "bytes"),
    (Trigger::Incompatible, "incompatible"),
];

pub(crate) struct Metrics {
    pub(crate) has_consensus: Gauge,
    pub(crate) is_leader: Gauge,
    pub(crate) leader_changes: IntCounter,
    pub(crate) protocol_compatible: Gauge,
    pub(crate) clock_skew: prometheus::Gauge,
    pub(crate) restore_in_progress: Gauge,
    pub(crate) snapshots_sent: IntCounter,
    pub(crate) members: Gauge,
    pub(crate) missing_files: Gauge,
    pub(crate) last_index: Gauge,
    pub(crate) committed_index: Gauge,
    pub(crate) applied_index: Gauge,
    pub(crate) skipped: IntCounterVec,
    /// Its index, term, command id and length.
    last_skipped: [IntGauge; 4],
    wrong_sizes: IntCounter,
    wrong_formats: IntCounter,
    pub(crate) value_bytes: Gauge,
    pub(crate) bytes_since_snapshot: Gauge,
    pub(crate) snapshot_in_progress: Gauge,
    pub(crate) snapshot_seconds: prometheus::Gauge,
    pub(crate) snapshot_bytes: Gauge,
    snapshot_trigger: GenericGaugeVec<AtomicU64>,
    pub(crate) queued_writes: Gauge,
    pub(crate) queued_bytes: Gauge,
    pub(crate) batches: IntCounter,
    pub(crate) mutations: IntCounter,
    pub(crate) batch_seconds: prometheus::Gauge,
    last_mutations: Gauge,
    last_batch_bytes: Gauge,
    pub(crate) replays: IntCounter,
    pub(crate) gaps: IntCounter,
}

impl Metrics {
    pub(crate) fn register(registry: &Registry) -> Result<Self> {
        let opts = |name: &str, help: &str| Opts::new(name, help).namespace("slimdata");
        let gauge = |name, help| add(registry, Gauge::with_opts(opts(name, help)));
        let seconds = |name, help| add(registry, prometheus::Gauge::with_opts(opts(name, help)));
        let counter = |name, help| add(registry, IntCounter::with_opts(opts(name, help)));
        let queue = |name, help| {
            let opts = opts(name, help).const_label("kind", "commands");
            add(registry, Gauge::with_opts(opts))
        };
        let skipped = opts("raft_skipped_command_total", "Foreign log entries skipped.");
        let trigger = opts("snapshot_last_trigger", "1 for the last snapshot's cause.");
        let skew = opts(
            "clock_skew_seconds",
            "This machine's time less the store's.",
        );
        let last_skipped = |part| {
            let name = format!("raft_last_skipped_{part}");
            let gauge = IntGauge::with_opts(opts(&name, "Of the last foreign entry, or -1."));
            add(registry, gauge).inspect(|gauge| gauge.set(-1))
        };
        let metrics = Self {
            has_consensus: gauge("raft_has_consensus", "1 while the store can commit.")?,
            is_leader: gauge("raft_has_leader_lease", "1 on the leader.")?,
            leader_changes: counter("raft_leader_changes_total", "New leaders seen.")?,
            protocol_compatible: gauge(
                "raft_protocol_compatible",
                "0 while shut out by protocol.",
            )?,
            clock_skew: add(registry, prometheus::Gauge::with_opts(skew))?,
            restore_in_progress: gauge("snapshot_restore_in_progress", "1 while one is received.")?,
            snapshots_sent: counter("snapshot_sent_total", "Snapshots that followers took.")?,
            missing_files: gauge("files_missing", "Blobs without a good copy on this node.")?,
            members: gauge("raft_member_count", "Voting members.")?,
            last_index: gauge("raft_last_log_index", "The last entry written.")?,
            committed_index: gauge("raft_committed_log_index", "The last entry committed.")?,
            applied_index: gauge("raft_applied_log_index", "The last entry applied.")?,
            skipped: add(registry, IntCounterVec::new(skipped, &["command_id"]))?,
            last_skipped: [
                last_skipped("index")?,
                last_skipped("term")?,
                last_skipped("command_id")?,
                last_skipped("length_bytes")?,
            ],
            wrong_sizes: counter(
                "raft_command_size_violation_total",
                "Envelopes of the wrong length.",
            )?,
            wrong_formats: counter(
                "raft_command_format_violation_total",
                "Payloads with no envelope.",
            )?,
            value_bytes: gauge("state_payload_bytes", "Size of the values held.")?,
            bytes_since_snapshot: gauge("wal_bytes_since_snapshot", "Log since the snapshot.")?,
            snapshot_in_progress: gauge("snapshot_in_progress", "1 during a snapshot.")?,
            snapshot_seconds: seconds(
                "snapshot_last_duration_seconds",
                "How long the last snapshot took.",
            )?,
            snapshot_bytes: gauge(
                "snapshot_last_size_bytes",
                "The state file at the last one.",
            )?,
            snapshot_trigger: add(registry, GenericGaugeVec::new(trigger, &["cause"]))?,
            queued_writes: queue("batch_queue_items", "Writes waiting for a batch.")?,
            queued_bytes: queue("batch_queue_bytes", "Size of the waiting writes.")?,
            batches: counter("command_batch_raft_total", "Batches applied.")?,
            mutations: counter("command_batch_operations_total", "Mutations applied.")?,
            batch_seconds: seconds(
                "command_batch_last_raft_latency_seconds",
                "How long this node's last batch took.",
            )?,
            last_mutations: gauge(
                "command_batch_last_operations",
                "Mutations in the last batch.",
            )?,
            last_batch_bytes: gauge(
                "command_batch_last_payload_bytes",
                "Size of the last batch.",
            )?,
            replays: counter("command_batch_duplicates_total", "Batches seen again.")?,
            gaps: counter("command_batch_sequence_gaps_total", "Batches out of order.")?,
        };
        metrics.protocol_compatible.set(1);
        metrics.set_trigger(None);
        Ok(metrics)
    }

    pub(crate) fn count_applied(&self, entry: &Entry, mutations: usize) {
        self.batches.inc();
        self.mutations.inc_by(mutations as u64);
        self.last_mutations.set(mutations as u64);
        self.last_batch_bytes.set(length(entry));
    }

    /// Only an envelope has a `command_id`, so with one it was the length that was wrong.
    pub(crate) fn count_skipped(&self, entry: &Entry, command_id: Option<u8>) {
        let (label, violations) = match command_id {
            Some(id) => (id.to_string(), &self.wrong_sizes),
            None => ("unknown".into(), &self.wrong_formats),
        };
        self.skipped.with_label_values(&[label]).inc();
        violations.inc();
        let parts = [
            entry.log_id.index as i64,
            entry.log_id.leader_id.term as i64,
            command_id.map_or(-1, i64::from),
            length(entry) as i64,
        ];
        for (gauge, part) in self.last_skipped.iter().zip(parts) {
            gauge.set(part);
        }
    }

    pub(crate) fn set_trigger(&self, last: Option<Trigger>) {
        for (trigger, cause) in TRIGGERS {
            let series = self.snapshot_trigger.with_label_values(&[cause]);
            series.set(u64::from(last == Some(trigger)));
        }
    }
}

fn length(entry: &Entry) -> u64 {
    match &entry.payload {
        Payload::Normal(proposal) => proposal.envelope.len() as u64,
        Payload::Blank | Payload::Membership(_) => 0,
    }
}

fn add<C: Collector + Clone + 'static>(registry: &Registry, collector: Result<C>) -> Result<C> {
    let collector = collector?;
    registry.register(Box::new(collector.clone()))?;
    Ok(collector)
}
