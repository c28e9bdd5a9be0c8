//! Requests to outside URLs, and answers read whole.

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, LOCATION, USER_AGENT};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use slimgate_model::{Budget, Cause, Outcome, Refusal, Response};
use tokio::time::{Duration, timeout};
use url::{Position, Url};

use crate::guard::is_same_origin;
use crate::upstream::Sender;

const MAX_REDIRECTS: usize = 5;
/// How long an outside target has to start its answer. It is a function's default too.
const PATIENCE: Duration = Duration::from_secs(120);
/// Some APIs refuse a request that has none.
const AGENT: HeaderValue =
    HeaderValue::from_static(concat!("slimgate/", env!("CARGO_PKG_VERSION")));

/// Sends `request` to `url`, and follows redirects to wherever `may_go` allows. Credentials stay
/// with the first origin.
pub(crate) async fn follow(
    sender: &Sender,
    mut url: Url,
    request: http::Request<Bytes>,
    may_go: impl Fn(&Url) -> bool,
) -> Outcome {
    let (head, mut body) = request.into_parts();
    let (mut method, mut headers) = (head.method, head.headers);
    for _ in 0..=MAX_REDIRECTS {
        let mut request = http::Request::new(body.clone().into());
        *request.uri_mut() = (url[..Position::AfterQuery].parse())
            .map_err(|error| Refusal::new(Cause::BadRequest, format!("Bad URL: {error}.")))?;
        (*request.method_mut(), *request.headers_mut()) = (method.clone(), headers.clone());
        request.headers_mut().entry(USER_AGENT).or_insert(AGENT);
        let response = timeout(PATIENCE, sender.send(request))
            .await
            .map_err(|_| {
                let (host, seconds) = (url.authority(), PATIENCE.as_secs());
                Refusal::new(
                    Cause::NoAnswer,
                    format!("{host} did not answer within {seconds} s."),
                )
            })??;
        let Some(next) = location(&url, &response) else {
            return Ok(response);
        };
        if !may_go(&next) {
            let detail = format!(
                "{} redirects to a URL that is not allowed.",
                url.authority()
            );
            return Err(Refusal::new(Cause::NotAllowed, detail));
        }
        let becomes_get = match response.status() {
            StatusCode::SEE_OTHER => method != Method::HEAD,
            StatusCode::MOVED_PERMANENTLY | StatusCode::FOUND => method == Method::POST,
            _ => false,
        };
        if becomes_get {
            (method, body) = (Method::GET, Bytes::new());
            headers.remove(CONTENT_TYPE);
        }
        if !is_same_origin(&url, &next) {
            let kept = |name| headers.remove(&name).map(|value| (name, value));
            headers = HeaderMap::from_iter([ACCEPT, CONTENT_TYPE].into_iter().filter_map(kept));
        }
        url = next;
    }
    let detail = format!("{} redirects over {MAX_REDIRECTS} times.", url.authority());
    Err(Refusal::new(Cause::NoAnswer, detail))
}

fn location(url: &Url, response: &Response) -> Option<Url> {
    let is_redirect = matches!(response.status().as_u16(), 301..=303 | 307 | 308);
    let location = response.headers().get(LOCATION).filter(|_| is_redirect)?;
    url.join(location.to_str().ok()?).ok()
}

/// The bytes of the body, which `response` keeps its share of the budget for.
pub(crate) async fn whole(
    response: &mut Response,
    budget: &Budget,
    limit: usize,
) -> Result<Bytes, Refusal> {
    if response.body().as_bytes().is_none() {
        let read = Box::pin(budget.read(std::mem::take(response.body_mut()), limit as u32));
        *response.body_mut() = read.await.map_err(|refusal| match refusal.cause() {
            Cause::TooLarge => {
                let detail = format!("The answer is over the limit of {} MiB.", limit >> 20);
                Refusal::new(Cause::NoAnswer, detail)
            }
            _ => refusal,
        })?;
    }
    Ok(response.body().as_bytes().cloned().unwrap_or_default())
}
