//! The upstream and the proxies in front of it.

use std::any::Any;
use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use tokio::net::TcpStream;

use super::{ANSWERS, POST_BYTES, PREFIX, SMALL_BYTES, relay};
use crate::cores::Core;
use crate::process::{self, Process, free_ports};
use crate::product::Build;
use crate::{client, pattern};

/// A proxy to compare with.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Peer {
    Nginx,
    Haproxy,
    Traefik,
}

impl Peer {
    pub(super) fn program(self) -> &'static str {
        match self {
            Self::Nginx => "nginx",
            Self::Haproxy => "haproxy",
            Self::Traefik => "traefik",
        }
    }

    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::Nginx => "nginx",
            Self::Haproxy => "HAProxy",
            Self::Traefik => "Traefik",
        }
    }

    pub(crate) fn command(
        self,
        folder: &Path,
        port: u16,
        upstream: u16,
        threads: usize,
    ) -> Result<Command> {
        let (file, template, flags): (_, _, &[&str]) = match self {
            Self::Nginx => (
                "nginx.conf",
                include_str!("../../../config/nginx.conf"),
                &NGINX_FLAGS,
            ),
            Self::Haproxy => (
                "haproxy.cfg",
                include_str!("../../../config/haproxy.cfg"),
                &["-f"],
            ),
            Self::Traefik => (
                "traefik.yaml",
                include_str!("../../../config/traefik.yaml"),
                &["--configFile"],
            ),
        };
        let config = template
            .replace("@PORT@", &port.to_string())
            .replace("@UPSTREAM@", &upstream.to_string())
            .replace("@THREADS@", &threads.to_string())
            .replace("@MASTER@", if threads > 1 { "on" } else { "off" })
            .replace("@REUSEPORT@", if threads > 1 { "reuseport" } else { "" });
        fs::write(folder.join(file), config)?;
        let mut command = process::command(self.program(), folder);
        command.args(flags).arg(file);
        Ok(command)
    }
}

const NGINX_FLAGS: [&str; 5] = ["-p", ".", "-e", "stderr", "-c"];

/// What stands in for a function, until it is dropped.
pub(crate) struct Upstream {
    _server: Box<dyn Any>,
    pub(crate) port: u16,
}

impl Upstream {
    pub(super) fn new(server: impl Any, port: u16) -> Self {
        Self {
            _server: Box::new(server),
            port,
        }
    }

    /// An nginx.
    pub(crate) async fn start(folder: &Path, core: Core) -> Result<Self> {
        let port = free_ports(2)?;
        let post = pattern::text(POST_BYTES);
        let (head, tail) = post.split_at(POST_BYTES / 2);
        let config = include_str!("../../../config/upstream.conf")
            .replace("@PORT@", &port.to_string())
            .replace("@BARE_PORT@", &(port + 1).to_string())
            .replace("@SMALL@", &pattern::text(SMALL_BYTES))
            .replace("@POST_HEAD@", head)
            .replace("@POST_TAIL@", tail);
        fs::write(folder.join("upstream.conf"), config)?;
        for (path, bytes) in ANSWERS {
            fs::write(folder.join(path), pattern::text(bytes))?;
        }

        let mut command = process::command("nginx", folder);
        let mut process =
            core.run(|| Process::spawn(command.args(NGINX_FLAGS).arg("upstream.conf")))?;
        process
            .until(async || Ok(TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?))
            .await?;
        Ok(Self::new(process, port))
    }
}

/// A running proxy. On one core, each is one process.
pub(super) struct Proxy {
    pub(super) name: String,
    /// `None` for a build of slimgate, and for the relay.
    pub(super) peer: Option<Peer>,
    pub(super) process: Process,
    pub(super) port: u16,
}

impl Proxy {
    pub(super) fn is_slimgate(&self) -> bool {
        self.peer.is_none() && self.name != relay::NAME
    }

    pub(super) async fn peer(peer: Peer, folder: &Path, core: Core, to: &Upstream) -> Result<Self> {
        let port = free_ports(1)?;
        let command = peer.command(folder, port, to.port, core.count())?;
        Self::start(peer.program(), Some(peer), command, core, port).await
    }

    pub(super) async fn slimgate(
        build: &Build,
        folder: &Path,
        core: Core,
        to: &Upstream,
    ) -> Result<Self> {
        let port = free_ports(1)?;
        Self::start(
            &build.name,
            None,
            build.serve(folder, port, to.port)?,
            core,
            port,
        )
        .await
    }

    pub(super) async fn start(
        name: &str,
        peer: Option<Peer>,
        mut command: Command,
        core: Core,
        port: u16,
    ) -> Result<Self> {
        let mut process = core.run(|| Process::spawn(&mut command))?;
        process
            .until(async || client::get(port, &format!("{PREFIX}/small")).await)
            .await?;
        Ok(Self {
            name: name.into(),
            peer,
            process,
            port,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::LARGE_BYTES;
    use super::*;
    use crate::wrk::{Generator, Load};

    #[tokio::test]
    #[ignore = "needs nginx, wrk and two cores"]
    async fn one_wrong_byte_in_either_direction_is_a_wrong_answer() {
        let folder = tempfile::tempdir().unwrap();
        let (core, load_core) = crate::cores::pair().unwrap();
        let upstream = Upstream::start(folder.path(), load_core).await.unwrap();
        let proxy = Proxy::peer(Peer::Nginx, folder.path(), core, &upstream)
            .await
            .unwrap();
        let [small, post, large] = [SMALL_BYTES, POST_BYTES, LARGE_BYTES].map(pattern::text);
        let spoil = |text: &str| format!("{}!", &text[..text.len() - 1]);

        for (path, body, expected, is_right) in [
            ("post", Some(post.clone()), &small, true),
            ("post", Some(spoil(&post)), &small, false),
            ("large", None, &large, true),
            ("large", None, &spoil(&large), false),
        ] {
            let url = format!("{PREFIX}/{path}");
            let load = Load::new(folder.path(), url, 2, body.as_deref(), expected).unwrap();
            let answers = load.run(load_core, proxy.port, 1).await.unwrap();
            assert_eq!(
                (answers.right > 0, answers.failed == 0),
                (is_right, is_right),
                "{path}"
            );
        }
    }
}
