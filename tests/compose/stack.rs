//! A Compose project that lasts as long as its test.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Once;
use std::{env, fs, thread};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::contract::Subject;
use crate::support::image::{ENVIRONMENT, fill, output};
use crate::support::{Client, Ports, TOKEN, eventually, run};

/// It runs `slimgate serve` as user 1000, and has the commands `function` and `sh`.
pub(super) const IMAGE: &str = "localhost/slimgate-test:compose";
/// The same, with the command `job` as its entrypoint.
pub(super) const JOB: &str = "localhost/slimgate-test:job";
/// Only busybox, as root.
pub(super) const BUSYBOX: &str = "localhost/slimgate-test:busybox";
/// The same, with a shell as its entrypoint and a script that prints `given $0` as its command.
pub(super) const SCRIPT: &str = "localhost/slimgate-test:script";

pub(super) fn socket() -> String {
    env::var("SLIMGATE_TEST_ENGINE").expect("SLIMGATE_TEST_ENGINE is set")
}

/// A command that can reach only the engine under test.
fn aimed(program: &str) -> Command {
    let (mut command, host) = (Command::new(program), format!("unix://{}", socket()));
    command
        .env("DOCKER_HOST", &host)
        .env("CONTAINER_HOST", host);
    command.env_remove("DOCKER_CONTEXT");
    command.env_remove("CONTAINER_CONNECTION");
    command
}

fn load_images() {
    let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (root, archive) = (folder.path().join("root"), folder.path().join("root.tar"));
    fs::create_dir(&root).unwrap();
    fill(&root);
    let mut changes = ENVIRONMENT.map(|it| format!("ENV {it}")).to_vec();
    changes.extend(["USER 1000", "WORKDIR /app"].map(String::from));
    let with = |rest: &[&str]| {
        changes
            .iter()
            .cloned()
            .chain(rest.iter().map(|&it| it.into()))
            .collect()
    };
    let gateway = with(&[r#"ENTRYPOINT ["slimgate"]"#, r#"CMD ["serve"]"#]);
    let job = with(&[r#"ENTRYPOINT ["job"]"#]);
    let script = [r#"ENTRYPOINT ["sh", "-c"]"#, r#"CMD ["echo given $0"]"#];
    for (name, files, changes) in [
        (IMAGE, ".", gateway),
        (JOB, ".", job),
        (BUSYBOX, "bin", Vec::new()),
        (SCRIPT, "bin", script.map(String::from).to_vec()),
    ] {
        let mut tar = Command::new("tar");
        output(tar.current_dir(&root).arg("-cf").arg(&archive).arg(files));
        let mut import = aimed("podman");
        import.arg("import");
        import.args(changes.iter().map(|it| format!("--change={it}")));
        output(import.arg(&archive).arg(name));
    }
}

/// Dropping it removes all that it made, after showing the logs if the test is failing.
pub(super) struct Stack {
    /// The project's name, and its namespace.
    pub(super) name: String,
    pub(super) port: u16,
    tool: &'static str,
    file: PathBuf,
    _ports: Ports,
    folder: TempDir,
}

impl Stack {
    pub(super) fn new(tool: &'static str) -> Self {
        static IMAGES: Once = Once::new();
        IMAGES.call_once(load_images);
        let (ports, folder) = (Ports::reserve(), TempDir::new().unwrap());
        Self {
            name: format!("slimgate{:08x}", fastrand::u32(..)),
            port: ports.first,
            tool,
            file: concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/compose.yaml").into(),
            _ports: ports,
            folder,
        }
    }

    /// Uses this in place of the file in `deploy`.
    pub(super) fn write(&mut self, project: &Value) {
        self.file = self.path("compose.yaml");
        fs::write(&self.file, project.to_string()).unwrap();
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A gateway's service, with the tests' admin token.
    pub(super) fn gateway(&self) -> Value {
        json!({
            "image": IMAGE,
            "user": "0:0",
            "ports": [format!("127.0.0.1:{}:5000", self.port)],
            "volumes": [format!("{}:/var/run/docker.sock", socket())],
            "environment": {
                "SlimFaas__Orchestrator": "Docker",
                "SlimFaas__Namespace": self.name,
                "SlimGate__AdminToken": TOKEN,
                "SlimData__Directory": "/database",
            },
        })
    }

    /// A service that runs the test function, with these labels too.
    pub(super) fn function(&self, name: &str, mut labels: Value) -> Value {
        labels["app"] = name.into();
        labels["SlimFaas/Function"] = "true".into();
        labels["SlimFaas/Namespace"] = self.name.as_str().into();
        json!({ "image": IMAGE, "entrypoint": ["function"], "expose": ["5000"], "labels": labels })
    }

    pub(super) async fn compose(&self, arguments: &[&str]) -> String {
        let mut command = aimed(self.tool);
        command.args(["-p", &self.name, "-f"]).arg(&self.file);
        command.args(arguments).envs([
            ("SLIMGATE_IMAGE", IMAGE),
            ("SAMPLE_IMAGE", BUSYBOX),
            ("NAMESPACE", &self.name),
            ("ENGINE_SOCKET", &socket()),
            ("PUBLISH", &format!("127.0.0.1:{}", self.port)),
        ]);
        succeed(&mut command).await
    }

    pub(super) async fn podman(&self, arguments: &[&str]) -> String {
        succeed(aimed("podman").args(arguments)).await
    }

    /// Brings it up, and gives the gateway at its published port.
    pub(super) async fn up(&self) -> Subject<'static> {
        self.compose(&["up", "-d"]).await;
        self.serving().await
    }

    pub(super) async fn serving(&self) -> Subject<'static> {
        let gateway = Client::new((Ipv4Addr::LOCALHOST, self.port).into());
        eventually("the gateway serves", async || {
            let reply = gateway.get("/serving").try_send().await;
            reply.is_ok_and(|it| it.status == 200)
        })
        .await;
        let token = TOKEN;
        Subject { gateway, token }
    }

    /// The names of a service's containers, oldest first. `--all` adds those that are stopped.
    pub(super) async fn containers(&self, service: &str, options: &[&str]) -> Vec<String> {
        let service = format!("--filter=label=com.docker.compose.service={service}");
        let list = [
            "ps",
            "--format={{.Names}}",
            "--sort=created",
            &self.own(),
            &service,
        ];
        let names = self.podman(&[&list[..], options].concat()).await;
        names.lines().map(String::from).collect()
    }

    /// Waits until a service has this many running containers, and this many in all.
    pub(super) async fn until_containers(&self, service: &str, counts: (usize, usize)) {
        let what = format!("{service} has (running, all) {counts:?}");
        eventually(&what, async || {
            self.containers(service, &[]).await.len() == counts.0
                && self.containers(service, &["--all"]).await.len() == counts.1
        })
        .await;
    }

    pub(super) async fn inspect(&self, container: &str) -> Value {
        let found = self.podman(&["container", "inspect", container]).await;
        serde_json::from_str::<Value>(&found).unwrap()[0].take()
    }

    pub(super) async fn log(&self, container: &str) -> String {
        let ended = run(aimed("podman").args(["logs", container])).await;
        ended.stdout + &ended.stderr
    }

    /// A filter for the containers of its functions and jobs.
    pub(super) fn in_namespace(&self) -> String {
        format!("--filter=label=SlimFaas/Namespace={}", self.name)
    }

    fn own(&self) -> String {
        format!("--filter=label=com.docker.compose.project={}", self.name)
    }
}

async fn succeed(command: &mut Command) -> String {
    let ended = run(command).await;
    assert_eq!(ended.code, Some(0), "{command:?}: {ended:?}");
    ended.stdout
}

impl Drop for Stack {
    fn drop(&mut self) {
        let podman = |arguments: &[&str]| {
            let ended = aimed("podman").args(arguments).output();
            let text = ended.map(|it| [it.stdout, it.stderr].concat());
            String::from_utf8_lossy(&text.unwrap_or_default()).into_owned()
        };
        let own = self.own();
        // The gateway may replace a clone, or start a job, before it is itself removed.
        for filter in [&own, &self.in_namespace()] {
            for name in podman(&["ps", "--all", "--format={{.Names}}", filter]).lines() {
                if thread::panicking() {
                    eprintln!("---- {name} ----\n{}", podman(&["logs", "--tail=60", name]));
                }
                podman(&["rm", "--force", "--volumes", "--time=0", name]);
            }
        }
        for kind in ["volume", "network"] {
            for name in podman(&[kind, "ls", "--format={{.Name}}", &own]).lines() {
                podman(&[kind, "rm", name]);
            }
        }
    }
}
