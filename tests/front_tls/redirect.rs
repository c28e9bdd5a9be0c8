//! Who is sent from HTTP to HTTPS.

use super::{HOST, handshake, speak, start};
use crate::support::{Function, Gateway, Upstream};
use crate::tls::Authority;

#[tokio::test]
async fn outsiders_are_redirected_and_probes_and_internal_callers_are_not() {
    let (authority, app) = (Authority::new(), Upstream::echo());
    let probed = |name| Function::new(name, app.url()).annotation("SlimGate/ProbePaths", "/up");
    let functions = [
        probed("app").annotation("SlimGate/Hosts", HOST),
        probed("hidden").annotation("SlimFaas/DefaultVisibility", "Private"),
    ];
    let setup = (authority.secure(Gateway::with(functions)))
        .setting("SlimGate__Tls__RedirectHttp", "true")
        .setting("SlimGate__InternalNetworks", "127.0.0.2")
        .setting("SlimGate__TrustedProxies", "127.0.0.3");
    let (gateway, secure) = start(setup).await;
    let (inside, proxy) = (gateway.at("127.0.0.2"), gateway.at("127.0.0.3"));
    let port = secure.address.port();

    for (asked, host, path) in [
        ("a.test:80", "a.test", "/function/app/a%2Fb?c=%20"),
        ("[::1]:80", "[::1]", "/async-function/app"),
        ("a.test", "a.test", "/function/hidden/up"),
        ("a.test", "a.test", "/function/unknown/up"),
        (HOST, HOST, "/health"),
    ] {
        let call = gateway.get(path).header("host", asked);
        let reply = call.header("x-forwarded-proto", "https").send().await;
        assert_eq!(reply.status, 308, "{path}");
        let expected = format!("https://{host}:{port}{path}");
        assert_eq!(reply.header("location"), Some(&*expected));
    }
    let browser = inside
        .get("/function/app")
        .header("upgrade-insecure-requests", "1");
    assert_eq!(browser.send().await.status, 308);
    let nameless = gateway.get("/function/app").header("host", "a/b");
    nameless.send().await.refusal(400);
    assert_eq!(app.connections(), 0);

    for call in [
        gateway.get("/health"),
        gateway.get("/serving"),
        gateway.get("/metrics"),
        gateway.get("/function/app/up"),
        inside.get("/function/app"),
        proxy
            .get("/function/app")
            .header("x-forwarded-proto", "https"),
    ] {
        assert_eq!(call.send().await.status, 200);
    }
    let mut connection =
        speak(handshake(&authority.connector("http/1.1"), secure, HOST).await).await;
    assert_eq!(
        connection.send(secure.get("/function/app")).await.status,
        200
    );
}

#[tokio::test]
async fn the_redirect_names_the_port_that_callers_reach() {
    let setup = (Authority::new().secure(Gateway::with([])))
        .setting("SlimGate__Tls__RedirectHttp", "true")
        .setting("SlimGate__Tls__RedirectPort", "443");
    let gateway = setup.start().await;
    let reply = gateway.http2().post("/a?b").send().await;
    assert_eq!(reply.header("location"), Some("https://127.0.0.1/a?b"));
}
