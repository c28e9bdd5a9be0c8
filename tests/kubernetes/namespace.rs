//! A namespace that lasts as long as its test, and the ways to look into it and change it.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::time::{sleep, timeout};

use super::image;
use crate::support::{Client, Finished};

/// Only a failing test meets it. Pods start slowly on a busy machine.
const PATIENCE: Duration = Duration::from_secs(150);

/// Asks ten times a second until there is a value.
pub(super) async fn until<T>(what: &str, mut look: impl AsyncFnMut() -> Option<T>) -> T {
    let found = timeout(PATIENCE, async {
        loop {
            if let Some(value) = look().await {
                return value;
            }
            sleep(Duration::from_millis(100)).await;
        }
    });
    (found.await).unwrap_or_else(|_| panic!("gave up waiting: {what}"))
}

pub(super) fn kubeconfig() -> PathBuf {
    let path = env::var_os("SLIMGATE_TEST_KUBECONFIG");
    path.expect("SLIMGATE_TEST_KUBECONFIG is set").into()
}

/// Dropping it removes it, after showing its pods and their logs if the test is failing.
pub(super) struct Namespace {
    pub(super) name: String,
    api: kube::Client,
}

impl Namespace {
    pub(super) async fn new() -> Self {
        let file = Kubeconfig::read_from(kubeconfig()).unwrap();
        let options = KubeConfigOptions::default();
        let config = kube::Config::from_custom_kubeconfig(file, &options).await;
        image();
        let space = Self {
            name: format!("slimgate-test-{:08x}", fastrand::u32(..)),
            api: config.unwrap().try_into().unwrap(),
        };
        space.kubectl(&["create", "namespace", &space.name]).await;
        let account = async || space.get("serviceaccounts/default").await;
        until("the default service account", account).await;
        space
    }

    /// `kubectl` or `helm`, aimed at this namespace.
    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.arg("--kubeconfig").arg(kubeconfig());
        command.args(["--namespace", &self.name]);
        command
    }

    /// Runs `kubectl` or `helm`, which may fail.
    pub(super) async fn try_run(&self, program: &str, arguments: &[&str], input: &str) -> Finished {
        let mut command = tokio::process::Command::from(self.command(program));
        command.args(arguments).kill_on_drop(true);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        // It may end without reading, and then says why.
        let _ = child
            .stdin
            .take()
            .unwrap()
            .write_all(input.as_bytes())
            .await;
        let ended = timeout(PATIENCE, child.wait_with_output()).await;
        let ended = ended
            .unwrap_or_else(|_| panic!("{program} {arguments:?} hangs"))
            .unwrap();
        Finished {
            code: ended.status.code(),
            stdout: String::from_utf8_lossy(&ended.stdout).into(),
            stderr: String::from_utf8_lossy(&ended.stderr).into(),
        }
    }

    /// The same where it must succeed. Gives what it printed.
    pub(super) async fn run(&self, program: &str, arguments: &[&str], input: &str) -> String {
        let ended = self.try_run(program, arguments, input).await;
        assert_eq!(ended.code, Some(0), "{program} {arguments:?}: {ended:?}");
        ended.stdout
    }

    pub(super) async fn kubectl(&self, arguments: &[&str]) -> String {
        self.run("kubectl", arguments, "").await
    }

    /// Creates or changes one object, or an array of them.
    pub(super) async fn apply(&self, objects: &Value) {
        let text = match objects {
            Value::Array(items) => {
                json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string()
            }
            object => object.to_string(),
        };
        self.run("kubectl", &["apply", "--validate=false", "-f", "-"], &text)
            .await;
    }

    /// Applies a strategic merge patch to an object such as `deployment/echo`.
    pub(super) async fn patch(&self, object: &str, patch: Value) {
        self.kubectl(&["patch", object, "--patch", &patch.to_string()])
            .await;
    }

    /// Runs a shell script in a pod, and gives what it printed.
    pub(super) async fn exec(&self, pod: &str, script: &str) -> String {
        self.kubectl(&["exec", pod, "--", "sh", "-ec", script])
            .await
    }

    /// Reads a path such as `deployments/echo` or `pods?labelSelector=app=echo`.
    pub(super) async fn get(&self, path: &str) -> Option<Value> {
        let group = match path.split(['/', '?']).next() {
            Some("deployments" | "statefulsets") => "apis/apps",
            Some("jobs") => "apis/batch",
            _ => "api",
        };
        let request = http::Request::get(format!("/{group}/v1/namespaces/{}/{path}", self.name));
        match self.api.request(request.body(Vec::new()).unwrap()).await {
            Ok(object) => Some(object),
            Err(kube::Error::Api(status)) if status.code == 404 => None,
            Err(error) => panic!("cannot read {path}: {error}"),
        }
    }

    /// The pods that a label selector matches, by name.
    pub(super) async fn pods(&self, selector: &str) -> Vec<Value> {
        let list = self.get(&format!("pods?labelSelector={selector}")).await;
        list.unwrap()["items"]
            .as_array()
            .cloned()
            .unwrap_or_default()
    }

    /// Deletes pods, by names or by a selector, and waits until they are gone. `kubectl` can wait
    /// for ever for one that its StatefulSet has replaced already.
    pub(super) async fn delete_pods(&self, which: &[&str]) {
        let uids = ["get", "pods", "--output=custom-columns=:metadata.uid"];
        let old = self.kubectl(&[&uids, which].concat()).await;
        self.kubectl(&[&["delete", "pods", "--wait=false"], which].concat())
            .await;
        until(&format!("{which:?} are gone"), async || {
            let is_old = |pod: &Value| old.lines().any(|uid| pod["metadata"]["uid"] == uid.trim());
            (!self.pods("").await.iter().any(is_old)).then_some(())
        })
        .await;
    }

    /// Waits until a pod is Ready and not being deleted, and gives a client of its port 5000.
    pub(super) async fn ready_pod(&self, name: &str) -> Client {
        until(&format!("{name} is ready"), async || {
            let pod = self.get(&format!("pods/{name}")).await?;
            let conditions = pod["status"]["conditions"].as_array()?;
            let ready = conditions.iter().find(|it| it["type"] == "Ready")?;
            let is_ready =
                ready["status"] == "True" && pod["metadata"]["deletionTimestamp"].is_null();
            client_at(&pod["status"]["podIP"]).filter(|_| is_ready)
        })
        .await
    }

    /// Waits until `statefulsets/NAME` or `deployments/NAME` has only ready pods of its template.
    pub(super) async fn rolled_out(&self, path: &str) {
        until(&format!("{path} has rolled out"), async || {
            let object = self.get(path).await?;
            let (status, wanted) = (&object["status"], object["spec"]["replicas"].as_u64()?);
            let counts = ["replicas", "readyReplicas", "updatedReplicas"];
            let is_done = status["observedGeneration"] == object["metadata"]["generation"]
                && counts
                    .iter()
                    .all(|it| status[it].as_u64().unwrap_or(0) == wanted);
            is_done.then_some(())
        })
        .await;
    }

    fn show(&self, arguments: &[&str]) -> String {
        let shown = self.command("kubectl").args(arguments).output();
        shown.map_or_else(
            |error| error.to_string(),
            |it| String::from_utf8_lossy(&it.stdout).into(),
        )
    }
}

/// A client of port 5000 at an address that the API server gave.
pub(super) fn client_at(address: &Value) -> Option<Client> {
    let address: IpAddr = address.as_str()?.parse().ok()?;
    Some(Client::new(SocketAddr::new(address, 5000)))
}

impl Drop for Namespace {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("{}", self.show(&["get", "pods,events", "--output=wide"]));
            for pod in self
                .show(&["get", "pods", "--output=name"])
                .lines()
                .take(12)
            {
                eprintln!(
                    "---- {pod} ----\n{}",
                    self.show(&["logs", pod, "--tail=60"])
                );
            }
        }
        let own = format!("--selector=slimgate-test={}", self.name);
        self.show(&["delete", "namespace", &self.name, "--wait=false"]);
        self.show(&["delete", "persistentvolumes", &own, "--wait=false"]);
    }
}
