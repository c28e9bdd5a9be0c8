//! Small C libraries that change what the system does for one node. Linux only.

use std::path::Path;
use std::process::Command;

use super::node::Node;
use crate::support::run;

/// Builds `tests/programs/<name>.c`, and loads it into the node from its next start.
pub(super) async fn preload(node: &mut Node, name: &str) {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/programs/{name}.c"));
    let library = node.beside_data(&format!("{name}.so"));
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", "-Wall", "-o"]);
    let built = run(compiler.arg(&library).arg(source)).await;
    assert_eq!(built.code, Some(0), "{built:?}");
    node.set("LD_PRELOAD", library);
}
