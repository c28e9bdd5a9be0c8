//! A worker's answer, as its caller is sent it.

use std::time::Duration;

use http::{HeaderName, HeaderValue, StatusCode};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use slimgate_model::{Body, Cause, Outcome, Refusal, Response, headers};
use tokio::time::timeout;

use crate::job::Answer;
use crate::protocol::ResponseHead;

/// How long the last byte of an answer waits for the worker's end frame. A caller who has every
/// byte lets go of the body, which would cancel a call that is about to end well.
const END_PATIENCE: Duration = Duration::from_millis(250);

pub(super) async fn from(answer: Answer, is_head: bool) -> Outcome {
    let mut response = head(&answer.head).map_err(|fault| {
        Refusal::new(Cause::NoAnswer, "The worker's answer is not valid.")
            .with_note(format!("a worker's answer has {fault}"))
    })?;
    let has_no_body = is_head || matches!(response.status().as_u16(), 204 | 304);
    match headers::settle_length(response.headers_mut()) {
        _ if has_no_body => finish(answer.body).await,
        Some(0) => finish(answer.body).await,
        Some(length) => *response.body_mut() = exactly(length, answer.body),
        None => *response.body_mut() = answer.body,
    }
    Ok(response)
}

/// The error quotes nothing, since a header may hold a secret.
fn head(json: &[u8]) -> Result<Response, &'static str> {
    let head: ResponseHead = serde_json::from_slice(json)
        .map_err(|_| r#"no head such as {"statusCode":200,"headers":{"Name":["value"]}}"#)?;
    let mut response = Response::default();
    *response.status_mut() = (StatusCode::from_u16(head.status_code.unwrap_or(200)).ok())
        .filter(|status| !status.is_informational())
        .ok_or("a status that is not from 200 to 999")?;
    for (name, values) in head.headers.into_iter().flatten() {
        let name = HeaderName::try_from(name).map_err(|_| "a header name that HTTP forbids")?;
        for value in values.into_iter().flatten() {
            let value =
                HeaderValue::try_from(value).map_err(|_| "a header value that HTTP forbids")?;
            if !headers::is_hop_by_hop(&name) && !headers::widens_a_service_worker(&name) {
                (response.headers_mut().try_append(&name, value))
                    .map_err(|_| "too many headers")?;
            }
        }
    }
    Ok(response)
}

async fn finish(mut body: Body) {
    let drain = async { while let Some(Ok(_)) = body.frame().await {} };
    let _ = timeout(END_PATIENCE, drain).await;
}

/// A body that breaks unless it has the length that its head declared.
fn exactly(length: u64, body: Body) -> Body {
    let frames = futures_util::stream::try_unfold(Some((length, body)), async |state| {
        let Some((length, mut body)) = state else {
            return Ok(None);
        };
        let wrong = || Refusal::new(Cause::NoAnswer, "The worker's Content-Length was wrong.");
        let data = body.frame().await.ok_or_else(wrong)??.into_data();
        let data = data.unwrap_or_default();
        let rest = match length.checked_sub(data.len() as u64).ok_or_else(wrong)? {
            0 => {
                finish(body).await;
                None
            }
            length => Some((length, body)),
        };
        Ok::<_, Refusal>(Some((Frame::data(data), rest)))
    });
    Body::new(StreamBody::new(frames))
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;
    use serde_json::{Value, json};
    use slimgate_fuzz::{altered, block_on, seeded};

    use super::*;

    const KEYS: &str = "content-length¦CONTENT-LENGTH¦Transfer-Encoding¦Connection¦a b";

    fn valid() -> Value {
        json!({"statusCode": 200, "headers": {"Content-Length": ["3"], "A": ["1", "2"]}})
    }

    fn odd() -> Value {
        json!([
            100,
            204,
            304,
            1000,
            "+3",
            "3, 3",
            " 3",
            ["3"],
            ["3", "3"],
            ["3", "4"],
            ["0"],
            ["x"]
        ])
    }

    proptest! {
        #![proptest_config(seeded(1000))]

        #[test]
        fn an_answer_is_framed_in_one_way(head in altered(Just(valid()), KEYS, odd()), is_head: bool) {
            let answer = Answer { head: head.to_string().into(), body: "abc".into() };
            if let Ok(response) = block_on(from(answer, is_head)) {
                let (head, body) = response.into_parts();
                prop_assert!(!head.status.is_informational());
                prop_assert!(!head.headers.keys().any(headers::is_hop_by_hop));
                let lengths = Vec::from_iter(head.headers.get_all(http::header::CONTENT_LENGTH));
                let is_number = |it: &&HeaderValue| it.as_bytes().iter().all(u8::is_ascii_digit);
                prop_assert!(lengths.len() <= 1 && lengths.iter().all(is_number), "{lengths:?}");
                if let (Ok(body), [length]) = (block_on(body.collect()), &lengths[..]) {
                    let body = body.to_bytes();
                    prop_assert!(body.is_empty() || **length == body.len().to_string());
                }
            }
        }
    }
}
