//! `slimgate cluster`: the members of a running cluster, and its space.

use std::io::{self, Write};

use anyhow::{Context, bail};
use indicatif::HumanBytes;
use slimgate_store::{ClusterStatus, SpaceStatus};

use super::Failure;
use super::operator::{block_on, by_kind};
use crate::cli::Remote;

const NOTHING: &str = "-";

pub(crate) fn run(gateway: &Remote, json: bool) -> Result<(), Failure> {
    let body = block_on(async { Ok(gateway.gateway()?.get("/cluster").await?) })?;
    let status: ClusterStatus =
        serde_json::from_slice(&body).context("the answer is not that of a slimgate gateway")?;
    let mut out = io::stdout();
    match json {
        true => out.write_all(&[&body[..], b"\n"].concat())?,
        false => write_table(&mut out, &status)?,
    }
    Ok(check(&status)?)
}

fn write_table(out: &mut impl Write, status: &ClusterStatus) -> io::Result<()> {
    let id = status.cluster_id.as_deref().unwrap_or("not formed yet");
    let (protocol, build) = (&status.protocol, &status.build);
    writeln!(out, "Cluster {id}, protocol {protocol}, build {build}\n")?;
    let addresses = status.members.iter().map(|it| it.address.len());
    let width = addresses.fold("ADDRESS".len(), usize::max);
    let mut row = |[id, address, role, applied, lag]: [&str; 5]| {
        writeln!(
            out,
            "{id:16}  {address:width$}  {role:8}  {applied:10}  {lag}"
        )
    };
    row(["MEMBER", "ADDRESS", "ROLE", "APPLIED", "LAG"])?;
    for member in &status.members {
        let text = |number: Option<u64>, or: &str| number.map_or(or.into(), |it| it.to_string());
        let address = Some(member.address.as_str()).filter(|it| !it.is_empty());
        row([
            &member.id,
            address.unwrap_or(NOTHING),
            &member.role.to_string(),
            &text(member.applied_index, NOTHING),
            &text(member.lag, "no answer"),
        ])?;
    }
    (status.space.iter()).try_for_each(|space| write_space(out, space))
}

fn write_space(out: &mut impl Write, space: &SpaceStatus) -> io::Result<()> {
    let (used, quota) = (space.used.total(), space.quota_bytes);
    let percent = used.saturating_mul(100) / quota.max(1);
    let (used, quota, kinds) = (HumanBytes(used), HumanBytes(quota), by_kind(&space.used));
    writeln!(
        out,
        "\nQuota: {used} of {quota} ({percent}%) in use; {kinds}"
    )?;
    for volume in &space.volumes {
        let node = volume.address.as_deref().unwrap_or("this node");
        let (free, size) = (HumanBytes(volume.free_bytes), HumanBytes(volume.size_bytes));
        let verdict = if volume.is_full { "; it is full" } else { "" };
        writeln!(out, "Disk of {node}: {free} of {size} free{verdict}")?;
    }
    Ok(())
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
