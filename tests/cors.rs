//! Calls from web pages on other origins.

use crate::support::{Call, Gateway, Upstream};

const ALLOWED: &str = "access-control-allow-origin";

fn preflight(gateway: &Gateway, origin: &str) -> Call {
    (gateway.call("OPTIONS", "/function/app/x"))
        .header("origin", origin)
        .header("access-control-request-method", "PUT")
        .header("access-control-request-headers", "authorization,x-custom")
}

#[tokio::test]
async fn the_gateway_answers_a_preflight_itself() {
    let app = Upstream::echo();
    let gateway = Gateway::before(app.url()).start().await;
    let reply = preflight(&gateway, "https://shop.test").send().await;
    assert_eq!((reply.status, reply.header(ALLOWED)), (204, Some("*")));
    let methods = reply.header("access-control-allow-methods").unwrap();
    assert!(methods == "*" || methods.contains("PUT"), "{methods}");
    // Browsers do not let `*` stand for Authorization.
    let headers = reply.header("access-control-allow-headers");
    assert_eq!(headers, Some("authorization,x-custom"));
    assert_eq!(reply.header("access-control-allow-credentials"), None);
    assert!(app.seen().is_empty());
}

#[tokio::test]
async fn an_options_call_that_is_no_preflight_reaches_the_function() {
    let app = Upstream::new(async || "mine");
    let gateway = Gateway::before(app.url()).start().await;
    let call = || gateway.call("OPTIONS", "/function/app");
    for call in [call(), call().header("origin", "https://shop.test")] {
        assert_eq!(call.send().await.text(), "mine");
    }
}

#[tokio::test]
async fn a_page_can_read_answers_and_refusals() {
    let app = Upstream::echo();
    let gateway = Gateway::before(app.url()).start().await;
    for (path, status) in [("/function/app", 200), ("/function/other", 404)] {
        let call = gateway.get(path).header("origin", "https://shop.test");
        let reply = call.send().await;
        assert_eq!((reply.status, reply.header(ALLOWED)), (status, Some("*")));
    }
}

#[tokio::test]
async fn a_functions_own_allow_origin_is_not_doubled() {
    let app = Upstream::new(async || [(ALLOWED, "https://shop.test")]);
    let gateway = Gateway::before(app.url()).start().await;
    let call = gateway.get("/function/app");
    let reply = call.header("origin", "https://shop.test").send().await;
    assert_eq!(reply.headers.get_all(ALLOWED).iter().count(), 1);
}

#[tokio::test]
async fn a_list_allows_exactly_its_origins() {
    let app = Upstream::new(async || [("vary", "accept-encoding")]);
    let origins = "https://shop.test, http://localhost:3000";
    let setup = Gateway::before(app.url()).setting("SlimFaas__CorsAllowOrigin", origins);
    let gateway = setup.start().await;
    for (origin, allowed) in [
        ("https://shop.test", true),
        ("http://localhost:3000", true),
        ("http://shop.test", false),
        ("https://shop.test.evil.test", false),
    ] {
        let expected = allowed.then_some(origin);
        let reply = preflight(&gateway, origin).send().await;
        assert_eq!(reply.header(ALLOWED), expected);

        let call = gateway.get("/function/app").header("origin", origin);
        let reply = call.send().await;
        assert_eq!(reply.header(ALLOWED), expected);
        let vary: Vec<_> = reply.headers.get_all("vary").iter().collect();
        let vary = format!("{vary:?}").to_lowercase();
        assert!(
            vary.contains("origin") && vary.contains("accept-encoding"),
            "{vary}"
        );
    }
}
