//! The Compose file in `deploy`.

use super::stack::Stack;
use crate::contract::Subject;
use crate::job_contract::Runs;

async fn works_with(tool: &'static str) -> Stack {
    let stack = Stack::new(tool);
    let gateway = stack.up().await.gateway;
    let node = &stack.containers("slimgate", &[]).await[0];
    let token = stack.podman(&["exec", node, "slimgate", "token"]).await;
    let token = token.trim();
    let it = Subject { gateway, token };

    // A published port gives the host the bridge's address, which earns nothing.
    let write = || gateway.post("/data/sets?id=kept").body("safe");
    write().send().await.refusal(404);
    assert_eq!(write().bearer(token).send().await.status, 200);
    gateway.get("/data/sets/kept").send().await.refusal(404);

    let chore = Runs(it, "chore");
    let id = chore.start(&["echo", "done"]).await;
    chore.until(&id, "Succeeded").await;
    assert_eq!(chore.logs(&id).await, "done\n");
    // Podman keeps a network for as long as a container names it.
    let removed = chore.call("DELETE", &format!("/{id}")).send().await;
    assert_eq!(removed.status, 200, "{removed:?}");

    let first = it.call("diary/").await;
    let original = stack.containers("diary", &[]).await;
    it.until_size("diary", (0, 0)).await;
    stack.until_containers("diary", (0, 1)).await;
    let restart = async || {
        stack.podman(&["restart", node]).await;
        stack.serving().await;
    };
    restart().await;
    assert_eq!(it.size("diary").await, Some((0, 0)));
    let read = gateway.get("/data/sets/kept").bearer(token);
    assert_eq!(read.send().await.text(), "safe");

    let second = it.call("diary/").await;
    assert!(second.starts_with(&first), "{first} then {second}");
    let wakes = second.lines().count();
    assert_eq!(wakes, first.lines().count() + 1);
    assert_eq!(stack.containers("diary", &[]).await, original);

    it.call_until_size("diary/", (3, 3)).await;
    for _ in 0..3 {
        assert_eq!(it.call("diary/").await.lines().count(), wakes + 2);
    }
    let three = stack.containers("diary", &[]).await;
    restart().await;
    it.call_until_size("diary/", (3, 3)).await;
    assert_eq!(stack.containers("diary", &[]).await, three);
    stack
}

#[tokio::test]
#[ignore = "needs Podman"]
async fn works_with_docker_compose_which_takes_the_clones_down_too() {
    let stack = works_with("docker-compose").await;
    stack.compose(&["down"]).await;
    assert_eq!(stack.containers("diary", &["--all"]).await, [""; 0]);
}

#[tokio::test]
#[ignore = "needs Podman"]
async fn works_with_podman_compose_and_sheds_its_clones() {
    let stack = works_with("podman-compose").await;
    stack.until_containers("diary", (0, 1)).await;
}
