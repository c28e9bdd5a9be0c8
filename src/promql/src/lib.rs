//! A store of recent samples, and a PromQL evaluator over it.
//!
//! Nothing here does I/O or knows the time of day. The caller fetches a metrics page, feeds it
//! to a [`Parser`], appends the result to a [`Store`], and asks a [`Query`] for its number.
//!
//! ```
//! use std::time::Duration;
//! use slimgate_promql::{Labels, Parser, Query, Scope, ScrapeLimits, Store, Wanted};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let query = Query::parse(r#"sum(jobs_waiting{job="mailer"})"#)?;
//! let wanted = Wanted::from_iter([&query]);
//!
//! let mut parser = Parser::new(&wanted, ScrapeLimits::default());
//! parser.feed(b"jobs_waiting{kind=\"a\"} 3\njobs_waiting{kind=\"b\"} 4\nunused 1\n")?;
//! let added = Labels::from_iter([("job", "mailer"), ("pod", "mailer-0")]);
//! let mut store = Store::default();
//! store.append("mailer", "mailer-0", &added, 1_000, &parser.finish()?)?;
//!
//! let scope = Scope::new(Some("mailer"), 2_000, Duration::from_secs(15));
//! assert_eq!(query.value(&store, &scope)?, 7.0);
//! # Ok(())
//! # }
//! ```

mod error;
mod eval;
mod exposition;
mod labels;
mod parse;
mod plan;
mod query;
mod reduce;
mod selector;
mod series;
mod store;
mod wanted;

pub use error::{EvalError, Note, QueryError};
pub use exposition::{Parser, Scrape, ScrapeError, ScrapeLimits};
pub use labels::Labels;
pub use query::{Answer, Expression, Query, Scope, Value};
pub use series::{Millis, Point};
pub use store::{Counts, Store, StoreFull, StoreLimits};
pub use wanted::Wanted;
