//! WebSocket workers on one node. `cluster::workers` has them on several.

mod access;
mod messages;
mod registration;
mod sync_calls;

use std::net::Ipv4Addr;
use std::ops::Deref;

use serde_json::{Value, json};

use crate::support::{Client, Gateway, Ports, Setup, Worker, eventually};

/// A gateway that takes workers on a port of their own. 127.0.0.1 is internal.
struct Hub {
    gateway: Gateway,
    door: Client,
    _ports: Ports,
}

impl Hub {
    async fn start() -> Self {
        Self::of(Gateway::with([])).await
    }

    async fn of(setup: Setup) -> Self {
        let ports = Ports::reserve();
        let setup = setup
            .setting("SlimFaas__WebSocketPort", ports.first.to_string())
            .setting("SlimGate__InternalNetworks", "127.0.0.1");
        Self {
            gateway: setup.start().await,
            door: Client::new((Ipv4Addr::LOCALHOST, ports.first).into()),
            _ports: ports,
        }
    }

    /// A worker of the function `job`.
    async fn worker(&self, configuration: Value) -> Worker {
        Worker::registered(self.door, "job", configuration).await
    }
}

impl Deref for Hub {
    type Target = Gateway;

    fn deref(&self) -> &Gateway {
        &self.gateway
    }
}

/// A registration whose `SlimFaas/Configuration` is `configuration`.
fn configured(configuration: &Value) -> Value {
    json!({ "configuration": configuration.to_string() })
}

/// Waits until `gateway` counts this many workers of `job`. With none, the name is unknown.
pub(crate) async fn until_workers(gateway: Client, count: u64) {
    eventually(&format!("{count} workers"), async || {
        let reply = gateway.get("/status-function/job").send().await;
        match count {
            0 => reply.status == 404,
            _ => reply.status == 200 && reply.json()["NumberReady"] == count,
        }
    })
    .await;
}
