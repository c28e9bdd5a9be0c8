//! The Raft store behind the data routes.
