//! Local mode and the command line, with real function processes.

mod access;
mod commands;
mod function;
mod lifetime;
mod nodes;
mod project;
mod replicas;
mod waking;
