//! Every key of a manifest, with its type and default. The reader and the JSON Schema are both
//! made from these declarations.

use serde_json::{Value as Json, json};

use super::field::Field;
use super::scalar::{
    Amount, Argument, Count, DebugUrl, FreeNames, FunctionNames, LogLevel, Number, Port,
    ProcessNames, ProjectName, Seconds, StateMode, Text, Url, UrlPath, Variable,
};
use super::shape::{Key, List, Map, Section, Shape, property, sections};
use super::tree::Value;
use super::{ProcessPort, RestartPolicy};

/// The annotation that every function but one with `urls` must have.
pub(super) const MARK: &str = "SlimFaas/Function";
/// The annotation that every job must have.
pub(super) const JOB_MARK: &str = "SlimFaas/Job";

pub(super) type Amounts = Map<FreeNames, Option<Amount>>;
pub(super) type Command = Option<List<Argument>>;
pub(super) type Variables = Map<FreeNames, Option<Variable>>;
pub(super) type Annotations = Map<FreeNames, Option<Text>>;

sections! {
    Project {
        /// The version of this format.
        "schemaVersion" _version: Number<1, 1> = "1",
        /// The project's name.
        "name" name: ProjectName = "slimfaas-local",
        /// The gateway's nodes and their ports.
        "cluster" cluster: Cluster,
        /// The pool of ports that replicas and processes are given.
        "processPorts" pool: Pool,
        /// Where data and logs are kept.
        "state" state: State,
        /// Gateway settings, by their environment names, such as Data__DefaultVisibility.
        "settings" settings: Variables,
        /// The functions, by name. A call to /function/NAME wakes one.
        "functions" functions: Map<FunctionNames, Function>,
        /// Programs that run beside the functions and get no calls, by name.
        "processes" processes: Map<ProcessNames, Process>,
        /// Programs that run to an end, by name. A POST to /job/NAME or a schedule starts one.
        "jobs" jobs: Map<FunctionNames, Job>,
    }

    Cluster {
        /// How many nodes run. 3 outlive the loss of one.
        "nodes" nodes: Number<1, 7> = "1",
        /// The port for callers.
        "entrypointPort" entrypoint: Port = "30020",
        /// The first node's own port. The others' follow it.
        "nodeHttpPortBase" http: Port = "30021",
        /// The first node's cluster port. The others' follow it.
        "raftPortBase" raft: Port = "3262",
        /// The least level that the nodes log. Refused calls are warnings.
        "nodeLogLevel" log_level: LogLevel = "Warning",
    }

    Pool {
        /// The first port of the pool.
        "from" from: Port = "5000",
        /// The last port of the pool.
        "to" to: Port = "5999",
    }

    State {
        /// Whether the state outlives a run.
        "mode" mode: StateMode = "persistent",
        /// The folder of a persistent state. By default it is .slimfaas/NAME beside the manifest.
        "directory" directory: Option<Text>,
    }

    Function {
        /// The program and its arguments. No shell reads them. It must listen on {port}.
        "command" command: Command,
        /// The command's folder, relative to the first manifest.
        "workingDirectory" directory: Text = ".",
        /// Variables that are added to the command's environment.
        "environment" environment: Variables,
        /// How the function scales and who may call it, such as SlimFaas/ReplicasMin.
        "annotations" annotations: Annotations,
        /// How to tell that a replica is ready. Without it, any answer below 500 will do.
        "health" health: Health,
        /// A request that asks a replica to stop, before any signal.
        "shutdown" shutdown: Shutdown,
        /// The address of one replica that you run yourself, in place of the command.
        "debugUrl" debug_url: Option<DebugUrl>,
        /// The addresses of replicas that something else keeps running, in place of a command.
        "urls" urls: Option<List<Url>>,
    }

    Health {
        /// The path that must answer a GET with 2xx.
        "path" path: UrlPath = "/health",
        /// The time between probes of a ready replica.
        "periodSeconds" period: Seconds = "1",
        /// How long one probe may take.
        "timeoutSeconds" timeout: Seconds = "2",
        /// A replica that has never been ready by then is restarted.
        "startupTimeoutSeconds" startup_timeout: Seconds = "120",
        /// Lets a program that the command did not start hold the port, as under `docker run -p`.
        "allowForeignListener" allow_foreign_listener: bool = "false",
    }

    Shutdown {
        /// The path that gets an empty POST.
        "path" path: UrlPath = "/shutdown",
        /// How long the POST may take, and then how long the replica may take to exit.
        "timeoutSeconds" timeout: Seconds = "5",
    }

    Process {
        /// The program and its arguments. No shell reads them.
        "command" command: Command,
        /// The command's folder, relative to the first manifest.
        "workingDirectory" directory: Text = ".",
        /// Variables that are added to the command's environment.
        "environment" environment: Variables,
        /// Its port: a number, or auto for one of the pool. Others use {processes.NAME.port}.
        "port" port: Option<ProcessPort>,
        /// When it is started again after it has ended.
        "restartPolicy" restart_policy: RestartPolicy = "always",
    }

    Job {
        /// The program and its arguments, which a request's Args follow. No shell reads them.
        "command" command: Command,
        /// The command's folder, relative to the first manifest.
        "workingDirectory" directory: Text = ".",
        /// Variables that are added to the command's environment. A request may replace them.
        "environment" environment: Variables,
        /// Who may start it, and when it runs, such as SlimFaas/Schedules.
        "annotations" annotations: Annotations,
        /// How long a run that has ended stays listed, with its log.
        "ttlSecondsAfterFinished" ttl: Count = "60",
        /// How many tries may follow a first that fails.
        "backoffLimit" backoff_limit: Count = "1",
        /// Has no effect: backoffLimit decides on further tries.
        "restartPolicy" restart_policy: Text = "Never",
        /// Shown in the job's status, and not enforced.
        "resources" resources: Resources,
    }

    Resources {
        /// What a run would reserve, such as cpu: 250m.
        "requests" requests: Amounts,
        /// What a run could use, such as memory: 512Mi.
        "limits" limits: Amounts,
    }
}

/// As in a Compose file, such a top-level key is a home for anchors and is not read.
pub(super) fn is_anchor_holder(key: &str) -> bool {
    key.starts_with("x-")
}

/// The JSON Schema of a manifest. That of an `overlay` requires no key.
pub fn schema(overlay: bool) -> Json {
    let mut schema = Project::schema();
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "slimgate manifest".into();
    schema["patternProperties"] = json!({ "^x-": { "description": "A home for anchors." } });
    if overlay {
        return schema;
    }
    schema["type"] = "object".into();
    let has = |key: &str, value: Json| json!({ "required": [key], "properties": { key: value } });
    let has_list = |key| has(key, json!({ "type": "array" }));
    let with_mark = |mark: &str| {
        let mut marked = has(mark, <bool as Shape>::schema());
        marked["type"] = "object".into();
        marked["properties"][mark]["not"] = json!({ "enum": [false, "false"] });
        has("annotations", marked)
    };
    let mut is_started = with_mark(MARK);
    is_started["anyOf"] = json!([
        has_list("command"),
        has("debugUrl", json!({ "type": "string" }))
    ]);
    let functions = json!({ "if": has_list("urls"), "then": { "not": has_list("command") }, "else": is_started });
    let jobs = json!({ "allOf": [has_list("command"), with_mark(JOB_MARK)] });
    for (section, rule) in [
        ("functions", functions),
        ("processes", has_list("command")),
        ("jobs", jobs),
    ] {
        let entry = &mut schema["properties"][section]["additionalProperties"];
        entry["type"] = "object".into();
        entry["allOf"] = json!([rule]);
    }
    schema
}
