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
        Ok(json.and_then(|it| JobsConfiguration::read(&it.into())))
    };
    match reader.get(NAME, parse) {
        Some(Ok(jobs)) => return jobs,
        Some(Err(why)) => reader.warn(format!("{NAME} is ignored, with all its jobs: {why}")),
        None => {}
    }
    JobsConfiguration::default()
}
