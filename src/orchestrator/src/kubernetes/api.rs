//! The way to the API server.

use std::error::Error;
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::api::{ApiResource, DynamicObject};
use kube::client::{Body, ConfigExt};
use kube::config::Kubeconfig;
use kube::{Client, Config};
use tower::{BoxError, ServiceBuilder};

const NAMESPACE_FILE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A watch is renewed at once, so a connection that rests longer is a spare, and may have died.
const WATCH_POOL_TIME: Duration = Duration::from_secs(1);
const WRITE_POOL_TIME: Duration = Duration::from_secs(60);

/// A client starts a task, so it is made at its first use.
type LazyClient = LazyLock<Client, Box<dyn FnOnce() -> Client + Send>>;

/// A cheap handle on one namespace of one cluster.
#[derive(Clone)]
pub struct Api(Arc<Shared>);

struct Shared {
    namespace: String,
    watches: LazyClient,
    writes: LazyClient,
}

/// Why there is no way to the API server.
#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    /// The process is not in a pod, or the pod has no token.
    #[error(
        "there is no Kubernetes service account here ({0}): mount its token, or outside a pod set \
         UseKubeConfig=true"
    )]
    NoServiceAccount(String),
    /// `UseKubeConfig` is set.
    #[error("UseKubeConfig is set, and the kubeconfig cannot be used: {0}")]
    Kubeconfig(String),
    /// They were found, and are not valid.
    #[error("the Kubernetes credentials cannot be used: {0}")]
    Credentials(String),
}

/// Whether this process is in a pod that has a service account.
pub fn is_in_pod() -> bool {
    std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() && Path::new(NAMESPACE_FILE).exists()
}

impl Api {
    pub(super) fn new(uses_kubeconfig: bool, namespace: &str) -> Result<Self, ConnectError> {
        let config = match uses_kubeconfig {
            true => (Kubeconfig::read().and_then(Config::try_from)).map_err(|error| {
                // A parser's further lines quote the file, which holds secrets.
                let text = error.to_string();
                ConnectError::Kubeconfig(text.lines().next().unwrap_or_default().into())
            })?,
            false => Config::incluster()
                .map_err(|error| ConnectError::NoServiceAccount(error.to_string()))?,
        };
        let client = |pool_time| {
            client(&config, pool_time).map_err(|it| ConnectError::Credentials(it.to_string()))
        };
        let own = std::fs::read_to_string(NAMESPACE_FILE);
        Ok(Self(Arc::new(Shared {
            namespace: own.as_deref().unwrap_or(namespace).trim().to_owned(),
            watches: client(WATCH_POOL_TIME)?,
            writes: client(WRITE_POOL_TIME)?,
        })))
    }

    /// The namespace.
    pub fn namespace(&self) -> &str {
        &self.0.namespace
    }

    /// For requests that name their own path. They have no deadline of their own.
    pub(super) fn client(&self) -> &Client {
        &self.0.writes
    }

    /// For single requests about one kind of object. They have no deadline of their own.
    pub(super) fn of(&self, resource: &ApiResource) -> kube::Api<DynamicObject> {
        kube::Api::namespaced_with(self.client().clone(), self.namespace(), resource)
    }

    pub(super) fn for_watch(&self, resource: &ApiResource) -> kube::Api<DynamicObject> {
        kube::Api::namespaced_with(Client::clone(&self.0.watches), self.namespace(), resource)
    }
}

/// kube's own client leaves Nagle's delay on, and repeats requests where the caller cannot see it.
fn client(config: &Config, pool_time: Duration) -> kube::Result<LazyClient> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let http = hyper_util::client::legacy::Builder::new(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(pool_time)
        .build::<_, Body>(config.rustls_https_connector_with_connector(tcp)?);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(LazyLock::new(Box::new(|| Client::new(service, ""))))
}

/// The status with which the API server refused.
pub(super) fn code(error: &kube::Error) -> Option<u16> {
    match error {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

/// The API server's own words, or else the root cause.
pub(super) fn explain(error: &(dyn Error + 'static)) -> String {
    match (error.downcast_ref(), error.source()) {
        (Some(kube::Error::Api(status)), _) => status.message.clone(),
        (_, Some(source)) => explain(source),
        (_, None) => error.to_string(),
    }
}
