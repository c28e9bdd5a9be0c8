//! The series that are worked out when they are asked for, and cost nothing until then.

use std::fs;
use std::io;
use std::path::Path;
use std::sync::Arc;

use prometheus::{PullingGauge, Registry, Result};

use crate::service::Shared;
use crate::state::{View, calls};

/// Inside a container, this is the container's own cgroup.
const CGROUP: &str = "/sys/fs/cgroup";

pub(crate) fn register(registry: &Registry, shared: &Arc<Shared>) -> Result<()> {
    let of_state = |name, help, count: fn(&View) -> io::Result<u64>| {
        let shared = Arc::downgrade(shared);
        gauge(registry, name, help, move || {
            let view = shared.upgrade()?.opened.read().as_ref()?.state.view();
            Some(count(&view).ok()? as f64)
        })
    };
    of_state("state_hashset_items", "Hashsets held.", View::hashsets)?;
    of_state(
        "state_queue_items",
        "Unfinished async calls and runs of jobs.",
        calls::unfinished,
    )?;
    of_state("state_key_values", "Values held in sets.", |view| {
        Ok(view.progress()?.values.saturating_sub(view.hashsets()?))
    })?;
    let (shared, help) = (Arc::downgrade(shared), "Tasks alive on the store's thread.");
    gauge(registry, "tasks", help, move || {
        let runtime = shared.upgrade()?.opened.read().as_ref()?.runtime.metrics();
        Some(runtime.num_alive_tasks() as f64)
    })?;
    #[cfg(target_os = "linux")]
    register_process(registry)?;
    register_cgroup(registry, Path::new(CGROUP))
}

#[cfg(target_os = "linux")]
fn register_process(registry: &Registry) -> Result<()> {
    use procfs::process::{Process, Status};

    let memory = |name, help, kibibytes: fn(Status) -> Option<u64>| {
        gauge(registry, name, help, move || {
            Some(kibibytes(Process::myself().ok()?.status().ok()?)? as f64 * 1024.0)
        })
    };
    memory("process_working_set_bytes", "Resident memory.", |it| {
        it.vmrss
    })?;
    let help = "Resident memory that no file backs.";
    memory("process_private_memory_bytes", help, |it| it.rssanon)?;
    gauge(registry, "process_cpu_seconds_total", "CPU time.", || {
        let stat = Process::myself().ok()?.stat().ok()?;
        Some((stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64)
    })
}

/// Registers nothing outside a version 2 cgroup that counts memory.
fn register_cgroup(registry: &Registry, cgroup: &Path) -> Result<()> {
    let series = [
        ("current", "memory.current", ""),
        ("anon", "memory.stat", "anon "),
        ("file", "memory.stat", "file "),
        ("shmem", "memory.stat", "shmem "),
    ];
    for (kind, file, label) in series {
        let path = cgroup.join(file);
        if cgroup.join("memory.current").exists() {
            let name = format!("cgroup_memory_{kind}_bytes");
            gauge(registry, &name, "The container's memory.", move || {
                let text = fs::read_to_string(&path).ok()?;
                text.lines()
                    .find_map(|it| it.strip_prefix(label)?.parse().ok())
            })?;
        }
    }
    Ok(())
}

fn gauge(
    registry: &Registry,
    name: &str,
    help: &str,
    read: impl Fn() -> Option<f64> + Send + Sync + 'static,
) -> Result<()> {
    let read = Box::new(move || read().unwrap_or(f64::NAN));
    let gauge = PullingGauge::new(format!("slimdata_{name}"), help, read)?;
    registry.register(Box::new(gauge))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_containers_memory_is_told_only_inside_one() {
        let (registry, cgroup) = (Registry::new(), tempfile::TempDir::new().unwrap());
        register_cgroup(&registry, cgroup.path()).unwrap();
        assert!(registry.gather().is_empty());

        let stat = "anon_thp 9\nanon 1\nfile_dirty 9\nfile 2\nshmem 3\n";
        fs::write(cgroup.path().join("memory.stat"), stat).unwrap();
        fs::write(cgroup.path().join("memory.current"), "6\n").unwrap();
        register_cgroup(&registry, cgroup.path()).unwrap();
        let page = prometheus::TextEncoder::new().encode_to_string(&registry.gather());
        let page = page.unwrap();
        for (kind, bytes) in [("anon", 1), ("file", 2), ("shmem", 3), ("current", 6)] {
            let line = format!("\nslimdata_cgroup_memory_{kind}_bytes {bytes}\n");
            assert!(page.contains(&line), "{page}");
        }
    }
}
