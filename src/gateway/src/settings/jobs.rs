//! `SlimFaas__JobsConfiguration`.

use slimgate_model::job::JobsConfiguration;

use super::inert::object;
use super::reader::Reader;

const NAME: &str = "SlimFaas__JobsConfiguration";

/// A fault in it costs only its jobs, as in SlimFaas: the functions are still served.
pub(super) fn read(reader: &mut Reader) -> JobsConfiguration {
    if !reader.section(NAME).is_empty() {
        reader.warn(format!(
            "{NAME} is ignored as a section: give its JSON as one string"
        ));
    }
    let parse = |text: &str| {
        let json = object(text).map_err(|expected| format!("expected {expected}"));
        let read = |it| {
            Ok((
                JobsConfiguration::read(&it)?,
                JobsConfiguration::warnings(&it),
            ))
        };
        Ok(json.map(Into::into).and_then(read))
    };
    match reader.get(NAME, parse) {
        Some(Ok((jobs, warnings))) => {
            for warning in warnings {
                reader.warn(format!("{NAME}: {warning}"));
            }
            return jobs;
        }
        Some(Err(why)) => reader.warn(format!("{NAME} is ignored, with all its jobs: {why}")),
        None => {}
    }
    JobsConfiguration::default()
}
