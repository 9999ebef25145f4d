//! The demo tools.
