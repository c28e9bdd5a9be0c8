//! Processes, hooks, `debugUrl`, placeholders and dependencies.

use super::*;

/// A line of `functions` for one that has a command and `annotations`.
fn function(name: &str, annotations: &str) -> String {
    format!("  {name}: {{command: [a], annotations: {{SlimFaas/Function: true, {annotations}}}}}\n")
}

fn warnings(text: &str) -> Vec<String> {
    let warnings = parse(text).unwrap().warnings;
    warnings.iter().map(Problem::to_string).collect()
}

#[test]
fn processes_have_a_port_and_a_policy_in_any_case() {
    let text = "\
processes:
  a: {command: [a]}
  0.b_-: {command: [b], PORT: Auto, restartpolicy: ONFAILURE, workingDirectory: src}
  c: {command: [c], port: '6379', restartPolicy: never}
";
    let processes = parse(text).unwrap().processes;
    let read = Vec::from_iter(
        processes
            .iter()
            .map(|it| (&*it.name, it.port, it.restart_policy)),
    );
    let expected = [
        ("a", None, RestartPolicy::Always),
        ("0.b_-", Some(ProcessPort::Auto), RestartPolicy::OnFailure),
        ("c", Some(ProcessPort::Fixed(6379)), RestartPolicy::Never),
    ];
    assert_eq!(read, expected);
    let here = Path::new(".").canonicalize().unwrap();
    assert_eq!(processes[0].program.working_directory, here);
    assert_eq!(processes[1].program.working_directory, here.join("src"));
}

#[test]
fn each_rule_of_a_process_gives_one_error() {
    let long = format!("{}: {{command: [a]}}", "a".repeat(64));
    for (entries, expected) in [
        ("db: {}", "processes.db.command is missing"),
        ("db: redis", "processes.db is text: expected a map"),
        ("_db: {command: [a]}", "has a bad name"),
        ("Db: {command: [a]}", "has a bad name"),
        ("a/b: {command: [a]}", "has a bad name"),
        (&long, "has a bad name"),
        ("db: {command: [a, '']}", "command[1] is blank"),
        (
            "db: {command: [a], workingDirectory: Cargo.toml}",
            "a folder that exists",
        ),
        (
            "db: {command: [a], port: 0}",
            "expected auto or a whole number from 1 to 65535",
        ),
        (
            "db: {command: [a], port: 30021}",
            "which cluster.nodeHttpPortBase takes too",
        ),
        (
            "a: {command: [a], port: 81}, b: {command: [a], port: 81}",
            "b.port has port 81, which processes.a takes",
        ),
        (
            "db: {command: [a], restartPolicy: often}",
            "one of always, onFailure, never",
        ),
        (
            "db: {command: [a], restart: never}",
            "did you mean restartPolicy?",
        ),
        (
            "db: {command: [a], annotations: {}}",
            "annotations is an unknown key",
        ),
        (
            "db: {command: ['-p={port}']}",
            "uses {port}, but the process has no port",
        ),
        (
            "db: {command: [a], environment: {P: {port}}}",
            "P uses {port}, but",
        ),
        (
            "db: {command: [{processes.db.port}]}",
            "but that process has no port",
        ),
        (
            "redis: {command: ['{processes.reids.port}']}",
            "no such entry: did you mean redis?",
        ),
    ] {
        let errors = errors(&format!("processes: {{{entries}}}"));
        assert!(
            errors.contains(expected) && !errors.contains('\n'),
            "{entries}: {errors}"
        );
    }
}

#[test]
fn health_and_a_hook_have_defaults_and_no_hook_is_the_default() {
    let read = |keys| {
        let mark = "annotations: {SlimFaas/Function: true}";
        let text = format!("functions: {{api: {{command: [a], {mark}, {keys}}}}}");
        parse(&text).unwrap().functions.remove(0)
    };
    let hook = |path: &str, seconds| Shutdown {
        path: path.into(),
        timeout: Duration::from_secs(seconds),
    };
    assert_eq!(read("").shutdown, None);
    assert_eq!(read("shutdown: {}").shutdown, Some(hook("/shutdown", 5)));
    let given = read("shutdown: {path: '/stop/{replica}?p={port}', timeoutSeconds: 9}");
    assert_eq!(given.shutdown, Some(hook("/stop/{replica}?p={port}", 9)));

    let expected = Health {
        path: "/health".into(),
        needs_success: true,
        period: Duration::from_secs(1),
        timeout: Duration::from_secs(2),
        startup_timeout: Duration::from_secs(120),
        allow_foreign_listener: false,
    };
    assert!(matches!(read("health: {}").runs, Runs::Process(_, health) if health == expected));
}

#[test]
fn a_debug_url_needs_no_command_and_its_loopback_port_is_its_own() {
    let manifest = |first, second| {
        let mark = "annotations: {SlimFaas/Function: true}";
        format!(
            "processes: {{db: {{command: [a], port: 5009}}}}\nfunctions:\n  \
             one: {{debugUrl: 'http://{first}', {mark}}}\n  \
             two: {{debugUrl: 'http://{second}', command: [a], {mark}}}"
        )
    };
    let read = parse(&manifest("localhost:5001/base/", "far.test:5001")).unwrap();
    assert_eq!(Vec::from_iter(read.reserved_ports()), [5009, 5001]);
    assert!(matches!(&read.functions[0].runs, Runs::Debug(url, _) if url.base_path() == "/base"));
    assert!(matches!(read.functions[1].runs, Runs::Debug(..)));
    for (second, other) in [
        ("[::1]:5001", "functions.one.debugUrl"),
        ("127.0.0.1:5009", "processes.db"),
    ] {
        let errors = errors(&manifest("localhost:5001", second));
        assert!(
            errors.ends_with(&format!("which {other} takes too")),
            "{errors}"
        );
    }
}

#[test]
fn the_pool_holds_every_maximum_and_each_auto_fixed_and_debug_port_inside_it() {
    let manifest = |last: u16| {
        let capped = function("capped", r#"SlimFaas/Scale: '{"ReplicaMax":3}'"#);
        let floor = function("floor", "SlimFaas/ReplicasMin: 2");
        format!(
            "processPorts: {{from: 5001, to: {last}}}
processes:
  auto: {{command: [a], port: auto}}
  inside: {{command: [a], port: 5001}}
  outside: {{command: [a], port: 6379}}
functions:
  debug: {{debugUrl: 'http://127.0.0.1:5002', annotations: {{SlimFaas/Function: true}}}}
{capped}{floor}"
        )
    };
    assert_eq!(warnings(&manifest(5008)), [""; 0]);
    assert!(errors(&manifest(5007)).contains("5 replicas, and 3 more"));
}

#[test]
fn placeholders_are_filled_in_and_other_braces_stay() {
    let ports = BTreeMap::from([("db.v2".to_owned(), 6379)]);
    let function = Placeholders {
        entrypoint_port: 30020,
        process_ports: &ports,
        port: Some(5000),
        replica: Some(0),
    };
    for (text, expected) in [
        ("{port}{replica} {port}", "50000 5000"),
        ("{entrypoint}/data", "http://127.0.0.1:30020/data"),
        (r#"{"db":{processes.db.v2.port}}"#, r#"{"db":6379}"#),
        ("{{port}}", "{5000}"),
        ("{po{replica}rt}", "{po0rt}"),
    ] {
        assert_eq!(function.expand(text), expected);
    }
    let others = "}{ {} {Port} { port } {processes.port} $(a) `b` ${app} é{port";
    assert_eq!(function.expand(others), others);
    let process = Placeholders {
        replica: None,
        ..function
    };
    assert_eq!(process.expand("{replica}:{port}"), "{replica}:5000");
}

#[test]
fn a_placeholder_is_checked_wherever_it_is_filled_in() {
    for keys in [
        "command: [P]",
        "environment: {A: P}",
        "annotations: {a: P}",
        "health: {path: /P}",
        "shutdown: {path: /P}",
    ] {
        let keys = keys
            .replace("/P", "'/{processes.db.port}'")
            .replace('P', "{processes.db.port}");
        let errors = errors(&format!("functions: {{api: {{{keys}}}}}"));
        assert!(
            errors.contains("but processes has no such entry"),
            "{keys}: {errors}"
        );
    }
    let text =
        "processes: {db: {command: ['{process.db.port}', '{replica}', '${process.env.PORT}']}}";
    let warnings = warnings(text);
    assert!(warnings[0].contains("stays as typed") && warnings[1].contains("only for a function"));
    assert_eq!(warnings.len(), 2);
}

#[test]
fn an_unknown_process_is_an_error_and_an_unknown_function_a_warning() {
    let manifest = |list| {
        let api = function("api", &format!("SlimFaas/DependsOn: '{list}'"));
        let billing = function("billing", "");
        format!("processes: {{redis: {{command: [a]}}}}\nfunctions:\n{api}{billing}")
    };
    let start = "m.yaml:3: functions.api.annotations.SlimFaas/DependsOn names";
    assert_eq!(
        warnings(&manifest(r#"["billing", "processes:redis"]"#)),
        [""; 0]
    );
    assert_eq!(
        errors(&manifest("billing, processes:rediss")),
        format!("{start} processes:rediss, but processes has no such entry: did you mean redis?")
    );
    assert_eq!(
        warnings(&manifest("biling,redis")),
        [
            format!("{start} biling, but functions has no such entry: did you mean billing?"),
            format!(
                "{start} redis, but functions has no such entry: did you mean processes:redis?"
            ),
        ]
    );
}

#[test]
fn a_cycle_is_reported_by_name_beside_other_errors() {
    let functions = [
        function("front", "SlimFaas/DependsOn: one"),
        function("one", "SlimFaas/DependsOn: two"),
        function("two", "SlimFaas/DependsOn: one, SlimFaas/ReplicasMin: x"),
        function("self", "SlimFaas/DependsOn: self"),
    ];
    let errors = errors(&format!("functions:\n{}", functions.concat()));
    let lines = Vec::from_iter(errors.lines());
    assert_eq!(lines.len(), 3, "{errors}");
    assert!(lines[0].starts_with("m.yaml:3: ") && lines[0].ends_with(": one -> two -> one"));
    assert!(lines[2].starts_with("m.yaml:5: ") && lines[2].ends_with(": self -> self"));
}
