//! `slimgate call`: one call to a function, sync or async.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};
use clap::{ArgGroup, Args};
use http::header::{AUTHORIZATION, CONTENT_TYPE, Entry, LOCATION};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use hyper::body::{Body as _, Incoming};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::{Map, Value, json};
use slimgate_model::headers::ELEMENT_ID;
use slimgate_model::{Body, FunctionName};

use super::gateway::{Gateway, Options};
use super::transfer::{STANDARD_STREAM, Upload, download, embed, writable};
use super::{calls, time};
use crate::commands::output::{note, plain, print};
use crate::commands::remote::{NOT_A_GATEWAY, headers, short_body};
use crate::commands::{Failure, refused};

/// What a URL cannot hold as it is typed. `%` stays, so that what is encoded is not encoded again.
const ESCAPED: &AsciiSet = &(CONTROLS.add(b' ').add(b'"').add(b'#').add(b'<').add(b'>'))
    .add(b'`')
    .add(b'{')
    .add(b'}');
/// How the `type` of the gateway's own refusals starts.
const REFUSAL_TYPE: &str = "https://www.rfc-editor.org/rfc/rfc9110#status.";
const MAX_REFUSAL_BYTES: u64 = 64 << 10;

#[derive(Args)]
#[command(group = ArgGroup::new("queued").multiple(true))]
pub(crate) struct Arguments {
    /// The function
    name: FunctionName,
    /// The path and query that the function gets, such as /items?page=2
    path: Option<String>,
    /// The method [default: GET, or POST with --data]
    #[arg(short = 'X', long, alias = "request", value_parser = method)]
    method: Option<Method>,
    /// The body: this text, @FILE, or @- for standard input
    #[arg(short, long, aliases = ["body", "data-binary"], allow_hyphen_values = true)]
    data: Option<OsString>,
    /// A header; may be repeated
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE")]
    headers: Vec<String>,
    /// Queue the call, and print its id
    #[arg(long = "async", group = "queued")]
    is_async: bool,
    /// Queue the call, wait for its end, and print its result
    #[arg(short, long, group = "queued")]
    wait: bool,
    /// Start the queued call no sooner than this, such as 90s or 2h
    #[arg(long, value_name = "TIME", value_parser = time::seconds, requires = "queued")]
    delay: Option<Duration>,
    /// A repeat with the same key queues nothing, and gives the first call
    #[arg(long, value_name = "KEY", requires = "queued")]
    idempotency_key: Option<HeaderValue>,
    #[command(flatten)]
    delivery: Delivery,
    #[command(flatten)]
    options: Options,
}

// How a function's answer reaches the user.
#[derive(Args)]
pub(super) struct Delivery {
    /// Print the status and headers before the body
    #[arg(short, long)]
    include: bool,
    /// Write the body of a successful answer to this file
    #[arg(short, long, value_name = "FILE", value_parser = writable())]
    output: Option<PathBuf>,
    /// Give up after this long, such as 30s
    #[arg(long, value_name = "TIME", value_parser = time::seconds)]
    pub(super) timeout: Option<Duration>,
}

fn method(text: &str) -> Result<Method, http::method::InvalidMethod> {
    text.to_ascii_uppercase().parse()
}

impl Arguments {
    pub(super) async fn run(self) -> Result<(), Failure> {
        if self.is_async && !self.wait && (self.delivery.include || self.delivery.output.is_some())
        {
            return Err(refused(
                "--async gives only an id: for --include or --output, add --wait",
            ));
        }
        let (mut gateway, mut headers) = (self.options.gateway()?, headers(&self.headers)?);
        // The function's token goes beside the admin token, and a wait for the result shows it too.
        if let Entry::Occupied(entry) = headers.entry(AUTHORIZATION) {
            (gateway.server.authorizations).extend(entry.remove_entry_mult().1);
        }
        let request = self.request(&gateway, headers).await?;
        Ok(time::within(self.delivery.timeout, self.call(&gateway, request)).await?)
    }

    fn is_queued(&self) -> bool {
        self.is_async || self.wait
    }

    async fn request(
        &self,
        gateway: &Gateway,
        mut headers: HeaderMap,
    ) -> Result<Request<Body>, Failure> {
        if let Some(delay) = self.delay {
            let seconds = delay.as_secs_f64().to_string();
            headers.insert("slimgate-delay", seconds.try_into()?);
        }
        if let Some(key) = &self.idempotency_key {
            headers.insert("idempotency-key", key.clone());
        }
        let (usual_method, upload) = match &self.data {
            Some(data) => (Method::POST, upload(data, &mut headers).await?),
            None => (Method::GET, Upload::default()),
        };
        let route = match self.is_queued() {
            true => "async-function",
            false => "function",
        };
        let path = self.path.as_deref().unwrap_or_default();
        let path = utf8_percent_encode(path.strip_prefix('/').unwrap_or(path), ESCAPED);
        let method = self.method.clone().unwrap_or(usual_method);
        let mut head = (gateway.server).request(method, &format!("/{route}/{}/{path}", self.name));
        for (name, value) in &headers {
            head = head.header(name, value);
        }
        (upload.finish(head)).map_err(|error| refused(format_args!("bad path: {error}")))
    }

    async fn call(&self, gateway: &Gateway, request: Request<Body>) -> anyhow::Result<()> {
        let name = &self.name;
        let subject = format!("function {name}");
        if !self.is_queued() {
            let answer = gateway.server.send(request).await?;
            return self.delivery.show(gateway, answer, name, &subject).await;
        }
        let accepted = gateway.send(request, &subject).await?;
        let header = |name| accepted.headers().get(name)?.to_str().ok();
        let id = header(&ELEMENT_ID).and_then(|it| super::id(it).ok());
        let id = id.context(NOT_A_GATEWAY)?;
        match (self.wait, gateway.json) {
            (false, false) => print(id),
            (false, true) => print(json!({ "id": id, "location": header(&LOCATION) })),
            (true, _) => {
                // Whoever stops waiting needs it to find the call again.
                note(format_args!("Queued as {id}."));
                calls::result(gateway, name, &id, true, &self.delivery).await
            }
        }
    }
}

/// Also gives JSON its type, without which most frameworks do not read it.
async fn upload(data: &OsStr, headers: &mut HeaderMap) -> Result<Upload, Failure> {
    let bytes = data.as_bytes();
    let file = (bytes.strip_prefix(b"@")).or((data == STANDARD_STREAM).then_some(bytes));
    let (upload, is_json) = match file {
        Some(file) => {
            let upload = Upload::file(Path::new(OsStr::from_bytes(file))).await?;
            (upload, file.ends_with(b".json"))
        }
        None => {
            let value = serde_json::from_slice(bytes);
            let is_json = matches!(value, Ok(Value::Object(_) | Value::Array(_)));
            (Upload::argument(data.to_owned()), is_json)
        }
    };
    if is_json {
        let json = HeaderValue::from_static("application/json");
        headers.entry(CONTENT_TYPE).or_insert(json);
    }
    Ok(upload)
}

impl Delivery {
    /// Prints a function's answer, whatever its status, and fails for one of 400 or more. What the
    /// gateway answers in its place is an error's message, and no output.
    pub(super) async fn show(
        &self,
        gateway: &Gateway,
        answer: Response<Incoming>,
        name: &FunctionName,
        subject: &str,
    ) -> anyhow::Result<()> {
        let (status, headers) = (answer.status(), answer.headers().clone());
        let has_failed = status.as_u16() >= 400;
        if self.include && !gateway.json {
            let lines =
                (headers.iter()).map(|(name, value)| format!("{name}: {}\n", plain(lossy(value))));
            print(format_args!("{status}\n{}", lines.collect::<String>()))?;
        }
        let (body, refusal) = body_and_refusal(answer).await?;
        let output = self.output.as_deref().filter(|_| !has_failed);
        if gateway.json {
            let mut object = json!({ "status": status.as_u16(), "headers": object(&headers) });
            embed(body, output, &mut object, "body").await?;
            print(object)?;
        } else if refusal.is_none() {
            download(body, output).await?;
        }
        // Its body is often empty, which would look like success.
        if let Some(place) = headers.get(LOCATION).filter(|_| status.is_redirection()) {
            let place = lossy(place);
            note(format_args!(
                "{name} answered {status}, to {place}, which was not followed."
            ));
        }
        match refusal {
            Some(_) if status == StatusCode::NOT_FOUND => Err(gateway.not_found(subject).await),
            Some(detail) if status == StatusCode::SERVICE_UNAVAILABLE => {
                bail!("{status}: {detail} See `slimgate explain {name}`.")
            }
            Some(detail) => bail!("{status}: {detail}"),
            None if has_failed => bail!("{name} answered {status}"),
            None => Ok(()),
        }
    }
}

/// The body, and the cause if it is a refusal by the gateway.
async fn body_and_refusal(answer: Response<Incoming>) -> anyhow::Result<(Body, Option<String>)> {
    let is_short = (answer.size_hint().exact()).is_some_and(|it| it <= MAX_REFUSAL_BYTES);
    let kind = answer.headers().get(CONTENT_TYPE);
    if !is_short || kind.is_none_or(|it| it != "application/problem+json") {
        return Ok((Body::new(answer.into_body()), None));
    }
    let body = short_body(answer).await?;
    let problem: Value = serde_json::from_slice(&body).unwrap_or_default();
    let is_ours = (problem["type"].as_str()).is_some_and(|it| it.starts_with(REFUSAL_TYPE));
    let detail = problem["detail"].as_str().filter(|_| is_ours);
    Ok((body.into(), detail.map(plain)))
}

fn object(headers: &HeaderMap) -> Map<String, Value> {
    let entry = |name: &http::HeaderName| {
        let lines: Vec<_> = headers.get_all(name).iter().map(lossy).collect();
        (name.to_string(), lines.join(", ").into())
    };
    headers.keys().map(entry).collect()
}

fn lossy(value: &HeaderValue) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(value.as_bytes())
}
