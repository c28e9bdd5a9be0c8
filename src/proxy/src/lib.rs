//! The service that carries a call to a replica.
