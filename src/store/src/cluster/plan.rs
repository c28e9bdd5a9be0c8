//! Decides about founding and membership, from what the listed peers have said.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

use crate::message::Report;
use crate::raft::NodeId;

/// One address of the peer list.
#[derive(Clone, Debug)]
pub(crate) struct Seat {
    /// For an orchestrator's node this is its name, so that a new pod replaces the one before it.
    pub(crate) address: String,
    /// `None` if nobody that we admit answers there.
    pub(crate) report: Option<Report>,
}

/// The membership, as the leader has it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Members {
    pub(crate) addresses: BTreeMap<NodeId, String>,
    pub(crate) voters: BTreeSet<NodeId>,
    /// Those that answer the leader and hold nearly all of its log.
    pub(crate) caught_up: BTreeSet<NodeId>,
}

/// One change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    AddLearner(NodeId, String),
    /// Makes a learner a voter, in place of the voter that had its address, if any.
    Promote(NodeId, Option<NodeId>),
    Move(NodeId, String),
    /// To be taken only once [`Absences`] has had the node for long enough.
    Remove(NodeId),
    /// The leader is on its way out, and may remove nobody.
    HandOver(NodeId),
}

/// The first members, or why `me` must not found a cluster now.
pub(crate) fn founders(me: NodeId, seats: &[Seat]) -> Result<BTreeMap<NodeId, String>, String> {
    let mut reports = Vec::new();
    for Seat { address, report } in seats {
        match report {
            Some(report) if report.cluster.is_none() => reports.push((address, report)),
            Some(_) => {
                return Err(format!(
                    "{address} has data, so its leader must add this node"
                ));
            }
            None => {}
        }
    }
    if let Some(silent) = seats.iter().find(|seat| seat.report.is_none()) {
        return Err(format!("{} has not answered", silent.address));
    }
    let ours: Vec<_> = reports
        .iter()
        .map(|(_, report)| Some(report.node))
        .collect();
    if let Some(address) = repeated(seats) {
        return Err(format!("{address} leads to a node that is listed twice"));
    }
    if let Some((address, _)) = reports.iter().find(|(_, report)| report.had_data) {
        return Err(format!(
            "{address} has set damaged data aside, and no peer has a copy of it"
        ));
    }
    if !ours.contains(&Some(me)) {
        return Err("no address in the peer list leads to this node".into());
    }
    if ours.first() != Some(&Some(me)) {
        return Err("only the first listed node founds the cluster".into());
    }
    if let Some((address, _)) = reports.iter().find(|(_, report)| report.listed != ours) {
        return Err(format!(
            "{address} has another peer list, or cannot reach all of it"
        ));
    }
    let member = |(address, report): (&String, &Report)| (report.node, address.clone());
    Ok(reports.into_iter().map(member).collect())
}

/// Treats as silent the nodes that could not apply commands of `level`, so that none is added.
/// Says why, if there is one.
pub(crate) fn unseat_outdated(seats: &mut [Seat], level: u32) -> Option<String> {
    let mut why = None;
    for Seat { address, report } in seats {
        if report.take_if(|report| report.level < level).is_some() {
            why = Some(format!(
                "{address} runs a release that lacks commands which the cluster uses"
            ));
        }
    }
    why
}

/// An address whose node also answers at an earlier one.
pub(crate) fn repeated(seats: &[Seat]) -> Option<&str> {
    let mut seen = BTreeSet::new();
    seated(seats)
        .find(|(_, report)| !seen.insert(report.node))
        .map(|(address, _)| &**address)
}

/// What the leader `me` does next. Additions come first.
pub(crate) fn next_step(me: NodeId, seats: &[Seat], members: &Members) -> Option<Step> {
    if repeated(seats).is_some() {
        return None;
    }
    let answers = |node| seated(seats).any(|(_, report)| report.node == node);
    let is_member = |node| members.addresses.contains_key(&node);
    // A set that grows again lists pods that are still stopping. As voters they would cost the quorum.
    let staying = || seated(seats).filter(|(_, report)| !report.is_stopping);
    if let Some((address, new)) = staying().find(|(_, report)| !is_member(report.node)) {
        return Some(Step::AddLearner(new.node, address.clone()));
    }
    let moved =
        |(address, report): &(&String, &Report)| members.addresses[&report.node] != **address;
    if let Some((address, report)) = staying().find(moved) {
        return Some(Step::Move(report.node, address.clone()));
    }
    let mut learners = staying().filter(|(_, report)| !members.voters.contains(&report.node));
    let is_adding = learners.clone().next().is_some();
    if let Some((address, new)) = learners.find(|(_, it)| members.caught_up.contains(&it.node)) {
        let had_it =
            |&old: &NodeId| old != me && members.addresses[&old] == *address && !answers(old);
        return Some(Step::Promote(
            new.node,
            members.voters.iter().copied().find(had_it),
        ));
    }
    if is_adding {
        return None;
    }
    if let Some(heirs) = successors(me, seats) {
        let is_fit =
            |node: &NodeId| members.voters.contains(node) && members.caught_up.contains(node);
        return heirs.into_iter().find(is_fit).map(Step::HandOver);
    }
    // The absent go first, so that those who remain keep a quorum.
    let unwanted = unwanted(me, seats, members)?.into_iter();
    (unwanted.min_by_key(|node| members.caught_up.contains(node))).map(Step::Remove)
}

/// The members that no listed node lists, if that can be told and `me` is not one of them.
fn unwanted(me: NodeId, seats: &[Seat], members: &Members) -> Option<Vec<NodeId>> {
    // A silent address may be any member's, and a peer that lists a member may be ahead of us.
    let mut wanted = BTreeSet::new();
    for seat in seats {
        let report = seat.report.as_ref()?;
        wanted.insert(report.node);
        wanted.extend(whole_list(report)?);
    }
    let all = members.addresses.keys().copied();
    (wanted.contains(&me) && repeated(seats).is_none())
        .then(|| all.filter(|node| !wanted.contains(node)).collect())
}

/// Since when every pass has found each member unwanted. Their times run side by side, and whoever
/// leads, since nodes that an orchestrator stops together have only seconds to be removed.
#[derive(Default)]
pub(crate) struct Absences(BTreeMap<NodeId, Instant>);

impl Absences {
    pub(crate) fn note(&mut self, me: NodeId, seats: &[Seat], members: &Members, now: Instant) {
        let unwanted = unwanted(me, seats, members).into_iter().flatten();
        let since = |node| (node, self.0.get(&node).copied().unwrap_or(now));
        self.0 = unwanted.map(since).collect();
    }

    /// Whether `step` may be taken now.
    pub(crate) fn allow(&self, step: &Step, patience: Duration, now: Instant) -> bool {
        match step {
            Step::Remove(node) => self.0.get(node).is_some_and(|&it| now - it >= patience),
            _ => true,
        }
    }
}

/// The nodes of a peer list that leaves `me` out, if all of them have that list.
pub(crate) fn successors(me: NodeId, seats: &[Seat]) -> Option<Vec<NodeId>> {
    let list_of = |node| whole_list(seated(seats).find(|(_, it)| it.node == node)?.1);
    seated(seats)
        .filter_map(|(_, report)| whole_list(report))
        .filter(|list| !list.contains(&me))
        .find(|list| {
            list.iter()
                .all(|&node| list_of(node).as_ref() == Some(list))
        })
}

fn whole_list(report: &Report) -> Option<Vec<NodeId>> {
    report.listed.iter().copied().collect()
}

fn seated(seats: &[Seat]) -> impl Iterator<Item = (&String, &Report)> + Clone {
    seats
        .iter()
        .filter_map(|seat| Some((&seat.address, seat.report.as_ref()?)))
}
