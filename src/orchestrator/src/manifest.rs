//! The manifest: a YAML file that declares functions, settings and how local mode runs.
//!
//! Loading has two steps. `tree` turns YAML into nodes that keep each scalar's text and place.
//! `project` and `function` then check the nodes and collect every problem.

mod function;
mod placeholder;
mod process;
mod project;
mod reader;
#[cfg(test)]
mod tests;
mod tree;

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use slimgate_model::{Endpoint, FunctionName, FunctionSpec};

pub use placeholder::Placeholders;
use tree::Place;

/// The largest manifest, in bytes: room for some 20,000 functions.
pub const MAX_BYTES: usize = 8 << 20;

/// A checked manifest. It has no `Debug`, because settings and environments hold secrets.
#[derive(Clone)]
pub struct Manifest {
    /// The project's name.
    pub name: String,
    /// The gateway's side of local mode.
    pub cluster: Cluster,
    /// The ports that replicas are given.
    pub process_ports: RangeInclusive<u16>,
    /// The folder of local mode's state, or `None` for a temporary one.
    pub state_directory: Option<PathBuf>,
    /// Gateway settings, by their environment-style names.
    pub settings: BTreeMap<String, String>,
    /// The functions, in the file's order.
    pub functions: Vec<Function>,
    /// The programs that run beside the functions, in the file's order.
    pub processes: Vec<Process>,
    /// What was given and has no effect.
    pub warnings: Vec<Problem>,
}

/// The gateway's side of local mode.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cluster {
    /// How many nodes run.
    pub nodes: u16,
    /// The port that callers use.
    pub entrypoint_port: u16,
    /// The first node's own port. The others' follow it.
    pub node_http_port: u16,
    /// The first node's cluster port. The others' follow it.
    pub raft_port: u16,
    /// The least level that the node logs.
    pub node_log_level: &'static str,
}

/// One entry of `functions`.
#[derive(Clone, PartialEq, Eq)]
pub struct Function {
    /// Its name.
    pub name: FunctionName,
    /// Its annotations, as typed.
    pub annotations: BTreeMap<String, String>,
    /// What the annotations say.
    pub spec: FunctionSpec,
    /// Where its replicas come from.
    pub runs: Runs,
    /// What asks a replica to stop, before any signal.
    pub shutdown: Option<Shutdown>,
}

/// Where a function's replicas come from.
#[derive(Clone, PartialEq, Eq)]
pub enum Runs {
    /// Something else keeps one running at each address.
    At(Vec<Endpoint>),
    /// Local mode starts them.
    Process(Program, Health),
    /// `debugUrl`: one replica that the user runs. It is probed, and never started or stopped.
    Debug(Endpoint, Health),
}

/// A function's shutdown hook.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shutdown {
    /// The path that gets an empty POST. Its [`Placeholders`] are still in the text.
    pub path: String,
    /// How long the POST may take, and then how long the process may take to exit.
    pub timeout: Duration,
}

/// One entry of `processes`: a program that runs once, from boot, and gets no calls.
#[derive(Clone, PartialEq, Eq)]
pub struct Process {
    /// Its name, which is safe in a file name.
    pub name: String,
    /// How to start it.
    pub program: Program,
    /// The port that it is given.
    pub port: Option<ProcessPort>,
    /// When it is started again.
    pub restart_policy: RestartPolicy,
}

/// Where the port of a process comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProcessPort {
    /// Any free port of the pool.
    Auto,
    /// This one, which may lie in the pool.
    Fixed(u16),
}

/// When a process that has ended is started again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RestartPolicy {
    /// However it ended.
    Always,
    /// After a failed launch or an exit code other than 0.
    OnFailure,
    /// It runs once.
    Never,
}

/// How to start a process. Its [`Placeholders`] are still in the text.
#[derive(Clone, PartialEq, Eq)]
pub struct Program {
    /// The program and its arguments.
    pub command: Vec<String>,
    /// An absolute path.
    pub working_directory: PathBuf,
    /// Added to the supervisor's own environment.
    pub environment: BTreeMap<String, String>,
}

/// How to tell that a process is ready.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Health {
    /// The path that is asked for.
    pub path: String,
    /// Whether only a 2xx will do, rather than any answer below 500.
    pub needs_success: bool,
    /// The time between probes, once it has been ready.
    pub period: Duration,
    /// How long one probe may take.
    pub timeout: Duration,
    /// How long it may take to be ready for the first time.
    pub startup_timeout: Duration,
    /// Whether a process that the command did not start may hold the port, as under `docker run`.
    pub allow_foreign_listener: bool,
}

impl Default for Health {
    fn default() -> Self {
        Self {
            path: "/health".into(),
            needs_success: false,
            period: Duration::from_secs(1),
            timeout: Duration::from_secs(2),
            startup_timeout: Duration::from_secs(120),
            allow_foreign_listener: false,
        }
    }
}

/// Something wrong at one place in a manifest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    place: Place,
    message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.place, self.message)
    }
}

/// Why a manifest cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum ManifestError {
    /// The file is missing, or is not UTF-8 text.
    #[error("cannot read the manifest {}: {cause}", path.display())]
    Unreadable {
        /// The file.
        path: PathBuf,
        /// What went wrong.
        cause: io::Error,
    },
    /// The file is over [`MAX_BYTES`].
    #[error("{} is over the limit of {} MiB for a manifest", .0.display(), MAX_BYTES >> 20)]
    TooLarge(PathBuf),
    /// Everything that is wrong in it, one problem a line.
    #[error("{}", .0.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n"))]
    Invalid(Vec<Problem>),
}

impl Manifest {
    /// Reads and checks a file.
    pub fn load(path: &Path) -> Result<Self, ManifestError> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|cause| unreadable(path, cause))?;
        if bytes.len() > MAX_BYTES {
            return Err(ManifestError::TooLarge(path.to_owned()));
        }
        let text = io::read_to_string(&bytes[..]).map_err(|cause| unreadable(path, cause))?;
        Self::parse(&text, path)
    }

    /// Checks `text` as if it were the file at `path`, to which its paths are relative.
    pub fn parse(text: &str, path: &Path) -> Result<Self, ManifestError> {
        let mut folder = std::path::absolute(path).map_err(|cause| unreadable(path, cause))?;
        folder.pop();
        let root = tree::parse(text, path).map_err(|problem| {
            let hint = tree::bare_placeholder(text, &problem.place);
            std::iter::once(problem).chain(hint).collect()
        });
        root.and_then(|root| project::read(&root, &folder))
            .map_err(|mut problems| {
                problems.extend(tree::no_break_space(text, path));
                ManifestError::Invalid(problems)
            })
    }
}

impl Manifest {
    /// The ports that the pool must not give out: fixed ones, and those of a loopback `debugUrl`.
    pub fn reserved_ports(&self) -> impl Iterator<Item = u16> {
        let fixed = self.processes.iter().filter_map(Process::fixed_port);
        fixed.chain(self.functions.iter().filter_map(Function::debug_port))
    }
}

impl Process {
    fn fixed_port(&self) -> Option<u16> {
        match self.port? {
            ProcessPort::Fixed(port) => Some(port),
            ProcessPort::Auto => None,
        }
    }
}

impl Function {
    /// The port of its `debugUrl`, if that is on this machine.
    fn debug_port(&self) -> Option<u16> {
        let Runs::Debug(url, _) = &self.runs else {
            return None;
        };
        let is_local = url.host().eq_ignore_ascii_case("localhost")
            || url.ip().is_some_and(|ip| ip.is_loopback());
        is_local.then(|| url.port())
    }

    /// The most replicas that local mode runs for it.
    pub fn max_processes(&self) -> u32 {
        match self.runs {
            Runs::At(_) | Runs::Debug(..) => 0,
            Runs::Process(..) => self.spec.awake_replicas(),
        }
    }
}

/// Fills in `{port}` and `{replica}` alone.
pub(crate) fn expand(text: &str, port: u16, replica: usize) -> String {
    text.replace("{port}", &port.to_string())
        .replace("{replica}", &replica.to_string())
}

/// A path of a manifest that is in `folder`. No shell reads it, so `~` would be a folder's name.
fn locate(path: &str, folder: &Path) -> PathBuf {
    match (Path::new(path).strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => folder.join(path),
    }
}

fn unreadable(path: &Path, cause: io::Error) -> ManifestError {
    let path = path.to_owned();
    ManifestError::Unreadable { path, cause }
}
