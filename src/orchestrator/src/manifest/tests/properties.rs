//! Seeded random manifests and env files.

use proptest::prelude::*;
use slimgate_fuzz::{mistyped, seeded, soup, word};

use super::*;

const SAMPLES: [&str; 4] = [
    TYPED,
    include_str!("../../../../../config/local.yaml"),
    include_str!("../../../../../config/serve.yaml"),
    include_str!("../../../../../config/project/slimfaas.local.yaml"),
];
const WORDS: &str = "\n¦  ¦: ¦- ¦? ¦,¦{¦}¦[¦]¦'¦\"¦#¦&a ¦*a¦*base¦<<: ¦!¦|¦~¦---¦${A}¦{port}¦65535";

/// Enough of a manifest to tell two readings apart, or else the lines that are at fault.
fn outline(text: &str) -> Result<String, Vec<String>> {
    let place = |problem: &str| problem.split(": ").next().unwrap_or_default().to_owned();
    let manifest = parse(text).map_err(|it| Vec::from_iter(it.lines().map(place)))?;
    let functions = manifest.functions.iter().map(|function| {
        let program = matches!(function.runs, Runs::Process(..)).then(|| program(function));
        let program = program.map(|it| (&it.command, &it.environment));
        (&function.name, &function.spec, program)
    });
    let functions = Vec::from_iter(functions);
    Ok(format!("{functions:?} {:?}", manifest.settings))
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_manifest_reads_the_same_as_windows_saves_it(
        text in mistyped(prop::sample::select(&SAMPLES[..]), WORDS),
    ) {
        let (unix, windows) = (outline(&text), format!("\u{feff}{}", text.replace('\n', "\r\n")));
        prop_assert_eq!(&outline(&windows), &unix);
        prop_assert!(unix.err().iter().flatten().all(|place| place.starts_with("m.yaml:")));
    }

    #[test]
    fn any_quoted_value_of_an_env_file_stays_that_value(
        value in soup("a¦é¦ ¦#¦=¦'¦\"¦\\¦n¦\n¦\r¦\t¦${V}¦{¦: ", 8),
        (before, after) in (word("¦export ¦\u{feff}¦# a\r\n  "), word("¦\r\n¦ # \"a\"")),
    ) {
        let escaped = value.replace('\\', r"\\").replace('"', r#"\""#);
        let escaped = escaped.replace('\n', r"\n").replace('\r', r"\r");
        prop_assert_eq!(files::value(&format!("{before}V=\"{escaped}\"{after}")), Ok(value));
    }
}
