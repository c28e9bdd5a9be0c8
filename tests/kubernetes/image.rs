//! Builds the test image and loads it into the cluster, once for all tests.

use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use serde_json::json;
use tempfile::TempDir;

use crate::support::image::{ENVIRONMENT, fill, output};

/// Its name. It runs `slimgate serve` as user 1000, and has the commands `function` and `sh`.
pub(super) fn image() -> &'static str {
    static NAME: LazyLock<String> = LazyLock::new(load);
    &NAME
}

fn load() -> String {
    let loader = env::var("SLIMGATE_TEST_LOAD_IMAGE").expect("SLIMGATE_TEST_LOAD_IMAGE is set");
    let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let at = |name: &str| folder.path().join(name);
    let run = |script: &str| {
        output(
            Command::new("sh")
                .args(["-ec", script])
                .current_dir(&folder),
        )
    };
    fs::create_dir(at("root")).unwrap();
    fill(&at("root"));
    // With fixed times, the same programs give the same image, which the cluster already has.
    let digest = run("tar --sort=name --mtime=@0 -C root -cf layer.tar .; sha256sum layer.tar");
    let name = format!("localhost/slimgate-test:{}", &digest[..12]);
    let config = json!({
        "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
        "os": "linux",
        "config": {
            "User": "1000",
            "WorkingDir": "/app",
            "Env": ENVIRONMENT,
            "Entrypoint": ["slimgate"],
            "Cmd": ["serve"],
        },
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", &digest[..64])]},
    });
    let manifest = json!([{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]);
    fs::write(at("config.json"), config.to_string()).unwrap();
    fs::write(at("manifest.json"), manifest.to_string()).unwrap();
    run("tar -cf image.tar manifest.json config.json layer.tar");
    run(&format!("{loader} \"$PWD/image.tar\""));
    name
}
