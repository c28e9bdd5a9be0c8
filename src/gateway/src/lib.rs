//! The program: its command line, settings, listeners and routes, and the stack that joins the
//! other crates.

mod settings;
