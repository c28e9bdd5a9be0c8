//! The manual's reference has every setting and annotation that the source names, and no other.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn page(name: &str) -> String {
    fs::read_to_string(format!("{ROOT}/docs/{name}")).unwrap()
}

/// The code under `path`, without its comments and tests.
fn code(path: &Path) -> String {
    let name = path.file_name().unwrap().to_str().unwrap();
    if name.starts_with("tests") || name.starts_with("properties") {
        return String::new();
    }
    if path.is_dir() {
        let entries = fs::read_dir(path).unwrap();
        return entries.map(|it| code(&it.unwrap().path())).collect();
    }
    let text = match name.ends_with(".rs") {
        true => fs::read_to_string(path).unwrap(),
        false => String::new(),
    };
    let lines = text.split_inclusive('\n');
    let lines = lines.take_while(|it| !it.starts_with("mod tests {"));
    (lines.filter(|it| !it.trim_start().starts_with("//"))).collect()
}

fn source(folder: &str) -> String {
    code(&Path::new(ROOT).join(folder))
}

/// Whole names, so that a longer one does not pass for the shorter that it starts with.
fn names(text: &str, is_wanted: fn(&str) -> bool) -> BTreeSet<&str> {
    let words = text.split(|it: char| !it.is_ascii_alphanumeric() && !"_/".contains(it));
    let words = words.map(|it| it.trim_end_matches(['_', '/']));
    words.filter(|it| is_wanted(it)).collect()
}

/// The same, of the names that are a whole string.
fn quoted(text: &str, is_wanted: fn(&str) -> bool) -> BTreeSet<&str> {
    let mut names = names(text, is_wanted);
    names.retain(|it| text.contains(&format!("\"{it}\"")));
    names
}

fn is_setting(word: &str) -> bool {
    word.starts_with(|it: char| it.is_ascii_uppercase()) && word.contains("__")
}

fn is_variable(word: &str) -> bool {
    word.contains('_') && !word.contains(|it: char| it.is_ascii_lowercase())
}

fn is_annotation(word: &str) -> bool {
    word.starts_with("SlimFaas/") || word.starts_with("SlimGate/")
}

/// The first cell of each row of a table. A name that is only mentioned is not explained.
fn subjects(page: &str) -> String {
    let rows = page.lines().filter_map(|it| it.strip_prefix('|'));
    rows.filter_map(|it| it.split('|').next()).collect()
}

fn assert_same(source: &str, name: &str, is_wanted: fn(&str) -> bool) {
    let subjects = subjects(&page(name));
    let (read, listed) = (quoted(source, is_wanted), names(&subjects, is_wanted));
    assert!(read.len() > 20, "the search found only {read:?}");
    let missing = Vec::from_iter(read.difference(&listed));
    assert!(missing.is_empty(), "docs/{name} has no row for {missing:?}");
    let unread = Vec::from_iter(listed.difference(&read));
    assert!(unread.is_empty(), "nothing reads {unread:?}");
}

/// Without the file of retired names.
fn settings_source(folder: &str) -> String {
    source(folder).replace(&source("src/gateway/src/settings/unknown.rs"), "")
}

#[test]
fn the_settings_page_has_every_setting_and_no_other() {
    assert_same(&settings_source("src/gateway"), "settings.md", is_setting);
}

#[test]
fn the_manual_has_every_variable_that_other_programs_read_too() {
    let source = settings_source("src/gateway/src/settings");
    let pages = page("settings.md") + &page("monitoring.md");
    let (read, listed) = (quoted(&source, is_variable), names(&pages, is_variable));
    assert!(read.len() > 10, "the search found only {read:?}");
    // The source puts some together from a start and an ending.
    let is_listed = |part: &&str| {
        let (start, ending) = (format!("{part}_"), format!("_{part}"));
        let is_start = ["OTEL_BSP", "OTEL_BLRP"].contains(part);
        (listed.iter())
            .any(|it| it == part || is_start && it.starts_with(&start) || it.ends_with(&ending))
    };
    let missing = Vec::from_iter(read.into_iter().filter(|it| !is_listed(it)));
    assert!(missing.is_empty(), "the manual lacks {missing:?}");
}

#[test]
fn the_tables_of_annotations_have_every_one_and_no_other() {
    let source = source("src") + &source("layers/src");
    assert_same(&source, "annotations.md", is_annotation);
}
