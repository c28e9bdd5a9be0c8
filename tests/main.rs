//! Tests that start real slimgate processes on free ports.
