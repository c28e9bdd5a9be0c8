//! Tower layers for gateways that wake functions on demand.
