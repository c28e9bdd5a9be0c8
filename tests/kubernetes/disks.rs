//! Persistent volumes for a cluster that may have no provisioner.
//!
//! Each is an `emptyDir` of the pod `disks`. So any user can write to it, a test can look into it
//! or wipe it at `/disks/CLAIM` there, and it goes with the namespace.

use serde_json::{Value, json};

use super::{Namespace, image};

impl Namespace {
    /// Provides a volume for each of these claims. Call it once.
    pub(super) async fn provide_disks(&self, claims: &[String]) {
        let each = |make: &dyn Fn(&String) -> Value| claims.iter().map(make).collect::<Value>();
        let container = json!({
            "name": "main",
            "image": image(),
            "imagePullPolicy": "Never",
            "command": ["sleep", "86400"],
            "volumeMounts": each(&|claim| json!({"name": claim, "mountPath": format!("/disks/{claim}")})),
        });
        self.apply(&json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": "disks"},
            "spec": {
                "containers": [container],
                "volumes": each(&|claim| json!({"name": claim, "emptyDir": {}})),
                "terminationGracePeriodSeconds": 1,
            },
        }))
        .await;
        let pod = self.get("pods/disks").await.unwrap();
        let uid = pod["metadata"]["uid"].as_str().unwrap();
        let folder = format!("/var/lib/kubelet/pods/{uid}/volumes/kubernetes.io~empty-dir");
        let volume = |claim: &String| {
            json!({
                "apiVersion": "v1",
                "kind": "PersistentVolume",
                "metadata": {
                    "name": format!("{}-{claim}", self.name),
                    "labels": {"slimgate-test": self.name},
                },
                "spec": {
                    "capacity": {"storage": "10Gi"},
                    "accessModes": ["ReadWriteOnce"],
                    "claimRef": {"namespace": self.name, "name": claim},
                    "hostPath": {"path": format!("{folder}/{claim}"), "type": "Directory"},
                },
            })
        };
        self.apply(&each(&volume)).await;
        self.ready_pod("disks").await;
    }
}
