//! Clients that others wrote, calling a function by its host name.

use super::{HOST, start};
use crate::real_clients::{curl, output, program, python};
use crate::support::{Client, Function, Gateway, Process, Upstream, run};
use crate::tls::Authority;

const SERVICE: &str = r#"syntax = "proto3";
package pkg;
message Text { string text = 1; }
service Service {
  rpc Shout(Text) returns (Text);
  rpc Fail(Text) returns (Text);
  rpc Chat(stream Text) returns (stream Text);
}"#;

async fn hosting(url: String) -> (Gateway, Client) {
    let authority = Authority::new();
    let function = Function::new("app", url).annotation("SlimGate/Hosts", HOST);
    let setup = (authority.secure(Gateway::with([function])))
        .setting("SlimGate__Tls__RedirectHttp", "true")
        .file("authority.pem", authority.0.pem())
        .file("service.proto", SERVICE);
    start(setup).await
}

#[tokio::test]
#[ignore = "needs curl"]
async fn curl_follows_the_redirect_and_uploads_in_each_protocol() {
    let app = Upstream::new(async |body: String| body);
    let (gateway, secure) = hosting(app.url()).await;
    let text = "0123456789\n".repeat(150_000);
    std::fs::write(gateway.folder().join("upload"), &text).unwrap();
    for (flag, version) in [("--http1.1", "1.1"), ("--http2", "2")] {
        let mut curl = curl();
        for port in [gateway.address.port(), secure.address.port()] {
            curl.args(["--resolve", &format!("{HOST}:{port}:127.0.0.1")]);
        }
        curl.current_dir(gateway.folder())
            .args([flag, "--location", "--cacert", "authority.pem"])
            .args(["--data-binary", "@upload", "--write-out", "%{http_version}"])
            .arg(format!("http://{HOST}:{}/a?b", gateway.address.port()));
        assert!(output(&mut curl).await == text.clone() + version, "{flag}");
        assert_eq!(app.header("x-forwarded-proto").unwrap(), "https");
    }
    assert_eq!(app.targets(), ["/a?b"; 2]);
}

#[tokio::test]
#[ignore = "needs grpcurl, and python3 with grpcio"]
async fn grpcurl_calls_streams_and_reads_a_failure() {
    let mut server = Process::spawn(&mut python("grpc_server.py"));
    let (gateway, secure) = hosting(server.line("http://127.0.0.1:").await).await;
    let call = async |method: &str, messages: &str| {
        let mut grpcurl = program("grpcurl");
        grpcurl
            .current_dir(gateway.folder())
            .args(["-cacert", "authority.pem", "-authority", HOST])
            .args(["-proto", "service.proto", "-d", messages])
            .args([secure.address.to_string(), format!("pkg.Service/{method}")]);
        run(&mut grpcurl).await
    };
    call("Shout", r#"{"text":"hello"}"#).await.ended(0, "HELLO");
    let chat = call("Chat", r#"{"text":"one"}{"text":"two"}"#).await;
    chat.ended(0, "ONE");
    chat.ended(0, "TWO");
    // 64 and the status, which is NOT_FOUND.
    call("Fail", "{}").await.ended(69, "no such thing");
}
