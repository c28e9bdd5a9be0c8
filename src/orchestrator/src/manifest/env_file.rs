//! Env files: one `NAME=value` a line. A message never repeats a line, which may be a secret.

use super::source::Source;
use super::{Problem, variables};

/// The variables of a file, in order.
pub(super) fn parse(file: &Source, problems: &mut Vec<Problem>) -> Vec<(String, String)> {
    let mut found = Vec::new();
    let lines = file.text.lines().flat_map(|line| line.split('\r'));
    for (line, number) in lines.map(str::trim).zip(1..) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        match assignment(line) {
            Ok(variable) => found.push(variable),
            Err(fault) => problems.push(file.line(number).problem(fault)),
        }
    }
    found
}

fn assignment(line: &str) -> Result<(String, String), &'static str> {
    let (name, value) =
        (line.split_once('=')).ok_or("this line has no '=': expected NAME=value")?;
    let name = match name.trim().split_once(char::is_whitespace) {
        Some(("export", name)) => name.trim(),
        _ => name.trim(),
    };
    if !variables::is_name(name) {
        return Err(
            "this line has a bad name: expected letters, digits or '_', and no digit first",
        );
    }
    let mut quoted = value.trim_start().chars();
    let value = match quoted.next() {
        Some(quote @ ('"' | '\'')) => unquote(quoted, quote)?,
        _ => before_comment(value).trim().to_owned(),
    };
    Ok((name.to_owned(), value))
}

/// Reads what follows an opening `quote`.
fn unquote(mut rest: std::str::Chars<'_>, quote: char) -> Result<String, &'static str> {
    let mut value = String::new();
    let mut next =
        || (rest.next()).ok_or("this line's quote is not closed: a value must be on one line");
    loop {
        match next()? {
            end if end == quote => break,
            '\\' if quote == '"' => match next()? {
                'n' => value.push('\n'),
                'r' => value.push('\r'),
                't' => value.push('\t'),
                itself @ ('\\' | '"') => value.push(itself),
                other => value.extend(['\\', other]),
            },
            other => value.push(other),
        }
    }
    let rest = rest.as_str().trim_start();
    if rest.is_empty() || rest.starts_with('#') {
        Ok(value)
    } else {
        Err("this line has text after its closing quote")
    }
}

fn before_comment(text: &str) -> &str {
    let mut marks = text.match_indices('#').map(|(at, _)| &text[..at]);
    (marks.find(|before| before.ends_with(char::is_whitespace))).unwrap_or(text)
}
