//! The ratios as SVG: a bar for each row, on a logarithmic axis around 1.

use super::figures::{Beside, Row, digits};

const WIDTH: usize = 1000;
const LINE: usize = 16;
const TOP: usize = 72;
/// Where a ratio of 1 is, and how far each doubling moves.
const MIDDLE: f64 = 590.0;
const DOUBLING: f64 = 32.0;
/// A bar stops after so many doublings. Its label has the ratio.
const DOUBLINGS: i32 = 5;
const AHEAD: &str = "#0072b2";
const BEHIND: &str = "#d55e00";
const FLOOR: &str = "#999999";

pub(super) fn svg(rows: &[Row]) -> String {
    let height = TOP + (rows.len() + 1) * LINE;
    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="11">"#
        ),
        format!(r#"<rect width="{WIDTH}" height="{height}" fill="white"/>"#),
        r#"<text x="10" y="20" font-size="14">slimgate's cost as a multiple of a peer's, or of a floor: further left is better</text>"#.into(),
    ];
    let legend = [
        (10.0, AHEAD, "Ahead of the peer"),
        (150.0, BEHIND, "Behind the peer"),
        (290.0, FLOOR, "Beside a floor"),
    ];
    for (x, colour, meaning) in legend {
        parts.extend([
            bar(x, 12.0, 42, colour),
            text(x + 16.0, 42, "start", meaning),
        ]);
    }
    for step in -DOUBLINGS..=DOUBLINGS {
        let (x, times) = (place(2_f64.powi(step)), 1 << step.abs());
        let label = format!("{}{times}", if step < 0 { "1/" } else { "" });
        let colour = if step == 0 { "black" } else { "#dddddd" };
        parts.push(text(x, TOP - 6, "middle", &label));
        parts.push(format!(
            r#"<path d="M{x} {TOP}V{height}" stroke="{colour}"/>"#
        ));
    }
    let edge = f64::from(DOUBLINGS) * DOUBLING + 8.0;
    for (index, row) in rows.iter().enumerate() {
        let (y, ratio, beside) = (
            TOP + (index + 1) * LINE,
            row.figures.ratio,
            row.figures.beside,
        );
        let colour = match beside {
            Beside::Floor(_) => FLOOR,
            Beside::Peer(_) if ratio > 1.0 => BEHIND,
            Beside::Peer(_) => AHEAD,
        };
        let (x, name) = (place(ratio), format!("{}: {}", row.group, row.name));
        let label = format!("{} × {beside}", digits(ratio)).replace("Floor: ", "");
        parts.extend([
            text(MIDDLE - edge, y, "end", &name),
            bar(x.min(MIDDLE), (x - MIDDLE).abs(), y, colour),
            text(x.max(MIDDLE) + 4.0, y, "start", &label),
        ]);
    }
    parts.join("\n") + "\n</svg>\n"
}

fn place(ratio: f64) -> f64 {
    let most = f64::from(DOUBLINGS);
    MIDDLE + ratio.log2().clamp(-most, most) * DOUBLING
}

/// On the line of text whose baseline is `y`.
fn bar(x: f64, width: f64, y: usize, colour: &str) -> String {
    let top = y - 10;
    format!(r#"<rect x="{x:.1}" y="{top}" width="{width:.1}" height="12" fill="{colour}"/>"#)
}

fn text(x: f64, y: usize, anchor: &str, words: &str) -> String {
    let words = words.replace('&', "&amp;").replace('<', "&lt;");
    format!(r#"<text x="{x:.1}" y="{y}" text-anchor="{anchor}">{words}</text>"#)
}

#[cfg(test)]
mod tests {
    use super::super::{Figures, Unit};
    use super::*;

    #[test]
    fn a_bar_runs_from_one_to_its_ratio_and_a_name_stays_text() {
        let rows = [4.0, 0.5, 1000.0].map(|ours| Row {
            group: "data".into(),
            name: "?a&<b>".into(),
            figures: Figures::new(Unit::Milliseconds, Beside::Peer("etcd"), [[ours, 1.0]]),
        });
        let svg = svg(&rows);
        for part in [
            bar(MIDDLE, 2.0 * DOUBLING, TOP + LINE, BEHIND),
            bar(MIDDLE - DOUBLING, DOUBLING, TOP + 2 * LINE, AHEAD),
            bar(MIDDLE, 5.0 * DOUBLING, TOP + 3 * LINE, BEHIND),
            ">1000 × etcd<".into(),
            ">data: ?a&amp;&lt;b><".into(),
        ] {
            assert!(svg.contains(&part), "{part} is not in {svg}");
        }
    }
}
