//! The async calls' rows of `all`.

use anyhow::Result;

use super::queue::Queue;
use super::{NODES, PARALLEL, Peers};
use crate::bench::all::{Beside, Figures, Plan, Unit};
use crate::kv::{Load, Values};

pub(crate) async fn rows(plan: &Plan) -> Result<()> {
    let settings = &plan.settings;
    let mut queue = Queue::start(&plan.build, plan.folder()?, PARALLEL).await?;
    let leader = queue.cluster.leader().await?;
    for (place, step) in [("the leader", 0), ("a follower", 1)] {
        let measure = async {
            let node = (leader + step) % usize::from(NODES);
            let pairs = queue.latencies(node, 50 * settings.rounds as usize).await?;
            let pairs = (pairs.into_iter())
                .map(|[set, call]| [call, set].map(|time| time.as_secs_f64() * 1e3));
            let floor = Beside::Floor("one write");
            Ok(Figures::new(Unit::Milliseconds, floor, pairs))
        };
        plan.row(&format!("Request to delivery, at {place}"), measure)
            .await;
    }

    let small = Load::filling(settings.calls as usize, Values::Small);
    let large = Load {
        connections: 4,
        ..Load::filling(settings.calls as usize / 250, Values::Mebibyte)
    };
    // NATS takes no message of 1 MiB.
    for (size, load, window) in [("256 B", small, Some(PARALLEL)), ("1 MiB", large, None)] {
        let mut peers = Peers::start(plan.folder()?, window).await?;
        let rounds = peers.rounds(&mut queue, load, settings.rounds).await?;
        let against = |ours: usize, peer, theirs: usize| {
            let pairs = rounds.iter().map(|round| [round[ours], round[theirs]]);
            Figures::new(Unit::PerSecond, Beside::Peer(peer), pairs)
        };
        // The places are those of `RATES`.
        for (what, ours, nats) in [
            ("Accepted, queue paused", 1, None),
            ("Drained", 2, None),
            ("Accepted while delivering", 3, Some(5)),
            ("Completed", 4, Some(6)),
        ] {
            let etcd = against(ours, "etcd's put", 0);
            let figures = match window.and(nats) {
                Some(theirs) => against(ours, "NATS, which does not sync", theirs).also(etcd),
                None => etcd,
            };
            plan.add(&format!("{what}, {size}"), figures);
        }
    }
    Ok(())
}
