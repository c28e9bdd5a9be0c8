//! What commands print on standard output: text, and tables of a server's words.

mod screen;

use std::fmt::{self, Display};
use std::io::{self, ErrorKind, IsTerminal, Write};

use anyhow::Context;
use serde_json::Value;
use tabwriter::TabWriter;

use self::screen::{Screen, harmless};

/// Stands for a value that there is not.
pub(super) const NOTHING: &str = "-";

/// Whether anyone still reads. A reader that has left, as `head` does, is no failure.
pub(super) fn write(out: &mut impl Write, bytes: &[u8]) -> anyhow::Result<bool> {
    match out.write_all(bytes).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        outcome => outcome.map(|()| true).context("cannot write the output"),
    }
}

/// Standard output. A pipe or a file gets the bytes exactly, and a terminal none that it would obey.
pub(super) struct Stdout(Option<Screen>);

impl Stdout {
    pub(super) fn new() -> Self {
        Self(io::stdout().is_terminal().then(Screen::default))
    }

    /// Whether anyone still reads.
    pub(super) fn write(&mut self, bytes: &[u8]) -> anyhow::Result<bool> {
        match &mut self.0 {
            Some(screen) => write(&mut io::stdout(), screen.show(bytes).as_bytes()),
            None => write(&mut io::stdout(), bytes),
        }
    }
}

impl Drop for Stdout {
    fn drop(&mut self) {
        let Some(screen) = &mut self.0 else { return };
        let _ = write(&mut io::stdout(), screen.end().as_bytes());
        if screen.has_replaced {
            note(
                "Bytes that are not plain text were replaced. A pipe or a file gets them exactly.",
            );
        }
    }
}

/// Prints `text` and a line break.
pub(super) fn print(text: impl Display) -> anyhow::Result<()> {
    Stdout::new()
        .write(format!("{text}\n").as_bytes())
        .map(drop)
}

/// Tells the person something that is no part of the output.
pub(crate) fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", plain(text));
}

/// `text` on one line, with nothing that a terminal would obey.
pub(super) fn plain(text: impl Display) -> String {
    let shown = |it: char| match it {
        '\t' | '\n' | '\r' | '\u{2028}' | '\u{2029}' => ' ',
        _ => harmless(it),
    };
    text.to_string().chars().map(shown).collect()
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
