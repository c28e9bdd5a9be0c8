//! Kafka's lag wakes a function.

use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::project::{IDLE, Project, Running};
use crate::real_clients::python;
use crate::scaling::{evaluate, until_status};
use crate::support::{
    ClosedPort, Function, Gateway, Process, Setup, Signal, Upstream, eventually, run, within,
};
use crate::tls::Authority;

pub(crate) const BINDING: &str =
    r#"{"Topic":"orders","ConsumerGroupId":"billing","ActivityKeepAliveSeconds":0}"#;
const LAG: &str = "slimfaaskafka_pending_messages";

pub(crate) struct Broker {
    process: Process,
    pub(crate) servers: String,
    orders: String,
}

impl Broker {
    pub(crate) async fn start(script: &str) -> Self {
        let mut process = Process::spawn(&mut python(script));
        let line = process.line("ready ").await;
        let mut addresses = line.split_whitespace().skip(1).map(String::from);
        let (servers, orders) = (addresses.next().unwrap(), addresses.next().unwrap());
        Self {
            process,
            servers,
            orders,
        }
    }

    pub(crate) async fn order(&self, line: &str) {
        let (mut socket, mut answer) = (
            TcpStream::connect(&self.orders).await.unwrap(),
            String::new(),
        );
        socket
            .write_all(format!("{line}\n").as_bytes())
            .await
            .unwrap();
        within(line, socket.read_to_string(&mut answer))
            .await
            .unwrap();
        assert_eq!(answer, "done", "{}", self.process.stderr());
    }
}

async fn until_metric(up: &Running, name: &str, function: &str, value: f64) {
    let now = async || up.metric(name, &[("function", function)]).await;
    eventually(&format!("{name} of {function} is {value}"), async || {
        now().await == value
    })
    .await;
}

#[tokio::test]
#[ignore = "needs python3 with confluent-kafka"]
async fn a_message_wakes_a_function_that_stays_up_while_there_is_lag() {
    let mut broker = Broker::start("kafka_broker.py").await;
    let scale = json!({
        "ReplicaMax": 2,
        "ScrapeIntervalMilliseconds": 1000,
        "Triggers": [
            { "Query": format!("sum({LAG})"), "Threshold": 10 },
            { "Query": r#"sum(rate(slimfaaskafka_wakeups_total{function="${app}"}[3s]))"#, "Threshold": 5 },
        ],
        "Behavior": { "ScaleDown": { "StabilizationWindowSeconds": 0 } },
    });
    let annotated =
        json!({ IDLE: 1, "SlimGate/Kafka": BINDING, "SlimFaas/Scale": scale.to_string() });
    let mut project = Project::new()
        .function("annotated", json!({ "annotations": annotated }))
        .function("bound", json!({ "annotations": { IDLE: 1 } }));
    for (name, value) in [
        ("Kafka__BootstrapServers", &*broker.servers),
        // Longer than the idle time, which must not let a function sleep between two passes.
        ("Kafka__CheckIntervalSeconds", "2"),
        ("Kafka__KafkaTimeoutSeconds", "2"),
        ("SlimFaasKafka__Bindings__0__Topic", "orders"),
        ("SlimFaasKafka__Bindings__0__ConsumerGroupId", "billing"),
        ("SlimFaasKafka__Bindings__0__FunctionName", "bound"),
        ("SlimFaasKafka__Bindings__0__ActivityKeepAliveSeconds", "0"),
    ] {
        project.manifest["settings"][name] = Value::from(value);
    }
    let up = project.up().await;
    for function in ["annotated", "bound"] {
        until_metric(&up, "slimgate_kafka_up", function, 1.0).await;
        assert_eq!(up.size(function).await, (0, 0));
    }

    broker.order("produce 1").await;
    up.until_size("annotated", (1, 1)).await;
    up.until_size("bound", (1, 1)).await;
    broker.order("produce 19").await;
    up.until_size("annotated", (2, 2)).await;
    broker.order("consume 17").await;
    until_metric(&up, LAG, "bound", 3.0).await;
    eventually("each binding counts once", async || {
        evaluate(*up, json!({ "query": LAG })).await.json()["value"] == 6.0
    })
    .await;
    let status = up.get("/status-function/bound/scaling").send().await.json();
    assert_eq!(status["changes"][0]["reason"], "kafka");
    let look = json!({
        "topic": "orders", "group": "billing", "pending": 3, "wakesFor": "pending", "error": null,
    });
    assert_eq!(status["kafka"], json!([look]));
    broker.order("consume 3").await;
    up.until_size("annotated", (0, 0)).await;
    up.until_size("bound", (0, 0)).await;
    assert_eq!(project.noted("bound/started").len(), 1);
    let wake_ups = [("function", "bound"), ("reason", "pending")];
    assert!(up.metric("slimfaaskafka_wakeups_total", &wake_ups).await >= 1.0);

    broker.process.signal(Signal::STOP);
    until_metric(&up, "slimgate_kafka_up", "bound", 0.0).await;
    broker.process.signal(Signal::CONT);
    broker.order("produce 1").await;
    up.until_size("bound", (1, 1)).await;
}

fn watching(servers: &str, url: String) -> Setup {
    let function = |name| Function::new(name, url.clone()).annotation("SlimGate/Kafka", BINDING);
    let secret = function("secret").annotation("SlimFaas/DefaultVisibility", "Private");
    Gateway::with([function("app"), secret])
        .setting("Kafka__BootstrapServers", servers)
        .setting("Kafka__KafkaTimeoutSeconds", "1")
}

#[tokio::test]
async fn a_broker_that_is_down_or_silent_is_reported_and_delays_nothing() {
    let (closed, silent) = (ClosedPort::new(), ClosedPort::new().open());
    for servers in [
        closed.url().replace("http://", ""),
        silent.local_addr().unwrap().to_string(),
    ] {
        let app = Upstream::echo();
        let mut gateway = watching(&servers, app.url()).start().await;
        assert_eq!(gateway.get("/function/app").send().await.status, 200);
        let warning = gateway.process.line("cannot read the lag from Kafka").await;
        assert!(
            warning.contains(&servers) && warning.contains("orders"),
            "{warning}"
        );
        let both = || {
            gateway
                .process
                .stderr()
                .matches("cannot read the lag")
                .count()
                == 2
        };
        eventually("both bindings fail", async || both()).await;
        let metrics = gateway.get("/metrics").send().await;
        assert!(!metrics.text().contains("secret"));
        let down = r#"slimgate_kafka_up{function="app",group="billing",topic="orders"} 0"#;
        assert!(metrics.text().contains(down) && !metrics.text().contains(LAG));
    }
}

#[tokio::test]
#[ignore = "needs python3 with scramp"]
async fn a_scram_login_reads_the_lag_of_a_cluster_whose_parts_fail() {
    for (mechanism, password) in [
        ("ScramSha256", "wrong"),
        ("ScramSha256", "hunter2"),
        ("ScramSha512", "hunter2"),
    ] {
        let broker = Broker::start("kafka_scram.py").await;
        let gateway = watching(&broker.servers, ClosedPort::new().url())
            .setting("SlimGate__InternalNetworks", "127.0.0.1/32")
            .setting("Kafka__CheckIntervalSeconds", "1")
            .setting("Kafka__KafkaTimeoutSeconds", "60")
            .setting("Kafka__SecurityProtocol", "SaslPlaintext")
            .setting("Kafka__SaslMechanism", mechanism)
            .setting("Kafka__SaslUsername", "reader")
            .setting("Kafka__SaslPassword", password)
            .start()
            .await;
        let until_look = async |pending: Value, error: &str| {
            until_status(*gateway, "app", &format!("{pending} {error}"), |it| {
                let look = &it["kafka"][0];
                let given = look["error"].as_str().unwrap_or("no error");
                look["pending"] == pending && given.contains(error)
            })
            .await
        };
        if password == "wrong" {
            until_look(Value::Null, "the login failed").await;
            continue;
        }
        until_look(json!(14), "no error").await;
        broker.order("bootstrap").await;
        broker.order("leader").await;
        until_look(json!(14), "no leader").await;
        broker.order("coordinator").await;
        broker.order("leader").await;
        until_look(json!(14), "the group's offsets are unknown").await;
    }
}

/// Plays a broker up to the login, and gives the login's first message.
async fn take_login(mut socket: impl AsyncRead + AsyncWrite + Unpin) -> Vec<u8> {
    const SASL_HANDSHAKE: u8 = 17;
    loop {
        let mut request = vec![0; socket.read_u32().await.unwrap() as usize];
        socket.read_exact(&mut request).await.unwrap();
        if request[1] != SASL_HANDSHAKE {
            return request;
        }
        // Its length, the request's id, no error, and no list of other mechanisms.
        let answer = [&[0, 0, 0, 10], &request[4..8], &[0; 6]].concat();
        socket.write_all(&answer).await.unwrap();
    }
}

#[tokio::test]
async fn the_login_goes_over_tls_and_only_to_a_trusted_broker() {
    let authority = Authority::new();
    for (signer, mechanism, expected) in [
        (&authority, "PLAIN", Some("\0reader\0hunter2")),
        (&authority, "SCRAM-SHA-512", Some("n,,n=reader,r=")),
        (&Authority::new(), "Plain", None),
    ] {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let servers = listener.local_addr().unwrap().to_string();
        let mut gateway = watching(&servers, ClosedPort::new().url())
            .file("ca.pem", authority.0.pem())
            .setting("Kafka__KafkaTimeoutSeconds", "60")
            .setting("Kafka__SecurityProtocol", "SASL_SSL")
            .setting("Kafka__SslCaLocation", "ca.pem")
            .setting("Kafka__SaslMechanism", mechanism)
            .setting("Kafka__SaslUsername", "reader")
            .setting("Kafka__SaslPassword", "hunter2")
            .start()
            .await;
        let (socket, _) = within("a connection", listener.accept()).await.unwrap();
        drop(listener);
        match (signer.acceptor("127.0.0.1").accept(socket).await, expected) {
            (Ok(socket), Some(expected)) => {
                let heard = within("the login", take_login(socket)).await;
                assert!(String::from_utf8_lossy(&heard).contains(expected));
            }
            (outcome, _) => assert!(outcome.is_err() && expected.is_none(), "{mechanism}"),
        }
        gateway.process.line("cannot read the lag from Kafka").await;
        assert!(!gateway.process.stderr().contains("hunter2"));
    }
}

#[tokio::test]
async fn settings_that_cannot_work_are_refused_with_the_cause() {
    for (name, value, cause) in [
        (
            "SlimFaasKafka__Bindings__0__Topic",
            "orders",
            "expected a ConsumerGroupId",
        ),
        (
            "SlimFaasKafka__Bindings__0__Topik",
            "orders",
            "expected Topic, ",
        ),
        (
            "Kafka__SaslPassword",
            "hunter2",
            "to be SaslSsl or SaslPlaintext",
        ),
        (
            "Kafka__SecurityProtocol",
            "SaslSsl",
            "Kafka__SaslUsername and",
        ),
        ("Kafka__SslCaLocation", "ca.pem", "to be Ssl or SaslSsl"),
    ] {
        let refused = run(Gateway::with([]).setting(name, value).command()).await;
        assert!(refused.stderr.contains(cause), "{}", refused.stderr);
        assert!(!refused.stderr.contains("hunter2"));
    }
}
