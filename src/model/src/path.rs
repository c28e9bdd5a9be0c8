//! How a function might read a path, so that rules about paths cannot be slipped past.

use std::borrow::Cow;

use percent_encoding::percent_decode;

/// How many layers of percent-encoding are undone. A path with more is not judged.
const MAX_DECODINGS: usize = 4;

/// The path as a strict server reads it: decoded once.
pub fn decoded(raw: &str) -> Vec<u8> {
    percent_decode(raw.as_bytes()).collect()
}

/// The path as the most forgiving server reads it: decoded for as long as that changes it, with
/// `\` as `/`, and without `;parameters` or repeated slashes.
///
/// `None` if it has a `.` or `..` segment, since servers disagree on where those lead; or a `\`
/// or an encoded slash in a parameter, since they disagree on where that parameter ends.
pub fn normalised(raw: &str) -> Option<Vec<u8>> {
    let is_slash = |byte: &u8| b"/\\".contains(byte);
    let mut normal = Vec::with_capacity(raw.len() + 1);
    for segment in raw.split('/') {
        let segment = fully_decoded(segment)?;
        let end = segment.iter().position(|&byte| byte == b';');
        let (names, parameters) = segment.split_at(end.unwrap_or(segment.len()));
        if parameters.iter().any(is_slash) {
            return None;
        }
        for name in names.split(is_slash) {
            if matches!(name.trim_ascii(), b"." | b"..") {
                return None;
            }
            if normal.last() != Some(&b'/') {
                normal.push(b'/');
            }
            normal.extend_from_slice(name);
        }
    }
    Some(normal)
}

fn fully_decoded(segment: &str) -> Option<Cow<'_, [u8]>> {
    let mut segment = Cow::Borrowed(segment.as_bytes());
    for _ in 0..=MAX_DECODINGS {
        match Cow::from(percent_decode(&segment)) {
            Cow::Owned(next) => segment = next.into(),
            Cow::Borrowed(_) => return Some(segment),
        }
    }
    None
}

/// A reading in one case. Each letter is folded alone, so that a prefix stays a prefix: as part of
/// a word, `Σ` has one lower case at the end and another within.
pub(crate) fn folded(reading: &[u8]) -> String {
    let text = String::from_utf8_lossy(reading);
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    let upper = |letter: char| match letter.to_uppercase() {
        mut upper if upper.len() == 1 => upper.next().unwrap_or(letter),
        _ => letter,
    };
    let letters = text.chars().map(upper);
    letters.flat_map(char::to_lowercase).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn disguises_are_removed() {
        for raw in [
            "/admin/x",
            "//admin///x",
            "/%61dmin%2Fx",
            "/%2561dmin/x",
            "/\\admin\\x",
            "/;a/admin;b=1/x",
        ] {
            assert_eq!(normalised(raw).as_deref(), Some(&b"/admin/x"[..]), "{raw}");
        }
        assert_eq!(normalised("/a/").as_deref(), Some(&b"/a/"[..]));
        assert_eq!(normalised("/a..b/.c").as_deref(), Some(&b"/a..b/.c"[..]));
    }

    #[test]
    fn dot_segments_and_slashes_in_parameters_have_no_reading() {
        for raw in [
            "/x/../a",
            "/./a",
            "/x/%2e%2E/a",
            "/x%2F..%2Fa",
            "/x/..;/a",
            "/x/%252e%252e/a",
            "/%2525252525252e",
            "/;x%2Fy/admin",
            "/%3Bx\\y/admin",
        ] {
            assert_eq!(normalised(raw), None, "{raw}");
        }
    }
}
