//! What a function sees of a request, and what the caller sees of its answer.

use axum::response::AppendHeaders;
use http::{HeaderMap, StatusCode};

use crate::support::{Function, Gateway, RawUpstream, Upstream};

#[tokio::test]
async fn path_and_query_arrive_byte_for_byte() {
    let app = Upstream::echo();
    let gateway = Gateway::before(app.url()).start().await;
    for client in [*gateway, gateway.http2()] {
        for (sent, seen) in [
            ("/a%2Fb//c/?x=1;y=%20", "/a%2Fb//c/?x=1;y=%20"),
            ("", "/"),
            ("/", "/"),
            ("?x=1", "/?x=1"),
            ("/a?", "/a?"),
            ("//a", "//a"),
            ("/%c3%A9/%zz/a+b?q=%2f&q=[1]", "/%c3%A9/%zz/a+b?q=%2f&q=[1]"),
            ("/function/app/x", "/function/app/x"),
        ] {
            let reply = client.get(&format!("/function/app{sent}")).send().await;
            assert_eq!(reply.status, 200, "{sent}");
            assert_eq!(app.targets().last().unwrap(), seen);
        }
    }
}

#[tokio::test]
async fn route_words_ignore_case_and_function_names_do_not() {
    let app = Upstream::echo();
    let gateway = Gateway::before(app.url()).start().await;
    assert_eq!(gateway.get("/FUNCTION/app/Mixed").send().await.status, 200);
    for path in ["/function/APP", "/function/app2", "/function/", "/other"] {
        gateway.get(path).send().await.refusal(404);
    }
    assert_eq!(app.targets(), ["/Mixed"]);
}

#[tokio::test]
async fn every_method_carries_its_body() {
    let app = Upstream::echo();
    let gateway = Gateway::before(app.url()).start().await;
    for client in [*gateway, gateway.http2()] {
        for method in ["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"] {
            let call = client.call(method, "/function/app").body("payload");
            assert_eq!(call.send().await.text(), "payload", "{method}");
            assert_eq!(app.last().method, method);
        }
    }
}

#[tokio::test]
async fn host_names_the_target_and_forwarding_headers_name_the_caller() {
    let app = Upstream::echo();
    let gateway = Gateway::before(app.url()).start().await;
    let call = gateway.at("127.0.0.2").get("/function/app/x");
    call.header("host", "shop.test").send().await;
    assert_eq!(app.header("host").unwrap(), app.address.to_string());
    assert_eq!(app.header("x-forwarded-host").unwrap(), "shop.test");
    assert_eq!(app.header("x-forwarded-for").unwrap(), "127.0.0.2");
    assert_eq!(app.header("x-forwarded-proto").unwrap(), "http");
    assert_eq!(app.header("x-forwarded-prefix").unwrap(), "/function/app");

    gateway.http2().get("/function/app/x").send().await;
    assert_eq!(app.header("host").unwrap(), app.address.to_string());
    let asked_for = gateway.address.to_string();
    assert_eq!(app.header("x-forwarded-host").unwrap(), asked_for);
}

#[tokio::test]
async fn forwarding_headers_are_believed_only_from_a_trusted_proxy() {
    let app = Upstream::echo();
    let setup = Gateway::before(app.url()).setting("SlimGate__TrustedProxies", "127.0.0.9");
    let gateway = setup.start().await;
    let call_from = |source| {
        (gateway.at(source).get("/function/app"))
            .header("host", "inner.test")
            .header("x-forwarded-for", "192.0.2.1")
            .header("x-forwarded-host", "outer.test")
            .header("x-forwarded-proto", "https")
            .header("x-real-ip", "192.0.2.1")
            .header("forwarded", "for=192.0.2.1")
            .header("x_forwarded_for", "192.0.2.1")
    };

    call_from("127.0.0.2").send().await;
    assert_eq!(app.header("x-forwarded-for").unwrap(), "127.0.0.2");
    assert_eq!(app.header("x-forwarded-host").unwrap(), "inner.test");
    assert_eq!(app.header("x-forwarded-proto").unwrap(), "http");
    for name in ["x-real-ip", "forwarded", "x_forwarded_for"] {
        assert_eq!(app.header(name), None, "{name}");
    }

    call_from("127.0.0.9").send().await;
    let chain = app.header("x-forwarded-for").unwrap();
    assert_eq!(chain, "192.0.2.1, 127.0.0.9");
    assert_eq!(app.header("x-forwarded-host").unwrap(), "outer.test");
    assert_eq!(app.header("x-forwarded-proto").unwrap(), "https");
}

#[tokio::test]
async fn hop_by_hop_request_headers_stop_at_the_gateway() {
    let app = Upstream::echo();
    let gateway = Gateway::before(app.url()).start().await;
    let call = (gateway.post("/function/app").body("hello"))
        .header("connection", "Upgrade, X-A, HTTP2-Settings")
        .header("upgrade", "h2c")
        .header("http2-settings", "AAMAAABk")
        .header("keep-alive", "timeout=5")
        .header("proxy-authorization", "Basic eDp5")
        .header("x-a", "1")
        .header("x-b", "2");
    let reply = call.send().await;
    assert_eq!((reply.status, reply.text()), (200, "hello"));
    for name in [
        "connection",
        "upgrade",
        "http2-settings",
        "keep-alive",
        "proxy-authorization",
        "x-a",
    ] {
        assert_eq!(app.header(name), None, "{name}");
    }
    assert_eq!(app.header("x-b").unwrap(), "2");
}

#[tokio::test]
async fn a_caller_cannot_pass_a_sync_call_off_as_an_async_try() {
    let app = Upstream::echo();
    let gateway = Gateway::before(app.url()).start().await;
    for name in [
        "slimfaas-element-id",
        "slimfaas_try_number",
        "slimfaas-last-try",
    ] {
        let call = gateway.get("/function/app").header(name, "1");
        assert_eq!(call.send().await.status, 200);
        assert_eq!(app.header(name), None);
    }
}

#[tokio::test]
async fn connection_cannot_strip_framing_or_what_the_gateway_adds() {
    let app = Upstream::echo();
    let gateway = Gateway::before(app.url()).start().await;
    let named = "Content-Length, Host, X-Forwarded-For, X-Request-Id";
    let call = gateway.post("/function/app").header("connection", named);
    assert_eq!(call.body("hello").send().await.text(), "hello");
    assert_eq!(app.header("host").unwrap(), app.address.to_string());
    assert_eq!(app.header("x-forwarded-for").unwrap(), "127.0.0.1");
    assert!(app.header("x-request-id").is_some());
}

#[tokio::test]
async fn hop_by_hop_answer_headers_stop_at_the_gateway() {
    let app = RawUpstream::new();
    let gateway = Gateway::before(app.url()).start().await;
    let call = tokio::spawn(gateway.get("/function/app").send());
    let answer = "HTTP/1.1 200 OK\r\nConnection: X-A\r\nKeep-Alive: timeout=5\r\nX-A: 1\r\n\
        X-B: 2\r\nContent-Length: 0\r\n\r\n";
    app.called().await.send(answer).await;
    let reply = call.await.unwrap();
    for name in ["connection", "keep-alive", "x-a"] {
        assert_eq!(reply.header(name), None, "{name}");
    }
    assert_eq!(reply.header("x-b"), Some("2"));
}

#[tokio::test]
async fn large_and_repeated_headers_arrive_whole() {
    let cookies = ["a=1; Expires=Wed, 21 Oct 2099 07:28:00 GMT", "b=2", "c=3"];
    let app = Upstream::new(async move |headers: HeaderMap| {
        let cookies = AppendHeaders(cookies.map(|cookie| ("set-cookie", cookie)));
        (cookies, [("x-large", headers["x-large"].clone())])
    });
    let gateway = Gateway::before(app.url()).start().await;
    let large = "x".repeat(16 * 1024);
    let call = gateway.get("/function/app").header("x-large", &large);
    let reply = call.send().await;
    assert_eq!(reply.header("x-large"), Some(&*large));
    let lines: Vec<_> = reply.headers.get_all("set-cookie").iter().collect();
    assert_eq!(lines, cookies);

    // The gateway keeps no cookie jar, so the next caller gets nothing of this one's.
    let call = gateway.get("/function/app").header("x-large", "x");
    call.send().await;
    assert_eq!(app.header("cookie"), None);
}

#[tokio::test]
async fn request_id_is_kept_or_made_and_both_ends_see_it() {
    let app = Upstream::echo();
    let gateway = Gateway::before(app.url()).start().await;
    let call = || gateway.get("/function/app");

    let reply = call().header("x-request-id", "order-17").send().await;
    assert_eq!(reply.header("x-request-id"), Some("order-17"));
    assert_eq!(app.header("x-request-id").unwrap(), "order-17");

    let (first, second) = (call().send().await, call().send().await);
    let made = app.header("x-request-id").unwrap();
    assert_eq!(second.header("x-request-id").unwrap(), made);
    assert_ne!(first.header("x-request-id").unwrap(), made);

    let refused = gateway.get("/function/other").send().await;
    assert!(refused.header("x-request-id").is_some());
}

#[tokio::test]
async fn a_functions_own_error_passes_unchanged_and_is_not_retried() {
    let app = Upstream::new(async || (StatusCode::SERVICE_UNAVAILABLE, "come back later"));
    let gateway = Gateway::before(app.url()).start().await;
    let reply = gateway.get("/function/app").send().await;
    assert_eq!((reply.status, reply.text()), (503, "come back later"));
    assert_eq!(app.seen().len(), 1);
}

#[tokio::test]
async fn only_a_location_that_names_the_replica_is_rewritten() {
    let app = Upstream::new(async |headers: HeaderMap| {
        (StatusCode::FOUND, [("location", headers["x-to"].clone())])
    });
    let gateway = Gateway::before(app.url()).start().await;
    let location = async |to: &str| {
        let call = gateway.get("/function/app").header("host", "shop.test");
        let reply = call.header("x-to", to).send().await;
        assert_eq!(reply.status, 302);
        reply.header("location").unwrap().to_owned()
    };
    let rewritten = location(&format!("{}/next/?a=%20", app.url())).await;
    assert_eq!(rewritten, "http://shop.test/function/app/next/?a=%20");
    let prefixed = location(&format!("{}/function/app/next", app.url())).await;
    assert_eq!(prefixed, "http://shop.test/function/app/next");
    let lookalike = format!("{}0/next", app.url());
    for other in ["https://login.test/x", "next", &lookalike] {
        assert_eq!(location(other).await, other);
    }
}

#[tokio::test]
async fn a_base_path_in_the_url_goes_before_the_callers_path() {
    let app = Upstream::echo();
    let function = Function::new("app", format!("{}/v1/", app.url()));
    let gateway = Gateway::with([function]).start().await;
    gateway.get("/function/app/items?a=1").send().await;
    assert_eq!(app.targets(), ["/v1/items?a=1"]);
}

#[tokio::test]
async fn an_http_1_0_caller_without_host_is_served() {
    let app = Upstream::new(async || "hello");
    let gateway = Gateway::before(app.url()).start().await;
    let mut caller = gateway.wire().await;
    caller.send("GET /function/app HTTP/1.0\r\n\r\n").await;
    assert_eq!(caller.status().await, 200);
    assert_eq!(caller.rest().await, "hello");
    assert_eq!(app.last().version, http::Version::HTTP_11);
}

#[tokio::test]
async fn a_whole_url_as_the_target_goes_only_to_the_function() {
    let (app, bystander) = (Upstream::echo(), Upstream::echo());
    let gateway = Gateway::before(app.url()).start().await;
    for (request, status) in [
        (format!("GET {}/function/app/x?y", bystander.url()), 200),
        (format!("GET {}/x", bystander.url()), 404),
        (format!("CONNECT {}", bystander.address), 404),
        ("CONNECT /function/app".to_owned(), 405),
    ] {
        let mut caller = gateway.wire().await;
        caller.ask(&request, &[]).await;
        assert_eq!(caller.status().await, status, "{request}");
    }
    assert_eq!(app.targets(), ["/x?y"]);
    assert_eq!(bystander.connections(), 0);
}

#[tokio::test]
async fn header_values_that_are_not_ascii_pass_both_ways() {
    let app = Upstream::new(async |headers: HeaderMap| [("x-name", headers["x-name"].clone())]);
    let gateway = Gateway::before(app.url()).start().await;
    for client in [*gateway, gateway.http2()] {
        let call = client.get("/function/app").header("x-name", "Zoë 山田");
        assert_eq!(call.send().await.headers["x-name"], "Zoë 山田");
    }
}
