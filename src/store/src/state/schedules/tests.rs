use tempfile::TempDir;

use super::*;
use crate::calls::{Content, Order, Payload, Retries, Secret};
use crate::command::{Mutation, Verdict};
use crate::raft::Payload as EntryPayload;
use crate::state::restore::Step;
use crate::state::{State, calls};
use crate::testing::{batch, entry, hex, set};

struct Fixture {
    state: State,
    sent: u64,
    share: u64,
    _folder: TempDir,
}

impl Fixture {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        Self {
            state: State::open(&folder.path().join("state"), 1 << 20).unwrap(),
            sent: 0,
            share: u64::MAX,
            _folder: folder,
        }
    }

    fn apply(&mut self, command: Command) -> Outcome {
        let mutation = Mutation::Schedules(Box::new(command));
        assert!(rmp_serde::to_vec(&mutation).unwrap().len() <= mutation.size());
        self.last_of(vec![mutation])
    }

    fn last_of(&mut self, mutations: Vec<Mutation>) -> Outcome {
        self.sent += 1;
        let mut entry = entry(self.sent, 1000, &batch(self.sent, mutations));
        if let EntryPayload::Normal(proposal) = &mut entry.payload {
            proposal.limits.queue_share = self.share;
        }
        match self.state.apply(&entry).unwrap().0 {
            Verdict::Applied(mut outcomes) => outcomes.pop().unwrap(),
            verdict => panic!("{verdict:?}"),
        }
    }

    /// The first schedule's mark, and how many runs are queued.
    fn fired(&self) -> (i64, u64) {
        let view = self.state.view();
        let first = page(&view, 0, 1).unwrap().remove(0).1;
        (first.last, calls::head(&view, "q").unwrap().totals.accepted)
    }

    fn used(&self) -> u64 {
        let progress = self.state.view().progress().unwrap();
        progress.account.used(Kind::Queues)
    }
}

fn putting(id: &str, origin: Origin, mode: Put) -> Command {
    let schedule = Schedule {
        job: "j".into(),
        id: id.into(),
        origin,
        body: "b".into(),
        last: 5,
        takes_default: false,
    };
    Command::Put(schedule, mode)
}

fn order() -> Order {
    Order {
        is_private: true,
        is_guarded: false,
        delay: 0,
        retries: Retries {
            timeout: 1,
            pauses: vec![2],
        },
        input: Payload {
            head: "h".into(),
            body: Content::Inline("r".into()),
        },
    }
}

fn firing(number: u64, from: i64, to: i64) -> Command {
    let run = Some(("q".into(), Secret(1, 2), order()));
    Command::Fire(vec![Firing {
        number,
        from,
        to,
        run,
    }])
}

#[test]
fn an_occurrence_is_recorded_and_queued_together_and_once() {
    let mut store = Fixture::new();
    store.apply(putting("a", Origin::Internal, Put::Add));
    store.share = 1;
    assert_eq!(store.apply(firing(0, 5, 60)), Outcome::Changed(0));
    assert_eq!(store.fired(), (5, 0));
    store.share = u64::MAX;
    assert_eq!(store.apply(firing(0, 5, 60)), Outcome::Changed(1));
    // A second leader has not seen that, and its clock is ahead.
    for to in [60, 120] {
        assert_eq!(store.apply(firing(0, 5, to)), Outcome::Changed(0));
    }
    assert_eq!(store.fired(), (60, 1));

    store.apply(putting("a", Origin::Internal, Put::Replace));
    assert_eq!(store.apply(firing(0, 5, 60)), Outcome::Changed(0));
    assert_eq!(store.fired(), (60, 1));
}

#[test]
fn a_replacement_repeats_no_occurrence_and_the_same_schedule_skips_none() {
    let mut store = Fixture::new();
    store.apply(putting("a", Origin::Internal, Put::Add));
    for (body, last, mark) in [("b", 61, 5), ("c", 61, 61), ("d", 59, 61)] {
        let old = page(&store.state.view(), 0, 1).unwrap().remove(0).1;
        let body = body.into();
        store.apply(Command::Put(Schedule { body, last, ..old }, Put::Replace));
        assert_eq!(store.fired().0, mark);
    }
}

#[test]
fn outsiders_leave_half_of_the_room_to_others() {
    let mut store = Fixture::new();
    store.apply(putting("a", Origin::Outside, Put::Add));
    store.share = 3 * store.used();
    let mut adds = |id, origin, mode| store.apply(putting(id, origin, mode)) == Outcome::Changed(1);
    assert!(!adds("b", Origin::Outside, Put::Add));
    assert!(adds("b", Origin::Internal, Put::Add) && adds("c", Origin::Outside, Put::Recover));
}

#[test]
fn only_the_runs_of_configured_schedules_give_way_to_a_restore() {
    let schedules = |command| Mutation::Schedules(Box::new(command));
    // Each is in the restore's own entry, so that its queue has not been written yet.
    let restores_after = |mut mutations: Vec<Mutation>| {
        let mut store = Fixture::new();
        store.apply(putting("a", Origin::Configured, Put::Add));
        store.apply(firing(0, 5, 60));
        let (ticket, step) = (1, Step::Begin);
        mutations.push(Mutation::Restore { ticket, step });
        store.last_of(mutations) == Outcome::Done
    };
    assert!(restores_after(vec![schedules(firing(0, 60, 120))]));
    let recovered = putting("b", Origin::Internal, Put::Recover);
    assert!(!restores_after(vec![schedules(recovered)]));
    let accept = Change::Accept {
        secret: Secret(3, 4),
        order: Box::new(order()),
        idempotency: None,
        offer: None,
    };
    let call = Mutation::Calls(Box::new(CallsCommand::On("q".into(), accept)));
    assert!(!restores_after(vec![call]));
    assert!(!restores_after(vec![set("k", "v", 0)]));
}

#[test]
fn only_callers_schedules_take_room_and_they_give_it_back() {
    let mut store = Fixture::new();
    store.apply(putting("a", Origin::Configured, Put::Add));
    assert_eq!(store.used(), 0);
    store.apply(putting("b", Origin::Outside, Put::Recover));
    assert!(!ledger(&store.state.view()).unwrap().is_edited);
    store.share = store.used();
    for (id, mode, outcome) in [
        ("c", Put::Add, Outcome::Full(Full::Schedules(store.share))),
        ("b", Put::Add, Outcome::Changed(0)),
        ("b", Put::Replace, Outcome::Changed(0)),
    ] {
        assert_eq!(store.apply(putting(id, Origin::Internal, mode)), outcome);
    }
    assert_eq!(of(&store.state.view(), "j").unwrap(), [0, 2]);
    assert_eq!(store.apply(Command::Remove(2)), Outcome::Changed(1));
    assert_eq!(store.apply(Command::Remove(2)), Outcome::Changed(0));
    assert_eq!(store.used(), 0);
    assert!(ledger(&store.state.view()).unwrap().is_edited);
}

#[test]
fn commands_and_rows_keep_their_bytes() {
    let (mut store, mut lines) = (Fixture::new(), Vec::new());
    for command in [
        putting("a", Origin::Configured, Put::Add),
        putting("b", Origin::Internal, Put::Replace),
        putting("c", Origin::Outside, Put::Recover),
        firing(1, 5, 60),
        Command::Remove(0),
    ] {
        let mutation = Mutation::Schedules(Box::new(command.clone()));
        lines.push(hex(&rmp_serde::to_vec(&mutation).unwrap()));
        store.apply(command);
    }
    lines.push(hex(&rmp_serde::to_vec(&Full::Schedules(1)).unwrap()));
    store.state.flush().unwrap();
    let rows = store.state.view().stored.rows().unwrap();
    let rows = (rows.map(Result::unwrap)).filter(|row| row.table == Table::Schedules);
    lines.extend(rows.map(|row| format!("{} {}", hex(&row.key), hex(&row.record[4..]))));
    let text = lines.join("\n") + "\n";
    assert!(text == include_str!("golden.txt"), "\n{text}");
}
