//! Functions that depend on one another, on one node.

use super::*;
use crate::scale::{Reading, Verdict};

const MOMENT: Duration = Duration::from_millis(1);
const LONG: Duration = Duration::from_secs(600);
const ON: &str = "SlimFaas/DependsOn";
const LEAST: &str = "SlimFaas/ReplicasMin";
const ANY: &str = "SlimFaas/ReplicasStartAsSoonAsOneFunctionRetrieveARequest";

/// Takes no time to answer, and `START` to start a replica.
struct Fleet {
    catalog: Catalog,
    began: Instant,
    /// As `a=1@5`: the function, its size, and the second at which that was written.
    writes: Mutex<Vec<String>>,
}

fn edit(catalog: &Catalog, name: &str, change: impl FnOnce(&mut Workload)) {
    let function = catalog.get(name).unwrap();
    let mut workload = function.workload().clone();
    change(&mut workload);
    catalog.update(function.name(), workload);
}

impl Orchestrator for Fleet {
    fn watch<'a>(&'a self, _: &'a Catalog) -> BoxFuture<'a, std::io::Error> {
        Box::pin(std::future::pending())
    }

    fn scale<'a>(
        &'a self,
        name: &'a FunctionName,
        to: Scale,
    ) -> BoxFuture<'a, Result<(), ScaleError>> {
        let second = self.began.elapsed().as_secs();
        (self.writes.lock()).push(format!("{name}={}@{second}", to.requested));
        let sized = workload(to.requested, to.version + 1, false);
        edit(&self.catalog, name.as_str(), |it| {
            (it.scale, it.replicas) = (sized.scale, sized.replicas);
        });
        let (catalog, name) = (self.catalog.clone(), name.clone());
        tokio::spawn(async move {
            sleep(START).await;
            edit(&catalog, name.as_str(), |it| {
                let is_same = it.scale == sized.scale;
                it.replicas.iter_mut().for_each(|it| it.ready |= is_same);
            });
        });
        Box::pin(async { Ok(()) })
    }
}

impl Fleet {
    fn function(&self, name: &str) -> Arc<Function> {
        self.catalog.get(name).unwrap()
    }

    /// Waits until all is quiet, and gives the writes since the last time, by name.
    async fn settle(&self) -> String {
        sleep(LONG).await;
        let mut writes = std::mem::take(&mut *self.writes.lock());
        writes.sort_by_key(|it| it.split('=').next().map(str::to_owned));
        writes.join(" ")
    }
}

/// Every function starts at its minimum, and has the idle timeout `IDLE`.
async fn start(functions: &[(&str, &[(&str, &str)])]) -> (Scaler, Arc<Fleet>) {
    let catalog = Catalog::default();
    let fleet = Arc::new(Fleet {
        catalog: catalog.clone(),
        began: Instant::now(),
        writes: Mutex::default(),
    });
    let scaler = Scaler::new(
        catalog.clone(),
        fleet.clone(),
        Arc::new(Alone),
        None,
        &Registry::new(),
    );
    let scaler = scaler.unwrap();
    tokio::spawn(scaler.clone().run(false));
    for (name, annotations) in functions {
        let mut spec = FunctionSpec::from_annotations(annotations.iter().copied()).unwrap();
        spec.idle_timeout = IDLE;
        let sized = workload(spec.replicas_min, 0, true);
        catalog.update(&name.parse().unwrap(), Workload { spec, ..sized });
    }
    catalog.mark_complete();
    sleep(MOMENT).await;
    (scaler, fleet)
}

#[tokio::test(start_paused = true)]
async fn one_wake_starts_a_graph_in_order_though_that_outlasts_every_idle_timeout() {
    let (scaler, fleet) = start(&[
        ("a", &[(ON, "b,c,unknown,processes:elsewhere")]),
        ("b", &[(ON, "d")]),
        ("c", &[]),
        ("d", &[("SlimFaas/ReplicasAtStart", "2")]),
        ("e", &[(ON, "a")]),
    ])
    .await;
    scaler.wake(&fleet.function("a"));
    let expected = "a=1@10 a=0@17 b=1@5 b=0@17 c=1@0 c=0@17 d=2@0 d=0@17";
    assert_eq!(fleet.settle().await, expected);
}

#[tokio::test(start_paused = true)]
async fn a_dependency_needs_its_start_size_unless_it_rests_at_a_lower_minimum() {
    let (scaler, fleet) = start(&[
        ("a", &[(ON, "b")]),
        ("b", &[(LEAST, "2"), ("SlimFaas/ReplicasAtStart", "3")]),
    ])
    .await;
    edit(&fleet.catalog, "b", |it| it.replicas[1].ready = false);
    scaler.wake(&fleet.function("a"));
    sleep(Duration::from_secs(30)).await;
    edit(&fleet.catalog, "b", |it| it.replicas[1].ready = true);
    assert_eq!(fleet.settle().await, "a=1@30 a=0@37");
}

#[tokio::test(start_paused = true)]
async fn each_call_to_a_running_function_counts_down_the_chain() {
    let (_scaler, fleet) = start(&[
        ("a", &[(LEAST, "1"), (ON, "b")]),
        ("b", &[(LEAST, "1"), (ON, "c")]),
        ("c", &[]),
    ])
    .await;
    drop(fleet.function("a").begin_call());
    assert_eq!(fleet.settle().await, "c=1@0 c=0@7");
    let call = fleet.function("a").begin_call();
    assert_eq!(fleet.settle().await, "c=1@600");
    drop(call);
    assert_eq!(fleet.settle().await, "c=0@1202");
}

#[tokio::test(start_paused = true)]
async fn any_call_wakes_a_function_that_asks_for_it_with_its_dependencies() {
    let (_scaler, fleet) = start(&[
        ("a", &[(LEAST, "1")]),
        ("b", &[(ANY, "True"), (ON, "c")]),
        ("c", &[]),
        ("d", &[(ANY, "false")]),
    ])
    .await;
    assert_eq!(fleet.settle().await, "");
    let call = fleet.function("a").begin_call();
    assert_eq!(fleet.settle().await, "b=1@605 c=1@600");
    drop(call);
    assert_eq!(fleet.settle().await, "b=0@1202 c=0@1202");
}

#[tokio::test(start_paused = true)]
async fn the_functions_of_a_cycle_start_together_and_do_not_keep_each_other_awake() {
    let (scaler, fleet) = start(&[("a", &[(ON, "b")]), ("b", &[(ON, "a,b")])]).await;
    scaler.wake(&fleet.function("a"));
    assert_eq!(fleet.settle().await, "a=1@0 a=0@7 b=1@0 b=0@7");
}

#[tokio::test(start_paused = true)]
async fn a_wake_that_is_held_up_lapses_with_the_http_timeout() {
    let (scaler, fleet) = start(&[("a", &[(ON, "b,processes:db")]), ("b", &[])]).await;
    edit(&fleet.catalog, "a", |it| {
        it.missing_process = Some("db".into())
    });
    scaler.wake(&fleet.function("a"));
    assert!(fleet.settle().await.starts_with("b=1@0 b=0@12"));
    edit(&fleet.catalog, "a", |it| it.missing_process = None);
    assert_eq!(fleet.settle().await, "");
    assert_eq!(fleet.function("a").awaited(), None);
}

#[tokio::test(start_paused = true)]
async fn a_crash_shows_up_the_chain_until_it_is_over() {
    let (scaler, fleet) = start(&[("a", &[(ON, "b")]), ("b", &[(ON, "c")]), ("c", &[])]).await;
    let a = fleet.function("a");
    let _call = a.begin_call();
    scaler.wake(&a);
    for is_crashing in [true, false] {
        edit(&fleet.catalog, "c", |it| it.is_crashing = is_crashing);
        sleep(MOMENT).await;
        assert_eq!(a.is_crashing(), is_crashing);
    }
}

#[tokio::test(start_paused = true)]
async fn a_changed_annotation_takes_effect_at_once() {
    let (_scaler, fleet) = start(&[("a", &[(LEAST, "1")]), ("b", &[])]).await;
    let _call = fleet.function("a").begin_call();
    edit(&fleet.catalog, "a", |it| {
        it.spec.depends_on = vec!["b".parse().unwrap()]
    });
    assert_eq!(fleet.settle().await, "b=1@0");
    edit(&fleet.catalog, "a", |it| it.spec.depends_on.clear());
    assert_eq!(fleet.settle().await, "b=0@600");
}

#[tokio::test(start_paused = true)]
async fn a_cycle_is_reported_by_name_each_time_that_it_forms() {
    let (_scaler, fleet) = start(&[("a", &[(ON, "b")]), ("b", &[])]).await;
    let (mut known, cycle) = (Vec::new(), "a -> b -> a");
    for (on, expected) in [("c", ""), ("a", cycle), ("a", ""), ("c", ""), ("a", cycle)] {
        edit(&fleet.catalog, "b", |it| {
            it.spec.depends_on = vec![on.parse().unwrap()]
        });
        let found = new_cycles(&fleet.catalog.list(), &mut known);
        assert_eq!(
            String::from_iter(found.iter().map(Cycle::to_string)),
            expected
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_trigger_raises_nothing_while_a_process_is_down_and_then_keeps_to_its_pace() {
    let scale = r#"{"Triggers":[{"Query":"jobs","Threshold":1}]}"#;
    let (scaler, fleet) = start(&[("a", &[(LEAST, "1"), ("SlimFaas/Scale", scale)])]).await;
    edit(&fleet.catalog, "a", |it| {
        it.missing_process = Some("db".into())
    });
    let (function, bell) = (fleet.function("a"), scaler.bell(&"a".parse().unwrap()));
    let trigger = function.workload().spec.scale.triggers[0].clone();
    let reading = Reading {
        verdicts: vec![Verdict::new(&trigger, Ok(12.0), (1, 1))],
        ..Reading::default()
    };
    (bell.ledger.lock()).record(&function.workload(), reading, false);
    bell.news.notify_one();
    assert_eq!(fleet.settle().await, "");
    edit(&fleet.catalog, "a", |it| it.missing_process = None);
    assert_eq!(fleet.settle().await, "a=5@600 a=10@616 a=12@632");
}
