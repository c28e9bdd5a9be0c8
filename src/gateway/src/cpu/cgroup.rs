//! Finds the CPU quota that Linux's control groups put on this process.

use std::path::Path;

/// The tightest quota, in cores, of the process's group and its ancestors. `read` reads a file.
pub(super) fn quota(read: impl Fn(&Path) -> Option<String>) -> Option<f64> {
    let groups = read(Path::new("/proc/self/cgroup"))?;
    let mounts = read(Path::new("/proc/self/mountinfo"))?;
    let mut quotas = Vec::new();
    for mount in mounts.lines().filter_map(Mount::parse) {
        for group in mount.own_group(&groups).ancestors() {
            let file = |name: &str| read(&mount.point.join(group).join(name));
            quotas.extend(mount.version.quota(file));
        }
    }
    quotas.into_iter().reduce(f64::min)
}

#[derive(Clone, Copy)]
enum Version {
    V1,
    V2,
}

impl Version {
    /// One group's own quota. "No limit" is `-1` or `max`, and neither parses.
    fn quota(self, file: impl Fn(&str) -> Option<String>) -> Option<f64> {
        let text = match self {
            Self::V1 => format!(
                "{} {}",
                file("cpu.cfs_quota_us")?,
                file("cpu.cfs_period_us")?
            ),
            Self::V2 => file("cpu.max")?,
        };
        let mut numbers = text.split_whitespace().map(|word| word.parse::<u64>().ok());
        let (quota, period) = (numbers.next()??, numbers.next()??);
        Some(quota as f64 / period as f64)
    }
}

/// A mounted hierarchy that can limit the CPU.
struct Mount<'a> {
    version: Version,
    /// The group that appears at `point`: in a container, often the container's own.
    root: &'a Path,
    point: &'a Path,
}

impl<'a> Mount<'a> {
    /// Reads a line of `mountinfo`, as proc(5) describes it.
    fn parse(line: &'a str) -> Option<Self> {
        let (place, filesystem) = line.split_once(" - ")?;
        let version = match filesystem.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup2", ..] => Version::V2,
            ["cgroup", _, options] if lists_cpu(options) => Version::V1,
            _ => return None,
        };
        let mut paths = place.split(' ').skip(3).map(Path::new);
        Some(Self {
            version,
            root: paths.next()?,
            point: paths.next()?,
        })
    }

    /// The process's group, relative to the mount point.
    fn own_group<'g>(&self, groups: &'g str) -> &'g Path {
        let group = groups.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let is_this = match self.version {
                Version::V1 => lists_cpu(controllers),
                Version::V2 => controllers.is_empty(),
            };
            Path::new(path)
                .strip_prefix(self.root)
                .ok()
                .filter(|_| is_this)
        });
        group.unwrap_or(Path::new(""))
    }
}

fn lists_cpu(list: &str) -> bool {
    list.split(',').any(|item| item == "cpu")
}

#[cfg(test)]
mod tests {
    use super::*;

    const V2: &str = "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n\
                      30 22 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw\n";
    const V1: &str = "31 22 0:27 /docker/c /cg/set rw - cgroup cgroup rw,cpuset\n\
                      32 22 0:28 /docker/c /cg/cpu rw - cgroup cgroup rw,cpu,cpuacct\n\
                      33 22 0:29 / /cg/unified rw - cgroup2 cgroup2 rw\n";

    fn quota_of(mounts: &str, groups: &str, files: &[(&str, &str)]) -> Option<f64> {
        let proc = [
            ("/proc/self/mountinfo", mounts),
            ("/proc/self/cgroup", groups),
        ];
        quota(|path| {
            let found = proc
                .iter()
                .chain(files)
                .find(|(name, _)| Path::new(name) == path);
            found.map(|&(_, text)| text.into())
        })
    }

    #[test]
    fn version_2_takes_the_tightest_ancestor() {
        for (own, parent, cores) in [
            ("40000 100000\n", "max 100000\n", Some(0.4)),
            ("max 100000\n", "150000 100000\n", Some(1.5)),
            ("200000 100000\n", "25000 50000\n", Some(0.5)),
            ("max 100000\n", "max 100000\n", None),
            ("", "nonsense", None),
        ] {
            let files = [("/cg/pod/app/cpu.max", own), ("/cg/pod/cpu.max", parent)];
            assert_eq!(
                quota_of(V2, "0::/pod/app\n", &files),
                cores,
                "{own} {parent}"
            );
        }
    }

    #[test]
    fn a_container_sees_its_own_group_as_the_root() {
        assert_eq!(
            quota_of(V2, "0::/\n", &[("/cg/cpu.max", "40000 100000\n")]),
            Some(0.4)
        );
    }

    #[test]
    fn version_1_is_found_beside_other_controllers() {
        let groups = "5:cpuset:/docker/c/other\n4:cpu,cpuacct:/docker/c/app\n0::/\n";
        for (quota, cores) in [("40000\n", Some(0.4)), ("-1\n", None)] {
            let files = [
                ("/cg/cpu/app/cpu.cfs_quota_us", quota),
                ("/cg/cpu/app/cpu.cfs_period_us", "100000\n"),
            ];
            assert_eq!(quota_of(V1, groups, &files), cores);
        }
    }
}
