//! Each data route on three nodes, beside the nearest request that etcd has.

use std::cell::Cell;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::{Beside, Figures, Plan, Unit};
use crate::client;
use crate::kv::{self, Cluster, Etcd, Extent, Load, Operation, System, Tally, Values};

pub(super) const ETCD: Beside = Beside::Peer("etcd");
/// For requests that do more than any single one of etcd's.
const ETCD_PUT: Beside = Beside::Peer("etcd's put");
/// Each with the tenths that it adds.
const COUNTERS: [(&str, i64); 5] = [
    ("incr", 10),
    ("decr", -10),
    ("incrby?by=7", 70),
    ("decrby?by=7", -70),
    ("incrbyfloat?by=0.1", 1),
];

/// The ports of the two leaders.
struct Stores<'a> {
    plan: &'a Plan,
    port: u16,
    etcd: u16,
}

pub(super) async fn rows(plan: &Plan) -> Result<()> {
    let folder = plan.folder()?;
    let mut ours = Cluster::slimgate(&plan.build, folder.path(), 3).await?;
    let mut etcd = Cluster::etcd(folder.path(), 3).await?;
    let stores = Stores {
        plan,
        port: ours.leader_port().await?,
        etcd: etcd.leader_port().await?,
    };
    let small = Load::filling(plan.settings.calls as usize / 5, Values::Small);
    for route in ["sets", "hashsets", "files"] {
        // The store group has the plain writes and reads of sets.
        if route != "sets" {
            stores.writes_and_reads(route, "256 B", small).await;
        }
        let name = format!("/data/{route}: list {} keys", small.keys);
        plan.row(&name, stores.lists(route, small)).await;
        let name = format!("/data/{route}: delete");
        plan.row(&name, stores.deletes(route, small)).await;
    }
    let name = "/data/sets: write with If-Match and a ttl";
    plan.row(name, stores.renewals(small)).await;
    for (command, tenths) in COUNTERS {
        let name = format!("/data/sets: {command} on one counter");
        plan.row(&name, stores.counts(command, tenths)).await;
    }
    let large = Load {
        connections: 4,
        ..Load::filling(16, Values::Mebibyte)
    };
    for route in ["sets", "hashsets"] {
        stores.writes_and_reads(route, "1 MiB", large).await;
    }
    Ok(())
}

impl Stores<'_> {
    async fn ours(&self, route: &'static str, load: Load) -> Result<Tally> {
        (load.run(System::Route(route), &[self.port]).await?).all_right()
    }

    async fn theirs(&self, load: Load) -> Result<Tally> {
        load.run(System::Etcd, &[self.etcd]).await?.all_right()
    }

    async fn fill(&self, route: &'static str, filling: Load) -> Result<()> {
        self.ours(route, filling).await?;
        self.theirs(filling).await.map(drop)
    }

    /// `operation` on the keys of `filling`, for the length of a run.
    fn at_random(&self, operation: Operation, filling: Load) -> Load {
        Load {
            operation,
            extent: Extent::RandomKeysFor(self.plan.length()),
            ..filling
        }
    }

    async fn rates(&self, route: &'static str, ours: Load, theirs: Load) -> Result<Vec<[f64; 2]>> {
        let ours = async || Ok(self.ours(route, ours).await?.rate());
        let theirs = async || Ok(self.theirs(theirs).await?.rate());
        self.plan.pairs(ours, theirs).await
    }

    async fn writes_and_reads(&self, route: &'static str, size: &str, filling: Load) {
        for (verb, operation) in [("write", Operation::Write), ("read", Operation::Read)] {
            let load = self.at_random(operation, filling);
            let measure = async {
                self.fill(route, filling).await?;
                let pairs = self.rates(route, load, load).await?;
                Ok(Figures::new(Unit::PerSecond, ETCD, pairs))
            };
            let name = format!("/data/{route}: {verb} {size}");
            self.plan.row(&name, measure).await;
        }
    }

    async fn renewals(&self, filling: Load) -> Result<Figures> {
        self.fill("sets", filling).await?;
        let [renew, put] =
            [Operation::Renew, Operation::Write].map(|it| self.at_random(it, filling));
        let pairs = self.rates("sets", renew, put).await?;
        Ok(Figures::new(Unit::PerSecond, ETCD_PUT, pairs))
    }

    async fn lists(&self, route: &'static str, filling: Load) -> Result<Figures> {
        self.fill(route, filling).await?;
        let keys = kv::sorted_keys(filling.keys);
        let path = format!("/data/{route}");
        lists(self.plan, [self.port, self.etcd], &path, ("", 0), &keys).await
    }

    /// Every delete finds a value, and none is left.
    async fn deletes(&self, route: &'static str, filling: Load) -> Result<Figures> {
        let load = Load {
            operation: Operation::Delete,
            ..filling
        };
        let ours = async || {
            self.ours(route, filling).await?;
            let rate = self.ours(route, load).await?.rate();
            let left = client::get(self.port, &format!("/data/{route}")).await?;
            ensure!(ids(&left)?.is_empty(), "some keys are left");
            Ok(rate)
        };
        let theirs = async || {
            self.theirs(filling).await?;
            let rate = self.theirs(load).await?.rate();
            let left = Etcd::open(self.etcd).await?.list("", 0).await?;
            ensure!(Etcd::keys(&left)?.is_empty(), "some keys are left");
            Ok(rate)
        };
        let pairs = self.plan.pairs(ours, theirs).await?;
        Ok(Figures::new(Unit::PerSecond, ETCD, pairs))
    }

    /// The counter must end at the sum of all that was acknowledged.
    async fn counts(&self, command: &'static str, tenths: i64) -> Result<Figures> {
        let one = Load::filling(1, Values::Small);
        let delete = Load {
            operation: Operation::Delete,
            ..one
        };
        self.ours("sets", delete).await?;
        let (sum, path) = (Cell::new(0), format!("/data/sets/{}", kv::key(0)));
        let ours = async || {
            let load = self.at_random(Operation::Count(command), one);
            let tally = self.ours("sets", load).await?;
            sum.set(sum.get() + tenths * tally.latencies.len() as i64);
            let expected = (sum.get() as f64 / 10.0).to_string();
            let stored = client::get(self.port, &path).await?;
            ensure!(stored == expected, "it is {stored:?}, and not {expected}");
            Ok(tally.rate())
        };
        let put = self.at_random(Operation::Write, one);
        let theirs = async || Ok(self.theirs(put).await?.rate());
        let pairs = self.plan.pairs(ours, theirs).await?;
        Ok(Figures::new(Unit::PerSecond, ETCD_PUT, pairs))
    }
}

/// Times `path`, and etcd's list of `limit` keys past `after`. Both must give exactly `keys`.
pub(super) async fn lists(
    plan: &Plan,
    [port, etcd]: [u16; 2],
    path: &str,
    (after, limit): (&str, u64),
    keys: &[String],
) -> Result<Figures> {
    let check = |listed: Vec<String>| {
        let (count, expected) = (listed.len(), keys.len());
        ensure!(listed == keys, "{count} keys are not the {expected} stored");
        Ok(())
    };
    let ours = async || {
        let list = async || client::get(port, path).await;
        plan.latency(list, |answer| check(ids(&answer)?)).await
    };
    let theirs = async || {
        let list = async || Etcd::open(etcd).await?.list(after, limit).await;
        plan.latency(list, |answer| check(Etcd::keys(&answer)?))
            .await
    };
    let pairs = plan.pairs(ours, theirs).await?;
    Ok(Figures::new(Unit::Milliseconds, ETCD, pairs))
}

/// The ids in one of slimgate's lists.
pub(super) fn ids(list: &[u8]) -> Result<Vec<String>> {
    let items: Vec<Value> = serde_json::from_slice(list)?;
    let id = |mut item: Value| Ok(serde_json::from_value(item["id"].take())?);
    items.into_iter().map(id).collect()
}
