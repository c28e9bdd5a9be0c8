//! Keeps a request's words from becoming the script that a container's shell or interpreter runs.
//!
//! A container starts its `command`, followed by its `args`. A request's arguments usually replace
//! the `args`, which would let the caller write the script of `sh -c` or choose that of `python`.

use slimgate_model::job::RunError;

struct Interpreter {
    /// Without a version.
    names: &'static [&'static str],
    /// Whether the word after this option is its value, and so not the script.
    takes_value: fn(&str) -> bool,
    /// Whether it reads further options after the script that this one gives.
    reads_on: fn(&str) -> bool,
}

const INTERPRETERS: [Interpreter; 6] = [
    Interpreter {
        names: &["sh", "ash", "bash", "dash", "ksh", "zsh"],
        takes_value: |it| {
            letters(it).contains(['o', 'O']) || matches!(it, "--rcfile" | "--init-file")
        },
        reads_on: |_| false,
    },
    Interpreter {
        names: &["python", "pypy"],
        takes_value: |it| matches!(it, "-W" | "-X"),
        reads_on: |_| false,
    },
    Interpreter {
        names: &["node", "nodejs"],
        takes_value: |it| matches!(it, "-r" | "--require" | "--import" | "--env-file"),
        reads_on: |it| matches!(it, "-e" | "-p" | "-pe" | "--eval" | "--print"),
    },
    Interpreter {
        names: &["perl", "ruby"],
        takes_value: |it| matches!(it, "-I" | "-r"),
        reads_on: |it| it.len() <= 5 && letters(it).ends_with(['e', 'E']),
    },
    Interpreter {
        names: &["php"],
        takes_value: |it| matches!(it, "-c" | "-d"),
        reads_on: |it| matches!(it, "-r" | "-f"),
    },
    Interpreter {
        names: &["java", "dotnet"],
        takes_value: |it| {
            matches!(it, "-cp" | "-classpath" | "-p")
                || it.ends_with("-path")
                || (it.starts_with("--add-") && !it.contains('='))
        },
        reads_on: |_| false,
    },
];

/// Those of a group of short options, such as `-euo`.
fn letters(option: &str) -> &str {
    let rest = option.strip_prefix(['-', '+']);
    rest.filter(|it| !it.starts_with('-')).unwrap_or_default()
}

/// What a container starts if a request has no arguments.
pub(crate) struct CommandLine {
    words: Vec<String>,
    /// How many of them are the `command`.
    fixed: usize,
}

impl CommandLine {
    pub(crate) fn new(command: Vec<String>, args: Vec<String>) -> Self {
        Self {
            fixed: command.len(),
            words: [command, args].concat(),
        }
    }

    /// The script's text or name, if an interpreter is started with one.
    pub(crate) fn script(&self) -> Option<&str> {
        Some(&self.words[self.interpreter()?.1?])
    }

    /// The `args` that must stand before a request's.
    pub(crate) fn kept(&self) -> Result<Vec<String>, RunError> {
        let Some((interpreter, script)) = self.interpreter() else {
            return Ok(Vec::new());
        };
        let why = "the job's command is a shell or an interpreter with no script, which would take \
                   one from the Args";
        let script = script.ok_or_else(|| RunError::Refused(why.into()))?;
        let end = match script < self.fixed {
            true => self.fixed,
            false => self.words.len(),
        };
        let mut kept = self.words[self.fixed..end].to_vec();
        if script + 1 == end && (interpreter.reads_on)(&self.words[script - 1]) {
            kept.push("--".into());
        }
        Ok(kept)
    }

    /// Also gives the place of its script. It may follow a wrapper, such as `tini --` or `env`.
    fn interpreter(&self) -> Option<(&'static Interpreter, Option<usize>)> {
        let mut programs = self.words.iter().enumerate().take(self.fixed.max(1));
        let (at, interpreter) = programs.find_map(|(at, path)| {
            let name = path.rsplit('/').next()?;
            let name = name.trim_end_matches(|it: char| it.is_ascii_digit() || it == '.');
            Some((at, INTERPRETERS.iter().find(|it| it.names.contains(&name))?))
        })?;
        let is_script = |&at: &usize| {
            !self.words[at].starts_with(['-', '+'])
                && !(interpreter.takes_value)(&self.words[at - 1])
        };
        Some((interpreter, (at + 1..self.words.len()).find(is_script)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_never_gives_an_interpreter_its_script() {
        let words = |line: &str| Vec::from_iter(line.split_whitespace().map(String::from));
        for (command, args, kept) in [
            ("etl", "all", Some("")),
            ("", "all", Some("")),
            ("", "", Some("")),
            ("etl", "--language sh", Some("")),
            ("sh -c script name", "all", Some("")),
            ("/bin/sh -c", "script", Some("script")),
            ("tini -- bash -euo pipefail", "-c script", Some("-c script")),
            ("sh -o errexit -c", "script", Some("script")),
            ("bash +O extglob --rcfile rc -c", "script", Some("script")),
            ("bash --noprofile run.sh", "all", Some("")),
            ("", "/bin/sh -c script", Some("/bin/sh -c script")),
            ("python3.13", "etl.py all", Some("etl.py all")),
            ("env python -W ignore", "etl.py", Some("etl.py")),
            ("python -u etl.py", "all", Some("")),
            ("python -m etl", "all", Some("")),
            ("node --require ./hook.js", "etl.js", Some("etl.js")),
            ("node -e", "script", Some("script --")),
            ("perl -lne script", "all", Some("--")),
            ("perl -e script --", "all", Some("")),
            ("php -f etl.php", "", Some("--")),
            ("java -cp lib", "Main", Some("Main")),
            ("java -jar etl.jar", "all", Some("")),
            ("dotnet Etl.dll", "10", Some("")),
            ("sh -c", "", None),
            ("bash", "", None),
            ("python -u", "", None),
        ] {
            let found = CommandLine::new(words(command), words(args)).kept();
            assert_eq!(found.ok(), kept.map(words), "{command} | {args}");
        }
    }
}
