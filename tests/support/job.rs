//! The job in the test image: this same test program, started again with steps as its arguments.
//!
//! | Step | What it does |
//! |---|---|
//! | `say=TEXT` | Prints `said TEXT`. |
//! | `env=NAME` | Prints `NAME is VALUE`. |
//! | `get=PATH` | Prints `got STATUS BODY`, from the gateway at `GATEWAY`, such as `gateway:5000`. |
//! | `await=KEY` | Waits until the gateway's store has that key, which only an internal caller can see. |
//! | `count=KEY` | Adds one to that key. |
//! | `fail-once=KEY` | The same, and exits with 9 if it is the first to count. |
//! | `exit=CODE` | Ends. After the last step the code is 0. |

use std::time::Duration;
use std::{env, process};

use tokio::net::lookup_host;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use super::{Client, Reply};

/// What follows the test program's path in the job's command. It also needs `AS_JOB` set.
pub(crate) const ARGUMENTS: [&str; 4] = [
    "--exact",
    "--nocapture",
    "support::job::takes_its_steps",
    "--",
];

/// In a run this is the job's `main`. Under the test runner it checks how a step ends it.
#[tokio::test]
async fn takes_its_steps() {
    if env::var_os("AS_JOB").is_some() {
        let steps = env::args().skip_while(|it| it != "--").skip(1);
        // A container's first process ignores a signal that it has no handler for.
        let mut terminate = signal(SignalKind::terminate()).unwrap();
        process::exit(tokio::select! {
            code = take(steps) => code,
            _ = terminate.recv() => 143,
        });
    }
    let steps = ["say=a", "exit=3", "exit=4"].map(String::from);
    assert_eq!(take(steps.into_iter()).await, 3);
}

async fn take(steps: impl Iterator<Item = String>) -> i32 {
    for step in steps {
        match step.split_once('=').unwrap() {
            ("say", text) => println!("said {text}"),
            ("env", name) => println!("{name} is {}", env::var(name).unwrap_or("unset".into())),
            ("get", path) => {
                let reply = ask("GET", path, |_| true).await;
                println!("got {} {}", reply.status, reply.text());
            }
            ("await", key) => drop(ask("GET", &format!("/data/sets/{key}"), is_ok).await),
            ("count", key) => drop(count(key).await),
            ("fail-once", key) if count(key).await == "1" => return 9,
            ("fail-once", _) => {}
            ("exit", code) => return code.parse().unwrap(),
            _ => panic!("{step} is no step"),
        }
    }
    0
}

fn is_ok(reply: &Reply) -> bool {
    reply.status == 200
}

async fn count(key: &str) -> String {
    let reply = ask("POST", &format!("/data/sets/{key}/incr"), is_ok).await;
    reply.text().to_owned()
}

/// Asks until the answer is the awaited one, since the gateway may be restarting.
async fn ask(method: &str, path: &str, is_awaited: fn(&Reply) -> bool) -> Reply {
    let gateway = env::var("GATEWAY").unwrap();
    let once = async || {
        let address = lookup_host(&gateway).await.ok()?.next()?;
        // A connection to a pod that is gone may never be answered.
        let call = Client::new(address).call(method, path).try_send();
        let patience = Duration::from_secs(if method == "GET" { 5 } else { 50 });
        tokio::time::timeout(patience, call).await.ok()?.ok()
    };
    loop {
        if let Some(reply) = once().await.filter(is_awaited) {
            return reply;
        }
        sleep(Duration::from_millis(100)).await;
    }
}
