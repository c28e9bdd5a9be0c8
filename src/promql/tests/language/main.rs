//! The evaluator, the store and the parser of metrics pages, through their public interface.

#![expect(clippy::unwrap_used, reason = "a panic is how a test's helper fails")]

mod bounds;
mod pages;
mod properties;
mod scripts;
mod store;
mod triggers;

use std::time::Duration;

use slimgate_promql::{
    EvalError, Labels, Millis, Parser, Query, Scope, Scrape, ScrapeError, ScrapeLimits, Store,
    StoreFull, Wanted,
};

const OWNER: &str = "app";

fn wanted(query: &str) -> Wanted {
    Wanted::from_iter([&Query::parse(query).unwrap()])
}

/// Reads all metrics of a page.
fn read(page: impl AsRef<[u8]>) -> Result<Scrape, ScrapeError> {
    let everything = wanted(r#"{__name__!=""}"#);
    let mut parser = Parser::new(&everything, ScrapeLimits::default());
    parser.feed(page.as_ref())?;
    parser.finish()
}

fn scrape(store: &mut Store, pod: &str, second: Millis, page: &str) -> Result<(), StoreFull> {
    let added = Labels::from_iter([("pod", pod)]);
    store.append(OWNER, pod, &added, second * 1000, &read(page).unwrap())
}

fn scope(second: Millis) -> Scope<'static> {
    Scope {
        timeout: Duration::MAX,
        ..Scope::new(Some(OWNER), second * 1000, Duration::from_secs(15))
    }
}

fn value(store: &Store, second: Millis, query: &str) -> Result<f64, EvalError> {
    let parsed = Query::parse(query).unwrap_or_else(|error| panic!("{query}: {error}"));
    parsed.value(store, &scope(second))
}

fn refusal(query: &str) -> String {
    Query::parse(query).unwrap_err().to_string()
}
