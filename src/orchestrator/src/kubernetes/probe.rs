//! Runs a starting pod's own probes, far more often than the kubelet does.

use std::error::Error;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use http::header::{ACCEPT, CONNECTION, CONTENT_TYPE, HOST, TE, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Bytes;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::Value;
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::inventory::{condition, items, text};
use super::pod::{port, state_of};

type BoxError = Box<dyn Error + Send + Sync>;

/// The pause between tries is a hundredth of the time that the start has taken, within these.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// How often a pod that has passed is asked again, until the kubelet agrees.
const RECHECK: Duration = Duration::from_secs(1);
/// As much of an answer as the kubelet reads.
const MAX_BODY_BYTES: usize = 10 << 10;
/// gRPC's frame of a health answer whose status is `SERVING`.
const SERVING: &[u8] = &[0, 0, 0, 0, 2, 8, 1];

/// The probes of an unready pod that the gateway can run itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Plan {
    /// These have to pass once, and before the others are tried.
    startup: Vec<Probe>,
    readiness: Vec<Probe>,
    /// Of all its containers. What has passed before a restart says nothing after it.
    restarts: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Probe {
    port: u16,
    timeout: Duration,
    action: Action,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Action {
    Connect,
    Get(Uri, HeaderMap),
    /// For the service of this name.
    Grpc(String),
}

impl Plan {
    /// `None` while the pod lacks anything that only Kubernetes can tell.
    pub(super) fn of(spec: &Value, status: &Value) -> Option<Self> {
        let is_met = |kind: &str| condition(status, kind)["status"] == "True";
        let mut gates = items(&spec["readinessGates"]).iter();
        if !is_met("Initialized")
            || !gates.all(|it| it["conditionType"].as_str().is_some_and(is_met))
        {
            return None;
        }
        let sidecars =
            (items(&spec["initContainers"]).iter()).filter(|it| it["restartPolicy"] == "Always");
        let (mut startup, mut readiness, mut restarts) = (Vec::new(), Vec::new(), 0);
        for container in sidecars.chain(items(&spec["containers"])) {
            let state = state_of(status, container);
            restarts += state["restartCount"].as_u64().unwrap_or(0);
            if state["ready"] == true {
                continue;
            }
            if !state["state"]["running"].is_object() {
                return None;
            }
            if state["started"] != true && container["startupProbe"].is_object() {
                startup.push(Probe::of(&container["startupProbe"], container)?);
            }
            if container["readinessProbe"].is_object() {
                readiness.push(Probe::of(&container["readinessProbe"], container)?);
            }
        }
        // With nothing to try, it is unready for another reason, such as a node that is lost.
        (startup.len() + readiness.len() > 0).then_some(Self {
            startup,
            readiness,
            restarts,
        })
    }
}

impl Probe {
    fn of(probe: &Value, container: &Value) -> Option<Self> {
        // Several passes in a row ask for time to go by, which only the kubelet's period gives.
        if probe["successThreshold"].as_u64() > Some(1) {
            return None;
        }
        let (target, action) = match (&probe["httpGet"], &probe["tcpSocket"], &probe["grpc"]) {
            (get @ Value::Object(_), ..) if get["scheme"] != "HTTPS" => (get, Action::get(get)?),
            (_, tcp @ Value::Object(_), _) => (tcp, Action::Connect),
            (.., grpc @ Value::Object(_)) => (
                grpc,
                Action::Grpc(text(&grpc["service"]).unwrap_or_default()),
            ),
            _ => return None,
        };
        // The gateway is never sent to any host but the pod.
        if text(&target["host"]).is_some() {
            return None;
        }
        let named = (items(&container["ports"]).iter()).find(|it| it["name"] == target["port"]);
        Some(Self {
            port: port(named.map_or(&target["port"], |it| &it["containerPort"]))?,
            timeout: Duration::from_secs(probe["timeoutSeconds"].as_u64().unwrap_or(1)),
            action,
        })
    }

    async fn passes(&self, ip: IpAddr) -> bool {
        let asked = timeout(self.timeout, self.ask((ip, self.port).into())).await;
        matches!(asked, Ok(Ok(true)))
    }

    async fn ask(&self, address: SocketAddr) -> Result<bool, BoxError> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let io = TokioIo::new(stream);
        match &self.action {
            Action::Connect => Ok(true),
            Action::Get(path, headers) => {
                let (mut sender, connection) = http1::handshake(io).await?;
                let mut request = Request::get(path)
                    .header(HOST, address.to_string())
                    .header(ACCEPT, "*/*")
                    .header(CONNECTION, "close")
                    // Servers know a probe by this prefix, and keep it out of their logs.
                    .header(USER_AGENT, "kube-probe/slimgate")
                    .body(Full::<Bytes>::default())?;
                request.headers_mut().extend(headers.clone());
                tokio::spawn(timeout(self.timeout, connection));
                let (head, body) = sender.send_request(request).await?.into_parts();
                // Read, so that the server does not log a broken pipe.
                tokio::spawn(Limited::new(body, MAX_BODY_BYTES).collect());
                // The kubelet would follow a redirect, so what one means is left to it.
                Ok(head.status.is_success())
            }
            Action::Grpc(service) => {
                let (mut sender, connection) = http2::handshake(TokioExecutor::new(), io).await?;
                tokio::spawn(timeout(self.timeout, connection));
                // A name that needs a longer length than one byte is left to the kubelet.
                let length = i8::try_from(service.len())? as u8;
                let message = [&[0, 0, 0, 0, length + 2, 10, length], service.as_bytes()].concat();
                let request =
                    Request::post(format!("http://{address}/grpc.health.v1.Health/Check"))
                        .header(CONTENT_TYPE, "application/grpc")
                        .header(TE, "trailers")
                        .body(Full::<Bytes>::from(message))?;
                let body = sender.send_request(request).await?.into_body();
                Ok(Limited::new(body, MAX_BODY_BYTES)
                    .collect()
                    .await?
                    .to_bytes()
                    == SERVING)
            }
        }
    }
}

impl Action {
    fn get(get: &Value) -> Option<Self> {
        let path = get["path"].as_str().unwrap_or_default();
        let path = format!("/{}", path.strip_prefix('/').unwrap_or(path));
        let header = |it: &Value| -> Option<(HeaderName, HeaderValue)> {
            Some((
                it["name"].as_str()?.parse().ok()?,
                it["value"].as_str()?.parse().ok()?,
            ))
        };
        let headers: Option<_> = items(&get["httpHeaders"]).iter().map(header).collect();
        Some(Self::Get(path.parse().ok()?, headers?))
    }
}

/// Probes one pod until it is dropped.
pub(super) struct Prober {
    plan: Plan,
    has_passed: Arc<AtomicBool>,
    _task: AbortOnDropHandle<()>,
}

impl Prober {
    /// `news` is told each time that the verdict changes.
    pub(super) fn start(
        plan: &Plan,
        ip: IpAddr,
        earlier: Option<Self>,
        news: &Arc<Notify>,
    ) -> Self {
        let earlier = earlier.filter(|it| it.plan.restarts == plan.restarts);
        // The kubelet takes over one probe after another, which is no reason to unroute the pod.
        let has_passed = match earlier {
            Some(earlier) if earlier.plan == *plan => return earlier,
            earlier => earlier.is_some_and(|it| it.has_passed()),
        };
        let has_passed = Arc::new(AtomicBool::new(has_passed));
        let task = tokio::spawn(run(plan.clone(), ip, has_passed.clone(), news.clone()));
        Self {
            plan: plan.clone(),
            has_passed,
            _task: AbortOnDropHandle::new(task),
        }
    }

    pub(super) fn has_passed(&self) -> bool {
        self.has_passed.load(SeqCst)
    }
}

async fn run(plan: Plan, ip: IpAddr, has_passed: Arc<AtomicBool>, news: Arc<Notify>) {
    let since = Instant::now();
    let pause = || (since.elapsed() / 100).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
    for probe in &plan.startup {
        while !probe.passes(ip).await {
            sleep(pause()).await;
        }
    }
    let mut has_ever_passed = false;
    loop {
        let mut passes = true;
        for probe in &plan.readiness {
            passes = passes && probe.passes(ip).await;
        }
        if has_passed.swap(passes, SeqCst) != passes {
            news.notify_one();
        }
        has_ever_passed |= passes;
        sleep(if has_ever_passed { RECHECK } else { pause() }).await;
    }
}
