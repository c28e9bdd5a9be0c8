//! Decides when functions wake and sleep.
