//! Local mode and the command line, with real function processes.

mod access;
mod browser;
mod calls;
mod commands;
mod debugging;
mod dependencies;
mod events;
mod function;
mod half_close;
mod jobs;
pub(crate) mod kafka;
mod lifetime;
mod logs;
pub(crate) mod nodes;
mod processes;
pub(crate) mod project;
mod replicas;
mod sample;
mod scaling;
mod stopping;
pub(crate) mod tls;
mod tokens;
mod waiting_page;
mod waking;
