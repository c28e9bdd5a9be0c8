//! The manual's links lead to files and headings that exist, and its index has every page.

use std::fs;
use std::path::{Path, PathBuf};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn pages(folder: &str) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(Path::new(ROOT).join(folder)).unwrap();
    (entries.map(|it| it.unwrap().path())).filter(|it| it.extension() == Some("md".as_ref()))
}

/// A page without its blocks of code.
fn prose(page: &Path) -> String {
    let text = fs::read_to_string(page).unwrap();
    text.split("```").step_by(2).collect()
}

/// Where its links lead, but for those to other sites.
fn links(page: &Path) -> Vec<String> {
    let text: String = prose(page).split('`').step_by(2).collect();
    let targets = (text.split("](").skip(1)).map(|it| it.split_once(')').unwrap().0);
    (targets.filter(|it| !it.contains("://")).map(String::from)).collect()
}

/// Its headings, as GitHub spells them in a link.
fn anchors(page: &Path) -> Vec<String> {
    let text = prose(page).to_lowercase();
    let headings = text.lines().filter(|it| it.starts_with('#'));
    let words = headings.map(|it| it.trim_start_matches('#').trim().replace(' ', "-"));
    let is_dropped = |it: char| !it.is_alphanumeric() && !"-_".contains(it);
    words.map(|it| it.replace(is_dropped, "")).collect()
}

fn leads_somewhere(page: &Path, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = match file {
        "" => page.to_owned(),
        file => page.with_file_name(file),
    };
    target.exists() && (anchor.is_empty() || anchors(&target).iter().any(|it| it == anchor))
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let all = pages("").chain(pages("docs"));
    let (good, broken): (Vec<_>, Vec<_>) = all
        .flat_map(|page| links(&page).into_iter().map(move |it| (page.clone(), it)))
        .partition(|(page, link)| leads_somewhere(page, link));
    assert!(broken.is_empty(), "{broken:#?}");
    assert!(good.len() > 100, "the search found only {good:?}");
}

#[test]
fn the_index_has_every_page() {
    let index = Path::new(ROOT).join("docs/README.md");
    let listed = links(&index);
    for page in pages("docs").filter(|it| *it != index) {
        let is_listed = listed.iter().any(|it| page.ends_with(it));
        assert!(is_listed, "docs/README.md lacks {}", page.display());
    }
}
