//! The rules of one entry of `functions`.

use std::collections::{BTreeMap, HashMap};

use slimgate_model::FunctionSpec;

use super::field::Field;
use super::format::{self, Annotations, MARK};
use super::program::{Owner, Scope, require_command};
use super::shape::Key;
use super::{Function, Health, Runs, Shutdown, scaling};

/// `None` if its name cannot be used, which has been reported.
pub(super) fn read(
    name: &str,
    position: u64,
    entry: &Key<format::Function>,
    scope: &Scope,
) -> Option<Function> {
    let keys = &entry.value;
    let (command, directory, environment) = (&keys.command, &keys.directory, &keys.environment);
    let program = scope.program(Owner::Function, command, directory, environment);
    for path in [&keys.health.value.path, &keys.shutdown.value.path] {
        scope.check_placeholders(Owner::Function, &path.value.0, path);
    }
    let health = health(&keys.health);
    let runs = if keys.urls.is_given {
        refuse_beside_urls(keys);
        let urls = keys.urls.value.iter().flat_map(|list| list.values());
        Runs::At(urls.map(|(url, _)| url.0.clone()).collect())
    } else if keys.debug_url.is_given {
        let url = keys.debug_url.value.as_ref();
        url.map_or(Runs::At(Vec::new()), |url| {
            Runs::Debug(url.0.clone(), health)
        })
    } else {
        require_command(entry, command, ", or else debugUrl or urls");
        Runs::Process(program, health)
    };
    let is_local = !keys.urls.is_given && (command.is_given || keys.debug_url.is_given);
    check_mark(&keys.annotations, MARK, is_local);
    let (annotations, spec) = annotations(&keys.annotations.value, scope);
    scaling::check(
        &keys.annotations.value,
        &spec,
        matches!(runs, Runs::Process(..)),
    );
    Some(Function {
        name: name.parse().ok()?,
        position,
        annotations,
        spec,
        runs,
        shutdown: keys.shutdown.is_given.then(|| Shutdown {
            path: keys.shutdown.value.path.value.0.clone(),
            timeout: keys.shutdown.value.timeout.value.duration(),
        }),
    })
}

fn refuse_beside_urls(keys: &format::Function) {
    let others: [(bool, &Field); 6] = [
        (keys.command.is_given, &keys.command),
        (keys.directory.is_given, &keys.directory),
        (keys.environment.is_given, &keys.environment),
        (keys.health.is_given, &keys.health),
        (keys.shutdown.is_given, &keys.shutdown),
        (keys.debug_url.is_given, &keys.debug_url),
    ];
    for (_, at) in others.into_iter().filter(|(is_given, _)| *is_given) {
        at.error("cannot go with urls, whose replicas are neither started nor probed");
    }
}

fn health(key: &Key<format::Health>) -> Health {
    let keys = &key.value;
    Health {
        path: keys.path.value.0.clone(),
        needs_success: key.is_given,
        period: keys.period.value.duration(),
        timeout: keys.timeout.value.duration(),
        startup_timeout: keys.startup_timeout.value.duration(),
        allow_foreign_listener: keys.allow_foreign_listener.value,
    }
}

pub(super) fn check_mark(annotations: &Key<Annotations>, name: &str, is_needed: bool) {
    match annotations.value.get(name).filter(|mark| mark.is_given) {
        Some(mark) => {
            let text = mark.value.as_ref().map(|text| &*text.0);
            if let Some(text) = text.filter(|it| !it.trim().eq_ignore_ascii_case("true")) {
                mark.refuse(text, "\"true\"");
            }
        }
        None if is_needed && !annotations.is_bad => {
            annotations.error(format_args!("needs {name}: \"true\""));
        }
        None => {}
    }
}

fn annotations(map: &Annotations, scope: &Scope) -> (BTreeMap<String, String>, FunctionSpec) {
    let fields: HashMap<_, _> = map.0.iter().map(|(name, at)| (&**name, at)).collect();
    let mut texts = BTreeMap::new();
    for (name, at) in &map.0 {
        if let Some(text) = &at.value {
            scope.check_placeholders(Owner::Function, &text.0, at);
            texts.insert(name.clone(), text.0.clone());
        }
    }
    let parse = |texts: &BTreeMap<String, String>| {
        FunctionSpec::from_annotations(texts.iter().map(|(name, text)| (&**name, &**text)))
    };
    let spec = parse(&texts).unwrap_or_else(|errors| {
        for error in errors {
            let at = fields[&*error.name];
            at.refuse(&error.value, without_secret(&error.expected, at));
            texts.remove(&error.name);
        }
        // The good ones still have to agree with the rest of the manifest.
        parse(&texts).unwrap_or_default()
    });
    for name in &spec.ignored {
        fields[&**name].warn("has no effect in this version of slimgate");
    }
    (texts, spec)
}

/// What was expected ends with a JSON parser's words in brackets, which can repeat the value.
pub(super) fn without_secret<'a>(expected: &'a str, at: &Field) -> &'a str {
    match (&at.masked, expected.split_once(" (")) {
        (Some(_), Some((start, _))) => start,
        _ => expected,
    }
}
