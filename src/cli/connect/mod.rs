//! `mcploop connect`: stands in for a server in a client's config, and relays to the daemon that runs the real one.

mod attach;
mod conversation;
mod daemon;
mod identity;
mod name;
mod pump;

pub(crate) use attach::decode_attach;

use super::failure::Failure;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::process::ExitCode;
use std::sync::Arc;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Give this window a process of its own, for servers that keep state such as an open browser
    #[arg(long)]
    isolated: bool,
    /// Run one window's calls at a time, so that every question of the server reaches its window
    #[arg(long, conflicts_with = "isolated")]
    serial: bool,
    /// Share with windows in which this variable differs; `*` and `?` are wildcards
    #[arg(long, value_name = "NAME", env = "MCPLOOP_IGNORE_ENV", value_delimiter = ',', hide_env_values = true)]
    ignore_env: Vec<String>,
    /// The server's name in `status`, `logs` and errors [default: taken from the command]
    #[arg(long, value_parser = name::parse)]
    name: Option<String>,
    /// The server's command and its arguments
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub(crate) fn run(args: Args) -> Result<ExitCode, Failure> {
    exit_on_signals().map_err(|error| Failure::runtime(format!("cannot handle signals: {error}")))?;
    let (cwd, folder) = std::env::current_dir()
        .and_then(|cwd| Ok((cwd, std::fs::metadata(".")?)))
        .map_err(|error| Failure::runtime(format!("cannot tell the working directory: {error}")))?;
    let request = attach::Request {
        name: args.name.unwrap_or_else(|| name::guess(&args.command)),
        command: args.command,
        cwd,
        cwd_id: [folder.dev(), folder.ino()],
        env: std::env::vars_os().filter(|(name, _)| name != "MCPLOOP_TOKEN").collect(),
        ignore_env: args.ignore_env,
        isolated: args.isolated,
        serial: args.serial,
    };
    // The daemon would find this out too, but the client's log shows only what this process says.
    crate::sys::locate(&request.spec()).map_err(Failure::runtime)?;
    let daemon = daemon::Daemon::new(request.encode());
    pump::run(&daemon, &request.name).map_err(Failure::runtime)?;
    Ok(ExitCode::SUCCESS)
}

/// A window has nothing to tear down: the daemon sees it go, and cancels its calls.
fn exit_on_signals() -> std::io::Result<()> {
    let exit = |signal| signal_hook::flag::register_conditional_shutdown(signal, 0, Arc::new(true.into())).map(drop);
    [SIGTERM, SIGINT, SIGHUP].into_iter().try_for_each(exit)
}
