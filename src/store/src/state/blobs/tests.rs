use std::collections::BTreeMap;
use std::sync::Arc;

use proptest::prelude::*;
use slimgate_fuzz::seeded;
use tempfile::TempDir;

use super::*;
use crate::command::{Mutation, Verdict};
use crate::files::Content;
use crate::key::Key;
use crate::message::encode;
use crate::raft::Payload;
use crate::state::State;
use crate::testing::{batch, entry, hex, id, raw_entry};
use crate::{File, Label, Space, Ttl};

struct Fixture {
    state: State,
    _folder: TempDir,
    sent: u64,
    time: u64,
}

impl Fixture {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        Self {
            state: State::open(&folder.path().join("state"), 0).unwrap(),
            _folder: folder,
            sent: 0,
            time: 1000,
        }
    }

    fn apply(&mut self, mutation: Mutation) -> Outcome {
        self.sent += 1;
        let entry = entry(self.sent, self.time, &batch(self.sent, vec![mutation]));
        match self.state.apply(&entry).unwrap().0 {
            Verdict::Applied(mut outcomes) => outcomes.remove(0),
            verdict => panic!("{verdict:?}"),
        }
    }

    fn change(&mut self, change: Change) {
        assert_eq!(self.apply(Mutation::Blobs(change)), Outcome::Done);
    }

    fn set_voters(&self, voters: &[NodeId]) {
        let voters = vec![voters.iter().copied().collect()];
        let mut entry = raw_entry(self.sent, 0, "");
        entry.payload = Payload::Membership(openraft::Membership::new_with_defaults(voters, []));
        self.state.apply(&entry).unwrap();
    }

    fn view(&self) -> Arc<View> {
        self.state.view()
    }

    fn held(&self) -> BTreeSet<Hash> {
        all_held(&self.view(), None, 99)
            .unwrap()
            .into_iter()
            .collect()
    }
}

fn blob(number: u8) -> Blob {
    let (hash, size) = (Hash([number; 32]), 100_000 * u64::from(number));
    Blob { hash, size }
}

fn pin_of(ticket: u64, blob: Blob) -> Change {
    let (size, hash) = (blob.size, Some(blob.hash));
    Change::Pin { ticket, size, hash }
}

fn key(name: u8) -> Key {
    let (space, id) = (Space::Files, id(&name.to_string()));
    Key { space, id }
}

fn put(name: u8, claim: Option<Claim>, ttl: u64) -> Mutation {
    let (media_type, file_name) = ("a/b".into(), "n".into());
    let file = File {
        label: Label {
            media_type,
            name: file_name,
        },
        content: claim.map_or(Content::Inline("x".into()), |it| Content::Blob(it.blob)),
    };
    Mutation::PutFile {
        key: key(name),
        file: encode(&file),
        claim,
        ttl: Ttl::new(ttl),
    }
}

#[test]
fn a_pin_lasts_while_it_is_renewed_and_cannot_be_claimed_once_it_has_lapsed() {
    let mut store = Fixture::new();
    let (ticket, blob) = (7, blob(1));
    store.change(pin_of(ticket, blob));
    for _ in 0..3 {
        store.time += LEASE_MILLISECONDS;
        store.change(Change::Lapse);
        assert_eq!(store.held(), [blob.hash].into());
        store.change(Change::Renew { ticket });
    }
    store.time += LEASE_MILLISECONDS + 1;
    assert!(has_lapsed(&store.view(), store.time).unwrap());
    store.change(Change::Lapse);
    store.change(Change::Renew { ticket });
    let claim = Some(Claim { ticket, blob });
    assert_eq!(store.apply(put(1, claim, 0)), Outcome::Done);
    assert!(store.held().is_empty() && !has_lapsed(&store.view(), u64::MAX).unwrap());
}

#[test]
fn an_announcement_of_voters_ends_with_any_change_or_when_it_is_not_repeated() {
    let mut store = Fixture::new();
    let announce = || Change::NextVoters([9, 2].into());
    let standing = |store: &Fixture| next_voters(&store.view()).unwrap().map(|it| it.changes);
    store.set_voters(&[9]);
    store.change(announce());
    store.change(pin_of(7, blob(1)));
    store.change(announce());
    assert_eq!(standing(&store), Some(0));
    store.set_voters(&[9, 2]);
    store.set_voters(&[9]);
    assert_eq!(standing(&store), None);
    store.change(announce());
    assert_eq!(standing(&store), Some(1));
    store.time += LEASE_MILLISECONDS + 1;
    store.change(Change::Lapse);
    assert_eq!(standing(&store), None);
}

#[test]
fn the_journal_tells_a_reader_who_is_too_far_behind() {
    let mut view = View::clone(&Fixture::new().view());
    let hashes = (0..=JOURNAL_SLOTS).map(|change| blob((change % 251) as u8).hash);
    let hashes: Vec<_> = hashes.collect();
    for hash in &hashes {
        note_change(&mut view, hash).unwrap();
    }
    assert_eq!(changed_since(&view, 0).unwrap(), None);
    assert!(changed_since(&view, 1).unwrap().unwrap() == hashes[1..]);
}

#[test]
fn mutations_and_records_keep_their_bytes() {
    let mut store = Fixture::new();
    store.set_voters(&[9]);
    let (ticket, blob) = (7, blob(1));
    let changes = [
        pin_of(ticket, blob),
        pin_of(8, blob),
        Change::Renew { ticket },
        Change::Unpin { ticket: 6 },
        Change::Lapse,
        Change::NextVoters([2].into()),
    ];
    let puts = [put(1, Some(Claim { ticket, blob }), 5), put(2, None, 0)];
    let mut lines = Vec::new();
    for mutation in changes.map(Mutation::Blobs).into_iter().chain(puts) {
        assert!(encode(&mutation).len() <= mutation.size());
        lines.push(hex(&encode(&mutation)));
        store.apply(mutation);
    }
    store.state.flush().unwrap();
    for row in store.state.written().snapshot().unwrap().snapshot {
        let row = row.unwrap();
        if row.table == Table::Blobs {
            lines.push(format!("{} {}", hex(&row.key), hex(&row.record)));
        }
    }
    let lines = lines.join("\n").replace(&blob.hash.to_string(), "<hash>");
    let golden = concat!(
        "81a5426c6f627381a350696e9307ce000186a0c420<hash>\n",
        "81a5426c6f627381a350696e9308ce000186a0c420<hash>\n",
        "81a5426c6f627381a552656e65779107\n",
        "81a5426c6f627381a5556e70696e9106\n",
        "81a5426c6f6273a54c61707365\n",
        "81a5426c6f627381aa4e657874566f746572739102\n",
        "81a750757446696c659492a546696c6573a131c4369292a3612f62a16e81a4426c6f6292c420<hash>",
        "ce000186a0920792c420<hash>ce000186a005\n",
        "81a750757446696c659492a546696c6573a132c4139292a3612f62a16e81a6496e6c696e65c40178c0c0\n",
        "48<hash> 89602de3c0\n",
        "5000000000000052080000000000000008 938d8f9cc0\n",
        "63 780e1a0d01\n",
        "68<hash> ac104b1f95ce000186a001010007\n",
        "6a0000000000000000 88dbc9a3c420<hash>\n",
        "700000000000000008 d351cc0893ce000186a0c420<hash>cd5208\n",
        "76 87a659d8949102910901cd5208",
    );
    assert_eq!(lines, golden);
}

proptest! {
    #![proptest_config(seeded(32))]

    #[test]
    fn a_blob_is_held_while_a_file_or_a_pin_has_it_and_all_space_comes_back(
        steps in prop::collection::vec((0..6_u8, 0..3_u64, 1..4_u8), 1..60),
    ) {
        let mut store = Fixture::new();
        let (mut pins, mut files) = (BTreeMap::new(), BTreeMap::new());
        for (step, ticket, number) in steps {
            let (before, seen) = (store.held(), changes(&store.view()).unwrap());
            match step {
                0 | 1 => {
                    store.change(pin_of(ticket, blob(number)));
                    pins.insert(ticket, blob(number));
                }
                2 => {
                    store.change(Change::Unpin { ticket });
                    pins.remove(&ticket);
                }
                3 => if let Some(blob) = pins.remove(&ticket) {
                    store.apply(put(number, Some(Claim { ticket, blob }), 5));
                    files.insert(number, blob);
                },
                _ => {
                    let delete = Mutation::Delete { key: key(number) };
                    store.apply(if step == 4 { put(number, None, 5) } else { delete });
                    files.remove(&number);
                }
            }
            let (view, now) = (store.view(), store.held());
            prop_assert_eq!(&now, &pins.values().chain(files.values()).map(|it| it.hash).collect());
            let in_files: BTreeSet<_> = files.values().map(|it| it.hash).collect();
            prop_assert!(referenced(&view).map(|it| it.unwrap().hash).eq(in_files));
            let journal = changed_since(&view, seen).unwrap().unwrap();
            prop_assert_eq!(BTreeSet::from_iter(journal), &before ^ &now);
        }
        store.time += LEASE_MILLISECONDS + 1;
        store.change(Change::Lapse);
        store.apply(crate::service::sweep(Space::Files));
        prop_assert!(store.held().is_empty());
        let account = store.view().progress().unwrap().account;
        prop_assert_eq!([Kind::Files, Kind::Sets].map(|kind| account.used(kind)), [0, 0]);
    }
}
