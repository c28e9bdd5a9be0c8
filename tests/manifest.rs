//! The files that users write, through the command line.

mod saved;
mod schema;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::support::{Client, Finished, Ports, Process, Signal, run, slimgate};

/// A folder with a user's files.
struct Folder(TempDir);

impl Folder {
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = Self(TempDir::new().unwrap());
        for (name, text) in files {
            folder.write(name, text);
        }
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = slimgate(self.0.path());
        command.args(arguments.split(' '));
        command
    }

    async fn run(&self, arguments: &str) -> Finished {
        run(&mut self.command(arguments)).await
    }

    /// Runs `local up` with one more overlay, which moves it to `ports`.
    async fn up(&self, options: &str, ports: &Ports) -> (Process, Client) {
        let (first, last) = (ports.first, ports.last);
        let (second, third) = (first + 1, first + 2);
        let overlay = format!(
            "cluster: {{entrypointPort: {first}, nodeHttpPortBase: {second}}}\n\
             processPorts: {{from: {third}, to: {last}}}"
        );
        self.write("ports.yaml", &overlay);
        let mut command = self.command(&format!("local up {options} -f ports.yaml"));
        let mut process = Process::spawn(command.env("INHERITED", "real"));
        process
            .line(&format!("Entrypoint: http://127.0.0.1:{first}"))
            .await;
        (process, Client::new(([127, 0, 0, 1], first).into()))
    }
}

async fn stop(mut supervisor: Process) {
    supervisor.signal(Signal::TERM);
    assert!(supervisor.exit().await.success());
}

#[tokio::test]
async fn the_starter_runs_as_written() {
    let (folder, ports) = (Folder::with(&[]), Ports::reserve());
    let missing = folder.run("local up").await;
    assert_eq!(missing.code, Some(2));
    assert!(
        missing.stderr.contains("slimgate local init"),
        "{missing:?}"
    );

    assert_eq!(folder.run("local init").await.code, Some(0));
    let checked = folder.run("local validate").await;
    let counts = "starter is valid: 1 node, 1 function, 0 processes, 0 jobs, 0 settings.\n";
    assert_eq!((&*checked.stdout, &*checked.stderr), (counts, ""));
    let (supervisor, client) = folder.up("-f slimfaas.local.yaml", &ports).await;
    let reply = client.get("/function/hello").send().await;
    assert!(reply.text().starts_with("Hello"), "{reply:?}");
    stop(supervisor).await;
}

#[tokio::test]
async fn the_examples_in_the_starters_comments_are_valid() {
    let folder = Folder::with(&[]);
    folder.run("local init -f mine.yaml").await;
    let mut text = fs::read_to_string(folder.path("mine.yaml")).unwrap();
    for start in ["REDIS_URL", "SlimFaas/DependsOn", "processes:", "  "] {
        text = text.replace(&format!("# {start}"), start);
    }
    folder.write("mine.yaml", &text);
    let checked = folder.run("local validate -f mine.yaml").await;
    assert!(
        checked.stdout.contains("1 process,") && checked.stderr.is_empty(),
        "{checked:?}"
    );
}

#[tokio::test]
async fn init_overwrites_nothing() {
    let folder = Folder::with(&[("slimfaas.local.yaml", "mine")]);
    std::os::unix::fs::symlink("elsewhere", folder.path("link.yaml")).unwrap();
    for arguments in ["local init", "local init --file link.yaml"] {
        let refused = folder.run(arguments).await;
        assert_eq!(refused.code, Some(2));
        assert!(refused.stderr.contains("was left as it is"), "{refused:?}");
    }
    assert_eq!(
        fs::read(folder.path("slimfaas.local.yaml")).unwrap(),
        b"mine"
    );
    assert!(!folder.path("elsewhere").exists());
}

#[tokio::test]
async fn no_file_is_read_unless_it_is_named() {
    let folder = Folder::with(&[
        ("slimfaas.local.yaml", "name: ${NAME}"),
        ("slimfaas.local.override.yaml", "name: override"),
        (".env", "NAME=from-file"),
    ]);
    let refused = folder.run("local validate").await;
    assert!(
        refused.stderr.contains("${NAME}, which is not set"),
        "{refused:?}"
    );
    let mut command = folder.command("local validate --env-file .env");
    assert!(
        run(&mut command)
            .await
            .stdout
            .starts_with("from-file is valid")
    );
    assert!(
        run(command.env("NAME", "real"))
            .await
            .stdout
            .starts_with("real is valid")
    );
}

#[tokio::test]
async fn every_error_of_every_file_is_reported_at_once() {
    let base = "\
functions:
  api:
    command: [a]
    enviroment: {}
    annotations:
      SlimFaas/Function: true
      SlimFaas/ReplicaMin: 1
      SlimFaas/DependsOn: api
";
    let overlay = "\
processes:
  db:
    command: [b]
    port: ${TOKEN}
settings:
  SlimGate__MaxWaitingCallsPerFunction: ${TOKEN}
";
    let env_file = "TOKEN=hunter2\nbroken";
    let folder = Folder::with(&[("z.yaml", base), ("a/b.yaml", overlay), ("e", env_file)]);
    for command in ["validate", "up"] {
        let arguments = format!("local {command} -f z.yaml --file a/b.yaml --env-file e");
        let Finished {
            code,
            stdout,
            stderr,
        } = folder.run(&arguments).await;
        assert_eq!((code, &*stdout), (Some(2), ""));
        let expected = [
            ("z.yaml:4: ", "did you mean environment?"),
            ("z.yaml:7: ", "the name SlimFaas/ReplicasMin"),
            ("z.yaml:8: ", "api -> api"),
            ("a/b.yaml:4: ", "port is \"***\""),
            ("e:2: ", "NAME=value"),
            ("invalid settings", ""),
            ("  SlimGate__", "(a/b.yaml:6) is \"***\""),
        ];
        assert_eq!(stderr.lines().count(), expected.len(), "{stderr}");
        for (line, (start, part)) in stderr.lines().zip(expected) {
            let starts = line.starts_with(&format!("slimgate local: {start}"));
            assert!(starts && line.contains(part), "{line}");
        }
    }
}

#[tokio::test]
async fn a_process_gets_its_text_untouched_and_nothing_else_of_an_env_file() {
    let overlay = r#"
processes:
  db: {command: ["true"], port: auto, restartPolicy: never}
  show:
    command:
      - sh
      - -c
      - printf '%s|' "$1" "$URL" "$TEXT" "$INHERITED" "$(cat here)"; echo end
      - sh
      - ${TEXT}
    workingDirectory: app
    environment: {URL: "{entrypoint}/x?{processes.db.port}"}
    restartPolicy: never
"#;
    let text = "$(echo no) `id`; \"a\" {b} ${INHERITED} *";
    let folder = Folder::with(&[
        ("first/base.yaml", "name: paths"),
        ("first/app/here", "beside the first file"),
        ("second/overlay.yaml", overlay),
        ("values", &format!("TEXT='{text}'")),
    ]);
    let ports = Ports::reserve();
    let options = "-f first/base.yaml -f second/overlay.yaml --env-file values";
    let (mut supervisor, _) = folder.up(options, &ports).await;
    let (entrypoint, db) = (ports.first, ports.first + 2);
    assert_eq!(
        supervisor.line("|end").await,
        format!(
            "[process/show] {text}|http://127.0.0.1:{entrypoint}/x?{db}||real|beside the first file|end"
        )
    );
    assert!(folder.path("first/.slimfaas/paths").is_dir());
    stop(supervisor).await;
}
