//! Tests on a real Kubernetes cluster of one machine. Each has a namespace of its own.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `SLIMGATE_TEST_KUBECONFIG` | The cluster's kubeconfig. No other is ever read. |
//! | `SLIMGATE_TEST_LOAD_IMAGE` | A shell command that loads the image archive named after it. |
//!
//! The test process must reach the addresses of pods and Services, and have `kubectl`, `helm`,
//! `busybox` and `strip` on its path.
//!
//! ```ignore
//! let space = Namespace::new().await;
//! space.apply(&function("echo", json!({}))).await;
//! let gateway = space.install(json!({})).await;
//! assert_eq!(gateway.get("/function/echo").send().await.status, 200);
//! ```

mod chart;
mod contract;
mod disks;
mod drop_in;
mod functions;
mod image;
mod jobs;
mod namespace;
mod nodes;
mod objects;
mod release;
mod traffic;

use image::image;
use namespace::{Namespace, until};
use objects::{function, merged};
use release::TOKEN;
