//! From a query's text to its plan.
//!
//! `promql-parser` owns the grammar and the type rules. The text is first split into `tokens`,
//! which bounds its size, and then spelled again by `dialect` in the form that the library takes.
//! `lower` and `calls` turn the library's tree into a plan.

mod calls;
mod dialect;
mod duration;
mod lower;
mod pattern;
mod tokens;

use crate::QueryError;
use crate::plan::Plan;

type Result<T> = std::result::Result<T, QueryError>;

pub(crate) fn plan(text: &str) -> Result<Plan> {
    let tokens = tokens::split(text)?;
    if tokens.is_empty() {
        return Err(QueryError::invalid("the query is empty"));
    }
    lower::plan(&dialect::parse(&tokens)?)
}
