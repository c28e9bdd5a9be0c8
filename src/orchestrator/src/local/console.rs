//! The supervisor's standard output, where every child's lines meet under a prefix.

use std::fmt::Display;
use std::io::{self, Write};
use std::thread;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::sync::{mpsc, oneshot};

/// A longer line is shown in pieces.
const MAX_LINE_BYTES: u64 = 16 << 10;
const MAX_WAITING_LINES: usize = 1024;

/// A thread does the writing, so a paused terminal holds up only the children that print.
#[derive(Clone)]
pub(super) struct Console(mpsc::Sender<Vec<u8>>);

impl Console {
    /// The receiver resolves once every clone is dropped and every line is written.
    pub(super) fn open() -> (Self, oneshot::Receiver<()>) {
        let (sender, mut lines) = mpsc::channel::<Vec<u8>>(MAX_WAITING_LINES);
        let (done, written) = oneshot::channel();
        thread::spawn(move || {
            while let Some(line) = lines.blocking_recv() {
                // Functions keep running when nobody reads their output.
                let _ = io::stdout().write_all(&line);
            }
            let _ = done.send(());
        });
        (Self(sender), written)
    }

    /// Prints a line of the supervisor's own, or drops it if the console is that far behind.
    pub(super) fn say(&self, line: impl Display) {
        let _ = self.0.try_send(format!("{line}\n").into());
    }

    /// Copies `output` until its end.
    pub(super) async fn relay(self, label: String, output: impl AsyncRead + Unpin) {
        let mut output = BufReader::new(output);
        loop {
            let mut line = format!("[{label}] ").into_bytes();
            let mut piece = (&mut output).take(MAX_LINE_BYTES);
            let Ok(1..) = piece.read_until(b'\n', &mut line).await else {
                return;
            };
            if !line.ends_with(b"\n") {
                line.push(b'\n');
            }
            let _ = self.0.send(line).await;
        }
    }
}
