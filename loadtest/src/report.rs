//! Medians, verdicts, and tables that can be pasted into Markdown.

use std::fmt;

/// The middle value, or NaN if there is none.
pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    match values.len() {
        0 => f64::NAN,
        count => values[(count - 1) / 2].midpoint(values[count / 2]),
    }
}

/// For each share, the least value that so many do not exceed. NaN if there is none.
pub(crate) fn percentiles<const N: usize>(mut values: Vec<f32>, shares: [f64; N]) -> [f32; N] {
    values.sort_unstable_by(f32::total_cmp);
    shares.map(|share| {
        let rank = (share * values.len() as f64).ceil() as usize;
        values
            .get(rank.saturating_sub(1))
            .map_or(f32::NAN, |&it| it)
    })
}

/// The least and the greatest value, to show how far a median can be trusted.
pub(crate) fn range(values: impl Iterator<Item = f64> + Clone) -> String {
    let least = values.clone().fold(f64::NAN, f64::min);
    format!("{least:.1} to {:.1}", values.fold(f64::NAN, f64::max))
}

pub(crate) fn verdict(is_met: bool) -> &'static str {
    if is_met { "pass" } else { "MISS" }
}

/// Rows of text under a heading.
pub(crate) struct Table(Vec<Vec<String>>);

impl Table {
    pub(crate) fn new(heading: &[&str]) -> Self {
        Self(vec![heading.iter().map(|&cell| cell.into()).collect()])
    }

    pub(crate) fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.0.push(cells.into_iter().collect());
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |column: usize| {
            let cells = self.0.iter().filter_map(|row| row.get(column));
            cells.map(|cell| cell.chars().count()).max().unwrap_or(0)
        };
        let rule = (0..self.0[0].len())
            .map(|column| "-".repeat(width(column)))
            .collect();
        for row in [&self.0[0], &rule].into_iter().chain(&self.0[1..]) {
            for (column, cell) in row.iter().enumerate() {
                write!(f, "| {cell:0$} ", width(column))?;
            }
            writeln!(f, "|")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn median_is_the_middle() {
        assert_eq!(median([9.0, 1.0, 2.0]), 2.0);
        assert_eq!(median([9.0, 1.0, 2.0, 3.0]), 2.5);
    }

    #[test]
    fn a_percentile_is_one_of_the_values() {
        let values = (1..=2000_u16).rev().map(f32::from).collect();
        assert_eq!(
            percentiles(values, [0.5, 0.999, 1.0]),
            [1000.0, 1998.0, 2000.0]
        );
    }

    #[test]
    fn columns_line_up() {
        let mut table = Table::new(&["Proxy", "µs"]);
        table.row(["a".into(), "20.5".into()]);
        assert_eq!(
            table.to_string(),
            "| Proxy | µs   |\n| ----- | ---- |\n| a     | 20.5 |\n"
        );
    }
}
