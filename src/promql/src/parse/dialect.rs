//! Spells a query the way `promql-parser` takes it, and has it parsed.
//!
//! The library lacks SlimFaas's forms and arithmetic in durations. It also panics on a huge
//! duration, and would compile regular expressions without our bounds and by other rules than
//! Prometheus's. So it gets durations as checked numbers, and patterns as marked plain values.

use std::sync::Once;

use promql_parser::parser::value::ValueType;
use promql_parser::parser::{self, Expr, Function};
use promql_parser::util::{escape_string, unquote_string};

use super::tokens::{Token, partner};
use super::{Result, duration};
use crate::QueryError;

/// The functions that stand for `min(a, b)` and `max(a, b)`.
pub(super) const LOWEST: &str = "__min__";
pub(super) const HIGHEST: &str = "__max__";
/// `(x) + __any__` is a vector to the library, whether `x` is a vector or a scalar.
pub(super) const ANY: &str = "__any__";
/// `a=~"x"` and `a!~"x"` become `a="…x"` with one of these in front.
pub(super) const MATCHES: &str = "\0=";
pub(super) const MATCHES_NOT: &str = "\0!";

pub(super) fn parse(tokens: &[Token<'_>]) -> Result<Expr> {
    static REGISTER: Once = Once::new();
    REGISTER.call_once(|| {
        let function =
            |name| Function::new(name, vec![ValueType::Vector], -1, ValueType::Scalar, false);
        parser::register_extra_functions([LOWEST, HIGHEST].map(function).into())
            .expect("PromQL has no functions of these names");
    });
    parser::parse(&expression(tokens)?).map_err(|message| match message.as_str() {
        "invalid promql query" => {
            QueryError::invalid("an operator, operand or comma is missing or out of place")
        }
        _ => QueryError::Invalid(message),
    })
}

fn expression(mut tokens: &[Token<'_>]) -> Result<String> {
    let mut parts = Vec::new();
    let mut after_operand = false;
    while let [token, rest @ ..] = tokens {
        tokens = rest;
        parts.push(match token {
            Token::Word(name) if token.is_any(&["sum", "avg", "min", "max"]) => {
                aggregation(name, &mut tokens)?
            }
            Token::Word(_) if after_operand && token.is_any(&["offset"]) => {
                format!("offset {:.3}", duration::offset(&mut tokens)?)
            }
            Token::Word(word) if after_operand && token.is_any(&["anchored", "smoothed"]) => {
                return Err(QueryError::Experimental(word.to_ascii_lowercase()));
            }
            Token::Word(name) if matches!(rest, [Token::Group('(', _), ..]) => {
                name.to_ascii_lowercase()
            }
            Token::Word(text) | Token::Symbol(text) => (*text).to_owned(),
            Token::Number(number) => format!("{number:?}"),
            Token::Quoted(literal) => quote(&unquote(literal, false)?),
            Token::Group('[', inside) => range(inside)?,
            Token::Group('{', inside) => matchers(inside)?,
            Token::Group(open, inside) => {
                format!("{open}{}{}", expression(inside)?, partner(*open))
            }
        });
        after_operand = !matches!(token, Token::Symbol(_));
    }
    Ok(parts.join(" "))
}

/// SlimFaas lets its four aggregations take a scalar, and `min` and `max` several arguments.
fn aggregation(name: &str, tokens: &mut &[Token<'_>]) -> Result<String> {
    let (modifier, body) = match *tokens {
        [Token::Group('(', body), ..] => (&tokens[..0], body),
        [word, Token::Group('(', _), Token::Group('(', body), ..]
            if word.is_any(&["by", "without"]) =>
        {
            (&tokens[..2], body)
        }
        _ => return Ok(name.to_owned()),
    };
    *tokens = &tokens[modifier.len() + 1..];

    let mut arguments = Vec::new();
    for argument in body.split(|token| *token == Token::Symbol(",")) {
        let text = expression(argument)?;
        // These are errors, which the library words better without the wrapping.
        let is_range = argument.iter().any(|t| matches!(t, Token::Group('[', _)));
        arguments.push(if is_range || argument.is_empty() {
            text
        } else {
            format!("({text}) + {ANY}")
        });
    }
    let name = match name.to_ascii_lowercase().as_str() {
        "min" if arguments.len() > 1 && modifier.is_empty() => LOWEST,
        "max" if arguments.len() > 1 && modifier.is_empty() => HIGHEST,
        _ => name,
    };
    let modifier = expression(modifier)?;
    Ok(format!("{name} {modifier} ({})", arguments.join(", ")))
}

fn range(inside: &[Token<'_>]) -> Result<String> {
    let mut parts = inside.splitn(2, |token| *token == Token::Symbol(":"));
    let length = duration::length(parts.next().unwrap_or_default())?;
    Ok(match parts.next() {
        None => format!("[{length:.3}]"),
        Some([]) => format!("[{length:.3}:]"),
        Some(step) => format!("[{length:.3}:{:.3}]", duration::length(step)?),
    })
}

fn matchers(inside: &[Token<'_>]) -> Result<String> {
    let malformed = || QueryError::invalid(r#"expected matchers such as `{a="x", b=~"y.*"}`"#);
    let mut parts = Vec::new();
    for matcher in inside.split(|token| *token == Token::Symbol(",")) {
        let label = match matcher.first() {
            None => String::new(),
            Some(Token::Word(label)) => quote(label),
            Some(Token::Quoted(label)) => quote(&unquote(label, false)?),
            Some(_) => return Err(malformed()),
        };
        parts.push(match matcher {
            [] | [Token::Quoted(_)] => label,
            [_, Token::Symbol(op @ ("=" | "!=")), Token::Quoted(value)] => {
                format!("{label}{op}{}", quote(&unquote(value, false)?))
            }
            [_, Token::Symbol(op @ ("=~" | "!~")), Token::Quoted(value)] => {
                let mark = if *op == "=~" { MATCHES } else { MATCHES_NOT };
                let marked = mark.to_owned() + &unquote(value, true)?;
                format!("{label}={}", quote(&marked))
            }
            _ => return Err(malformed()),
        });
    }
    Ok(format!("{{{}}}", parts.join(",")))
}

fn quote(text: &str) -> String {
    format!("\"{}\"", escape_string(text))
}

/// A string's value. SlimFaas takes escapes that Prometheus refuses, such as `\.`: in a pattern
/// they are left for the pattern, and elsewhere they stand for the second character.
fn unquote(literal: &str, is_pattern: bool) -> Result<String> {
    let is_raw = literal.starts_with('`');
    let mut strict = String::new();
    let mut characters = literal.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '\n' if !is_raw => strict.push_str(r"\n"),
            '\\' if !is_raw => {
                let is_known = |c: &char| r"abfnrtv\01234567xuU".contains(*c);
                match characters.next_if(|c| is_known(c) || literal.starts_with(*c)) {
                    Some(known) => strict.extend(['\\', known]),
                    None if is_pattern => strict.push_str(r"\\"),
                    None => {}
                }
            }
            _ => strict.push(character),
        }
    }
    let value = unquote_string(&strict).ok();
    value
        .filter(|value| !value.starts_with('\0'))
        .ok_or_else(|| QueryError::invalid(format!("{literal} is not a valid string")))
}
