//! A node's settings, their defaults, and the one loader.
//!
//! [`source`] gathers text from files, manifest and environment. [`active`] parses what has an
//! effect, [`inert`] checks what has none, and [`unknown`] explains whatever is left.

mod active;
mod auth;
mod cluster;
mod inert;
mod ingress;
mod jobs;
mod kafka;
mod mcp;
mod orchestrator;
mod reader;
mod scraping;
mod source;
mod status;
pub(crate) mod telemetry;
#[cfg(test)]
mod tests;
mod unknown;
mod value;

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::Context;
use etcetera::BaseStrategy;
use http::HeaderName;
use ipnet::IpNet;
use slimgate_model::Visibility;
use slimgate_orchestrator::manifest::SettingLines;
use slimgate_store::FileOptions;

pub(crate) use self::cluster::Cluster;
pub(crate) use self::ingress::{CertificateFiles, Connections, TlsSettings};
pub(crate) use self::orchestrator::Platform;
use self::reader::Reader;
use self::source::Sources;

/// Every setting that has an effect, parsed. It has no `Debug`, because it holds secrets.
#[derive(Clone, PartialEq)]
pub(crate) struct Settings {
    /// `SlimGate__Address`. The unspecified IPv6 address takes IPv4 too.
    pub(crate) address: IpAddr,
    /// `SlimGate__Port`.
    pub(crate) port: u16,
    /// `SlimGate__Tls__*`, when there is a certificate.
    pub(crate) tls: Option<TlsSettings>,
    /// The limits on callers' connections, and the PROXY protocol.
    pub(crate) connections: Connections,
    /// `SlimGate__Threads`. `None` is one for each core that the process may use.
    pub(crate) threads: Option<NonZeroUsize>,
    /// `SlimGate__AdminToken`. `None` is the token minted with the store.
    pub(crate) admin_token: Option<String>,
    /// `SlimFaas__WebSocketPort`. `None` is the usual port if it is free, and 0 is no port.
    pub(crate) worker_port: Option<u16>,
    /// `SlimGate__WorkerToken`. `None` is the token that goes with the store's.
    pub(crate) worker_token: Option<String>,
    /// `SlimGate__MaxWorkerMessageBytes` and `SlimGate__WorkerPingSeconds`.
    pub(crate) workers: slimgate_workers::Options,
    /// `SlimGate__MaxEventBytes`.
    pub(crate) max_event_bytes: u32,
    /// `SlimGate__TrustedProxies`.
    pub(crate) trusted_proxies: Vec<IpNet>,
    /// `SlimGate__InternalNetworks`.
    pub(crate) internal_networks: Vec<IpNet>,
    /// `SlimGate__Auth`, `SlimGate__InternalAuth` and `SlimGate__AdminAuth`.
    pub(crate) auth: slimgate_layers::auth::Rules,
    /// `SlimFaas__CorsAllowOrigin`: origins in lower case with no trailing slash, or `*`.
    pub(crate) cors_origins: Vec<String>,
    /// `SlimFaas__Orchestrator`. `None` leaves the choice to `serve`.
    pub(crate) platform: Option<Platform>,
    /// `UseKubeConfig`, `SlimFaas__BaseFunctionUrl` and `SlimFaas__BaseFunctionPodUrl`.
    pub(crate) kubernetes: slimgate_orchestrator::kubernetes::Options,
    /// `DOCKER_HOST`.
    pub(crate) engine: slimgate_orchestrator::docker::EngineAddress,
    /// `SlimFaas__AllowUnsecureSsl`.
    pub(crate) allow_unsecure_ssl: bool,
    /// `SlimFaas__PodScaledUpByDefaultWhenInfrastructureHasNeverCalled`.
    pub(crate) awake_at_start: bool,
    /// `SlimFaas__MetricsScraping__*`, `SlimFaas__Namespace` and `SlimGate__MaxSeries`.
    pub(crate) scraping: slimgate_control::SamplerOptions,
    /// `SlimFaas__EnableFront` and `SlimFaas__StatusStream__*`.
    pub(crate) status: crate::status::Options,
    /// `Data__DefaultVisibility`.
    pub(crate) data_visibility: Visibility,
    /// `McpMetaHeaderMapping__<key>`.
    pub(crate) mcp_meta_headers: BTreeMap<String, HeaderName>,
    /// `SlimGate__Mcp__*` and `SlimGate__PublicUrl`.
    pub(crate) mcp: slimgate_mcp::Options,
    /// `SlimGate__MaxWaitingCallsPerFunction`.
    pub(crate) max_waiting_per_function: usize,
    /// `SlimGate__MaxWaitingCalls`.
    pub(crate) max_waiting_per_node: usize,
    /// `SlimGate__MaxOpenCallsPerFunction`.
    pub(crate) max_open_per_function: usize,
    /// `Kestrel__Limits__MaxRequestBodySize`.
    pub(crate) max_body_bytes: u64,
    /// `SlimGate__MaxHeaderBytes`.
    pub(crate) max_header_bytes: u32,
    /// `SlimGate__HeaderTimeoutSeconds`.
    pub(crate) header_timeout: Duration,
    /// `SlimGate__KeepAliveSeconds`.
    pub(crate) keep_alive: Duration,
    /// `SlimGate__ShutdownDelayMilliseconds`: how long connections are still accepted after SIGTERM.
    pub(crate) shutdown_delay: Duration,
    /// `SlimGate__ShutdownTimeoutSeconds`: how long open calls then have to finish.
    pub(crate) shutdown_timeout: Duration,
    /// `SlimFaas__RateLimiting__*`, when it is enabled.
    pub(crate) cpu_limit: Option<CpuLimit>,
    /// `SlimData__Directory`. `None` is the per-user data folder.
    pub(crate) data_directory: Option<PathBuf>,
    /// `SlimData__BackupDirectory`.
    pub(crate) backup_directory: Option<PathBuf>,
    /// `SlimData__BackupIntervalSeconds`.
    pub(crate) backup_interval: Duration,
    /// `SlimData__SnapshotIntervalEntries`.
    pub(crate) snapshot_interval_entries: u64,
    /// `SlimData__SnapshotIntervalBytes`.
    pub(crate) snapshot_interval_bytes: u64,
    pub(crate) quotas: slimgate_store::Quotas,
    /// Whether `SlimData__WalMemoryManagement` is `SharedMemory`.
    pub(crate) small_store_caches: bool,
    /// `SlimData__Files__*`.
    pub(crate) files: FileOptions,
    /// `SlimGate__AsyncResultSeconds`, `SlimGate__DeadLetterSeconds`,
    /// `SlimGate__IdempotencyKeySeconds` and `SlimGate__JobHistorySeconds`.
    pub(crate) retention: slimgate_store::calls::Retention,
    /// `SlimFaas__JobsConfiguration`.
    pub(crate) jobs: slimgate_model::job::JobsConfiguration,
    /// `SlimGate__MaxAsyncResultBytes`.
    pub(crate) max_result_bytes: u64,
    /// The other nodes, and how they are reached.
    pub(crate) cluster: Cluster,
    /// `Kafka__*` and `SlimFaasKafka__Bindings`.
    pub(crate) kafka: slimgate_control::KafkaOptions,
    /// `Logging__LogLevel__Default`.
    pub(crate) log_level: LogLevel,
    /// `Logging__LogLevel__SlimFaas`: everything but the store. `None` is `log_level`.
    pub(crate) gateway_log_level: Option<LogLevel>,
    /// `Logging__LogLevel__SlimData`. `None` is `log_level`.
    pub(crate) store_log_level: Option<LogLevel>,
    /// `SlimGate__LogFormat`.
    pub(crate) log_format: LogFormat,
    /// The access log, and export by OTLP.
    pub(crate) telemetry: telemetry::Telemetry,
    /// What the loader has to say, kept until there is a log to say it in.
    pub(crate) warnings: Vec<String>,
}

impl Settings {
    /// Reads the settings files, then a manifest's `settings:`, then the environment. Later wins.
    pub(crate) fn load(
        manifest: &BTreeMap<String, String>,
        lines: &SettingLines,
    ) -> Result<Self, SettingsError> {
        let program = std::env::current_exe().ok();
        let beside_program = program.and_then(|path| Some(path.parent()?.to_owned()));
        let mut folders: Vec<_> = beside_program.into_iter().collect();
        folders.extend(std::env::current_dir());
        folders.dedup();
        let environment = std::env::vars_os()
            .map(|(name, value)| (name.display().to_string(), value.display().to_string()))
            .collect();
        Self::read(Sources::gather(&folders, manifest, &environment).written_at(lines))
    }

    fn read(sources: Sources) -> Result<Self, SettingsError> {
        let mut reader = Reader::new(sources);
        let settings = active::read(&mut reader);
        inert::check(&mut reader);
        let warnings = reader.finish()?;
        Ok(Self {
            warnings,
            ..settings
        })
    }

    /// Where the store lives: `SlimData__Directory`, or else a fixed folder of the user's.
    pub(crate) fn data_folder(&self) -> anyhow::Result<PathBuf> {
        if let Some(folder) = &self.data_directory {
            return Ok(folder.clone());
        }
        let user = etcetera::choose_base_strategy()
            .context("this user has no home folder to keep data in: set SlimData__Directory")?;
        Ok(user.data_dir().join("slimgate"))
    }
}

/// Everything that is wrong with the settings, so that one edit can fix it all.
#[derive(Debug, thiserror::Error)]
#[error("invalid settings:\n  {}", .0.join("\n  "))]
pub(crate) struct SettingsError(Vec<String>);

/// The least severe kind of line that is logged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LogLevel {
    Trace,
    Debug,
    Information,
    Warning,
    Error,
    Critical,
    None,
}

impl FromStr for LogLevel {
    /// What was expected.
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        value::one_of(&[
            ("Trace", Self::Trace),
            ("Debug", Self::Debug),
            ("Information", Self::Information),
            ("Warning", Self::Warning),
            ("Error", Self::Error),
            ("Critical", Self::Critical),
            ("None", Self::None),
        ])(text)
    }
}

/// How a log line is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

/// Refuses calls while the process uses too much of the CPU that it is allowed.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CpuLimit {
    /// The percentage at which refusing starts.
    pub(crate) high: f64,
    /// The percentage at which it stops.
    pub(crate) low: f64,
    pub(crate) sample_interval: Duration,
    pub(crate) retry_after: Duration,
    /// Whole paths, in any case, that are never refused.
    pub(crate) excluded_paths: Vec<String>,
}

impl Default for CpuLimit {
    fn default() -> Self {
        Self {
            high: 80.0,
            low: 60.0,
            sample_interval: Duration::from_secs(1),
            retry_after: Duration::from_secs(5),
            excluded_paths: ["/health", "/metrics", "/ready", "/serving"]
                .map(String::from)
                .into(),
        }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            address: Ipv6Addr::UNSPECIFIED.into(),
            port: 5000,
            tls: None,
            connections: Connections::default(),
            threads: None,
            admin_token: None,
            worker_port: None,
            worker_token: None,
            workers: slimgate_workers::Options::default(),
            max_event_bytes: 32 << 20,
            trusted_proxies: Vec::new(),
            internal_networks: Vec::new(),
            auth: Default::default(),
            cors_origins: vec!["*".into()],
            platform: None,
            kubernetes: Default::default(),
            engine: Default::default(),
            allow_unsecure_ssl: false,
            awake_at_start: false,
            scraping: Default::default(),
            status: Default::default(),
            data_visibility: Visibility::Private,
            mcp_meta_headers: BTreeMap::from([
                ("authToken".into(), http::header::AUTHORIZATION),
                ("xSessionId".into(), HeaderName::from_static("x-session-id")),
            ]),
            mcp: Default::default(),
            max_waiting_per_function: 1024,
            max_waiting_per_node: 4096,
            max_open_per_function: 10_000,
            max_body_bytes: 524_288_000,
            max_header_bytes: 64 * 1024,
            header_timeout: Duration::from_secs(30),
            keep_alive: Duration::from_secs(300),
            shutdown_delay: Duration::from_millis(500),
            shutdown_timeout: Duration::from_secs(25),
            cpu_limit: None,
            data_directory: None,
            backup_directory: None,
            backup_interval: Duration::from_secs(60),
            snapshot_interval_entries: 5000,
            snapshot_interval_bytes: 64 << 20,
            quotas: Default::default(),
            small_store_caches: false,
            files: FileOptions::default(),
            retention: Default::default(),
            jobs: Default::default(),
            max_result_bytes: 64 << 20,
            cluster: Cluster::default(),
            kafka: Default::default(),
            log_level: LogLevel::Information,
            gateway_log_level: None,
            store_log_level: None,
            log_format: LogFormat::Text,
            telemetry: Default::default(),
            warnings: Vec::new(),
        }
    }
}
