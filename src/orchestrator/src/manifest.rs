//! The manifest: a YAML file that declares functions, jobs, settings and how local mode runs.
//!
//! `load` runs the steps. `tree` turns each file into nodes that keep their text and line, and
//! `overlay` merges them. `format` declares the keys, and reads the nodes with their `variables`
//! filled in. `project` then checks the rules that span keys. Each step collects every problem.

mod dependencies;
mod env_file;
mod field;
mod format;
mod function;
mod hosts;
mod job;
mod load;
mod overlay;
mod placeholder;
mod ports;
mod program;
mod project;
mod scalar;
mod scaling;
mod shape;
mod source;
#[cfg(test)]
mod tests;
mod tree;
mod variables;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;
use slimgate_model::{Endpoint, FunctionName, FunctionSpec};

pub use format::schema;
pub use job::Job;
pub use load::ManifestError;
pub use placeholder::Placeholders;
pub use source::{Place, Problem, read_text};
pub use variables::MASK;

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
    /// Where each of them was written.
    pub setting_lines: SettingLines,
    /// The functions, in the file's order.
    pub functions: Vec<Function>,
    /// The programs that run beside the functions, in the file's order.
    pub processes: Vec<Process>,
    /// The jobs, in the file's order.
    pub jobs: Vec<Job>,
    /// What was given and has no effect.
    pub warnings: Vec<Problem>,
}

/// Where each entry of `settings` was written, by its name.
pub type SettingLines = BTreeMap<String, SettingLine>;

/// What a message about a setting has to know.
#[derive(Clone)]
pub struct SettingLine {
    /// The file and line.
    pub place: Place,
    /// Whether a variable gave some of its value, which must then not be shown.
    pub has_variable: bool,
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
    /// Its place among the functions, from 0.
    pub position: u64,
    /// Its annotations. Their [`Placeholders`] are still in the text.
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
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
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
        is_loopback(url).then(|| url.port())
    }

    /// A hash of its annotations and of what runs. It shows nothing of the environment's secrets.
    pub fn revision(&self) -> String {
        let runs = match &self.runs {
            Runs::At(urls) => json!(urls),
            Runs::Debug(url, _) => json!(url),
            Runs::Process(program, _) => {
                let directory = program.working_directory.to_string_lossy();
                json!([program.command, directory, program.environment])
            }
        };
        let definition = json!([self.annotations, runs]).to_string();
        blake3::hash(definition.as_bytes()).to_hex()[..16].to_owned()
    }

    /// The most replicas that local mode runs for it.
    pub fn max_processes(&self) -> u32 {
        match self.runs {
            Runs::At(_) | Runs::Debug(..) => 0,
            Runs::Process(..) => {
                (self.spec.scale.replica_max).unwrap_or(self.spec.awake_replicas())
            }
        }
    }
}

fn is_loopback(url: &Endpoint) -> bool {
    url.host().eq_ignore_ascii_case("localhost") || url.ip().is_some_and(|ip| ip.is_loopback())
}
