//! Names the replica or run that has a caller's address.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use slimgate_model::Catalog;
use tokio::time::Instant;

use super::function::pod_name;

const MAX_AGE: Duration = Duration::from_millis(200);

/// The names of a function and its pod, or of a job and its run.
pub(super) type Source = (Arc<str>, Arc<str>);

#[derive(Default)]
pub(super) struct Sources {
    table: ArcSwapOption<(Instant, HashMap<IpAddr, Source>)>,
    /// Held by the one call that renews the table. The others go on with the old one.
    renewing: Mutex<()>,
}

impl Sources {
    pub(super) fn find(&self, catalog: &Catalog, address: IpAddr) -> Option<Source> {
        let mut table = self.table.load();
        if table.as_ref().is_none_or(|it| it.0.elapsed() >= MAX_AGE)
            && let Some(_renewing) = self.renewing.try_lock()
        {
            (self.table).store(Some(Arc::new((Instant::now(), read(catalog)))));
            table = self.table.load();
        }
        table.as_ref()?.1.get(&address).cloned()
    }

    pub(super) fn forget(&self) {
        self.table.store(None);
    }
}

fn read(catalog: &Catalog) -> HashMap<IpAddr, Source> {
    let mut sources = HashMap::new();
    for function in catalog.select(|it| !it.workload().replicas.is_empty()) {
        let workload = function.workload();
        sources.extend(workload.replicas.iter().filter_map(|it| {
            let (address, pod) = (it.address?, pod_name(&workload, &it.id));
            Some((address, (function.name().as_str().into(), pod.into())))
        }));
    }
    let runs = catalog.runs_by_address().into_iter();
    sources.extend(runs.map(|(address, it)| (address, (it.job.as_str().into(), it.name().into()))));
    sources
}
