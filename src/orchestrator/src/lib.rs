//! Where functions run: local processes and fixed addresses.
