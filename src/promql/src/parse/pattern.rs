//! Compiles a query's regular expressions, which are in Go's syntax and match whole values.

use regex::{Regex, RegexBuilder};

use super::Result;
use crate::QueryError;
use crate::selector::Test;

const MAX_PATTERNS: usize = 64;
/// Ignoring case in one of these takes milliseconds, before the limit on size applies.
const MAX_UNICODE_CLASSES: usize = 16;
/// For a compiled pattern, and again for its cache.
const MAX_BYTES: usize = 1 << 20;

/// Counts what the patterns of one query cost.
#[derive(Default)]
pub(super) struct Patterns {
    compiled: usize,
    unicode_classes: usize,
}

impl Patterns {
    pub(super) fn test(&mut self, pattern: &str) -> Result<Test> {
        if pattern.contains(|c| r"\.+*?()[]{}^$".contains(c)) {
            return self.compile(pattern).map(Test::Pattern);
        }
        let mut values: Vec<_> = pattern.split('|').map(str::to_owned).collect();
        values.sort();
        values.dedup();
        Ok(Test::OneOf(values))
    }

    pub(super) fn compile(&mut self, pattern: &str) -> Result<Regex> {
        let translated = self.translate(pattern)?;
        self.compiled += 1;
        QueryError::check(self.compiled, MAX_PATTERNS, "regular expressions")?;
        QueryError::check(self.unicode_classes, MAX_UNICODE_CLASSES, "Unicode classes")?;
        RegexBuilder::new(&format!("^(?s:{translated})$"))
            .octal(true)
            .nest_limit(32)
            .size_limit(MAX_BYTES)
            .dfa_size_limit(MAX_BYTES)
            .build()
            .map_err(|error| {
                // The earlier lines draw the translated pattern, which the user did not write.
                let error = error.to_string();
                let cause = error.lines().last().unwrap_or_default();
                invalid(pattern, cause.trim_start_matches("error: "))
            })
    }

    /// Go's `\d`, `\w`, `\s` and `\b` are ASCII only, it has `\Q…\E`, and more characters are
    /// plain in it: a brace that starts no count, and `[`, `&`, `~` and `--` in a class.
    fn translate(&mut self, pattern: &str) -> Result<String> {
        let mut out = String::new();
        let (mut in_class, mut ignores_case, mut opened_group) = (false, false, false);
        let mut rest = pattern;
        while let Some(first) = rest.chars().next() {
            let after = &rest[first.len_utf8()..];
            let was_in_class = in_class;
            let (text, used) = match first {
                '\\' => self.escape(rest),
                '[' if !in_class => {
                    in_class = true;
                    let opening = ["[^]", "[]", "[^"].iter().find(|o| rest.starts_with(**o));
                    verbatim(rest, opening.map_or(1, |opening| opening.len()))
                }
                '[' if starts_named_class(after) => through(rest, ']'),
                '[' | '&' | '~' if in_class => (format!(r"\{first}"), 1),
                '-' if in_class && out.ends_with('-') => (r"\-".to_owned(), 1),
                '{' if !starts_count(after) => (r"\{".to_owned(), 1),
                '?' if !in_class && opened_group => {
                    let flags = after
                        .split(|c: char| c != '-' && !c.is_ascii_alphabetic())
                        .next();
                    let flags = flags.unwrap_or_default();
                    if flags.contains(['x', 'u', 'R']) {
                        return Err(invalid(pattern, "the flags are `i`, `m`, `s` and `U`"));
                    }
                    ignores_case |= flags.contains('i');
                    verbatim(rest, 1)
                }
                _ => {
                    in_class &= first != ']';
                    verbatim(rest, first.len_utf8())
                }
            };
            self.unicode_classes += usize::from(ignores_case && was_in_class && is_wide(&text));
            opened_group = text == "(" || (opened_group && text.is_empty());
            out.push_str(&text);
            rest = &rest[used..];
        }
        Ok(out)
    }

    /// Translates the escape that starts `rest`, and says how long it is.
    fn escape(&mut self, rest: &str) -> (String, usize) {
        let Some(letter) = rest[1..].chars().next() else {
            return verbatim(rest, 1);
        };
        let same = match letter {
            'd' => "[0-9]",
            'D' => "[^0-9]",
            'w' => "[0-9A-Za-z_]",
            'W' => "[^0-9A-Za-z_]",
            's' => r"[\t\n\f\r ]",
            'S' => r"[^\t\n\f\r ]",
            'b' => r"(?-u:\b)",
            'B' => r"(?-u:\B)",
            '<' => "<",
            '>' => ">",
            'Q' => {
                let end = rest.find(r"\E");
                let plain = regex::escape(&rest[2..end.unwrap_or(rest.len())]);
                return (plain, end.map_or(rest.len(), |end| end + 2));
            }
            'p' | 'P' | 'x' | 'u' | 'U' => {
                let braced = rest[2..].starts_with('{');
                self.unicode_classes += usize::from(braced || letter != 'x');
                return if braced {
                    through(rest, '}')
                } else {
                    verbatim(rest, 2)
                };
            }
            _ => return verbatim(rest, 1 + letter.len_utf8()),
        };
        (same.to_owned(), 2)
    }
}

fn invalid(pattern: &str, cause: &str) -> QueryError {
    QueryError::invalid(format!("bad regular expression `{pattern}`: {cause}"))
}

/// Whether an item can stretch its class over much of Unicode.
fn is_wide(item: &str) -> bool {
    item.starts_with("[^") || item.starts_with("[:^") || item.contains(|c| c >= '\u{800}')
}

/// Whether what follows a `[` is like `:alpha:]` or `:^alpha:]`.
fn starts_named_class(text: &str) -> bool {
    let name = text.strip_prefix(":^").or_else(|| text.strip_prefix(':'));
    name.is_some_and(|name| {
        name.trim_start_matches(|c: char| c.is_ascii_lowercase())
            .starts_with(":]")
    })
}

fn verbatim(rest: &str, bytes: usize) -> (String, usize) {
    (rest[..bytes].to_owned(), bytes)
}

fn through(rest: &str, last: char) -> (String, usize) {
    verbatim(rest, rest.find(last).map_or(rest.len(), |index| index + 1))
}

/// Whether what follows a `{` is `2}`, `2,}` or `2,5}`.
fn starts_count(text: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    let rest = text.trim_start_matches(is_digit);
    let rest = rest.strip_prefix(',').unwrap_or(rest);
    text.starts_with(is_digit) && rest.trim_start_matches(is_digit).starts_with('}')
}
