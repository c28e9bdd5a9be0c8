//! Checking values against a tool's schemas, with validators that are built at the first call.

use std::fmt::Write;
use std::sync::{Arc, OnceLock};

use jsonschema::error::ValidationErrorKind as Kind;
use jsonschema::{Draft, PatternOptions, ValidationError, Validator};
use serde_json::Value;

use super::schema::{Graph, Id, Purpose};
use super::{ArgumentError, clip};

/// How many misfits are taken out of an answer.
const MAX_MISFITS: usize = 1000;

pub(super) struct Check {
    graph: Arc<Graph>,
    schema: Id,
    limit: usize,
    is_patch: bool,
    /// `None` if none can be built, which leaves the judgement to the API.
    validator: OnceLock<Option<Validator>>,
}

impl Check {
    pub(super) fn new(graph: &Arc<Graph>, schema: Id, limit: usize, is_patch: bool) -> Self {
        Self {
            graph: Arc::clone(graph),
            schema,
            limit,
            is_patch,
            validator: OnceLock::new(),
        }
    }

    fn validator(&self) -> Option<&Validator> {
        let build = |with_patterns| {
            let is_patch = self.is_patch;
            let purpose = Purpose::Check {
                is_patch,
                with_patterns,
            };
            let (text, _) = self.graph.write(self.schema, self.limit, purpose);
            let options = jsonschema::options()
                .with_draft(Draft::Draft202012)
                .with_pattern_options(PatternOptions::regex())
                .offline();
            options.build(&serde_json::from_str(&text).ok()?).ok()
        };
        // A pattern may be valid and yet too large to compile.
        (self
            .validator
            .get_or_init(|| build(true).or_else(|| build(false))))
        .as_ref()
    }

    pub(super) fn arguments(&self, given: &Value) -> Result<(), ArgumentError> {
        match self.validator() {
            Some(validator) if !validator.is_valid(given) => {
                validator.validate(given).map_err(|error| explain(&error))
            }
            _ => Ok(()),
        }
    }

    /// Takes out of an answer what does not fit, and tells whether the rest does.
    pub(super) fn fit(&self, answer: &mut Value) -> bool {
        let Some(validator) = self.validator().filter(|it| !it.is_valid(answer)) else {
            return true;
        };
        let misfits = validator.iter_errors(answer).take(MAX_MISFITS);
        let misfits: Vec<_> = misfits.map(|it| it.instance_path().to_string()).collect();
        for (parent, key) in misfits.iter().filter_map(|it| it.rsplit_once('/')) {
            match answer.pointer_mut(parent) {
                Some(Value::Object(members)) => drop(members.shift_remove(&unescape(key))),
                // The other items keep their places.
                Some(list) => drop(list.pointer_mut(&format!("/{key}")).map(Value::take)),
                None => {}
            }
        }
        validator.is_valid(answer)
    }
}

fn unescape(step: &str) -> String {
    step.replace("~1", "/").replace("~0", "~")
}

fn depth(error: &ValidationError<'_>) -> usize {
    error.instance_path().as_str().matches('/').count()
}

fn explain(error: &ValidationError<'_>) -> ArgumentError {
    let steps = error.instance_path().as_str().split('/').skip(1);
    let mut steps: Vec<_> = steps.map(unescape).collect();
    // The value may be huge, or a secret.
    let message = match error.kind() {
        Kind::AnyOf { context } => match likeliest(context, depth(error)) {
            Some(cause) => return explain(cause),
            None => "the value has none of the forms that the schema allows".to_owned(),
        },
        Kind::Required { property } => {
            steps.extend(property.as_str().map(str::to_owned));
            "it is required".to_owned()
        }
        Kind::Enum { options } => format!("the value is not one of {options}"),
        _ => error.masked_with("the value").to_string(),
    };
    let mut place = steps.first().cloned().unwrap_or_default();
    for step in steps.iter().skip(1) {
        let _ = match step.parse::<usize>() {
            Ok(index) => write!(place, "[{index}]"),
            Err(_) => write!(place, ".{step}"),
        };
    }
    ArgumentError::of(clip(&place, 200), clip(&message, 1000))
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
