//! One OTLP request, over gRPC or HTTP.

use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER, TE, USER_AGENT};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use http_body_util::{BodyExt, Limited};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use percent_encoding::percent_decode;
use prost::Message;
use slimgate_model::Request;

use crate::client::{self, Client};
use crate::settings::telemetry as settings;

const AGENT: &str = concat!("slimgate/", env!("CARGO_PKG_VERSION"));
const MAX_ANSWER_BYTES: usize = 64 << 10;
/// A flag for compression, and the length.
const GRPC_PREFIX_BYTES: usize = 5;
/// Cancelled, deadline exceeded, aborted, out of range, unavailable and data loss, as OTLP lists.
const PASSING_GRPC_CODES: [&str; 6] = ["1", "4", "10", "11", "14", "15"];

/// Why a collector did not take all of a message.
#[derive(Default)]
pub(super) struct Failure {
    pub(super) reason: String,
    /// Whether the same message may be sent again.
    pub(super) may_pass: bool,
    pub(super) retry_after: Duration,
    /// How many items it refused, if it took the others.
    pub(super) rejected: Option<usize>,
}

impl Failure {
    fn new(reason: String, may_pass: bool) -> Self {
        Self {
            reason,
            may_pass,
            ..Self::default()
        }
    }
}

pub(super) struct Collector {
    client: Client,
    settings: settings::Collector,
}

impl Collector {
    pub(super) fn new(settings: settings::Collector) -> anyhow::Result<Self> {
        let tls = match settings.url.scheme_str() {
            Some("https") => {
                client::tls_from(settings.authority.as_deref(), settings.identity.as_ref())?
            }
            _ => client::trusting(Vec::new())?.with_no_client_auth(),
        };
        let client = client::with(tls, settings.is_grpc);
        Ok(Self { client, settings })
    }

    /// Names it in the log. The rest of its URL may hold a key.
    pub(super) fn host(&self) -> &str {
        self.settings.url.authority().map_or("", |it| it.as_str())
    }

    pub(super) async fn send(&self, message: Bytes) -> Result<(), Failure> {
        let (limit, is_grpc) = (self.settings.timeout, self.settings.is_grpc);
        let exchange = async {
            let (head, body) = self
                .client
                .request(self.request(message))
                .await?
                .into_parts();
            let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await;
            anyhow::Ok((head, body.map_err(anyhow::Error::from_boxed)?))
        };
        let silent = |_| Failure::new(format!("no answer within {limit:?}"), true);
        let broken = |error| {
            let protocol = if is_grpc { "grpc" } else { "http/protobuf" };
            Failure::new(format!("{error:#} (the protocol is {protocol})"), true)
        };
        let answer = tokio::time::timeout(limit, exchange).await;
        let (head, body) = answer.map_err(silent)?.map_err(broken)?;
        check_http(head.status, &head.headers)?;
        if is_grpc {
            check_grpc(body.trailers().unwrap_or(&head.headers))?;
        }
        let (body, start) = (body.to_bytes(), if is_grpc { GRPC_PREFIX_BYTES } else { 0 });
        check_partial_success(body.get(start..).unwrap_or_default())
    }

    fn request(&self, message: Bytes) -> Request {
        let mut headers = self.settings.headers.clone();
        let fixed = HeaderValue::from_static;
        headers.entry(USER_AGENT).or_insert(fixed(AGENT));
        let body = if self.settings.is_grpc {
            headers.insert(CONTENT_TYPE, fixed("application/grpc"));
            headers.insert(TE, fixed("trailers"));
            let length = (message.len() as u32).to_be_bytes();
            [&[0][..], &length, &message].concat().into()
        } else {
            headers.insert(CONTENT_TYPE, fixed("application/x-protobuf"));
            message
        };
        let mut request = Request::new(body.into());
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.settings.url.clone();
        *request.headers_mut() = headers;
        request
    }
}

fn check_http(status: StatusCode, headers: &HeaderMap) -> Result<(), Failure> {
    if status.is_success() {
        return Ok(());
    }
    let seconds = (headers.get(RETRY_AFTER)).and_then(|it| it.to_str().ok()?.parse().ok());
    let may_pass = matches!(status.as_u16(), 429 | 502..=504);
    Err(Failure {
        retry_after: Duration::from_secs(seconds.unwrap_or(0)),
        ..Failure::new(format!("it answered {status}"), may_pass)
    })
}

fn check_grpc(ending: &HeaderMap) -> Result<(), Failure> {
    let text = |name| Some(percent_decode(ending.get(name)?.as_bytes()).decode_utf8_lossy());
    match text("grpc-status").as_deref() {
        Some("0") => Ok(()),
        Some(code) => {
            let why = text("grpc-message").unwrap_or_default();
            let reason = format!("it answered with gRPC status {code}: {why}");
            Err(Failure::new(reason, PASSING_GRPC_CODES.contains(&code)))
        }
        None => Err(Failure::new("its answer is not gRPC".into(), false)),
    }
}

/// The answers of the three signals differ only in their fields' names.
fn check_partial_success(answer: &[u8]) -> Result<(), Failure> {
    let answer = ExportTraceServiceResponse::decode(answer).unwrap_or_default();
    match answer.partial_success {
        Some(part) if part.rejected_spans > 0 => Err(Failure {
            rejected: Some(part.rejected_spans as usize),
            ..Failure::new(format!("it refused some: {}", part.error_message), false)
        }),
        _ => Ok(()),
    }
}
