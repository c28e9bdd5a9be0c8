//! How the brokers are reached.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use slimgate_model::{FunctionName, KafkaBinding};
use tokio_rustls::rustls::ClientConfig;

/// The `Kafka__*` settings. It has no `Debug`, because it holds a password.
#[derive(Clone, PartialEq)]
pub struct KafkaOptions {
    /// Brokers to start from, each as `host:port`.
    pub bootstrap_servers: Vec<String>,
    /// How the gateway names itself to them.
    pub client_id: String,
    /// The pause after each look at a binding.
    pub interval: Duration,
    /// The bound on each call to a broker.
    pub timeout: Duration,
    /// Whether asking after a topic may create it.
    pub creates_topics: bool,
    /// With this, connections use TLS.
    pub tls: Option<KafkaTls>,
    /// With this, the gateway logs in.
    pub sasl: Option<KafkaSasl>,
    /// The bindings of the settings, each with the function that it wakes.
    pub bindings: Vec<(FunctionName, KafkaBinding)>,
}

impl Default for KafkaOptions {
    fn default() -> Self {
        Self {
            bootstrap_servers: vec!["kafka:9092".into()],
            client_id: "slimkafka-monitor".into(),
            interval: Duration::from_secs(5),
            timeout: Duration::from_secs(5),
            creates_topics: false,
            tls: None,
            sasl: None,
            bindings: Vec::new(),
        }
    }
}

/// Paths of PEM files.
#[derive(Clone, Debug, PartialEq)]
pub struct KafkaTls {
    /// The authorities to trust, in place of the system's.
    pub authority: Option<PathBuf>,
    /// The gateway's own certificate and key, for brokers that ask for one.
    pub identity: Option<(PathBuf, PathBuf)>,
}

/// Reads those files. It is called for each connection, so renewed ones are used.
pub type LoadTls = fn(&KafkaTls) -> io::Result<ClientConfig>;

/// A login.
#[derive(Clone, PartialEq)]
pub struct KafkaSasl {
    /// `PLAIN`, `SCRAM-SHA-256` or `SCRAM-SHA-512`.
    pub mechanism: &'static str,
    /// Who logs in.
    pub username: String,
    /// Never shown.
    pub password: String,
}
