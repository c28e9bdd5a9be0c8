//! The `prometheus.io/` annotations.

use crate::Endpoint;

/// Where a function's replicas show their metrics.
///
/// Prometheus reads these annotations too, so a bad one fails the scrape and not the function.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ScrapeSpec {
    /// `prometheus.io/scrape`.
    pub is_asked: bool,
    /// `prometheus.io/port`.
    pub port: Option<String>,
    /// `prometheus.io/path`.
    pub path: Option<String>,
    /// `prometheus.io/scheme`.
    pub scheme: Option<String>,
}

impl ScrapeSpec {
    /// Takes the annotation, if it is one of these.
    pub fn note(&mut self, name: &str, value: &str) {
        let text = || Some(value.to_owned()).filter(|it| !it.is_empty());
        match name.strip_prefix("prometheus.io/") {
            Some("scrape") => {
                self.is_asked = matches!(&*value.to_ascii_lowercase(), "true" | "1" | "yes");
            }
            Some("port") => self.port = text(),
            Some("path") => self.path = text(),
            Some("scheme") => self.scheme = text(),
            _ => {}
        }
    }

    /// Whether replicas are scraped.
    pub fn is_on(&self) -> bool {
        self.is_asked && self.port.is_some()
    }

    /// The URL for the replica at `endpoint`, whose port is `{port}` and whose `index` is `{replica}`.
    pub fn url(&self, endpoint: &Endpoint, index: usize) -> Result<http::Uri, &'static str> {
        let fill = |text: &Option<String>, default| {
            (text.as_deref().unwrap_or(default))
                .replace("{port}", &endpoint.port().to_string())
                .replace("{replica}", &index.to_string())
        };
        let port: std::num::NonZeroU16 = (fill(&self.port, "").parse())
            .map_err(|_| "prometheus.io/port is not a number from 1 to 65535")?;
        let scheme = fill(&self.scheme, "http").to_ascii_lowercase();
        if scheme != "http" && scheme != "https" {
            return Err("prometheus.io/scheme is neither http nor https");
        }
        let (host, path) = (endpoint.host(), fill(&self.path, "metrics"));
        let path = path.strip_prefix('/').unwrap_or(&path);
        let url = match host.contains(':') {
            true => format!("{scheme}://[{host}]:{port}/{path}"),
            false => format!("{scheme}://{host}:{port}/{path}"),
        };
        (url.parse()).map_err(|_| "prometheus.io/path is not a URL's path")
    }
}
