//! A worker's answer, as its caller is sent it.

use std::time::Duration;

use http::header::CONTENT_LENGTH;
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
    let declared = response.headers().get(CONTENT_LENGTH);
    let declared = declared.and_then(|it| it.to_str().ok()?.parse().ok());
    match declared {
        _ if has_no_body => finish(answer.body).await,
        Some(0) => finish(answer.body).await,
        Some(length) => *response.body_mut() = exactly(length, answer.body),
        None => {
            response.headers_mut().remove(CONTENT_LENGTH);
            *response.body_mut() = answer.body;
        }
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
fn exactly(length: usize, body: Body) -> Body {
    let frames = futures_util::stream::try_unfold(Some((length, body)), async |state| {
        let Some((length, mut body)) = state else {
            return Ok(None);
        };
        let wrong = || Refusal::new(Cause::NoAnswer, "The worker's Content-Length was wrong.");
        let data = body.frame().await.ok_or_else(wrong)??.into_data();
        let data = data.unwrap_or_default();
        let rest = match length.checked_sub(data.len()).ok_or_else(wrong)? {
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
