//! The `mcploop` binary. It lives in the library so that the layers it uses can stay private.

mod adopt;
mod args;
mod config;
mod connect;
mod control;
mod daemon;
mod demo;
mod failure;
mod instance;
mod listen;
mod logging;
mod paths;
mod plan;
mod private;
mod registry;
mod remote;
mod report;
mod runtime;
mod serve;
mod store;
mod style;
mod systemd;
mod trial;

use args::{Cli, Command};
use clap::CommandFactory;
use failure::Failure;
use std::process::ExitCode;

/// Runs the binary. Not part of the library's API.
pub fn main() -> ExitCode {
    crate::sys::keeper::run_if_asked();
    run(Cli::read().command).unwrap_or_else(|failure| {
        let label = style::Style::stderr().paint(style::Color::Red, "mcploop:");
        style::print_error(&format!("{label} {}\n", style::printable_lines(&failure.to_string())));
        failure.exit_code()
    })
}

fn run(command: Command) -> Result<ExitCode, Failure> {
    match command {
        Command::Serve(args) => serve::http(args),
        Command::Stdio(args) => serve::stdio(args),
        Command::Demo(args) => serve::demo(args),
        Command::Connect(args) => connect::run(args),
        Command::Adopt(args) => adopt::run(args),
        Command::Status { target, json } => remote::status(&target, json),
        Command::Logs { name, follow, target } => remote::logs(&target, name, follow),
        Command::Restart { name, target } => remote::restart(&target, name),
        Command::Reload { target, json } => remote::reload(&target, json),
        Command::Stop { name, target } => remote::stop(&target, name),
        Command::Check(args) => trial::check(args),
        Command::Tools(args) => trial::tools(args),
        Command::Call { tool, arguments, trial } => trial::call(&tool, arguments.as_deref(), trial),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "mcploop", &mut script);
            style::print(&String::from_utf8_lossy(&script));
            Ok(ExitCode::SUCCESS)
        }
        Command::Daemon => daemon::run(),
    }
}
