//! Overlays, variables and env files.

use std::os::unix::ffi::OsStringExt;

use super::super::source::Source;
use super::*;

const BASE: &str = "\
name: base
cluster: {nodes: 3, entrypointPort: 4000}
settings: {Data__DefaultVisibility: Public, McpMetaHeaderMapping__a: X-A}
functions:
  api:
    command: [a, b, c]
    environment: {A: 1, B: 2, C: 3, D: 4}
    annotations: {SlimFaas/Function: true}
    health: {path: /live}
  old: {urls: ['http://a.test']}
";

/// Reads `0.yaml`, `1.yaml`… with `0.env`, `1.env`… and an environment.
fn load(files: &[&str], env_files: &[&str], real: &[(&str, &str)]) -> Result<Manifest, String> {
    let sources = |texts: &[&str], first_rank: usize, extension: &str| -> Vec<_> {
        let source = |(index, text): (usize, &&str)| {
            let name = format!("{index}.{extension}");
            Source::new(first_rank + index, Path::new(&name), text)
        };
        texts.iter().enumerate().map(source).collect()
    };
    let (files, env_files) = (
        sources(files, 0, "yaml"),
        sources(env_files, files.len(), "env"),
    );
    let real = real.iter().map(|(name, value)| (name.into(), value.into()));
    load::read(&files[0], &files[1..], &env_files, real).map_err(|error| error.to_string())
}

fn pairs(map: &BTreeMap<String, String>) -> String {
    Vec::from_iter(map.iter().map(|(name, value)| format!("{name}={value}"))).join(" ")
}

/// The value that `${V}` has with this env file.
pub(super) fn value(env_file: &str) -> Result<String, String> {
    let manifest = load(&["settings: {V: '${V}'}"], &[env_file], &[])?;
    Ok(manifest.settings["V"].clone())
}

#[test]
fn maps_merge_lists_and_text_replace_and_null_deletes() {
    let first = "\
name: first
cluster: {nodes: 1}
functions:
  api:
    command: [d]
    health: null
    environment:
      A: ~
      B:
      C: ''
      E: 5
  old: ~
  new: {urls: ['http://b.test'], health: ~}
";
    let manifest = load(&[BASE, first, "# nothing", "name: last"], &[], &[]).unwrap();
    assert_eq!(manifest.name, "last");
    assert_eq!(
        (manifest.cluster.nodes, manifest.cluster.entrypoint_port),
        (1, 4000)
    );
    let names = Vec::from_iter(manifest.functions.iter().map(|it| it.name.as_str()));
    assert_eq!(names, ["api", "new"]);
    let Runs::Process(program, health) = &manifest.functions[0].runs else {
        panic!("api has no program");
    };
    assert_eq!(program.command, ["d"]);
    assert_eq!(pairs(&program.environment), "C= D=4 E=5");
    assert_eq!((&*health.path, health.needs_success), ("/health", false));
}

#[test]
fn an_overlay_matches_keys_in_any_case_except_the_users_own() {
    let overlay = "\
CLUSTER: {Nodes: 1}
settings: {'data:defaultvisibility': Private, McpMetaHeaderMapping__A: X-B}
Functions: {API: {Environment: {a: 9}, Annotations: {other: x, Other: y}}}
";
    let manifest = load(&[BASE, overlay], &[], &[]).unwrap();
    assert_eq!(manifest.cluster.nodes, 1);
    assert_eq!(
        pairs(&manifest.settings),
        "Data__DefaultVisibility=Private McpMetaHeaderMapping__A=X-B McpMetaHeaderMapping__a=X-A"
    );
    let api = &manifest.functions[0];
    assert_eq!(pairs(&program(api).environment), "A=1 B=2 C=3 D=4 a=9");
    assert_eq!(
        pairs(&api.annotations),
        "Other=y SlimFaas/Function=true other=x"
    );
}

#[test]
fn only_the_merged_result_is_checked() {
    let broken = "name: ${UNSET}\nhelth: 1\ncluster: {nodes: 9}\nfunctions: {api: {}}";
    let mend = "name: a\nhelth: ~\ncluster: {nodes: 1}\nfunctions: {api: {urls: ['http://a']}}";
    assert_eq!(load(&[broken, mend], &[], &[]).unwrap().name, "a");
}

#[test]
fn each_error_names_the_file_that_gave_the_value() {
    let base = format!("{BASE}stat: {{}}\n");
    let overlay = "name: a\nname: b\nfunctions:\n  api:\n    health:\n      path: x\n";
    let errors = load(&[&base, overlay], &["\nwhat"], &[]).err().unwrap();
    let expected = "\
0.yaml:11: stat is an unknown key: did you mean state?
1.yaml:2: name is given twice: also at 1.yaml:1
1.yaml:6: functions.api.health.path is \"x\": expected a URL path that starts with /
0.env:2: this line has no '=': expected NAME=value";
    assert_eq!(errors, expected);
}

#[test]
fn each_file_must_be_one_map() {
    let errors = load(&["a: [", BASE, "a: 1\n---\nb: 1"], &[], &[])
        .err()
        .unwrap();
    let files = Vec::from_iter(errors.lines().map(|line| &line[..6]));
    assert_eq!(files, ["0.yaml", "2.yaml"], "{errors}");
    let errors = load(&[BASE, "- a"], &[], &[]).err().unwrap();
    assert!(
        errors.starts_with("1.yaml:1: the manifest is a list"),
        "{errors}"
    );
    assert_eq!(errors.lines().count(), 1, "{errors}");
}

#[test]
fn the_environment_beats_a_later_env_file_which_beats_an_earlier() {
    let text = "cluster:\n  nodes: ${N}\nsettings:\n  V: ${A}-${B}-${_c1}${EMPTY}";
    let env_files = ["N=3\nA=1\nB=1\n_c1=1", "B=2\n_c1=2\nEMPTY=2"];
    let manifest = load(&[text], &env_files, &[("_c1", "3"), ("EMPTY", "")]).unwrap();
    assert_eq!(
        (manifest.cluster.nodes, &*manifest.settings["V"]),
        (3, "1-2-3")
    );
}

#[test]
fn one_pass_fills_in_values_and_leaves_all_other_text() {
    let others = "$A ${1A} ${A:-b} ${} ${A ${app} ${namespace}";
    let text = format!("x-unread: ${{UNSET}}\nsettings: {{'${{A}}': '{others}', V: '$${{A}}'}}");
    let real = [("A", "${B}: [\"x\"] #y\n"), ("B", "b"), ("app", "other")];
    let manifest = load(&[&text], &[], &real).unwrap();
    assert_eq!(manifest.settings["${A}"], others);
    assert_eq!(manifest.settings["V"], "$${B}: [\"x\"] #y\n");
    let [warning] = &manifest.warnings[..] else {
        panic!("{:?}", manifest.warnings);
    };
    assert!(
        warning
            .to_string()
            .ends_with("${NAME:-default} is not filled in")
    );
}

#[test]
fn a_variable_that_is_not_set_is_one_error() {
    let text = "processes:\n  db:\n    port: ${P}\n    command: [a, '{port}', '${entrypoint}']";
    let expected = "\
0.yaml:3: processes.db.port uses ${P}, which is not set: \
set it in the environment or an --env-file, or write $P for a shell
0.yaml:4: processes.db.command[2] uses ${entrypoint}, which is not set: \
write {entrypoint} for the placeholder";
    assert_eq!(load(&[text], &[], &[]).err().unwrap(), expected);
}

#[test]
fn errors_show_stars_for_what_a_variable_gave() {
    let real = [
        ("S", "hunter2"),
        ("N", "5432"),
        ("J", r#"{"ReplicaMax":"hunter2"}"#),
    ];
    let function = |keys| format!("functions: {{api: {{{keys}}}}}");
    for text in [
        "name: 'a ${S}'".to_owned(),
        "cluster: {nodes: '${S}'}".into(),
        "cluster: {nodes: 3, raftPortBase: '${N}'}".into(),
        "processPorts: {from: '${N}', to: 5}".into(),
        "processes: {a: {port: 543}, b: {port: '${N}'}, c: {port: '${N}'}}".into(),
        function("workingDirectory: '${S}'"),
        function("command: ['{processes.${S}.port}']"),
        function("annotations: {SlimFaas/Function: '${S}'}"),
        function("annotations: {SlimFaas/ReplicasMin: '${S}'}"),
        function("annotations: {SlimFaas/Scale: '${J}'}"),
        function("annotations: {SlimFaas/Configuration: '\"${S}\"'}"),
        function("annotations: {SlimFaas/DependsOn: 'processes:${S}'}"),
    ] {
        let errors = load(&[&text], &[], &real).err().unwrap();
        let leaks = errors.contains("hunter2") || errors.contains("543");
        assert!(errors.contains("***") && !leaks, "{text}: {errors}");
    }
}

#[test]
fn variables_must_be_text_and_meet_a_limit() {
    let big = "a".repeat(1 << 20);
    let text = format!("settings: {{V: '{}'}}", "${A}".repeat(10_000));
    let errors = load(&[&text], &[], &[("A", &big)]).err().unwrap();
    assert!(
        errors.ends_with("limit of 32 MiB of text from variables"),
        "{errors}"
    );

    let file = Source::new(0, Path::new("m.yaml"), "name: ${A}");
    let real = [("A".into(), OsStringExt::from_vec(vec![0xff]))];
    let error = load::read(&file, &[], &[], real.into_iter()).err().unwrap();
    assert!(error.to_string().ends_with("not UTF-8 text"), "{error}");
}

#[test]
fn env_files_follow_the_rules_of_quotes_and_comments() {
    for (line, expected) in [
        ("V=a b", "a b"),
        ("  export \t V = a  ", "a"),
        ("export=1\nexportV=2\nV=3\n#V=4", "3"),
        ("V=1\nV=2", "2"),
        ("V=", ""),
        ("V= # none", ""),
        ("V=#a#b #c", "#a#b"),
        ("V=a=b\t# c", "a=b"),
        ("V=it's \"so\"", "it's \"so\""),
        (r#"V='a\n "b" #c' # d"#, r#"a\n "b" #c"#),
        (r#"V=" \\ \" \n \r \t #c" # d"#, " \\ \" \n \r \t #c"),
        (r#"V="C:\Users""#, r"C:\Users"),
        ("A=1\nV=${A}$A", "${A}$A"),
    ] {
        assert_eq!(value(line).as_deref(), Ok(expected), "{line}");
        for end in ["\r\n", "\r"] {
            let saved = format!("\u{feff}{}{end}", line.replace('\n', end));
            assert_eq!(value(&saved).as_deref(), Ok(expected), "{saved:?}");
        }
    }
}

#[test]
fn a_bad_line_of_an_env_file_is_named_and_not_shown() {
    for (line, cause) in [
        ("hunter2", "has no '='"),
        ("hunter2+a=", "has a bad name"),
        ("=hunter2", "has a bad name"),
        ("1A=hunter2", "has a bad name"),
        ("A=\"hunter2\\\"", "quote is not closed"),
        ("A='hunter2", "quote is not closed"),
        ("A='a'hunter2", "text after its closing quote"),
    ] {
        let error = value(&format!("V=1\r\n{line}")).unwrap_err();
        assert!(
            error.starts_with("0.env:2: ") && error.contains(cause),
            "{line}: {error}"
        );
        assert!(!error.contains("hunter2"), "{error}");
    }
}
