use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use proptest::prelude::*;
use slimgate_fuzz::{seeded, soup, word};

use crate::Visibility::{Private, Public};
use crate::{FunctionSpec, path};

const PATH_WORDS: &str = "/¦/¦/a¦/a¦/b¦/b¦a¦A¦b¦%61¦%2562¦;¦/;¦%3B¦%253b¦\\¦%2F¦%252F¦%5c¦..¦%2e¦%";

fn spec(default: &str, rules: &str) -> Option<FunctionSpec> {
    let annotations = [
        ("SlimFaas/DefaultVisibility", default),
        ("SlimFaas/PathsStartWithVisibility", rules),
    ];
    FunctionSpec::from_annotations(annotations).ok()
}

/// One thing that some server does to a path before it routes it.
fn tidied(path: String, step: &str) -> String {
    match step {
        "decode" => percent_decode_str(&path).decode_utf8_lossy().into(),
        "backslashes" => path.replace('\\', "/"),
        "slashes" => path.replace("///", "/").replace("//", "/"),
        "parameters" => {
            let names = path.split('/').filter_map(|it| it.split(';').next());
            Vec::from_iter(names).join("/")
        }
        _ => {
            let mut kept = Vec::new();
            for name in path.split('/').skip(1).filter(|it| *it != ".") {
                match name {
                    ".." => _ = kept.pop(),
                    name => kept.push(name),
                }
            }
            format!("/{}", kept.join("/"))
        }
    }
}

fn encoded(letter: char, times: usize) -> String {
    let once = |text: String, _| text.bytes().map(|it| format!("%{it:02x}")).collect();
    (0..times).fold(letter.into(), once)
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn every_spelling_of_a_path_has_one_normal_form(
        segments in prop::collection::vec((
            word("/¦//¦\\¦%2F¦%255c¦/;p=1/¦;/¦%3Bx/"),
            prop::collection::vec((prop::sample::select(&['a', 'F', '2', '-', 'é'][..]), 0..3_usize), 1..4),
        ), 1..4),
    ) {
        let (mut raw, mut plain) = (String::new(), String::new());
        for (slash, letters) in segments {
            raw.push_str(slash);
            raw.extend(letters.iter().map(|&(letter, times)| encoded(letter, times)));
            plain.push('/');
            plain.extend(letters.iter().map(|it| it.0));
        }
        prop_assert_eq!(path::normalised(&raw), Some(plain.into_bytes()), "{}", raw);
    }

    #[test]
    fn no_server_reads_a_public_path_as_a_private_one(
        default in word("Public¦Private"),
        rules in prop::collection::vec((word("Public¦Private"), word("/¦/a¦/a/¦/a/b¦/ab¦/b")), 1..4),
        raw in soup(PATH_WORDS, 7).prop_map(|rest| format!("/{rest}")),
        before in prop::collection::vec(word("parameters¦backslashes¦slashes¦dots"), 0..3),
        after in prop::collection::vec(word("decode¦parameters¦backslashes¦slashes¦dots"), 0..5),
    ) {
        let list = Vec::from_iter(rules.iter().map(|(word, prefix)| format!("{word}:{prefix}")));
        let steps = before.into_iter().chain(["decode"]).chain(after);
        let routed = steps.fold(raw.clone(), tidied).to_lowercase();
        let rule = rules.iter().find(|it| routed.starts_with(it.1));
        if rule.map_or(default, |it| it.0) == "Private" {
            let spec = spec(default, &list.join(",")).unwrap();
            prop_assert_eq!(spec.visibility_of(&raw), Private, "routed as {}", routed);
        }
    }

    #[test]
    fn a_prefix_covers_its_paths_in_any_case(
        prefix in soup("a¦I¦s¦K¦É¦ß¦Σ¦ς¦σ¦Ο¦ı¦İ¦ſ¦ǅ¦я¦-", 5),
        is_upper in any::<[bool; 4]>(),
        rest in soup("a¦Α¦/¦.x¦-", 3),
    ) {
        let recased = prefix.chars().zip(is_upper).map(|(letter, is_upper)| match is_upper {
            true if letter.to_uppercase().len() == 1 => letter.to_uppercase().to_string(),
            _ => letter.to_lowercase().to_string(),
        });
        let recased: String = recased.chain([rest]).collect();
        let raw = format!("/x{}", utf8_percent_encode(&recased, NON_ALPHANUMERIC));
        let spec = spec("Public", &format!("Private:/x{prefix}")).unwrap();
        prop_assert_eq!((spec.visibility_of(&raw), spec.visibility_of("/y")), (Private, Public));
    }

    #[test]
    fn private_rules_hold_or_are_refused_whatever_stands_between_them(
        between in soup(",¦;¦|¦&¦+¦:¦/¦ ¦\t¦\r¦\n¦\u{a0}¦，", 3),
    ) {
        if let Some(spec) = spec("Public", &format!("Private:/a{between}Private:/b")) {
            prop_assert_eq!(spec.path_rules.first().map(|it| it.visibility), Some(Private));
            prop_assert_eq!(spec.visibility_of("/b"), Private);
        }
    }
}
