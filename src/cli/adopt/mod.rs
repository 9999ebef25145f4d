//! `adopt`.
