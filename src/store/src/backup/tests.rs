mod properties;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use tempfile::TempDir;

use super::archive::{Part, Writer};
use super::take::Source;
use super::*;
use crate::command::{Mutation, Outcome, Verdict};
use crate::files::Content;
use crate::key::Key;
use crate::message::encode;
use crate::state::State;
use crate::state::blobs::Change;
use crate::state::restore::Step;
use crate::testing::{batch, entry, hex, set};
use crate::{Blob, Claim, Error, File, Full, Hash, Id, Label, Space, envelope};

/// It has no blobs, and shows by its count whether the backup still holds it.
impl Source for Arc<()> {
    fn read(&self, _: Blob) -> impl futures_util::Stream<Item = Result<Bytes, Error>> + Send {
        stream::empty()
    }
}

fn state_after(folder: &Path, mutations: Vec<Mutation>) -> (State, Vec<Outcome>) {
    let state = State::open(&folder.join("state"), 0).unwrap();
    match state
        .apply(&entry(1, 1000, &batch(1, mutations)))
        .unwrap()
        .0
    {
        Verdict::Applied(outcomes) => (state, outcomes),
        verdict => panic!("{verdict:?}"),
    }
}

async fn check(bytes: &[u8]) -> Result<u64, ArchiveError> {
    Archive::open(bytes).await?.check().await
}

#[tokio::test]
async fn an_archive_has_no_token_and_any_cut_or_changed_bit_is_refused() {
    let (folder, candidate) = (TempDir::new().unwrap(), "secret".into());
    let mutations = vec![set("a", "value", 5), Mutation::MintAdminToken { candidate }];
    let (state, _) = state_after(folder.path(), mutations);
    let parts = Backup::start(7, state.view(), Arc::new(())).into_stream();
    let whole = parts.try_collect::<Vec<_>>().await.unwrap().concat();
    let has = |part: &[u8]| whole.windows(part.len()).any(|it| it == part);
    assert!(has(b"value") && !has(b"secret"));
    assert_eq!(check(&whole).await.unwrap(), 0);
    for at in 0..whole.len() {
        assert!(matches!(
            check(&whole[..at]).await,
            Err(ArchiveError::Cut(_))
        ));
        for bit in 0..8 {
            let mut altered = whole.clone();
            altered[at] ^= 1 << bit;
            assert!(check(&altered).await.is_err(), "{at} {bit}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_stalls_holds_nothing_for_long() {
    let folder = TempDir::new().unwrap();
    let values = ["a", "b"].map(|name| set(name, vec![0; 1 << 20], 0));
    let ((state, _), held) = (state_after(folder.path(), values.into()), Arc::new(()));
    let parts = Backup::start(7, state.view(), Arc::clone(&held)).into_stream();
    tokio::time::sleep(Duration::from_secs(20)).await;
    assert_eq!(Arc::strong_count(&held), 2);
    tokio::time::sleep(Duration::from_secs(20)).await;
    assert_eq!(Arc::strong_count(&held), 1);
    assert!(parts.collect::<Vec<_>>().await.pop().unwrap().is_err());
}

#[tokio::test(start_paused = true)]
async fn a_backup_gets_ten_minutes_and_a_second_for_each_mebibyte() {
    struct Stuck;
    impl Source for Stuck {
        fn read(&self, _: Blob) -> impl futures_util::Stream<Item = Result<Bytes, Error>> + Send {
            stream::pending()
        }
    }
    let (ticket, size, hash) = (1, 100 << 20, Hash([1; 32]));
    let (blob, hash) = (Blob { hash, size }, Some(hash));
    let (media_type, name) = Default::default();
    let (label, content) = (Label { media_type, name }, Content::Blob(blob));
    let (space, id) = (Space::Files, Id::generate());
    let mutations = vec![
        Mutation::Blobs(Change::Pin { ticket, size, hash }),
        Mutation::PutFile {
            key: Key { space, id },
            file: encode(&File { label, content }),
            claim: Some(Claim { ticket, blob }),
            ttl: None,
        },
    ];
    let folder = TempDir::new().unwrap();
    let (state, _) = state_after(folder.path(), mutations);
    let began = tokio::time::Instant::now();
    let parts = Backup::start(7, state.view(), Stuck).into_stream();
    let error = parts.try_collect::<Vec<_>>().await.unwrap_err();
    assert!(error.to_string().contains("1 MiB a second"), "{error}");
    assert_eq!(began.elapsed().as_secs(), 700);
}

#[test]
fn a_restore_shuts_out_writes_and_gives_way_to_a_later_one() {
    let step = |ticket, step| Mutation::Restore { ticket, step };
    let finish = || Step::Finish(Box::default());
    let (mutations, expected): (Vec<_>, Vec<_>) = [
        (step(1, Step::Begin), Outcome::Done),
        (set("a", "", 0), Outcome::Restoring),
        (step(1, finish()), Outcome::ConditionUnmet),
        (step(2, Step::Begin), Outcome::Done),
        (step(1, Step::Blobs), Outcome::ConditionUnmet),
        (step(2, Step::Blobs), Outcome::Done),
        (step(2, finish()), Outcome::Done),
        (set("a", "", 0), Outcome::Stored(1_000_000)),
        (step(2, finish()), Outcome::Done),
        (step(3, Step::Begin), Outcome::ConditionUnmet),
    ]
    .into_iter()
    .unzip();
    let folder = TempDir::new().unwrap();
    assert_eq!(state_after(folder.path(), mutations).1, expected);
}

#[test]
fn archives_and_the_steps_of_a_restore_keep_their_bytes() {
    let folder = TempDir::new().unwrap();
    let steps = [
        Step::Begin,
        Step::Rows(Bytes::new()),
        Step::Blobs,
        Step::Finish(Box::default()),
    ];
    let steps = steps.map(|step| Mutation::Restore { ticket: 5, step });
    let sealed = envelope::seal(&batch(1, steps.to_vec()));
    let summary = Summary {
        cluster: 7,
        build: "1".into(),
        approximate_bytes: 9,
        progress: state_after(folder.path(), steps.into())
            .0
            .view()
            .progress()
            .unwrap(),
    };
    let (hash, mut writer) = (Hash([1; 32]), Writer::default());
    let parts = [
        Part::Summary(summary.into()),
        Part::Rows("r".into()),
        Part::Blob(Blob { hash, size: 2 }),
        Part::Bytes("b".into()),
        Part::Lost,
        Part::End,
    ];
    let archive = parts.map(|part| writer.write(&part)).concat();
    let outcomes = [
        Outcome::Restoring,
        Outcome::Full(Full::Quota(3)),
        Outcome::Full(Full::Disk),
    ];
    let outcomes = rmp_serde::to_vec(&outcomes).unwrap();
    let golden = concat!(
        "534c44432f31010000006f95090201659481a7526573746f72659205a5426567696e81a7526573746f726592",
        "0581a4526f7773c40081a7526573746f72659205a5426c6f627381a7526573746f7265920581a646696e6973",
        "6897c00000000000939300000093cfffffffffffffffffcfffffffffffffffffc200 736c696d67617465206",
        "261636b757020310a0000003c81a753756d6d6172799407a13109989292010901cd03e87a000000939300000",
        "093cfffffffffffffffffcfffffffffffffffffc2009205a4446f6e651fed374bfb93ded5db79ca56cbc6425",
        "00000000981a4526f7773c40172b90407397e11fcd5e92865f5c917f6590000002a81a4426c6f6292c420010",
        "1010101010101010101010101010101010101010101010101010101010101025520261527bfbaef87d275891",
        "3022ea50000000a81a54279746573c40162628797e82669cf0289ba3fdd263ee1a900000005a44c6f7374cd4",
        "7117cc522811cfad2430fac3c298e00000004a3456e642fafc832cc085f6e430fd8fa862d78c6 93a9526573",
        "746f72696e6781a446756c6c81a551756f74610381a446756c6ca44469736b"
    );
    assert_eq!(
        [&sealed[..], &archive, &outcomes].map(hex).join(" "),
        golden
    );
}
