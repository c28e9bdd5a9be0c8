//! The program: its command line, settings, listeners and routes, and the stack that joins the
//! other crates.

mod cli;
mod client;
mod commands;
mod cpu;
mod hosts;
mod issuer;
mod logging;
mod node;
mod routes;
mod scraping;
mod server;
mod settings;
mod stack;
mod status;
mod telemetry;
mod tls;

pub use cli::main;
pub use routes::table as route_table;
