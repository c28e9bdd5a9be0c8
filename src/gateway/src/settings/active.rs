//! The settings that have an effect: each one's name, field and type.

use std::num::NonZeroUsize;
use std::time::Duration;

use slimgate_model::Visibility;

use super::reader::Reader;
use super::source::META_SECTION;
use super::value::{self, boolean, decimal, milliseconds, network, one_of, seconds, some, whole};
use super::{CpuLimit, LogFormat, Settings, cluster};

/// The largest count or size: what a signed 64-bit number holds.
const LARGEST: u64 = i64::MAX as u64;

#[rustfmt::skip]
pub(super) fn read(r: &mut Reader) -> Settings {
    let mut s = Settings::default();

    let hint = r.get("ASPNETCORE_URLS", |urls: &str| Ok(value::first_http_port(urls)));
    s.port = hint.flatten().unwrap_or(s.port);
    r.set("SlimGate__Port", &mut s.port, whole(0..=u16::MAX));
    r.set("SlimGate__Address", &mut s.address, value::address);
    s.tls = super::ingress::tls(r);
    s.connections = super::ingress::connections(r);
    s.threads = r.get("SlimGate__Threads", whole(1..=1024)).and_then(NonZeroUsize::new);
    r.set("SlimGate__ShutdownDelayMilliseconds", &mut s.shutdown_delay, milliseconds);
    r.set("SlimGate__ShutdownTimeoutSeconds", &mut s.shutdown_timeout, seconds(0));

    let visibility = one_of(&[("Private", Visibility::Private), ("Public", Visibility::Public)]);
    r.set("Data__DefaultVisibility", &mut s.data_visibility, visibility);
    r.set("SlimGate__AdminToken", &mut s.admin_token, some(value::token));
    r.list("SlimGate__TrustedProxies", &mut s.trusted_proxies, network);
    r.list("SlimGate__InternalNetworks", &mut s.internal_networks, network);
    s.auth = super::auth::read(r);
    r.list("SlimFaas__CorsAllowOrigin", &mut s.cors_origins, value::origin);

    r.set("SlimFaas__WebSocketPort", &mut s.worker_port, some(whole(0..=u16::MAX)));
    r.set("SlimGate__WorkerToken", &mut s.worker_token, some(value::token));
    r.set("SlimGate__MaxWorkerMessageBytes", &mut s.workers.max_message_bytes, whole(64 << 10..=64 << 20));
    r.set("SlimGate__WorkerPingSeconds", &mut s.workers.ping_period, seconds(1));
    r.set("SlimGate__MaxEventBytes", &mut s.max_event_bytes, whole(0..=1 << 30));

    r.set("SlimFaas__AllowUnsecureSsl", &mut s.allow_unsecure_ssl, boolean);
    r.set("SlimFaas__PodScaledUpByDefaultWhenInfrastructureHasNeverCalled", &mut s.awake_at_start, boolean);
    s.scraping = super::scraping::read(r);
    s.status = super::status::read(r);
    s.platform = super::orchestrator::platform(r);
    if s.platform == Some(super::Platform::Docker) {
        s.engine = super::orchestrator::engine(r);
    }
    s.kubernetes = super::orchestrator::kubernetes(r);
    meta_headers(r, &mut s);
    s.mcp = super::mcp::read(r);

    r.set("SlimGate__MaxWaitingCallsPerFunction", &mut s.max_waiting_per_function, whole(1..=10_000_000));
    r.set("SlimGate__MaxWaitingCalls", &mut s.max_waiting_per_node, whole(1..=10_000_000));
    r.set("SlimGate__MaxOpenCallsPerFunction", &mut s.max_open_per_function, whole(1..=10_000_000));
    r.set("Kestrel__Limits__MaxRequestBodySize", &mut s.max_body_bytes, whole(0..=LARGEST));
    // hyper's read buffer cannot be smaller than 8 KiB.
    r.set("SlimGate__MaxHeaderBytes", &mut s.max_header_bytes, whole(8192..=1 << 20));
    r.set("SlimGate__HeaderTimeoutSeconds", &mut s.header_timeout, seconds(1));
    r.set("SlimGate__KeepAliveSeconds", &mut s.keep_alive, seconds(1));
    s.cpu_limit = cpu_limit(r);

    let memory = one_of(&[("PrivateMemory", false), ("SharedMemory", true)]);
    r.set("SlimData__WalMemoryManagement", &mut s.small_store_caches, memory);
    r.set("SlimData__Directory", &mut s.data_directory, |path: &str| Ok(Some(path.into())));
    r.set("SlimData__BackupDirectory", &mut s.backup_directory, |path: &str| Ok(Some(path.into())));
    r.set("SlimData__BackupIntervalSeconds", &mut s.backup_interval, seconds(1));
    r.set("SlimData__SnapshotIntervalEntries", &mut s.snapshot_interval_entries, whole(1..=LARGEST));
    r.set("SlimData__SnapshotIntervalBytes", &mut s.snapshot_interval_bytes, whole(1..=LARGEST));
    r.set("SlimData__Files__MaxInFlightBytes", &mut s.files.max_in_flight_bytes, whole(1..=LARGEST));
    r.set("SlimData__Files__MaxPendingTransfers", &mut s.files.max_pending_transfers, whole(0..=usize::MAX >> 1));
    r.set("SlimData__Files__QueueWaitTimeoutSeconds", &mut s.files.queue_wait_timeout, seconds(0));
    r.set("SlimData__Files__DropPageCache", &mut s.files.drop_page_cache, boolean);
    r.set("SlimGate__QuotaBytes", &mut s.quotas.store_bytes, some(whole(1..=LARGEST)));
    r.set("SlimGate__QueueQuotaBytes", &mut s.quotas.queue_bytes, some(whole(1..=LARGEST)));
    s.cluster = cluster::read(r);
    s.kafka = super::kafka::read(r);

    let age = |text: &str| whole(1..=315_360_000_u64)(text).map(|seconds| seconds * 1000);
    r.set("SlimGate__AsyncResultSeconds", &mut s.retention.results, age);
    r.set("SlimGate__DeadLetterSeconds", &mut s.retention.dead_letters, age);
    r.set("SlimGate__IdempotencyKeySeconds", &mut s.retention.keys, age);
    r.set("SlimGate__JobHistorySeconds", &mut s.retention.runs, age);
    s.jobs = super::jobs::read(r);
    r.set("SlimGate__MaxAsyncResultBytes", &mut s.max_result_bytes, whole(0..=LARGEST));

    let format = one_of(&[("text", LogFormat::Text), ("json", LogFormat::Json)]);
    r.set("SlimGate__LogFormat", &mut s.log_format, format);
    s.telemetry = super::telemetry::read(r);
    r.set("Logging__LogLevel__Default", &mut s.log_level, str::parse);
    r.set("Logging__LogLevel__SlimFaas", &mut s.gateway_log_level, some(str::parse));
    r.set("Logging__LogLevel__SlimData", &mut s.store_log_level, some(str::parse));
    s
}

fn meta_headers(r: &mut Reader, settings: &mut Settings) {
    for (key, entry) in r.section(META_SECTION) {
        match r.parse(&entry, &entry.value, &value::mapped_header) {
            Some(header) => settings.mcp_meta_headers.insert(key, header),
            None => settings.mcp_meta_headers.remove(&key),
        };
    }
}

fn cpu_limit(r: &mut Reader) -> Option<CpuLimit> {
    const HIGH: &str = "SlimFaas__RateLimiting__CpuHighThreshold";
    const LOW: &str = "SlimFaas__RateLimiting__CpuLowThreshold";
    const INTERVAL: &str = "SlimFaas__RateLimiting__SampleIntervalMs";

    let mut limit = CpuLimit::default();
    r.set(HIGH, &mut limit.high, decimal(0.0..=100.0));
    r.set(LOW, &mut limit.low, decimal(0.0..=100.0));
    r.set(INTERVAL, &mut limit.sample_interval, milliseconds);
    r.set(
        "SlimFaas__RateLimiting__RetryAfterSeconds",
        &mut limit.retry_after,
        seconds(0),
    );
    r.list(
        "SlimFaas__RateLimiting__ExcludedPaths",
        &mut limit.excluded_paths,
        value::path,
    );
    if r.get("SlimFaas__RateLimiting__Enabled", boolean) != Some(true) {
        return None;
    }
    let CpuLimit { low, high, .. } = limit;
    if low >= high {
        r.refuse(
            &[LOW, HIGH],
            &format!("CpuLowThreshold ({low}) below CpuHighThreshold ({high})"),
        );
    }
    if limit.sample_interval < Duration::from_millis(100) {
        r.refuse(&[INTERVAL], "at least 100 milliseconds");
    }
    Some(limit)
}
