//! The chart, installed as the release `slimgate`. Its pods are `slimgate-0` and so on.

use serde_json::{Value, json};

use super::namespace::client_at;
use super::{Namespace, image, merged, until};
use crate::support::Client;

pub(super) const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/helm/slimgate");
/// The admin token of a release, unless its values say otherwise.
pub(super) const TOKEN: &str = "the-admin-token-of-the-tests";

impl Namespace {
    /// Installs the chart with these values, and gives a client of its Service once all nodes are
    /// ready. There are disks for five nodes.
    pub(super) async fn install(&self, values: Value) -> Client {
        let claims: Vec<_> = (0..5).map(|node| format!("data-slimgate-{node}")).collect();
        self.provide_disks(&claims).await;
        self.upgrade(values).await;
        self.service("slimgate").await
    }

    /// Changes the release to these values, and waits for the rollout.
    pub(super) async fn upgrade(&self, values: Value) {
        let (repository, tag) = image().split_once(':').unwrap();
        let ours = json!({
            "image": {"repository": repository, "tag": tag, "pullPolicy": "Never"},
            "secrets": {"adminToken": TOKEN},
            // The machine may have two cores for all tests.
            "resources": {"requests": {"cpu": "50m"}},
        });
        let arguments = ["upgrade", "--install", "slimgate", CHART, "--values", "-"];
        self.run("helm", &arguments, &merged(ours, values).to_string())
            .await;
        self.rolled_out("statefulsets/slimgate").await;
    }

    /// A client of a Service's port 5000, once that leads to a node that serves.
    pub(super) async fn service(&self, name: &str) -> Client {
        let service = self.get(&format!("services/{name}")).await.unwrap();
        let client = client_at(&service["spec"]["clusterIP"]).unwrap();
        until("the Service leads to a node", async || {
            let call = client.get("/serving").try_send();
            let reply = tokio::time::timeout(std::time::Duration::from_secs(2), call).await;
            (reply.ok()?.ok()?.status == 200).then_some(client)
        })
        .await
    }
}
