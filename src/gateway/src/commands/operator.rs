//! How a command speaks to the person who runs it. All of it works without a terminal.

use std::io::{self, IsTerminal, Write};

use anyhow::anyhow;
use chrono::DateTime;
use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};
use slimgate_store::{Summary, Use};
use tokio::signal::unix::{SignalKind, signal};

use super::{Failure, refused};

/// Prints a line. A closed pipe must not stop the work half way.
pub(super) fn say(line: impl std::fmt::Display) {
    let _ = writeln!(io::stdout(), "{line}");
}

/// Goes on only with `--yes`, or with a yes that is typed.
pub(super) fn confirm(question: &str, yes: bool) -> Result<(), Failure> {
    if yes {
        return Ok(());
    }
    write!(io::stderr(), "{question} [y/N] ")?;
    if !io::stdin().is_terminal() {
        writeln!(io::stderr())?;
        return Err(refused(
            "there is no terminal to answer at: add --yes. Nothing was changed",
        ));
    }
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(refused("nothing was changed")),
    }
}

/// Runs a command's work on this thread.
pub(super) fn block_on<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(work);
    // A name look-up that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

/// Turns Ctrl-C and SIGTERM into an error, so that the command can clean up and say where it stood.
pub(super) async fn unless_stopped<T>(
    work: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        outcome = work => return outcome,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    Err(anyhow!("stopped by a signal"))
}

/// A bar that counts bytes. It shows only on a terminal.
pub(super) fn byte_bar(doing: &'static str, total: u64) -> ProgressBar {
    bar(doing, total, "{bytes}/{total_bytes}, {bytes_per_sec}")
}

/// The same for items.
pub(super) fn item_bar(doing: &'static str, total: usize) -> ProgressBar {
    bar(doing, total as u64, "{pos}/{len}")
}

fn bar(doing: &'static str, total: u64, counts: &str) -> ProgressBar {
    let style =
        ProgressStyle::with_template(&format!("{{msg}} {{wide_bar}} {counts}, {{eta}} left"));
    ProgressBar::new(total)
        .with_style(style.expect("the template is well formed"))
        .with_message(doing)
        .with_finish(ProgressFinish::AndClear)
}

/// Such as `sets 1.00 KiB, files 0 B, queues 0 B`.
pub(super) fn by_kind(used: &Use) -> String {
    let kinds = used.by_kind();
    let kinds = kinds.map(|(kind, bytes)| format!("{kind} {}", HumanBytes(bytes)));
    kinds.join(", ")
}

/// Says whose data of which moment a backup or a folder holds.
pub(super) fn describe(summary: &Summary) -> String {
    let time = DateTime::from_timestamp((summary.last_write() / 1000) as i64, 0);
    format!(
        "cluster {:016x} up to log entry {}, last written {}: {} values and files; {}",
        summary.cluster,
        summary.index(),
        time.unwrap_or_default(),
        summary.values(),
        by_kind(&summary.used()),
    )
}

/// The warning about stored bytes of which no copy was found.
pub(super) fn lacks(count: u64) -> String {
    format!("lacks the bytes of {count} stored files or call bodies, which will be unreadable")
}
