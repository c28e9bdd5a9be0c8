//! A node's settings, and their defaults.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use http::HeaderName;
use ipnet::IpNet;
use slimgate_model::Visibility;

/// Every setting that has an effect, parsed. It has no `Debug`, because it holds secrets.
#[derive(Clone)]
pub(crate) struct Settings {
    /// `SlimGate__Address`. The unspecified IPv6 address takes IPv4 too.
    pub(crate) address: IpAddr,
    /// `SlimGate__Port`.
    pub(crate) port: u16,
    /// `SlimGate__Threads`. `None` is one for each core that the process may use.
    pub(crate) threads: Option<NonZeroUsize>,
    /// `SlimGate__AdminToken`. `None` is the token minted with the store.
    pub(crate) admin_token: Option<String>,
    /// `SlimGate__TrustedProxies`.
    pub(crate) trusted_proxies: Vec<IpNet>,
    /// `SlimGate__InternalNetworks`.
    pub(crate) internal_networks: Vec<IpNet>,
    /// `SlimFaas__CorsAllowOrigin`: origins in lower case with no trailing slash, or `*`.
    pub(crate) cors_origins: Vec<String>,
    /// `SlimFaas__AllowUnsecureSsl`.
    pub(crate) allow_unsecure_ssl: bool,
    /// `SlimFaas__PodScaledUpByDefaultWhenInfrastructureHasNeverCalled`.
    pub(crate) awake_at_start: bool,
    /// `Data__DefaultVisibility`.
    pub(crate) data_visibility: Visibility,
    /// `McpMetaHeaderMapping__<key>`.
    pub(crate) mcp_meta_headers: BTreeMap<String, HeaderName>,
    /// `SlimGate__MaxWaitingCallsPerFunction`.
    pub(crate) max_waiting_per_function: usize,
    /// `SlimGate__MaxWaitingCalls`.
    pub(crate) max_waiting_per_node: usize,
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
    /// `SlimData__SnapshotIntervalEntries`.
    pub(crate) snapshot_interval_entries: u64,
    /// `SlimData__SnapshotIntervalBytes`.
    pub(crate) snapshot_interval_bytes: u64,
    /// Whether `SlimData__WalMemoryManagement` is `SharedMemory`.
    pub(crate) small_store_caches: bool,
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

impl Default for Settings {
    fn default() -> Self {
        Self {
            address: Ipv6Addr::UNSPECIFIED.into(),
            port: 5000,
            threads: None,
            admin_token: None,
            trusted_proxies: Vec::new(),
            internal_networks: Vec::new(),
            cors_origins: vec!["*".into()],
            allow_unsecure_ssl: false,
            awake_at_start: false,
            data_visibility: Visibility::Private,
            mcp_meta_headers: BTreeMap::from([
                ("authToken".into(), http::header::AUTHORIZATION),
                ("xSessionId".into(), HeaderName::from_static("x-session-id")),
            ]),
            max_waiting_per_function: 1024,
            max_waiting_per_node: 4096,
            max_body_bytes: 524_288_000,
            max_header_bytes: 64 * 1024,
            header_timeout: Duration::from_secs(30),
            keep_alive: Duration::from_secs(300),
            shutdown_delay: Duration::from_millis(500),
            shutdown_timeout: Duration::from_secs(25),
            cpu_limit: None,
            data_directory: None,
            snapshot_interval_entries: 5000,
            snapshot_interval_bytes: 64 << 20,
            small_store_caches: false,
        }
    }
}
