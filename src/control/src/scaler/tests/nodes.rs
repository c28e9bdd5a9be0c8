//! Three nodes in memory. Node 0 leads at first.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use bytes::Bytes;
use futures_util::future::join_all;
use tokio::sync::watch;

use super::*;
use crate::consent::LAPSE;
use crate::scaler::talk::Message;

/// One way between two nodes.
const HOP: Duration = Duration::from_millis(5);
/// From the end of the idle time until every node has unrouted, and the write is on its way.
const CONSENT: Duration = HOP.saturating_mul(4);
const MOMENT: Duration = Duration::from_millis(1);
const LONG: Duration = Duration::from_secs(600);

type Answerer = Arc<dyn Fn(Bytes) -> Bytes + Send + Sync>;

#[derive(Default)]
struct Machine {
    catalog: Catalog,
    leads: watch::Sender<bool>,
    answer: Mutex<Option<Answerer>>,
    is_cut_off: AtomicBool,
    /// Added to the time that its writes take.
    stall: Mutex<Duration>,
}

#[derive(Default)]
struct World {
    machines: [Machine; 3],
    /// The size, the version that last changed it, and whether its replicas are ready.
    size: Mutex<(u32, u64, bool)>,
    /// Each write that landed: its node and its size.
    writes: Mutex<Vec<(usize, u32)>>,
    questions: AtomicUsize,
    is_orchestrator_down: AtomicBool,
}

impl World {
    fn publish(&self) {
        let (requested, since, ready) = *self.size.lock();
        let version = self.writes.lock().len() as u64;
        for machine in &self.machines {
            let workload = Workload {
                scale: Some(Scale { requested, version }),
                ..workload(requested, since, ready)
            };
            machine.catalog.update(&"f".parse().unwrap(), workload);
        }
    }

    fn function(&self, node: usize) -> Arc<Function> {
        self.machines[node].catalog.get("f").unwrap()
    }

    fn is_routed(&self) -> [bool; 3] {
        [0, 1, 2].map(|node| self.function(node).has_room())
    }

    fn writes(&self) -> Vec<(usize, u32)> {
        self.writes.lock().clone()
    }

    fn elect(&self, leader: Option<usize>) {
        for (node, machine) in self.machines.iter().enumerate() {
            machine.leads.send_replace(Some(node) == leader);
        }
    }
}

struct Seat(Arc<World>, usize);

impl Orchestrator for Seat {
    fn watch<'a>(&'a self, _: &'a Catalog) -> BoxFuture<'a, io::Error> {
        Box::pin(std::future::pending())
    }

    fn scale<'a>(
        &'a self,
        _: &'a FunctionName,
        to: Scale,
    ) -> BoxFuture<'a, Result<(), ScaleError>> {
        let (world, node) = (self.0.clone(), self.1);
        Box::pin(async move {
            let stall = *world.machines[node].stall.lock();
            sleep(WRITE + stall).await;
            if world.is_orchestrator_down.load(Ordering::SeqCst) {
                return Err(ScaleError::Failed("down".into()));
            } else if to.version != world.writes().len() as u64 {
                return Err(ScaleError::Conflict);
            }
            world.writes.lock().push((node, to.requested));
            if world.size.lock().0 != to.requested {
                let replicas = (0..3).flat_map(|node| world.function(node).replicas());
                let open: u32 = replicas.map(|it| it.open_calls()).sum();
                assert_eq!(open, 0, "a replica was stopped under a call");
                *world.size.lock() = (to.requested, to.version, false);
                let world = world.clone();
                tokio::spawn(async move {
                    sleep(START).await;
                    if world.size.lock().1 == to.version {
                        world.size.lock().2 = true;
                        world.publish();
                    }
                });
            }
            world.publish();
            Ok(())
        })
    }
}

impl Nodes for Seat {
    fn leadership(&self) -> watch::Receiver<bool> {
        self.0.machines[self.1].leads.subscribe()
    }

    fn ask_others(&self, question: Bytes) -> BoxFuture<'static, Vec<io::Result<Bytes>>> {
        let is_consent = matches!(serde_json::from_slice(&question), Ok(Message::Consent(_)));
        (self.0.questions).fetch_add(is_consent.into(), Ordering::SeqCst);
        let ask = |node: usize| {
            let (world, question) = (self.0.clone(), question.clone());
            async move {
                let machine = &world.machines[node];
                sleep(HOP).await;
                if machine.is_cut_off.load(Ordering::SeqCst) {
                    return Err(io::ErrorKind::TimedOut.into());
                }
                let answer = machine.answer.lock().clone().unwrap()(question);
                sleep(HOP).await;
                Ok(answer)
            }
        };
        Box::pin(join_all((0..3).filter(|&it| it != self.1).map(ask)))
    }

    fn answer_with(&self, answer: Answerer) {
        *self.0.machines[self.1].answer.lock() = Some(answer);
    }
}

/// Returns when the function, woken through node 1, has just become ready.
async fn awake() -> (Arc<World>, [Scaler; 3]) {
    let world = Arc::new(World::default());
    world.publish();
    world.elect(Some(0));
    let scalers = [0, 1, 2].map(|node| {
        let seat = Arc::new(Seat(world.clone(), node));
        let catalog = world.machines[node].catalog.clone();
        catalog.mark_complete();
        let scaler = Scaler::new(catalog, seat.clone(), seat, None, &Registry::new()).unwrap();
        tokio::spawn(scaler.clone().run(false));
        scaler
    });
    sleep(LONG).await;
    scalers[1].wake(&world.function(1));
    let mut changes = world.function(0).subscribe();
    let is_ready = |(): &()| world.function(0).has_room();
    changes.wait_for(is_ready).await.unwrap();
    (world, scalers)
}

/// Checks that the replica stays routed for exactly the idle time from now, and who then stops it.
async fn sleeps_after_idle_time(world: &World, leader: usize) {
    sleep(IDLE - MOMENT).await;
    assert_eq!(world.is_routed(), [true; 3]);
    sleep(CONSENT * 2 + WRITE).await;
    assert_eq!(world.writes(), [(1, 1), (leader, 0)]);
}

#[tokio::test(start_paused = true)]
async fn a_follower_wakes_the_leader_stops_and_then_all_is_quiet() {
    let (world, _scalers) = awake().await;
    sleeps_after_idle_time(&world, 0).await;
    world.elect(Some(2));
    sleep(LONG).await;
    assert_eq!(world.writes().len(), 2);
    assert_eq!(world.questions.load(Ordering::SeqCst), 2);
}

#[tokio::test(start_paused = true)]
async fn idle_time_starts_when_a_call_on_a_follower_ends() {
    let (world, _scalers) = awake().await;
    let call = world.function(2).begin_call();
    sleep(IDLE * 10 + IDLE / 2).await;
    assert_eq!(world.questions.load(Ordering::SeqCst), 10);
    drop(call);
    sleeps_after_idle_time(&world, 0).await;
}

#[tokio::test(start_paused = true)]
async fn nothing_stops_without_a_leader_and_a_new_one_starts_the_idle_time_anew() {
    let (world, _scalers) = awake().await;
    world.elect(None);
    sleep(LONG).await;
    world.elect(Some(2));
    sleeps_after_idle_time(&world, 2).await;
}

#[tokio::test(start_paused = true)]
async fn a_silent_node_blocks_the_stop_and_nothing_is_unrouted_meanwhile() {
    let (world, _scalers) = awake().await;
    world.machines[2].is_cut_off.store(true, Ordering::SeqCst);
    for _ in 0..10_000 {
        sleep(MOMENT).await;
        assert_eq!(world.is_routed(), [true; 3]);
    }
    world.machines[2].is_cut_off.store(false, Ordering::SeqCst);
    sleep(IDLE).await;
    assert_eq!(world.writes(), [(1, 1), (0, 0)]);
}

#[tokio::test(start_paused = true)]
async fn a_probe_on_a_follower_may_finish_first() {
    let (world, _scalers) = awake().await;
    let probe = world.function(2).claim(&[]).unwrap();
    sleep(IDLE + Duration::from_secs(1)).await;
    assert_eq!(world.is_routed(), [false; 3]);
    drop(probe);
    sleep(WRITE * 2).await;
    assert_eq!(world.writes(), [(1, 1), (0, 0)]);
}

#[tokio::test(start_paused = true)]
async fn followers_void_the_write_of_a_stalled_leader_before_they_route_again() {
    let (world, _scalers) = awake().await;
    *world.machines[0].stall.lock() = LAPSE * 3;
    sleep(IDLE + CONSENT * 2).await;
    assert_eq!(world.is_routed(), [false; 3]);
    sleep(LAPSE + WRITE).await;
    assert_eq!(world.is_routed(), [false, true, true]);
    let function = world.function(1);
    let _call = (function.begin_call(), function.claim(&[]).unwrap());
    sleep(LONG).await;
    assert_eq!(world.is_routed(), [true; 3]);
    assert!(matches!(world.writes()[..], [(1, 1), (1 | 2, 1)]));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_restarts_after_its_consent_voids_the_stop_before_it_routes() {
    let (world, _scalers) = awake().await;
    // Shorter than the time after which the nodes that remember would void it.
    *world.machines[0].stall.lock() = LAPSE / 2;
    sleep(IDLE + CONSENT * 2).await;
    let (seat, catalog) = (Arc::new(Seat(world.clone(), 2)), &world.machines[2].catalog);
    let restarted =
        Scaler::new(catalog.clone(), seat.clone(), seat, None, &Registry::new()).unwrap();
    world.function(2).replicas()[0].set_draining(false);
    tokio::spawn(restarted.run(false));
    sleep(MOMENT).await;
    assert!(!world.is_routed()[2]);
    sleep(WRITE * 2).await;
    let function = world.function(2);
    let _call = (function.begin_call(), function.claim(&[]).unwrap());
    sleep(LONG).await;
    assert_eq!(world.writes(), [(1, 1), (2, 1)]);
}

#[tokio::test(start_paused = true)]
async fn an_orchestrator_that_is_down_leaves_no_replica_unrouted() {
    let (world, _scalers) = awake().await;
    world.is_orchestrator_down.store(true, Ordering::SeqCst);
    sleep(IDLE + CONSENT * 2).await;
    let _call = world.function(1).begin_call();
    assert_eq!(world.is_routed(), [false; 3]);
    sleep(Duration::from_secs(20)).await;
    assert_eq!(world.is_routed(), [true; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_call_at_any_moment_of_the_stop_is_served_and_never_cut() {
    for (node, stall) in [(0, 0), (2, 0), (2, 1)] {
        for offset in 0..(CONSENT + WRITE * 2).as_millis() as u32 {
            let (world, scalers) = awake().await;
            *world.machines[0].stall.lock() = WRITE * stall;
            sleep(IDLE + MOMENT * offset).await;
            let function = world.function(node);
            let (_call, began) = (function.begin_call(), Instant::now());
            let slot = loop {
                match function.claim(&[]) {
                    Some(slot) => break slot,
                    None => scalers[node].wake(&function),
                }
                assert!(began.elapsed() < START + WRITE * 4, "{node} at {offset}");
                sleep(WRITE).await;
            };
            sleep(IDLE * 3).await;
            assert!(Arc::ptr_eq(slot.replica(), &function.replicas()[0]));
            assert_eq!(world.is_routed(), [true; 3], "{node} at {offset}");
        }
    }
}
