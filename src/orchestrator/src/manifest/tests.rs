mod files;
mod jobs;
mod programs;
mod properties;

use std::path::Path;

use super::*;

fn parse(text: &str) -> Result<Manifest, String> {
    Manifest::parse(text, Path::new("m.yaml")).map_err(|error| error.to_string())
}

fn errors(text: &str) -> String {
    parse(text).err().expect("the manifest is refused")
}

fn program(function: &Function) -> &Program {
    match &function.runs {
        Runs::Process(program, _) => program,
        _ => panic!("{} has no program", function.name),
    }
}

const TYPED: &str = "\
# Café
x-base: &base
  annotations: {SlimFaas/Function: True, SlimFaas/ReplicasAtStart: 02}
  command: [other]
  environment: &variables {A: 1.10, B: 0755, C: off, D: 1e400, E: 0x1F, F: .inf, G: '', H: ~, 1: +1}
FUNCTIONS:
  api:
    <<: *base
    command: [é, 1.0, no, 1_000, {port}, 123456789012345678901234567890123456789012]
settings: *variables
";

#[test]
fn scalars_keep_the_text_that_was_typed_however_the_file_was_saved() {
    for text in [TYPED, &format!("\u{feff}{}", TYPED.replace('\n', "\r\n"))] {
        let manifest = parse(text).unwrap();
        let function = &manifest.functions[0];
        let long = "123456789012345678901234567890123456789012";
        assert_eq!(
            program(function).command,
            ["é", "1.0", "no", "1_000", "{port}", long]
        );
        let variables: Vec<_> = (manifest.settings.iter())
            .map(|(name, value)| format!("{name}={value}"))
            .collect();
        assert_eq!(
            variables.join(" "),
            "1=+1 A=1.10 B=0755 C=off D=1e400 E=0x1F F=.inf G="
        );
        assert_eq!(program(function).environment, manifest.settings);
        assert_eq!(function.spec.replicas_at_start, 2);
    }
}

#[test]
fn absent_keys_have_their_defaults() {
    let manifest = parse("functions: {api: {urls: ['http://a.test']}}\njobs: {}").unwrap();
    let cluster = Cluster {
        nodes: 1,
        entrypoint_port: 30020,
        node_http_port: 30021,
        raft_port: 3262,
        node_log_level: "Warning",
    };
    assert_eq!(manifest.cluster, cluster);
    assert_eq!(manifest.process_ports, 5000..=5999);
    let state = manifest.state_directory.unwrap();
    assert!(state.is_absolute() && state.ends_with(".slimfaas/slimfaas-local"));
}

#[test]
fn each_rule_names_the_key_and_what_was_expected() {
    let top = [
        ("", "the manifest is empty"),
        ("- a", "the manifest is a list: expected a map"),
        ("a: [", "not valid YAML"),
        ("a: 1\nb: [--port={port}]", "m.yaml:2: text with {port}"),
        (
            "settings: {SlimGate: {Port: 1}}",
            "write a nested name as A__B",
        ),
        (
            "settings: {SlimGate__TrustedProxies: [a]}",
            "expected text, such as a,b",
        ),
        (
            "state:\n  mode:\u{a0}ephemeral",
            "m.yaml:2: this line has a no-break space",
        ),
        ("name: a\n---\nname: b", "not valid YAML"),
        ("schemaVersion: 2", "schemaVersion is \"2\": expected 1"),
        ("name: a b", "name is \"a b\": expected 1 to 63"),
        ("name: a\nname: b", "m.yaml:2: name is given twice"),
        ("name: a\nNAME: b", "m.yaml:2: NAME is given twice"),
        ("nmae: a", "nmae is an unknown key: did you mean name?"),
        ("cluster: {nodes: 8}", "from 1 to 7"),
        ("cluster: {nodes: 0}", "from 1 to 7"),
        (
            "cluster: {nodes: 3, raftPortBase: 65534}",
            "expected 1 to 65533",
        ),
        ("cluster: {nodes: 3, raftPortBase: 4998}", "4998 to 5000"),
        (
            "cluster: {nodes: 3, raftPortBase: 30023}",
            "raftPortBase is 30023, so the nodes take 30023 to 30025, which overlaps cluster.nodeHttpPortBase",
        ),
        ("cluster: {entrypointPort: 65536}", "from 1 to 65535"),
        ("cluster: {entrypointPort: 5000}", "overlaps processPorts"),
        (
            "cluster: {raftPortBase: 30021}",
            "overlaps cluster.nodeHttpPortBase",
        ),
        (
            "cluster: {entrypointPort: 3262}",
            "entrypointPort is 3262, which overlaps cluster.raft",
        ),
        ("state: {directory: absent/..}", "a folder of its own"),
        ("state: {directory: '~'}", "a folder of its own"),
        ("name: ..", "a folder of its own"),
        (
            "name: a\nsettings: {A: !b c}",
            "m.yaml:2: a value that starts with !",
        ),
        ("zzz: 1", "zzz is an unknown key: the nearest is "),
        ("a: 1\nb: [${A}]", "m.yaml:2: text with {port}, ${NAME}"),
        (
            "settings: {A__B: 1, 'a:b': 2}",
            "settings.a:b is given twice",
        ),
        ("cluster: {nodeLogLevel: Loud}", "expected one of Trace"),
        ("processPorts: {from: 9, to: 8}", "expected from <= to"),
        (
            "state: {mode: tmp}",
            "expected one of persistent, ephemeral",
        ),
        ("state: {directory: /}", "a folder of its own"),
        ("state: {directory: src/..}", "a folder of its own"),
        (
            "settings: {A: {B: 1}}",
            "settings.A is a map: expected text",
        ),
        (
            "functions: {ab: {urls: ['http://a']}}",
            "functions.ab has a bad name",
        ),
    ];
    let function = [
        ("", "api.command is missing: expected a list"),
        ("command: run me", "api.command is text: expected a list"),
        ("command: []", "api.command is an empty list"),
        ("command: [a, ' ']", "api.command[1] is blank"),
        ("command: [a, ~]", "api.command[1] is null"),
        ("command: [\"a\\0\"]", "NUL"),
        ("command: [a]", "annotations needs SlimFaas/Function"),
        ("annotations: {SlimFaas/Function: no}", "expected \"true\""),
        (
            "annotations: {SlimFaas/ReplicasMin: x}",
            "ReplicasMin is \"x\": expected a whole",
        ),
        (
            "annotations: {SlimFaas/ReplicasAtStart: 1001}",
            "room for the functions' 1001",
        ),
        ("workingDirectory: nowhere", "expected a folder that exists"),
        ("environment: {A=B: c}", "environment.A=B has a bad name"),
        ("health: {path: health}", "starts with /"),
        ("health: {path: '/a b'}", "a URL path"),
        ("env: {}", "did you mean environment?"),
        ("workdir: .", "did you mean workingDirectory?"),
        ("shutdown: {path: stop}", "starts with /"),
        ("shutdown: {timeoutSeconds: 0}", "a whole number from 1"),
        ("health: {timeoutSeconds: 0}", "a whole number from 1"),
        (
            "health: {startupTimeoutSeconds: -1}",
            "a whole number from 1",
        ),
        ("debugUrl: 'https://a:1'", "its scheme is not http;"),
        ("debugUrl: 'http://a'", "it has no port"),
        ("debugUrl: 'http://[::1]/a:80'", "it has no port"),
        ("debugUrl: 'http://me@a:1'", "a user name"),
        ("debugUrl: 'http://a:1?b'", "a query or a fragment"),
        ("debugUrl: 'http://a:1#b'", "a query or a fragment"),
        (
            "debugUrl: 'http://a:30020'",
            "which cluster.entrypointPort takes too",
        ),
        (
            "debugUrl: 'http://a:1'",
            "annotations needs SlimFaas/Function",
        ),
        (
            "urls: ['http://a'], debugUrl: 'http://a:1'",
            "debugUrl cannot go with urls",
        ),
        (
            "annotations: {SlimFaas/Scale: '{'}",
            "expected JSON such as",
        ),
        (
            "annotations: {SlimFaas/ReplicasMin: 3, SlimFaas/Scale: '{\"ReplicaMax\":2}'}",
            "has a ReplicaMax of 2",
        ),
        (
            "annotations: {SlimFaas/ReplicasAtStart: 3, SlimFaas/Scale: '{\"ReplicaMax\":2}'}",
            "has a ReplicaMax of 2",
        ),
        (
            "annotations: {SlimFaas/Scale: '{\"ReplicaMax\":1001}'}",
            "room for the functions' 1001",
        ),
        ("health: {periodSeconds: 0}", "a whole number from 1"),
        ("urls: ['a.test:80']", "urls[0] cannot be used: its scheme"),
        (
            "urls: ['http://a'], command: [a]",
            "command cannot go with urls",
        ),
    ];
    let top = top.map(|(text, expected)| (text.to_owned(), expected));
    let function = function.map(|(keys, it)| (format!("functions: {{api: {{{keys}}}}}"), it));
    for (text, expected) in top.into_iter().chain(function) {
        let errors = errors(&text);
        assert!(errors.contains(expected), "{text}: {errors}");
    }
}

#[test]
fn errors_never_show_a_secret() {
    for text in [
        "settings: {Token: hunter2}\n  bad: [",
        "settings:\n  Token: [hunter2]",
        "settings:\n  Token: !hunter2",
        "settings:\n  Token: *hunter2",
        "settings:\n  Token: hunter2\n  Token: hunter2",
        "settings:\n  Token: \"hunter2\\q\"",
        "functions: {api: {urls: ['http://me:hunter2@a.test']}}",
    ] {
        assert!(!errors(text).contains("hunter2"), "{}", errors(text));
    }
}

#[test]
fn thousands_of_functions_can_share_one_anchor() {
    let mut text = "x-a: &a {command: [a], annotations: {SlimFaas/Function: true}}\n".to_owned();
    text += "processPorts: {from: 5000, to: 20000}\nfunctions:\n";
    text.extend((0..12_000).map(|index| format!("  fn-{index}: {{<<: *a}}\n")));
    assert_eq!(parse(&text).unwrap().functions.len(), 12_000);
}

#[test]
fn alias_bombs_and_deep_nesting_meet_a_limit() {
    let mut bomb = "x-0: &a0 [a, a, a, a, a, a, a, a, a]\n".to_owned();
    bomb.extend((1..12).map(|level| {
        let below = format!("*a{}, ", level - 1).repeat(9);
        format!("x-{level}: &a{level} [{below}]\n")
    }));
    let wide = format!(
        "x-0: &a {}\nx-1: [{}]",
        "a".repeat(1 << 20),
        "*a, ".repeat(9999)
    );
    let flow = format!("x-0: {}", "[".repeat(100_000));
    let block = format!("x-0:\n{}a", "- ".repeat(100_000));
    for text in [bomb, wide, flow, block] {
        assert!(errors(&text).contains("limit"), "{}", errors(&text));
    }
}

#[test]
fn a_leading_tilde_is_the_home_folder() {
    let state = |path| {
        parse(&format!("state: {{directory: {path}}}"))
            .unwrap()
            .state_directory
            .unwrap()
    };
    assert_eq!(
        state("~/state"),
        std::env::home_dir().unwrap().join("state")
    );
    assert_eq!(state("~state"), std::path::absolute("~state").unwrap());
}

#[test]
fn a_revision_follows_the_definition_and_not_its_layout() {
    let revision = |entry: &str| {
        let text = format!("functions: {{api: {{{entry}}}}}");
        parse(&text).unwrap().functions[0].revision()
    };
    let distinct = [
        "command: [a], annotations: {SlimFaas/Function: true}",
        "command: [b], annotations: {SlimFaas/Function: true}",
        "command: [a], annotations: {SlimFaas/Function: true}, environment: {A: 1}",
        "command: [a], annotations: {SlimFaas/Function: true, SlimGate/Mcp: /mcp}",
        "urls: ['http://a.test']",
        "urls: ['http://b.test']",
    ];
    let revisions = std::collections::BTreeSet::from(distinct.map(revision));
    assert_eq!(revisions.len(), distinct.len());
    let reordered = "annotations: {SlimFaas/Function: 'true'}, command: ['a']";
    assert_eq!(revision(reordered), revision(distinct[0]));
}
