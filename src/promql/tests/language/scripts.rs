//! Runs test scripts in the format of Prometheus's own language tests.
//!
//! A case is skipped only for what it needs: the evaluator refuses its query by name, or the query
//! reads a sample that the script gives as a native histogram. To see the latter, those samples
//! go into a second store, on which the query is tried as well. Such a case still passes if
//! Prometheus ignores those samples without a remark, as the gateway does.

mod format;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use slimgate_promql::{
    Expression, Labels, Millis, Note, QueryError, Scope, Store, StoreLimits, Value,
};

use self::format::{Case, Command, Entry};

const LOOKBACK: Duration = Duration::from_secs(300);
const TOLERANCE: f64 = 1e-6;

#[test]
#[ignore = "needs Prometheus's test scripts in promql/ of SLIMGATE_SHARED, or of ../shared"]
fn prometheus_scripts_pass() {
    let beside = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared");
    let shared = std::env::var_os("SLIMGATE_SHARED").map_or(beside, PathBuf::from);
    run_folder(&shared.join("promql"));
}

#[test]
fn own_scripts_pass() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/language/scripts");
    assert_eq!(run_folder(&folder), 0, "none of these may be skipped");
}

#[test]
fn the_runner_tells_right_from_wrong_and_from_unsupported() {
    let outcome = |case: &str| {
        let data = "load 1m\n a{l=\"x\"} 1 2\n a{l=\"y\"} 3 {{count:1}}\n";
        run(&format!("{data}eval {case}")).remove(0).1
    };
    assert_eq!(outcome("instant at 0 sum(a)\n {} 4"), Outcome::Passed);
    for wrong in [
        "instant at 0 sum(a)\n {} 4.001",
        "instant at 0 sum(a)\n a 4",
        "instant at 0 sum(a)\n 4",
        "instant at 0 sum(a)",
        "instant at 0 sum(a)\n expect fail",
        "instant at 0 sum(a)\n expect warn\n {} 4",
        "instant at 0 sum(a",
        "instant at 0 sort(-a)\n expect ordered\n {l=\"x\"} -1\n {l=\"y\"} -3",
        "range from 0 to 1m step 1m -a{l=\"x\"}\n {l=\"x\"} -1 _",
    ] {
        assert!(matches!(outcome(wrong), Outcome::Failed(_)), "{wrong}");
    }
    for unsupported in ["instant at 1m count(a)\n {} 2", "instant at 0 limitk(1, a)"] {
        assert!(matches!(outcome(unsupported), Outcome::Skipped(_)));
    }
}

#[derive(Debug, PartialEq)]
enum Outcome {
    Passed,
    Skipped(String),
    Failed(String),
}

/// Prints the counts and each case that did not pass, and returns how many were skipped.
fn run_folder(folder: &Path) -> usize {
    let entries = std::fs::read_dir(folder).expect("the folder of scripts");
    let mut paths: Vec<_> = entries.map(|entry| entry.expect("a file").path()).collect();
    paths.retain(|path| path.extension().is_some_and(|ending| ending == "test"));
    paths.sort();

    let (mut passed, mut failed) = (0, 0);
    let mut reasons = BTreeMap::<String, usize>::new();
    for path in paths {
        let name = path.file_name().expect("a name").display();
        let outcomes = run(&std::fs::read_to_string(&path).expect("a script"));
        let (cases, before) = (outcomes.len(), passed);
        for (case, outcome) in outcomes {
            match outcome {
                Outcome::Passed => passed += 1,
                Outcome::Skipped(reason) => {
                    println!("skipped {name}:{case}: {reason}");
                    *reasons.entry(reason).or_default() += 1;
                }
                Outcome::Failed(difference) => {
                    println!("FAILED {name}:{case}: {difference}");
                    failed += 1;
                }
            }
        }
        println!("{name}: {} of {cases} passed", passed - before);
    }
    for (reason, count) in &reasons {
        println!("{count:5} skipped: {reason}");
    }
    let skipped = reasons.values().sum();
    println!("{passed} passed, {skipped} skipped, {failed} failed");
    assert!(passed > 0 && failed == 0);
    skipped
}

/// Each case's line and query, and how it went.
fn run(script: &str) -> Vec<(String, Outcome)> {
    let mut loaded = Loaded::new();
    let mut stores = None;
    let mut outcomes = Vec::new();
    for command in format::parse(script) {
        match command {
            Command::Clear => (loaded, stores) = (Loaded::new(), None),
            Command::Load(series) => {
                for (labels, entries) in series {
                    loaded.entry(labels).or_default().extend(entries);
                }
                stores = None;
            }
            Command::Eval(case) => {
                let stores = stores.get_or_insert_with(|| Stores::new(&loaded));
                let place = format!("{} {}", case.line, case.query);
                outcomes.push((place, stores.judge(&case)));
            }
        }
    }
    outcomes
}

type Loaded = BTreeMap<Labels, BTreeMap<Millis, Entry>>;
/// A result, in the order in which its series came. A scalar has no labels.
type Table = Vec<(Option<Labels>, Vec<(Millis, f64)>)>;

struct Stores {
    floats: Store,
    natives: Store,
}

#[derive(Default)]
struct Observed {
    table: Table,
    text: Option<String>,
    error: Option<String>,
    notes: Vec<Note>,
    samples_read: usize,
}

impl Stores {
    fn new(loaded: &Loaded) -> Self {
        let unbounded = StoreLimits {
            retention: Duration::MAX,
            points_per_series: usize::MAX,
            series: usize::MAX,
        };
        let (mut floats, mut natives) = (Store::new(unbounded), Store::new(unbounded));
        for (labels, entries) in loaded {
            for (&at, entry) in entries {
                let (float, native) = match entry {
                    Entry::Float(value) => (Some(*value), None),
                    Entry::Native => (None, Some(1.0)),
                    Entry::Stale => (None, None),
                };
                floats.record("", labels, at, float).expect("room");
                natives.record("", labels, at, native).expect("room");
            }
        }
        Self { floats, natives }
    }

    fn judge(&self, case: &Case) -> Outcome {
        let expression = match Expression::parse(&case.query) {
            Ok(expression) => expression,
            Err(refusal @ (QueryError::Experimental(_) | QueryError::NativeHistograms(_))) => {
                return Outcome::Skipped(refusal.to_string());
            }
            Err(_) if case.expects("fail") => return Outcome::Passed,
            Err(error) => return Outcome::Failed(error.to_string()),
        };
        let observed = observe(&expression, &self.floats, case);
        let (reason, difference) = match (
            compare(case, &observed),
            compare_notes(case, &observed.notes),
        ) {
            (Ok(()), Ok(())) => return Outcome::Passed,
            (Err(difference), _) => ("the result depends on native histograms", difference),
            (_, Err(difference)) => (
                "the values agree, but a remark on native histograms is expected",
                difference,
            ),
        };
        if observe(&expression, &self.natives, case).samples_read > 0 {
            return Outcome::Skipped(reason.to_owned());
        }
        Outcome::Failed(difference)
    }
}

/// A range query is an instant query at each of its steps.
fn observe(expression: &Expression, store: &Store, case: &Case) -> Observed {
    let mut observed = Observed::default();
    for at in case.times.iter().copied() {
        let scope = Scope {
            timeout: Duration::MAX,
            ..Scope::new(None, at, LOOKBACK)
        };
        let answer = expression.evaluate(store, &scope, case.span.clone());
        observed.notes.extend(answer.notes);
        observed.samples_read += answer.samples_read;
        let mut add = |labels: Option<Labels>, point| {
            let table = &mut observed.table;
            match table.iter_mut().find(|(other, _)| *other == labels) {
                Some((_, points)) => points.push(point),
                None => table.push((labels, vec![point])),
            }
        };
        match answer.value {
            Ok(Value::Scalar(value)) => add(case.is_range.then(Labels::default), (at, value)),
            Ok(Value::Vector(samples)) => {
                for (labels, value) in samples {
                    add(Some(labels), (at, value));
                }
            }
            Ok(Value::Range(series)) => {
                for (labels, points) in series {
                    for point in points {
                        add(Some(labels.clone()), (point.at, point.value));
                    }
                }
            }
            Ok(Value::Text(text)) => observed.text = Some(text),
            Err(error) => observed.error = Some(error.to_string()),
        }
    }
    observed
}

/// The wording of errors and notes is the evaluator's own, so only their kind is compared.
fn compare(case: &Case, observed: &Observed) -> Result<(), String> {
    match (&observed.error, case.expects("fail")) {
        (Some(_), true) => return Ok(()),
        (Some(error), false) => return Err(error.clone()),
        (None, true) => return Err("no error".to_owned()),
        (None, false) => {}
    }
    if observed.text != case.text {
        return Err(format!("got the string {:?}", observed.text));
    }
    let (mut got, mut expected) = (observed.table.clone(), case.rows.clone());
    if !case.expects("ordered") {
        got.sort_by(|a, b| a.0.cmp(&b.0));
        expected.sort_by(|a, b| a.0.cmp(&b.0));
    }
    let same = all_match(&got, &expected, |got, expected| {
        got.0 == expected.0
            && all_match(&got.1, &expected.1, |(at, value), (time, entry)| {
                at == time && matches!(entry, Entry::Float(other) if is_close(*value, *other))
            })
    });
    same.then_some(())
        .ok_or_else(|| format!("got {got:?}, expected {expected:?}"))
}

fn compare_notes(case: &Case, notes: &[Note]) -> Result<(), String> {
    for (kind, is_warning) in [("warn", true), ("info", false)] {
        let has = notes.iter().any(|note| note.is_warning() == is_warning);
        let contrary = if has { &format!("no_{kind}") } else { kind };
        if case.expects(contrary) {
            return Err(format!("expected {contrary}, got {notes:?}"));
        }
    }
    Ok(())
}

fn all_match<A, B>(a: &[A], b: &[B], matches: impl Fn(&A, &B) -> bool) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| matches(a, b))
}

fn is_close(a: f64, b: f64) -> bool {
    let scale = (a.abs() + b.abs()).min(f64::MAX);
    a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() < TOLERANCE * scale
}
