//! Callers that race on a few values and files at every node, and record all that they see.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use fastrand::Rng;
use tokio::task::JoinSet;

use super::caller::{Caller, Outcome, insist, path};
use super::files::{assert_stored, store};
use super::history::{History, Step};
use crate::files;
use crate::support::{Call, Client, Reply, eventually};

const CALLERS_A_NODE: usize = 4;
const KEYS_IN_USE: usize = 4;
/// The one among them that is a file.
const FILE_IN_USE: usize = 0;
/// Short, so that a node that is paused or cut off keeps getting requests newer than its data.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Record {
    /// One for each key, which is named by its place here.
    pub(super) histories: Vec<History>,
    /// How many requests ended in each way.
    pub(super) counts: BTreeMap<&'static str, u64>,
    in_use: [usize; KEYS_IN_USE],
    /// The keys that are files.
    files: BTreeSet<usize>,
    writes: u64,
}

impl Record {
    fn path(&self, key: usize) -> String {
        match self.files.contains(&key) {
            true => files::path(&key.to_string()),
            false => path(&key.to_string()),
        }
    }

    /// The number that a read found. A file has it first, and must be whole.
    fn found(&self, key: usize, reply: &Reply) -> Option<i64> {
        if reply.status != 200 || !self.files.contains(&key) {
            return value(reply);
        }
        let number = i64::from_be_bytes(*reply.body.first_chunk().unwrap());
        assert!(reply.body == file(number), "file {key} is not whole");
        Some(number)
    }
}

/// Small enough to travel in the log, or a blob of one block or two.
fn file(number: i64) -> Bytes {
    static FILLER: LazyLock<Bytes> = LazyLock::new(|| files::content(1, 270_000));
    let length = match number % 16 {
        0 => FILLER.len(),
        1..8 => 100,
        _ => 33_000,
    };
    let number = number.to_be_bytes();
    [&number[..], &FILLER[..length], &number].concat().into()
}

struct Shared {
    record: Mutex<Record>,
    began: Instant,
    stopped: AtomicBool,
}

impl Shared {
    fn now(&self) -> i64 {
        self.began.elapsed().as_nanos() as i64
    }
}

pub(super) struct Workload {
    shared: Arc<Shared>,
    clients: Vec<Client>,
    callers: JoinSet<()>,
    kept_files: i64,
}

impl Workload {
    pub(super) fn start(clients: Vec<Client>, random: &mut Rng) -> Self {
        let record = Record {
            histories: (0..KEYS_IN_USE).map(|_| History::default()).collect(),
            in_use: std::array::from_fn(|key| key),
            files: BTreeSet::from([FILE_IN_USE]),
            ..Record::default()
        };
        let shared = Arc::new(Shared {
            record: Mutex::new(record),
            began: Instant::now(),
            stopped: AtomicBool::new(false),
        });
        let mut callers = JoinSet::new();
        for (node, &client) in clients.iter().enumerate() {
            for place in 0..CALLERS_A_NODE {
                let racer = Racer {
                    shared: shared.clone(),
                    node,
                    client,
                    caller: Caller::new(client, PATIENCE),
                    random: random.fork(),
                    only_reads: place == 0,
                };
                callers.spawn(racer.run());
            }
        }
        Self {
            shared,
            clients,
            callers,
            kept_files: 0,
        }
    }

    /// Stores a blob that nothing overwrites, so it has to outlast every later fault.
    pub(super) async fn keep_a_file(&mut self, client: Client) {
        self.kept_files += 1;
        let (id, bytes) = kept_file(self.kept_files);
        store(&client, &id, &bytes).await;
    }

    /// Waits until this many more writes have been acknowledged.
    pub(super) async fn until_more(&mut self, writes: u64) {
        let done = || self.shared.record.lock().unwrap().writes;
        let goal = done() + writes;
        eventually("writes go on", async || done() >= goal).await;
        if let Some(ended) = self.callers.try_join_next() {
            ended.unwrap();
        }
    }

    /// Ends with a read of every key ever used at every node, to show what later faults undid.
    pub(super) async fn finish(self) -> Record {
        self.shared.stopped.store(true, Ordering::Relaxed);
        self.callers.join_all().await;
        let mut record = std::mem::take(&mut *self.shared.record.lock().unwrap());
        for (id, bytes) in (1..=self.kept_files).map(kept_file) {
            assert_stored(&self.clients, &id, &bytes).await;
        }
        for key in 0..record.histories.len() {
            for (node, client) in self.clients.iter().enumerate() {
                let sent = self.shared.now();
                let reply = insist(|| client.get(&record.path(key))).await;
                let step = Step::Read(record.found(key, &reply));
                record.histories[key].push(node, sent, Some(self.shared.now()), step);
            }
        }
        record
    }
}

fn kept_file(number: i64) -> (String, Bytes) {
    (format!("kept-{number}"), file(16 * number))
}

struct Racer {
    shared: Arc<Shared>,
    node: usize,
    client: Client,
    caller: Caller,
    random: Rng,
    /// At a node that is cut off, writers are stuck. One caller must be free to see stale data.
    only_reads: bool,
}

impl Racer {
    async fn run(mut self) {
        while !self.shared.stopped.load(Ordering::Relaxed) {
            let (key, is_file) = self.choose_key();
            let (client, path) = (self.client, self.shared.record.lock().unwrap().path(key));
            // Wide enough that no value or sum comes up twice.
            let number = self.random.i64(1..1 << 52);
            let set = match is_file {
                true => files::upload(&client, &key.to_string(), &file(number)),
                false => client.post(&path).body(number.to_string()),
            };
            match self.random.u8(..8) {
                _ if self.only_reads => drop(self.read(key).await),
                0 => {
                    self.write(key, client.call("DELETE", &path), Step::Delete)
                        .await
                }
                1 => self.write(key, set, Step::Set(number)).await,
                2..5 if is_file => self.write(key, set, Step::Set(number)).await,
                2..5 => {
                    let add = client.post(&format!("{path}/incrby?by={number}"));
                    self.write(
                        key,
                        add,
                        Step::Add {
                            by: number,
                            sum: None,
                        },
                    )
                    .await;
                }
                5..7 => self.compare_and_set(key, set, number).await,
                _ => drop(self.read(key).await),
            }
            tokio::time::sleep(Duration::from_millis(self.random.u64(..12))).await;
        }
    }

    fn choose_key(&mut self) -> (usize, bool) {
        let record = &mut *self.shared.record.lock().unwrap();
        let place = self.random.usize(..KEYS_IN_USE);
        let (key, is_file) = (&mut record.in_use[place], place == FILE_IN_USE);
        if record.histories[*key].is_full() {
            *key = record.histories.len();
            record.histories.push(History::default());
            record.files.extend(is_file.then_some(*key));
        }
        (*key, is_file)
    }

    async fn compare_and_set(&mut self, key: usize, set: Call, to: i64) {
        let Some(seen) = self.read(key).await else {
            return;
        };
        let from = self.shared.record.lock().unwrap().found(key, &seen);
        let set = match from {
            Some(_) => set.header("if-match", seen.header("etag").unwrap()),
            None => set.header("if-none-match", "*"),
        };
        self.write(
            key,
            set,
            Step::Swap {
                from,
                to,
                swapped: None,
            },
        )
        .await;
    }

    async fn read(&mut self, key: usize) -> Option<Reply> {
        let sent = self.shared.now();
        let path = self.shared.record.lock().unwrap().path(key);
        let outcome = self.caller.send(self.client.get(&path)).await;
        let mut record = self.shared.record.lock().unwrap();
        let Outcome::Answered(reply) = outcome else {
            *record.counts.entry("failed reads").or_default() += 1;
            return None;
        };
        let is_file = record.files.contains(&key);
        let kind = if is_file { "downloads" } else { "reads" };
        *record.counts.entry(kind).or_default() += 1;
        let step = Step::Read(record.found(key, &reply));
        record.histories[key].push(self.node, sent, Some(self.shared.now()), step);
        Some(reply)
    }

    /// `step` is what to record if no answer comes.
    async fn write(&mut self, key: usize, call: Call, mut step: Step) {
        let sent = self.shared.now();
        let outcome = self.caller.send(call).await;
        let mut record = self.shared.record.lock().unwrap();
        let kind = match outcome {
            Outcome::Refused(_) => "refused writes",
            Outcome::Unknown(_) => {
                record.histories[key].push(self.node, sent, None, step);
                "writes of unknown outcome"
            }
            Outcome::Answered(reply) => {
                let kind = complete(&mut step, &reply, record.files.contains(&key));
                record.histories[key].push(self.node, sent, Some(self.shared.now()), step);
                record.writes += 1;
                kind
            }
        };
        *record.counts.entry(kind).or_default() += 1;
    }
}

/// Fills in the answer to a write, and names its kind.
fn complete(step: &mut Step, reply: &Reply, is_file: bool) -> &'static str {
    match (step, reply.status) {
        (Step::Set(_), 200) if is_file => "uploads",
        (Step::Delete, 204) if is_file => "file deletes",
        (Step::Set(_), 200) => "sets",
        (Step::Delete, 204) => "deletes",
        (Step::Add { sum, .. }, 200) => {
            *sum = value(reply);
            "increments"
        }
        (Step::Swap { swapped, .. }, 200) => {
            *swapped = Some(true);
            "swaps won"
        }
        (Step::Swap { swapped, .. }, 412) => {
            *swapped = Some(false);
            "swaps lost"
        }
        (step, _) => panic!("{step:?} got {reply:?}"),
    }
}

fn value(reply: &Reply) -> Option<i64> {
    assert!(matches!(reply.status, 200 | 404), "{reply:?}");
    (reply.status == 200).then(|| reply.text().parse().unwrap())
}
