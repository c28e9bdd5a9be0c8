//! One run of the server's command, and the requests that are open on it.
//!
//! Each request is given a number of the process's own for its id and its progress token, so that
//! clients who chose the same never get each other's messages.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::ops::Deref;
use std::pin::{Pin, pin};
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use parking_lot::Mutex;
use rmcp::model::ErrorCode;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::value::RawValue;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, ChildStdout, Command};
use tokio::sync::{SetOnce, broadcast, mpsc};
use tokio::time::timeout;
use tokio_util::codec::{AnyDelimiterCodec, FramedRead};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::unavailable;
use crate::object::Object;
use crate::protocol::Error;
use crate::push::SUBSCRIPTION_ID;

const MAX_LINE_BYTES: usize = 64 << 20;
const MAX_OPEN_REQUESTS: usize = 4096;
/// How many messages wait for the process, and for a client. A slow client loses any more
/// notifications, and never its answer.
pub(super) const QUEUE: usize = 256;
/// How long a process has to end once its input is closed, and again after SIGTERM.
const GRACE: Duration = Duration::from_secs(2);
/// How long a process may leave its input unread, once that is full.
const WRITE_PATIENCE: Duration = Duration::from_secs(60);

const ENDED: &str = "The server's process has ended.";
const CANCELLED: &str = "notifications/cancelled";
const OWN_TOKEN: [&str; 3] = ["params", "_meta", "progressToken"];
const TOKEN: [&str; 2] = ["params", "progressToken"];
const SUBSCRIPTION: [&str; 3] = ["params", "_meta", SUBSCRIPTION_ID];

/// Starts processes.
pub(super) struct Launcher {
    program: OsString,
    arguments: Vec<OsString>,
    /// Started ahead, so that its start overlaps the gateway's noticing that the port is open.
    spare: Mutex<Option<Process>>,
    first: Arc<Pipes>,
    stopping: CancellationToken,
    tasks: TaskTracker,
}

/// Who gets the messages that belong to no request.
pub(super) enum Audience {
    /// The one client. What it may want to tie to a call goes with an open call.
    Session(mpsc::Sender<Object>),
    /// Any client could be meant, so only news of lists is passed on.
    Everyone(broadcast::Sender<Object>),
}

/// Dropping it ends the process.
pub(super) struct Process(Arc<Pipes>);

pub(super) struct Pipes {
    input: mpsc::Sender<String>,
    audience: OnceLock<Audience>,
    open: Mutex<Open>,
    has_been_asked: AtomicBool,
    ending: CancellationToken,
    /// How it ended.
    exit: SetOnce<String>,
}

#[derive(Default)]
struct Open {
    last_number: u64,
    requests: BTreeMap<u64, Waiting>,
}

struct Waiting {
    id: Option<Box<RawValue>>,
    progress_token: Option<Box<RawValue>>,
    messages: mpsc::Sender<Object>,
    answer: mpsc::OwnedPermit<Object>,
}

impl Launcher {
    pub(super) fn start(program: OsString, arguments: Vec<OsString>) -> io::Result<Self> {
        let (stopping, tasks) = (CancellationToken::new(), TaskTracker::new());
        let spare = spawn(&program, &arguments, &stopping, &tasks)?;
        Ok(Self {
            program,
            arguments,
            first: spare.0.clone(),
            spare: Mutex::new(Some(spare)),
            stopping,
            tasks,
        })
    }

    /// A process that nobody has spoken to.
    pub(super) fn launch(&self, audience: Audience) -> Result<Process, Error> {
        let fresh = || spawn(&self.program, &self.arguments, &self.stopping, &self.tasks);
        let process = self.spare.lock().take().map_or_else(fresh, Ok);
        let process =
            process.map_err(|it| unavailable(format!("Cannot start the server: {it}.")))?;
        let _ = process.audience.set(audience);
        Ok(process)
    }

    /// Resolves if the first process ends though nothing has been asked of it.
    pub(super) async fn failure(&self) -> String {
        let exit = self.first.exit.wait().await;
        if self.first.has_been_asked.load(Relaxed) {
            std::future::pending().await
        }
        exit.clone()
    }

    pub(super) async fn stop(&self) {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

fn spawn(
    program: &OsString,
    arguments: &[OsString],
    stopping: &CancellationToken,
    tasks: &TaskTracker,
) -> io::Result<Process> {
    let child = Command::new(program)
        .args(arguments)
        // That port is taken, and some servers leave stdio for HTTP when they are given one.
        .env_remove("PORT")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    let (input, lines) = mpsc::channel(QUEUE);
    let pipes = Arc::new(Pipes {
        input,
        audience: OnceLock::new(),
        open: Mutex::default(),
        has_been_asked: AtomicBool::new(false),
        ending: stopping.child_token(),
        exit: SetOnce::new(),
    });
    tasks.spawn(pipes.clone().run(child, lines));
    Ok(Process(pipes))
}

impl Deref for Process {
    type Target = Arc<Pipes>;

    fn deref(&self) -> &Arc<Pipes> {
        &self.0
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.ending.cancel();
    }
}

impl Pipes {
    pub(super) fn has_ended(&self) -> bool {
        self.ending.is_cancelled()
    }

    pub(super) async fn until_ended(&self) {
        self.ending.cancelled().await;
    }

    pub(super) fn is_idle(&self) -> bool {
        self.open.lock().requests.is_empty()
    }

    /// Sends a request. With `cancels`, dropping the exchange early tells the server so.
    pub(super) async fn request(
        self: &Arc<Self>,
        mut message: Object,
        cancels: bool,
    ) -> Result<Exchange, Error> {
        self.has_been_asked.store(true, Relaxed);
        let (messages, receiver) = mpsc::channel(QUEUE);
        let answer = (messages.clone().try_reserve_owned()).expect("a new channel has room");
        let number = {
            let open = &mut *self.open.lock();
            if open.requests.len() >= MAX_OPEN_REQUESTS {
                return Err(unavailable("The server has too many open requests."));
            }
            open.last_number += 1;
            let number = open.last_number;
            let waiting = Waiting {
                id: message.get(&["id"]),
                progress_token: message.replace(&OWN_TOKEN, number),
                messages,
                answer,
            };
            open.requests.insert(number, waiting);
            number
        };
        let exchange = Exchange {
            pipes: self.clone(),
            number,
            receiver,
            cancels,
        };
        self.write(&message.with("id", number)).await?;
        Ok(exchange)
    }

    /// A request of the bridge's own, and its answer.
    pub(super) async fn ask(
        self: &Arc<Self>,
        method: &str,
        params: &Object,
    ) -> Result<Object, Error> {
        let exchange = self.request(Object::message(method, params), false).await?;
        let mut answers = exchange.filter(|it| std::future::ready(it.is_answer()));
        answers.next().await.ok_or_else(ended)
    }

    /// Sends a client's notification, or its answer to the server.
    pub(super) async fn tell(&self, mut message: Object) -> Result<(), Error> {
        if message.get::<String>(&["method"]).as_deref() == Some(CANCELLED) {
            let id = message.get::<Box<RawValue>>(&["params", "requestId"]);
            let id = id.as_deref().map(RawValue::get);
            let is_it = |_: &u64, it: &mut Waiting| {
                id.is_some() && it.id.as_deref().map(RawValue::get) == id
            };
            let cancelled = self.open.lock().requests.extract_if(.., is_it).next();
            let Some((number, _)) = cancelled else {
                return Ok(());
            };
            message.replace(&["params", "requestId"], number);
        }
        self.write(&message).await
    }

    async fn write(&self, message: &Object) -> Result<(), Error> {
        if self.has_ended() {
            return Err(ended());
        }
        let sent = self
            .input
            .send_timeout(format!("{message}\n"), WRITE_PATIENCE);
        (sent.await).map_err(|_| unavailable("The server does not read its input."))
    }

    /// For a message that may be lost, from where nothing can wait.
    fn try_write(&self, message: &Object) {
        let _ = self.input.try_send(format!("{message}\n"));
    }

    async fn run(self: Arc<Self>, mut child: Child, mut lines: mpsc::Receiver<String>) {
        let mut stdin = child.stdin.take().expect("the input is piped");
        let mut reading = pin!(self.read(child.stdout.take().expect("the output is piped")));
        let writing = async move {
            while let Some(line) = lines.recv().await
                && stdin.write_all(line.as_bytes()).await.is_ok()
            {}
        };
        let has_more = tokio::select! {
            () = &mut reading => false,
            () = writing => true,
            _ = child.wait() => true,
            () = self.ending.cancelled() => true,
        };
        let is_unexpected = !self.has_ended();
        self.ending.cancel();
        if has_more {
            // Its last answers may still be in the pipe.
            let _ = timeout(GRACE, reading).await;
        }
        for waiting in std::mem::take(&mut self.open.lock().requests).into_values() {
            waiting.finish(Object::failure(ErrorCode::INTERNAL_ERROR, ENDED));
        }
        let exit = match end(child).await {
            Ok(status) => status.to_string(),
            Err(error) => error.to_string(),
        };
        if is_unexpected {
            eprintln!("slimgate: the server has ended ({exit})");
        }
        let _ = self.exit.set(exit);
    }

    async fn read(&self, stdout: ChildStdout) {
        let codec =
            AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), MAX_LINE_BYTES);
        let mut lines = FramedRead::new(stdout, codec);
        while let Some(line) = lines.next().await {
            let Ok(line) = line else {
                let mebibytes = MAX_LINE_BYTES >> 20;
                return eprintln!("slimgate: the server wrote a line of over {mebibytes} MiB");
            };
            let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
            match Object::parse(line).filter(|it| it.has("jsonrpc")) {
                Some(message) => self.route(message),
                // Many servers print a banner or a log here.
                None => eprintln!("{}", String::from_utf8_lossy(line).trim_end()),
            }
        }
    }

    fn route(&self, mut message: Object) {
        let requests = &mut self.open.lock().requests;
        if message.is_answer() {
            if let Some(waiting) = message
                .get(&["id"])
                .and_then(|it: u64| requests.remove(&it))
            {
                waiting.finish(message);
            }
            return;
        }
        for path in [&TOKEN[..], &SUBSCRIPTION] {
            if let Some(number) = message.get::<u64>(path) {
                if let Some(waiting) = requests.get(&number) {
                    let own = if path == TOKEN {
                        &waiting.progress_token
                    } else {
                        &waiting.id
                    };
                    message.replace(path, own);
                    let _ = waiting.messages.try_send(message);
                }
                return;
            }
        }
        let method = message.get::<String>(&["method"]).unwrap_or_default();
        let is_news = method.ends_with("/list_changed") || method.ends_with("/updated");
        let id = message.get::<Box<RawValue>>(&["id"]);
        let answer = match self.audience.get() {
            _ if method == "ping" => Object::success(Object::default()),
            Some(Audience::Session(stream)) => {
                let call = requests.values().next_back().filter(|_| !is_news);
                if call
                    .map_or(stream, |it| &it.messages)
                    .try_send(message)
                    .is_ok()
                {
                    return;
                }
                Object::failure(ErrorCode::INTERNAL_ERROR, "The client is not listening.")
            }
            Some(Audience::Everyone(news)) if is_news => return drop(news.send(message)),
            _ => Object::failure(ErrorCode::METHOD_NOT_FOUND, "The client cannot be asked."),
        };
        if let Some(id) = id {
            self.try_write(&answer.with("id", id));
        }
    }
}

impl Waiting {
    fn finish(self, mut answer: Object) {
        answer.replace(&["result", "_meta", SUBSCRIPTION_ID], &self.id);
        self.answer.send(answer.with("id", &self.id));
    }
}

fn ended() -> Error {
    unavailable(ENDED)
}

/// Its input is closed by now, which is how a server is asked to end.
async fn end(mut child: Child) -> io::Result<std::process::ExitStatus> {
    if timeout(GRACE, child.wait()).await.is_err()
        && let Some(id) = child.id().and_then(|it| Pid::from_raw(it.try_into().ok()?))
    {
        kill_process(id, Signal::TERM)?;
        if timeout(GRACE, child.wait()).await.is_err() {
            child.start_kill()?;
        }
    }
    child.wait().await
}

/// All that the server says about one request. The answer is the last of it.
pub(super) struct Exchange {
    pipes: Arc<Pipes>,
    number: u64,
    receiver: mpsc::Receiver<Object>,
    cancels: bool,
}

impl Stream for Exchange {
    type Item = Object;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Object>> {
        self.receiver.poll_recv(cx)
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let waiting = self.pipes.open.lock().requests.remove(&self.number);
        if waiting.is_some() && self.cancels {
            let params = Object::default().with("requestId", self.number);
            self.pipes.try_write(&Object::message(CANCELLED, params));
        }
    }
}
