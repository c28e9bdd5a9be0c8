//! Measures slimgate beside its peers.

fn main() {}
