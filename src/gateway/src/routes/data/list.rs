//! Writes a list as JSON, a page at a time.

use std::fmt::{Display, Write};

use axum::body::Body;
use futures_util::{StreamExt, stream};
use slimgate_store::{Error, Listing, Page, Space};

/// .NET counts 100 ns ticks from the year 1.
const UNIX_EPOCH_TICKS: i64 = 621_355_968_000_000_000;

/// A short list has a length. A long one streams, and breaks off if the store fails midway.
pub(super) async fn body(mut listing: Listing, space: Space) -> Result<Body, Error> {
    let page = listing.next_page().await?;
    let first = json(&page, space, true);
    if page.is_last {
        return Ok(first.into());
    }
    let rest = stream::try_unfold(Some(listing), move |listing| async move {
        let Some(mut listing) = listing else {
            return Ok::<_, Error>(None);
        };
        let page = listing.next_page().await?;
        let more = (!page.is_last).then_some(listing);
        Ok(Some((json(&page, space, false), more)))
    });
    Ok(Body::from_stream(stream::iter([Ok(first)]).chain(rest)))
}

fn json(page: &Page, space: Space, is_first: bool) -> String {
    // SlimFaas's lists spell "no expiry" differently.
    let never = match space {
        Space::Hashsets => "null",
        _ => "-1",
    };
    let mut text = String::from(if is_first { "[" } else { "" });
    for (at, line) in page.lines.iter().enumerate() {
        let comma = if is_first && at == 0 { "" } else { "," };
        // No character of an id needs escaping.
        let (id, ticks) = (&line.id, line.expiry.map(ticks));
        let ticks = ticks.as_ref().map_or(&never as &dyn Display, |ticks| ticks);
        write!(text, r#"{comma}{{"id":"{id}","expireAtUtcTicks":{ticks}}}"#)
            .expect("a string takes any text");
    }
    if page.is_last {
        text.push(']');
    }
    text
}

fn ticks(unix_milliseconds: u64) -> i64 {
    UNIX_EPOCH_TICKS.saturating_add_unsigned(unix_milliseconds.saturating_mul(10_000))
}
