//! Child processes whose output is kept, and which end with the test.

use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::{env, fs, thread};

use rustix::process::Pid;
pub(crate) use rustix::process::Signal;
use tempfile::NamedTempFile;

use super::wait_for;

/// The slimgate command, with `folder` as its working and home folder and no inherited settings.
///
/// `SLIMGATE_BINARY` names another build to test, such as a release build.
pub(crate) fn slimgate(folder: &Path) -> Command {
    let binary = env::var_os("SLIMGATE_BINARY").unwrap_or(env!("CARGO_BIN_EXE_slimgate").into());
    let mut command = Command::new(fs::canonicalize(binary).expect("the binary exists"));
    command
        .current_dir(folder)
        .env_clear()
        .env("HOME", folder)
        .envs(env::var_os("PATH").map(|path| ("PATH", path)));
    command
}

/// Runs a command to its end.
pub(crate) async fn run(command: &mut Command) -> Finished {
    let mut process = Process::spawn(command);
    Finished {
        code: process.exit().await.code(),
        stdout: process.stdout(),
        stderr: process.stderr(),
    }
}

/// What a command left behind.
#[derive(Debug)]
pub(crate) struct Finished {
    /// `None` if a signal ended it.
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

/// A running program. Dropping it kills it, and shows its output if the test is failing.
pub(crate) struct Process {
    child: Child,
    // Files rather than pipes, so that the child never waits for a reader.
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub(crate) fn spawn(command: &mut Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let child = command
            .stdin(Stdio::null())
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap())
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program()));
        Self {
            child,
            stdout,
            stderr,
        }
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn stdout(&self) -> String {
        text(&self.stdout)
    }

    pub(crate) fn stderr(&self) -> String {
        text(&self.stderr)
    }

    pub(crate) fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Waits for the first whole line, on either stream, that contains `part`.
    pub(crate) async fn line(&mut self, part: &str) -> String {
        wait_for(&format!("a line with {part:?}"), async || {
            let running = self.is_running();
            let streams = [self.stdout(), self.stderr()];
            let mut lines = streams.iter().flat_map(|it| it.split_inclusive('\n'));
            let line = lines.find(|line| line.ends_with('\n') && line.contains(part));
            assert!(running || line.is_some(), "it ended without {part:?}");
            line.map(|line| line.trim_end().to_owned())
        })
        .await
    }

    pub(crate) fn signal(&mut self, signal: Signal) {
        // Once the child is reaped, its id may be another process's.
        assert!(self.is_running(), "the process has already ended");
        rustix::process::kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub(crate) async fn exit(&mut self) -> ExitStatus {
        wait_for("the process ends", async || self.child.try_wait().unwrap()).await
    }

    /// Resident memory now, in MiB. Linux only.
    pub(crate) fn resident_mib(&self) -> f64 {
        self.status_mib("VmRSS:")
    }

    /// The part of it that is not code, and so is much the same in a debug build. Linux only.
    pub(crate) fn anonymous_mib(&self) -> f64 {
        self.status_mib("RssAnon:")
    }

    /// The most resident memory that it has ever had, in MiB. Linux only.
    pub(crate) fn peak_resident_mib(&self) -> f64 {
        self.status_mib("VmHWM:")
    }

    /// The same without its code, of which a debug build has several times more. Linux only.
    pub(crate) fn peak_data_mib(&self) -> f64 {
        self.peak_resident_mib() - self.status_mib("RssFile:")
    }

    fn status_mib(&self, field: &str) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let value = status.lines().find_map(|line| line.strip_prefix(field));
        let kib = value.unwrap().trim_end_matches("kB").trim();
        kib.parse::<f64>().unwrap() / 1024.0
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            let (id, stdout, stderr) = (self.id(), self.stdout(), self.stderr());
            eprintln!("---- output of process {id} ----\n{stdout}{stderr}");
        }
    }
}

fn text(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned()
}
