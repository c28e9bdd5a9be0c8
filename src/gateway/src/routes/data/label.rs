//! A file's type and name, from an upload's headers and into a download's (RFC 6266 and 8187).

use http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, utf8_percent_encode};
use slimgate_model::{Cause, Refusal};
use slimgate_store::{Id, Label};

const MAX_BYTES: usize = 1024;
const ANY_TYPE: &str = "application/octet-stream";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

pub(super) fn of(headers: &HeaderMap, id: &Id) -> Result<Label, Refusal> {
    let media_type = headers.get(CONTENT_TYPE).map_or(Ok(""), |it| it.to_str());
    let media_type = media_type.ok().filter(|it| it.len() <= MAX_BYTES);
    let media_type = media_type.ok_or_else(|| {
        let detail = "Invalid Content-Type. It is up to 1024 characters of ASCII.";
        Refusal::new(Cause::BadRequest, detail)
    })?;
    let name = headers.get(CONTENT_DISPOSITION);
    let name = name.and_then(|header| file_name(header.as_bytes()));
    let name = name.unwrap_or_else(|| id.to_string());
    if name.len() > MAX_BYTES {
        let detail = "The file name in Content-Disposition is over 1024 bytes.";
        return Err(Refusal::new(Cause::BadRequest, detail));
    }
    let media_type = Some(media_type).filter(|it| !it.is_empty());
    let media_type = media_type.unwrap_or(ANY_TYPE).to_owned();
    Ok(Label { media_type, name })
}

pub(super) fn headers(label: &Label) -> [(HeaderName, HeaderValue); 2] {
    let media_type = HeaderValue::try_from(&label.media_type);
    let media_type = media_type.unwrap_or(HeaderValue::from_static(ANY_TYPE));
    let disposition = HeaderValue::try_from(disposition(&label.name));
    let disposition = disposition.expect("it is printable ASCII");
    [
        (CONTENT_TYPE, media_type),
        (CONTENT_DISPOSITION, disposition),
    ]
}

/// The plain form is for old clients, which differ on how they read escapes and separators in it.
fn disposition(name: &str) -> String {
    let exact = utf8_percent_encode(name, ESCAPED).to_string();
    let is_unsafe = |it: char| !(' '..='~').contains(&it) || r#""\/%;"#.contains(it);
    let plain = name.replace(is_unsafe, "_");
    let quote = if exact == name { "" } else { "\"" };
    format!("attachment; filename={quote}{plain}{quote}; filename*=UTF-8''{exact}")
}

fn file_name(header: &[u8]) -> Option<String> {
    let parameters = parameters(header);
    let value = |name: &str| {
        let is_it = |(found, _): &&(&[u8], _)| found.eq_ignore_ascii_case(name.as_bytes());
        let value = parameters.iter().find(is_it).map(|(_, value)| &value[..]);
        value.filter(|value| !value.is_empty())
    };
    let exact = value("filename*").and_then(|value| {
        let encoded = value.splitn(3, |&byte| byte == b'\'').nth(2)?;
        Some(percent_decode(encoded).collect::<Vec<_>>()).filter(|name| !name.is_empty())
    });
    let bytes = exact.as_deref().or(value("filename"))?;
    // The standard has two character sets, and clients send either in the plain form too.
    let latin1 = |_| bytes.iter().copied().map(char::from).collect();
    let name = str::from_utf8(bytes).map_or_else(latin1, str::to_owned);
    Some(name.replace(char::is_control, "_"))
}

/// Names and unquoted values.
fn parameters(header: &[u8]) -> Vec<(&[u8], Vec<u8>)> {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let parts = header.split(|&byte| {
        is_quoted ^= byte == b'"' && !is_escaped;
        is_escaped = is_quoted && !is_escaped && byte == b'\\';
        byte == b';' && !is_quoted
    });
    let parameters = parts.filter_map(|part| {
        let (name, value) = part.split_at(part.iter().position(|&byte| byte == b'=')?);
        Some((name.trim_ascii(), unquoted(value[1..].trim_ascii())))
    });
    parameters.collect()
}

fn unquoted(value: &[u8]) -> Vec<u8> {
    let Some(quoted) = value.strip_prefix(b"\"") else {
        return value.to_vec();
    };
    let mut bytes = quoted.iter().copied();
    let next = || match bytes.next()? {
        b'"' => None,
        b'\\' => bytes.next(),
        byte => Some(byte),
    };
    std::iter::from_fn(next).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_is_read_as_clients_write_it() {
        let cases: [(&[u8], _); 12] = [
            (b"attachment; filename=r.pdf", Some("r.pdf")),
            (b"filename = my file.txt ", Some("my file.txt")),
            (br#"form-data; name="f"; FileName="a;b""#, Some("a;b")),
            (br#"inline; filename="a\"; b\\"; x=y"#, Some(r#"a"; b\"#)),
            (b"a; filename=e; filename*=utf-8'fr'%C3%A9", Some("é")),
            (b"a; filename*=ISO-8859-1''%E9; filename=e", Some("é")),
            (b"a; filename*=broken; filename=e", Some("e")),
            ("a; filename=\"é\"".as_bytes(), Some("é")),
            (b"a; filename*=UTF-8''a%0D%0Ab%00", Some("a__b_")),
            (br#"a; name="; filename=x""#, None),
            (br#"a; filename="""#, None),
            (b"attachment", None),
        ];
        for (header, expected) in cases {
            let shown = header.escape_ascii();
            assert_eq!(file_name(header).as_deref(), expected, "{shown}");
        }
    }

    #[test]
    fn any_name_stays_one_parameter() {
        let plain = "attachment; filename=r.pdf; filename*=UTF-8''r.pdf";
        assert_eq!(disposition("r.pdf"), plain);
        let odd = r#"attachment; filename="_ ___.._x"; filename*=UTF-8''%C3%A9%20%22%3B%5C..%2Fx"#;
        assert_eq!(disposition(r#"é ";\../x"#), odd);
    }
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;
    use slimgate_fuzz::{mistyped, seeded, word};

    use super::*;

    const VALID: &str = r#"attachment; filename="a b.txt"¦a; filename*=UTF-8''%C3%A9.txt; x=y"#;

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn a_downloaded_file_uploads_under_the_same_name(
            header in mistyped(word(VALID), "\"¦\\¦;¦=¦'¦*¦%¦%0A¦%E9¦/¦filename="),
        ) {
            if let Some(name) = file_name(header.as_bytes()) {
                let written = disposition(&name);
                prop_assert!(written.bytes().all(|it| (b' '..=b'~').contains(&it)));
                prop_assert_eq!(file_name(written.as_bytes()), Some(name));
            }
        }
    }
}
