//! Valid bytes or text, with a few edits.

use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::word;

/// Extreme lengths, and MessagePack's marks for the longest map, list, bytes and number.
const EXTREMES: [&[u8]; 8] = [
    b"\0",
    b"\0\0\0\0",
    b"\x7f\xff\xff\xff",
    b"\xff\xff\xff\xff",
    b"\xdf\xff\xff\xff\xff",
    b"\xdd\xff\xff\xff\xff",
    b"\xc6\xff\xff\xff\xff",
    b"\xcf\xff\xff\xff\xff\xff\xff\xff\xff",
];
/// What is hard in any text: wide characters, invisible ones, and numbers that do not fit.
const AWKWARD: &str = "é¦😀¦\u{a0}¦\u{feff}¦\0¦\t¦ ¦-¦0¦4294967296¦18446744073709551616¦1e999";

/// `valid` after one to three edits, with any bytes.
pub fn damaged(valid: impl Strategy<Value: Into<Vec<u8>>>) -> impl Strategy<Value = Vec<u8>> {
    let extreme = select(&EXTREMES[..]).prop_map(<[u8]>::to_vec);
    let byte = any::<u8>().prop_map(|byte| vec![byte]);
    edited(valid.prop_map(Into::into), prop_oneof![extreme, byte])
}

/// `valid` after one to three edits, mostly with the `words` of its grammar.
pub fn mistyped(
    valid: impl Strategy<Value: AsRef<str>>,
    words: &'static str,
) -> impl Strategy<Value = String> {
    let word = prop_oneof![3 => word(words), 1 => word(AWKWARD)];
    let valid = valid.prop_map(|text| text.as_ref().chars().collect::<Vec<_>>());
    edited(valid, word.prop_map(|it| it.chars().collect())).prop_map(String::from_iter)
}

#[derive(Clone, Debug)]
enum Edit<T> {
    Insert(Vec<T>),
    Overwrite(Vec<T>),
    Remove(usize),
    Repeat(usize),
    End,
}

fn edited<T: Clone + std::fmt::Debug>(
    valid: impl Strategy<Value = Vec<T>>,
    new: impl Strategy<Value = Vec<T>>,
) -> impl Strategy<Value = Vec<T>> {
    let edit = (0..9, new, 1..12_usize).prop_map(|(kind, new, length)| match kind {
        0..3 => Edit::Insert(new),
        3..6 => Edit::Overwrite(new),
        6 => Edit::Remove(length),
        7 => Edit::Repeat(length),
        _ => Edit::End,
    });
    let edits = prop::collection::vec((any::<Index>(), edit), 1..4);
    (valid, edits).prop_map(|(mut items, edits)| {
        for (at, edit) in edits {
            let at = at.index(items.len() + 1);
            let span = |length: usize| at..items.len().min(at + length);
            let (old, new) = match edit {
                Edit::Insert(new) => (span(0), new),
                Edit::Overwrite(new) => (span(new.len()), new),
                Edit::Remove(length) => (span(length), Vec::new()),
                Edit::Repeat(length) => (span(0), items[span(length)].to_vec()),
                Edit::End => (at..items.len(), Vec::new()),
            };
            items.splice(old, new);
        }
        items
    })
}
