//! Works out a range, step or offset, which may be arithmetic such as `5m * 2`.

use super::Result;
use super::tokens::Token;
use crate::QueryError;

/// About 292 years, as in Prometheus.
const MAX_SECONDS: f64 = 9_223_372_036.0;

/// A range or a step, in seconds.
pub(super) fn length(tokens: &[Token<'_>]) -> Result<f64> {
    let seconds = bounded(whole(tokens)?)?;
    if seconds < 0.001 {
        return Err(QueryError::invalid("a range or step must be at least 1ms"));
    }
    Ok(seconds)
}

/// Takes an offset from the front of `tokens`. Arithmetic needs parentheses there, so that
/// `a offset 1m + 2` adds to `a`.
pub(super) fn offset(tokens: &mut &[Token<'_>]) -> Result<f64> {
    let sign = take_symbol(tokens, &["+", "-"]);
    let seconds = bounded(operand(tokens)?)?;
    Ok(if sign == Some("-") { -seconds } else { seconds })
}

fn bounded(seconds: f64) -> Result<f64> {
    if seconds.abs() <= MAX_SECONDS {
        return Ok(seconds);
    }
    Err(QueryError::invalid("a duration is out of range"))
}

fn expected() -> QueryError {
    QueryError::invalid("expected a duration, such as `30s` or `5m`")
}

fn whole(mut tokens: &[Token<'_>]) -> Result<f64> {
    let mut sum = product(&mut tokens)?;
    while let Some(symbol) = take_symbol(&mut tokens, &["+", "-"]) {
        let term = product(&mut tokens)?;
        sum += if symbol == "+" { term } else { -term };
    }
    tokens.is_empty().then_some(sum).ok_or_else(expected)
}

fn product(tokens: &mut &[Token<'_>]) -> Result<f64> {
    let mut product = power(tokens)?;
    while let Some(symbol) = take_symbol(tokens, &["*", "/", "%"]) {
        let factor = power(tokens)?;
        match symbol {
            "*" => product *= factor,
            "/" => product /= factor,
            _ => product %= factor,
        }
    }
    Ok(product)
}

fn power(tokens: &mut &[Token<'_>]) -> Result<f64> {
    if let Some(sign) = take_symbol(tokens, &["+", "-"]) {
        return power(tokens).map(|value| if sign == "-" { -value } else { value });
    }
    let base = operand(tokens)?;
    match take_symbol(tokens, &["^"]) {
        Some(_) => Ok(base.powf(power(tokens)?)),
        None => Ok(base),
    }
}

fn operand(tokens: &mut &[Token<'_>]) -> Result<f64> {
    let (value, used) = match *tokens {
        // SlimFaas allows a space before the unit.
        [Token::Number(count), Token::Word("s"), ..] => (*count, 2),
        [Token::Number(count), Token::Word("m"), ..] => (count * 60.0, 2),
        [Token::Number(count), Token::Word("h"), ..] => (count * 3600.0, 2),
        [Token::Number(seconds), ..] => (*seconds, 1),
        [Token::Group('(', inside), ..] => (whole(inside)?, 1),
        [Token::Word(name), Token::Group('(', inside), ..] => (call(name, inside)?, 2),
        _ => return Err(expected()),
    };
    *tokens = &tokens[used..];
    Ok(value)
}

fn call(name: &str, inside: &[Token<'_>]) -> Result<f64> {
    let arguments: Vec<_> = inside.split(|token| *token == Token::Symbol(",")).collect();
    let name = name.to_ascii_lowercase();
    match (name.as_str(), arguments.as_slice()) {
        ("min_of", [a, b]) => Ok(whole(a)?.min(whole(b)?)),
        ("max_of", [a, b]) => Ok(whole(a)?.max(whole(b)?)),
        ("step" | "range", _) => Err(QueryError::Experimental(name)),
        _ => Err(expected()),
    }
}

fn take_symbol(tokens: &mut &[Token<'_>], among: &[&str]) -> Option<&'static str> {
    match *tokens {
        [Token::Symbol(symbol), rest @ ..] if among.contains(symbol) => {
            *tokens = rest;
            Some(symbol)
        }
        _ => None,
    }
}
