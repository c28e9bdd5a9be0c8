use std::collections::BTreeMap;
use std::fs;

use proptest::prelude::*;
use slimgate_fuzz::seeded;
use tempfile::TempDir;

use super::*;
use crate::command::{Batch, Mutation, Outcome};
use crate::counter::Amount;
use crate::testing::{batch, entry, hex, key, only_if, raw_entry, set};
use crate::{CounterError, Revisions, Space, Ttl, Versioned};

impl State {
    /// Leaves the state as a flush that failed would.
    pub(crate) fn break_file(&self) {
        let broken = self.change(|view| {
            view.frozen.bytes += 1;
            Ok(())
        });
        broken.unwrap();
    }
}

struct Fixture {
    state: State,
    folder: TempDir,
    sent: u64,
}

impl Fixture {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        Self {
            state: State::open(&folder.path().join("state"), 0).unwrap(),
            folder,
            sent: 0,
        }
    }

    fn batch(&self, batch: &Batch) -> Verdict {
        self.state.apply(&entry(1, 1000, batch)).unwrap().0
    }

    fn at(&mut self, time: u64, mutation: Mutation) -> Outcome {
        self.sent += 1;
        let entry = entry(self.sent, time, &batch(self.sent, vec![mutation]));
        match self.state.apply(&entry).unwrap().0 {
            Verdict::Applied(mut outcomes) => outcomes.remove(0),
            verdict => panic!("{verdict:?}"),
        }
    }

    fn view(&self) -> Arc<View> {
        self.state.view()
    }

    /// Plays one half of a flush or neither, so that a key may be in any of the layers.
    fn move_layers(&self, stage: u8) {
        let moved = self.state.change(|view| {
            if stage < 2 {
                let commit = self.state.disk.begin(false)?;
                std::mem::take(&mut view.frozen).write_to(&commit)?;
                commit.finish()?;
                view.stored = Arc::new(self.state.disk.stored()?);
            }
            if stage == 1 {
                view.frozen = std::mem::take(&mut view.recent);
            }
            Ok(())
        });
        moved.unwrap();
    }

    fn held(&self, name: &str) -> Option<(Vec<u8>, Option<u64>)> {
        let found = value(&self.view(), &key(name)).unwrap();
        found.map(|value| (value.bytes.into(), value.expiry))
    }

    fn snapshot(&self) -> Rows {
        self.state.flush().unwrap();
        self.state.written().snapshot().unwrap().snapshot
    }

    fn rows(&self) -> Vec<String> {
        let rows = self.snapshot().map(Result::unwrap);
        rows.map(|row| format!("{:?} {} {}", row.table, hex(&row.key), hex(&row.record)))
            .collect()
    }
}

#[test]
fn the_gateways_own_values_are_bounded_and_are_not_data() {
    let own = |space, name: &str| crate::key::Key { space, ..key(name) };
    let put = |space, name: &str, bytes: usize| Mutation::Set {
        key: own(space, name),
        value: vec![7; bytes].into(),
        ttl: Ttl::new(5),
    };
    let golden = [
        (Space::Notes, "81a35365749392a54e6f746573a161c4010705"),
        (
            Space::Sessions,
            "81a35365749392a853657373696f6e73a161c4010705",
        ),
    ];
    let mut fixture = Fixture::new();
    for (space, bytes) in golden {
        assert_eq!(hex(&rmp_serde::to_vec(&put(space, "a", 1)).unwrap()), bytes);
        let outcome = fixture.at(1, put(space, "a", 70_000));
        assert!(matches!(outcome, Outcome::Stored(_)));
    }
    let progress = fixture.view().progress().unwrap();
    assert!(progress.may_restore() && progress.values == 0 && progress.value_bytes == 0);
    assert!(!fixture.snapshot().any(|row| row.unwrap().is_data()));

    let full = Outcome::Full(crate::Full::Own(64 << 20));
    assert_eq!(
        hex(&rmp_serde::to_vec(&full).unwrap()),
        "81a446756c6c81a34f776ece04000000"
    );
    let nearly_full = fixture.state.change(|view| {
        let row = [OWN_BYTES, &[Space::Sessions as u8]].concat();
        view.put(record::Table::Meta, &row, &((64_u64 << 20) - 10));
        Ok(())
    });
    nearly_full.unwrap();
    assert_eq!(fixture.at(2, put(Space::Sessions, "b", 1)), full);
    let key = own(Space::Sessions, "a");
    fixture.at(2, Mutation::Delete { key });
    assert_ne!(fixture.at(2, put(Space::Sessions, "b", 1)), full);
}

fn add(name: &str, by: i64, ttl: u64) -> Mutation {
    Mutation::Add {
        key: key(name),
        amount: Amount::Integer(by),
        ttl: Ttl::new(ttl),
    }
}

fn sweep(limit: u32) -> Mutation {
    let space = Space::Sets;
    Mutation::Sweep { space, limit }
}

/// The outcome of a counter that only counts up from 0, at the time of `Fixture::batch`.
fn counted(count: u64) -> Outcome {
    let (value, revision) = (count.to_string(), 999_999 + count);
    Outcome::Counted(Versioned { value, revision })
}

#[test]
fn a_revision_is_never_given_twice() {
    let mut store = Fixture::new();
    let delete = Mutation::Delete { key: key("a") };
    let again = vec![set("a", "", 0), delete, set("a", "", 0)];
    let outcomes = vec![
        Outcome::Stored(1_000_000),
        Outcome::Done,
        Outcome::Stored(1_000_001),
    ];
    assert_eq!(store.batch(&batch(1, again)), Verdict::Applied(outcomes));
    store.sent = 1;
    assert_eq!(store.at(5, set("a", "", 0)), Outcome::Stored(1_000_002));
    assert_eq!(store.at(2000, set("a", "", 0)), Outcome::Stored(2_000_000));
}

#[test]
fn a_condition_sees_earlier_writes_of_its_batch() {
    let store = Fixture::new();
    let create = only_if("n", None, Some(Revisions::Any), add("n", 1, 0));
    let swap = only_if(
        "n",
        Some(Revisions::OneOf(vec![1_000_000])),
        None,
        add("n", 1, 0),
    );
    let racing = batch(1, vec![create.clone(), create, swap.clone(), swap]);
    let unmet = || Outcome::ConditionUnmet;
    let outcomes = vec![counted(1), unmet(), counted(2), unmet()];
    assert_eq!(store.batch(&racing), Verdict::Applied(outcomes.clone()));
    assert_eq!(store.batch(&racing), Verdict::Replayed(outcomes));
}

#[test]
fn to_a_condition_an_expired_value_is_absent() {
    let mut store = Fixture::new();
    store.at(1, set("a", "first", 10));
    let take = || only_if("a", None, Some(Revisions::Any), set("a", "second", 0));
    assert_eq!(store.at(10, take()), Outcome::ConditionUnmet);
    for required in [Revisions::Any, Revisions::OneOf(vec![1000])] {
        let renew = only_if("a", Some(required), None, set("a", "", 10));
        assert_eq!(store.at(11, renew), Outcome::ConditionUnmet);
    }
    assert_eq!(store.held("a"), Some((b"first".into(), Some(11))));
    assert_eq!(store.at(11, take()), Outcome::Stored(11_000));
}

#[test]
fn a_replay_gets_the_stored_answer_and_changes_nothing() {
    let store = Fixture::new();
    let twice = batch(1, vec![add("n", 1, 0), add("n", 1, 0)]);
    let outcomes = vec![counted(1), counted(2)];
    assert_eq!(store.batch(&twice), Verdict::Applied(outcomes.clone()));
    assert_eq!(store.batch(&twice), Verdict::Replayed(outcomes));
    assert_eq!(store.held("n"), Some((b"2".into(), None)));
}

#[test]
fn only_a_producers_next_batch_is_applied() {
    let store = Fixture::new();
    let applied = |count| Verdict::Applied(vec![counted(count)]);
    for (producer, generation, sequence, request, verdict) in [
        (1, 1, 2, 1, Verdict::Gap),
        (1, 1, 1, 2, applied(1)),
        (1, 1, 3, 3, Verdict::Gap),
        (1, 1, 2, 4, applied(2)),
        (1, 1, 2, 5, Verdict::Stale),
        (1, 1, 1, 2, Verdict::Stale),
        (2, 1, 1, 2, applied(3)),
        (1, 2, 3, 6, Verdict::Gap),
        (1, 2, 1, 7, applied(4)),
        (1, 1, 3, 8, Verdict::Stale),
    ] {
        let batch = Batch {
            producer,
            generation,
            sequence,
            request,
            mutations: vec![add("n", 1, 0)],
            seen: 0,
        };
        assert_eq!(store.batch(&batch), verdict, "{batch:?}");
    }
}

#[test]
fn the_file_never_gets_ahead_of_a_log_that_cannot_be_written() {
    let mut store = Fixture::new();
    let full = || Err(io::ErrorKind::StorageFull.into());
    store.state.before_each_sync(full);
    store.at(1000, set("a", "v", 0));
    assert!(store.state.flush().is_err());
    drop(store.state);
    let state = State::open(&store.folder.path().join("state"), 0).unwrap();
    assert_eq!(state.view().progress().unwrap().applied, None);
}

#[test]
fn time_does_not_go_back() {
    let mut store = Fixture::new();
    store.at(5000, sweep(1));
    store.at(1000, set("a", "", 10));
    assert_eq!(store.held("a").unwrap().1, Some(5010));
}

#[test]
fn a_sweep_takes_only_what_is_still_expired_up_to_its_limit() {
    let mut store = Fixture::new();
    for (name, ttl) in [("a", 1), ("b", 2), ("c", 10), ("d", 11), ("e", 0)] {
        store.at(1000, set(name, "", ttl));
    }
    store.at(1005, set("a", "again", 0));
    let held = |store: &Fixture| ["a", "b", "c", "d", "e"].map(|it| store.held(it).is_some());
    store.at(1010, sweep(1));
    assert_eq!(held(&store), [true, false, true, true, true]);
    store.at(1010, sweep(9));
    assert_eq!(held(&store), [true, false, false, true, true]);
}

#[test]
fn the_first_admin_token_stays() {
    let mut store = Fixture::new();
    for candidate in ["first", "second"].map(String::from) {
        store.at(1, Mutation::MintAdminToken { candidate });
    }
    assert_eq!(store.view().admin_token().unwrap().unwrap(), "first");
}

#[test]
fn an_unknown_command_is_not_passed_over() {
    let store = Fixture::new();
    let unknown = raw_entry(1, 1, &b"SLDC/1\x02\0\0\0\0"[..]);
    assert!(store.state.apply(&unknown).is_err());
    assert_eq!(store.view().progress().unwrap().applied, None);
}

#[test]
fn a_value_damaged_on_disk_is_never_served() {
    for size in [100, 200_000] {
        let mut store = Fixture::new();
        store.at(1, set("a", vec![b'v'; size], 0));
        store.state.sync().unwrap();
        let path = store.folder.path().join("state");
        let mut bytes = fs::read(&path).unwrap();
        let at = bytes.windows(64).position(|it| it == [b'v'; 64]).unwrap();
        bytes[at] = b'w';
        fs::write(&path, bytes).unwrap();
        // A view keeps each table's first page in memory, and a sync makes a new view.
        let read = || value(&store.view(), &key("a"));
        let error = store.state.sync().and_then(|()| read()).unwrap_err();
        assert!(error.to_string().contains("damaged"), "{error}");
    }
}

#[test]
fn an_installed_snapshot_replaces_everything_or_nothing() {
    let (mut source, mut target) = (Fixture::new(), Fixture::new());
    source.at(1, set("large", vec![7; 200_000], 50));
    source.state.mark_snapshot().unwrap();
    target.at(1, set("old", "gone", 9));
    let before = target.rows();
    let broken = [Err(io::Error::other("the sender left"))];
    let rows = source.snapshot().chain(broken);
    assert!(target.state.install(Box::new(rows)).is_err());
    assert_eq!(target.rows(), before);
    let rows = source.snapshot();
    target.state.install(rows).unwrap();
    let reached = source.state.view().progress().unwrap().applied;
    assert_eq!(target.state.view().installed().unwrap(), reached);
    let unmark = |view: &mut View| {
        view.remove(Table::Meta, INSTALLED);
        Ok(())
    };
    target.state.change(unmark).unwrap();
    assert!(target.rows() == source.rows());
}

#[test]
fn records_keep_their_bytes() {
    let store = Fixture::new();
    let members = openraft::Membership::new_with_defaults(vec![[9].into()], []);
    let mut membership = raw_entry(0, 0, "");
    membership.payload = crate::raft::Payload::Membership(members);
    store.state.apply(&membership).unwrap();
    let candidate = "t".into();
    store.batch(&batch(
        1,
        vec![
            Mutation::MintAdminToken { candidate },
            set("a", vec![0xee; 65_001], 24),
            add("a", 1, 0),
            add("n", 1, 0),
            only_if("n", None, Some(Revisions::Any), add("n", 1, 0)),
        ],
    ));
    store.state.mark_snapshot().unwrap();
    let rows = store.rows().join("\n") + "\n";
    let golden = concat!(
        "Meta 61646d696e2d746f6b656e 16871d67a174\n",
        "Meta 6d656d62657273686970 f57a9a8d92929201090092919109810991a96c6f63616c686f7374\n",
        "Meta 70726f64756365722f0000000000000009 b0d76f0f9402016595a4446f6e6581a653746f72",
        "6564ce000f424081a752656675736564aa4e6f74496e746567657281a7436f756e74656492a131ce",
        "000f4241ae436f6e646974696f6e556e6d6574\n",
        "Meta 70726f6772657373 b1077165979292010901cd03e8cdfe7dce000f424102cdfdea",
        "9393ce00010154000093cfffffffffffffffffcfffffffffffffffffc200\n",
        "Meta 736e617073686f74 7c51b48d979292010901cd03e8cdfe7dce000f424102cdfdea",
        "9393ce00010154000093cfffffffffffffffffcfffffffffffffffffc200\n",
        "Values 0161 396109ad94cd0400ce000f424001c401ee\n",
        "Values 016e 7dddd12c94c0ce000f424100c40131\n",
        "Pieces 0161000000 d9c1c6bac5fde8..\n",
        "Expiries 0100000000000000006e ca13eab5c0\n",
        "Expiries 01000000000000040061 c2e9612dc0\n",
        "Expiring 0161000000000000000400 ed47a994c0\n",
    );
    assert_eq!(rows.replace(&"ee".repeat(65_000), ".."), golden);
    let errors = [
        CounterError::IntegerOverflow,
        CounterError::NotDecimal,
        CounterError::DecimalOverflow,
    ];
    assert_eq!(
        rmp_serde::to_vec(&errors).unwrap(),
        b"\x93\xafIntegerOverflow\xaaNotDecimal\xafDecimalOverflow"
    );
}

fn any_mutation() -> impl Strategy<Value = Mutation> {
    let name = || prop::sample::select(&["a", "a.", "ab", "B", "b"][..]);
    let ttl = || prop_oneof![Just(0), 1..6_u64];
    let size = prop::sample::select(&[0, 1, 3, 64_999, 65_000, 130_001][..]);
    prop_oneof![
        3 => (name(), size, b'0'..b'2', ttl())
            .prop_map(|(name, size, byte, ttl)| set(name, vec![byte; size], ttl)),
        2 => (name(), -3..3_i64, ttl()).prop_map(|(name, by, ttl)| add(name, by, ttl)),
        1 => name().prop_map(|name| Mutation::Delete { key: key(name) }),
        1 => (1..3_u32).prop_map(sweep),
    ]
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn the_state_behaves_like_a_map(steps in prop::collection::vec((0..3_u64, 0..6_u8, any_mutation()), 25)) {
        let mut store = Fixture::new();
        let mut model = BTreeMap::<crate::Id, (Vec<u8>, Option<u64>)>::new();
        let mut now = 1;
        for (passed, stage, mutation) in steps {
            store.move_layers(stage);
            now += passed;
            model.retain(|_, (_, expiry)| expiry.is_none_or(|expiry| expiry > now));
            let expiry = |ttl: Option<Ttl>| ttl.map(|ttl| now + ttl.get());
            let outcome = store.at(now, mutation.clone());
            match mutation {
                Mutation::Set { key, value, ttl } => drop(model.insert(key.id, (value.into(), expiry(ttl)))),
                Mutation::Delete { key } => drop(model.remove(&key.id)),
                Mutation::Add { key, amount, ttl } => {
                    let (old, kept) = model.get(&key.id).cloned().unwrap_or((b"0".into(), None));
                    let sum = amount.add_to(&old);
                    let revision = store.view().progress().unwrap().revision;
                    let counted = |value| Outcome::Counted(Versioned { value, revision });
                    prop_assert_eq!(outcome, sum.clone().map_or_else(Outcome::Refused, counted));
                    model.extend(sum.map(|sum| (key.id, (sum.into(), expiry(ttl).or(kept)))));
                }
                _ => {}
            }
            let mut expected = Vec::new();
            for (id, held) in &model {
                prop_assert!(store.held(id.as_str()).as_ref() == Some(held));
                expected.push(Listed { id: id.clone(), expiry: held.1 });
            }
            for (prefix, after) in [("", ""), ("a", ""), ("a", "a"), ("", "a."), ("a", "b")] {
                let mut lines = listed_by_id(&store.view(), Space::Sets, prefix, after, 9).unwrap();
                let two = listed_by_id(&store.view(), Space::Sets, prefix, after, 2).unwrap();
                prop_assert!(two.iter().eq(lines.iter().take(2)));
                lines.retain(|line| line.is_live(now));
                let selected = |id: &str| id.starts_with(prefix) && id > after;
                prop_assert!(lines.iter().eq(expected.iter().filter(|line| selected(line.id.as_str()))));
            }
            expected.sort_by_key(|line| line.expiry);
            let mut lines = Vec::new();
            for _ in 0..4 {
                lines.extend(listed(&store.view(), Space::Sets, now, lines.last(), 2).unwrap());
            }
            prop_assert_eq!(lines, expected);
        }
        // Nothing is left behind: no piece, no expiry and no count.
        for name in model.keys() {
            store.at(now, Mutation::Delete { key: key(name.as_str()) });
        }
        store.at(now + 9, sweep(9));
        store.move_layers(0);
        let progress = store.view().progress().unwrap();
        prop_assert_eq!((progress.values, progress.value_bytes), (0, 0));
        prop_assert!(store.rows().iter().all(|row| row.starts_with("Meta")));
    }
}
