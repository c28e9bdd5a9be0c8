//! Messages of every revision, good and bad.

#![expect(clippy::unwrap_used, reason = "a panic is how a test's helper fails")]

use http::HeaderMap;
use serde_json::{Value, json};
use slimgate_mcp::protocol::{self, Error, MAX_BATCH, META_CAPABILITIES, META_VERSION, Revision};

const MODERN: &str = "2026-07-28";

fn verdict(error: &Error) -> (u16, i64) {
    let json: Value = serde_json::from_slice(&error.to_json(None)).unwrap();
    let status = error.to_response(None).status().as_u16();
    (status, json["error"]["code"].as_i64().unwrap())
}

fn revision(method: &str, params: Value, headers: &[(&str, &str)]) -> Result<Revision, (u16, i64)> {
    let body = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }).to_string();
    let line = |(name, value): &(&str, &str)| (name.parse().unwrap(), value.parse().unwrap());
    let headers: HeaderMap = headers.iter().map(line).collect();
    let messages = protocol::parse(body.as_bytes()).unwrap();
    (messages.all()[0].revision(&headers)).map_err(|error| verdict(&error))
}

#[test]
fn what_is_no_message_is_told_from_what_is_no_json() {
    let ping = r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#;
    let too_many = format!("[{}]", [ping; MAX_BATCH + 1].join(","));
    for (body, code) in [
        ("", -32700),
        ("{", -32700),
        (&format!("{ping} x"), -32700),
        ("7", -32600),
        ("[]", -32600),
        ("[1]", -32600),
        (&too_many, -32600),
        (r#"{"id":1,"method":"ping"}"#, -32600),
        (r#"{"jsonrpc":"2.0","id":null,"method":"ping"}"#, -32600),
        (r#"{"jsonrpc":"2.0","id":1,"method":7}"#, -32600),
        (r#"{"jsonrpc":"2.0","id":1}"#, -32600),
    ] {
        let error = protocol::parse(body.as_bytes()).unwrap_err();
        assert_eq!(verdict(&error), (400, code), "{body}");
    }
    assert!(protocol::parse(format!("\u{feff}{ping}\r\n").as_bytes()).is_ok());
}

#[test]
fn a_name_that_servers_would_read_differently_is_refused() {
    for params in [
        r#""params":{"name":"a","name":"b"}"#,
        r#""params":{"name":"a","n\u0061me":"b"}"#,
        r#""params":{"name":"a","NAME":"b"}"#,
        r#""params":{"name":"a"},"paramſ":{"name":"b"}"#,
    ] {
        let body = format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call",{params}}}"#);
        assert!(protocol::parse(body.as_bytes()).is_err(), "{params}");
    }
}

#[test]
fn a_legacy_revision_comes_from_the_handshake_or_the_header() {
    use Revision::*;
    for (asked, agreed) in [
        ("2025-03-26", March2025),
        ("2025-06-18", June2025),
        ("2024-11-05", November2025),
        (MODERN, November2025),
    ] {
        let params = json!({ "protocolVersion": asked });
        assert_eq!(revision("initialize", params, &[]), Ok(agreed));
    }
    let with = |version| revision("ping", json!({}), &[("mcp-protocol-version", version)]);
    assert_eq!(revision("ping", json!({}), &[]), Ok(March2025));
    assert_eq!(with("2025-06-18"), Ok(June2025));
    assert_eq!(with("1999-01-01"), Err((400, -32022)));
    assert_eq!(with(MODERN), Err((400, -32602)));
}

#[test]
fn a_modern_request_needs_its_meta_and_headers_that_agree() {
    let call = |version: &str, headers: &[(&str, &str)]| {
        let meta = json!({ META_VERSION: version, META_CAPABILITIES: {} });
        revision("tools/call", json!({ "name": "é", "_meta": meta }), headers)
    };
    let good = [
        ("mcp-protocol-version", MODERN),
        ("mcp-method", "tools/call"),
        ("mcp-name", "=?base64?w6k=?="),
    ];
    assert_eq!(call(MODERN, &good), Ok(Revision::July2026));
    for at in 0..good.len() {
        let (mut missing, mut wrong, mut twice) = (good.to_vec(), good, good.to_vec());
        twice.push(missing.remove(at));
        wrong[at].1 = "other";
        for headers in [&missing[..], &wrong, &twice] {
            assert_eq!(call(MODERN, headers), Err((400, -32020)), "{headers:?}");
        }
    }
    let future = [("mcp-protocol-version", "2999-01-01")];
    assert_eq!(call("2999-01-01", &future), Err((400, -32022)));
    let bare = json!({ "_meta": { META_VERSION: MODERN } });
    assert_eq!(revision("tools/call", bare, &good), Err((400, -32602)));
}

#[test]
fn an_id_comes_back_as_it_was_written() {
    let body = br#"{"jsonrpc":"2.0","id":12345678901234567890123,"method":"ping"}"#;
    let id = protocol::parse(body).unwrap().all()[0].id.unwrap();
    let answer = protocol::result(id, Revision::July2026, &json!({ "a": 1 }));
    assert_eq!(
        String::from_utf8(answer).unwrap(),
        r#"{"jsonrpc":"2.0","id":12345678901234567890123,"result":{"resultType":"complete","a":1}}"#
    );
}

mod properties {
    use proptest::prelude::*;
    use slimgate_fuzz::{altered, mistyped, seeded};

    use super::*;

    const KEYS: &str = "id¦method¦Method¦params¦paramſ¦name¦NAME¦uri¦result";
    const WORDS: &str = r#""¦\¦,¦{¦}¦[¦]¦"name":"b",¦"n\u0061me":"b",¦"method":"ping","#;

    fn body() -> impl Strategy<Value = String> {
        let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call",
            "params": {"name": "a", "arguments": {"name": "c"}, "_meta": {}}});
        let valid = prop::sample::select(vec![json!([call, call]), call]);
        prop_oneof![
            altered(valid.clone(), KEYS, json!(["resources/read"])).prop_map(|it| it.to_string()),
            mistyped(valid.prop_map(|it| it.to_string()), WORDS),
        ]
    }

    proptest! {
        #![proptest_config(seeded(500))]

        /// serde_json keeps the last of two members, and so do most servers.
        #[test]
        fn a_server_reads_the_call_that_was_judged(body in body()) {
            let Ok(messages) = protocol::parse(body.as_bytes()) else {
                return Ok(());
            };
            for message in messages.all() {
                // It refuses some numbers and escapes, which the gateway passes on unread.
                if let Ok(theirs) = serde_json::from_str::<Value>(message.raw) {
                    prop_assert_eq!(theirs["method"].as_str().unwrap_or_default(), &message.method);
                    let key = if message.method == "resources/read" { "uri" } else { "name" };
                    prop_assert_eq!(theirs["params"][key].as_str(), message.name.as_deref());
                }
            }
        }
    }
}
