//! What a process has used, as Linux's `/proc` tells it. A process's children are not counted.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};

/// `/proc` counts user and system time in hundredths of a second.
const TICK: Duration = Duration::from_millis(10);

/// A reading of a process's CPU clocks.
pub(crate) struct CpuClock {
    user_ticks: u32,
    system_ticks: u32,
    /// The scheduler's exact count, in nanoseconds, for each live thread.
    threads: HashMap<OsString, u64>,
}

/// CPU time between two readings.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct CpuTime {
    /// Exact.
    pub(crate) total: Duration,
    /// From 0 to 1. The kernel samples this, so it is rough for a short run.
    pub(crate) user_share: f64,
}

impl CpuClock {
    pub(crate) fn read(process: u32) -> Result<Self> {
        let stat = read(process, "stat")?;
        let (user_ticks, system_ticks) = ticks(&stat).context("cannot parse /proc/…/stat")?;
        let threads = fs::read_dir(format!("/proc/{process}/task"))?.filter_map(|thread| {
            let thread = thread.ok()?;
            let line = fs::read_to_string(thread.path().join("schedstat")).ok()?;
            Some((thread.file_name(), line.split(' ').next()?.parse().ok()?))
        });
        Ok(Self {
            user_ticks,
            system_ticks,
            threads: threads.collect(),
        })
    }

    pub(crate) fn since(&self, before: &Self) -> CpuTime {
        let user = self.user_ticks - before.user_ticks;
        let ticks = user + self.system_ticks - before.system_ticks;
        let exact = (self.threads.iter())
            .map(|(id, now)| now.saturating_sub(*before.threads.get(id).unwrap_or(&0)));
        // A thread that ended took its exact count along, but the ticks still hold its time.
        let at_least = TICK * ticks.saturating_sub(2);
        CpuTime {
            total: Duration::from_nanos(exact.sum()).max(at_least),
            user_share: f64::from(user) / f64::from(ticks.max(1)),
        }
    }
}

/// Fields 14 and 15. They follow the program's name, which may hold spaces and brackets.
fn ticks(stat: &str) -> Option<(u32, u32)> {
    let mut fields = stat.rsplit_once(") ")?.1.split(' ').skip(11);
    Some((fields.next()?.parse().ok()?, fields.next()?.parse().ok()?))
}

/// The most resident memory that the process has had, in MiB.
pub(crate) fn peak_resident_mib(process: u32) -> Result<f64> {
    status_mib(process, "VmHWM:")
}

/// Its resident memory now, without its code, in MiB.
pub(crate) fn anonymous_mib(process: u32) -> Result<f64> {
    status_mib(process, "RssAnon:")
}

/// How many files and sockets it has open.
pub(crate) fn open_files(process: u32) -> Result<usize> {
    Ok(fs::read_dir(format!("/proc/{process}/fd"))?.count())
}

fn status_mib(process: u32, field: &str) -> Result<f64> {
    let status = read(process, "status")?;
    let line = status.lines().find_map(|line| line.strip_prefix(field));
    let kib = line
        .context("the process has ended")?
        .trim_end_matches("kB")
        .trim();
    Ok(kib.parse::<f64>()? / 1024.0)
}

/// The processes whose parent is `process`.
pub(crate) fn children(process: u32) -> Result<Vec<u32>> {
    let entries = fs::read_dir("/proc")?.flatten();
    let all = entries.filter_map(|it| it.file_name().to_str()?.parse().ok());
    let parent = format!("\nPPid:\t{process}\n");
    Ok(all
        .filter(|&id| read(id, "status").is_ok_and(|it| it.contains(&parent)))
        .collect())
}

fn read(process: u32, file: &str) -> Result<String> {
    let path = format!("/proc/{process}/{file}");
    fs::read_to_string(&path).with_context(|| format!("cannot read {path}, which Linux provides"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn clock(user_ticks: u32, system_ticks: u32, threads: &[(&str, u64)]) -> CpuClock {
        let threads = threads
            .iter()
            .map(|&(id, ms)| (id.into(), ms * 1_000_000))
            .collect();
        CpuClock {
            user_ticks,
            system_ticks,
            threads,
        }
    }

    #[test]
    fn ticks_follow_a_name_with_brackets() {
        assert_eq!(
            ticks("7 (a) b) S 1 7 7 0 -1 4194560 90 0 0 0 12 34 0 0"),
            Some((12, 34))
        );
    }

    #[test]
    fn every_thread_counts() {
        let before = clock(10, 10, &[("1", 150), ("2", 50)]);
        let with_a_new_thread = clock(35, 85, &[("1", 650), ("2", 450), ("3", 103)]);
        let expected = CpuTime {
            total: Duration::from_millis(1003),
            user_share: 0.25,
        };
        assert_eq!(with_a_new_thread.since(&before), expected);

        let with_one_ended = clock(35, 85, &[("1", 650)]);
        assert_eq!(
            with_one_ended.since(&before).total,
            Duration::from_millis(980)
        );
    }
}
