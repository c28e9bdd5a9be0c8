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
    if name.starts_with("tests") {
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

fn is_annotation(word: &str) -> bool {
    word.starts_with("SlimFaas/") || word.starts_with("SlimGate/")
}

/// Whether `name` is one of `names`, a section that has one, or a key in one.
fn is_among(name: &str, names: &BTreeSet<&str>) -> bool {
    let is_under = |key: &str, section| {
        key.strip_prefix(section)
            .is_some_and(|it| it.starts_with("__"))
    };
    (names.iter()).any(|&it| it == name || is_under(it, name) || is_under(name, it))
}

fn assert_all_among(names: BTreeSet<&str>, others: &BTreeSet<&str>, fault: &str) {
    assert!(names.len() > 20, "the search found only {names:?}");
    let missing = Vec::from_iter(names.into_iter().filter(|it| !is_among(it, others)));
    assert!(missing.is_empty(), "{fault} {missing:?}");
}

#[test]
fn the_settings_page_has_every_setting_and_no_other() {
    let retired = source("src/gateway/src/settings/unknown.rs");
    let (source, page) = (
        source("src/gateway").replace(&retired, ""),
        page("settings.md"),
    );
    let listed = names(&page, is_setting);
    assert_all_among(
        quoted(&source, is_setting),
        &listed,
        "docs/settings.md lacks",
    );
    assert_all_among(listed, &names(&source, is_setting), "nothing reads");
}

#[test]
fn the_tables_of_annotations_have_every_one_and_no_other() {
    let (source, page) = (
        source("src") + &source("layers/src"),
        page("annotations.md"),
    );
    let rows: String = page.lines().filter(|it| it.starts_with('|')).collect();
    let listed = names(&rows, is_annotation);
    assert_all_among(
        quoted(&source, is_annotation),
        &listed,
        "docs/annotations.md lacks",
    );
    assert_all_among(listed, &names(&source, is_annotation), "nothing reads");
}
