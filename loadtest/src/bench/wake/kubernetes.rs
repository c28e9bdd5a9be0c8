//! Cold calls on a real cluster, beside `kubectl scale`, and what sleeping Deployments cost a node.
//!
//! The node runs on this machine, which must reach pods at their addresses.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ApiResource, DynamicObject, PostParams};
use kube::config::{Config, Kubeconfig};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::sleepers::idle_milliseconds_a_second;
use super::{is_asleep, milliseconds_since};
use crate::process::{self, Process, free_ports};
use crate::product::Build;
use crate::report::{Table, median, range, verdict};
use crate::{client, usage};

const TARGET_MILLISECONDS: f64 = 50.0;
const TARGET_MIB: f64 = 64.0;
const POD_PORT: u16 = 8080;
const PATIENCE: Duration = Duration::from_secs(120);
/// A function's name, the seconds before it listens, and its title.
const STARTS: [(&str, &str, &str); 2] = [
    ("instant", "0", "at once"),
    ("delayed", "2.3", "after 2.3 s"),
];

#[derive(clap::Args)]
#[group(id = "kubernetes")]
pub(super) struct Options {
    /// Measure on the Kubernetes cluster of this kubeconfig, in a new namespace, and not in local mode
    #[arg(long, value_name = "PATH")]
    pub(super) kubeconfig: Option<PathBuf>,
    /// An image with busybox, whose httpd is the function there
    #[arg(long, default_value = "busybox:1.37")]
    image: String,
    /// How many sleeping Deployments the node is then measured with
    #[arg(long, default_value_t = 1000)]
    sleepers: u16,
}

/// A namespace that is removed when this is dropped.
struct Space {
    name: String,
    kubeconfig: PathBuf,
    image: String,
    deployments: Api<DynamicObject>,
    pods: Api<DynamicObject>,
}

/// One round's times, in milliseconds.
struct Round {
    to_write: f64,
    to_answer: f64,
    whole: f64,
    by_kubectl: f64,
}

pub(super) async fn run(kubeconfig: &Path, options: &super::Options) -> Result<()> {
    process::require(&["kubectl"])?;
    let mut cold = Table::new(&[
        "Build",
        "Function listens",
        "Request to write ms",
        "Pod to answer ms",
        "Both ms",
        "Range",
        "Target",
        "Whole cold call ms",
        "kubectl scale and Ready ms",
    ]);
    let mut sleeping = Table::new(&["Build", "Peak MiB", "Target", "Idle CPU ms a second"]);
    let sleepers = options.cluster.sleepers;
    for build in options.builds.resolve()? {
        let (space, folder) = (
            Space::new(kubeconfig, &options.cluster.image)?,
            tempfile::tempdir()?,
        );
        let (mut node, port) = space.node(&build, folder.path()).await?;
        for (name, delay, title) in STARTS {
            space.create(name, delay, true).await?;
            space.create(&format!("plain-{name}"), delay, false).await?;
            let mut rounds = Vec::new();
            for _ in 0..options.rounds {
                node.until(async || is_asleep(port, name).await).await?;
                let round = timeout(PATIENCE, space.round(port, name)).await;
                rounds.push(round.context("no pod became ready: is the image there?")??);
            }
            let middle =
                |part: fn(&Round) -> f64| format!("{:.1}", median(rounds.iter().map(part)));
            let both = rounds.iter().map(|it| it.to_write + it.to_answer);
            let is_met = median(both.clone()) <= TARGET_MILLISECONDS;
            cold.row([
                build.name.clone(),
                title.into(),
                middle(|it| it.to_write),
                middle(|it| it.to_answer),
                middle(|it| it.to_write + it.to_answer),
                range(both),
                format!("{}: ≤ {TARGET_MILLISECONDS}", verdict(is_met)),
                middle(|it| it.whole),
                middle(|it| it.by_kubectl),
            ]);
        }
        drop(node);

        let create = async |index| space.create(&format!("sleeper-{index}"), "0", true).await;
        let created = stream::iter(0..sleepers).map(create).buffer_unordered(8);
        created.try_collect::<()>().await?;
        let settled = timeout(PATIENCE * 5, space.until_settled()).await;
        settled.context("the cluster's controllers are too slow")??;
        let (node, _) = space.node(&build, folder.path()).await?;
        let cpu = idle_milliseconds_a_second(node.id(), Duration::from_secs(options.idle_seconds))
            .await?;
        let peak = usage::peak_resident_mib(node.id())?;
        sleeping.row([
            build.name.clone(),
            format!("{peak:.1}"),
            format!("{}: ≤ {TARGET_MIB}", verdict(peak <= TARGET_MIB)),
            format!("{cpu:.3}"),
        ]);
    }
    println!("Medians of {} cold calls.\n\n{cold}", options.rounds);
    println!("With {sleepers} sleeping Deployments.\n\n{sleeping}");
    Ok(())
}

impl Space {
    fn new(kubeconfig: &Path, image: &str) -> Result<Self> {
        let name = format!("slimgate-loadtest-{:08x}", fastrand::u32(..));
        let client = Client::try_from(Config::try_from(Kubeconfig::read_from(kubeconfig)?)?)?;
        let api = |resource| Api::namespaced_with(client.clone(), &name, &resource);
        let space = Self {
            deployments: api(ApiResource::erase::<Deployment>(&())),
            pods: api(ApiResource::erase::<Pod>(&())),
            kubeconfig: kubeconfig.canonicalize()?,
            image: image.into(),
            name,
        };
        space.kubectl(&["create", "namespace", &space.name])?;
        Ok(space)
    }

    fn kubectl(&self, arguments: &[&str]) -> Result<()> {
        let mut command = Command::new("kubectl");
        command.arg("--kubeconfig").arg(&self.kubeconfig);
        command.args(["--namespace", &self.name, "--request-timeout=60s"]);
        let status = command.args(arguments).stdout(Stdio::null()).status()?;
        ensure!(status.success(), "kubectl {arguments:?} failed");
        Ok(())
    }

    async fn node(&self, build: &Build, folder: &Path) -> Result<(Process, u16)> {
        let port = free_ports(1)?;
        let mut command = build.node(folder, port, &json!({ "functions": {} }))?;
        command
            .env("UseKubeConfig", "true")
            .env("KUBECONFIG", &self.kubeconfig);
        let mut node = Process::spawn(command.env("SlimFaas__Namespace", &self.name))?;
        node.until(async || client::get(port, "/serving").await)
            .await?;
        Ok((node, port))
    }

    /// Its probe has the shortest period that Kubernetes allows.
    async fn create(&self, name: &str, delay: &str, is_function: bool) -> Result<()> {
        let script =
            format!("echo OK >/tmp/index.html; sleep {delay}; exec httpd -f -p {POD_PORT} -h /tmp");
        let container = json!({
            "name": "main",
            "image": self.image,
            "imagePullPolicy": "IfNotPresent",
            "command": ["sh", "-c", format!("mkdir -p /tmp; {script}")],
            "ports": [{ "containerPort": POD_PORT }],
            "readinessProbe": { "httpGet": { "port": POD_PORT }, "periodSeconds": 1 },
        });
        let annotations = json!({
            "SlimFaas/Function": is_function.to_string(),
            "SlimFaas/TimeoutSecondBeforeSetReplicasMin": "1",
        });
        let spec = json!({
            "replicas": 0,
            "selector": { "matchLabels": { "app": name } },
            "template": {
                "metadata": { "labels": { "app": name }, "annotations": annotations },
                "spec": { "containers": [container], "terminationGracePeriodSeconds": 1 },
            },
        });
        let object = DynamicObject::new(name, &ApiResource::erase::<Deployment>(&()));
        let object = object.data(json!({ "spec": spec }));
        self.deployments
            .create(&PostParams::default(), &object)
            .await?;
        Ok(())
    }

    /// The write and the address are timed as this program's own watches show them.
    async fn round(&self, port: u16, name: &str) -> Result<Round> {
        self.until_no_pods().await?;
        let own = watcher::Config::default().fields(&format!("metadata.name={name}"));
        let written = first(&self.deployments, own, |it| it["spec"]["replicas"] == 1);
        let listens = async {
            let (_, pod) = self
                .first_pod(name, |it| it["status"]["podIP"].is_string())
                .await?;
            let ip = pod["status"]["podIP"]
                .as_str()
                .unwrap_or_default()
                .parse()?;
            while TcpStream::connect(SocketAddr::new(ip, POD_PORT))
                .await
                .is_err()
            {
                sleep(Duration::from_millis(1)).await;
            }
            Ok(Instant::now())
        };
        let called = async {
            // Time for the watches to open.
            sleep(Duration::from_millis(500)).await;
            let began = Instant::now();
            client::get(port, &format!("/function/{name}/")).await?;
            Ok((began, Instant::now()))
        };
        let ((written, _), listens, (began, answered)) =
            tokio::try_join!(written, listens, called)?;
        self.until_no_pods().await?;

        let plain = format!("plain-{name}");
        let scale = |size| self.kubectl(&["scale", "deployment", &plain, "--replicas", size]);
        let is_ready = |pod: &Value| pod["status"]["containerStatuses"][0]["ready"] == true;
        let scaled = Instant::now();
        scale("1")?;
        self.first_pod(&plain, is_ready).await?;
        let by_kubectl = milliseconds_since(scaled);
        scale("0")?;
        let between = |from: Instant, to: Instant| (to - from).as_secs_f64() * 1e3;
        Ok(Round {
            to_write: between(began, written),
            to_answer: between(listens, answered),
            whole: between(began, answered),
            by_kubectl,
        })
    }

    async fn first_pod(&self, app: &str, is_it: fn(&Value) -> bool) -> Result<(Instant, Value)> {
        let own = watcher::Config::default().labels(&format!("app={app}"));
        first(&self.pods, own, is_it).await
    }

    /// A node is not idle while the controllers still write each new Deployment's status.
    async fn until_settled(&self) -> Result<()> {
        let is_settled = |it: &DynamicObject| {
            let mut conditions = it.data["status"]["conditions"]
                .as_array()
                .into_iter()
                .flatten();
            conditions.any(|it| it["reason"] == "NewReplicaSetAvailable")
        };
        while !(self.deployments.list(&Default::default()).await?.iter()).all(is_settled) {
            sleep(Duration::from_secs(5)).await;
        }
        Ok(())
    }

    async fn until_no_pods(&self) -> Result<()> {
        while !self.pods.list(&Default::default()).await?.items.is_empty() {
            sleep(Duration::from_millis(200)).await;
        }
        Ok(())
    }
}

/// When an object is first seen that `is_it`, and its spec and status then.
async fn first(
    api: &Api<DynamicObject>,
    among: watcher::Config,
    is_it: fn(&Value) -> bool,
) -> Result<(Instant, Value)> {
    let mut objects = watcher(api.clone(), among).applied_objects().boxed();
    loop {
        let object = objects.try_next().await?.context("the watch ended")?;
        if is_it(&object.data) {
            return Ok((Instant::now(), object.data));
        }
    }
}

impl Drop for Space {
    fn drop(&mut self) {
        let _ = self.kubectl(&["delete", "namespace", &self.name, "--wait=false"]);
    }
}
