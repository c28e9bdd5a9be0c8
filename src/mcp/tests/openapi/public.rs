//! Public documents, judged by validators that others wrote.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::*;

fn documents() -> Vec<PathBuf> {
    let beside = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared");
    let shared = std::env::var_os("SLIMGATE_SHARED").map_or(beside, PathBuf::from);
    let paths = shared
        .join("openapi")
        .read_dir()
        .unwrap()
        .map(|it| it.unwrap().path());
    let mut paths: Vec<_> = paths
        .filter(|it| {
            it.extension()
                .is_some_and(|it| it == "json" || it == "yaml")
        })
        .collect();
    paths.sort();
    assert!(!paths.is_empty());
    paths
}

#[test]
#[ignore = "needs the documents in openapi/ of SLIMGATE_SHARED, or of ../shared"]
fn every_operation_is_a_whole_tool_with_legal_unique_names() {
    for path in documents() {
        for naming in [Naming::OperationId, Naming::SlimFaas] {
            let options = Options {
                prefix: Some("some-prefix".into()),
                ..options(naming)
            };
            let api = compile(&std::fs::read(&path).unwrap(), &options).unwrap();
            let mut losses = notes(&api);
            losses.retain(|it| it.contains("skipped") || it.contains("input schema"));
            assert_eq!(losses, [""; 0], "{}", path.display());
            let mut names = HashSet::new();
            for tool in api.tools() {
                assert!(
                    is_legal(tool.name(), "_-") && names.insert(tool.name()),
                    "{tool:?}"
                );
                let input = checked(tool.input_schema().get());
                assert!(
                    input["properties"]
                        .as_object()
                        .unwrap()
                        .keys()
                        .all(|it| is_legal(it, "_.-"))
                );
            }
        }
    }
}

/// The judge gets the tools, and then asks for one request on each line.
#[test]
#[ignore = "needs those documents, and python3 with the packages of .ci/requirements.txt"]
fn generated_arguments_give_requests_that_openapi_core_accepts() {
    for path in documents() {
        let api = compile(
            &std::fs::read(&path).unwrap(),
            &options(Naming::OperationId),
        )
        .unwrap();
        let mut judge = Command::new("python3")
            .arg(concat!(
                env!("CARGO_MANIFEST_DIR"),
                "/tests/openapi/judge.py"
            ))
            .arg(&path)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut to_judge = judge.stdin.take().unwrap();
        let mut send = |it: Value| to_judge.write_all(format!("{it}\n").as_bytes()).unwrap();
        let tools = api.tools().iter();
        send(
            tools
                .map(|it| json!({"tool": it, "method": it.method().as_str(), "path": it.path()}))
                .collect(),
        );
        for line in BufReader::new(judge.stdout.take().unwrap()).lines() {
            let (name, arguments): (String, Value) = serde_json::from_str(&line.unwrap()).unwrap();
            send(match api.tool(&name).unwrap().request(&arguments) {
                Ok(request) => {
                    let headers = request.headers().iter();
                    let headers: Vec<_> = headers
                        .map(|(name, it)| (name.as_str(), it.to_str().unwrap()))
                        .collect();
                    json!({"target": request.uri().to_string(), "headers": headers, "body": STANDARD.encode(request.body())})
                }
                Err(error) => json!({"error": error.to_string()}),
            });
        }
        assert!(judge.wait().unwrap().success(), "{}", path.display());
    }
}
