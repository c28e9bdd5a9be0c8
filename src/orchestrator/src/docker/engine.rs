//! Where the engine listens, and the calls that are made to it.

use std::fmt;
use std::io::{self, ErrorKind};
use std::os::unix::net::UnixStream;
use std::str::FromStr;
use std::time::Duration;

use bollard::API_DEFAULT_VERSION;
use bollard::errors::Error;
use bollard::exec::StartExecResults;
use bollard::models::ExecConfig;
use bollard::query_parameters::RemoveContainerOptions;
use futures_util::StreamExt;
use http::uri::Authority;
use tokio::time::Instant;

use super::container::Container;

/// How long the engine has to answer a question.
const ANSWER_SECONDS: u64 = 30;
/// How long it has to start, copy or remove a container, and to stop one beyond its grace period.
pub(super) const WORK_TIMEOUT: Duration = Duration::from_secs(120);

/// A value of `DOCKER_HOST`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EngineAddress {
    /// The path of a socket.
    Unix(String),
    /// A host and port that speak plain HTTP, as a socket proxy does.
    Tcp(Authority),
}

/// A socket that is missing, or closed to this user.
#[derive(Debug, thiserror::Error)]
#[error("cannot use the container engine's socket {path} (DOCKER_HOST): {cause}; {advice}")]
pub struct UnusableSocket {
    path: String,
    cause: io::Error,
    advice: &'static str,
}

impl Default for EngineAddress {
    fn default() -> Self {
        Self::Unix("/var/run/docker.sock".into())
    }
}

impl FromStr for EngineAddress {
    /// What was expected.
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let address = match text.split_once("://") {
            Some(("unix", path)) if path.starts_with('/') => Some(Self::Unix(path.into())),
            Some(("tcp" | "http", host)) if !host.contains('@') => {
                let host = host.trim_end_matches('/').parse::<Authority>().ok();
                host.filter(|it| it.port_u16().is_some()).map(Self::Tcp)
            }
            _ => None,
        };
        address.ok_or_else(|| "unix:///path/to/socket, or tcp://host:port without TLS".into())
    }
}

impl fmt::Display for EngineAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(path) => write!(f, "unix://{path}"),
            Self::Tcp(host) => write!(f, "tcp://{host}"),
        }
    }
}

impl EngineAddress {
    pub(super) fn check(&self) -> Result<(), UnusableSocket> {
        let Self::Unix(path) = self else {
            return Ok(());
        };
        let Err(cause) = UnixStream::connect(path) else {
            return Ok(());
        };
        let advice = match cause.kind() {
            ErrorKind::PermissionDenied => {
                "run the gateway as the socket's owner (user: \"0:0\" in a Compose file) or in \
                 its group (group_add)"
            }
            // Docker makes a folder in place of a mount's missing source.
            ErrorKind::ConnectionRefused if !std::path::Path::new(path).is_dir() => return Ok(()),
            _ => "mount the socket of Docker, or of `podman system service`, at that path",
        };
        Err(UnusableSocket {
            path: path.clone(),
            cause,
            advice,
        })
    }
}

/// A call that failed, in the engine's own words where it gave any.
#[derive(Debug)]
pub(super) struct EngineError(Error);

impl From<Error> for EngineError {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl EngineError {
    /// Whether the engine answered, so that the fault is not the connection's.
    pub(super) fn is_answer(&self) -> bool {
        matches!(
            self.0,
            Error::DockerResponseServerError { .. } | Error::JsonDataError { .. }
        )
    }
}

impl fmt::Display for EngineError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Error::DockerResponseServerError { message, .. }
        | Error::DockerStreamError { error: message } = &self.0
        {
            return f.write_str(message.trim());
        }
        let mut cause: &dyn std::error::Error = &self.0;
        while let Some(deeper) = cause.source() {
            cause = deeper;
        }
        write!(f, "{cause}")
    }
}

/// One look at a container.
pub(super) struct Sighting {
    pub(super) id: String,
    /// When the engine was asked. Answers come out of order, and the one asked for last holds.
    pub(super) asked_at: Instant,
    /// `None` if it is gone.
    pub(super) container: Option<Container>,
}

/// A client that speaks the engine's version of the API. It keeps no connection.
#[derive(Clone)]
pub(super) struct Engine(pub(super) bollard::Docker);

impl Engine {
    pub(super) async fn connect(address: &EngineAddress) -> Result<Self, EngineError> {
        let connect = match address {
            EngineAddress::Unix(_) => bollard::Docker::connect_with_unix,
            EngineAddress::Tcp(_) => bollard::Docker::connect_with_http,
        };
        let client = connect(&address.to_string(), ANSWER_SECONDS, API_DEFAULT_VERSION)?;
        Ok(Self(client.negotiate_version().await?))
    }

    pub(super) fn within(&self, timeout: Duration) -> bollard::Docker {
        self.0.clone().with_timeout(timeout)
    }

    pub(super) async fn look(self, id: String) -> Result<Sighting, EngineError> {
        let asked_at = Instant::now();
        let found = unless_gone(self.0.inspect_container(&id, None).await)?;
        Ok(Sighting {
            id,
            asked_at,
            container: found.map(Container::new),
        })
    }

    pub(super) async fn start(&self, id: &str) -> Result<(), EngineError> {
        self.within(WORK_TIMEOUT).start_container(id, None).await?;
        Ok(())
    }

    /// The engine sends the container's own stop signal, and kills it after its `grace`.
    pub(super) async fn stop(&self, id: &str, grace: Duration) -> Result<(), EngineError> {
        let client = self.within(WORK_TIMEOUT + grace);
        unless_gone(client.stop_container(id, None).await).map(drop)
    }

    /// Its anonymous volumes go with it. Named ones stay.
    pub(super) async fn remove(&self, id: &str) -> Result<(), EngineError> {
        let options = RemoveContainerOptions {
            v: true,
            force: true,
            link: false,
        };
        let client = self.within(WORK_TIMEOUT);
        unless_gone(client.remove_container(id, Some(options)).await).map(drop)
    }

    /// Runs a command in a container, and gives whether it succeeded.
    pub(super) async fn run(&self, id: &str, command: &[String]) -> Result<bool, EngineError> {
        let config = ExecConfig {
            cmd: Some(command.to_vec()),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            ..ExecConfig::default()
        };
        let exec = self.0.create_exec(id, config).await?.id;
        if let StartExecResults::Attached { mut output, input } =
            self.0.start_exec(&exec, None).await?
        {
            while let Some(Ok(_)) = output.next().await {}
            drop(input);
        }
        let ended = self.0.inspect_exec(&exec).await?;
        Ok(ended.running != Some(true) && ended.exit_code == Some(0))
    }
}

pub(super) fn unless_gone<T>(answer: Result<T, Error>) -> Result<Option<T>, EngineError> {
    match answer {
        Err(Error::DockerResponseServerError {
            status_code: 404, ..
        }) => Ok(None),
        // Podman's answer if it went during the call.
        Err(Error::DockerResponseServerError { message, .. })
            if message.ends_with("no such container") =>
        {
            Ok(None)
        }
        answer => Ok(Some(answer?)),
    }
}
