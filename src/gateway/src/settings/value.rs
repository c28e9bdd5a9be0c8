//! The types that a setting can have. Each parser's error says what it expected.

use std::fmt::Display;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use http::HeaderName;
use http::uri::Authority;
use ipnet::{IpNet, Ipv4Net};
use slimgate_model::headers;

/// Turns trimmed text into a value, or into a phrase that follows "expected".
pub(super) trait Parse<T>: Fn(&str) -> Result<T, String> {}

impl<T, F: Fn(&str) -> Result<T, String>> Parse<T> for F {}

/// For a setting whose default is to have no value.
pub(super) fn some<T>(parse: impl Parse<T>) -> impl Parse<Option<T>> {
    move |text: &str| parse(text).map(Some)
}

/// One of a few words, in any case.
pub(super) fn one_of<T: Copy>(choices: &[(&str, T)]) -> impl Parse<T> {
    move |text: &str| {
        let found = choices
            .iter()
            .find(|(word, _)| word.eq_ignore_ascii_case(text));
        found.map(|&(_, value)| value).ok_or_else(|| {
            let words: Vec<_> = choices.iter().map(|&(word, _)| word).collect();
            format!("one of {}", words.join(", "))
        })
    }
}

pub(super) fn boolean(text: &str) -> Result<bool, String> {
    text.to_ascii_lowercase()
        .parse()
        .map_err(|_| "true or false".into())
}

pub(super) fn whole<T: FromStr + PartialOrd + Display>(range: RangeInclusive<T>) -> impl Parse<T> {
    within("a whole number", range)
}

pub(super) fn decimal(range: RangeInclusive<f64>) -> impl Parse<f64> {
    within("a number", range)
}

fn within<T: FromStr + PartialOrd + Display>(
    kind: &'static str,
    range: RangeInclusive<T>,
) -> impl Parse<T> {
    move |text: &str| {
        // Some tools write every JSON number with a point.
        let text = text.strip_suffix(".0").unwrap_or(text);
        let number = text.parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| format!("{kind} from {} to {}", range.start(), range.end()))
    }
}

/// Whole seconds, up to a day.
pub(super) fn seconds(least: u64) -> impl Parse<Duration> {
    let parse = within("a whole number of seconds", least..=86_400);
    move |text: &str| parse(text).map(Duration::from_secs)
}

/// Whole milliseconds, up to a day.
pub(super) fn milliseconds(text: &str) -> Result<Duration, String> {
    within("a whole number of milliseconds", 0..=86_400_000)(text).map(Duration::from_millis)
}

pub(super) fn address(text: &str) -> Result<IpAddr, String> {
    let bare = text
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'));
    (bare.unwrap_or(text).parse()).map_err(|_| "an IP address, such as 127.0.0.1 or ::".into())
}

/// A network, or one address. Callers are compared as IPv4 where they can be, so this is too.
pub(super) fn network(text: &str) -> Result<IpNet, String> {
    let network = (text.parse().or_else(|_| address(text).map(IpNet::from)))
        .map_err(|_| "an IP address or a network, such as 10.0.0.0/8")?;
    if let IpNet::V6(v6) = network
        && let Some(v4) = v6.addr().to_ipv4_mapped()
        && let Some(length) = v6.prefix_len().checked_sub(96)
    {
        return Ok(Ipv4Net::new_assert(v4, length).trunc().into());
    }
    Ok(network.trunc())
}

/// `*`, or an origin as a browser writes it.
pub(super) fn origin(text: &str) -> Result<String, String> {
    if text == "*" {
        return Ok(text.into());
    }
    let origin = text.trim_end_matches('/').to_ascii_lowercase();
    let is_host = |host: &str| !host.contains(['*', '@', ';']) && host.parse::<Authority>().is_ok();
    let default_port = match origin.split_once("://") {
        Some(("http", host)) if is_host(host) => ":80",
        Some(("https", host)) if is_host(host) => ":443",
        Some((scheme, host)) if !scheme.is_empty() && is_host(host) => "",
        _ => {
            return Err(
                "* or origins with no path or wildcard, such as https://app.example.com".into(),
            );
        }
    };
    Ok(origin.strip_suffix(default_port).unwrap_or(&origin).into())
}

pub(super) fn path(text: &str) -> Result<String, String> {
    if text.starts_with('/') {
        Ok(text.into())
    } else {
        Err("a path that starts with /".into())
    }
}

/// What can follow `Bearer ` in a header, and be read back the same.
pub(super) fn token(text: &str) -> Result<String, String> {
    if text.len() <= 4096 && text.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Ok(text.into());
    }
    Err("at most 4096 visible ASCII characters with no spaces, to fit a Bearer header".into())
}

/// A header whose value a caller may choose.
pub(super) fn mapped_header(text: &str) -> Result<HeaderName, String> {
    let name: HeaderName = text
        .parse()
        .map_err(|_| "a header name, such as X-Session-Id")?;
    if headers::is_framing(&name) || headers::is_hop_by_hop(&name) || headers::is_forwarding(&name)
    {
        return Err("a header that is not a framing, hop-by-hop or forwarding header".into());
    }
    Ok(name)
}

/// The port of the first `http://` address in a list such as `https://+:443;http://+:8080`.
pub(super) fn first_http_port(urls: &str) -> Option<u16> {
    urls.to_ascii_lowercase().split(';').find_map(|url| {
        let host = url.trim().strip_prefix("http://")?.trim_end_matches('/');
        host.rsplit_once(':')?.1.parse().ok()
    })
}
