//! Where a replica listens.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use http::Uri;
use serde::{Deserialize, Serialize};

/// An `http` or `https` URL, with an optional base path that is put before every call's path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Endpoint {
    tls: bool,
    authority: String,
    host: String,
    port: u16,
    base_path: String,
}

/// Why text is not an [`Endpoint`]. The text is left out, since it may hold a password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}; expected a URL such as http://10.0.0.7:8080 or https://api.example.com/v1")]
pub struct InvalidEndpoint(&'static str);

impl InvalidEndpoint {
    /// What is wrong, without what was expected.
    pub fn fault(&self) -> &'static str {
        self.0
    }
}

impl Endpoint {
    /// Whether calls go over TLS.
    pub fn is_tls(&self) -> bool {
        self.tls
    }

    /// `http` or `https`.
    pub fn scheme(&self) -> &'static str {
        if self.tls { "https" } else { "http" }
    }

    /// The host, and the port if one was written: the `Host` that the replica is sent.
    pub fn authority(&self) -> &str {
        &self.authority
    }

    /// The name or address alone, without brackets.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The address, unless the host is a name.
    pub fn ip(&self) -> Option<IpAddr> {
        self.host.parse().ok()
    }

    /// The port written, or the scheme's.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Empty, or a path that starts with a slash and does not end with one.
    pub fn base_path(&self) -> &str {
        &self.base_path
    }
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        Self {
            tls: false,
            authority: address.to_string(),
            host: address.ip().to_string(),
            port: address.port(),
            base_path: String::new(),
        }
    }
}

impl FromStr for Endpoint {
    type Err = InvalidEndpoint;

    fn from_str(text: &str) -> Result<Self, InvalidEndpoint> {
        let uri: Uri = (text.trim().parse()).map_err(|_| InvalidEndpoint("it is not a URL"))?;
        let (tls, usual_port) = match uri.scheme_str() {
            Some("http") => (false, 80),
            Some("https") => (true, 443),
            _ => return Err(InvalidEndpoint("its scheme is not http or https")),
        };
        let authority = (uri.authority().filter(|it| !it.host().is_empty()))
            .ok_or(InvalidEndpoint("it has no host"))?;
        if authority.as_str().contains('@') {
            return Err(InvalidEndpoint("it has a user name or password"));
        }
        if uri.query().is_some() || text.contains('#') {
            return Err(InvalidEndpoint("it has a query or a fragment"));
        }
        let port = match authority.port_u16() {
            Some(port @ 1..) => port,
            None if authority.host() == authority.as_str() => usual_port,
            _ => return Err(InvalidEndpoint("its port is not between 1 and 65535")),
        };
        Ok(Self {
            tls,
            authority: authority.as_str().to_owned(),
            host: authority.host().trim_matches(['[', ']']).to_owned(),
            port,
            base_path: uri.path().trim_end_matches('/').to_owned(),
        })
    }
}

impl TryFrom<String> for Endpoint {
    type Error = InvalidEndpoint;

    fn try_from(text: String) -> Result<Self, InvalidEndpoint> {
        text.parse()
    }
}

impl From<Endpoint> for String {
    fn from(endpoint: Endpoint) -> Self {
        endpoint.to_string()
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}://{}{}",
            self.scheme(),
            self.authority,
            self.base_path
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_give_host_port_and_base_path() {
        for (text, host, port, base) in [
            ("http://10.0.0.7:8080", "10.0.0.7", 8080, ""),
            ("HTTP://svc/", "svc", 80, ""),
            (" https://api.test/v1/ ", "api.test", 443, "/v1"),
            ("http://[::1]:81", "::1", 81, ""),
        ] {
            let endpoint: Endpoint = text.parse().unwrap();
            let parts = (endpoint.host(), endpoint.port(), endpoint.base_path());
            assert_eq!(parts, (host, port, base), "{text}");
        }
    }

    #[test]
    fn bad_urls_name_their_fault() {
        for (text, fault) in [
            ("localhost:8080", "scheme"),
            ("ftp://host", "scheme"),
            ("http://user:secret@host", "password"),
            ("http://host/?a=1", "query"),
            ("http://host:0", "port"),
            ("http://:80", "host"),
            ("http://a b", "not a URL"),
        ] {
            let error = text.parse::<Endpoint>().unwrap_err().to_string();
            assert!(error.contains(fault), "{text}: {error}");
        }
        assert!("http://host:99999".parse::<Endpoint>().is_err());
    }
}
