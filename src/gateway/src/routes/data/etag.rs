//! Entity tags (RFC 9110, 8.8.3 and 13.1): a revision as `ETag`, and the conditions that name one.

use axum::extract::FromRequestParts;
use http::header::{ETAG, IF_MATCH, IF_NONE_MATCH};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue};
use slimgate_model::{Cause, Refusal};
use slimgate_store::{Condition, Revision, Revisions};

pub(super) fn header(revision: Revision) -> [(HeaderName, HeaderValue); 1] {
    let tag = HeaderValue::try_from(format!("\"{revision}\""));
    [(ETAG, tag.expect("digits and quotes make a header"))]
}

/// The `If-Match` and `If-None-Match` of a request.
pub(super) struct If(pub(super) Condition);

impl<S: Send + Sync> FromRequestParts<S> for If {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        let headers = &parts.headers;
        Ok(Self(Condition {
            required: revisions(headers, IF_MATCH, "If-Match", Comparison::Strong)?,
            excluded: revisions(headers, IF_NONE_MATCH, "If-None-Match", Comparison::Weak)?,
        }))
    }
}

/// Under strong comparison, a tag marked `W/` matches nothing.
#[derive(Clone, Copy, PartialEq)]
enum Comparison {
    Strong,
    Weak,
}

fn revisions(
    headers: &HeaderMap,
    name: HeaderName,
    spelling: &str,
    comparison: Comparison,
) -> Result<Option<Revisions>, Refusal> {
    let lines: Vec<_> = headers.get_all(name).iter().map(AsRef::as_ref).collect();
    if lines.is_empty() {
        return Ok(None);
    }
    let malformed = || {
        let detail = format!(
            "Invalid {spelling}. It is * or a list of ETags, each with its double quotes, \
             such as \"17\". Nothing was changed."
        );
        Refusal::new(Cause::BadRequest, detail)
    };
    let parsed = parse(&lines.join(&b','), comparison);
    parsed.map(Some).ok_or_else(malformed)
}

/// A well-formed tag that the store cannot have made is left out, since it matches nothing.
fn parse(text: &[u8], comparison: Comparison) -> Option<Revisions> {
    let mut rest = text.trim_ascii();
    if rest == b"*" {
        return Some(Revisions::Any);
    }
    // Stays `None` for an empty list, which is what an unset shell variable gives.
    let mut found: Option<Vec<Revision>> = None;
    while !rest.is_empty() {
        if let Some(next) = rest.strip_prefix(b",") {
            rest = next.trim_ascii_start();
            continue;
        }
        let weak = rest.strip_prefix(b"W/");
        let opened = weak.unwrap_or(rest).strip_prefix(b"\"")?;
        let (tag, closed) = opened.split_at(opened.iter().position(|&byte| byte == b'"')?);
        rest = closed[1..].trim_ascii_start();
        if tag.iter().any(u8::is_ascii_whitespace) || rest.first().is_some_and(|&it| it != b',') {
            return None;
        }
        let counts = weak.is_none() || comparison == Comparison::Weak;
        let found = found.get_or_insert_default();
        found.extend(revision(tag).filter(|_| counts));
    }
    found.map(Revisions::OneOf)
}

/// Tags are compared as text, so `"07"` and `"+7"` are not `"7"`.
fn revision(tag: &[u8]) -> Option<Revision> {
    let text = str::from_utf8(tag).ok()?;
    text.parse().ok().filter(|_| !text.starts_with(['0', '+']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_gives_the_revisions_that_it_can_match() {
        for (text, strong, weak) in [
            (r#""7""#, &[7][..], &[7][..]),
            (r#" , "7" ,,W/"8",	"9","#, &[7, 9], &[7, 8, 9]),
            (r#""a,7", "", "*", "é", "07", "+7", "0""#, &[], &[]),
            (r#""18446744073709551616""#, &[], &[]),
        ] {
            for (comparison, listed) in [(Comparison::Strong, strong), (Comparison::Weak, weak)] {
                let expected = Some(Revisions::OneOf(listed.to_vec()));
                assert_eq!(parse(text.as_bytes(), comparison), expected, "{text}");
            }
        }
        assert_eq!(parse(b" * ", Comparison::Strong), Some(Revisions::Any));
    }

    #[test]
    fn anything_else_is_malformed() {
        let texts = r#"|,|7|"7|7"|'7'|"7" "8"|"7"8|"7 8"|w/"7"|W/|W/*|*,*|*, "7"|"7", 8"#;
        for text in texts.split('|') {
            assert_eq!(parse(text.as_bytes(), Comparison::Weak), None, "{text}");
        }
    }
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;
    use slimgate_fuzz::{mistyped, seeded};

    use super::*;

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn only_a_tag_that_was_written_out_matches(
            text in mistyped(Just(r#""7", W/"18","x""#), "\"¦,¦W/¦*¦+¦1"),
        ) {
            match parse(text.as_bytes(), Comparison::Strong) {
                Some(Revisions::Any) => prop_assert_eq!(text.trim_ascii(), "*"),
                Some(Revisions::OneOf(revisions)) => {
                    for revision in revisions {
                        let [(_, tag)] = header(revision);
                        prop_assert!(text.split(',').any(|it| tag == it.trim_ascii()));
                    }
                }
                None => {}
            }
        }
    }
}
