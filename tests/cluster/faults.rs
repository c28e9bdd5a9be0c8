//! Seeded faults under racing callers, with the history checked for linearizability. Async
//! calls and a schedule go on meanwhile.
//!
//! By default every fault strikes once. For a long run:
//!
//! ```sh
//! SLIMGATE_FAULT_SECONDS=1200 SLIMGATE_FAULT_SEED=7 SLIMGATE_FAULT_NODES=5 \
//!     cargo test --test integration cluster::faults -- --nocapture
//! ```
//!
//! The seed fixes the faults and each caller's choices, but not how the processes interleave.

use std::collections::BTreeMap;
use std::env;
use std::time::{Duration, Instant};

use fastrand::Rng;
use porcupine_rs::CheckResult;
use serde_json::json;

use super::calls::Traffic;
use super::harness::Cluster;
use super::schedules::{Ticking, with_jobs};
use super::workload::Workload;
use crate::support::{Gateway, Signal};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Kill,
    Pause,
    CutOff,
    Wipe,
    /// What the victims send to one other node is lost, and then every connection breaks.
    LoseMessages,
    KillAll,
    /// Every node in turn is wiped and joins as a new one, until no first copy of a file is left.
    ReplaceAll,
}

const FAULTS: [Fault; 7] = [
    Fault::Kill,
    Fault::Pause,
    Fault::CutOff,
    Fault::Wipe,
    Fault::LoseMessages,
    Fault::KillAll,
    Fault::ReplaceAll,
];

fn setting(name: &str, default: u64) -> u64 {
    let name = format!("SLIMGATE_FAULT_{name}");
    env::var(&name).map_or(default, |text| {
        let number = text.parse();
        number.unwrap_or_else(|_| panic!("{name} is {text:?}, and must be a whole number"))
    })
}

#[tokio::test]
async fn the_store_is_linearizable_under_faults() {
    let (seed, size) = (setting("SEED", 1), setting("NODES", 3) as usize);
    let length = Duration::from_secs(setting("SECONDS", 0));
    assert!((3..=7).contains(&size), "a cluster has 3 to 7 nodes");
    println!("seed {seed}, {size} nodes");
    let mut random = Rng::with_seed(seed);
    let mut calls = Traffic::new();
    // Frequent snapshots, so that some victims come back to a log that has moved on.
    let setup = || {
        with_jobs(Gateway::with([calls.function()]), json!([]))
            .setting("SlimData__SnapshotIntervalEntries", "100")
    };
    let mut cluster = Cluster::of(size, setup).await;
    let ticking = Ticking::start(&cluster[0]).await;
    let mut workload = Workload::start(cluster.clients(&cluster.listed), &mut random);
    calls.start(cluster.clients(&cluster.listed));

    let began = Instant::now();
    let mut struck = BTreeMap::<Fault, u64>::new();
    while struck.is_empty() || began.elapsed() < length {
        let mut faults = FAULTS;
        random.shuffle(&mut faults);
        for fault in faults {
            workload.until_more(30).await;
            print!("{:.1?}: ", began.elapsed());
            strike(fault, &mut cluster, &mut workload, &mut random).await;
            *struck.entry(fault).or_default() += 1;
        }
    }
    cluster.until_whole().await;
    workload.until_more(30).await;
    let record = workload.finish().await;
    calls.assert_kept(&cluster[0]).await;
    ticking.assert_exact(&cluster[0]).await;
    println!(
        "in {:.0?}: {struck:?}\n{:#?}",
        began.elapsed(),
        record.counts
    );

    let checking = Instant::now();
    for (key, history) in record.histories.iter().enumerate() {
        assert_eq!(
            history.check(),
            CheckResult::Ok,
            "key {key}:\n{}",
            history.describe()
        );
    }
    let keys = record.histories.len();
    println!(
        "{keys} keys are linearizable, checked in {:.1?}",
        checking.elapsed()
    );
    for kind in [
        "reads",
        "sets",
        "deletes",
        "increments",
        "swaps won",
        "swaps lost",
        "uploads",
        "downloads",
        "file deletes",
    ] {
        assert!(record.counts.contains_key(kind), "no {kind}");
    }
}

/// Strikes a minority of a whole cluster, sees that the rest go on writing, and ends the fault.
async fn strike(fault: Fault, cluster: &mut Cluster, workload: &mut Workload, random: &mut Rng) {
    let leader = cluster.until_whole().await;
    let mut nodes = cluster.others(leader);
    random.shuffle(&mut nodes);
    // Most often the leader is among the victims.
    nodes.insert(if random.u8(..3) > 0 { 0 } else { nodes.len() }, leader);
    let (victims, spared) = nodes.split_at(random.usize(1..=(nodes.len() - 1) / 2));
    println!("{fault:?} {victims:?}, led by {leader}");

    if fault == Fault::ReplaceAll {
        for &node in &nodes {
            cluster[node].wipe().await;
            workload
                .keep_a_file(*cluster[cluster.others(node)[0]])
                .await;
            cluster.start(&[node]).await;
            cluster.until_whole().await;
        }
        return;
    }
    if fault == Fault::KillAll {
        cluster.kill_all().await;
        cluster.start(spared).await;
    }
    for &victim in victims {
        match fault {
            Fault::Kill => cluster[victim].stop(Signal::KILL).await,
            Fault::Pause => cluster[victim].signal(Signal::STOP),
            Fault::CutOff => cluster.network.cut_off(victim),
            Fault::Wipe => cluster[victim].wipe().await,
            Fault::LoseMessages => cluster.network.hold(victim, spared[0]),
            Fault::KillAll | Fault::ReplaceAll => {}
        }
    }
    workload.until_more(random.u64(30..200)).await;
    workload.keep_a_file(*cluster[spared[1]]).await;
    match fault {
        Fault::Kill | Fault::Wipe | Fault::KillAll => cluster.start(victims).await,
        Fault::Pause => victims
            .iter()
            .for_each(|&it| cluster[it].signal(Signal::CONT)),
        Fault::CutOff | Fault::ReplaceAll => {}
        Fault::LoseMessages => cluster.network.break_connections(),
    }
    cluster.network.heal();
}
