//! The other processes of this benchmark, which are modes of its own executable.

use crate::support::{Result, child};
use std::io::Write;
use std::net::TcpListener;
use std::process::Command;
use std::time::{Duration, SystemTime};

/// `SERVER LINGER_MS EXITS_FILE`: an MCP server that takes that long to exit after EOF, and notes when it does.
pub const SERVER: &str = "--linger-after-eof";
/// `BARE COUNT`: accepts that many connections, and closes them all at SIGTERM.
pub const BARE: &str = "--bare-close";

pub fn play_if_asked() {
    child::serve_if_asked();
    let args: Vec<_> = std::env::args().collect();
    let played = match &args[..] {
        [_, mode, linger, exits] if mode == SERVER => linger_after_eof(linger, exits),
        [_, mode, count] if mode == BARE => close_at_sigterm(count),
        _ => return,
    };
    std::process::exit(played.map_err(|error| eprintln!("{error}")).map_or(1, |()| 0));
}

pub fn own_path() -> Result<String> {
    Ok(child::command(0)?.swap_remove(0))
}

/// A clock that all processes share.
pub fn wall_clock() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

fn linger_after_eof(millis: &str, exits: &str) -> Result<()> {
    let words = child::command(child::REAL_TOOLS)?;
    Command::new(&words[0]).args(&words[1..]).status()?;
    std::thread::sleep(Duration::from_millis(millis.parse()?));
    let mut file = std::fs::File::options().create(true).append(true).open(exits)?;
    Ok(file.write_all(format!("{}\n", wall_clock().as_nanos()).as_bytes())?)
}

fn close_at_sigterm(count: &str) -> Result<()> {
    let mut signals = signal_hook::iterator::Signals::new([signal_hook::consts::SIGTERM])?;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    rustix::net::listen(&listener, 4096)?;
    let connections = listener.incoming().take(count.parse()?).collect::<std::io::Result<Vec<_>>>()?;
    signals.forever().next();
    drop(connections);
    Ok(())
}
