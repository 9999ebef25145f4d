//! The `mcploop` binary. It lives in the library so that the layers it uses can stay private.

mod adopt;
mod config;
mod connect;
mod demo;

/// Runs the binary. Not part of the library's API.
pub fn main() -> std::process::ExitCode {
    todo!()
}
