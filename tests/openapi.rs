//! `/openapi.json`: that it is whole, and that the gateway answers as it says.

mod fuzzing;

use std::collections::BTreeSet;

use serde_json::Value;

use crate::real_clients::{output, program};
use crate::support::{Client, Gateway};

async fn document(gateway: &Client) -> Value {
    let reply = gateway.get("/openapi.json").send().await;
    assert_eq!(reply.header("content-type"), Some("application/json"));
    reply.json()
}

/// Each operation, with its method in capitals and its path.
fn operations(document: &Value) -> impl Iterator<Item = (String, &str, &Value)> {
    let paths = document["paths"].as_object().unwrap().iter();
    paths.flat_map(|(path, item)| {
        let methods = item.as_object().unwrap().iter();
        methods.map(|(method, it)| (method.to_uppercase(), path.as_str(), it))
    })
}

fn references(value: &Value) -> Vec<&str> {
    match value {
        Value::Array(items) => items.iter().flat_map(references).collect(),
        Value::Object(members) => {
            let within = members.values().flat_map(references);
            within.chain(value["$ref"].as_str()).collect()
        }
        _ => Vec::new(),
    }
}

#[tokio::test]
async fn the_document_has_every_route_and_no_other() {
    let gateway = Gateway::with([]).start().await;
    let document = document(&gateway).await;
    let described: BTreeSet<_> = operations(&document).map(|it| it.1.to_owned()).collect();
    let table = slimgate_gateway::route_table();
    let routed: BTreeSet<_> = table.templates().map(|it| it.replace("{*", "{")).collect();
    let missing = Vec::from_iter(routed.difference(&described));
    assert!(missing.is_empty(), "no handler describes {missing:?}");
    let missing = Vec::from_iter(described.difference(&routed));
    assert!(missing.is_empty(), "the route table lacks {missing:?}");
}

#[tokio::test]
async fn every_operation_has_what_a_client_generator_needs() {
    let gateway = Gateway::with([]).start().await;
    let document = document(&gateway).await;
    let mut ids = BTreeSet::new();
    for (method, path, operation) in operations(&document) {
        let at = format!("{method} {path}");
        let id = operation["operationId"].as_str().unwrap();
        assert!(ids.insert(id), "{at} shares the id {id}");
        assert!(operation["summary"].is_string(), "{at} has no summary");
        assert!(operation["tags"][0].is_string(), "{at} has no tag");
        assert!(operation["security"].is_array(), "{at} has no security");

        let parameters = operation["parameters"].as_array().into_iter().flatten();
        let in_path = parameters.filter(|it| it["in"] == "path");
        let declared: BTreeSet<_> = in_path.map(|it| it["name"].as_str().unwrap()).collect();
        let named = path.split(['{', '}']).skip(1).step_by(2).collect();
        assert_eq!(declared, named, "{at}");

        let mut statuses = operation["responses"].as_object().unwrap().keys();
        let succeeds = statuses.any(|it| !it.starts_with(['4', '5']));
        assert!(succeeds, "{at} can only fail");
    }
    for reference in references(&document) {
        let target = document.pointer(reference.trim_start_matches('#'));
        assert!(target.is_some(), "{reference} leads nowhere");
    }
}

#[tokio::test]
async fn a_bad_query_to_check_a_restore_is_refused_with_a_problem() {
    let gateway = Gateway::with([]).setting("SlimGate__AdminToken", "admin");
    let gateway = gateway.start().await;
    let call = gateway.get("/cluster/restore?bytes=many").bearer("admin");
    assert!(call.send().await.refusal(400).contains("bytes"));
}

#[tokio::test]
#[ignore = "needs openapi-spec-validator"]
async fn the_document_is_valid_openapi() {
    let gateway = Gateway::with([]).start().await;
    let file = gateway.folder().join("openapi.json");
    std::fs::write(&file, document(&gateway).await.to_string()).unwrap();
    output(program("openapi-spec-validator").arg(file)).await;
}
