//! The loop against an orchestrator in memory, with time paused.

mod dependencies;
mod nodes;

use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::BoxFuture;
use slimgate_model::{Alone, FunctionSpec, ReplicaInfo, Scale, ScaleError, Workload};
use tokio::time::sleep;

use super::*;

const IDLE: Duration = Duration::from_secs(2);
const START: Duration = Duration::from_secs(5);
const WRITE: Duration = Duration::from_millis(100);

/// Takes `WRITE` to answer and `START` to start a replica, and refuses its first `conflicts` writes.
struct Cluster {
    catalog: Catalog,
    writes: Mutex<Vec<u32>>,
    conflicts: usize,
}

fn workload(requested: u32, version: u64, ready: bool) -> Workload {
    let replica = |index| ReplicaInfo {
        id: format!("{version}-{index}"),
        endpoint: "http://127.0.0.1:1".parse().unwrap(),
        ready,
        address: None,
    };
    Workload {
        spec: FunctionSpec {
            idle_timeout: IDLE,
            ..FunctionSpec::default()
        },
        scale: Some(Scale { requested, version }),
        replicas: (0..requested).map(replica).collect(),
        ..Workload::default()
    }
}

fn publish(catalog: &Catalog, scale: Scale, ready: bool) -> Arc<Function> {
    let workload = workload(scale.requested, scale.version, ready);
    catalog.update(&"f".parse().unwrap(), workload)
}

impl Orchestrator for Cluster {
    fn watch<'a>(&'a self, _: &'a Catalog) -> BoxFuture<'a, std::io::Error> {
        Box::pin(std::future::pending())
    }

    fn scale<'a>(
        &'a self,
        _: &'a FunctionName,
        to: Scale,
    ) -> BoxFuture<'a, Result<(), ScaleError>> {
        Box::pin(async move {
            sleep(WRITE).await;
            self.writes.lock().push(to.requested);
            if self.writes.lock().len() <= self.conflicts {
                return Err(ScaleError::Conflict);
            }
            let (catalog, scale) = (
                self.catalog.clone(),
                Scale {
                    version: to.version + 1,
                    ..to
                },
            );
            let function = publish(&catalog, scale, false);
            tokio::spawn(async move {
                sleep(START).await;
                if function.workload().scale == Some(scale) {
                    publish(&catalog, scale, true);
                }
            });
            Ok(())
        })
    }
}

fn asleep(conflicts: usize) -> (Scaler, Arc<Function>, Arc<Cluster>) {
    let catalog = Catalog::default();
    let function = publish(
        &catalog,
        Scale {
            requested: 0,
            version: 0,
        },
        false,
    );
    catalog.mark_complete();
    let cluster = Arc::new(Cluster {
        catalog: catalog.clone(),
        writes: Mutex::default(),
        conflicts,
    });
    let scaler = Scaler::new(
        catalog,
        cluster.clone(),
        Arc::new(Alone),
        None,
        &Registry::new(),
    )
    .unwrap();
    tokio::spawn(scaler.clone().run(false));
    (scaler, function, cluster)
}

#[tokio::test(start_paused = true)]
async fn many_calls_and_a_conflict_make_two_writes() {
    let (scaler, function, cluster) = asleep(1);
    let mut calls = Vec::new();
    for _ in 0..500 {
        calls.push(function.begin_call());
        scaler.wake(&function);
        sleep(Duration::from_millis(1)).await;
    }
    sleep(START).await;
    assert_eq!(*cluster.writes.lock(), [1, 1]);
    assert_eq!(function.ready_replicas(), 1);
}

#[tokio::test(start_paused = true)]
async fn idle_time_starts_when_a_slow_start_ends() {
    let (scaler, function, cluster) = asleep(0);
    scaler.wake(&function);
    sleep(START + IDLE).await;
    assert_eq!(function.ready_replicas(), 1);
    sleep(WRITE * 3).await;
    assert_eq!(*cluster.writes.lock(), [1, 0]);
}

#[tokio::test(start_paused = true)]
async fn an_open_call_holds_it_up_and_an_hour_asleep_delays_nothing() {
    let (scaler, function, cluster) = asleep(0);
    let call = function.begin_call();
    scaler.wake(&function);
    sleep(Duration::from_secs(61)).await;
    drop(call);
    sleep(IDLE).await;
    assert_eq!(*cluster.writes.lock(), [1]);
    sleep(Duration::from_secs(3600)).await;
    scaler.wake(&function);
    sleep(WRITE * 2).await;
    assert_eq!(*cluster.writes.lock(), [1, 0, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_call_during_the_stop_gets_a_new_replica() {
    let (scaler, function, cluster) = asleep(0);
    scaler.wake(&function);
    sleep(WRITE + START + IDLE + WRITE / 2).await;
    let _call = function.begin_call();
    assert!(
        function.workload().replicas[0].ready,
        "the stop has not been written yet"
    );
    assert!(function.claim(&[]).is_none());
    sleep(START + WRITE * 2).await;
    assert_eq!(*cluster.writes.lock(), [1, 0, 1]);
    assert!(function.claim(&[]).is_some());
}
