//! `slimgate completions`: the script with which a shell completes the command line.

use std::io;

use clap::Command;
use clap_complete::Shell;

use super::{Failure, output};

pub(crate) fn run(shell: Shell, program: &Command) -> Result<(), Failure> {
    const NAME: &str = "slimgate";
    // The generators would offer the hidden commands too.
    let commands = program.get_subcommands().filter(|it| !it.is_hide_set());
    let mut shown = Command::new(NAME)
        .version(env!("CARGO_PKG_VERSION"))
        .args(program.get_arguments())
        .subcommands(commands);
    // They panic when a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut shown, NAME, &mut script);
    output::write(&mut io::stdout(), &script)?;
    Ok(())
}
