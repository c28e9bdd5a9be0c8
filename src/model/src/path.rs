//! How a function might read a path, so that rules about paths cannot be slipped past.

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
/// `None` if it has a `.` or `..` segment, since servers disagree on where those lead.
pub fn normalised(raw: &str) -> Option<Vec<u8>> {
    let mut path = raw.as_bytes().to_vec();
    for decodings in 0.. {
        let next: Vec<u8> = percent_decode(&path).collect();
        if next == path {
            break;
        } else if decodings == MAX_DECODINGS {
            return None;
        }
        path = next;
    }
    let mut normal = vec![b'/'];
    for segment in path.split(|byte| b"/\\".contains(byte)) {
        let name = segment.split(|&byte| byte == b';').next()?;
        if matches!(name.trim_ascii(), b"." | b"..") {
            return None;
        }
        if normal.last() != Some(&b'/') {
            normal.push(b'/');
        }
        normal.extend_from_slice(name);
    }
    Some(normal)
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
    fn dot_segments_have_no_reading() {
        for raw in [
            "/x/../a",
            "/./a",
            "/x/%2e%2E/a",
            "/x%2F..%2Fa",
            "/x/..;/a",
            "/x/%252e%252e/a",
            "/%2525252525252e",
        ] {
            assert_eq!(normalised(raw), None, "{raw}");
        }
    }
}
