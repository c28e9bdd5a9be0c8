//! `Range` and `If-Range` (RFC 9110, 14.2 and 13.1.5).

use std::ops::Range;

use http::header::{IF_RANGE, RANGE};
use http::request::Parts;
use http::{HeaderValue, Method};

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Wanted {
    Whole,
    /// Never empty.
    Part(Range<u64>),
    PastTheEnd,
}

/// As the standard allows, several ranges, or one that is not understood, get the whole file.
pub(super) fn wanted(head: &Parts, size: u64, tag: &HeaderValue) -> Wanted {
    let is_current = head.headers.get(IF_RANGE).is_none_or(|held| held == tag);
    let range = head.headers.get(RANGE);
    let range = range.filter(|_| head.method == Method::GET && is_current);
    let parsed = range.and_then(|range| parse(range.to_str().ok()?, size));
    parsed.unwrap_or(Wanted::Whole)
}

fn parse(text: &str, size: u64) -> Option<Wanted> {
    let (unit, range) = text.split_once('=')?;
    if !unit.eq_ignore_ascii_case("bytes") {
        return None;
    }
    let range = match range.trim().split_once('-')? {
        ("", length) => match number(length)? {
            1.. if size == 0 => return None,
            length => size.saturating_sub(length)..size,
        },
        (first, "") => number(first)?..size,
        (first, last) => {
            let (first, last) = (number(first)?, number(last)?);
            (first <= last).then(|| first..size.min(last.saturating_add(1)))?
        }
    };
    Some(match range.is_empty() {
        true => Wanted::PastTheEnd,
        false => Wanted::Part(range),
    })
}

fn number(digits: &str) -> Option<u64> {
    let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| digits.parse().unwrap_or(u64::MAX))
}

#[cfg(test)]
mod tests {
    use super::Wanted::{Part, PastTheEnd};
    use super::*;

    #[test]
    fn a_range_is_cut_to_the_file_and_any_other_text_is_ignored() {
        for (text, size, expected) in [
            ("bytes=0-0", 10, Some(Part(0..1))),
            ("Bytes= 2-5", 10, Some(Part(2..6))),
            ("bytes=9-", 10, Some(Part(9..10))),
            ("bytes=3-99999999999999999999999", 10, Some(Part(3..10))),
            ("bytes=-3", 10, Some(Part(7..10))),
            ("bytes=-30", 10, Some(Part(0..10))),
            ("bytes=10-", 10, Some(PastTheEnd)),
            ("bytes=11-12", 10, Some(PastTheEnd)),
            ("bytes=-0", 10, Some(PastTheEnd)),
            ("bytes=0-", 0, Some(PastTheEnd)),
            ("bytes=-1", 0, None),
            ("bytes=5-2", 10, None),
            ("bytes=0-1,4-5", 10, None),
            ("bytes=+1-2", 10, None),
            ("bytes=-", 10, None),
            ("lines=1-2", 10, None),
        ] {
            assert_eq!(parse(text, size), expected, "{text}");
        }
    }
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;
    use slimgate_fuzz::{mistyped, seeded, word};

    use super::*;

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn a_part_is_never_empty_and_lies_within_the_file(
            text in mistyped(word("bytes=2-5¦bytes=7-¦bytes=-3"), "-¦,¦=¦1¦9¦18446744073709551615"),
            size in prop_oneof![0..12_u64, Just(u64::MAX)],
        ) {
            if let Some(Wanted::Part(part)) = parse(&text, size) {
                prop_assert!(part.start < part.end && part.end <= size);
            }
        }
    }
}
