//! The messages on a worker's socket: JSON envelopes as text, and sync streams as binary frames.

use std::borrow::Cow;
use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::{BufMut, Bytes};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::Message;

pub(crate) const REGISTER: u8 = 0;
const REGISTER_RESPONSE: u8 = 1;
const ASYNC_REQUEST: u8 = 2;
pub(crate) const ASYNC_CALLBACK: u8 = 3;
const PUBLISH_EVENT: u8 = 4;
pub(crate) const PING: u8 = 5;
const PONG: u8 = 6;

pub(crate) const REQUEST_START: u8 = 0x10;
pub(crate) const REQUEST_CHUNK: u8 = 0x11;
pub(crate) const REQUEST_END: u8 = 0x12;
pub(crate) const RESPONSE_START: u8 = 0x20;
pub(crate) const RESPONSE_CHUNK: u8 = 0x21;
pub(crate) const RESPONSE_END: u8 = 0x22;
pub(crate) const CANCEL: u8 = 0x30;

/// The most body bytes in one request frame.
pub(crate) const CHUNK_BYTES: usize = 32 << 10;
const HEADER_BYTES: usize = 42;

/// A text message from a worker.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Envelope<'a> {
    #[serde(rename = "type")]
    pub(crate) kind: u8,
    pub(crate) correlation_id: Option<String>,
    #[serde(borrow)]
    payload: Option<&'a RawValue>,
}

impl<'a> Envelope<'a> {
    pub(crate) fn payload<T: Deserialize<'a>>(&self) -> serde_json::Result<T> {
        serde_json::from_str(self.payload.map_or("null", RawValue::get))
    }

    pub(crate) fn pong(&self) -> Message {
        self.answer(PONG, Value::Null)
    }

    /// The answer to a registration: the connection's id, or why there is none.
    pub(crate) fn registered(&self, outcome: Result<&str, &str>) -> Message {
        let payload = json!({
            "success": outcome.is_ok(),
            "error": outcome.err(),
            "connectionId": outcome.unwrap_or_default(),
        });
        self.answer(REGISTER_RESPONSE, payload)
    }

    fn answer(&self, kind: u8, payload: Value) -> Message {
        let id = self.correlation_id.as_deref().unwrap_or_default();
        Message::text(json!({ "type": kind, "correlationId": id, "payload": payload }).to_string())
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Callback {
    pub(crate) element_id: String,
    pub(crate) status_code: Option<i64>,
}

/// What every kind of request tells a worker.
#[derive(Serialize)]
pub(crate) struct RequestHead<'a> {
    pub(crate) method: &'a str,
    pub(crate) path: String,
    pub(crate) query: String,
    pub(crate) headers: BTreeMap<String, Vec<Cow<'a, str>>>,
}

/// What an async call or an event adds to that.
#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub(crate) enum Particulars<'a> {
    Try {
        element_id: &'a str,
        is_last_try: bool,
        try_number: u32,
    },
    Event {
        event_name: &'a str,
    },
}

impl RequestHead<'_> {
    pub(crate) fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("text can be written to memory")
    }

    /// The whole text message of an async call or an event.
    pub(crate) fn to_message(&self, particulars: &Particulars, body: Option<&[u8]>) -> String {
        #[derive(Serialize)]
        struct Payload<'a> {
            #[serde(flatten)]
            particulars: &'a Particulars<'a>,
            #[serde(flatten)]
            head: &'a RequestHead<'a>,
        }
        let (kind, id) = match particulars {
            Particulars::Try { element_id, .. } => (ASYNC_REQUEST, json!(element_id)),
            Particulars::Event { .. } => (PUBLISH_EVENT, json!(hex_id())),
        };
        let payload = Payload {
            particulars,
            head: self,
        };
        let payload = serde_json::to_string(&payload).expect("text can be written to memory");
        let fields = &payload[..payload.len() - 1];
        let mut text =
            format!(r#"{{"type":{kind},"correlationId":{id},"payload":{fields},"body":"#);
        // Written in place: base64 has nothing to escape, and the body is most of the message.
        match body {
            None => text.push_str("null"),
            Some(body) => {
                text.reserve(body.len().div_ceil(3) * 4 + 4);
                text.push('"');
                STANDARD.encode_string(body, &mut text);
                text.push('"');
            }
        }
        text + "}}"
    }
}

/// The payload of a [`RESPONSE_START`].
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ResponseHead {
    pub(crate) status_code: Option<u16>,
    pub(crate) headers: Option<BTreeMap<String, Option<Vec<String>>>>,
}

/// 32 random hex digits.
pub(crate) fn hex_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}

/// Names one sync call on a socket: a UUID with dashes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct StreamId([u8; 36]);

impl StreamId {
    pub(crate) fn random() -> Self {
        let mut random = fastrand::u128(..);
        Self(b"xxxxxxxx-xxxx-4xxx-8xxx-xxxxxxxxxxxx".map(|place| {
            if place != b'x' {
                return place;
            }
            random = random.rotate_left(4);
            b"0123456789abcdef"[random as usize & 15]
        }))
    }

    pub(crate) fn frame(self, kind: u8, payload: &[u8]) -> Message {
        let mut frame = Vec::with_capacity(HEADER_BYTES + payload.len());
        frame.put_u8(kind);
        frame.put_slice(&self.0);
        frame.put_u8((kind == REQUEST_END).into());
        frame.put_u32(payload.len() as u32);
        frame.put_slice(payload);
        Message::binary(frame)
    }
}

/// A frame's kind, stream and payload. A length that overstates the payload is clipped.
pub(crate) fn parse_frame(frame: &Bytes) -> Option<(u8, StreamId, Bytes)> {
    let ([kind, id @ .., _flags, a, b, c, d], rest) = frame.split_first_chunk::<HEADER_BYTES>()?;
    let length = u32::from_be_bytes([*a, *b, *c, *d]) as usize;
    let end = HEADER_BYTES + length.min(rest.len());
    Some((*kind, StreamId(*id), frame.slice(HEADER_BYTES..end)))
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;
    use slimgate_fuzz::{damaged, mistyped, seeded};

    use super::*;

    const STREAM: StreamId = StreamId([b'a'; 36]);
    const PINGED: &str = r#"{"type":5,"correlationId":"c","payload":{"a":[1]}}"#;

    fn frame() -> impl Strategy<Value = Bytes> {
        any::<(u8, Vec<u8>)>().prop_map(|(kind, payload)| STREAM.frame(kind, &payload).into_data())
    }

    proptest! {
        #![proptest_config(seeded(300))]

        #[test]
        fn a_frame_is_read_as_it_was_written((kind, payload) in any::<(u8, Vec<u8>)>()) {
            let frame = STREAM.frame(kind, &payload).into_data();
            prop_assert_eq!(parse_frame(&frame), Some((kind, STREAM, payload.into())));
        }

        #[test]
        fn a_payload_lies_within_its_frame(frame in damaged(frame())) {
            match parse_frame(&frame.clone().into()) {
                Some((_, _, payload)) => prop_assert!(frame[HEADER_BYTES..].starts_with(&payload)),
                None => prop_assert!(frame.len() < HEADER_BYTES),
            }
        }

        #[test]
        fn an_answer_names_the_message_that_it_is_for(text in mistyped(Just(PINGED), "\"¦\\¦\\u0022¦}¦,")) {
            if let Ok(envelope) = serde_json::from_str::<Envelope>(&text) {
                let pong: Value = serde_json::from_slice(&envelope.pong().into_data()).unwrap();
                prop_assert_eq!(&pong["correlationId"], &envelope.correlation_id.unwrap_or_default());
            }
        }

        #[test]
        fn any_text_of_a_request_stays_text(text in "(?s).{0,8}|[\"\\\\{},]{1,4}", body in any::<Option<Vec<u8>>>()) {
            let head = RequestHead {
                method: &text,
                path: text.clone(),
                query: text.clone(),
                headers: [(text.clone(), vec![Cow::from(&text)])].into(),
            };
            let particulars = Particulars::Try { element_id: &text, is_last_try: true, try_number: 1 };
            let message = head.to_message(&particulars, body.as_deref());
            let payload = json!({
                "elementId": text, "isLastTry": true, "tryNumber": 1, "method": text, "path": text,
                "query": text, "headers": { &text: [text] }, "body": body.map(|it| STANDARD.encode(it)),
            });
            let expected = json!({ "type": ASYNC_REQUEST, "correlationId": text, "payload": payload });
            prop_assert_eq!(serde_json::from_str::<Value>(&message).unwrap(), expected);
        }
    }
}
