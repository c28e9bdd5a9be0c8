//! An HTTP/1.1 and h2c caller.

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};

use axum::body::Body;
use bytes::Bytes;
use http::{HeaderMap, HeaderName, Method, Request, Version};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::mpsc;

use super::{Wire, within};

/// Where to call, from where, and in which protocol. Each call has a connection of its own.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Client {
    pub(crate) address: SocketAddr,
    source: Option<IpAddr>,
    http2: bool,
}

impl Client {
    pub(crate) fn new(address: SocketAddr) -> Self {
        Self {
            address,
            source: None,
            http2: false,
        }
    }

    /// Calls from another loopback address, such as 127.0.0.2.
    pub(crate) fn at(self, source: &str) -> Self {
        let source = Some(source.parse().unwrap());
        Self { source, ..self }
    }

    /// Speaks HTTP/2 with prior knowledge.
    pub(crate) fn http2(mut self) -> Self {
        self.http2 = true;
        self
    }

    pub(crate) fn url(self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    pub(crate) fn get(self, path: &str) -> Call {
        self.call("GET", path)
    }

    pub(crate) fn post(self, path: &str) -> Call {
        self.call("POST", path)
    }

    pub(crate) fn call(self, method: &str, path: &str) -> Call {
        let request = Request::builder().method(method.parse::<Method>().unwrap());
        let request = if self.http2 {
            request.version(Version::HTTP_2).uri(self.url(path))
        } else {
            request.uri(path)
        };
        Call {
            client: self,
            request: request.body(Body::empty()).unwrap(),
        }
    }

    /// The value of one series at `/metrics`, named by its metric and some of its labels, as in
    /// `metric("calls_total", &[("code", "200")])`. Several matches are summed, and none is 0.
    pub(crate) async fn metric(self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let page = self.get("/metrics").send().await;
        assert_eq!(page.status, 200, "{page:?}");
        let samples = page.text().lines().filter_map(|line| line.rsplit_once(' '));
        samples
            .filter(|(series, _)| series.split('{').next() == Some(name))
            .filter(|(series, _)| {
                let mut labels = labels.iter();
                labels.all(|(label, value)| series.contains(&format!("{label}=\"{value}\"")))
            })
            .map(|(_, value)| value.parse::<f64>().unwrap())
            .sum()
    }

    pub(crate) async fn socket(self) -> std::io::Result<TcpStream> {
        let socket = match self.address {
            SocketAddr::V4(_) => TcpSocket::new_v4()?,
            SocketAddr::V6(_) => TcpSocket::new_v6()?,
        };
        if let Some(source) = self.source {
            socket.bind((source, 0).into())?;
        }
        socket.set_nodelay(true)?;
        within("a connection", socket.connect(self.address)).await
    }

    /// A connection for bytes written by hand.
    pub(crate) async fn wire(self) -> Wire {
        Wire::new(self.socket().await.unwrap())
    }

    /// A connection for several calls.
    pub(crate) async fn connect(self) -> Connection {
        self.try_connect().await.unwrap()
    }

    pub(crate) async fn try_connect(self) -> Result<Connection, axum::BoxError> {
        let io = TokioIo::new(self.socket().await?);
        if self.http2 {
            let (sender, connection) = http2::handshake(TokioExecutor::new(), io).await?;
            tokio::spawn(connection);
            Ok(Connection::Http2(sender))
        } else {
            let (sender, connection) = http1::handshake(io).await?;
            tokio::spawn(connection);
            Ok(Connection::Http1(sender))
        }
    }
}

/// A request that is yet to be sent.
pub(crate) struct Call {
    client: Client,
    request: Request<Body>,
}

impl Call {
    pub(crate) fn header(mut self, name: &str, value: &str) -> Self {
        let name: HeaderName = name.parse().unwrap();
        let headers = self.request.headers_mut();
        headers.append(name, value.as_bytes().try_into().unwrap());
        self
    }

    pub(crate) fn bearer(self, token: &str) -> Self {
        self.header("authorization", &format!("Bearer {token}"))
    }

    pub(crate) fn body(mut self, body: impl Into<Body>) -> Self {
        *self.request.body_mut() = body.into();
        self
    }

    /// Sends it and reads the whole answer.
    pub(crate) async fn send(self) -> Reply {
        self.try_send().await.unwrap()
    }

    /// As [`send`](Self::send), where the gateway may be gone or may hang up.
    pub(crate) async fn try_send(self) -> Result<Reply, axum::BoxError> {
        let mut connection = self.client.try_connect().await?;
        Ok(connection.try_send(self).await?)
    }

    /// Sends it and reads only the head of the answer.
    pub(crate) async fn open(self) -> Stream {
        self.client.connect().await.open(self).await
    }
}

/// A body of unknown length, fed frame by frame. It ends when the sender is dropped.
pub(crate) fn piped_body() -> (mpsc::UnboundedSender<Frame<Bytes>>, Body) {
    let (sender, mut receiver) = mpsc::unbounded_channel();
    let frames = futures_util::stream::poll_fn(move |context| {
        let frame = receiver.poll_recv(context);
        frame.map(|frame| frame.map(Ok::<_, Infallible>))
    });
    (sender, Body::new(StreamBody::new(frames)))
}

/// One connection to the gateway.
pub(crate) enum Connection {
    Http1(http1::SendRequest<Body>),
    Http2(http2::SendRequest<Body>),
}

impl Connection {
    pub(crate) async fn send(&mut self, call: Call) -> Reply {
        self.open(call).await.finish().await
    }

    pub(crate) async fn try_send(&mut self, call: Call) -> hyper::Result<Reply> {
        self.try_open(call).await?.try_finish().await
    }

    pub(crate) async fn open(&mut self, call: Call) -> Stream {
        self.try_open(call).await.unwrap()
    }

    async fn try_open(&mut self, call: Call) -> hyper::Result<Stream> {
        let mut request = call.request;
        let what = format!("an answer to {} {}", request.method(), request.uri());
        let response = within(&what, async {
            match self {
                Self::Http1(sender) => {
                    let host = call.client.address.to_string().parse().unwrap();
                    request.headers_mut().entry("host").or_insert(host);
                    sender.ready().await?;
                    sender.send_request(request).await
                }
                Self::Http2(sender) => sender.send_request(request).await,
            }
        });
        let (head, body) = response.await?.into_parts();
        Ok(Stream {
            status: head.status.as_u16(),
            headers: head.headers,
            body,
        })
    }
}

/// An answer whose body is still arriving. Dropping it hangs up.
#[derive(Debug)]
pub(crate) struct Stream {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Incoming,
}

impl Stream {
    /// The next piece of the body, or `None` at its end.
    pub(crate) async fn piece(&mut self) -> Option<Bytes> {
        let frame = within("a piece of the body", self.body.frame()).await?;
        frame.unwrap().into_data().ok()
    }

    pub(crate) async fn finish(self) -> Reply {
        self.try_finish().await.unwrap()
    }

    pub(crate) async fn try_finish(self) -> hyper::Result<Reply> {
        let body = within("the end of the body", self.body.collect()).await?;
        Ok(Reply {
            status: self.status,
            headers: self.headers,
            trailers: body.trailers().cloned().unwrap_or_default(),
            body: body.to_bytes(),
        })
    }
}

/// A whole answer.
#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
    pub(crate) trailers: HeaderMap,
}

impl Reply {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub(crate) fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    pub(crate) fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    /// Checks that the gateway itself refused with `status`, and gives the detail it stated.
    #[track_caller]
    pub(crate) fn refusal(&self, status: u16) -> String {
        assert_eq!(self.status, status, "{self:?}");
        let media_type = self.header("content-type");
        assert_eq!(media_type, Some("application/problem+json"), "{self:?}");
        let problem = self.json();
        assert_eq!(problem["status"], status);
        problem["detail"].as_str().unwrap().to_owned()
    }
}
