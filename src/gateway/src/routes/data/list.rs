//! Writes a list as JSON, a page at a time.

use std::fmt::Write;

use axum::body::Body;
use futures_util::{StreamExt, stream};
use slimgate_store::{Error, Listing, Page};

/// .NET counts 100 ns ticks from the year 1.
const UNIX_EPOCH_TICKS: i64 = 621_355_968_000_000_000;

/// A short list has a length. A long one streams, and breaks off if the store fails midway.
pub(super) async fn body(mut listing: Listing) -> Result<Body, Error> {
    let page = listing.next_page().await?;
    let first = json(&page, true);
    if page.is_last {
        return Ok(first.into());
    }
    let rest = stream::try_unfold(Some(listing), |listing| async {
        let Some(mut listing) = listing else {
            return Ok::<_, Error>(None);
        };
        let page = listing.next_page().await?;
        let more = (!page.is_last).then_some(listing);
        Ok(Some((json(&page, false), more)))
    });
    Ok(Body::from_stream(stream::iter([Ok(first)]).chain(rest)))
}

fn json(page: &Page, is_first: bool) -> String {
    let mut text = String::from(if is_first { "[" } else { "" });
    for (at, line) in page.lines.iter().enumerate() {
        let comma = if is_first && at == 0 { "" } else { "," };
        // No character of an id needs escaping.
        let (id, ticks) = (&line.id, line.expiry.map_or(-1, ticks));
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
