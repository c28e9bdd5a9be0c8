//! Memory for each idle or slow connection, beside nginx's.

use std::any::Any;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use axum::body::Body;
use clap::value_parser;
use futures_util::{StreamExt, TryStreamExt, stream};
use http_body_util::BodyExt;
use hyper::Request;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto};
use tokio_util::either::Either;

use super::protocols::{Certificate, Protocol};
use super::servers::{Proxy, Upstream};
use super::{PREFIX, SMALL_BYTES};
use crate::process::{self, PATIENCE};
use crate::product::Builds;
use crate::report::Table;
use crate::{cores, pattern, usage};

const OPENED_AT_ONCE: usize = 32;
const SETTLING_TIME: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    builds: Builds,
    /// How many are held open
    #[arg(long, default_value_t = 10_000, value_parser = value_parser!(u32).range(1..=14_000))]
    connections: u32,
}

#[derive(Clone, Copy)]
enum State {
    Silent,
    HalfHead,
    AfterCall,
}

const CASES: [(Protocol, State, &str); 5] = [
    (Protocol::Http1, State::Silent, "nothing sent"),
    (Protocol::Http1, State::HalfHead, "half a head sent"),
    (Protocol::Http1, State::AfterCall, "idle after a call"),
    (Protocol::Tls, State::AfterCall, "idle after a call"),
    (Protocol::H2, State::AfterCall, "idle after a call"),
];

pub(crate) async fn run(options: Options) -> Result<()> {
    process::require(&["nginx"])?;
    let files = getrlimit(Resource::Nofile);
    let current = files.maximum;
    setrlimit(Resource::Nofile, Rlimit { current, ..files })?;
    let (proxy_core, load_core) = cores::pair()?;
    let builds = options.builds.resolve()?;
    let folder = tempfile::tempdir()?;
    let upstream = Upstream::start(folder.path(), load_core).await?;
    let certificate = Certificate::new(folder.path())?;

    let mut table = Table::new(&[
        "Connections",
        "Proxy",
        "Bytes each",
        "MiB before",
        "MiB with all",
        "A new call, ms",
    ]);
    for (protocol, state, title) in CASES {
        let caller = Caller::new(protocol, &certificate)?;
        for build in builds.iter().map(Some).chain([None]) {
            let proxy = protocol.proxy(build, &certificate, proxy_core, &upstream);
            let proxy = proxy.await?;
            let figures = measure(&proxy, &caller, state, options.connections as usize).await;
            let figures = figures.with_context(|| format!("{}, {title}", proxy.name))?;
            let names = [format!("{}, {title}", protocol.title()), proxy.name.clone()];
            table.row(names.into_iter().chain(figures));
        }
    }
    println!("{} connections.\n\n{table}", options.connections);
    Ok(())
}

async fn measure(
    proxy: &Proxy,
    caller: &Caller,
    state: State,
    count: usize,
) -> Result<[String; 4]> {
    let (id, port) = (proxy.process.id(), proxy.port);
    caller.open(port, State::AfterCall).await?;
    let before = usage::anonymous_mib(id)?;
    let opening = stream::iter(0..count).map(|_| caller.open(port, state));
    let held: Vec<_> = opening
        .buffer_unordered(OPENED_AT_ONCE)
        .try_collect()
        .await?;
    sleep(SETTLING_TIME).await;

    let started = Instant::now();
    caller.open(port, State::AfterCall).await?;
    let waited = started.elapsed();
    let (after, open) = (usage::anonymous_mib(id)?, usage::open_files(id)?);
    ensure!(open >= held.len(), "only {open} files are still open");
    Ok([
        format!("{:.0}", (after - before) * 1024.0 * 1024.0 / count as f64),
        format!("{before:.1}"),
        format!("{after:.1}"),
        format!("{:.1}", waited.as_secs_f64() * 1e3),
    ])
}

struct Caller {
    protocol: Protocol,
    tls: TlsConnector,
}

impl Caller {
    fn new(protocol: Protocol, certificate: &Certificate) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add(certificate.der.clone())?;
        #[expect(deprecated, reason = "ring is the provider that slimgate builds with")]
        let provider = crypto::ring::default_provider();
        let mut config = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        config.alpn_protocols = Vec::from_iter(protocol.is_http2().then(|| "h2".into()));
        let tls = Arc::new(config).into();
        Ok(Self { protocol, tls })
    }

    /// The connection stays open for as long as the result is kept.
    async fn open(&self, port: u16, state: State) -> Result<Box<dyn Any>> {
        let open = timeout(PATIENCE, self.bring_to(state, port)).await;
        open.context("no answer")?
    }

    async fn bring_to(&self, state: State, port: u16) -> Result<Box<dyn Any>> {
        let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
        socket.set_nodelay(true)?;
        // A reset leaves no port taken for the next case.
        rustix::net::sockopt::set_socket_linger(&socket, Some(Duration::ZERO))?;
        match state {
            State::Silent => return Ok(Box::new(socket)),
            State::HalfHead => {
                socket
                    .write_all(b"GET / HTTP/1.1\r\nHost: a\r\nX-Sl")
                    .await?;
                return Ok(Box::new(socket));
            }
            State::AfterCall => {}
        }
        let io = TokioIo::new(match self.protocol.is_tls() {
            true => Either::Left(self.tls.connect("localhost".try_into()?, socket).await?),
            false => Either::Right(socket),
        });
        let (response, sender): (_, Box<dyn Any>) = if self.protocol.is_http2() {
            let (mut sender, connection) = http2::handshake(TokioExecutor::new(), io).await?;
            tokio::spawn(connection);
            let request = Request::get(format!("https://localhost{PREFIX}/small"));
            let response = sender.send_request(request.body(Body::empty())?).await?;
            (response, Box::new(sender))
        } else {
            let (mut sender, connection) = http1::handshake(io).await?;
            tokio::spawn(connection);
            let request = Request::get(format!("{PREFIX}/small")).header("host", "localhost");
            let response = sender.send_request(request.body(Body::empty())?).await?;
            (response, Box::new(sender))
        };
        let (status, body) = (response.status(), response.collect().await?.to_bytes());
        let is_right = status == 200 && body == pattern::text(SMALL_BYTES);
        ensure!(is_right, "a wrong answer, with status {status}");
        Ok(sender)
    }
}
