//! Functions at fixed addresses: always ready, never woken or put to sleep.

use std::io;
use std::net::{IpAddr, UdpSocket};

use futures_util::future::{self, BoxFuture};
use slimgate_model::{
    Catalog, Endpoint, FunctionName, Orchestrator, ReplicaInfo, Scale, ScaleError, Workload,
};

use crate::manifest::{Manifest, Runs};

/// The orchestrator of a manifest whose functions all give `urls`.
#[derive(Debug, Default)]
pub struct Fixed(Vec<(FunctionName, Workload)>);

/// A function that would have to be started.
#[derive(Debug, thiserror::Error)]
#[error(
    "functions.{0} has a command or a debugUrl, and `slimgate serve` starts no process: \
     give it urls instead, or run `slimgate local up`"
)]
pub struct NeedsProcess(FunctionName);

impl Fixed {
    /// Takes the manifest's functions.
    pub fn new(manifest: &Manifest) -> Result<Self, NeedsProcess> {
        let workloads = manifest.functions.iter().map(|function| {
            let Runs::At(urls) = &function.runs else {
                return Err(NeedsProcess(function.name.clone()));
            };
            let workload = Workload {
                spec: function.spec.clone(),
                revision: function.revision(),
                created: function.position,
                replicas: replicas(&function.name, urls),
                ..Workload::default()
            };
            Ok((function.name.clone(), workload))
        });
        workloads.collect::<Result<_, _>>().map(Self)
    }
}

impl Orchestrator for Fixed {
    fn watch<'a>(&'a self, catalog: &'a Catalog) -> BoxFuture<'a, io::Error> {
        Box::pin(async move {
            for (name, workload) in &self.0 {
                catalog.update(name, workload.clone());
            }
            catalog.mark_complete();
            future::pending().await
        })
    }

    fn scale<'a>(
        &'a self,
        function: &'a FunctionName,
        _: Scale,
    ) -> BoxFuture<'a, Result<(), ScaleError>> {
        Box::pin(future::err(cannot_scale(function)))
    }
}

pub(crate) fn cannot_scale(function: &FunctionName) -> ScaleError {
    ScaleError::Failed(format!("{function} has no process to start or stop"))
}

pub(crate) fn replicas(function: &FunctionName, urls: &[Endpoint]) -> Vec<ReplicaInfo> {
    let replica = |(index, endpoint): (usize, &Endpoint)| ReplicaInfo {
        id: format!("{function}-{index}"),
        endpoint: endpoint.clone(),
        ready: true,
        address: (endpoint.ip().map(|ip| ip.to_canonical())).filter(|&ip| is_another_host(ip)),
    };
    urls.iter().enumerate().map(replica).collect()
}

/// Any program on this machine can call from the machine's own addresses, and address translation
/// gives them to outsiders, so they never identify a replica. Only they can be bound.
fn is_another_host(ip: IpAddr) -> bool {
    !ip.is_loopback()
        && UdpSocket::bind((ip, 0))
            .is_err_and(|error| error.kind() == io::ErrorKind::AddrNotAvailable)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_address_of_another_host_identifies_a_replica() {
        for (url, address) in [
            ("http://203.0.113.7:80", Some("203.0.113.7")),
            ("http://[::ffff:203.0.113.7]", Some("203.0.113.7")),
            ("http://127.0.0.2", None),
            ("http://[::1]", None),
            ("http://[::ffff:127.0.0.1]", None),
            ("http://0.0.0.0", None),
            ("http://api.test", None),
        ] {
            let replicas = replicas(&"api".parse().unwrap(), &[url.parse().unwrap()]);
            let expected = address.map(|it| it.parse().unwrap());
            assert_eq!(replicas[0].address, expected, "{url}");
        }
    }
}
