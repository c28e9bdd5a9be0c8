//! Callers that close only their sending side.

use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::project::{Project, Running};
use super::waking::{drowsy, outlast_idle_timeout};
use crate::support::within;

async fn call(up: &Running, path: &str, body: &str) -> TcpStream {
    let length = body.len();
    let request = format!(
        "POST /function/api/{path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n{body}"
    );
    let mut socket = up.socket().await.unwrap();
    socket.write_all(request.as_bytes()).await.unwrap();
    socket
}

async fn rest(mut socket: TcpStream) -> String {
    let mut answer = String::new();
    let read = within("the answer", socket.read_to_string(&mut answer));
    read.await.unwrap();
    answer
}

#[tokio::test]
async fn a_caller_that_closes_only_its_sending_side_gets_the_whole_answer() {
    let project = Project::new()
        .function("api", json!({ "environment": { "GATED": 1 } }))
        .function("clock", drowsy());
    let up = project.up().await;
    let body = "x".repeat(10_000);
    let mut callers = Vec::new();
    for (path, body, end) in [("hold", "", "last\r\n0\r\n\r\n"), ("echo", &body, &body)] {
        let mut socket = call(&up, path, body).await;
        socket.shutdown().await.unwrap();
        callers.push((socket, end));
    }
    // The node looks for callers that have left while they wait, and while the answer streams.
    for step in ["api/gate", "api/release"] {
        outlast_idle_timeout(&up).await;
        outlast_idle_timeout(&up).await;
        project.touch(step);
    }
    for (socket, end) in callers {
        let answer = rest(socket).await;
        assert!(
            answer.starts_with("HTTP/1.1 200 OK\r\n") && answer.ends_with(end),
            "{answer}"
        );
    }
}

#[tokio::test]
async fn an_answer_that_keeps_flowing_outlasts_a_half_close_in_its_middle() {
    let project = Project::new()
        .function("api", json!({}))
        .function("clock", drowsy());
    let up = project.up().await;
    let mut socket = call(&up, "drip", "").await;
    within("the answer's start", socket.read_u8())
        .await
        .unwrap();
    socket.shutdown().await.unwrap();
    outlast_idle_timeout(&up).await;
    outlast_idle_timeout(&up).await;
    project.touch("api/release");
    let answer = rest(socket).await;
    assert!(answer.ends_with(".\r\n0\r\n\r\n"), "{answer}");
}

#[tokio::test]
async fn a_caller_that_leaves_after_a_half_close_ends_its_call() {
    let project = Project::new().function("api", drowsy());
    let up = project.up().await;
    let mut socket = call(&up, "stuck", "").await;
    project.until_noted("api/call-began", 1).await;
    socket.shutdown().await.unwrap();
    // With nothing unread, closing the socket sends the node nothing more.
    within("the first byte", socket.read_u8()).await.unwrap();
    drop(socket);
    project.until_noted("api/call-ended", 1).await;
    up.until_size("api", (0, 0)).await;
}
