//! One connection to a broker: TLS, the login, and one request at a time.

use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use futures_util::{SinkExt, StreamExt};
use kafka_protocol::ResponseError;
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::{
    RequestHeader, ResponseHeader, SaslAuthenticateRequest, SaslHandshakeRequest,
};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
use rsasl::prelude::{Mechname, SASLClient, SASLConfig};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::codec::{Framed, LengthDelimitedCodec};
use tokio_util::either::Either;

use super::{KafkaOptions, KafkaSasl, LoadTls};

/// Room for a topic of a hundred thousand partitions.
const MAX_ANSWER_BYTES: usize = 16 << 20;

pub(super) struct Connection {
    frames: Framed<Either<TcpStream, TlsStream<TcpStream>>, LengthDelimitedCodec>,
    client_id: StrBytes,
    requests: i32,
}

impl Connection {
    /// Connects to `address`, which is `host:port`, and logs in.
    pub(super) async fn open(
        address: &str,
        options: &KafkaOptions,
        load_tls: LoadTls,
    ) -> anyhow::Result<Self> {
        let (host, port) = address.rsplit_once(':').context("it has no port")?;
        let host = host.trim_matches(['[', ']']);
        let socket = TcpStream::connect((host, port.parse()?)).await?;
        socket.set_nodelay(true)?;
        let socket = match &options.tls {
            None => Either::Left(socket),
            Some(files) => {
                let tls = TlsConnector::from(Arc::new(load_tls(files)?));
                Either::Right(tls.connect(host.to_owned().try_into()?, socket).await?)
            }
        };
        let mut codec = LengthDelimitedCodec::builder();
        let mut connection = Self {
            frames: codec.max_frame_length(MAX_ANSWER_BYTES).new_framed(socket),
            client_id: options.client_id.clone().into(),
            requests: 0,
        };
        if let Some(login) = &options.sasl {
            connection.log_in(login).await.context("the login failed")?;
        }
        Ok(connection)
    }

    /// After an error, or if this is cancelled, the connection is of no more use.
    pub(super) async fn ask<R: Request>(
        &mut self,
        request: &R,
        version: i16,
    ) -> anyhow::Result<R::Response> {
        self.requests = self.requests.wrapping_add(1);
        let mut frame = Vec::new();
        RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.requests)
            .with_client_id(Some(self.client_id.clone()))
            .encode(&mut frame, R::header_version(version))?;
        request.encode(&mut frame, version)?;
        self.frames.send(bytes::Bytes::from(frame)).await?;

        let hint = "it gave no Kafka answer, as when Kafka__SecurityProtocol is not its own";
        let mut frame = self
            .frames
            .next()
            .await
            .context(hint)?
            .context(hint)?
            .freeze();
        let header = ResponseHeader::decode(&mut frame, R::Response::header_version(version))?;
        ensure!(header.correlation_id == self.requests, hint);
        R::Response::decode(&mut frame, version)
    }

    async fn log_in(&mut self, login: &KafkaSasl) -> anyhow::Result<()> {
        let handshake = SaslHandshakeRequest::default().with_mechanism(login.mechanism.into());
        let offer = self.ask(&handshake, 1).await?;
        if offer.error_code != 0 {
            let offered: Vec<_> = offer.mechanisms.iter().map(StrBytes::as_str).collect();
            bail!(
                "it offers [{}], and not {}",
                offered.join(", "),
                login.mechanism
            );
        }
        let config =
            SASLConfig::with_credentials(None, login.username.clone(), login.password.clone())?;
        let mechanism = Mechname::parse(login.mechanism.as_bytes())?;
        let mut session = SASLClient::new(config).start_suggested(&[mechanism])?;
        let mut challenge: Option<bytes::Bytes> = None;
        loop {
            let mut message = Vec::new();
            let state = session.step(challenge.as_deref(), &mut message)?;
            if state.has_sent_message() {
                let step = SaslAuthenticateRequest::default().with_auth_bytes(message.into());
                let answer = self.ask(&step, 0).await?;
                checked(answer.error_code)?;
                challenge = Some(answer.auth_bytes);
            }
            if state.is_finished() {
                return Ok(());
            }
        }
    }
}

pub(super) fn checked(error_code: i16) -> Result<(), ResponseError> {
    error_code.err().map_or(Ok(()), Err)
}
