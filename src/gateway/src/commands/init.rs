//! `slimgate local init`: a manifest to start from.

use std::env;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use anyhow::Context;
use serde_json::json;

use super::output::print;
use super::{Failure, hello, local, refused};

const STARTER: &str = include_str!("init/starter.yaml");
const PROGRAM: &str = "slimgate";

pub(crate) fn run(path: &Path) -> Result<(), Failure> {
    // The built-in function needs no interpreter, so the starter runs on any machine.
    let command = format!("[{}, {}]", json!(program()?), hello::COMMAND);
    let text = STARTER.replacen("[COMMAND]", &command, 1);
    let shown = path.display();
    let mut file = File::create_new(path).map_err(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => refused(format_args!(
            "{shown} exists, and was left as it is: name another file with -f"
        )),
        _ => refused(format_args!("cannot write {shown}: {error}")),
    })?;
    (file.write_all(text.as_bytes())).with_context(|| format!("cannot write {shown}"))?;
    let option = match path == Path::new(local::DEFAULT_FILE) {
        true => String::new(),
        false => format!(" -f {shown}"),
    };
    Ok(print(format_args!(
        "Wrote {shown}. Run it, and then call its function:\n\n  \
         slimgate local up{option}\n  curl http://127.0.0.1:30020/function/hello"
    ))?)
}

/// This program's bare name if `PATH` leads to it, so that the file suits other machines too.
fn program() -> io::Result<String> {
    let this = env::current_exe()?.canonicalize()?;
    let folders = env::var_os("PATH").unwrap_or_default();
    let mut found = env::split_paths(&folders).flat_map(|it| it.join(PROGRAM).canonicalize());
    Ok(match found.next().is_some_and(|first| first == this) {
        true => PROGRAM.to_owned(),
        false => this.display().to_string(),
    })
}
