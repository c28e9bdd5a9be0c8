//! Reports each host that two functions claim.

use std::collections::HashSet;

use prometheus::{IntGauge, Registry};
use slimgate_model::Catalog;

/// A loop that logs each conflict when it arises, and counts those that stand.
pub(crate) fn report(
    catalog: Catalog,
    registry: &Registry,
) -> prometheus::Result<impl Future<Output = ()> + use<>> {
    let help = "Claims to a host that an older function has.";
    let standing = IntGauge::new("slimgate_host_conflicts", help)?;
    registry.register(Box::new(standing.clone()))?;
    Ok(async move {
        let (mut changes, mut reported) = (catalog.subscribe(), HashSet::new());
        changes.mark_changed();
        while changes.changed().await.is_ok() {
            let conflicts = catalog.host_conflicts().into_iter().map(|it| {
                let (loser, keeper) = (it.loser.name(), it.keeper.name());
                format!(
                    "{loser} claims the host {}, which stays with the older {keeper}",
                    it.host
                )
            });
            let conflicts: HashSet<_> = conflicts.collect();
            for conflict in conflicts.difference(&reported) {
                tracing::warn!("{conflict}");
            }
            standing.set(conflicts.len() as i64);
            reported = conflicts;
        }
    })
}
