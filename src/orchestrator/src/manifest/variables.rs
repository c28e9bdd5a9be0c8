//! `${NAME}` in a manifest's values.

use std::cell::Cell;
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};

use super::field::Field;
use super::placeholder::Placeholder;
use super::tree::MAX_TEXT_BYTES;

/// What a message shows in place of a variable's value.
pub const MASK: &str = "***";

/// These belong to the queries of `SlimFaas/Scale`, which are filled in when they are run.
const PASSED_ON: [&str; 2] = ["app", "namespace"];

/// The values that `${NAME}` can stand for.
#[derive(Default)]
pub(super) struct Variables {
    values: HashMap<OsString, OsString>,
    /// How many bytes of them have been put into the manifest.
    used: Cell<usize>,
}

impl Variables {
    /// Later values replace earlier ones.
    pub(super) fn add(
        &mut self,
        values: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
    ) {
        let values = values.into_iter();
        (self.values).extend(values.map(|(name, value)| (name.into(), value.into())));
    }

    fn get(&self, name: &str, at: &Field) -> Option<&str> {
        let Some(value) = self.values.get(OsStr::new(name)) else {
            let advice = match Placeholder::named(name) {
                Some(_) => format!("write {{{name}}} for the placeholder"),
                None => format!(
                    "set it in the environment or an --env-file, or write ${name} for a shell"
                ),
            };
            at.error(format_args!("uses ${{{name}}}, which is not set: {advice}"));
            return None;
        };
        let before = self.used.replace(self.used.get() + value.len());
        if self.used.get() > MAX_TEXT_BYTES {
            if before <= MAX_TEXT_BYTES {
                let limit = MAX_TEXT_BYTES >> 20;
                at.error(format_args!(
                    "goes over the limit of {limit} MiB of text from variables"
                ));
            }
            return None;
        }
        value.to_str().or_else(|| {
            at.error(format_args!(
                "uses ${{{name}}}, whose value is not UTF-8 text"
            ));
            None
        })
    }
}

/// Fills in the text of a field in one pass, and notes in the field what messages may show of it.
pub(super) fn interpolate(text: &str, at: &mut Field) -> Option<String> {
    let mut pieces = text.split("${");
    let mut filled = pieces.next().unwrap_or_default().to_owned();
    let mut masked = filled.clone();
    let (mut is_whole, mut has_variable) = (true, false);
    for piece in pieces {
        match piece.split_once('}') {
            Some((name, rest)) if is_name(name) && !PASSED_ON.contains(&name) => {
                let value = at.pass.variables.get(name, at);
                is_whole &= value.is_some();
                has_variable = true;
                filled.extend([value.unwrap_or_default(), rest]);
                masked.extend([MASK, rest]);
            }
            _ => {
                filled.extend(["${", piece]);
                masked.extend(["${", piece]);
            }
        }
    }
    at.masked = has_variable.then_some(masked);
    is_whole.then_some(filled)
}

/// Whether `text` has a `${NAME:-default}`, which a shell or Compose would fill in.
pub(super) fn has_default(text: &str) -> bool {
    let mut pieces = text.split("${").skip(1);
    pieces.any(|piece| piece.split_once(":-").is_some_and(|it| is_name(it.0)))
}

pub(super) fn is_name(name: &str) -> bool {
    let allowed = |it: char| it.is_ascii_alphanumeric() || it == '_';
    name.starts_with(|it: char| !it.is_ascii_digit()) && name.chars().all(allowed)
}
