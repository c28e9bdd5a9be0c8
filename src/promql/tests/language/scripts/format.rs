//! Reads a test script. Anything unknown in it is a panic, so that no line is passed over.

use std::ops::RangeInclusive;

use promql_parser::parser::{self, Expr};
use promql_parser::util::{parse_duration, unquote_string};
use slimgate_promql::{Labels, Millis};

pub(super) enum Command {
    Clear,
    Load(Vec<(Labels, Entries)>),
    Eval(Case),
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Entry {
    Float(f64),
    Native,
    Stale,
}

type Entries = Vec<(Millis, Entry)>;

pub(super) struct Case {
    pub(super) line: usize,
    pub(super) query: String,
    pub(super) is_range: bool,
    pub(super) span: RangeInclusive<Millis>,
    pub(super) times: Vec<Millis>,
    /// The expected series. A scalar has no labels.
    pub(super) rows: Vec<(Option<Labels>, Entries)>,
    pub(super) text: Option<String>,
    expectations: Vec<String>,
}

impl Case {
    pub(super) fn expects(&self, what: &str) -> bool {
        self.expectations.iter().any(|other| other == what)
    }
}

pub(super) fn parse(script: &str) -> Vec<Command> {
    let is_command = |line: &str| {
        let first = word(line).0;
        ["clear", "load", "load_with_nhcb", "eval"].contains(&first) || first.starts_with("eval_")
    };
    let mut lines = (1..)
        .zip(script.lines().map(str::trim))
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
        .peekable();
    let mut commands = Vec::new();
    while let Some((number, head)) = lines.next() {
        assert!(is_command(head), "line {number} is not a command");
        let body = std::iter::from_fn(|| lines.next_if(|(_, line)| !is_command(line)));
        let body: Vec<_> = body.map(|(_, line)| line).collect();
        commands.push(match word(head) {
            ("clear", _) => Command::Clear,
            ("load", step) => Command::Load(load(time(step), &body)),
            ("load_with_nhcb", step) => Command::Load(with_natives(load(time(step), &body))),
            (command, rest) => Command::Eval(case(number, command, rest, &body)),
        });
    }
    commands
}

fn word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    (word, rest.trim_start())
}

/// Takes `keyword` and the time after it.
fn timed(text: &mut &str, keyword: &str) -> Millis {
    let (found, rest) = word(text);
    assert_eq!(found, keyword);
    let value;
    (value, *text) = word(rest);
    time(value)
}

fn time(text: &str) -> Millis {
    if !text.contains(|c| ('1'..='9').contains(&c)) {
        return 0;
    }
    parse_duration(text).expect("a time").as_millis() as Millis
}

fn load(step: Millis, body: &[&str]) -> Vec<(Labels, Entries)> {
    body.iter().map(|line| series(line, 0, step)).collect()
}

/// Adds the native histogram that each classic one is also stored as.
fn with_natives(mut series: Vec<(Labels, Entries)>) -> Vec<(Labels, Entries)> {
    for (labels, entries) in series.clone() {
        if let Some(name) = labels.name().strip_suffix("_bucket") {
            let labels = Labels::metric(name, labels.iter().filter(|(label, _)| *label != "le"));
            let entries = entries.iter().map(|(at, _)| (*at, Entry::Native));
            series.push((labels, entries.collect()));
        }
    }
    series
}

fn case(line: usize, command: &str, head: &str, body: &[&str]) -> Case {
    let (kind, mut rest) = word(head);
    let is_range = kind == "range";
    let (start, end, step) = if is_range {
        let [start, end, step] = ["from", "to", "step"].map(|keyword| timed(&mut rest, keyword));
        (start, end, step)
    } else {
        let at = timed(&mut rest, "at");
        (at, at, 1)
    };
    let mut case = Case {
        line,
        query: rest.to_owned(),
        is_range,
        span: start..=end,
        times: (start..=end).step_by(step as usize).collect(),
        rows: Vec::new(),
        text: None,
        expectations: Vec::from_iter(command.strip_prefix("eval_").map(str::to_owned)),
    };
    let (mut first, mut step) = (start, step);
    for line in body {
        match (word(line).0, word(word(line).1)) {
            ("expect", ("string", text)) => case.text = unquote_string(text).ok(),
            ("expect", ("range", rest)) => {
                let mut rest = word(rest).1;
                [first, _, step] = ["from", "to", "step"].map(|keyword| timed(&mut rest, keyword));
            }
            ("expect", (what @ ("fail" | "ordered" | "warn" | "info"), _))
            | ("expect", (what @ ("no_warn" | "no_info"), _)) => {
                case.expectations.push(what.to_owned());
            }
            ("expected_fail_message" | "expected_fail_regexp", _) => {}
            _ => case.rows.push(match line.parse() {
                Ok(scalar) => (None, vec![(start, Entry::Float(scalar))]),
                Err(_) => {
                    let (labels, entries) = series(line, first, step);
                    (Some(labels), entries)
                }
            }),
        }
    }
    case
}

/// A line such as `name{label="value"} 1 _ 3+1x2`.
fn series(line: &str, first: Millis, step: Millis) -> (Labels, Entries) {
    let words = words(line);
    let has_braces_apart = |word: &&str| word.starts_with('{') && !word.starts_with("{{");
    let (name, values) =
        words.split_at(1 + usize::from(words.get(1).is_some_and(has_braces_apart)));
    let entries = values.iter().flat_map(|word| expand(word)).zip(0..);
    let entries = entries.filter_map(|(entry, index)| Some((first + index * step, entry?)));
    (labels(&name.concat()), entries.collect())
}

/// Splits at white space outside braces.
fn words(line: &str) -> Vec<&str> {
    let (mut depth, mut quoted, mut escaped) = (0, false, false);
    let words = line.split(|c: char| {
        match c {
            '"' if !escaped => quoted = !quoted,
            '{' if !quoted => depth += 1,
            '}' if !quoted => depth -= 1,
            _ => {}
        }
        escaped = c == '\\' && !escaped;
        depth == 0 && c.is_whitespace()
    });
    words.filter(|word| !word.is_empty()).collect()
}

fn labels(text: &str) -> Labels {
    let (name, braces) = text.split_at(text.find('{').unwrap_or(text.len()));
    let inside = braces.strip_prefix('{').unwrap_or("}");
    // The first matcher makes a valid selector of any set of labels.
    let Ok(Expr::VectorSelector(selector)) = parser::parse(&format!("{{_='_',{inside}")) else {
        panic!("`{text}` is not a series");
    };
    let pairs = selector.matchers.matchers.iter().skip(1);
    let pairs = pairs.map(|matcher| (matcher.name.as_str(), matcher.value.as_str()));
    pairs.chain([("__name__", name)]).collect()
}

/// The entries that one word stands for. `None` is a gap.
fn expand(word: &str) -> Vec<Option<Entry>> {
    let repeated = word.rsplit_once('x');
    let repeated = repeated.and_then(|(item, times)| Some((item, times.parse::<usize>().ok()?)));
    let (item, more) = repeated.unwrap_or((word, 0));
    match item {
        "_" => vec![None; if repeated.is_some() { more } else { 1 }],
        "stale" => vec![Some(Entry::Stale)],
        _ if item.starts_with("{{") => vec![Some(Entry::Native); more + 1],
        _ => {
            let mut splits = item
                .rmatch_indices(['+', '-'])
                .map(|(at, _)| item.split_at(at));
            let sum = splits.find_map(|(a, b)| Some((a.parse().ok()?, b.parse().ok()?)));
            let (start, rise): (f64, f64) = sum.unwrap_or_else(|| (item.parse().expect(word), 0.0));
            let values = std::iter::successors(Some(start), |value| Some(value + rise));
            (values.take(more + 1).map(|v| Some(Entry::Float(v)))).collect()
        }
    }
}
