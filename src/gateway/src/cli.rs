//! The command line.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, CommandFactory, Parser, Subcommand, ValueEnum};
use clap_complete::Shell;
use slimgate_orchestrator::local::{self as local_mode, KEEPER_COMMAND, NODE_COMMAND};
use slimgate_store::OpenError;

use crate::commands::{
    Failure, ask, backup, cluster, completions, demo, hello, import, init, local, mcp_tools,
    output, recover, restore, serve, stdio, token,
};

/// Local mode's entrypoint, and the demo's.
pub(crate) const DEFAULT_URL: &str = "http://127.0.0.1:30020";

/// A gateway that wakes functions on demand and lets them sleep.
///
/// With no command it runs `serve`. Settings come from appsettings.json, a manifest's `settings:`
/// and the environment, in rising order of priority.
#[derive(Parser)]
#[command(
    name = "slimgate",
    version,
    args_conflicts_with_subcommands = true,
    after_help = "New here? Run `slimgate demo`.\n\n\
                  Exit codes: 0 done; 2 bad usage, manifest or setting, or a busy port; 1 otherwise."
)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    manifest: ManifestFile,
}

#[derive(Subcommand)]
enum Command {
    /// Try it out with a built-in function; needs no file
    Demo {
        /// The port to listen on, at 127.0.0.1
        #[arg(long, default_value_t = 30020)]
        port: u16,
    },
    /// Run a manifest's functions as processes of this machine
    #[command(subcommand)]
    Local(Local),
    /// Run a gateway in front of functions that already run (the default)
    ///
    /// It listens on SlimGate__Address and SlimGate__Port, by default port 5000 of every address.
    /// The functions are those of the manifest, each with its `urls`.
    Serve(ManifestFile),
    #[command(flatten)]
    Ask(Box<ask::Command>),
    /// Print the admin token, for `Authorization: Bearer`
    ///
    /// That is SlimGate__AdminToken if it is set, or else the token made with the gateway's data.
    Token {
        /// Whose token [default: a running local mode or demo, else the first that has data]
        mode: Option<Mode>,
        /// Print the worker token instead, for `/ws?token=`: SlimGate__WorkerToken, if it is set
        #[arg(long)]
        worker: bool,
        #[command(flatten)]
        manifest: ManifestFile,
    },
    /// Show a cluster's members and the space in use, or recover it
    ///
    /// It exits with 1 unless the cluster has a leader, every member answers, and no restore is
    /// unfinished.
    #[command(args_conflicts_with_subcommands = true)]
    Cluster {
        #[command(subcommand)]
        repair: Option<Repair>,
        #[command(flatten)]
        gateway: Remote,
        /// Print the gateway's JSON instead of a table
        #[arg(long)]
        json: bool,
    },
    /// Save all data, as it is at one moment, in one checksummed file
    ///
    /// It needs the admin token, or with --data a node that is stopped. The file gets its name
    /// only once it is whole, and only its owner may read it.
    Backup {
        /// The file to write
        file: PathBuf,
        #[command(flatten)]
        place: Place,
    },
    /// Put a backup into a running cluster that is empty, or into a new data folder
    ///
    /// The whole file is checked before anything is written. If the restore is interrupted, the
    /// store serves no data until it is run again.
    Restore {
        /// A file that `slimgate backup` wrote
        file: PathBuf,
        #[command(flatten)]
        place: Place,
    },
    /// Copy the sets, hashsets, files and job schedules of a running SlimFaas
    ///
    /// It changes nothing at SlimFaas, and can be run again: it keeps what is already here.
    Import {
        /// The SlimFaas to copy from
        #[arg(long, value_name = "URL")]
        from: String,
        #[command(flatten)]
        gateway: Remote,
        /// Replace the ids that are already here
        #[arg(long)]
        overwrite: bool,
        // It asks nothing. A script may still give this to every command.
        #[arg(short, long, hide = true)]
        yes: bool,
    },
    /// Work with the Model Context Protocol
    #[command(subcommand)]
    Mcp(Mcp),
    /// Print a script with which a shell completes these commands
    ///
    /// As in `source <(slimgate completions bash)`.
    Completions {
        /// The shell
        shell: Shell,
    },
    #[command(name = NODE_COMMAND, hide = true)]
    Node,
    #[command(name = KEEPER_COMMAND, hide = true)]
    Keeper,
    #[command(name = hello::COMMAND, hide = true)]
    Hello {
        #[arg(env = "PORT")]
        port: u16,
    },
}

#[derive(Subcommand)]
enum Mcp {
    /// Print the tools that an OpenAPI document gives, as JSON
    ///
    /// What had to be skipped or loosened goes to standard error, and is no failure.
    Tools(mcp_tools::Arguments),
    /// Serve an MCP server that speaks stdio over HTTP, so that it can be a function
    ///
    /// As in `slimgate mcp stdio --port 8000 -- uvx mcp-server-time`. The endpoint is /mcp.
    Stdio(stdio::Stdio),
}

#[derive(Subcommand)]
enum Repair {
    /// Make a stopped node's data the start of a new cluster, when a majority is lost for good
    ///
    /// It first says what the folder holds and what may be lost, and asks. Without --yes and with
    /// no terminal, that is all it does.
    Recover {
        /// The survivor's data folder [default: the one that `slimgate serve` would use]
        #[arg(long, value_name = "FOLDER")]
        data: Option<PathBuf>,
        #[command(flatten)]
        manifest: ManifestFile,
        /// Do not ask
        #[arg(short, long)]
        yes: bool,
    },
}

#[derive(Subcommand)]
enum Local {
    /// Start the gateway, and wake functions as calls come, until Ctrl-C
    Up {
        #[command(flatten)]
        options: LocalOptions,
        /// Delete the project's stored data first, as a change of cluster.nodes needs
        #[arg(long)]
        clean: bool,
    },
    /// Check the manifest and its settings, and start nothing
    Validate(LocalOptions),
    /// Write a starter manifest; it never replaces a file
    Init {
        /// Where to write it
        #[arg(short, long, default_value = local::DEFAULT_FILE)]
        file: PathBuf,
    },
    /// Print the manifest's JSON Schema, for editors
    Schema {
        /// Require no key, as for a second -f
        #[arg(long)]
        overlay: bool,
    },
}

#[derive(Args, Default)]
pub(crate) struct ManifestFile {
    /// The manifest; each further one is laid over it
    #[arg(short, long = "file", value_name = "FILE")]
    pub(crate) files: Vec<PathBuf>,
    /// NAME=value lines for the manifest's variables; later files win, and the environment over all
    #[arg(long = "env-file", value_name = "FILE")]
    pub(crate) env_files: Vec<PathBuf>,
}

#[derive(Args)]
#[command(mut_arg("files", |it| it.help(format!("The manifest; each further one is laid over it [default: {}]", local::DEFAULT_FILE))))]
pub(crate) struct LocalOptions {
    #[command(flatten)]
    pub(crate) manifest: ManifestFile,
}

/// A running gateway that a command talks to.
#[derive(Args)]
pub(crate) struct Remote {
    /// The gateway, or any one of its nodes
    #[arg(
        long,
        env = "SLIMGATE_URL",
        default_value = DEFAULT_URL,
        hide_env_values = true
    )]
    pub(crate) url: String,
    /// The admin token, or a function's; give it twice for both
    #[arg(long, env = "SLIMGATE_TOKEN", hide_env_values = true)]
    pub(crate) token: Vec<String>,
}

/// Where the data of a backup or a restore is.
#[derive(Args)]
pub(crate) struct Place {
    #[command(flatten)]
    pub(crate) gateway: Remote,
    /// Use this data folder, on which no node runs, and not the gateway at --url
    #[arg(long, value_name = "FOLDER")]
    pub(crate) data: Option<PathBuf>,
    /// Do not ask
    #[arg(short, long)]
    pub(crate) yes: bool,
}

/// A way to run a gateway.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Mode {
    Serve,
    Local,
    Demo,
}

/// Lets `--url`, `--token` and `--json` stand before the command, by moving it ahead of them. As
/// options of the whole program, they would be offered and accepted by commands that ignore them.
fn command_first(mut words: Vec<OsString>) -> Vec<OsString> {
    let mut at = 1;
    while let Some(word) = words.get(at).and_then(|it| it.to_str()) {
        at += match word.split_once('=').unwrap_or((word, "")).0 {
            "--url" | "--token" if !word.contains('=') => 2,
            "--url" | "--token" | "--json" => 1,
            _ => {
                words[1..=at].rotate_right(1);
                break;
            }
        };
    }
    words
}

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    let cli = Cli::parse_from(command_first(env::args_os().collect()));
    let command = cli.command.unwrap_or(Command::Serve(cli.manifest));
    let name = match command {
        Command::Local(_) => "slimgate local",
        _ => "slimgate",
    };
    let outcome = match command {
        Command::Demo { port } => demo::run(port),
        Command::Local(Local::Up { options, clean }) => local::up(&options, clean),
        Command::Local(Local::Validate(options)) => local::validate(&options),
        Command::Local(Local::Init { file }) => init::run(&file),
        Command::Local(Local::Schema { overlay }) => local::schema(overlay),
        Command::Serve(manifest) => serve::run(&manifest),
        Command::Ask(command) => ask::run(*command),
        Command::Token {
            mode,
            worker,
            manifest,
        } => token::run(mode, worker, &manifest),
        Command::Cluster {
            repair,
            gateway,
            json,
        } => match repair {
            None => cluster::run(&gateway, json),
            Some(Repair::Recover {
                data,
                manifest,
                yes,
            }) => recover::run(data.as_deref(), &manifest, yes),
        },
        Command::Backup { file, place } => backup::run(&file, &place),
        Command::Restore { file, place } => restore::run(&file, &place),
        Command::Import {
            from,
            gateway,
            overwrite,
            ..
        } => import::run(&from, &gateway, overwrite),
        Command::Mcp(Mcp::Tools(arguments)) => mcp_tools::run(&arguments),
        Command::Mcp(Mcp::Stdio(options)) => stdio::run(options),
        Command::Completions { shell } => completions::run(shell, &Cli::command()),
        Command::Node => local::node(),
        Command::Keeper => local_mode::keep().map_err(Failure::from),
        Command::Hello { port } => hello::run(port).map_err(Failure::from),
    };
    let (code, error) = match outcome {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Failure::Refused(error)) => (2, error),
        Err(Failure::Failed(error))
            if error.downcast_ref().is_some_and(OpenError::is_bad_setting) =>
        {
            (2, error)
        }
        Err(Failure::Failed(error)) => (1, error),
    };
    for line in format!("{error:#}").lines() {
        output::note(format_args!("{name}: {line}"));
    }
    ExitCode::from(code)
}
