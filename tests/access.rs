//! Who is internal under `serve`, and what everyone else can reach.

use crate::support::{Call, Client, Function, Gateway, Setup, Upstream};

const INSIDER: &str = "127.0.0.10";
const OUTSIDER: &str = "127.0.0.100";
const PROXY: &str = "127.0.0.20";
const TOKEN: &str = "the-admin-token-of-this-test-0123456789";
const RULES: &str = "SlimFaas/PathsStartWithVisibility";

/// `secret` is private but for `/docs`, and `app` is public but for `/admin`.
fn setup(app: &Upstream) -> Setup {
    let secret = Function::new("secret", app.url())
        .annotation("SlimFaas/DefaultVisibility", "Private")
        .annotation(RULES, "/docs");
    let app = Function::new("app", app.url());
    let app = app.annotation(RULES, "Public:/admin/help,Private:/Admin");
    Gateway::with([secret, app])
        .setting("SlimGate__InternalNetworks", INSIDER)
        .setting("SlimGate__TrustedProxies", PROXY)
        .setting("SlimGate__AdminToken", TOKEN)
}

fn private_call(gateway: &Gateway, source: &str) -> Call {
    gateway.at(source).get("/function/secret")
}

#[tokio::test]
async fn only_listed_addresses_are_internal() {
    let app = Upstream::echo();
    let gateway = setup(&app).start().await;
    for source in ["127.0.0.1", OUTSIDER, PROXY] {
        for path in ["/function/secret", "/function/app/admin", "/data/sets"] {
            gateway.at(source).get(path).send().await.refusal(404);
        }
    }
    assert!(app.seen().is_empty());
    for client in [gateway.at(INSIDER), gateway.at(INSIDER).http2()] {
        for path in ["/function/secret", "/function/app/admin", "/data/sets"] {
            assert_eq!(client.get(path).send().await.status, 200, "{path}");
        }
    }
}

#[tokio::test]
async fn an_ipv4_caller_is_recognised_on_a_dual_stack_listener() {
    let app = Upstream::echo();
    let gateway = setup(&app).setting("SlimGate__Address", "::ffff:127.0.0.1");
    let gateway = gateway.start().await;
    let ipv4 = Client::new(([127, 0, 0, 1], gateway.address.port()).into());
    let reply = ipv4.at(INSIDER).get("/function/secret").send().await;
    assert_eq!(reply.status, 200);
    assert_eq!(app.header("x-forwarded-for").unwrap(), INSIDER);
}

#[tokio::test]
async fn a_private_function_cannot_be_told_from_an_unknown_one() {
    let app = Upstream::echo();
    let gateway = setup(&app).start().await;
    for (method, route) in [
        ("GET", "function"),
        ("GET", "status-function"),
        ("POST", "wake-function"),
    ] {
        let answer = async |name| {
            let call = gateway.call(method, &format!("/{route}/{name}"));
            let mut reply = call.header("x-request-id", "same").send().await;
            reply.refusal(404);
            reply.headers.remove("date");
            (reply.headers, reply.body)
        };
        assert_eq!(answer("secret").await, answer("absent").await, "{route}");
    }
}

#[tokio::test]
async fn listings_name_private_functions_only_to_insiders() {
    let app = Upstream::echo();
    let gateway = setup(&app).start().await;
    private_call(&gateway, INSIDER).send().await;
    for path in ["/status-functions", "/metrics"] {
        let inside = gateway.at(INSIDER).get(path).send().await;
        assert!(inside.text().contains("\"secret\""), "{inside:?}");
        let outside = gateway.at(OUTSIDER).get(path).send().await;
        assert!(outside.text().contains("\"app\""), "{outside:?}");
        assert!(!outside.text().contains("secret"), "{outside:?}");
    }
}

#[tokio::test]
async fn metrics_are_not_served_to_an_outsider_through_a_proxy() {
    let gateway = setup(&Upstream::echo()).start().await;
    let call = |source, caller| {
        let call = gateway.at(source).get("/metrics");
        call.header("x-forwarded-for", caller).send()
    };
    call(OUTSIDER, "192.0.2.1").await.refusal(404);
    call(PROXY, "192.0.2.1").await.refusal(404);
    assert_eq!(call(PROXY, INSIDER).await.status, 200);
}

#[tokio::test]
async fn a_forged_forwarding_header_makes_nobody_internal() {
    let app = Upstream::echo();
    let gateway = setup(&app).start().await;
    for (source, name, value) in [
        (OUTSIDER, "x-forwarded-for", INSIDER.to_owned()),
        (OUTSIDER, "x-real-ip", INSIDER.to_owned()),
        (OUTSIDER, "forwarded", format!("for={INSIDER}")),
        (PROXY, "x-forwarded-for", format!("{INSIDER}, {OUTSIDER}")),
        (PROXY, "x-forwarded-for", format!("{INSIDER}, unknown")),
        // An unlisted proxy on an internal address speaks for someone who is not known.
        (INSIDER, "x-forwarded-for", INSIDER.to_owned()),
        (INSIDER, "forwarded", "for=192.0.2.1".to_owned()),
    ] {
        let call = private_call(&gateway, source).header(name, &value);
        assert_eq!(call.send().await.status, 404, "{source} {name}: {value}");
    }
    let two_lines = private_call(&gateway, PROXY)
        .header("x-forwarded-for", INSIDER)
        .header("x-forwarded-for", OUTSIDER);
    two_lines.send().await.refusal(404);
    assert!(app.seen().is_empty());
}

#[tokio::test]
async fn trusted_proxies_vouch_for_an_insider() {
    let app = Upstream::echo();
    let gateway = setup(&app).start().await;
    for chain in [
        INSIDER.to_owned(),
        format!("{INSIDER}, {PROXY}"),
        format!("192.0.2.1, {INSIDER}"),
    ] {
        let call = private_call(&gateway, PROXY).header("x-forwarded-for", &chain);
        assert_eq!(call.send().await.status, 200, "{chain}");
    }
}

#[tokio::test]
async fn trust_is_judged_for_each_request_on_a_connection() {
    let app = Upstream::echo();
    let gateway = setup(&app).start().await;
    let mut connection = gateway.at(PROXY).connect().await;
    for (caller, status) in [(INSIDER, 200), (OUTSIDER, 404), (INSIDER, 200)] {
        let call = private_call(&gateway, PROXY).header("x-forwarded-for", caller);
        assert_eq!(connection.send(call).await.status, status);
    }
}

#[tokio::test]
async fn a_foreign_web_page_cannot_borrow_an_insiders_address() {
    let app = Upstream::echo();
    let setup = setup(&app).setting("SlimFaas__CorsAllowOrigin", "https://ours.test");
    let gateway = setup.start().await;
    let own_origin = gateway.url("");
    for (headers, status) in [
        (&[("origin", "https://evil.test")][..], 404),
        (&[("origin", "null")], 404),
        (&[("origin", "https://ours.test.evil.test")], 404),
        (&[("sec-fetch-site", "cross-site")], 404),
        (&[("sec-fetch-site", "same-origin")], 200),
        (&[("sec-fetch-site", "none")], 200),
        (&[("origin", &own_origin)], 200),
        (
            &[
                ("origin", "https://ours.test"),
                ("sec-fetch-site", "cross-site"),
            ],
            200,
        ),
    ] {
        let call = private_call(&gateway, INSIDER);
        let call = (headers.iter()).fold(call, |call, (name, value)| call.header(name, value));
        assert_eq!(call.send().await.status, status, "{headers:?}");
    }
}

#[tokio::test]
async fn allowing_any_origin_makes_none_internal() {
    let app = Upstream::echo();
    let gateway = setup(&app).start().await;
    let call = private_call(&gateway, INSIDER).header("origin", "https://evil.test");
    call.send().await.refusal(404);
}

#[tokio::test]
async fn the_admin_token_opens_everything_and_goes_no_further() {
    let app = Upstream::echo();
    let gateway = setup(&app).start().await;
    for path in ["/function/secret", "/function/app/admin", "/function/app"] {
        let call = (gateway.at(OUTSIDER).get(path).bearer(TOKEN))
            .header("origin", "https://elsewhere.test")
            .header("x-forwarded-for", "192.0.2.1");
        assert_eq!(call.send().await.status, 200, "{path}");
        assert_eq!(app.header("authorization"), None, "{path}");
    }
    let lower_case = format!("bearer {TOKEN}");
    let call = private_call(&gateway, INSIDER).header("authorization", &lower_case);
    assert_eq!(call.send().await.status, 200);
    assert_eq!(app.header("authorization"), None);

    let second_line = gateway.get("/function/app").bearer("own").bearer(TOKEN);
    second_line.send().await;
    assert!(!format!("{:?}", app.seen()).contains(TOKEN));

    let metrics = gateway.get("/metrics").bearer(TOKEN).send().await;
    assert!(!metrics.text().contains(TOKEN));
    assert!(!gateway.process.stderr().contains(TOKEN));
}

#[tokio::test]
async fn any_other_token_opens_nothing_and_is_the_functions_to_judge() {
    let app = Upstream::echo();
    let gateway = setup(&app).start().await;
    for token in ["", &TOKEN[1..], &TOKEN[..20], &format!("{TOKEN}0")] {
        let call = private_call(&gateway, OUTSIDER).bearer(token);
        call.send().await.refusal(404);
    }
    gateway.get("/function/app").bearer("own").send().await;
    assert_eq!(app.header("authorization").unwrap(), "Bearer own");
}

#[tokio::test]
async fn a_refusal_is_logged_with_the_address_and_the_setting_that_would_admit_it() {
    let mut gateway = setup(&Upstream::echo()).start().await;
    for _ in 0..300 {
        private_call(&gateway, OUTSIDER).send().await;
    }
    let line = gateway.process.line(OUTSIDER).await;
    assert!(line.contains("SlimGate__InternalNetworks"), "{line}");
    let log = gateway.process.stderr();
    assert!(log.lines().filter(|it| it.contains(OUTSIDER)).count() < 300);
}

#[tokio::test]
async fn no_spelling_of_a_private_path_reaches_the_function() {
    let app = Upstream::echo();
    let gateway = setup(&app).start().await;
    for client in [*gateway, gateway.http2()] {
        for path in [
            "app/admin",
            "app/ADMIN",
            "app/administrator",
            "app//admin",
            "app/./admin",
            "app/x/../admin",
            "app/x/%2e%2e/admin",
            "app/x%2F..%2Fadmin",
            "app/%61dmin",
            "app/%2561dmin",
            "app/%2Fadmin",
            "app/%5Cadmin",
            "app/;x/admin",
            "app/admin/help/../keys",
            "secret/docs/../keys",
            "secret/docs/%2e%2e/keys",
            "secret/x?/docs",
        ] {
            let reply = client.get(&format!("/function/{path}")).send().await;
            assert_eq!(reply.status, 404, "{path}");
        }
    }
    assert!(app.seen().is_empty());
}

#[tokio::test]
async fn the_first_matching_rule_wins() {
    let app = Upstream::echo();
    let gateway = setup(&app).start().await;
    for path in ["app/admin/help", "app/x/admin", "secret/docs/intro"] {
        let reply = gateway.get(&format!("/function/{path}")).send().await;
        assert_eq!(reply.status, 200, "{path}");
    }
}

#[tokio::test]
async fn double_framing_closes_the_connection_and_hides_no_request() {
    let app = Upstream::new(async |_: String| ());
    let gateway = setup(&app).start().await;
    let hidden = "0\r\n\r\nGET /admin HTTP/1.1\r\nHost: a\r\n\r\n";
    let length = format!("Content-Length: {}", hidden.len());
    let chunked = "Transfer-Encoding: chunked";
    for framing in [
        format!("{length}\r\n{chunked}"),
        format!("{chunked}\r\n{length}"),
        format!("{length}\r\nContent-Length: 5"),
        format!("{length}\r\nTransfer-Encoding: identity"),
    ] {
        let mut caller = gateway.wire().await;
        let request =
            format!("POST /function/app HTTP/1.1\r\nHost: a\r\n{framing}\r\n\r\n{hidden}");
        caller.send(&request).await;
        let answers = caller.rest().await;
        assert_eq!(answers.matches("HTTP/1.1 ").count(), 1, "{answers}");
    }
    gateway.get("/function/app").send().await;
    assert!(app.targets().iter().all(|target| target == "/"));
}
