//! Route templates, matched with their words in any case.

/// A list of templates such as `/data/sets/{id}` or `/function/{name}/{*path}`.
///
/// `{name}` stands for one segment, and `{*name}` for whatever follows, which may be nothing.
/// One trailing slash is ignored. The first match wins, so put the busiest route first.
#[derive(Clone, Debug)]
pub struct RouteTable(Vec<Template>);

#[derive(Clone, Debug)]
struct Template {
    text: &'static str,
    segments: Vec<&'static str>,
}

impl RouteTable {
    /// A table of these templates.
    pub fn new(templates: impl IntoIterator<Item = &'static str>) -> Self {
        let template = |text: &'static str| Template {
            text,
            segments: text.split('/').collect(),
        };
        Self(templates.into_iter().map(template).collect())
    }

    /// The templates, in order.
    pub fn templates(&self) -> impl ExactSizeIterator<Item = &'static str> {
        self.0.iter().map(|template| template.text)
    }

    /// The position of the template that `path` matches.
    pub fn find(&self, path: &str) -> Option<usize> {
        self.0.iter().position(|template| template.matches(path))
    }

    /// `path` with the route's words spelt as in its template, and with no trailing slash.
    pub fn canonical(&self, path: &str) -> Option<String> {
        let mut wanted = self.0[self.find(path)?].segments.iter();
        let given = path.strip_suffix('/').unwrap_or(path).split('/');
        let spelt = given.map(|given| match wanted.next() {
            Some(word) if !word.starts_with('{') => *word,
            _ => given,
        });
        Some(spelt.collect::<Vec<_>>().join("/"))
    }
}

impl Template {
    fn matches(&self, path: &str) -> bool {
        let mut rest = path.as_bytes();
        for wanted in &self.segments[1..] {
            let after = match (wanted.as_bytes(), rest) {
                ([b'{', b'*', ..], [] | [b'/', ..]) => return true,
                ([b'{', ..], [b'/', value @ ..]) => {
                    let length = value.iter().take_while(|&&byte| byte != b'/').count();
                    value.get(length..).filter(|_| length > 0)
                }
                (word, [b'/', given @ ..]) => (given.split_at_checked(word.len()))
                    .and_then(|(start, after)| is_word(start, word).then_some(after)),
                _ => None,
            };
            let Some(after) = after else { return false };
            rest = after;
        }
        matches!(rest, b"" | b"/")
    }
}

/// Compares in any case, but tries the usual one first, which is several times quicker.
pub(crate) fn is_word(given: &[u8], word: &[u8]) -> bool {
    given == word || given.eq_ignore_ascii_case(word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_match_in_any_case_and_values_keep_theirs() {
        let table = RouteTable::new(["/f/{name}/{*path}", "/sets", "/sets/{id}/incr"]);
        for (path, found, canonical) in [
            ("/F/Name", Some(0), Some("/f/Name")),
            ("/f/a/B/c", Some(0), Some("/f/a/B/c")),
            ("/Sets/", Some(1), Some("/sets")),
            ("/SETS/INCR/INCR", Some(2), Some("/sets/INCR/incr")),
            ("/f/", None, None),
            ("/setsx", None, None),
            ("/sets//incr", None, None),
            ("/sets/a/incr/x", None, None),
        ] {
            assert_eq!(table.find(path), found, "{path}");
            assert_eq!(table.canonical(path).as_deref(), canonical, "{path}");
        }
    }
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;
    use slimgate_fuzz::{mistyped, seeded, word};

    use super::*;

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn every_spelling_of_a_path_finds_the_same_route(
            path in mistyped(word("/f/a/b¦/sets¦/sets/a/incr"), "/¦//¦F¦sets¦{¦*¦%2F"),
        ) {
            let table = RouteTable::new(["/f/{name}/{*path}", "/sets", "/sets/{id}/incr"]);
            prop_assert_eq!(table.find(&path.to_ascii_uppercase()), table.find(&path));
            if let Some(canonical) = table.canonical(&path) {
                prop_assert_eq!(table.find(&canonical), table.find(&path));
                prop_assert!(canonical.eq_ignore_ascii_case(path.strip_suffix('/').unwrap_or(&path)));
            }
        }
    }
}
