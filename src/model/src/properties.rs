//! Seeded random input for this crate's parsers.

mod annotations;
mod cron;
mod jobs;
mod names;
mod paths;
