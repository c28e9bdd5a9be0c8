//! Splits a query into tokens, nested by their brackets.
//!
//! The limits here bound the depth of every tree that is made from the tokens, and so the stack
//! that parsing, evaluating and dropping a query take.

use promql_parser::util::parse_duration;

use super::Result;
use crate::QueryError;

const MAX_BYTES: usize = 16 << 10;
const MAX_NESTING: usize = 64;
const MAX_OPERATORS: usize = 256;

/// Each comes before those that it starts with.
const SYMBOLS: [&str; 18] = [
    "==", "=~", "!=", "!~", "<=", ">=", "=", "<", ">", "+", "-", "*", "/", "%", "^", ",", ":", "@",
];

#[derive(Debug, PartialEq)]
pub(super) enum Token<'a> {
    Word(&'a str),
    /// A number, or a duration in seconds.
    Number(f64),
    /// A string, with its quotes.
    Quoted(&'a str),
    Symbol(&'static str),
    /// An opening bracket, and all up to its partner.
    Group(char, Vec<Token<'a>>),
}

impl Token<'_> {
    /// Whether this is one of some keywords, which may be in any case.
    pub(super) fn is_any(&self, keywords: &[&str]) -> bool {
        matches!(self, Self::Word(word) if keywords.iter().any(|k| k.eq_ignore_ascii_case(word)))
    }

    pub(super) fn is_operator(&self) -> bool {
        matches!(self, Self::Symbol(symbol) if *symbol != ",")
            || self.is_any(&["and", "or", "unless", "atan2"])
    }
}

pub(super) fn split(text: &str) -> Result<Vec<Token<'_>>> {
    QueryError::check(text.len(), MAX_BYTES, "bytes")?;
    let mut scanner = Scanner {
        rest: text,
        open: Vec::new(),
        operators: 0,
    };
    scanner.group()
}

pub(super) fn partner(open: char) -> char {
    match open {
        '(' => ')',
        '[' => ']',
        _ => '}',
    }
}

struct Scanner<'a> {
    rest: &'a str,
    open: Vec<char>,
    operators: usize,
}

impl<'a> Scanner<'a> {
    /// Reads up to the end of the innermost open bracket, or of the text.
    fn group(&mut self) -> Result<Vec<Token<'a>>> {
        let open = self.open.last().copied();
        let mut tokens = Vec::new();
        loop {
            self.take_while(|c| c.is_whitespace() || c == '\u{feff}');
            match (self.rest.chars().next(), open) {
                (None, None) => return Ok(tokens),
                (None, Some(open)) => {
                    return Err(QueryError::invalid(format!("a `{open}` is not closed")));
                }
                (Some(next), Some(open)) if next == partner(open) => {
                    self.take(1);
                    return Ok(tokens);
                }
                (Some('#'), _) => _ = self.take_while(|c| !matches!(c, '\n' | '\r')),
                (Some(next), _) => {
                    let token = self.token(next)?;
                    self.operators += usize::from(token.is_operator() && open != Some('{'));
                    QueryError::check(self.operators, MAX_OPERATORS, "operators")?;
                    tokens.push(token);
                }
            }
        }
    }

    fn token(&mut self, first: char) -> Result<Token<'a>> {
        // A colon belongs to names, except where it sets a subquery's step apart.
        let colon_in_names = !self.open.contains(&'[');
        let in_name = |c: char| c.is_alphanumeric() || c == '_' || (c == ':' && colon_in_names);
        match first {
            '(' | '[' | '{' => {
                self.take(1);
                self.open.push(first);
                QueryError::check(self.open.len(), MAX_NESTING, "levels of brackets")?;
                let inside = self.group()?;
                self.open.pop();
                Ok(Token::Group(first, inside))
            }
            '"' | '\'' | '`' => self.quoted(first),
            '0'..='9' | '.' => self.number(),
            '$' => Err(QueryError::invalid(format!(
                "`{}` is a variable that has no value here",
                self.take_while(|c| in_name(c) || "${}".contains(c))
            ))),
            _ if in_name(first) => Ok(Token::Word(self.take_while(in_name))),
            _ => {
                let symbol = SYMBOLS.into_iter().find(|s| self.rest.starts_with(s));
                let symbol =
                    symbol.ok_or_else(|| QueryError::invalid(format!("unexpected {first:?}")))?;
                self.take(symbol.len());
                Ok(Token::Symbol(symbol))
            }
        }
    }

    fn quoted(&mut self, quote: char) -> Result<Token<'a>> {
        let mut characters = self.rest.char_indices().skip(1);
        while let Some((index, character)) = characters.next() {
            if character == quote {
                return Ok(Token::Quoted(self.take(index + 1)));
            }
            if character == '\\' && quote != '`' {
                characters.next();
            }
        }
        Err(QueryError::invalid(format!(
            "a string lacks its closing {quote}"
        )))
    }

    fn number(&mut self) -> Result<Token<'a>> {
        let is_hex = self.rest.starts_with("0x") || self.rest.starts_with("0X");
        let mut previous = ' ';
        let text = self.take_while(|c| {
            let is_exponent = matches!(std::mem::replace(&mut previous, c), 'e' | 'E') && !is_hex;
            c.is_ascii_alphanumeric() || "._".contains(c) || (is_exponent && "+-".contains(c))
        });
        let digits = text.replace('_', "");
        let whole = |digits, radix| u64::from_str_radix(digits, radix).ok().map(|n| n as f64);
        let value = if is_hex {
            whole(&digits[2..], 16)
        } else {
            let octal = digits.strip_prefix('0').and_then(|rest| whole(rest, 8));
            octal.or_else(|| digits.parse().ok()).or_else(|| span(text))
        };
        value.map(Token::Number).ok_or_else(|| {
            QueryError::invalid(format!("`{text}` is neither a number nor a duration"))
        })
    }

    fn take(&mut self, bytes: usize) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(bytes);
        taken
    }

    fn take_while(&mut self, mut belongs: impl FnMut(char) -> bool) -> &'a str {
        self.take(self.rest.find(|c| !belongs(c)).unwrap_or(self.rest.len()))
    }
}

/// The seconds in a duration such as `1h30m`.
fn span(text: &str) -> Option<f64> {
    // The library refuses zero, which is a valid offset.
    if let Some("ms" | "s" | "m" | "h" | "d" | "w" | "y") = text.strip_prefix('0') {
        return Some(0.0);
    }
    parse_duration(text).ok().map(|span| span.as_secs_f64())
}
