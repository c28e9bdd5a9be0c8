//! Each layer by itself, in front of a service in memory, with time paused.

mod auth;
mod caller;
mod deliver;
mod front;
mod newcomer;
mod queue;
mod rate_limit;
mod shed;

use std::sync::Arc;

use slimgate_layers::Inner;
use slimgate_layers::model::{
    Body, Catalog, Function, FunctionCall, FunctionSpec, ReplicaInfo, Request, Response, Scale,
    Tags, Target, Workload,
};

/// Adds or updates a function that can sleep, with one ready replica for each id.
fn publish(
    catalog: &Catalog,
    name: &str,
    annotations: &[(&str, &str)],
    ids: &[&str],
) -> Arc<Function> {
    let replica = |id: &&str| ReplicaInfo {
        id: id.to_string(),
        endpoint: "http://127.0.0.1:1".parse().expect("a URL"),
        ready: true,
        address: id.parse().ok(),
    };
    let workload = Workload {
        spec: FunctionSpec::from_annotations(annotations.iter().copied())
            .expect("good annotations"),
        scale: Some(Scale {
            requested: ids.len() as u32,
            version: 0,
        }),
        replicas: ids.iter().map(replica).collect(),
        ..Workload::default()
    };
    catalog.update(&name.parse().expect("a name"), workload)
}

/// A request from a line such as `GET /path`.
fn request(line: &str, headers: &[(&str, &str)]) -> Request {
    let (method, uri) = line.split_once(' ').expect("a method and a path");
    let start = http::Request::builder().method(method).uri(uri);
    let request = headers
        .iter()
        .fold(start, |it, (name, value)| it.header(*name, *value));
    request.body(Body::empty()).expect("a request")
}

fn call_to(function: &Arc<Function>, line: &str) -> Request {
    let mut request = request(line, &[]);
    let call = FunctionCall {
        function: function.clone(),
        prefix_len: 0,
    };
    Tags::of_mut(&mut request).target = Some(Target::Function(call));
    request
}

/// The tags of the request that the mirror answered.
fn tags_of(response: &Response) -> &Tags {
    response.extensions().get().expect("tags")
}

/// Answers with the request's own headers, extensions and body.
fn mirror() -> impl Inner {
    tower::service_fn(async |request: Request| {
        let (head, body) = request.into_parts();
        let mut response = Response::new(body);
        (*response.headers_mut(), *response.extensions_mut()) = (head.headers, head.extensions);
        Ok(response)
    })
}
