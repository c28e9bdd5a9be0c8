//! Checking values against a tool's schemas, with validators that are built at the first call.

use std::fmt::Write;
use std::sync::{Arc, OnceLock};

use jsonschema::error::ValidationErrorKind as Kind;
use jsonschema::{Draft, PatternOptions, ValidationError, Validator};
use serde_json::{Map, Value, json};

use super::document::entries;
use super::schema::{Graph, Id, Purpose};
use super::{ArgumentError, clip};

/// How many misfits are taken out of an answer.
const MAX_MISFITS: usize = 1000;
/// How many definitions deep the cause of a refusal is looked for.
const MAX_STEPS: usize = 16;
/// The whole schema, among its definitions.
const ROOT: &str = "";

pub(super) struct Check {
    graph: Arc<Graph>,
    schema: Id,
    limit: usize,
    is_patch: bool,
    /// `None` if none can be built, which leaves the judgement to the API.
    whole: OnceLock<Option<Validator>>,
    /// Finds the faults in `{definition: value}`, without following references further down.
    /// Listing all faults at once takes exponential time in a recursive union.
    stepwise: OnceLock<Option<Validator>>,
}

impl Check {
    pub(super) fn new(graph: &Arc<Graph>, schema: Id, limit: usize, is_patch: bool) -> Self {
        Self {
            graph: Arc::clone(graph),
            schema,
            limit,
            is_patch,
            whole: OnceLock::new(),
            stepwise: OnceLock::new(),
        }
    }

    fn build(&self, is_stepwise: bool) -> Option<Validator> {
        let build = |omits_patterns| {
            let purpose = Purpose {
                is_check: true,
                is_patch: self.is_patch,
                omits_patterns,
                is_stepwise,
            };
            let (text, _) = self.graph.write(self.schema, self.limit, purpose);
            let mut schema: Value = serde_json::from_str(&text).ok()?;
            if is_stepwise {
                let definitions = schema
                    .as_object_mut()?
                    .remove("$defs")
                    .unwrap_or_else(|| json!({}));
                let link = |(name, _)| (name, json!({"$ref": format!("#/$defs/{name}")}));
                let starts: Value = entries(&definitions)
                    .map(link)
                    .chain([(ROOT, schema)])
                    .collect();
                schema = json!({"properties": starts, "$defs": definitions});
            }
            let options = jsonschema::options()
                .with_draft(Draft::Draft202012)
                .with_pattern_options(PatternOptions::regex())
                .offline();
            options.build(&schema).ok()
        };
        // A pattern may be valid and yet too large to compile.
        build(false).or_else(|| build(true))
    }

    pub(super) fn fits(&self, value: &Value) -> bool {
        let whole = self.whole.get_or_init(|| self.build(false));
        whole.as_ref().is_none_or(|it| it.is_valid(value))
    }

    fn stepwise(&self) -> Option<&Validator> {
        self.stepwise.get_or_init(|| self.build(true)).as_ref()
    }

    pub(super) fn arguments(&self, given: &Value) -> Result<(), ArgumentError> {
        if self.fits(given) {
            return Ok(());
        }
        let (mut steps, mut value) = (Vec::new(), under(ROOT, given.clone()));
        let mut message = None;
        for _ in 0..MAX_STEPS {
            let Some(error) = self.stepwise().and_then(|it| it.validate(&value).err()) else {
                break;
            };
            let cause = cause(&error);
            let pointer = cause.instance_path().to_string();
            steps.extend(pointer.split('/').skip(2).map(unescape));
            let Some(next) = definition(cause) else {
                message = Some(describe(cause, &mut steps));
                break;
            };
            drop(error);
            value = under(
                &next,
                value
                    .pointer_mut(&pointer)
                    .map(Value::take)
                    .unwrap_or_default(),
            );
        }
        let message = message
            .as_deref()
            .unwrap_or("the value does not fit its schema");
        Err(ArgumentError::of(
            clip(&place(&steps), 200),
            clip(message, 1000),
        ))
    }

    /// Takes out of an answer what does not fit, and gives it by JSON pointer.
    pub(super) fn take_misfits(&self, answer: &mut Value) -> Map<String, Value> {
        let mut taken = Map::new();
        self.prune((ROOT, ""), answer, &mut { MAX_MISFITS }, &mut taken);
        taken
    }

    /// `value` is `at` that pointer in the answer, and should fit the definition `name`.
    fn prune(
        &self,
        (name, at): (&str, &str),
        value: &mut Value,
        allowed: &mut usize,
        taken: &mut Map<String, Value>,
    ) {
        let Some(validator) = self.stepwise() else {
            return;
        };
        let mut wrapped = under(name, value.take());
        let misfits = validator.iter_errors(&wrapped).take(*allowed);
        let misfits: Vec<_> = misfits
            .map(|it| (it.instance_path().to_string(), definition(&it)))
            .collect();
        *allowed -= misfits.len();
        for (pointer, next) in misfits {
            let (parent, key) = pointer.rsplit_once('/').unwrap_or_default();
            let place = [at, pointer.get(1 + name.len()..).unwrap_or_default()].concat();
            let misfit = match (next, wrapped.pointer_mut(parent)) {
                (None, Some(Value::Object(members))) => members.shift_remove(&unescape(key)),
                (next, _) => match (next, wrapped.pointer_mut(&pointer)) {
                    (Some(next), Some(part)) => {
                        self.prune((&next, &place), part, allowed, taken);
                        None
                    }
                    // The other items keep their places.
                    (_, item) => item.map(Value::take),
                },
            };
            if let Some(misfit) = misfit {
                taken.entry(place).or_insert(misfit);
            }
        }
        *value = wrapped[name].take();
    }
}

fn under(name: &str, value: Value) -> Value {
    Value::from_iter([(name, value)])
}

/// The definition behind which a stepwise validator has found a fault.
fn definition(error: &ValidationError<'_>) -> Option<String> {
    let Kind::Not { schema } = error.kind() else {
        return None;
    };
    Some(
        schema["not"]["$ref"]
            .as_str()?
            .rsplit('/')
            .next()?
            .to_owned(),
    )
}

fn unescape(step: &str) -> String {
    step.replace("~1", "/").replace("~0", "~")
}

fn depth(error: &ValidationError<'_>) -> usize {
    error.instance_path().as_str().matches('/').count()
}

fn cause<'e, 'v>(mut error: &'e ValidationError<'v>) -> &'e ValidationError<'v> {
    while let Kind::AnyOf { context } = error.kind()
        && let Some(nearer) = likeliest(context, depth(error))
    {
        error = nearer;
    }
    error
}

/// It leaves out the value, which may be huge or a secret.
fn describe(error: &ValidationError<'_>, steps: &mut Vec<String>) -> String {
    match error.kind() {
        Kind::AnyOf { .. } => "the value has none of the forms that the schema allows".into(),
        Kind::Required { property } => {
            steps.extend(property.as_str().map(str::to_owned));
            "it is required".into()
        }
        Kind::Enum { options } => format!("the value is not one of {options}"),
        _ => error.masked_with("the value").to_string(),
    }
}

/// As `body.tags[0]`.
fn place(steps: &[String]) -> String {
    let mut place = steps.first().cloned().unwrap_or_default();
    for step in steps.iter().skip(1) {
        let _ = match step.parse::<usize>() {
            Ok(index) => write!(place, "[{index}]"),
            Err(_) => write!(place, ".{step}"),
        };
    }
    place
}

/// The first fault in the member of a union that the caller probably meant.
fn likeliest<'e>(
    members: &'e [Vec<ValidationError<'static>>],
    at: usize,
) -> Option<&'e ValidationError<'static>> {
    let has_other_type =
        |it: &ValidationError<'_>| matches!(it.kind(), Kind::Type { .. }) && depth(it) == at;
    let has_other_tag = |it: &ValidationError<'_>| {
        matches!(it.kind(), Kind::Constant { .. } | Kind::Enum { .. }) && depth(it) == at + 1
    };
    let distance = |faults: &&Vec<ValidationError<'static>>| {
        (
            faults.iter().any(has_other_type),
            faults.iter().any(has_other_tag),
            faults.len(),
        )
    };
    let nearest = members.iter().min_by_key(distance)?;
    // With null as the only alternative, the wrong type is still the best explanation.
    (members.len() <= 2 || !distance(&nearest).0).then(|| nearest.first())?
}
