//! A short cut for the commonest answer: one whose head comes whole in the first read, and whose
//! only framing is one `Content-Length`.
//!
//! A pingora session builds three header maps and two buffers for each answer, which is a quarter
//! of all the instructions of a small call. Whatever is not plainly of this kind is left to it.

use std::mem::MaybeUninit;

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

const MAX_HEADERS: usize = 48;

/// The start of a plain answer, whose connection stays open after it.
pub(super) struct Plain {
    pub(super) status: StatusCode,
    pub(super) headers: HeaderMap,
    /// What came of the body with the head.
    pub(super) first: Bytes,
    /// How much of the body is still to come.
    pub(super) remaining: u64,
}

impl Plain {
    /// `None` unless `bytes` start a plain answer to a request that is not a HEAD or an upgrade.
    pub(super) fn parse(bytes: &Bytes) -> Option<Self> {
        let mut lines = [const { MaybeUninit::uninit() }; MAX_HEADERS];
        let mut head = httparse::Response::new(&mut []);
        let parser = httparse::ParserConfig::default();
        let parsed = parser.parse_response_with_uninit_headers(&mut head, bytes, &mut lines);
        let (Ok(httparse::Status::Complete(head_len)), Some(1)) = (parsed, head.version) else {
            return None;
        };
        let has_body = |code: &u16| *code >= 200 && ![204, 304].contains(code);
        let status = StatusCode::from_u16(head.code.filter(has_body)?).ok()?;

        // With room for the request id.
        let mut headers = HeaderMap::with_capacity(head.headers.len() + 1);
        let mut length = None;
        for line in head.headers.iter() {
            let name = HeaderName::from_bytes(line.name.as_bytes()).ok()?;
            match name {
                CONNECTION if line.value.eq_ignore_ascii_case(b"keep-alive") => continue,
                CONTENT_LENGTH if length.is_none() && line.value.first()?.is_ascii_digit() => {
                    length = Some(str::from_utf8(line.value).ok()?.parse::<u64>().ok()?);
                }
                CONNECTION | CONTENT_LENGTH | TRANSFER_ENCODING => return None,
                _ => {}
            }
            headers.append(
                name,
                HeaderValue::from_maybe_shared(bytes.slice_ref(line.value)).ok()?,
            );
        }
        let first = bytes.slice(head_len..);
        let remaining = length?.checked_sub(first.len() as u64)?;
        Some(Self {
            status,
            headers,
            first,
            remaining,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_counted_answer_gives_its_headers_and_what_is_left() {
        let answer = "HTTP/1.1 404 No\r\nA: 1\r\nConnection: Keep-Alive\r\nA: 2\r\nB:\r\ncontent-length: 5\r\n\r\nab";
        let plain = Plain::parse(&answer.into()).unwrap();
        assert_eq!(
            (plain.status.as_u16(), &plain.first[..], plain.remaining),
            (404, &b"ab"[..], 3)
        );
        let headers: Vec<_> = plain
            .headers
            .iter()
            .map(|(name, value)| format!("{name}={value:?}"))
            .collect();
        assert_eq!(
            headers,
            [r#"a="1""#, r#"a="2""#, r#"b="""#, r#"content-length="5""#]
        );
    }

    #[test]
    fn every_doubt_about_framing_is_left_to_the_session() {
        for answer in [
            "HTTP/1.1 200 OK\r\nContent-Length: 1\r\n",
            "HTTP/1.0 200 OK\r\nContent-Length: 1\r\n\r\n",
            "HTTP/1.1 100 Continue\r\nContent-Length: 1\r\n\r\n",
            "HTTP/1.1 204 No Content\r\nContent-Length: 1\r\n\r\n",
            "HTTP/1.1 304 Not Modified\r\nContent-Length: 1\r\n\r\n",
            "HTTP/1.1 200 OK\r\n\r\n",
            "HTTP/1.1 200 OK\r\nContent-Length: +1\r\n\r\n",
            "HTTP/1.1 200 OK\r\nContent-Length: 1, 1\r\n\r\n",
            "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n",
            "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
            "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nConnection: close\r\n\r\n",
            "HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\nmore than one",
        ] {
            assert!(Plain::parse(&answer.into()).is_none(), "{answer:?}");
        }
    }
}
