//! Load from h2load, over TLS or in HTTP/2. It checks each answer's status, and their total length.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::cores::Core;
use crate::process::{self, PATIENCE, Process};
use crate::wrk::{Answers, Generator};

/// The only one that is offered, so that every server does the same work.
pub(crate) const CIPHER: &str = "TLS_AES_128_GCM_SHA256";
/// Calls at a time on one HTTP/2 connection.
const STREAMS: u32 = 8;

pub(crate) struct Load {
    pub(crate) folder: PathBuf,
    pub(crate) path: String,
    pub(crate) is_tls: bool,
    pub(crate) is_http2: bool,
    /// Calls at a time, on all connections together.
    pub(crate) calls: u32,
    /// The file to POST.
    pub(crate) sent: Option<PathBuf>,
    pub(crate) answer_bytes: u64,
}

impl Generator for Load {
    async fn run(&self, core: Core, port: u16, seconds: u32) -> Result<Answers> {
        let scheme = if self.is_tls { "https" } else { "http" };
        let streams = if self.is_http2 { STREAMS } else { 1 };
        let mut h2load = process::command("h2load", &self.folder);
        h2load
            .arg(format!("--clients={}", self.calls / streams))
            .arg(format!("--max-concurrent-streams={streams}"))
            .arg(format!("--duration={seconds}"))
            .arg(format!("--tls13-ciphers={CIPHER}"))
            .args((!self.is_http2).then_some("--h1"))
            .args((self.sent.iter()).map(|file| format!("--data={}", file.display())))
            .arg(format!("{scheme}://127.0.0.1:{port}{}", self.path));
        let elapsed = Duration::from_secs(seconds.into());
        let process = core.run(|| Process::spawn(&mut h2load))?;
        let output = process.finish(elapsed + PATIENCE).await?;
        ensure!(
            !self.is_tls || output.contains(&format!("Cipher: {CIPHER}")),
            "the server did not take {CIPHER}:\n{output}"
        );
        ensure!(
            !self.is_http2 || output.contains("Application protocol: h2"),
            "the server did not take HTTP/2:\n{output}"
        );
        let answers = self.answers(&output, elapsed);
        answers.with_context(|| format!("h2load printed no counts:\n{output}"))
    }
}

impl Load {
    fn answers(&self, output: &str, elapsed: Duration) -> Option<Answers> {
        let count = |word: &str| {
            let before = &output[..output.find(word)?];
            let mut numbers = before.trim_end_matches(')').rsplit([' ', '(']);
            numbers.next()?.parse::<u64>().ok()
        };
        let (done, bytes) = (count(" succeeded")?, count(" data")?);
        let wrong = count(" 3xx")? + count(" 4xx")? + count(" 5xx")?;
        let short = done.saturating_sub(bytes / self.answer_bytes);
        let failed = count(" failed")?;
        Some(Answers {
            right: done - short,
            failed: failed.max(wrong) + short,
            failure: format!("{failed} failed, {wrong} with a wrong status and {short} too short"),
            elapsed,
        })
    }
}
