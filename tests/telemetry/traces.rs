//! Which spans a request gives, and what they say.

use serde_json::json;

use super::{CALLER, Collector, attribute, exporting, in_trace, settings};
use crate::calls::{App, queue};
use crate::front_tls::{HOST, handshake, speak, start};
use crate::local::project::Project;
use crate::support::{ClosedPort, Function, Gateway, Signal, Upstream, eventually};
use crate::tls::Authority;

#[tokio::test]
async fn a_sync_call_joins_its_callers_trace_and_passes_it_on() {
    let (collector, app) = (Collector::new(), Upstream::echo());
    let gateway = exporting(Gateway::before(app.url()), &collector.server.url())
        .setting("OTEL_RESOURCE_ATTRIBUTES", "team=a%2Cb, service.name=lost")
        .setting("OpenTelemetry__ServiceName", "front")
        .start()
        .await;
    let call = in_trace(gateway.post("/Function/app/users/7?token=hunter2"), 1);
    let call = call.header("tracestate", "a=1").bearer("hunter2");
    assert_eq!(call.body("hello").send().await.text(), "hello");
    let names = ["POST /function/app/{*path}", "  POST app"];
    collector.until_trace(1, &names).await;

    let server = collector.span(names[0]).await;
    let client = collector.span("POST app").await;
    let id = u64::from_be_bytes(client.span_id.clone().try_into().unwrap());
    let parent = format!("00-{:032x}-{id:016x}-01", 1);
    assert_eq!(app.header("traceparent").unwrap(), parent);
    assert_eq!(app.header("tracestate").unwrap(), "a=1");
    assert_eq!(
        (server.kind, client.kind, &*server.trace_state),
        (2, 3, "a=1")
    );
    assert!(server.start_time_unix_nano <= client.start_time_unix_nano);
    for (span, key, value) in [
        (&server, "service.name", "front"),
        (&server, "team", "a,b"),
        (&server, "http.request.method", "POST"),
        (&server, "http.route", "/function/app/{*path}"),
        (&server, "http.route.template", "/function/{name}/{*path}"),
        (&server, "url.path", "/Function/app/users/7"),
        (&server, "url.scheme", "http"),
        (&server, "client.address", "127.0.0.1"),
        (&server, "http.response.status_code", "200"),
        (&server, "http.response.body.size", "5"),
        (&client, "faas.invoked_name", "app"),
        (&client, "url.full", &format!("{}/users/7", app.url())),
    ] {
        assert_eq!(attribute(&span.attributes, key), value, "{key}");
    }

    // A caller can choose no span's name, and a malformed context starts a new trace.
    for (method, path, name) in [
        ("INVENTED", "/invented", "HTTP"),
        ("GET", "/function/invented", "GET /function/{name}/{*path}"),
        ("GET", "/data/sets/hunter2", "GET /data/sets/{id}"),
    ] {
        let call = gateway
            .call(method, path)
            .header("traceparent", "00-0-0-01");
        assert_eq!(call.send().await.status, 404);
        let span = collector.span(name).await;
        assert!(span.parent_span_id.is_empty() && span.status.is_none());
        assert_eq!(attribute(&span.attributes, "slimgate.refusal"), "Not found");
    }
    assert!(!format!("{:?}", collector.spans()).contains("hunter2"));

    let is_refusal = |it: &_| format!("{it:?}").contains("is private");
    let logged = async || collector.logs().iter().any(is_refusal);
    eventually("the refusal is logged", logged).await;
    let line = collector.logs().into_iter().find(is_refusal).unwrap();
    let span = collector.span("GET /data/sets/{id}").await;
    assert_eq!((line.trace_id, line.span_id), (span.trace_id, span.span_id));
}

#[tokio::test]
async fn a_call_by_host_name_over_tls_is_not_taken_for_a_route_of_the_gateway() {
    let (collector, app, authority) = (Collector::new(), Upstream::echo(), Authority::new());
    let site = Function::new("site", app.url()).annotation("SlimGate/Hosts", HOST);
    let setup = exporting(Gateway::with([site]), &collector.server.url());
    let (_gateway, secure) = start(authority.secure(setup)).await;
    let stream = handshake(&authority.connector("http/1.1"), secure, HOST).await;
    let call = in_trace(secure.get("/data/sets/7").header("host", HOST), 1);
    assert_eq!(speak(stream).await.send(call).await.status, 200);
    collector.until_trace(1, &["GET site", "  GET site"]).await;
    let server = collector.spans().into_iter().find(|it| it.kind == 2);
    let server = server.unwrap().attributes;
    for (key, value) in [
        ("url.scheme", "https"),
        ("server.address", HOST),
        ("url.path", "/data/sets/7"),
        ("http.route", "/{*path}"),
        ("faas.invoked_name", "site"),
    ] {
        assert_eq!(attribute(&server, key), value, "{key}");
    }
}

#[tokio::test]
async fn a_cold_start_shows_in_the_trace_of_a_call_a_queued_call_and_an_event() {
    let collector = Collector::new();
    let eager = json!({ "SlimFaas/SubscribeEvents": "e", "SlimGate/WakeOnEvent": true });
    let mut project = Project::new()
        .function("one", json!({}))
        .function("two", json!({}))
        .function("three", json!({ "annotations": eager }));
    for (name, value) in settings(&collector.server.url()) {
        project.manifest["settings"][name] = value.into();
    }
    let up = project.up().await;
    in_trace(up.get("/function/one"), 1).send().await;
    queue(in_trace(up.get("/async-function/two"), 2)).await;
    in_trace(up.get("/publish-event/e"), 3).send().await;
    #[rustfmt::skip]
    let traces: [&[&str]; 3] = [
        &["GET /function/one/{*path}", "  GET one", "  wait one", "    wake one"],
        &["GET /async-function/two/{*path}", "  send two", "    process two", "      GET two", "    wait two", "      wake two"],
        &["GET /publish-event/{event}/{*path}", "  send e", "    GET three", "    wake three"],
    ];
    for (trace, expected) in (1..).zip(traces) {
        collector.until_trace(trace, expected).await;
    }
    for name in ["one", "two", "three"] {
        let wake = collector.span(&format!("wake {name}")).await;
        let call = collector.span(&format!("GET {name}")).await;
        assert!(wake.start_time_unix_nano < wake.end_time_unix_nano);
        assert!(wake.end_time_unix_nano <= call.start_time_unix_nano);
    }
    let server = collector.span(traces[0][0]).await;
    assert_eq!(attribute(&server.attributes, "faas.coldstart"), "true");
}

#[tokio::test]
async fn a_function_that_refuses_connections_does_not_flood_the_trace() {
    let (collector, port) = (Collector::new(), ClosedPort::new());
    let setup = Gateway::with([Function::new("app", port.url()).impatient()]);
    let gateway = exporting(setup, &collector.server.url()).start().await;
    queue(in_trace(gateway.get("/async-function/app"), 1)).await;
    let reply = in_trace(gateway.get("/function/app"), 2).send().await;
    reply.refusal(503);
    let span = collector.span("GET /function/app/{*path}").await;
    assert_eq!(attribute(&span.attributes, "error.type"), "503");
    let tries = attribute(&span.attributes, "slimgate.unsent_tries");
    let mut failed = vec!["GET /function/app/{*path}!"];
    failed.extend(vec!["  GET app!"; tries.parse().unwrap_or(0).min(3)]);
    failed.push("  wait app!");
    collector.until_trace(2, &failed).await;

    let _app = Upstream::on(port, None, async || ());
    #[rustfmt::skip]
    let once = ["GET /async-function/app/{*path}", "  send app", "    process app", "      GET app", "    wait app"];
    collector.until_trace(1, &once).await;
}

#[tokio::test]
async fn what_is_unsampled_or_excluded_is_passed_on_and_not_exported() {
    let (collector, app) = (Collector::new(), App::new());
    let setup = Gateway::with([app.function("app", 60, &[])]);
    let mut gateway = exporting(setup, &collector.server.url())
        .setting("OTEL_TRACES_SAMPLER", "parentbased_traceidratio")
        .setting("OTEL_TRACES_SAMPLER_ARG", "0.5")
        .setting("OpenTelemetry__ExcludedUrls__9", "/function/app/Quiet")
        .start()
        .await;
    let passed = || app.upstream.header("traceparent").unwrap();
    let declined = format!("00-{:032x}-{CALLER:016x}-00", 1);
    let call = gateway.get("/async-function/app");
    queue(call.header("traceparent", &declined)).await;
    app.until_called(1).await;
    assert!(passed().starts_with(&declined[..36]) && passed().ends_with("-00"));
    let call = gateway.get("/function/app/quiet/x");
    in_trace(call, 2).send().await;
    assert_eq!(passed(), format!("00-{:032x}-{CALLER:016x}-01", 2));
    in_trace(gateway.get("/HEALTH"), 3).send().await;

    let mut sampled = 0;
    for _ in 0..64 {
        gateway.get("/function/app").send().await;
        sampled += usize::from(passed().ends_with("-01"));
    }
    gateway.process.signal(Signal::TERM);
    assert!(gateway.process.exit().await.success());
    assert!((1..64).contains(&sampled));
    assert_eq!(collector.spans().len(), 2 * sampled);
}
