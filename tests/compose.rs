//! Tests on a real Podman, through its Docker API. Each has a project and a namespace of its own.
//!
//! `SLIMGATE_TEST_ENGINE` is the path of the engine's socket. No other is ever used, and no
//! container that the test did not make. `.ci/with-podman` provides one.
//!
//! The test process must reach the containers' addresses, and have `podman`, `podman-compose`,
//! `docker-compose`, `busybox` and `strip` on its path.

mod containers;
mod contract;
mod engine;
mod jobs;
mod migration;
mod sample;
mod stack;
