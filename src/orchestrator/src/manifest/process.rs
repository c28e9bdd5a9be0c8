//! The rules of one entry of `processes`.

use std::path::Path;

use super::function::read_program;
use super::reader::Field;
use super::{Process, ProcessPort, RestartPolicy};

pub(super) fn read(name: &str, field: &Field, folder: &Path) -> Process {
    let [command, directory, environment, port, policy] = field.keys([
        "command",
        "workingDirectory",
        "environment",
        "port",
        "restartPolicy",
    ]);
    Process {
        name: name.to_owned(),
        program: read_program(&command, &directory, &environment, folder),
        port: port.parsed("auto or a port", |text| match text.parse() {
            Ok(port) => Some(ProcessPort::Fixed(port)),
            Err(_) => (text.eq_ignore_ascii_case("auto")).then_some(ProcessPort::Auto),
        }),
        restart_policy: match policy.choice(&["always", "onFailure", "never"]) {
            Some("onFailure") => RestartPolicy::OnFailure,
            Some("never") => RestartPolicy::Never,
            _ => RestartPolicy::Always,
        },
    }
}
