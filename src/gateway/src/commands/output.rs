//! What commands print on standard output: text, and tables of a server's words.

use std::fmt::{self, Display};
use std::io::{self, ErrorKind, Write};

use anyhow::Context;
use serde_json::Value;
use tabwriter::TabWriter;

/// Stands for a value that there is not.
pub(super) const NOTHING: &str = "-";

/// Whether anyone still reads. A reader that has left, as `head` does, is no failure.
pub(super) fn write(out: &mut impl Write, bytes: &[u8]) -> anyhow::Result<bool> {
    match out.write_all(bytes).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        outcome => outcome.map(|()| true).context("cannot write the output"),
    }
}

/// Prints `text` and a line break.
pub(super) fn print(text: impl Display) -> anyhow::Result<()> {
    write(&mut io::stdout(), format!("{text}\n").as_bytes()).map(drop)
}

/// Tells the person something that is no part of the output.
pub(crate) fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", plain(text));
}

/// `text` on one line, with nothing that a terminal would obey.
pub(super) fn plain(text: impl Display) -> String {
    let harmless = |it: char| match it {
        '\t' | '\n' | '\r' | '\u{2028}' | '\u{2029}' => ' ',
        // These reorder the rest of the line.
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => char::REPLACEMENT_CHARACTER,
        _ if it.is_control() => char::REPLACEMENT_CHARACTER,
        _ => it,
    };
    text.to_string().chars().map(harmless).collect()
}

/// A value of a server's JSON, as people read it.
pub(super) fn text(value: &Value) -> String {
    match value {
        Value::Null => NOTHING.into(),
        Value::String(text) => plain(text),
        other => plain(other),
    }
}

/// Columns that line up. Every cell is made [`plain`].
#[derive(Default)]
pub(super) struct Table(Vec<String>);

impl Table {
    pub(super) fn new(heads: &[&str]) -> Self {
        Self(vec![heads.join("\t")])
    }

    pub(super) fn row(&mut self, cells: impl IntoIterator<Item = impl Display>) {
        let filled = |cell: String| {
            if cell.is_empty() {
                NOTHING.into()
            } else {
                cell
            }
        };
        let cells: Vec<_> = cells.into_iter().map(plain).map(filled).collect();
        self.0.push(cells.join("\t"));
    }

    /// With a row for each of `items`.
    pub(super) fn of<T, const N: usize>(
        heads: [&str; N],
        items: impl IntoIterator<Item = T>,
        cells: impl Fn(T) -> [String; N],
    ) -> Self {
        let mut table = Self::new(&heads);
        items.into_iter().for_each(|item| table.row(cells(item)));
        table
    }
}

/// With no line break at its end.
impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut aligned, rows) = (Vec::new(), self.0.join("\n"));
        write(&mut TabWriter::new(&mut aligned), rows.as_bytes()).map_err(|_| fmt::Error)?;
        f.write_str(&String::from_utf8_lossy(&aligned))
    }
}
