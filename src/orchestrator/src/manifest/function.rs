//! The rules of one entry of `functions`.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use http::uri::PathAndQuery;
use slimgate_model::{Endpoint, FunctionSpec};

use super::reader::Field;
use super::{Function, Health, Program, Runs, Shutdown, expand, locate};

const MARK: &str = "SlimFaas/Function";

pub(super) fn read(name: &str, field: &Field, folder: &Path) -> Option<Function> {
    let allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-');
    if !matches!(name.len(), 3..=63) || !name.bytes().all(allowed) {
        field.error("has a bad name: expected 3 to 63 lower-case letters, digits, '_' or '-'");
    }
    let [
        command,
        directory,
        environment,
        annotations,
        health,
        urls,
        shutdown,
        debug_url,
    ] = field.keys([
        "command",
        "workingDirectory",
        "environment",
        "annotations",
        "health",
        "urls",
        "shutdown",
        "debugUrl",
    ]);
    let [path, timeout] = shutdown.keys(["path", "timeoutSeconds"]);
    let shutdown = shutdown.is_given().then(|| Shutdown {
        path: path.text().unwrap_or("/shutdown").to_owned(),
        timeout: Duration::from_secs(timeout.number(1..=u32::MAX).unwrap_or(5).into()),
    });
    let (annotations, spec) = read_annotations(&annotations, command.is_given());
    let runs = if urls.is_given() {
        for field in [command, directory, environment, health] {
            if field.is_given() {
                field.error("cannot go with urls, whose replicas are neither started nor probed");
            }
        }
        Runs::At(read_urls(&urls))
    } else if let Some(url) = debug_url.parsed("a URL", |url| url.parse().ok()) {
        Runs::Debug(url, read_health(&health))
    } else {
        let program = read_program(&command, &directory, &environment, folder);
        Runs::Process(program, read_health(&health))
    };
    Some(Function {
        name: name.parse().ok()?,
        annotations,
        spec,
        runs,
        shutdown,
    })
}

fn read_annotations(field: &Field, needs_mark: bool) -> (BTreeMap<String, String>, FunctionSpec) {
    let fields: BTreeMap<_, _> = field.entries().into_iter().collect();
    let texts: BTreeMap<_, _> = (fields.iter())
        .filter_map(|(name, field)| Some((*name, field.text()?)))
        .collect();
    if texts.contains_key(MARK) {
        fields[MARK].parsed("\"true\"", |it| {
            it.eq_ignore_ascii_case("true").then_some(())
        });
    } else if needs_mark {
        field.error(format_args!("needs {MARK}: \"true\""));
    }
    let spec = FunctionSpec::from_annotations(texts.clone()).unwrap_or_else(|errors| {
        for error in errors {
            let (value, expected) = (error.value, error.expected);
            fields[&*error.name].error(format_args!("is {value:?}: expected {expected}"));
        }
        FunctionSpec::default()
    });
    for name in &spec.ignored {
        fields[&**name].warn("has no effect in this version of slimgate");
    }
    let owned = |(name, text): (&str, &str)| (name.to_owned(), text.to_owned());
    (texts.into_iter().map(owned).collect(), spec)
}

fn read_urls(field: &Field) -> Vec<Endpoint> {
    let url = |item: &Field| {
        let url = word(item)?.parse::<Endpoint>();
        url.map_err(|error| item.error(format_args!("cannot be used: {error}")))
            .ok()
    };
    let items = field.items("a list such as [\"http://10.0.0.7:8080\"]");
    items.iter().filter_map(url).collect()
}

pub(super) fn read_program(
    command: &Field,
    directory: &Field,
    environment: &Field,
    folder: &Path,
) -> Program {
    let command = command.items("a list such as [python3, app.py], or else urls");
    let working_directory = directory.parsed("a folder that exists", |path| {
        locate(path, folder)
            .canonicalize()
            .ok()
            .filter(|it| it.is_dir())
    });
    Program {
        command: command.iter().filter_map(word).map(str::to_owned).collect(),
        working_directory: working_directory.unwrap_or_else(|| folder.to_owned()),
        environment: environment.variables(),
    }
}

/// A list item that must not be blank.
fn word<'a>(item: &Field<'a>) -> Option<&'a str> {
    let text = item.text();
    if !item.is_given() || text.is_some_and(|it| it.trim().is_empty()) {
        item.error("is blank or null: expected text");
        return None;
    }
    text
}

fn read_health(field: &Field) -> Health {
    let [path, period, timeout, startup_timeout, foreign] = field.keys([
        "path",
        "periodSeconds",
        "timeoutSeconds",
        "startupTimeoutSeconds",
        "allowForeignListener",
    ]);
    let path = path.parsed("a URL path that starts with /", |path| {
        let is_path = expand(path, 0, 0).parse::<PathAndQuery>().is_ok();
        (is_path && path.starts_with('/')).then(|| path.to_owned())
    });
    let seconds = |field: Field| Some(Duration::from_secs(field.number(1..=u32::MAX)?.into()));
    let default = Health::default();
    Health {
        path: path.unwrap_or(default.path),
        needs_success: field.is_given(),
        period: seconds(period).unwrap_or(default.period),
        timeout: seconds(timeout).unwrap_or(default.timeout),
        startup_timeout: seconds(startup_timeout).unwrap_or(default.startup_timeout),
        allow_foreign_listener: foreign.choice(&["true", "false"]) == Some("true"),
    }
}
