//! Clusters of real processes, and the faults that they must survive.

mod caller;
mod harness;
mod history;
mod load;
mod network;
mod node;
mod preload;
mod workload;

mod availability;
mod backup;
mod calls;
mod clocks;
mod faults;
mod files;
mod membership;
mod port;
mod power;
mod recover;
mod repair;
mod schedules;
mod space;
mod steadiness;
mod telemetry;
mod workers;

const MOST_NODES: usize = 7;
