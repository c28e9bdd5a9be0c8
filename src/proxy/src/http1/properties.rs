//! Seeded random answers. Where the first read ends decides whether the short cut or the session
//! reads one, so cutting it up compares the two.

use std::io;
use std::pin::Pin;
use std::task::Poll;

use http::HeaderMap;
use http::header::{CONNECTION, CONTENT_LENGTH};
use http_body_util::BodyExt;
use proptest::prelude::*;
use slimgate_fuzz::{Cuts, Pieces, block_on, cuts, damaged, mistyped, seeded, soup, word};
use tokio::io::{Join, Sink};

use super::*;
use crate::bare::{Bare, Socket};

const LINES: &str = "A: 1\r\n¦a:\t2 \r\n¦B:\r\n¦C: é\r\n¦Connection: keep-alive\r\n";
const WORDS: &str = "\r\n¦\n¦\r¦:¦,¦;¦+¦1¦f¦\r\n ¦\r\nContent-Length: 3¦\r\nContent-Length: 0¦, 3¦\
    \r\nTransfer-Encoding: chunked¦\r\nTransfer-Encoding: gzip¦\r\nConnection: close¦04";

impl Socket for Join<Pieces, Sink> {
    type Io = Self;

    fn with<T>(
        &mut self,
        poll: impl FnOnce(Pin<&mut Self>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        poll(Pin::new(self))
    }
}

/// What the caller is sent. `None` if the call fails or its body breaks.
fn read(answer: &[u8], cuts: &Cuts) -> Option<(StatusCode, HeaderMap, Bytes)> {
    let socket = tokio::io::join(cuts.of(answer), tokio::io::sink());
    let (stream, mut duplex) = (Bare::stream(socket, Bytes::new()), None);
    let answer = block_on(ask(stream, Opening::Uploading, &mut duplex)).ok()?;
    let lease = Lease {
        replica: None,
        upload: Upload::ended(true),
        duplex,
    };
    let status = answer.status();
    let (mut headers, body) = match answer {
        Answer::Plain(plain, stream) => (
            plain.headers,
            download::counted(plain.first, plain.remaining, stream, lease),
        ),
        Answer::Session(session) => {
            let mut headers = session.resp_header()?.headers.clone();
            let body = download::body(session, &mut headers, lease).ok()?;
            (headers, body)
        }
    };
    headers.remove(CONNECTION);
    Some((status, headers, block_on(body.collect()).ok()?.to_bytes()))
}

/// An answer and its body, framed in each way that HTTP/1.1 has.
fn valid() -> impl Strategy<Value = (String, String)> {
    let interim = word("¦¦¦HTTP/1.1 100 Continue\r\n\r\n¦HTTP/1.1 103 Hints\r\nLink: a\r\n\r\n");
    let chunks = prop::collection::vec(word("abc¦abc¦\r\n¦0\r\n\r\n¦HTTP/1.1 200 OK\r\n"), 0..3);
    (interim, soup(LINES, 4), chunks, 0..7).prop_map(|(interim, lines, chunks, framing)| {
        let (body, length) = (chunks.concat(), chunks.concat().len());
        let chunk = |it: &&str| format!("{:x}\r\n{it}\r\n", it.len());
        let rest = match framing {
            0 => format!("\r\n{body}"),
            1 | 2 => {
                let chunks: String = chunks.iter().map(chunk).collect();
                let trailer = ["", "T: 1\r\n"][framing as usize - 1];
                format!("Transfer-Encoding: chunked\r\n\r\n{chunks}0\r\n{trailer}\r\n")
            }
            3 => format!("Content-Length: {length}\r\nContent-Length: {length}\r\n\r\n{body}"),
            _ => format!("Content-Length: {length}\r\n\r\n{body}"),
        };
        (format!("{interim}HTTP/1.1 200 OK\r\n{lines}{rest}"), body)
    })
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn a_valid_answer_gives_its_body_however_it_is_cut((answer, body) in valid(), cuts in cuts()) {
        let (status, _, read) = read(answer.as_bytes(), &cuts).unwrap();
        prop_assert_eq!((status, read), (StatusCode::OK, body.into()));
    }

    #[test]
    fn any_answer_reads_the_same_however_it_is_cut_and_has_one_true_length(
        answer in prop_oneof![
            3 => mistyped(valid().prop_map(|it| it.0), WORDS).prop_map(Vec::from),
            1 => damaged(valid().prop_map(|it| it.0)),
        ],
        cuts in cuts(),
    ) {
        let (whole, shown) = (read(&answer, &Cuts::default()), answer.escape_ascii());
        prop_assert_eq!(&read(&answer, &cuts), &whole, "{}", shown);
        if let Some((status, headers, body)) = whole {
            let lengths = Vec::from_iter(headers.get_all(CONTENT_LENGTH));
            prop_assert!(lengths.len() <= 1, "{shown}");
            if let ([length], false) = (&lengths[..], matches!(status.as_u16(), 204 | 304)) {
                prop_assert_eq!(length.to_str().unwrap().parse(), Ok(body.len()), "{}", shown);
            }
        }
    }
}
