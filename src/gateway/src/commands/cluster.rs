//! `slimgate cluster`: the members of a running cluster, and its space.

use anyhow::{Context, bail};
use indicatif::HumanBytes;
use slimgate_store::{ClusterStatus, SpaceStatus};

use super::Failure;
use super::operator::{block_on, by_kind};
use super::output::{NOTHING, Table, plain, print};
use super::remote::NOT_A_GATEWAY;
use crate::cli::Remote;

pub(crate) fn run(gateway: &Remote, json: bool) -> Result<(), Failure> {
    let body = block_on(async { Ok(gateway.gateway()?.get("/cluster").await?) })?;
    let status: ClusterStatus = serde_json::from_slice(&body).context(NOT_A_GATEWAY)?;
    match json {
        true => print(String::from_utf8_lossy(&body))?,
        false => {
            print(members(&status))?;
            status.space.iter().try_for_each(|it| print(space(it)))?;
        }
    }
    Ok(check(&status)?)
}

fn members(status: &ClusterStatus) -> String {
    let id = status.cluster_id.as_deref().unwrap_or("not formed yet");
    let (protocol, build) = (&status.protocol, &status.build);
    let title = plain(format_args!(
        "Cluster {id}, protocol {protocol}, build {build}"
    ));
    let number = |number: Option<u64>, or: &str| number.map_or(or.into(), |it| it.to_string());
    let heads = ["MEMBER", "ADDRESS", "ROLE", "APPLIED", "LAG"];
    let table = Table::of(heads, &status.members, |member| {
        [
            member.id.clone(),
            member.address.clone(),
            member.role.to_string(),
            number(member.applied_index, NOTHING),
            number(member.lag, "no answer"),
        ]
    });
    format!("{title}\n\n{table}")
}

fn space(space: &SpaceStatus) -> String {
    let (used, quota) = (space.used.total(), space.quota_bytes);
    let percent = used.saturating_mul(100) / quota.max(1);
    let (used, quota, kinds) = (HumanBytes(used), HumanBytes(quota), by_kind(&space.used));
    let mut lines = format!("\nQuota: {used} of {quota} ({percent}%) in use; {kinds}");
    for volume in &space.volumes {
        let node = plain(volume.address.as_deref().unwrap_or("this node"));
        let (free, size) = (HumanBytes(volume.free_bytes), HumanBytes(volume.size_bytes));
        let verdict = if volume.is_full { "; it is full" } else { "" };
        lines += &format!("\nDisk of {node}: {free} of {size} free{verdict}");
    }
    lines
}

/// The verdict behind the exit code.
fn check(status: &ClusterStatus) -> anyhow::Result<()> {
    let members = &status.members;
    let silent = members.iter().filter(|it| it.lag.is_none()).count();
    if let Some(trouble) = &status.trouble {
        bail!("{trouble}");
    } else if status.leader.is_none() {
        bail!("this node knows of no leader, so it cannot read or write data");
    } else if status.is_restoring {
        bail!("a restore is under way, or was interrupted and must be run again");
    } else if silent > 0 {
        bail!("no answer from {silent} of {} members", members.len());
    }
    Ok(())
}
