//! The access log, `OpenTelemetry__*`, and the `OTEL_*` variables that refine it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use percent_encoding::percent_decode_str;

use super::reader::Reader;
use super::value::{self, boolean, decimal, one_of, whole};

const EXCLUDED: &str = "/health,/metrics,/ready,/SlimData,/status-functions,/cluster-consensus,\
                        /wake-function,/serving";

/// What a node tells of itself, beside its log and `/metrics`.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Telemetry {
    /// `SlimGate__AccessLog`.
    pub(crate) access_log: bool,
    /// The attributes that the operator gives the node.
    pub(crate) resource: BTreeMap<String, String>,
    /// Prefixes of the paths that are not traced.
    pub(crate) excluded_paths: Vec<String>,
    pub(crate) sampler: Sampler,
    pub(crate) traces: Signal,
    pub(crate) metrics: Signal,
    pub(crate) logs: Signal,
}

/// Which traces are recorded.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Sampler {
    /// Whether a caller's choice stands.
    pub(crate) follows_parent: bool,
    /// The share of the others.
    pub(crate) ratio: f64,
}

/// Where traces, metrics or logs go. The default is nowhere.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Signal {
    pub(crate) collector: Option<Collector>,
    /// Whether it goes to standard output too.
    pub(crate) is_printed: bool,
    pub(crate) pace: Pace,
}

/// How items wait to be sent. Metrics, which are read when they are due, use only the delay.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Pace {
    /// The longest that an item waits for a batch to fill.
    pub(crate) delay: Duration,
    pub(crate) batch: usize,
    pub(crate) capacity: usize,
}

/// An OTLP receiver.
#[derive(Clone, PartialEq)]
pub(crate) struct Collector {
    /// With the path of the signal.
    pub(crate) url: Uri,
    pub(crate) is_grpc: bool,
    pub(crate) headers: HeaderMap,
    pub(crate) timeout: Duration,
    /// Takes the place of the system's authorities.
    pub(crate) authority: Option<PathBuf>,
    /// The node's own certificate and key.
    pub(crate) identity: Option<(PathBuf, PathBuf)>,
}

/// A signal's word in the variables, and its paths in HTTP and in gRPC.
type Kind = (&'static str, &'static str, &'static str);

#[rustfmt::skip]
const KINDS: [Kind; 3] = [
    ("TRACES", "/v1/traces", "/opentelemetry.proto.collector.trace.v1.TraceService/Export"),
    ("METRICS", "/v1/metrics", "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export"),
    ("LOGS", "/v1/logs", "/opentelemetry.proto.collector.logs.v1.LogsService/Export"),
];

pub(super) fn read(r: &mut Reader) -> Telemetry {
    let mut it = Telemetry::default();
    r.set("SlimGate__AccessLog", &mut it.access_log, boolean);
    let endpoint = r.get("OpenTelemetry__Endpoint", endpoint);
    let service = r.get("OpenTelemetry__ServiceName", text);
    let is_printed = r.get("OpenTelemetry__EnableConsoleExporter", boolean) == Some(true);
    let mut excluded = EXCLUDED.split(',').map(String::from).collect();
    r.list("OpenTelemetry__ExcludedUrls", &mut excluded, value::path);
    // While export is off, `OTEL_*` is meant for other programs, and nothing in it is a mistake.
    if r.get("OpenTelemetry__Enable", boolean) != Some(true)
        || r.get("OTEL_SDK_DISABLED", boolean) == Some(true)
    {
        return it;
    }
    it.excluded_paths = excluded;
    it.resource = r.get("OTEL_RESOURCE_ATTRIBUTES", pairs).unwrap_or_default();
    let service = service.or(r.get("OTEL_SERVICE_NAME", text));
    (it.resource).extend(service.map(|name| ("service.name".into(), name)));
    it.sampler = sampler(r);

    let mut shared = Options::read(r, "OTEL_EXPORTER_OTLP");
    shared.endpoint = endpoint.or(shared.endpoint);
    [it.traces, it.metrics, it.logs] = KINDS.map(|kind| signal(r, kind, &shared, is_printed));
    it.traces.pace = pace(r, "OTEL_BSP", Duration::from_secs(5));
    it.logs.pace = pace(r, "OTEL_BLRP", Duration::from_secs(1));
    let interval = r.get("OTEL_METRIC_EXPORT_INTERVAL", period);
    it.metrics.pace.delay = interval.unwrap_or(Duration::from_secs(60));
    let temporality = "OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE";
    warn_unless(r, temporality, "cumulative");
    it
}

fn sampler(r: &mut Reader) -> Sampler {
    let kinds = one_of(&[
        ("always_on", (false, Some(1.0))),
        ("always_off", (false, Some(0.0))),
        ("traceidratio", (false, None)),
        ("parentbased_always_on", (true, Some(1.0))),
        ("parentbased_always_off", (true, Some(0.0))),
        ("parentbased_traceidratio", (true, None)),
    ]);
    let kind = r.get("OTEL_TRACES_SAMPLER", kinds);
    let (follows_parent, ratio) = kind.unwrap_or((true, Some(1.0)));
    let ratio = ratio.or_else(|| r.get("OTEL_TRACES_SAMPLER_ARG", decimal(0.0..=1.0)));
    Sampler {
        follows_parent,
        ratio: ratio.unwrap_or(1.0),
    }
}

fn pace(r: &mut Reader, prefix: &str, delay: Duration) -> Pace {
    let mut size = |suffix| r.get(name(prefix, suffix), whole(1..=1_000_000));
    let capacity = size("MAX_QUEUE_SIZE").unwrap_or(8192);
    Pace {
        batch: size("MAX_EXPORT_BATCH_SIZE").unwrap_or(512).min(capacity),
        capacity,
        delay: (r.get(name(prefix, "SCHEDULE_DELAY"), value::milliseconds)).unwrap_or(delay),
    }
}

/// The `OTEL_EXPORTER_OTLP_*` variables, of all signals or of one.
struct Options {
    endpoint: Option<Uri>,
    is_insecure: Option<bool>,
    is_grpc: Option<bool>,
    headers: Option<HeaderMap>,
    timeout: Option<Duration>,
    authority: Option<PathBuf>,
    identity: Option<(PathBuf, PathBuf)>,
}

impl Options {
    fn read(r: &mut Reader, prefix: &str) -> Self {
        let name = |suffix| name(prefix, suffix);
        let path = |text: &str| Ok(PathBuf::from(text));
        let protocols = one_of(&[("grpc", true), ("http/protobuf", false)]);
        let halves = [name("CLIENT_CERTIFICATE"), name("CLIENT_KEY")];
        let [certificate, key] = halves.map(|name| r.get(name, path));
        if certificate.is_some() != key.is_some() {
            r.refuse(&halves, &format!("both {}", halves.join(" and ")));
        }
        warn_unless(r, name("COMPRESSION"), "none");
        Self {
            endpoint: r.get(name("ENDPOINT"), endpoint),
            is_insecure: r.get(name("INSECURE"), boolean),
            is_grpc: r.get(name("PROTOCOL"), protocols),
            headers: r.get(name("HEADERS"), headers),
            timeout: r.get(name("TIMEOUT"), period),
            authority: r.get(name("CERTIFICATE"), path),
            identity: certificate.zip(key),
        }
    }
}

fn signal(r: &mut Reader, kind: Kind, shared: &Options, is_printed: bool) -> Signal {
    let known = ["otlp", "console", "none"].map(|word| (word, word));
    let mut exporters = Vec::new();
    let list = name(&format!("OTEL_{}", kind.0), "EXPORTER");
    r.list(list, &mut exporters, one_of(&known));
    let own = Options::read(r, &format!("OTEL_EXPORTER_OTLP_{}", kind.0));
    let is_sent = exporters.is_empty() || exporters.contains(&"otlp");
    Signal {
        collector: is_sent.then(|| collector(kind, own, shared)),
        is_printed: exporters.contains(&"console") || (is_printed && is_sent),
        pace: Pace::default(),
    }
}

fn collector((_, http_path, grpc_path): Kind, own: Options, shared: &Options) -> Collector {
    let is_grpc = own.is_grpc.or(shared.is_grpc).unwrap_or(true);
    let usual = Uri::from_static(match is_grpc {
        true => "http://localhost:4317",
        false => "http://localhost:4318",
    });
    let given = own.endpoint.as_ref().or(shared.endpoint.as_ref());
    let base = given.unwrap_or(&usual);
    let path = match (is_grpc, &own.endpoint) {
        (true, _) => grpc_path.to_owned(),
        (false, Some(whole)) => whole.path().to_owned(),
        (false, None) => [base.path().trim_end_matches('/'), http_path].concat(),
    };
    let query = base.query().filter(|_| !is_grpc);
    let query = query.map(|query| format!("?{query}")).unwrap_or_default();
    let scheme = base.scheme_str();
    let scheme = scheme.unwrap_or(match own.is_insecure.or(shared.is_insecure) {
        Some(true) => "http",
        _ => "https",
    });
    let host = base.authority().map_or("", |it| it.as_str());
    let url = format!("{scheme}://{host}{path}{query}").parse();
    Collector {
        url: url.expect("its parts are those of a URL of bounded length"),
        is_grpc,
        headers: own.headers.or(shared.headers.clone()).unwrap_or_default(),
        timeout: (own.timeout.or(shared.timeout)).unwrap_or(Duration::from_secs(10)),
        authority: own.authority.or(shared.authority.clone()),
        identity: own.identity.or(shared.identity.clone()),
    }
}

/// The reader keeps names for good, and these few are made once in a process.
fn name(prefix: &str, suffix: &str) -> &'static str {
    format!("{prefix}_{suffix}").leak()
}

fn warn_unless(r: &mut Reader, name: &'static str, honoured: &str) {
    if (r.get(name, text)).is_some_and(|given| !given.eq_ignore_ascii_case(honoured)) {
        r.warn_of_no_effect(name);
    }
}

fn text(text: &str) -> Result<String, String> {
    Ok(text.into())
}

fn period(text: &str) -> Result<Duration, String> {
    let number = whole(1..=86_400_000)(text).map_err(|it| format!("{it}, in milliseconds"));
    number.map(Duration::from_millis)
}

/// A URL, or a host and port alone as gRPC has it.
fn endpoint(text: &str) -> Result<Uri, String> {
    let is_fit = |url: &Uri| {
        let has_port = url.port_u16().is_some();
        let is_host = |it: &http::uri::Authority| {
            !it.host().is_empty() && !it.as_str().contains('@') && (has_port || *it == *it.host())
        };
        url.authority().is_some_and(is_host)
            && (url.scheme_str()).map_or(has_port, |it| matches!(it, "http" | "https"))
    };
    let url = text.parse().ok().filter(|_| text.len() <= 4096);
    url.filter(is_fit).ok_or_else(|| {
        "an http or https URL with no password, such as http://collector:4317".into()
    })
}

fn pairs(text: &str) -> Result<BTreeMap<String, String>, String> {
    let decode = |text: &str| Some(percent_decode_str(text.trim()).decode_utf8().ok()?.into());
    let pair = |item: &str| {
        let (key, value) = item.split_once('=').filter(|it| !it.0.trim().is_empty())?;
        decode(key).zip(decode(value))
    };
    let items = text.split(',').filter(|item| !item.trim().is_empty());
    let pairs: Option<_> = items.map(pair).collect();
    pairs.ok_or_else(|| "key=value pairs between commas, with %2C for a comma in a value".into())
}

fn headers(text: &str) -> Result<HeaderMap, String> {
    let header = |(name, value): (String, String)| {
        let name = HeaderName::try_from(name).ok()?;
        let mut value = HeaderValue::try_from(value).ok()?;
        value.set_sensitive(true);
        Some((name, value))
    };
    let headers: Option<_> = pairs(text)?.into_iter().map(header).collect();
    headers.ok_or_else(|| "names and values that fit in HTTP headers".into())
}

#[cfg(test)]
mod tests {
    use super::super::source::Sources;
    use super::*;

    fn load(variables: &[(&str, &str)]) -> Result<Telemetry, String> {
        let all = [("OpenTelemetry__Enable", "true")].iter().chain(variables);
        let all = all.map(|&(name, value)| (name.into(), value.into()));
        let mut reader = Reader::new(Sources::gather(&[], &BTreeMap::new(), &all.collect()));
        let telemetry = read(&mut reader);
        reader.finish().map_err(|error| error.to_string())?;
        Ok(telemetry)
    }

    #[test]
    fn the_most_particular_endpoint_wins() {
        let http = ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf");
        let usual = ("OTEL_EXPORTER_OTLP_ENDPOINT", "https://a/otlp/");
        let ours = ("OpenTelemetry__Endpoint", "b:1");
        let own = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "http://c/x?y");
        let plain = ("OTEL_EXPORTER_OTLP_INSECURE", "true");
        let grpc = KINDS[0].2;
        for (variables, url) in [
            (&[][..], &*format!("http://localhost:4317{grpc}")),
            (&[own], &format!("http://c{grpc}")),
            (&[ours, plain], &format!("http://b:1{grpc}")),
            (&[http], "http://localhost:4318/v1/traces"),
            (&[http, usual], "https://a/otlp/v1/traces"),
            (&[http, usual, ours], "https://b:1/v1/traces"),
            (&[http, usual, ours, own], "http://c/x?y"),
        ] {
            let collector = load(variables).unwrap().traces.collector.unwrap();
            assert_eq!(collector.url.to_string(), url);
        }
    }

    #[test]
    fn a_bad_variable_is_named_without_its_secret_and_only_while_export_is_on() {
        for bad in [
            ("OTEL_EXPORTER_OTLP_HEADERS", "Bearer hunter2"),
            ("OTEL_EXPORTER_OTLP_LOGS_HEADERS", "a b=hunter2"),
            ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://me:hunter2@a:1"),
            ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://a:99999"),
            ("OTEL_EXPORTER_OTLP_ENDPOINT", "collector"),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
            ("OTEL_EXPORTER_OTLP_CLIENT_KEY", "key.pem"),
            ("OTEL_METRIC_EXPORT_INTERVAL", "0"),
            ("OTEL_TRACES_SAMPLER", "xray"),
        ] {
            let error = load(&[bad]).err().unwrap();
            assert!(
                error.contains(bad.0) && !error.contains("hunter2"),
                "{error}"
            );
            for off in [
                ("OpenTelemetry__Enable", "false"),
                ("OTEL_SDK_DISABLED", "true"),
            ] {
                assert!(load(&[bad, off]).unwrap() == Telemetry::default());
            }
        }
    }
}
