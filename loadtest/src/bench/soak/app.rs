//! The function that the soak calls: the common one, with streams, a tool and slow work.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use axum::body::Body;
use axum::extract::{Path, Request};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use futures_util::{StreamExt, TryStreamExt, future, stream};
use hyper::header::CONTENT_TYPE;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::time::sleep;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;
use tokio_tungstenite::tungstenite::protocol::Role;

use crate::function;

pub(super) const EVENTS: [&str; 3] = ["data: 1\n\n", "data: 2\n\n", "data: 3\n\n"];
const PAUSE: Duration = Duration::from_millis(20);

pub(crate) async fn serve(options: function::Options) -> Result<()> {
    let double = async |Path(number): Path<u64>| Json(json!({ "double": number * 2 }));
    let routes = Router::new()
        .route("/work", get(async || sleep(PAUSE).await))
        .route("/events", get(events))
        .route("/socket", get(socket))
        .route("/openapi.json", get(document))
        .route("/double/{number}", get(double));
    function::serve_with(options, Router::new().nest("/soak", routes)).await
}

async fn events() -> impl IntoResponse {
    let events = stream::iter(EVENTS).then(async |event| {
        sleep(PAUSE).await;
        Ok::<_, Infallible>(event)
    });
    let media_type = [(CONTENT_TYPE, "text/event-stream")];
    (media_type, Body::from_stream(events))
}

/// Sends each message back.
async fn socket(mut request: Request) -> impl IntoResponse {
    let upgrade = hyper::upgrade::on(&mut request);
    tokio::spawn(async {
        let wire = TokioIo::new(upgrade.await?);
        let socket = WebSocketStream::from_raw_socket(wire, Role::Server, None);
        let (writer, reader) = socket.await.split();
        let messages = reader.try_filter(|it| future::ready(it.is_text()));
        anyhow::Ok(messages.forward(writer).await?)
    });
    create_response_with_body(&request, Body::empty).map_err(|error| error.to_string())
}

async fn document() -> Json<Value> {
    let number = json!({ "name": "number", "in": "path", "required": true, "schema": { "type": "integer" } });
    Json(json!({
        "openapi": "3.0.3",
        "info": { "title": "Soak", "version": "1" },
        "paths": { "/soak/double/{number}": { "get": {
            "operationId": "double",
            "parameters": [number],
            "responses": { "200": { "description": "Twice the number" } },
        } } },
    }))
}
