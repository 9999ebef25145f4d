//! An MCP server and gateway on one thread.

#![deny(missing_docs, missing_debug_implementations)]
// The inner layers also serve the binary, so a build without it leaves parts of them unused.
#![cfg_attr(not(feature = "cli"), allow(dead_code))]

mod api;
mod base;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod driver;
mod engine;
#[cfg(feature = "capi")]
#[allow(unsafe_code)]
mod ffi;
#[allow(unsafe_code)]
mod sys;
mod wire;

pub use base::settings::{Protocol, Sharing};
pub use engine::seam::StopReason;
