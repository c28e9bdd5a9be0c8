//! The files of a test image: the binary under test, the test function, their libraries and
//! busybox. They are laid out as `deploy/Dockerfile` lays them out.

use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use super::slimgate;

/// The image's `Env`.
pub(crate) const ENVIRONMENT: [&str; 2] = ["PATH=/usr/local/bin:/bin", "XDG_DATA_HOME=/var/lib"];

/// Runs a command to its end, and gives what it printed.
#[track_caller]
pub(crate) fn output(command: &mut Command) -> String {
    let ended = command.output();
    let ended = ended.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
    let complaint = String::from_utf8_lossy(&ended.stderr);
    assert!(ended.status.success(), "{command:?}: {complaint}");
    String::from_utf8_lossy(&ended.stdout).into_owned()
}

/// Fills the empty folder `root`. The commands `function` and `job` there run `support::pod` and
/// `support::job`.
pub(crate) fn fill(root: &Path) {
    let at = |path: &str| root.join(path.trim_start_matches('/'));
    let mode = |path: &str, mode| fs::set_permissions(at(path), fs::Permissions::from_mode(mode));
    for folder in ["app", "bin", "etc", "tmp", "usr/local/bin"] {
        fs::create_dir_all(at(folder)).unwrap();
    }
    mode("", 0o755).and(mode("tmp", 0o1777)).unwrap();
    for folder in ["database", "backup", "var/lib/slimgate"] {
        fs::create_dir_all(at(folder)).unwrap();
        // Only root can give a folder away.
        (chown(at(folder), Some(1000), Some(0)).or_else(|_| mode(folder, 0o777))).unwrap();
    }
    let busybox = output(Command::new("sh").args(["-c", "command -v busybox"]));
    let programs = [
        (
            slimgate(root).get_program().into(),
            "usr/local/bin/slimgate",
        ),
        (env::current_exe().unwrap(), "usr/local/bin/tests"),
        (PathBuf::from(busybox.trim()), "bin/busybox"),
    ];
    for (program, place) in programs {
        output(Command::new("strip").arg("-o").arg(at(place)).arg(&program));
        // It fails for a static program, which needs no library.
        let libraries = Command::new("ldd").arg(&program).output().unwrap().stdout;
        let libraries = String::from_utf8(libraries).unwrap();
        for library in libraries
            .split_whitespace()
            .filter(|it| it.starts_with('/'))
        {
            fs::create_dir_all(at(library).parent().unwrap()).unwrap();
            fs::copy(library, at(library)).unwrap();
        }
    }
    let applets = output(Command::new(at("bin/busybox")).arg("--list"));
    for applet in applets.lines().filter(|&applet| applet != "busybox") {
        symlink("busybox", at("bin").join(applet)).unwrap();
    }
    let test = super::pod::TEST;
    let script = format!("#!/bin/sh\nAS_POD=1 exec tests --exact --nocapture {test}\n");
    fs::write(at("usr/local/bin/function"), script).unwrap();
    mode("usr/local/bin/function", 0o755).unwrap();
    let arguments = super::job::ARGUMENTS.join(" ");
    let script = format!("#!/bin/sh\nAS_JOB=1 exec tests {arguments} \"$@\"\n");
    fs::write(at("usr/local/bin/job"), script).unwrap();
    mode("usr/local/bin/job", 0o755).unwrap();
}
