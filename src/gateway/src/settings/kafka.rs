//! The settings of the Kafka wake-up.

use std::collections::BTreeMap;
use std::path::PathBuf;

use http::uri::Authority;
use slimgate_control::{KafkaOptions, KafkaSasl, KafkaTls};
use slimgate_model::{FunctionName, KafkaBinding};

use super::reader::Reader;
use super::value::{Parse, boolean, one_of, seconds, whole};

const PROTOCOL: &str = "Kafka__SecurityProtocol";
const BINDINGS: &str = "SlimFaasKafka__Bindings";

pub(super) fn read(r: &mut Reader) -> KafkaOptions {
    let mut k = KafkaOptions::default();
    r.list("Kafka__BootstrapServers", &mut k.bootstrap_servers, server);
    r.set("Kafka__ClientId", &mut k.client_id, text);
    r.set("Kafka__CheckIntervalSeconds", &mut k.interval, seconds(1));
    r.set("Kafka__KafkaTimeoutSeconds", &mut k.timeout, seconds(1));
    r.set(
        "Kafka__AllowAutoCreateTopics",
        &mut k.creates_topics,
        boolean,
    );
    let protocols = [
        ("Plaintext", (false, false)),
        ("Ssl", (true, false)),
        ("SaslPlaintext", (false, true)),
        ("SaslSsl", (true, true)),
    ];
    let (has_tls, has_sasl) = r.get(PROTOCOL, word(&protocols)).unwrap_or_default();
    k.tls = tls(r, has_tls);
    k.sasl = sasl(r, has_sasl);
    k.bindings = bindings(r);
    k
}

fn text(text: &str) -> Result<String, String> {
    Ok(text.to_owned())
}

/// Kafka's own tools take a listener's name before the host, and 9092 for no port.
fn server(text: &str) -> Result<String, String> {
    let text = text.split_once("://").map_or(text, |(_, address)| address);
    let server: Authority = text
        .parse()
        .map_err(|_| "a list such as kafka-1:9092,kafka-2:9092")?;
    Ok(format!(
        "{}:{}",
        server.host(),
        server.port_u16().unwrap_or(9092)
    ))
}

/// Kafka's own tools write `SASL_SSL` and `SCRAM-SHA-256`.
fn word<T: Copy>(choices: &[(&str, T)]) -> impl Parse<T> {
    move |text: &str| one_of(choices)(&text.replace(['_', '-'], ""))
}

fn tls(r: &mut Reader, is_on: bool) -> Option<KafkaTls> {
    const NAMES: [&str; 3] = [
        "Kafka__SslCaLocation",
        "Kafka__SslCertificateLocation",
        "Kafka__SslKeyLocation",
    ];
    let [authority, certificate, key] = NAMES.map(|name| r.get(name, text).map(PathBuf::from));
    if !is_on && (authority.is_some() || certificate.is_some() || key.is_some()) {
        r.refuse(&NAMES, &format!("{PROTOCOL} to be Ssl or SaslSsl with it"));
    } else if certificate.is_some() != key.is_some() {
        r.refuse(
            &NAMES[1..],
            "SslCertificateLocation and SslKeyLocation together",
        );
    }
    let identity = certificate.zip(key);
    is_on.then_some(KafkaTls {
        authority,
        identity,
    })
}

fn sasl(r: &mut Reader, is_on: bool) -> Option<KafkaSasl> {
    const NAMES: [&str; 2] = ["Kafka__SaslUsername", "Kafka__SaslPassword"];
    let mechanisms = [
        ("Plain", "PLAIN"),
        ("ScramSha256", "SCRAM-SHA-256"),
        ("ScramSha512", "SCRAM-SHA-512"),
    ];
    let mechanism = r.get("Kafka__SaslMechanism", word(&mechanisms));
    match (is_on, NAMES.map(|name| r.get(name, text))) {
        (true, [Some(username), Some(password)]) => {
            let mechanism = mechanism.unwrap_or("PLAIN");
            return Some(KafkaSasl {
                mechanism,
                username,
                password,
            });
        }
        (true, _) => r.refuse(&[PROTOCOL], &format!("{} with it", NAMES.join(" and "))),
        (false, [None, None]) => {}
        (false, _) => r.refuse(
            &NAMES,
            &format!("{PROTOCOL} to be SaslSsl or SaslPlaintext with it"),
        ),
    }
    None
}

fn bindings(r: &mut Reader) -> Vec<(FunctionName, KafkaBinding)> {
    let mut drafts = BTreeMap::<u32, (Option<FunctionName>, KafkaBinding)>::new();
    for (rest, entry) in r.section(BINDINGS) {
        let (index, key) = rest.split_once("__").unwrap_or_default();
        let Ok(index) = index.parse() else {
            r.report(format!(
                "{entry}: expected an index and a key, as in {BINDINGS}__0__Topic"
            ));
            continue;
        };
        // A blank value is the default, so blanking every key removes a binding that a file has.
        if entry.value.trim().is_empty() {
            continue;
        }
        let (function, b) = drafts.entry(index).or_default();
        let (count, signed) = (whole(0..=u64::MAX), whole(i32::MIN..=i32::MAX));
        let name = |it: &str| it.parse().map_err(|_| "a function's name".into());
        let _ = match key {
            "topic" => r.parse(&entry, &entry.value, &text).map(|it| b.topic = it),
            "consumergroupid" => r
                .parse(&entry, &entry.value, &text)
                .map(|it| b.consumer_group_id = it),
            "functionname" => r
                .parse(&entry, &entry.value, &name)
                .map(|it| *function = Some(it)),
            "minpendingmessages" => r
                .parse(&entry, &entry.value, &count)
                .map(|it| b.min_pending_messages = it),
            "cooldownseconds" => r
                .parse(&entry, &entry.value, &signed)
                .map(|it| b.cooldown_seconds = it),
            "activitykeepaliveseconds" => r
                .parse(&entry, &entry.value, &signed)
                .map(|it| b.activity_keep_alive_seconds = it),
            "minconsumeddeltaforactivity" => r
                .parse(&entry, &entry.value, &count)
                .map(|it| b.min_consumed_delta_for_activity = it),
            _ => {
                r.report(format!(
                    "{entry}: expected Topic, ConsumerGroupId, FunctionName, MinPendingMessages, \
                     CooldownSeconds, ActivityKeepAliveSeconds or MinConsumedDeltaForActivity"
                ));
                None
            }
        };
    }
    let complete = drafts
        .into_iter()
        .filter_map(|(index, (function, binding))| {
            let function = binding.check().and(function.ok_or("a FunctionName"));
            let function =
                function.map_err(|it| r.report(format!("{BINDINGS}__{index}: expected {it}")));
            Some((function.ok()?, binding))
        });
    complete.collect()
}
