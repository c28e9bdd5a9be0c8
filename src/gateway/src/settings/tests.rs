//! The loader, from text to settings.

use std::fs;

use super::*;

type Pairs<'a> = &'a [(&'a str, &'a str)];

fn map(pairs: Pairs<'_>) -> BTreeMap<String, String> {
    pairs
        .iter()
        .map(|&(name, value)| (name.into(), value.into()))
        .collect()
}

/// Loads with `files` under a folder that holds `program/` and `working/`.
fn load(files: Pairs<'_>, manifest: Pairs<'_>, environment: Pairs<'_>) -> Result<Settings, String> {
    let root = tempfile::tempdir().unwrap();
    let folders = ["program", "working"].map(|name| root.path().join(name));
    folders
        .iter()
        .for_each(|folder| fs::create_dir(folder).unwrap());
    files
        .iter()
        .for_each(|(name, text)| fs::write(root.path().join(name), text).unwrap());
    Settings::read(Sources::gather(&folders, &map(manifest), &map(environment)))
        .map_err(|error| error.to_string())
}

fn from_environment(environment: Pairs<'_>) -> Result<Settings, String> {
    load(&[], &[], environment)
}

fn from_json(text: &str) -> Result<Settings, String> {
    load(&[("working/appsettings.json", text)], &[], &[])
}

fn texts(items: &[impl ToString]) -> Vec<String> {
    items.iter().map(ToString::to_string).collect()
}

#[test]
fn nothing_and_the_sample_file_both_give_the_defaults() {
    let sample = include_str!("../../../../config/appsettings.json");
    assert!(from_environment(&[]).unwrap() == Settings::default());
    assert!(from_json(sample).unwrap() == Settings::default());
}

#[test]
fn the_manual_lists_every_setting() {
    let manual = include_str!("../../../../docs/settings.md");
    let mut reader = Reader::new(Sources::default());
    active::read(&mut reader);
    inert::check(&mut reader);
    for name in reader.known() {
        assert!(manual.contains(name), "{name}");
    }
}

#[test]
fn a_default_in_the_manual_changes_nothing_when_it_is_set() {
    // For these, being set means something of its own.
    let told_apart = [
        "SlimFaas__WebSocketPort",
        "SlimGate__MaxConnections",
        "SlimGate__Tls__Port",
    ];
    let manual = include_str!("../../../../docs/settings.md");
    let rows = manual.lines().filter_map(|line| {
        let (name, rest) = line.strip_prefix("| `")?.split_once("` | `")?;
        let (value, _) = rest.split_once("` |")?;
        (!name.contains('`') && !value.contains('`')).then_some((name, value))
    });
    let (same, other): (Vec<_>, Vec<_>) = rows
        .filter(|(name, _)| !told_apart.contains(name))
        .partition(|&row| from_environment(&[row]).is_ok_and(|it| it == Settings::default()));
    assert!(other.is_empty(), "{other:?}");
    assert!(same.len() > 50, "the search found only {same:?}");
}

#[test]
fn a_later_source_wins() {
    let files = [
        ("program/appsettings.json", r#"{"SlimGate": {"Port": 1}}"#),
        ("working/appsettings.json", r#"{"slimgate": {"port": "2"}}"#),
        ("program/appsettings.Test.json", r#"{"SlimGate:Port": 3}"#),
        ("working/appsettings.Test.json", r#"{"SLIMGATE__PORT": 4}"#),
    ];
    let stage = ("ASPNETCORE_ENVIRONMENT", "Test");
    for count in 1..=4 {
        assert_eq!(
            load(&files[..count], &[], &[stage]).unwrap().port,
            count as u16
        );
    }
    assert_eq!(load(&files, &[], &[]).unwrap().port, 2);
    let manifest = [("SlimGate__Port", "5")];
    for (value, port) in [(" 6\r", 6), ("0", 0), ("", 5000)] {
        assert_eq!(
            load(&files, &manifest, &[stage, ("slimgate:port", value)])
                .unwrap()
                .port,
            port
        );
    }
    assert_eq!(load(&files, &manifest, &[stage]).unwrap().port, 5);
}

#[test]
fn every_setting_reaches_its_field() {
    let settings = from_environment(&[
        ("SlimGate__Address", "[::1]"),
        ("SlimGate__Port", "1"),
        ("SlimGate__Threads", "2"),
        ("SlimGate__AdminToken", "a+b/c=\n"),
        ("SlimFaas__WebSocketPort", "0"),
        ("SlimGate__WorkerToken", "w"),
        ("SlimGate__MaxWorkerMessageBytes", "70000"),
        ("SlimGate__WorkerPingSeconds", "9"),
        ("SlimGate__MaxEventBytes", "12"),
        ("SlimGate__TrustedProxies", "10.1.2.3/8"),
        ("SlimGate__InternalNetworks", "::ffff:192.168.0.7"),
        (
            "SlimFaas__CorsAllowOrigin",
            "HTTPS://App.Example:443/, http://localhost:3000",
        ),
        ("SlimFaas__AllowUnsecureSsl", "True"),
        (
            "SlimFaas__PodScaledUpByDefaultWhenInfrastructureHasNeverCalled",
            "TRUE",
        ),
        ("SlimFaas__Namespace", "shop"),
        (
            "SlimFaas__MetricsScraping__ScrapeIntervalMilliseconds",
            "61",
        ),
        ("SlimFaas__MetricsScraping__MaxConcurrentTargets", "62"),
        ("SlimFaas__MetricsScraping__RequestTimeoutSeconds", "63"),
        ("SlimFaas__MetricsScraping__MaxResponseBytes", "65"),
        ("SlimFaas__MetricsScraping__MaxLineBytes", "64"),
        (
            "SlimFaas__MetricsScraping__MaxSelectedSeriesPerTarget",
            "66",
        ),
        ("SlimGate__MaxSeries", "67"),
        ("SlimFaas__EnableFront", "false"),
        ("SlimFaas__StatusStream__StateIntervalMilliseconds", "71"),
        ("SlimFaas__StatusStream__MaxSseClients", "72"),
        ("SlimFaas__StatusStream__SubscriberChannelCapacity", "73"),
        ("SlimFaas__StatusStream__RecentActivityLimit", "74"),
        ("SlimFaas__StatusStream__LiveActivityBatchSize", "75"),
        ("SlimFaas__StatusStream__MaxLiveEventsPerSecond", "76"),
        ("SlimFaas__StatusStream__LiveEventSamplingRatio", "0.5"),
        ("Data__DefaultVisibility", "public"),
        ("McpMetaHeaderMapping__authToken", ""),
        ("mcpmetaheadermapping:example.com/Tenant__Id", "X-Tenant"),
        ("SlimGate__MaxWaitingCallsPerFunction", "3"),
        ("SlimGate__MaxWaitingCalls", "4"),
        ("SlimGate__MaxOpenCallsPerFunction", "9"),
        ("Kestrel__Limits__MaxRequestBodySize", "5"),
        ("SlimGate__MaxHeaderBytes", "9000"),
        ("SlimGate__HeaderTimeoutSeconds", "6"),
        ("SlimGate__KeepAliveSeconds", "7"),
        ("SlimGate__ShutdownDelayMilliseconds", "8"),
        ("SlimGate__ShutdownTimeoutSeconds", "9"),
        ("SlimFaas__RateLimiting__Enabled", "true"),
        ("SlimFaas__RateLimiting__CpuHighThreshold", "50.5"),
        ("SlimFaas__RateLimiting__CpuLowThreshold", "0"),
        ("SlimFaas__RateLimiting__SampleIntervalMs", "100"),
        ("SlimFaas__RateLimiting__RetryAfterSeconds", "10"),
        ("SlimFaas__RateLimiting__ExcludedPaths__1", "/mine"),
        ("SlimData__Directory", "/data/a,b"),
        ("SlimData__BackupDirectory", "/backup"),
        ("SlimData__BackupIntervalSeconds", "17"),
        ("SlimData__SnapshotIntervalEntries", "11"),
        ("SlimData__SnapshotIntervalBytes", "12"),
        ("SlimGate__QuotaBytes", "21"),
        ("SlimGate__QueueQuotaBytes", "22"),
        ("SlimData__Files__MaxInFlightBytes", "41"),
        ("SlimData__Files__MaxPendingTransfers", "42"),
        ("SlimData__Files__QueueWaitTimeoutSeconds", "43"),
        ("SlimData__Files__DropPageCache", "true"),
        ("SlimData__WalMemoryManagement", "sharedmemory"),
        ("SlimGate__AsyncResultSeconds", "51"),
        ("SlimGate__DeadLetterSeconds", "5200000"),
        ("SlimGate__IdempotencyKeySeconds", "53"),
        ("SlimGate__JobHistorySeconds", "55"),
        ("SlimFaas__JobsConfiguration", r#"{"Schedules":{"a":[]}}"#),
        ("SlimGate__MaxAsyncResultBytes", "54"),
        ("SlimGate__Peers__1", "[fd00::1]:2"),
        ("SlimGate__Peers__0", "Node-A:1"),
        ("SlimGate__ClusterPort", "13"),
        ("SlimGate__ClusterSecret", "two words\r\n"),
        ("SlimGate__ClusterTls__Certificate", "c.pem"),
        ("SlimGate__ClusterTls__Key", "k.pem"),
        ("SlimGate__ClusterTls__Authority", "a.pem"),
        ("SlimData__Membership__ChangeTimeoutSeconds", "14"),
        ("SlimData__Membership__AnnouncementTimeoutSeconds", "15"),
        ("SlimData__Membership__RemovalMissingCycles", "16"),
        ("Logging__LogLevel__Default", "warning"),
        ("Logging__LogLevel__SlimFaas", "Debug"),
        ("Logging__LogLevel__SlimData", "None"),
        ("SlimGate__LogFormat", "JSON"),
        ("SlimGate__Tls__Certificate", "a.pem"),
        ("SlimGate__Tls__Key", "a.key"),
        ("SlimGate__Tls__Port", "21"),
        ("SlimGate__Tls__RedirectHttp", "true"),
        ("SlimGate__Tls__RedirectPort", "22"),
        ("SlimGate__MaxConnections", "23"),
        ("SlimGate__MaxConnectionsPerAddress", "24"),
        ("SlimGate__BodyTimeoutSeconds", "25"),
        ("SlimGate__MinBodyBytesPerSecond", "26"),
        ("SlimGate__SendTimeoutSeconds", "27"),
        ("SlimGate__ProxyProtocolNetworks", "10.2.0.0/16"),
    ]);
    let expected = Settings {
        platform: None,
        engine: Default::default(),
        kubernetes: Default::default(),
        address: Ipv6Addr::LOCALHOST.into(),
        port: 1,
        tls: Some(TlsSettings {
            port: 21,
            certificates: vec![CertificateFiles {
                certificate: "a.pem".into(),
                key: "a.key".into(),
            }],
            redirects: true,
            redirect_port: Some(22),
        }),
        connections: Connections {
            max: Some(23),
            max_per_address: Some(24),
            body_timeout: Duration::from_secs(25),
            min_body_rate: 26,
            send_timeout: Duration::from_secs(27),
            proxy_protocol_networks: vec!["10.2.0.0/16".parse().unwrap()],
        },
        threads: NonZeroUsize::new(2),
        admin_token: Some("a+b/c=".into()),
        auth: Default::default(),
        worker_port: Some(0),
        worker_token: Some("w".into()),
        workers: slimgate_workers::Options {
            max_message_bytes: 70_000,
            ping_period: Duration::from_secs(9),
        },
        max_event_bytes: 12,
        trusted_proxies: vec!["10.0.0.0/8".parse().unwrap()],
        internal_networks: vec!["192.168.0.7/32".parse().unwrap()],
        cors_origins: texts(&["https://app.example", "http://localhost:3000"]),
        allow_unsecure_ssl: true,
        awake_at_start: true,
        scraping: slimgate_control::SamplerOptions {
            namespace: "shop".into(),
            interval: Duration::from_millis(61),
            concurrency: 62,
            timeout: Duration::from_secs(63),
            limits: slimgate_control::ScrapeLimits {
                response_bytes: 65,
                line_bytes: 64,
                series: 66,
            },
            max_series: 67,
        },
        status: crate::status::Options {
            is_enabled: false,
            interval: Duration::from_millis(71),
            max_clients: 72,
            backlog: 73,
            recent: 74,
            batch: 75,
            events_per_second: 76,
            sampling_ratio: 0.5,
        },
        data_visibility: Visibility::Public,
        mcp_meta_headers: BTreeMap::from([
            (
                "example.com/Tenant__Id".into(),
                HeaderName::from_static("x-tenant"),
            ),
            ("xSessionId".into(), HeaderName::from_static("x-session-id")),
        ]),
        max_waiting_per_function: 3,
        max_waiting_per_node: 4,
        max_open_per_function: 9,
        max_body_bytes: 5,
        max_header_bytes: 9000,
        header_timeout: Duration::from_secs(6),
        keep_alive: Duration::from_secs(7),
        shutdown_delay: Duration::from_millis(8),
        shutdown_timeout: Duration::from_secs(9),
        cpu_limit: Some(CpuLimit {
            high: 50.5,
            low: 0.0,
            sample_interval: Duration::from_millis(100),
            retry_after: Duration::from_secs(10),
            excluded_paths: texts(&["/health", "/mine", "/ready", "/serving"]),
        }),
        data_directory: Some("/data/a,b".into()),
        backup_directory: Some("/backup".into()),
        backup_interval: Duration::from_secs(17),
        snapshot_interval_entries: 11,
        snapshot_interval_bytes: 12,
        quotas: slimgate_store::Quotas {
            store_bytes: Some(21),
            queue_bytes: Some(22),
        },
        files: FileOptions {
            max_in_flight_bytes: 41,
            max_pending_transfers: 42,
            queue_wait_timeout: Duration::from_secs(43),
            drop_page_cache: true,
        },
        small_store_caches: true,
        retention: slimgate_store::calls::Retention {
            results: 51_000,
            dead_letters: 5_200_000_000,
            keys: 53_000,
            runs: 55_000,
        },
        jobs: slimgate_model::job::JobsConfiguration {
            definitions: Vec::new(),
            schedules: vec![("a".parse().unwrap(), Vec::new())],
        },
        max_result_bytes: 54,
        cluster: Cluster {
            peers: texts(&["node-a:1", "[fd00::1]:2"]),
            port: 13,
            secret: Some("two words".into()),
            tls: Some(["c.pem", "k.pem", "a.pem"].map(PathBuf::from)),
            change_timeout: Duration::from_secs(14),
            announcement_timeout: Duration::from_secs(15),
            removal_missing_cycles: 16,
            ..Cluster::default()
        },
        kafka: Default::default(),
        log_level: LogLevel::Warning,
        gateway_log_level: Some(LogLevel::Debug),
        store_log_level: Some(LogLevel::None),
        log_format: LogFormat::Json,
        telemetry: Default::default(),
        mcp: Default::default(),
        warnings: Vec::new(),
    };
    assert!(settings.unwrap() == expected);
}

#[test]
fn a_whole_list_replaces_earlier_elements_and_an_index_replaces_one() {
    let file = [(
        "working/appsettings.json",
        r#"{"SlimGate": {"TrustedProxies": ["::1", "::2"]}}"#,
    )];
    for (name, value, expected) in [
        (
            "SlimGate__TrustedProxies",
            "::3, ::4,",
            &["::3/128", "::4/128"][..],
        ),
        ("SlimGate__TrustedProxies", "", &[]),
        (
            "SlimGate__TrustedProxies__0",
            "::3",
            &["::3/128", "::2/128"],
        ),
        ("SlimGate__TrustedProxies__0", "", &["::2/128"]),
        (
            "SlimGate__TrustedProxies__4000000000",
            "::3",
            &["::1/128", "::2/128", "::3/128"],
        ),
    ] {
        let settings = load(&file, &[], &[(name, value)]).unwrap();
        assert_eq!(texts(&settings.trusted_proxies), expected, "{name}={value}");
    }
}

#[test]
fn aspnetcore_urls_hints_at_the_port() {
    for (urls, port) in [
        ("http://0.0.0.0:30021", 30021),
        ("https://+:443; HTTP://[::]:8080/", 8080),
        ("http://unix:/run/app.sock", 5000),
    ] {
        assert_eq!(
            from_environment(&[("ASPNETCORE_URLS", urls)]).unwrap().port,
            port
        );
    }
    let both = [("ASPNETCORE_URLS", "http://+:1"), ("SlimGate__Port", "2")];
    assert_eq!(from_environment(&both).unwrap().port, 2);
}

#[test]
fn a_bad_value_is_named_with_what_was_expected() {
    for (name, value, expected) in [
        ("SlimGate__Port", "65536", "from 0 to 65535"),
        ("SlimGate__Port", "5.000", "a whole number"),
        ("SlimGate__Threads", "0", "from 1 to"),
        ("SlimGate__Address", "localhost", "an IP address"),
        ("SlimGate__KeepAliveSeconds", "5m", "seconds"),
        ("SlimGate__InternalNetworks__0", "10.0.0.0/33", "a network"),
        ("SlimFaas__AllowUnsecureSsl", "yes", "true or false"),
        ("SlimFaas__CorsAllowOrigin", "app.example", "origins"),
        ("SlimFaas__CorsAllowOrigin", "https://*.example", "wildcard"),
        (
            "SlimFaas__CorsAllowOrigin",
            "https://app.example/page",
            "no path",
        ),
        ("SlimFaas__Orchestrator", "Nomad", "one of"),
        (
            "SlimFaas__RateLimiting__CpuHighThreshold",
            "NaN",
            "from 0 to 100",
        ),
        (
            "SlimFaas__StatusStream__LiveEventSamplingRatio",
            "1.5",
            "from 0 to 1",
        ),
        (
            "SlimFaas__MetricsScraping__MaxResponseBytes",
            "10",
            "MaxLineBytes no larger",
        ),
        ("SlimData__Directory", "/caf\u{fffd}", "UTF-8"),
        (
            "SlimData__WalMemoryManagement",
            "Heap",
            "PrivateMemory, SharedMemory",
        ),
        ("SlimData__SnapshotIntervalBytes", "0", "from 1 to"),
        ("SlimData__WarmupRounds", "-1", "from 1 to"),
        ("SlimData__BatchPartitionCount", "6", "2, 4, 8, 16"),
        ("SlimData__Configuration", "[]", "a JSON object"),
        (
            "SlimData__Configuration",
            r#"{"warmupRounds":"0"}"#,
            "warmupRounds to be",
        ),
        ("SlimData__Membership__ChangeTimeoutSeconds", "70", "below"),
        ("SlimGate__Peers__0", "node-1", "its cluster port"),
        ("SlimGate__Peers__0", "http://node-1:3262", "node-1:3262"),
        ("SlimGate__Peers__0", "node-1:0", "its cluster port"),
        ("SlimGate__Peers__0", ":3262", "a host"),
        ("Kestrel__Limits__KeepAliveTimeout", "5 min", "hh:mm:ss"),
        (
            "Logging__LogLevel__Microsoft.AspNetCore",
            "Loud",
            "Trace, Debug",
        ),
        ("McpMetaHeaderMapping__a", "two words", "a header name"),
        ("McpMetaHeaderMapping__a", "Content-Length", "framing"),
        ("McpMetaHeaderMapping__a", "Upgrade", "hop-by-hop"),
        ("McpMetaHeaderMapping__a", "X-Forwarded-For", "forwarding"),
    ] {
        let error = from_environment(&[(name, value)]).err().expect(value);
        let start = format!("{name} (the environment) is {value:?}: expected ");
        assert!(
            error.contains(&start) && error.contains(expected),
            "{error}"
        );
    }
}

#[test]
fn every_problem_is_reported_at_once_with_its_place() {
    let file = [(
        "working/appsettings.json",
        "{\n\"SlimGate\": {\n\"Port\": [80]}}",
    )];
    let manifest = [
        ("SlimFaas__RateLimiting__Enabled", "true"),
        ("SlimFaas__RateLimiting__CpuHighThreshold", "50"),
        ("SlimFaas__RateLimiting__SampleIntervalMs", "99"),
    ];
    let error = load(
        &file,
        &manifest,
        &[("SlimGate__TrustedProxies__first", "::1")],
    )
    .err()
    .unwrap();
    for part in [
        "working/appsettings.json, line 3): SlimGate__Port takes one value",
        "(the manifest's settings) is \"50\": expected CpuLowThreshold (60) below",
        "(the manifest's settings) is \"99\": expected at least 100",
        "__first (the environment): expected an index",
    ] {
        assert!(error.contains(part), "{error}");
    }
}

#[test]
fn cluster_settings_must_fit_together() {
    const PEERS: &str = "SlimGate__Peers";
    let near = "localhost:1, 127.0.0.2:1, [::1]:1";
    assert!(from_environment(&[(PEERS, near)]).is_ok());
    let eight = "a:1,a:2,a:3,a:4,a:5,a:6,a:7,a:8";
    for (name, value, expected) in [
        (PEERS, "localhost:1,10.0.0.2:1", "ClusterSecret is not set"),
        (PEERS, "localhost.example:1", "ClusterSecret is not set"),
        (PEERS, "localhost:1,LOCALHOST:1", "localhost:1 twice"),
        (PEERS, eight, "at most 7"),
        ("SlimGate__ClusterTls__Key", "k", "Authority is not set"),
    ] {
        let error = from_environment(&[(name, value)]).err().expect(value);
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_secret_is_never_repeated() {
    for (name, value) in [
        ("slimgate:admintoken", "hunter2 hunter2"),
        ("SlimGate__AdminToken__0", "hunter2"),
        ("SlimFaas__JobsConfiguration", "\"hunter2\""),
        ("SlimGate__ClusterSecret", "hunter2\u{fffd}"),
        ("SlimGate__AdminTokn", "hunter2"),
        ("SlimFaas__Process__Token", "hunter2"),
    ] {
        let said = from_environment(&[(name, value)])
            .map_or_else(|error| error, |it| it.warnings.concat());
        assert!(said.contains(name) && !said.contains("hunter2"), "{said}");
    }
}

#[test]
fn a_name_that_changes_nothing_gets_a_warning() {
    for (name, ending) in [
        ("SlimGate__Prot", "did you mean SlimGate__Port?"),
        ("SlimGat__Port", "did you mean SlimGate__Port?"),
        ("SLIMGATE_ADMIN_TOKEN", "did you mean SlimGate__AdminToken?"),
        (
            "SlimGate__TrustedProxy__0",
            "did you mean SlimGate__TrustedProxies?",
        ),
        (
            "SlimGate__CorsAllowOrigin",
            "did you mean SlimFaas__CorsAllowOrigin?",
        ),
        (
            "McpMetaHeaderMappings__a",
            "did you mean McpMetaHeaderMapping__a?",
        ),
        ("SlimData__Frobnicate", "is not a setting and is ignored"),
        ("SLIMDATA_DIRECTORY", "use SlimData__Directory"),
        ("SlimFaas__Ports__0", "use SlimGate__Port"),
        ("SlimFaas__Local__NodeCount", "has no effect in this build"),
    ] {
        let warnings = from_environment(&[(name, "1")]).unwrap().warnings;
        assert!(
            matches!(&warnings[..], [it] if it.starts_with(name) && it.ends_with(ending)),
            "{warnings:?}"
        );
    }
}

#[test]
fn defaults_periods_and_other_programs_names_get_none() {
    let settings = from_environment(&[
        ("SLIMFAAS_PORT", "tcp://10.96.0.7:5000"),
        ("SLIMGATE_PORT", "tcp://10.96.0.8:5000"),
        ("SLIMGATE_PORT_5000_TCP_PORT", "5000"),
        ("SLIMGATE_SERVICE_HOST", "10.96.0.8"),
        ("SLIMGATE_TOKEN", "a"),
        ("SLIMGATE_URL", "http://127.0.0.1:30020"),
        ("PORT", "80"),
        ("ALLOWED_HOSTS", "*"),
        ("DOTNET_gcServer", "1"),
        ("SlimFaas__EnableFront", "True"),
        ("SlimFaas__JobsConfiguration", "{}"),
        ("SlimFaas__StatusStream__LiveEventSamplingRatio", "1.0"),
        ("Workers__QueuesDelayMilliseconds", "50"),
        ("SlimData__WarmupRounds", "5"),
        (
            "SlimData__Configuration",
            r#"{"warmupRounds":"20","coldStart":"true"}"#,
        ),
        ("Logging__LogLevel__DotNext.Net.Cluster", "Error"),
        ("ASPNETCORE_ENVIRONMENT", "Development"),
    ]);
    assert_eq!(settings.as_ref().unwrap().warnings, [""; 0]);
    assert!(settings.unwrap() == Settings::default());
}

#[test]
fn a_file_is_read_as_people_save_it() {
    let text = "\u{feff}// mine\r\n{\"SlimGate\": {/* here */ \"Port\": 80.0, \"AdminToken\": 1.10,},}\r\n";
    let settings = from_json(text).unwrap();
    assert_eq!(
        (settings.port, settings.admin_token.as_deref()),
        (80, Some("1.10"))
    );
    assert!(from_json("").unwrap() == Settings::default());
}

#[test]
fn a_broken_or_huge_file_is_refused_with_the_cause() {
    let nested = |depth| format!("{}1{}", "{\"a\":".repeat(depth), "}".repeat(depth));
    assert!(from_json(&nested(64)).is_ok());
    for (text, cause) in [
        ("{\n\"SlimGate\": }".into(), "line 2"),
        ("[]".into(), "expected a JSON object"),
        (nested(65), "limit of 64"),
        (nested(100_000), "depth"),
        (" ".repeat((1 << 20) + 1), "limit of 1 MiB"),
        (
            format!("{{\"a\": [{}]}}", "1,".repeat(10_001)),
            "limit of 10000 values",
        ),
        (
            format!("{{\"{}\": 1}}", "a".repeat(1025)),
            "limit of 1024 bytes",
        ),
    ] {
        let error = from_json(&text).err().expect(cause);
        assert!(
            error.contains("appsettings.json: ") && error.contains(cause),
            "{error}"
        );
    }
}
