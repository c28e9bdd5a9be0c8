//! The JSON Schema: the committed copy, and what a validator that is not ours makes of it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use super::Folder;
use crate::support::run;

const GOOD: &[&str] = &[
    "x-any: [1]\njobs: {}\nstate:",
    "name: 2027\ncluster: {nodes: '${NODES}', entrypointPort: '4000', nodeLogLevel: debug}",
    "processes: {db: {command: [a, 1, true, {port}], port: auto, restartPolicy: OnFailure}}",
    "functions: {api: {debugUrl: 'http://localhost:81/a', annotations: {SlimFaas/Function: 'True'}}}",
    "jobs: {sum: {command: [a], annotations: {SlimFaas/Job: true}, resources: {limits: {cpu: 0.5}}}}",
    "x-a: &a {urls: ['https://a.test/v1']}\nfunctions: {api: {<<: *a, health: ~}}",
];

const BAD: &[&str] = &[
    "- a",
    "nmae: a",
    "name: a b",
    "schemaVersion: 2",
    "cluster: {nodes: 8}",
    "cluster: {entrypointPort: many}",
    "state: {mode: tmp}",
    "settings: {A: {B: 1}}",
    "jobs: {sum: {}}",
    "jobs: {sum: {command: [a]}}",
    "jobs: {sum: {command: [a], annotations: {SlimFaas/Job: true}, backoffLimit: -1}}",
    "jobs: {sum: {command: [a], annotations: {SlimFaas/Job: true}, resources: {limits: {cpu: x}}}}",
    "functions: {ab: {urls: ['http://a']}}",
    "functions: {api: {}}",
    "functions: {api: {command: [a]}}",
    "functions: {api: {command: [a], annotations: {SlimFaas/Function: false}}}",
    "functions: {api: {command: a b, annotations: {SlimFaas/Function: true}}}",
    "functions: {api: {debugUrl: 'http://a', annotations: {SlimFaas/Function: true}}}",
    "functions: {api: {urls: ['a.test']}}",
    "functions: {api: {urls: ['http://a'], command: [a]}}",
    "processes: {db: {port: 1}}",
    "processes: {db: {command: []}}",
    "processes: {db: {command: [a, ' ']}}",
    "processes: {db: {command: [a], port: 65536}}",
    "processes: {db: {command: [a], restartPolicy: often}}",
];

fn config() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("config")
}

/// Whether `check-jsonschema` accepts each of `files`.
async fn verdicts(schema: &Path, files: &[PathBuf]) -> Vec<bool> {
    let mut command = Command::new("check-jsonschema");
    command
        .args(["--output-format", "json", "--schemafile"])
        .arg(schema)
        .args(files);
    let finished = run(&mut command).await;
    let report: Value = finished
        .stdout
        .parse()
        .unwrap_or_else(|_| panic!("{finished:?}"));
    assert!(
        report["parse_errors"].as_array().is_none_or(Vec::is_empty),
        "{report}"
    );
    let errors = report["errors"].as_array().unwrap();
    let accepts = |file: &PathBuf| {
        errors
            .iter()
            .all(|it| it["filename"] != file.to_str().unwrap())
    };
    files.iter().map(accepts).collect()
}

#[tokio::test]
async fn the_committed_schema_is_the_one_that_is_printed() {
    let printed = Folder::with(&[]).run("local schema").await.stdout;
    let committed = fs::read_to_string(config().join("manifest.schema.json")).unwrap();
    assert!(
        printed.parse::<Value>().unwrap() == committed.parse::<Value>().unwrap(),
        "run `slimgate local schema > config/manifest.schema.json`"
    );
}

#[tokio::test]
#[ignore = "needs check-jsonschema"]
async fn an_independent_validator_agrees_with_validate() {
    let folder = Folder::with(&[("values", "NODES=3")]);
    folder.run("local init").await;
    let mut cases = vec![(folder.path("slimfaas.local.yaml"), true)];
    for entry in fs::read_dir(config()).unwrap() {
        let path = entry.unwrap().path();
        let sample = if path.is_dir() {
            path.join("slimfaas.local.yaml")
        } else {
            path
        };
        if sample.extension().is_some_and(|it| it == "yaml") && sample.exists() {
            cases.push((sample, true));
        }
    }
    assert!(cases.len() >= 3);
    for (index, text) in GOOD.iter().chain(BAD).enumerate() {
        let (name, is_good) = (format!("{index}.yaml"), index < GOOD.len());
        folder.write(&name, text);
        let checked = folder
            .run(&format!("local validate --env-file values -f {name}"))
            .await;
        assert_eq!(checked.code == Some(0), is_good, "{text}: {checked:?}");
        cases.push((folder.path(&name), is_good));
    }
    let files = Vec::from_iter(cases.iter().map(|it| it.0.clone()));
    let verdicts = verdicts(&config().join("manifest.schema.json"), &files).await;
    for ((file, is_good), verdict) in cases.iter().zip(verdicts) {
        assert_eq!(verdict, *is_good, "{}", fs::read_to_string(file).unwrap());
    }
}

#[tokio::test]
#[ignore = "needs check-jsonschema"]
async fn the_schema_of_an_overlay_requires_no_key() {
    let folder = Folder::with(&[
        ("good.yaml", "functions: {api: {health: {path: /}}, old: ~}"),
        ("bad.yaml", "functions: {api: {helth: {path: /}}}"),
    ]);
    folder.write(
        "schema.json",
        &folder.run("local schema --overlay").await.stdout,
    );
    let files = ["good.yaml", "bad.yaml"].map(|name| folder.path(name));
    assert_eq!(
        verdicts(&folder.path("schema.json"), &files).await,
        [true, false]
    );
}
