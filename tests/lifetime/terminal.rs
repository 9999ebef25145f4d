//! A gateway with a controlling terminal.

use crate::kit::*;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;

/// Gives the process and the terminal's master side.
#[allow(unsafe_code)]
fn start_on_terminal(mut command: Command) -> (Running, File) {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = openpt(flags).unwrap();
    unlockpt(&master).unwrap();
    let terminal = ioctl_tiocgptpeer(&master, flags).unwrap();
    command.stdin(terminal.try_clone().unwrap()).stdout(terminal.try_clone().unwrap()).stderr(terminal);
    let take_terminal = || {
        rustix::process::setsid()?;
        Ok(rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?)
    };
    // SAFETY: the closure makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(take_terminal) };
    (Running::adopt(command.spawn().unwrap()), master.into())
}

fn serve_on_terminal(sandbox: &Sandbox, stop_timeout: f64, flags: &[&str]) -> (Running, File) {
    let mut command = Gateway::command(sandbox);
    command
        .args(["--config", &sandbox.config(&config(stop_timeout, json!({ "git": wrapped(sandbox, "git", flags) })))]);
    let started = start_on_terminal(command);
    sandbox.journal("git").wait_received("tools/list", 1);
    started
}

#[test]
fn closing_the_terminal_tears_everything_down_though_the_log_fails() {
    let sandbox = Sandbox::new();
    let (mut gateway, master) = serve_on_terminal(&sandbox, UNHURRIED, STUBBORN);
    drop(master);
    assert_eq!(gateway.wait().code(), Some(0));
    assert_nothing_left(&sandbox);
    assert_eq!(sandbox.journal("git").story(), ["start", "eof", "term"]);
}

#[test]
fn a_server_cannot_open_the_terminal_and_ctrl_c_reaches_only_the_gateway() {
    let sandbox = Sandbox::new();
    let (mut gateway, mut master) = serve_on_terminal(&sandbox, NEVER, &["--read-tty"]);
    assert_eq!(sandbox.journal("git").wait_for("tty", 1)["opened"], false);
    master.write_all(b"\x03").unwrap();
    assert_eq!(gateway.wait().code(), Some(0));
    assert_nothing_left(&sandbox);
    assert_eq!(sandbox.journal("git").story(), ["start", "tty", "eof", "exit"]);
}

#[test]
fn lines_typed_ahead_are_all_answered_and_ctrl_d_stops() {
    let sandbox = Sandbox::new();
    let (mut gateway, mut master) = start_on_terminal(sandbox.mcploop(&["demo"]));
    let pings = [1, 2].map(|id| request(id, "ping", json!({})).to_string()).join("\n");
    write!(master, "{}\n{pings}\n\x04", initialize(LEGACY, &json!({}))).unwrap();
    assert_eq!(gateway.wait().code(), Some(0));
    // Once its other side has closed, a terminal ends in an error.
    let screen = BufReader::new(master).lines().map_while(Result::ok);
    assert_eq!(screen.filter(|line| line.contains(r#""result""#)).count(), 3);
}
