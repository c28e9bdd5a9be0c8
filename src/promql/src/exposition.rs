//! Reads a metrics page in the Prometheus text or OpenMetrics format, piece by piece.
//!
//! The two formats differ in comments, timestamps and exemplars. None of those is kept, so one
//! grammar reads both.

use std::borrow::Cow;

use thiserror::Error;

use crate::labels::NAME;
use crate::{Labels, Wanted};

/// Far more than any exporter gives a series. A label costs more in memory than in the text.
const MAX_LABELS: usize = 128;

/// How large a page may be.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ScrapeLimits {
    /// The whole page.
    pub response_bytes: usize,
    /// One line, without its line feed.
    pub line_bytes: usize,
    /// Series with a wanted name.
    pub series: usize,
}

impl Default for ScrapeLimits {
    fn default() -> Self {
        Self {
            response_bytes: 8 << 20,
            line_bytes: 64 << 10,
            series: 10_000,
        }
    }
}

/// Why a page is discarded.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
pub enum ScrapeError {
    /// It passes [`ScrapeLimits::response_bytes`].
    #[error("the page is larger than {0} bytes")]
    ResponseTooLarge(usize),
    /// It passes [`ScrapeLimits::line_bytes`].
    #[error("a line is longer than {0} bytes")]
    LineTooLong(usize),
    /// It passes [`ScrapeLimits::series`].
    #[error("the page has more than {0} of the series that queries name")]
    TooManySeries(usize),
    /// It is in neither format.
    #[error("line {line} is not a sample: {problem}")]
    Malformed {
        /// The line's number, from 1.
        line: usize,
        /// What is wrong with it.
        problem: &'static str,
    },
}

/// The samples that one target had at one time.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Scrape(Vec<(Labels, f64)>);

impl Scrape {
    /// Adds a sample, unless it is NaN or infinite. See [`Labels::metric`].
    pub fn push(&mut self, labels: Labels, value: f64) {
        if value.is_finite() {
            self.0.push((labels, value));
        }
    }

    /// The samples, in the order of the page.
    pub fn iter(&self) -> impl Iterator<Item = (&Labels, f64)> {
        self.0.iter().map(|(labels, value)| (labels, *value))
    }

    /// The number of samples.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there is no sample.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Turns the pieces of a page into a [`Scrape`] of the wanted metrics. It holds one line of the
/// text at most, and reads the line of another metric no further than its name.
#[derive(Debug)]
pub struct Parser<'a> {
    wanted: &'a Wanted,
    limits: ScrapeLimits,
    /// The start of a line whose end has not come yet.
    partial: Vec<u8>,
    bytes: usize,
    lines: usize,
    scrape: Scrape,
}

impl<'a> Parser<'a> {
    /// A parser for one page.
    pub fn new(wanted: &'a Wanted, limits: ScrapeLimits) -> Self {
        Self {
            wanted,
            limits,
            partial: Vec::new(),
            bytes: 0,
            lines: 0,
            scrape: Scrape::default(),
        }
    }

    /// Reads the next piece, which may end anywhere.
    ///
    /// # Errors
    ///
    /// If the page breaks a limit or the format. The whole page is then to be discarded.
    pub fn feed(&mut self, mut piece: &[u8]) -> Result<(), ScrapeError> {
        self.bytes = self.bytes.saturating_add(piece.len());
        if self.bytes > self.limits.response_bytes {
            return Err(ScrapeError::ResponseTooLarge(self.limits.response_bytes));
        }
        loop {
            let end = memchr::memchr(b'\n', piece);
            if self.partial.len() + end.unwrap_or(piece.len()) > self.limits.line_bytes {
                return Err(ScrapeError::LineTooLong(self.limits.line_bytes));
            }
            let Some(end) = end else {
                self.partial.extend_from_slice(piece);
                return Ok(());
            };
            if self.partial.is_empty() {
                self.line(&piece[..end])?;
            } else {
                let mut line = std::mem::take(&mut self.partial);
                line.extend_from_slice(&piece[..end]);
                self.line(&line)?;
            }
            piece = &piece[end + 1..];
        }
    }

    /// Ends the page.
    ///
    /// # Errors
    ///
    /// As [`Self::feed`], for a last line without a line feed.
    pub fn finish(mut self) -> Result<Scrape, ScrapeError> {
        let last = std::mem::take(&mut self.partial);
        self.line(&last)?;
        Ok(self.scrape)
    }

    fn line(&mut self, line: &[u8]) -> Result<(), ScrapeError> {
        self.lines += 1;
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        let line = line.trim_ascii();
        if matches!(line.first(), None | Some(b'#')) {
            return Ok(());
        }
        let malformed = |problem| ScrapeError::Malformed {
            line: self.lines,
            problem,
        };
        if let Some((labels, value)) = Line(line).sample(self.wanted).map_err(malformed)? {
            self.scrape.push(labels, value);
        }
        if self.scrape.len() > self.limits.series {
            return Err(ScrapeError::TooManySeries(self.limits.series));
        }
        Ok(())
    }
}

/// What is left of a line.
struct Line<'a>(&'a [u8]);

type Problem = &'static str;
type Pairs<'a> = Vec<(Cow<'a, str>, Cow<'a, str>)>;

fn text(bytes: &[u8]) -> Result<&str, Problem> {
    str::from_utf8(bytes).map_err(|_| "it is not UTF-8")
}

impl<'a> Line<'a> {
    fn sample(mut self, wanted: &Wanted) -> Result<Option<(Labels, f64)>, Problem> {
        let mut pairs = Pairs::new();
        // A name with unusual characters is quoted, inside the braces.
        if !self.0.starts_with(b"{") {
            let name = self.word().ok_or("it does not start with a name")?;
            if !wanted.contains(name) {
                return Ok(None);
            }
            pairs.push((NAME.into(), name.into()));
        }
        if self.eat(b'{') {
            self.labels(&mut pairs)?;
        } else if !self.0.first().is_some_and(u8::is_ascii_whitespace) {
            return Err("no value follows the name");
        }
        pairs.sort_unstable();
        if pairs.windows(2).any(|pair| pair[0].0 == pair[1].0) {
            return Err("it has a label twice");
        }
        let labels: Labels = pairs.into_iter().collect();
        if labels.name().is_empty() {
            return Err("it has no metric name");
        }
        let value = self.value()?;
        Ok(wanted.contains(labels.name()).then_some((labels, value)))
    }

    fn labels(&mut self, pairs: &mut Pairs<'a>) -> Result<(), Problem> {
        while !self.eat(b'}') {
            let quoted = self.eat(b'"');
            let name = if quoted {
                self.quoted()?
            } else {
                self.word().ok_or("a label has no name")?.into()
            };
            if self.eat(b'=') {
                if !self.eat(b'"') {
                    return Err("a label's value is not in double quotes");
                }
                pairs.push((name, self.quoted()?));
            } else if quoted {
                pairs.push((NAME.into(), name));
            } else {
                return Err("a label has no value");
            }
            if pairs.len() > MAX_LABELS {
                return Err("it has too many labels");
            }
            if !self.eat(b',') && !self.0.trim_ascii_start().starts_with(b"}") {
                return Err("a comma or a closing brace is missing");
            }
        }
        Ok(())
    }

    /// The value, which a timestamp and an exemplar may follow.
    fn value(&self) -> Result<f64, Problem> {
        let end = memchr::memchr(b'#', self.0).unwrap_or(self.0.len());
        let fields = text(&self.0[..end])?.split_ascii_whitespace();
        let mut numbers = fields.map(str::parse::<f64>);
        match (numbers.next(), numbers.next(), numbers.next()) {
            (Some(Ok(value)), None | Some(Ok(_)), None) => Ok(value),
            (Some(Ok(_)), ..) => Err("what follows its value is not a timestamp"),
            _ => Err("its value is not a number"),
        }
    }

    fn eat(&mut self, byte: u8) -> bool {
        let rest = self.0.trim_ascii_start().strip_prefix(&[byte]);
        self.0 = rest.unwrap_or(self.0);
        rest.is_some()
    }

    fn word(&mut self) -> Option<&'a str> {
        let rest = self.0.trim_ascii_start();
        let belongs = |byte: &&u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b':');
        let word;
        (word, self.0) = rest.split_at(rest.iter().take_while(belongs).count());
        text(word).ok().filter(|word| !word.is_empty())
    }

    /// A string whose opening quote has been read.
    fn quoted(&mut self) -> Result<Cow<'a, str>, Problem> {
        let mut unescaped = String::new();
        loop {
            let stop = memchr::memchr2(b'"', b'\\', self.0).ok_or("a quote is not closed")?;
            let (plain, rest) = self.0.split_at(stop);
            let plain = text(plain)?;
            let (character, length) = match rest {
                [b'"', after @ ..] => {
                    self.0 = after;
                    return Ok(if unescaped.is_empty() {
                        plain.into()
                    } else {
                        (unescaped + plain).into()
                    });
                }
                [_, b'n', ..] => ('\n', 2),
                [_, escaped @ (b'"' | b'\\'), ..] => (char::from(*escaped), 2),
                _ => ('\\', 1),
            };
            unescaped.push_str(plain);
            unescaped.push(character);
            self.0 = &rest[length..];
        }
    }
}
