//! The slimgate binary.

fn main() {}
