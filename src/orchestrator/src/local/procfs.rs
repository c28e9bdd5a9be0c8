//! What Linux's `/proc` says of processes and their sockets. Elsewhere it says nothing.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::iter;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use rustix::process::Pid;

/// A command's processes.
#[derive(Clone, Copy)]
pub(super) struct Family {
    /// The ancestor of them all, which is not one of them.
    pub(super) keeper: Pid,
    /// The command itself.
    pub(super) first: Pid,
}

/// Every process of `family`. The search is lazy, and goes in the order in which they started.
pub(super) fn members(family: Family) -> impl Iterator<Item = Pid> {
    let (root, first) = (family.keeper.as_raw_pid(), family.first.as_raw_pid());
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut all: Vec<i32> =
        (entries.filter_map(|it| it.file_name().to_str()?.parse().ok())).collect();
    all.sort_unstable_by_key(|pid| pid.wrapping_sub(first).cast_unsigned());
    let is_below = move |&pid: &i32| {
        iter::successors(parent(pid), |&it| parent(it)).any(|ancestor| ancestor == root)
    };
    all.into_iter().filter(is_below).filter_map(Pid::from_raw)
}

fn parent(pid: i32) -> Option<i32> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name, in brackets, may hold any byte. The state and the parent follow it.
    let fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    fields.split_whitespace().nth(1)?.parse().ok()
}

/// Whether the listener at 127.0.0.1:`port` is known to be held by no process of `family`.
pub(super) fn is_foreign_listener(port: u16, family: Family) -> bool {
    let Some(inode) = listener("/proc/net/tcp", port).or_else(|| listener("/proc/net/tcp6", port))
    else {
        return false;
    };
    let socket = format!("socket:[{inode}]");
    let may_hold = |pid: Pid| match fs::read_dir(format!("/proc/{}/fd", pid.as_raw_pid())) {
        Ok(files) => (files.flatten().flat_map(|it| fs::read_link(it.path())))
            .any(|target| target.as_os_str() == &*socket),
        // A program with raised rights hides its files.
        Err(error) => error.kind() == std::io::ErrorKind::PermissionDenied,
    };
    // Most commands listen themselves, which spares a list of every process.
    !may_hold(family.first) && !members(family).any(may_hold)
}

/// The inode of the socket in `table` that takes connections to 127.0.0.1:`port`.
fn listener(table: &str, port: u16) -> Option<String> {
    const LISTEN: &str = "0A";
    // Listeners come first, and small reads keep the kernel from walking every connection.
    let rows = BufReader::with_capacity(128, File::open(table).ok()?).lines();
    for row in rows.skip(1) {
        let row = row.ok()?;
        let [_, local, _, LISTEN, _, _, _, _, _, inode, ..] =
            row.split_whitespace().collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let (host, its_port) = local.split_once(':')?;
        if u16::from_str_radix(its_port, 16) == Ok(port)
            && let host = address(host)?.to_canonical()
            && (host.is_unspecified() || host == Ipv4Addr::LOCALHOST)
        {
            return Some(inode.to_owned());
        }
    }
    None
}

/// Reads an address printed as 32-bit words in the machine's byte order.
fn address(hex: &str) -> Option<IpAddr> {
    let word = |at: usize| {
        Some(
            u32::from_str_radix(hex.get(at..at + 8)?, 16)
                .ok()?
                .to_ne_bytes(),
        )
    };
    if hex.len() == 8 {
        return Some(word(0)?.into());
    }
    let bytes: [u8; 16] = [word(0)?, word(8)?, word(16)?, word(24)?]
        .concat()
        .try_into()
        .ok()?;
    Some(Ipv6Addr::from(bytes).into())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::net::TcpListener;

    use rustix::process::{getpid, getppid};

    use super::*;

    #[test]
    fn a_listener_belongs_to_the_processes_above_its_holder() {
        // A host without IPv6 has only the first.
        let hosts = ["127.0.0.1:0", "[::ffff:127.0.0.1]:0"];
        for listener in hosts.into_iter().flat_map(TcpListener::bind) {
            let port = listener.local_addr().unwrap().port();
            let (parent, this, gone) = (
                getppid().unwrap(),
                getpid(),
                Pid::from_raw(i32::MAX).unwrap(),
            );
            for (keeper, first, is_foreign) in [
                (parent, this, false),
                (parent, gone, false),
                (this, gone, true),
            ] {
                assert_eq!(
                    is_foreign_listener(port, Family { keeper, first }),
                    is_foreign
                );
            }
        }
    }
}
