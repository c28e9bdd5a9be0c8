//! Whether memory, descriptors, tasks and disk level off.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::sleep;

use super::Finding;
use super::ledger::RETENTION;
use super::site::{Page, SPARED, Site, until};
use crate::kv::bytes_under;
use crate::report::percentiles;
use crate::usage;

const PERIOD: Duration = Duration::from_secs(2);
/// What a level may rise by, beside its resource's slack.
const GROWTH: f32 = 0.1;

struct Resource {
    name: &'static str,
    /// A rise that is noise, however low the level.
    slack: f32,
    /// Whether all that an overload took must be given back. An allocator and a state file keep theirs.
    must_recover: bool,
}

const COUNT: usize = 6;
const RESOURCES: [Resource; COUNT] = [
    Resource::new("Node's memory, MiB", 4.0, false),
    Resource::new("Node's descriptors", 16.0, true),
    Resource::new("Node's tasks", 16.0, true),
    Resource::new("Largest data folder, MiB", 16.0, false),
    Resource::new("Supervisor's memory, MiB", 1.0, false),
    Resource::new("Supervisor's descriptors", 8.0, true),
];

/// In the order of [`RESOURCES`].
type Sample = [f32; COUNT];

impl Resource {
    const fn new(name: &'static str, slack: f32, must_recover: bool) -> Self {
        Self {
            name,
            slack,
            must_recover,
        }
    }

    /// The highest level that is no growth from `level`.
    fn ceiling(&self, level: f32) -> f32 {
        level * (1.0 + GROWTH) + self.slack
    }

    /// Compares the last third of the run with the second. In the first, caches and retention fill.
    fn judge(&self, series: &[f32]) -> Finding {
        let third =
            |index: usize| &series[series.len() * index / 3..series.len() * (index + 1) / 3];
        let [first, second, last] = [0, 1, 2].map(|index| level(third(index)));
        let ceiling = self.ceiling(second);
        Finding {
            check: format!("{}, by thirds", self.name),
            measured: format!("{first:.0}, {second:.0}, {last:.0}"),
            target: format!("The last ≤ {ceiling:.0}"),
            is_met: Some(last <= ceiling),
        }
    }
}

/// The lower quartile: a leak raises it, and the burst after a fault does not.
fn level(series: &[f32]) -> f32 {
    percentiles(series.to_vec(), [0.25])[0]
}

#[derive(Default)]
pub(super) struct Samples(Vec<Sample>);

impl Samples {
    pub(super) async fn take(&mut self, site: &Site) -> Result<()> {
        self.0.push(sample(site).await?);
        Ok(())
    }

    pub(super) async fn keep_taking(&mut self, site: &Site) -> Result<Infallible> {
        loop {
            sleep(PERIOD).await;
            self.take(site).await?;
        }
    }

    fn series(&self, index: usize) -> Vec<f32> {
        self.0.iter().map(|sample| sample[index]).collect()
    }

    pub(super) fn findings(&self, length: Duration) -> impl Iterator<Item = Finding> {
        RESOURCES.iter().enumerate().map(move |(index, resource)| {
            let finding = resource.judge(&self.series(index));
            let is_met = finding.is_met.filter(|_| length / 3 >= RETENTION);
            Finding { is_met, ..finding }
        })
    }

    /// Waits for what an overload took to be given back.
    pub(super) async fn recovery(&self, site: &Site) -> Result<Finding> {
        let mut now = sample(site).await?;
        let recovered = until("descriptors and tasks are given back", async || {
            now = sample(site).await?;
            for (index, resource) in RESOURCES.iter().enumerate() {
                let is_back = now[index] <= resource.ceiling(level(&self.series(index)));
                ensure!(is_back || !resource.must_recover, resource.name);
            }
            Ok(())
        });
        let is_met = Some(recovered.await.is_ok());
        let [memory, descriptors, tasks, ..] = now;
        let peak = usage::peak_resident_mib(site.node_id(SPARED)?)?;
        Ok(Finding {
            check: "The node after the overloads".into(),
            measured: format!(
                "{descriptors} descriptors, {tasks} tasks, {memory:.0} MiB (peak {peak:.0})"
            ),
            target: "Descriptors and tasks as before".into(),
            is_met,
        })
    }
}

async fn sample(site: &Site) -> Result<Sample> {
    let page = Page::of(site.ports[SPARED]).await?;
    let (node, supervisor) = (site.node_id(SPARED)?, site.supervisor.id());
    let mut disk = 0;
    for node in 0..site.ports.len() {
        disk = disk.max(bytes_under(&site.data(node))?);
    }
    Ok([
        usage::anonymous_mib(node)? as f32,
        usage::open_files(node)? as f32,
        (page.value("slimgate_tasks")? + page.value("slimdata_tasks")?) as f32,
        (disk >> 20) as f32,
        usage::anonymous_mib(supervisor)? as f32,
        usage::open_files(supervisor)? as f32,
    ])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn levels_off(at: impl Fn(u16) -> u16) -> bool {
        let series: Vec<_> = (0..900).map(|time| at(time).into()).collect();
        let finding = Resource::new("", 4.0, false).judge(&series);
        finding.is_met.unwrap()
    }

    #[test]
    fn warming_up_bursts_and_a_saw_tooth_are_no_leak() {
        assert!(levels_off(|time| time.min(280)));
        assert!(levels_off(|time| 50 + time % 70));
        assert!(levels_off(|time| if time > 600 && time % 10 < 5 {
            900
        } else {
            50
        }));
    }

    #[test]
    fn steady_growth_or_a_late_step_is_one() {
        assert!(!levels_off(|time| 30 + time / 30));
        assert!(!levels_off(|time| 50 + time % 70 + time / 8));
        assert!(!levels_off(|time| if time < 620 { 50 } else { 70 }));
    }

    #[test]
    fn no_samples_pass_nothing() {
        assert_eq!(RESOURCES[0].judge(&[]).is_met, Some(false));
    }
}
