//! Gathers records into the next frame, while a thread syncs the last.

use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::format::{HEADER_BYTES, Place, Record};
use super::index::Index;
use super::segments::Segments;

const SEGMENT_BYTES: usize = 4 << 20;
/// Enough for the entries that are on their way to followers and to the state.
const CACHE_BYTES: usize = 2 << 20;
/// How long a record that nobody waits for may wait for one that somebody does. Writing it after
/// that also shows that the frame before it was whole, so that damage there is not taken for a tear.
const LINGER: Duration = Duration::from_millis(100);

type Waiter = Box<dyn FnOnce(io::Result<()>) + Send>;

/// Dropping it writes what is left.
pub(super) struct Writer {
    shared: Arc<(Mutex<Pending>, Condvar)>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Default)]
pub(super) struct Pending {
    /// With the records of `frame` in it.
    pub(super) index: Index,
    frame: Vec<u8>,
    place: Place,
    /// All before it can be read from the files.
    written: Place,
    waiters: Vec<Waiter>,
    is_idle: bool,
    is_closing: bool,
    failure: Option<Arc<io::Error>>,
}

impl Pending {
    fn add(&mut self, record: Record) -> io::Result<()> {
        if let Some(failure) = &self.failure {
            return Err(io::Error::new(failure.kind(), Arc::clone(failure)));
        }
        if self.frame.is_empty() {
            self.frame.extend([0; HEADER_BYTES]);
            if self.place.offset == 0 {
                Record::Summary(self.index.summary).write_to(&mut self.frame);
            }
        }
        let start = self.frame.len();
        record.write_to(&mut self.frame);
        let (place, length) = (self.place.after(start), self.frame.len() - start);
        let applied = self.index.apply(record, place, length);
        applied.inspect_err(|_| self.frame.truncate(start))
    }

    pub(super) fn drop_cache(&mut self) {
        self.index.shrink(0, self.written);
    }

    fn take_frame(&mut self) -> (Place, Vec<u8>) {
        let (place, frame) = (self.place, std::mem::take(&mut self.frame));
        self.place = place.after(frame.len());
        if self.place.offset >= SEGMENT_BYTES {
            (self.place.segment, self.place.offset) = (place.segment + 1, 0);
        }
        (place, frame)
    }
}

impl Writer {
    pub(super) fn start(segments: Segments, index: Index, end: Place) -> io::Result<Self> {
        let pending = Pending {
            index,
            place: end,
            written: end,
            ..Pending::default()
        };
        let shared = Arc::new((Mutex::new(pending), Condvar::new()));
        let theirs = Arc::clone(&shared);
        let thread = std::thread::Builder::new().name("store-log".into());
        let thread = Some(thread.spawn(move || run(segments, theirs.0.lock(), &theirs.1))?);
        Ok(Self { shared, thread })
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Pending> {
        self.shared.0.lock()
    }

    /// The records show at once, and reach the disk with the next sync or soon after.
    pub(super) fn add(&self, records: impl IntoIterator<Item = Record>) -> io::Result<()> {
        let mut pending = self.lock();
        records.into_iter().try_for_each(|one| pending.add(one))?;
        if std::mem::take(&mut pending.is_idle) {
            self.shared.1.notify_one();
        }
        Ok(())
    }

    /// Calls `waiter` once all that was added is durable.
    pub(super) fn sync(&self, waiter: impl FnOnce(io::Result<()>) + Send + 'static) {
        self.lock().waiters.push(Box::new(waiter));
        self.shared.1.notify_one();
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.lock().is_closing = true;
        self.shared.1.notify_one();
        self.thread.take().map(JoinHandle::join);
    }
}

fn run(mut segments: Segments, mut pending: MutexGuard<Pending>, asked: &Condvar) {
    loop {
        let is_unasked = |now: &mut Pending| now.waiters.is_empty() && !now.is_closing;
        asked.wait_while_for(&mut pending, is_unasked, LINGER);
        if is_unasked(&mut pending) && pending.frame.is_empty() {
            pending.is_idle = true;
            asked.wait(&mut pending);
            pending.is_idle = false;
            continue;
        }
        let (is_last, waiters) = (pending.is_closing, std::mem::take(&mut pending.waiters));
        let (place, mut frame) = pending.take_frame();
        let (written, mut failure) = (pending.place, pending.failure.clone());
        let needed = pending.index.first().map_or(place, |first| first.place);
        MutexGuard::unlocked(&mut pending, || {
            let has_work = failure.is_none() && !frame.is_empty();
            if has_work {
                place.seal(&mut frame);
                failure = segments.write(place, &frame).err().map(Arc::new);
            }
            for waiter in waiters {
                let error = failure.clone().map(|it| io::Error::new(it.kind(), it));
                waiter(error.map_or(Ok(()), Err));
            }
            if has_work && failure.is_none() {
                failure = segments.remove_before(needed.segment).err().map(Arc::new);
            }
        });
        if is_last {
            return;
        }
        if failure.is_none() {
            pending.written = written;
            pending.index.shrink(CACHE_BYTES, written);
        }
        pending.failure = failure;
    }
}
