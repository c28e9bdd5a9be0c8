//! Follows the README and the tutorials as a reader would, word for word.
//!
//! - A block that starts with a file's name in a comment is saved as that file.
//! - Each line of an `sh` block is run, and must succeed.
//! - Each `$` line of a `console` block must also print what follows it, where `…` is any text.
//! - A command that runs a gateway gets a terminal of its own, in which the last one is stopped.
//!
//! A page has its own network, since it uses the default ports, and its own processes.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Stdio;

use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdout, Command};

use crate::support::{eventually, slimgate, within};

const ANY: char = '…';
const END: &str = "[the command ended with] ";

/// `cargo run` is the binary under test. What else the pages ask of cargo has led to this test.
const SETUP: &str = r#"
set -u -o pipefail
ip link set lo up
cargo() {
  case "$*" in
    'run --release -- '*) exec slimgate "${@:4}" ;;
    'test --workspace' | 'install --locked --path .') ;;
    *) return 1 ;;
  esac
}
curl() { command curl --silent --show-error --fail-with-body "$@"; }
"#;

struct Terminal {
    shell: Child,
    output: BufReader<ChildStdout>,
    folder: TempDir,
}

impl Terminal {
    async fn open() -> Self {
        let folder = TempDir::new().unwrap();
        let program = folder.path().join("bin/slimgate");
        fs::create_dir(folder.path().join("bin")).unwrap();
        symlink(slimgate(folder.path()).get_program(), program).unwrap();
        let path = format!(
            "{}/bin:{}",
            folder.path().display(),
            std::env::var("PATH").unwrap()
        );
        let mut shell = Command::new("unshare")
            .args(["--net", "--pid", "--mount-proc", "--kill-child", "bash"])
            .current_dir(&folder)
            .env_clear()
            .env("HOME", folder.path())
            .env("PATH", path)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let output = BufReader::new(shell.stdout.take().unwrap());
        let mut terminal = Self {
            shell,
            output,
            folder,
        };
        terminal.run(SETUP).await;
        terminal
    }

    /// Both its streams, and whether it succeeded.
    async fn attempt(&mut self, command: &str) -> (String, bool) {
        let typed = format!("{{ {command}\n}} </dev/null 2>&1; echo '{END}'$?\n");
        let input = self.shell.stdin.as_mut().unwrap();
        input.write_all(typed.as_bytes()).await.unwrap();
        let mut printed = String::new();
        loop {
            let read = within(command, self.output.read_line(&mut printed)).await;
            assert!(read.unwrap() > 0, "the shell ended at {command}: {printed}");
            if let Some((output, code)) = printed.split_once(END) {
                return (output.trim_end().to_owned(), code == "0\n");
            }
        }
    }

    async fn run(&mut self, command: &str) -> String {
        let (output, succeeded) = self.attempt(command).await;
        let log = fs::read_to_string(self.folder.path().join("gateway.log")).unwrap_or_default();
        assert!(succeeded, "{command}\n{output}\n{log}");
        output
    }

    async fn enter(&mut self, command: &str, expected: Option<&str>) {
        let command = command.split("  #").next().unwrap().trim();
        if command.ends_with(" demo") || command.starts_with("slimgate local up") {
            self.run("if [[ -v gateway ]]; then kill $gateway; wait $gateway; fi")
                .await;
            self.run(&format!("{command} >~/gateway.log 2>&1 & gateway=$!"))
                .await;
            let serves = "until curl http://127.0.0.1:30020/serving; do kill -0 $gateway || exit; sleep 0.05; done";
            self.run(serves).await;
            return;
        }
        let mut output = self.run(command).await;
        let Some(expected) = expected.map(str::trim_end) else {
            return;
        };
        // A reader looks again until the function has gone to sleep.
        if ["slimgate status", "slimgate explain"]
            .iter()
            .any(|it| command.starts_with(it))
        {
            eventually(
                &format!("{command} prints {expected}\nand not {output}"),
                async || {
                    output = self.run(command).await;
                    fits(&output, expected)
                },
            )
            .await;
        }
        assert!(
            fits(&output, expected),
            "{command}\n{output}\nis not\n{expected}"
        );
    }
}

fn fits(output: &str, pattern: &str) -> bool {
    let Some((start, pattern)) = pattern.split_once(ANY) else {
        return output == pattern;
    };
    output.strip_prefix(start).is_some_and(|rest| {
        (0..=rest.len()).any(|skipped| rest.get(skipped..).is_some_and(|it| fits(it, pattern)))
    })
}

/// Gives how many commands the page has.
async fn follow(name: &str) -> usize {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(name);
    follow_text(&fs::read_to_string(path).unwrap()).await
}

async fn follow_text(page: &str) -> usize {
    let (mut terminal, mut count) = (Terminal::open().await, 0);
    for block in page.split("```").skip(1).step_by(2) {
        let (language, text) = block.split_once('\n').unwrap();
        let steps: Vec<_> = match language {
            "sh" => text.lines().map(|it| (it, None)).collect(),
            "console" => (text["$ ".len()..].split("\n$ "))
                .map(|it| it.split_once('\n').unwrap_or((it, "")))
                .map(|(command, output)| (command, Some(output)))
                .collect(),
            "bash" | "shell" => panic!("write ```sh, so that this is run: {text}"),
            _ => {
                let comment = text.strip_prefix("# ").or(text.strip_prefix("// "));
                if let Some(name) = comment.and_then(|it| it.lines().next()) {
                    let folder = terminal.run("pwd").await;
                    fs::write(Path::new(&folder).join(name), text).unwrap();
                }
                continue;
            }
        };
        for (command, output) in steps {
            terminal.enter(command, output).await;
            count += 1;
        }
    }
    count
}

#[tokio::test]
#[ignore = "needs root, unshare, ip, bash, curl and python3"]
async fn the_readme_works() {
    assert!(follow("README.md").await >= 10);
}

#[tokio::test]
#[ignore = "needs root, unshare, ip, bash, curl and python3"]
async fn the_python_tutorial_works() {
    assert!(follow("docs/first-python.md").await >= 8);
}

#[tokio::test]
#[ignore = "needs root, unshare, ip, bash, curl and node"]
async fn the_node_tutorial_works() {
    assert!(follow("docs/first-node.md").await >= 8);
}

#[tokio::test]
#[ignore = "needs root, unshare, ip and bash"]
#[should_panic(expected = "cannot reach 127.0.0.1:30020")]
async fn a_page_with_a_command_that_fails_is_caught() {
    follow_text("```sh\nslimgate status\n```").await;
}

#[tokio::test]
#[ignore = "needs root, unshare, ip and bash"]
#[should_panic(expected = "is not\nWrote … twice.")]
async fn a_page_with_the_wrong_output_is_caught() {
    follow_text("```console\n$ slimgate local init\nWrote … twice.\n```").await;
}

#[tokio::test]
#[ignore = "needs root, unshare, ip and bash"]
async fn bash_completes_commands() {
    let mut terminal = Terminal::open().await;
    let script = r#"source <(slimgate completions bash); set +u
        COMP_WORDS=(slimgate calls re) COMP_CWORD=2; _slimgate slimgate re calls; echo "${COMPREPLY[*]}""#;
    assert_eq!(terminal.run(script).await, "result retry resume");
}
