//! A row: slimgate's figure, another to hold it against, and their ratio.

use std::fmt;

use crate::report::{Table, median};

#[derive(Clone, Copy)]
pub(crate) enum Unit {
    CpuMicroseconds,
    Milliseconds,
    PerSecond,
    MibPerSecond,
}

impl Unit {
    /// slimgate's cost as a multiple of the other's, so that more is worse in every unit.
    fn ratio(self, [ours, theirs]: [f64; 2]) -> f64 {
        match self {
            Self::CpuMicroseconds | Self::Milliseconds => ours / theirs,
            Self::PerSecond | Self::MibPerSecond => theirs / ours,
        }
    }

    fn title(self) -> &'static str {
        match self {
            Self::CpuMicroseconds => "CPU µs",
            Self::Milliseconds => "ms",
            Self::PerSecond => "a second",
            Self::MibPerSecond => "MiB/s",
        }
    }
}

/// What slimgate is held against.
#[derive(Clone, Copy)]
pub(crate) enum Beside {
    /// Another program that does the job.
    Peer(&'static str),
    /// A part of the work, which the whole is not expected to beat.
    Floor(&'static str),
}

impl fmt::Display for Beside {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Peer(name) => write!(f, "{name}"),
            Self::Floor(work) => write!(f, "Floor: {work}"),
        }
    }
}

pub(crate) struct Figures {
    unit: Unit,
    ours: f64,
    pub(super) beside: Beside,
    theirs: f64,
    /// The median of each round's ratio, since runs close in time met the same machine.
    pub(crate) ratio: f64,
    /// The least and the greatest of those.
    range: [f64; 2],
    others: Vec<String>,
}

impl Figures {
    /// From each round's pair: slimgate's figure, then the other.
    pub(crate) fn new(
        unit: Unit,
        beside: Beside,
        rounds: impl IntoIterator<Item = [f64; 2]>,
    ) -> Self {
        let rounds: Vec<_> = rounds.into_iter().collect();
        let ratios = || rounds.iter().map(|&pair| unit.ratio(pair));
        let [ours, theirs] = [0, 1].map(|side| median(rounds.iter().map(|pair| pair[side])));
        Self {
            unit,
            ours,
            beside,
            theirs,
            ratio: median(ratios()),
            range: [f64::min, f64::max].map(|pick| ratios().fold(f64::NAN, pick)),
            others: Vec::new(),
        }
    }

    /// Shows the other's figure too, which does not change the ratio.
    pub(crate) fn also(mut self, other: Self) -> Self {
        (self.others).push(format!("{} {}", other.beside, digits(other.theirs)));
        self
    }

    /// False if one side did nothing in some round.
    pub(super) fn are_measured(&self) -> bool {
        self.range.iter().all(|ratio| ratio.is_normal())
    }
}

pub(super) struct Row {
    pub(super) group: String,
    pub(super) name: String,
    pub(super) figures: Figures,
}

impl Row {
    pub(super) fn cells(&self) -> [String; 9] {
        let it = &self.figures;
        [
            self.group.clone(),
            self.name.clone(),
            it.unit.title().into(),
            digits(it.ours),
            it.beside.to_string(),
            digits(it.theirs),
            digits(it.ratio),
            it.range.map(digits).join(" to "),
            it.others.join(", "),
        ]
    }
}

pub(super) fn table(rows: &[Row]) -> Table {
    let mut table = Table::new(&[
        "Group",
        "Case",
        "Unit",
        "slimgate",
        "Beside",
        "Its figure",
        "Ratio",
        "Range",
        "Others",
    ]);
    rows.iter().for_each(|row| table.row(row.cells()));
    table
}

/// About three significant ones.
pub(super) fn digits(value: f64) -> String {
    let steps = [100.0, 10.0, 0.1, 0.01];
    let decimals = steps.iter().filter(|&&step| value < step).count();
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;

    const PEER: Beside = Beside::Peer("nginx");

    #[test]
    fn a_ratio_over_one_is_worse_in_every_unit() {
        let rounds = [[20.0, 10.0], [90.0, 30.0], [40.0, 10.0]];
        assert_eq!(Figures::new(Unit::Milliseconds, PEER, rounds).ratio, 3.0);
        let rate = Figures::new(Unit::PerSecond, PEER, rounds);
        assert_eq!((rate.ratio, rate.range), (1.0 / 3.0, [0.25, 0.5]));
    }

    #[test]
    fn a_round_without_answers_is_no_measurement() {
        let are_measured = |last| {
            Figures::new(Unit::PerSecond, PEER, [[1.0, 2.0], [1.0, 2.0], last]).are_measured()
        };
        assert!(are_measured([3.0, 1.0]));
        assert!(!are_measured([0.0, 1.0]) && !are_measured([1.0, 0.0]));
    }
}
