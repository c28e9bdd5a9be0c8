use std::collections::BTreeSet;
use std::sync::Arc;

use proptest::prelude::*;
use slimgate_fuzz::seeded;
use tempfile::TempDir;

use super::*;
use crate::calls::command::{Change, Command};
use crate::calls::{Content, Ending, Idempotency, Offer, Place, Retention, Retries, Settlement};
use crate::command::{Mutation, Outcome, Verdict};
use crate::raft::Payload as EntryPayload;
use crate::space::Kind;
use crate::testing::{batch, entry, hex};

const TIMEOUT: u64 = 1000;

struct Fixture {
    state: crate::state::State,
    sent: u64,
    time: u64,
    quota: u64,
    _folder: TempDir,
}

impl Fixture {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        Self {
            state: crate::state::State::open(&folder.path().join("state"), 1 << 20).unwrap(),
            sent: 0,
            time: 1000,
            quota: u64::MAX,
            _folder: folder,
        }
    }

    fn entry(&mut self, commands: impl IntoIterator<Item = Command>) -> Vec<Outcome> {
        self.sent += 1;
        let mutations = commands.into_iter().map(|it| Mutation::Calls(Box::new(it)));
        let mutations: Vec<_> = mutations.collect();
        for mutation in &mutations {
            assert!(rmp_serde::to_vec(mutation).unwrap().len() <= mutation.size());
        }
        let mut entry = entry(self.sent, self.time, &batch(self.sent, mutations));
        if let EntryPayload::Normal(proposal) = &mut entry.payload {
            proposal.limits.quota = self.quota;
        }
        match self.state.apply(&entry).unwrap().0 {
            Verdict::Applied(outcomes) => outcomes,
            verdict => panic!("{verdict:?}"),
        }
    }

    fn change(&mut self, change: Change) -> Outcome {
        self.entry([on(change)]).remove(0)
    }

    fn view(&self) -> Arc<View> {
        self.state.view()
    }

    fn all(&self) -> Vec<Status> {
        listed(&self.view(), "q", None, 0, 10_000).unwrap().0
    }

    fn stages(&self) -> Vec<Stage> {
        self.all().iter().map(|it| it.stage).collect()
    }

    fn rows(&self) -> Vec<String> {
        self.state.flush().unwrap();
        let rows = self.view().stored.rows().unwrap().map(Result::unwrap);
        let rows = rows.filter(|row| row.table != Table::Meta);
        let text = |row: crate::state::Row| {
            format!(
                "{:?} {} {}",
                row.table,
                hex(&row.key),
                hex(&row.record[4..])
            )
        };
        rows.map(text).collect()
    }

    /// The counters and indexes say what the calls themselves do.
    fn check(&self) {
        let (view, all) = (self.view(), self.all());
        let head = head(&view, "q").unwrap();
        let mut counts = [0; 9];
        all.iter().for_each(|it| counts[it.stage as usize] += 1);
        assert_eq!(head.counts, counts);
        let among = |stages: &[Stage]| -> BTreeSet<u64> {
            let calls = all.iter().filter(|it| stages.contains(&it.stage));
            calls.map(|it| it.id.number).collect()
        };
        let indexed = |index, from| {
            BTreeSet::from_iter(
                numbers(&view, (Table::CallIndex, index), "q", from, 10_000).unwrap(),
            )
        };
        assert_eq!(indexed(READY, head.ready_from), among(&[Stage::Ready]));
        assert_eq!(indexed(FAILED, 0), among(&[Stage::Failed]));
        let timed = among(&[Stage::Delayed, Stage::Resting, Stage::Deferred]);
        assert_eq!(indexed(TIMER, head.next_timer.unwrap_or(0)), timed);
        assert!(head.next_timer.is_some() || timed.is_empty());
        let open = open_claims(&view, "q").unwrap();
        assert_eq!(BTreeSet::from_iter(open.into_keys()), among(&[Stage::Open]));
        assert!(
            among(&[Stage::Fresh])
                .iter()
                .all(|&it| it >= head.fresh_from)
        );
        let wanted = all
            .iter()
            .filter(|it| it.stage != Stage::Delayed && !it.state().has_ended());
        let oldest = wanted.map(|it| it.wanted_at).min();
        assert_eq!(wanted_since(&view, "q").unwrap(), oldest);
        let unended = all.iter().filter(|it| !it.state().has_ended());
        assert_eq!(unfinished(&view).unwrap(), unended.count() as u64);
        let deferred: u32 = head.deferred.values().sum();
        assert_eq!(u64::from(deferred), head.count(&[Stage::Deferred]));
        let account = view.progress().unwrap().account;
        assert_eq!(account.used(Kind::Queues), head.bytes + account.reclaimable);
        assert!(!account.must_reclaim());
    }
}

fn on(change: Change) -> Command {
    Command::On("q".into(), change)
}

fn payload(body: &'static str) -> Payload {
    let (head, body) = ("h".into(), Content::Inline(body.into()));
    Payload { head, body }
}

fn accept(delay: u64, key: Option<u8>) -> Change {
    let (timeout, pauses) = (TIMEOUT, vec![0, 500]);
    let order = Order {
        is_private: false,
        is_guarded: true,
        delay,
        retries: Retries { timeout, pauses },
        input: payload("in"),
    };
    Change::Accept {
        secret: Secret(1, 2),
        order: Box::new(order),
        idempotency: key.map(|key| Idempotency {
            key: vec![key].into(),
            request: "r".into(),
        }),
        offer: None,
    }
}

fn claim(limit: u32) -> Change {
    let places = [7, 8].map(|id| Place { id, limit: 2 }).into();
    Change::Step {
        settlements: Vec::new(),
        offer: Some(Offer { limit, places }),
    }
}

fn settle(number: u64, ticket: u64, ending: Ending) -> Change {
    Change::Step {
        settlements: vec![Settlement {
            number,
            ticket,
            ending,
        }],
        offer: None,
    }
}

fn tend() -> Change {
    Change::Tend { silent: vec![3] }
}

#[test]
fn a_settlement_ends_its_own_claim_and_no_later_one() {
    let mut store = Fixture::new();
    store.entry(
        [
            accept(0, None),
            claim(1),
            settle(0, 1, Ending::Unsent),
            claim(1),
        ]
        .map(on),
    );
    assert_eq!(
        store.change(settle(0, 1, Ending::Unsent)),
        Outcome::Changed(0)
    );
    assert_eq!(
        (store.all()[0].stage, store.all()[0].tries),
        (Stage::Open, 1)
    );

    store.time += TIMEOUT + 9_999;
    store.change(tend());
    assert_eq!(store.stages(), [Stage::Open]);
    store.time += 1;
    store.entry([tend(), claim(1)].map(on));
    assert_eq!(
        store.change(settle(0, 2, Ending::Failed(400, None))),
        Outcome::Changed(0)
    );
    assert_eq!(store.all()[0].tries, 2);
}

#[test]
fn a_retry_keeps_its_place_and_neither_a_delay_nor_a_gap_blocks_the_queue() {
    use Stage::{Cancelled, Delayed, Fresh, Open};
    let mut store = Fixture::new();
    store.entry([0, 9000, 0, 0, 0].map(|delay| on(accept(delay, None))));
    store.entry(
        [
            claim(1),
            Change::Cancel(2),
            settle(0, 1, Ending::Retry(500, None)),
            claim(2),
        ]
        .map(on),
    );
    assert_eq!(store.stages(), [Open, Delayed, Cancelled, Open, Fresh]);
    assert_ne!(store.all()[0].place, store.all()[3].place);
}

#[test]
fn delayed_calls_do_not_hide_the_oldest_call() {
    let mut store = Fixture::new();
    let delayed = || std::iter::repeat_n(on(accept(500, None)), 20);
    let since = |store: &Fixture| wanted_since(&store.view(), "q").unwrap();
    store.entry(
        [
            accept(0, None),
            claim(1),
            settle(0, 1, Ending::Deferred(202)),
        ]
        .map(on),
    );
    store.time = 1100;
    store.change(accept(0, None));
    store.entry(delayed());
    store.time = 1200;
    store.change(accept(0, None));
    assert_eq!(since(&store), Some(1000));
    store.entry([0, 1].map(|number| on(Change::Cancel(number))));
    assert_eq!(since(&store), Some(1200));
}

#[test]
fn a_watcher_that_falls_behind_learns_of_every_queue() {
    let mut store = Fixture::new();
    for queue in 0..20 {
        store.entry([Command::On(queue.to_string().into(), Change::Pause(true))]);
    }
    let view = store.view();
    let changed = |seen| ledger(&view).unwrap().changed_since(&view, seen).unwrap();
    assert_eq!(changed(18), ["18".into(), "19".into()]);
    assert_eq!((changed(4).len(), changed(3).len()), (16, 20));
}

#[test]
fn a_run_is_claimed_in_its_turn_outlasts_time_and_is_kept_without_its_request() {
    use Stage::{Cancelled, Fresh, Open};
    let mut store = Fixture::new();
    let run = |limit: Option<u32>| {
        let (queue, order) =
            crate::calls::Runs::order(&"etl".parse().unwrap(), &Default::default());
        let accept = Change::Accept {
            secret: Secret(1, 2),
            order: Box::new(order),
            idempotency: None,
            offer: limit.map(crate::calls::runs::offer),
        };
        Command::On(queue, accept)
    };
    let on = |change| Command::On("job/etl".into(), change);
    let stages = |store: &Fixture| -> Vec<_> {
        let (runs, _) = listed(&store.view(), "job/etl", None, 0, 9).unwrap();
        runs.iter().map(|it| it.stage).collect()
    };
    store.entry([run(Some(9)), run(None), run(Some(9)), run(None)]);
    assert_eq!(stages(&store), [Open, Fresh, Fresh, Fresh]);
    let up_to = |last| Change::ClaimUpTo { limit: 9, last };
    store.entry([Change::Cancel(1), up_to(1), up_to(2)].map(on));
    assert_eq!(stages(&store), [Open, Cancelled, Open, Fresh]);

    store.entry([on(settle(0, 1, Ending::Noted(payload("note"))))]);
    store.time += Retention::default().runs;
    let silent = (0..9).collect();
    let expire = || Command::Expire(Retention::default());
    store.entry([on(Change::Tend { silent }), expire()]);
    assert_eq!(stages(&store), [Open, Open, Fresh]);
    let noted = record(&store.view(), "job/etl", 0).unwrap().unwrap();
    assert_eq!(noted.result, Some(payload("note")));

    let ends = [
        settle(0, 1, Ending::Failed(0, None)),
        settle(2, 2, Ending::Succeeded(0, None)),
        Change::Cancel(3),
    ];
    store.entry(ends.map(on));
    assert!(input(&store.view(), "job/etl", 0).unwrap().is_none());
    for (wait, kept) in [(Retention::default().runs - 1, 3), (1, 0)] {
        store.time += wait;
        store.entry([expire()]);
        assert_eq!(stages(&store).len(), kept);
    }
    let account = store.view().progress().unwrap().account;
    assert_eq!(account.used(Kind::Queues), 0);
}

#[test]
fn commands_and_records_keep_their_bytes() {
    let blob = crate::Blob {
        hash: crate::Hash([9; 32]),
        size: 5,
    };
    let (head, body) = ("".into(), Content::Blob(crate::Claim { ticket: 4, blob }));
    let changes = [
        accept(0, Some(1)),
        claim(9),
        settle(0, 1, Ending::Succeeded(200, Some(payload("out")))),
        settle(1, 2, Ending::Failed(400, Some(Payload { head, body }))),
        settle(2, 3, Ending::Retry(500, None)),
        settle(3, 4, Ending::Deferred(202)),
        settle(9, 9, Ending::Unsent),
        tend(),
        Change::Cancel(9),
        Change::Revive(vec![9]),
        Change::Purge(vec![9], State::Queued),
        Change::Pause(false),
        settle(9, 9, Ending::Noted(payload("note"))),
        Change::ClaimUpTo { limit: 0, last: 9 },
    ];
    let mut commands = changes.map(on).to_vec();
    commands.push(Command::Expire(Retention::default()));
    let mut store = Fixture::new();
    store.entry([(); 4].map(|()| on(accept(0, None))));
    let mut outcomes = store.entry(commands.clone());
    outcomes.truncate(2);
    store.entry([on(accept(7, None)), on(claim(1))]);

    let mutations = commands.into_iter().map(|it| Mutation::Calls(Box::new(it)));
    let mut lines: Vec<_> = mutations
        .map(|it| hex(&rmp_serde::to_vec(&it).unwrap()))
        .collect();
    lines.push(hex(&rmp_serde::to_vec(&outcomes).unwrap()));
    lines.extend(store.rows());
    let text = lines.join("\n") + "\n";
    assert!(text == include_str!("golden.txt"), "\n{text}");
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn whatever_happens_the_books_balance_and_an_emptied_queue_leaves_nothing(
        entries in prop::collection::vec(prop::collection::vec((0..16_u8, 0..60_u8), 1..5), 1..40),
    ) {
        let mut store = Fixture::new();
        store.quota = 8000;
        for entry in entries {
            let calls = store.all();
            let mut commands = Vec::new();
            for (kind, pick) in entry {
                let call = calls.get(usize::from(pick) % calls.len().max(1));
                let (number, ticket) = call.map_or((0, 0), |it| (it.id.number, it.ticket));
                let end = |ending| settle(number, ticket, ending);
                store.time += u64::from(pick) * 10;
                commands.push(on(match kind {
                    0..3 => accept(0, None),
                    3 => accept(u64::from(pick) * 50, Some(pick % 4)),
                    4..7 => claim(3),
                    7 => end(Ending::Succeeded(200, Some(payload("out")))),
                    8 => end(Ending::Failed(400, None)),
                    9 => end(Ending::Retry(500, None)),
                    10 if pick % 2 == 0 => end(Ending::Deferred(202)),
                    10 => end(Ending::Unsent),
                    11 => Change::Cancel(number),
                    12 => Change::Revive(calls.iter().map(|it| it.id.number).collect()),
                    13 => Change::Purge(vec![number], call.map_or(State::Queued, Status::state)),
                    _ => tend(),
                }));
            }
            store.entry(commands);
            store.check();
            if store.sent.is_multiple_of(7) {
                store.state.flush().unwrap();
            }
        }
        store.entry(store.all().iter().map(|it| on(Change::Cancel(it.id.number))));
        store.time += Retention::default().dead_letters;
        store.entry([Command::Expire(Retention::default()), on(tend())]);
        store.check();
        prop_assert_eq!(store.view().progress().unwrap().account.used(Kind::Queues), 0);
        // The head, the ledger, and the empty list of claims.
        prop_assert_eq!(store.rows().len(), 3);
    }
}
