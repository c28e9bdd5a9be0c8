//! URLs with placeholders for the facts of one pod, as in `SlimFaas__BaseFunctionUrl`.

use std::net::{IpAddr, Ipv4Addr};
use std::str::FromStr;

use slimgate_model::Endpoint;

const EXPECTED: &str = "an http or https URL, whose placeholders are among {pod_ip}, {pod_port}, \
                        {pod_port_N}, {pod_name}, {function_name}, {service_name} and {namespace}";

/// A URL that is valid once it is filled in. The default is `http://{pod_ip}:{pod_port}`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UrlTemplate(String);

/// The values of the placeholders.
#[derive(Clone, Copy, Debug)]
pub struct Place<'a> {
    /// `{pod_ip}`.
    pub ip: IpAddr,
    /// `{pod_port_N}`, from 0. The first is also `{pod_port}`.
    pub ports: &'a [u16],
    /// `{pod_name}`.
    pub pod: &'a str,
    /// `{function_name}`.
    pub function: &'a str,
    /// `{service_name}`.
    pub service: &'a str,
    /// `{namespace}`.
    pub namespace: &'a str,
}

impl Default for UrlTemplate {
    fn default() -> Self {
        Self("http://{pod_ip}:{pod_port}".into())
    }
}

impl FromStr for UrlTemplate {
    /// What was expected.
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let template = Self(text.to_owned());
        let sample = Place {
            ip: Ipv4Addr::LOCALHOST.into(),
            ports: &[80; 100],
            pod: "a",
            function: "a",
            service: "a",
            namespace: "a",
        };
        template.fill(&sample).map_err(|_| EXPECTED)?;
        Ok(template)
    }
}

impl UrlTemplate {
    /// Whether it leads to one pod, and not to a Service that picks among several.
    pub fn names_a_pod(&self) -> bool {
        self.has_address() || self.0.contains("{pod_name}")
    }

    /// Whether it holds the pod's address.
    pub fn has_address(&self) -> bool {
        self.0.contains("{pod_ip}")
    }

    /// The URL of `place`, or why it has none.
    pub fn fill(&self, place: &Place<'_>) -> Result<Endpoint, String> {
        let mut parts = self.0.split('{');
        let mut url = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let (name, rest) = part.split_once('}').ok_or(EXPECTED)?;
            let port = |index: usize| {
                let port = place.ports.get(index).map(u16::to_string);
                port.ok_or_else(|| format!("it declares no port for {{{name}}}"))
            };
            url += &match name {
                "pod_ip" if place.ip.is_ipv6() && !url.ends_with('[') => format!("[{}]", place.ip),
                "pod_ip" => place.ip.to_string(),
                "pod_port" => port(0)?,
                "pod_name" => place.pod.into(),
                "function_name" => place.function.into(),
                "service_name" => place.service.into(),
                "namespace" => place.namespace.into(),
                _ => {
                    let index = name.strip_prefix("pod_port_");
                    port(index.and_then(|it| it.parse().ok()).ok_or(EXPECTED)?)?
                }
            };
            url += rest;
        }
        (url.parse::<Endpoint>())
            .map_err(|error| format!("its URL is not valid: {}", error.fault()))
    }
}
