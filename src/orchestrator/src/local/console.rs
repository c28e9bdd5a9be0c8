//! Where every child's lines go: to standard output under a prefix, and to a file of its own.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::timeout;

/// A longer line is shown in pieces, and kept whole.
const MAX_LINE_BYTES: u64 = 16 << 10;
/// Of children's lines. As many places again are kept for the supervisor's own.
const MAX_WAITING_LINES: usize = 1024;
const LINES_A_WRITE: usize = 64;
/// A file that would grow past this replaces `<name>.log.1`, and a new one is begun.
const MAX_FILE_BYTES: u64 = 8 << 20;
/// Bounds the wait for a flush, which a paused terminal holds up.
const FLUSH_WAIT: Duration = Duration::from_secs(5);

/// A thread does the writing, so a paused terminal holds up only the children that print.
#[derive(Clone)]
pub(super) struct Console {
    lines: mpsc::Sender<Line>,
    room: Arc<Semaphore>,
}

/// One child's way to the console and to its file.
#[derive(Clone)]
pub(super) struct Log {
    console: Console,
    source: Arc<Source>,
}

#[derive(PartialEq)]
struct Source {
    prefix: String,
    file: String,
}

struct Line {
    source: Option<Arc<Source>>,
    text: Vec<u8>,
    _room: Option<OwnedSemaphorePermit>,
    /// Dropped once it is written.
    _written: Option<oneshot::Sender<()>>,
}

impl Console {
    /// Files go into `folder`. The receiver is told once every clone and every [`Log`] is dropped,
    /// and every line is written.
    pub(super) fn open(folder: PathBuf) -> (Self, std::sync::mpsc::Receiver<()>) {
        let (lines, queue) = mpsc::channel(MAX_WAITING_LINES * 2);
        let (done, written) = std::sync::mpsc::channel();
        thread::spawn(move || {
            write_all(queue, &folder);
            let _ = done.send(());
        });
        let room = Arc::new(Semaphore::new(MAX_WAITING_LINES));
        (Self { lines, room }, written)
    }

    /// Prints a line of the supervisor's own, or drops it if the console is that far behind.
    pub(super) fn say(&self, line: impl Display) {
        self.offer(None, line);
    }

    /// Lines that are shown after `[label]`, and kept in `<file>.log`.
    pub(super) fn log(&self, label: impl Display, file: impl Display) -> Log {
        Log {
            console: self.clone(),
            source: Arc::new(Source {
                prefix: format!("[{label}] "),
                file: file.to_string(),
            }),
        }
    }

    fn offer(&self, source: Option<Arc<Source>>, line: impl Display) {
        let _ = self.lines.try_send(Line {
            source,
            text: format!("{line}\n").into(),
            _room: None,
            _written: None,
        });
    }
}

impl Log {
    /// Adds a line of the supervisor's own about this child.
    pub(super) fn say(&self, line: impl Display) {
        self.console.offer(Some(self.source.clone()), line);
    }

    /// Waits until all that was relayed is in the file.
    pub(super) async fn flush(&self) {
        let (written, dropped) = oneshot::channel();
        let mark = Line {
            source: None,
            text: Vec::new(),
            _room: None,
            _written: Some(written),
        };
        let flush = async { (self.console.lines.send(mark).await.is_ok(), dropped.await) };
        let _ = timeout(FLUSH_WAIT, flush).await;
    }

    /// Copies `output` until its end.
    pub(super) async fn relay(self, output: impl AsyncRead + Unpin) {
        let mut output = BufReader::new(output);
        loop {
            let mut text = Vec::new();
            let mut piece = (&mut output).take(MAX_LINE_BYTES);
            let Ok(1..) = piece.read_until(b'\n', &mut text).await else {
                return;
            };
            if !text.ends_with(b"\n") && piece.limit() > 0 {
                text.push(b'\n');
            }
            let line = Line {
                source: Some(self.source.clone()),
                text,
                _room: self.console.room.clone().acquire_owned().await.ok(),
                _written: None,
            };
            let _ = self.console.lines.send(line).await;
        }
    }
}

/// The files of the log with this name, the older first.
pub(super) fn files(folder: &Path, name: &str) -> [PathBuf; 2] {
    ["log.1", "log"].map(|end| folder.join(format!("{name}.{end}")))
}

fn write_all(mut queue: mpsc::Receiver<Line>, folder: &Path) {
    let (mut lines, mut has_warned) = (Vec::new(), false);
    while queue.blocking_recv_many(&mut lines, LINES_A_WRITE) > 0 {
        let mut shown = Vec::new();
        for run in lines.chunk_by(|a, b| a.source == b.source) {
            let source = run[0].source.as_deref();
            let mut kept = Vec::new();
            for line in run {
                shown.extend(source.map_or("", |it| &it.prefix).as_bytes());
                shown.extend(&line.text);
                if line.text.last().is_some_and(|&it| it != b'\n') {
                    shown.push(b'\n');
                }
                kept.extend(&line.text);
            }
            if let Some([older, path]) = source.map(|it| files(folder, &it.file))
                && let Err(error) = append(&path, &older, &kept)
                && !std::mem::replace(&mut has_warned, true)
            {
                let _ = writeln!(shown, "warning: cannot write {}: {error}", path.display());
            }
        }
        // Functions keep running when nobody reads their output.
        let _ = io::stdout().write_all(&shown);
        lines.clear();
    }
}

/// No file stays open, so a sleeping function holds none, and a user can delete one at any time.
fn append(path: &Path, older: &Path, bytes: &[u8]) -> io::Result<()> {
    match fs::metadata(path) {
        Ok(file) if file.len() + bytes.len() as u64 > MAX_FILE_BYTES => {
            fs::rename(path, older)?;
        }
        Ok(_) => {}
        Err(_) => path.parent().map_or(Ok(()), fs::create_dir_all)?,
    }
    let mut file = File::options().create(true).append(true).open(path)?;
    file.write_all(bytes)
}
