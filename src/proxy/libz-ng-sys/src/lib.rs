//! Stands in for zlib-ng, which pingora-core always links and which needs cmake to build.
//!
//! Plain zlib has the same interface and builds with a C compiler alone. The proxy never asks
//! pingora to compress, so the difference in speed does not matter.

pub use libz_sys::*;
