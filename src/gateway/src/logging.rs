//! The log: one line for each event, on standard error.

use std::fmt::{self, Debug};
use std::io::{self, IsTerminal};

use tracing::Subscriber;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::prelude::*;

use crate::settings::{LogFormat, LogLevel, Settings};
use crate::telemetry::{LogLayer, Telemetry};

const SETTINGS_TARGET: &str = "slimgate::settings";

/// Starts the log and the telemetry that it feeds, and writes the loader's warnings to it. A
/// process keeps its first log.
pub(crate) fn init(settings: &Settings) -> anyhow::Result<Telemetry> {
    let telemetry = Telemetry::start(&settings.telemetry)?;
    let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let log = subscriber(settings, io::stderr, colour, telemetry.log_layer.clone());
    if log.try_init().is_ok() {
        for warning in &settings.warnings {
            tracing::warn!(target: SETTINGS_TARGET, "{warning}");
        }
    }
    Ok(telemetry)
}

fn subscriber<W>(
    settings: &Settings,
    writer: W,
    colour: bool,
    exported: Option<LogLayer>,
) -> impl Subscriber + Send + Sync + use<W>
where
    W: for<'a> MakeWriter<'a> + Send + Sync + 'static,
{
    // Reporting a failed write would write to the same closed stream, and panic.
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(writer)
        .log_internal_errors(false);
    let lines = match settings.log_format {
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
        LogFormat::Text => lines
            .with_ansi(colour)
            .fmt_fields(debug_fn(write_field).delimited(" "))
            .boxed(),
    };
    tracing_subscriber::registry()
        .with(lines)
        .with(exported)
        .with(filter(settings))
}

fn filter(settings: &Settings) -> Targets {
    let level = |area: Option<LogLevel>| match area.unwrap_or(settings.log_level) {
        LogLevel::Trace => LevelFilter::TRACE,
        LogLevel::Debug => LevelFilter::DEBUG,
        LogLevel::Information => LevelFilter::INFO,
        LogLevel::Warning => LevelFilter::WARN,
        LogLevel::Error | LogLevel::Critical => LevelFilter::ERROR,
        LogLevel::None => LevelFilter::OFF,
    };
    // Libraries never go below warnings: their debug lines hold headers and stored values.
    let (libraries, loader) = match settings.log_level {
        LogLevel::None => (LevelFilter::OFF, LevelFilter::OFF),
        LogLevel::Trace | LogLevel::Debug => (LevelFilter::WARN, LevelFilter::WARN),
        _ => (LevelFilter::ERROR, LevelFilter::WARN),
    };
    Targets::new()
        .with_default(libraries)
        .with_target("slimgate", level(settings.gateway_log_level))
        .with_target("slimgate_store", level(settings.store_log_level))
        .with_target(SETTINGS_TARGET, loader)
}

/// Escapes control characters, so that a caller's text cannot forge a line or drive a terminal.
fn write_field(line: &mut Writer<'_>, field: &Field, value: &dyn Debug) -> fmt::Result {
    if field.name() != "message" {
        write!(line, "{field}=")?;
    }
    format!("{value:?}").chars().try_for_each(|c| {
        if c.is_control() {
            write!(line, "{}", c.escape_default())
        } else {
            line.write_char(c)
        }
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tracing::Level;

    use super::*;

    fn logged(log_format: LogFormat) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        let settings = Settings {
            log_format,
            ..Settings::default()
        };
        let log = subscriber(&settings, Arc::new(file.reopen().unwrap()), false, None);
        tracing::subscriber::with_default(log, || {
            tracing::info!(path = %"/a\r\nb\u{1b}[2J", port = 80, "café\nforged");
        });
        std::fs::read_to_string(file).unwrap()
    }

    #[test]
    fn text_keeps_an_event_on_one_line() {
        let text = logged(LogFormat::Text);
        assert!(
            text.ends_with("café\\nforged path=/a\\r\\nb\\u{1b}[2J port=80\n"),
            "{text}"
        );
        assert_eq!(text.matches(char::is_control).count(), 1);
    }

    #[test]
    fn json_has_its_fields_at_the_top() {
        let line: serde_json::Value = serde_json::from_str(&logged(LogFormat::Json)).unwrap();
        assert_eq!(line["level"], "INFO");
        assert_eq!(line["message"], "café\nforged");
        assert_eq!(line["port"], 80);
    }

    #[test]
    fn each_area_has_its_level() {
        use LogLevel::{Debug, Error, Information, Trace};
        for (log_level, store_log_level, target, level, shown) in [
            (
                Information,
                None,
                "slimgate_gateway::node",
                Level::INFO,
                true,
            ),
            (Information, None, "slimgate_store", Level::DEBUG, false),
            (Information, None, "openraft::core", Level::WARN, false),
            (
                Information,
                Some(Debug),
                "slimgate_store::log",
                Level::DEBUG,
                true,
            ),
            (
                Information,
                Some(Debug),
                "slimgate_proxy",
                Level::DEBUG,
                false,
            ),
            (Trace, None, "pingora_core", Level::DEBUG, false),
            (Error, None, "slimgate_gateway", Level::WARN, false),
            (Error, None, SETTINGS_TARGET, Level::WARN, true),
            (LogLevel::None, None, SETTINGS_TARGET, Level::ERROR, false),
        ] {
            let filter = filter(&Settings {
                log_level,
                store_log_level,
                ..Settings::default()
            });
            assert_eq!(
                filter.would_enable(target, &level),
                shown,
                "{log_level:?} {target} {level}"
            );
        }
    }
}
