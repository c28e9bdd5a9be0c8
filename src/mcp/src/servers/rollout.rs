//! Tells a function's old replicas from its new ones. In a rollout the revision changes first, and
//! the old replicas go on answering.

use std::collections::HashMap;

use slimgate_model::Workload;

/// The revision under which this node first saw each replica.
#[derive(Default)]
pub(super) struct Rollout(HashMap<String, String>);

impl Rollout {
    /// Takes note of the replicas, and gives whether one of an earlier revision is ready.
    pub(super) fn is_under_way(&mut self, workload: &Workload) -> bool {
        let mut before = std::mem::take(&mut self.0);
        let mut has_old = false;
        for replica in &workload.replicas {
            let born = before.remove(&replica.id);
            let born = born.unwrap_or_else(|| workload.revision.clone());
            has_old |= replica.ready && born != workload.revision;
            self.0.insert(replica.id.clone(), born);
        }
        has_old
    }
}

#[cfg(test)]
mod tests {
    use slimgate_model::ReplicaInfo;

    use super::*;

    #[test]
    fn it_lasts_while_a_replica_of_another_revision_is_ready() {
        let mut rollout = Rollout::default();
        for (revision, replicas, expected) in [
            ("1", &[("old", true)][..], false),
            ("2", &[("old", true)][..], true),
            ("2", &[("old", true), ("new", true)][..], true),
            ("2", &[("old", false), ("new", true)][..], false),
            ("1", &[("new", true)][..], true),
            ("1", &[][..], false),
        ] {
            let replica = |&(id, ready): &(&str, bool)| ReplicaInfo {
                id: id.into(),
                endpoint: "http://127.0.0.1:1".parse().unwrap(),
                ready,
                address: None,
            };
            let workload = Workload {
                revision: revision.into(),
                replicas: replicas.iter().map(replica).collect(),
                ..Workload::default()
            };
            assert_eq!(rollout.is_under_way(&workload), expected, "{workload:?}");
        }
    }
}
