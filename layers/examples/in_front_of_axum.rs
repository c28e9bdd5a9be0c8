//! The layers in front of a plain axum app that takes a second to warm up.
//!
//! ```sh
//! cargo run -p slimgate-layers --example in_front_of_axum
//! curl localhost:3000/                              # waits for the warm-up, once
//! curl localhost:3000/admin                         # 200: loopback is internal here
//! curl --interface 127.0.0.2 127.0.0.1:3000/admin   # 404: an outsider
//! curl localhost:3000/mcp -d '{"params":{"_meta":{"authToken":"abc"}}}'
//! curl localhost:3000/metrics
//! ```
//!
//! An argument gives another address to listen on.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{ConnectInfo, Request};
use axum::routing::{get, post};
use axum::{Router, ServiceExt};
use http::HeaderMap;
use http::header::AUTHORIZATION;
use prometheus::{Registry, TextEncoder};
use slimgate_layers::RouteTable;
use slimgate_layers::adapt::App;
use slimgate_layers::backpressure::BackpressureLayer;
use slimgate_layers::balance::BalanceLayer;
use slimgate_layers::body_limit::BodyLimitLayer;
use slimgate_layers::caller::CallerLayer;
use slimgate_layers::cors::CorsLayer;
use slimgate_layers::mcp_meta::{Mapping, McpMetaLayer};
use slimgate_layers::model::{
    Body, Catalog, Function, FunctionCall, FunctionSpec, Peer, Relay, ReplicaInfo, Response, Tags,
    Target, Workload,
};
use slimgate_layers::observe::ObserveLayer;
use slimgate_layers::reply::ReplyLayer;
use slimgate_layers::resolve::ResolveLayer;
use slimgate_layers::shed::ShedLayer;
use slimgate_layers::visibility::VisibilityLayer;
use slimgate_layers::wake::WakeLayer;
use tokio::sync::Notify;
use tower::ServiceBuilder;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:3000".into());
    let listener = tokio::net::TcpListener::bind(address).await?;
    let local = listener.local_addr()?;
    let registry = Registry::new();

    // The layers see the app as one function, which has no replica until it has warmed up.
    let spec = FunctionSpec::from_annotations([
        ("SlimFaas/PathsStartWithVisibility", "Private:/admin"),
        ("SlimGate/MaxConcurrency", "8"),
        ("SlimGate/Mcp", "/mcp"),
    ]);
    let mut workload = Workload {
        spec: spec.map_err(|errors| errors[0].clone())?,
        ..Workload::default()
    };
    let (catalog, name) = (Catalog::default(), "app".parse()?);
    let function = catalog.update(&name, workload.clone());

    let called = Arc::new(Notify::new());
    let waker = {
        let called = called.clone();
        move |_: &Arc<Function>| called.notify_one()
    };
    tokio::spawn(async move {
        called.notified().await;
        tokio::time::sleep(Duration::from_secs(1)).await;
        workload.replicas.push(ReplicaInfo {
            id: "self".into(),
            endpoint: local.into(),
            ready: true,
            address: None,
        });
        catalog.update(&name, workload);
    });

    let stack = ServiceBuilder::new()
        .map_request(move |mut request: Request| {
            if let Some(&ConnectInfo::<SocketAddr>(remote)) = request.extensions().get() {
                Tags::of_mut(&mut request).peer = Some(Peer {
                    remote: remote.ip(),
                    local: local.ip(),
                    port: 0,
                    is_tls: false,
                    relay: Relay::None,
                });
            }
            request.map(Body::new)
        })
        .map_response(|response: Response| response.map(axum::body::Body::new))
        .layer(ObserveLayer::new(
            &registry,
            RouteTable::new(["/", "/admin", "/mcp"]),
        )?)
        .layer(CorsLayer::new(&["*".into()]))
        .layer(ReplyLayer)
        .layer(ShedLayer::default())
        .layer(ResolveLayer(Target::Function(FunctionCall {
            function,
            prefix_len: 0,
        })))
        .layer(McpMetaLayer::new(Mapping::new(
            [("authToken".into(), AUTHORIZATION)].into(),
        )?))
        .layer(CallerLayer {
            local: true,
            ..CallerLayer::default()
        })
        .layer(VisibilityLayer)
        .layer(BodyLimitLayer(1 << 20))
        .layer(BackpressureLayer {
            per_function: 100,
            per_node: 100,
            open_per_function: 1000,
        })
        .layer(WakeLayer(waker))
        .layer(BalanceLayer)
        .service(App(app(registry)));

    println!("listening on http://{local}");
    let service = ServiceExt::<Request>::into_make_service_with_connect_info::<SocketAddr>(stack);
    Ok(axum::serve(listener, service).await?)
}

/// Knows nothing of the layers.
fn app(registry: Registry) -> Router {
    let metrics = async move || {
        TextEncoder
            .encode_to_string(&registry.gather())
            .map_err(|it| it.to_string())
    };
    let mcp = async |headers: HeaderMap| {
        format!(
            "Authorization: {:?}\n",
            headers.get(AUTHORIZATION).map(|it| it.to_str())
        )
    };
    Router::new()
        .route("/", get("Hello.\n"))
        .route("/admin", get("Only internal callers see this.\n"))
        .route("/mcp", post(mcp))
        .route("/metrics", get(metrics))
}
