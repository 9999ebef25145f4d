//! From the signal until no process is left.

use crate::support::client::Client;
use crate::support::document::{bytes, time};
use crate::support::process::Process;
use crate::support::server::Server;
use crate::support::{PATIENCE, Result};
use crate::{Figure, roles};
use rustix::process::Signal;
use serde_json::{Value, json};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};
use tempfile::TempDir;

/// The default of `stopTimeoutSeconds`.
const STOP_TIMEOUT: Duration = Duration::from_secs(3);
const STOP_SLACK: Duration = Duration::from_millis(200);
const POLITE_SLACK: Duration = Duration::from_millis(50);
const KEEPER_BYTES: u64 = 1_000_000;
/// Long past the stop, yet a failed run leaves nothing for long.
const IGNORE_EOF_MILLIS: u64 = 30_000;
const RECHECK: Duration = Duration::from_micros(250);

/// How a server takes the end of its stdin.
#[derive(Clone, Copy)]
enum Manner {
    ExitsAfter { millis: u64 },
    IgnoresEof,
    IgnoresEofAndSigterm,
}

const MIXED: [Manner; 4] = [
    Manner::IgnoresEofAndSigterm,
    Manner::IgnoresEof,
    Manner::ExitsAfter { millis: 0 },
    Manner::ExitsAfter { millis: 0 },
];

/// A gateway whose servers are all up, each behind a shell that passes no signal on.
struct Fleet {
    gateway: Server,
    folder: TempDir,
}

impl Fleet {
    fn start(manners: impl Iterator<Item = Manner>) -> Result<Fleet> {
        let (folder, program) = (tempfile::tempdir()?, roles::own_path()?);
        let entry = |manner| {
            let (script, millis) = match manner {
                Manner::ExitsAfter { millis } => (r#""$@"; exit"#, millis),
                Manner::IgnoresEof => (r#""$@"; exit"#, IGNORE_EOF_MILLIS),
                Manner::IgnoresEofAndSigterm => (r#"trap '' TERM; "$@"; exit"#, IGNORE_EOF_MILLIS),
            };
            let exits = folder.path().join("exits");
            json!({ "command": "sh", "args": ["-c", script, "sh", program, roles::SERVER, millis.to_string(), exits] })
        };
        let servers: Value =
            manners.enumerate().map(|(number, manner)| (format!("s{number}"), entry(manner))).collect();
        let config = folder.path().join("config.json");
        fs::write(&config, json!({ "mcpServers": servers }).to_string())?;
        let mut command = Command::new(env!("CARGO_BIN_EXE_mcploop"));
        command.args(["serve", "--listen", "127.0.0.1:0", "--config"]).arg(config);
        let gateway = Server::start(command, None)?;
        let mut client = Client::connect(gateway.address)?;
        wait_until("every server to connect", || {
            let status = client.get_json("/status")?;
            Ok(status["servers"].as_array().is_some_and(|all| all.iter().all(|server| server["state"] == "connected")))
        })?;
        Ok(Fleet { gateway, folder })
    }

    /// Returns how long it took until the gateway and each of its descendants had ended.
    fn end(&self, signal: Signal) -> Result<Duration> {
        let mut left = self.gateway.process.descendants();
        left.push(self.gateway.process);
        let signalled = Instant::now();
        self.gateway.process.signal(signal)?;
        wait_until("every process to end", || {
            while left.pop_if(|process| !is_alive(*process)).is_some() {}
            Ok(left.is_empty())
        })?;
        Ok(signalled.elapsed())
    }
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    while !holds()? {
        if Instant::now() > deadline {
            return Err(format!("gave up waiting for {what}").into());
        }
        thread::sleep(RECHECK);
    }
    Ok(())
}

fn is_alive(process: Process) -> bool {
    fs::read_to_string(format!("/proc/{}/stat", process.0)).is_ok_and(|stat| !stat.contains(") Z "))
}

fn mixed(count: usize, signal: Signal, what: String) -> Result<Figure> {
    let runs = (0..3).map(|_| Fleet::start(MIXED.into_iter().cycle().take(count))?.end(signal));
    let slowest = runs.collect::<Result<Vec<_>>>()?.into_iter().max().unwrap_or_default();
    let bound = STOP_TIMEOUT + STOP_SLACK;
    let seconds = |duration: Duration| format!("{:.3} s", duration.as_secs_f64());
    Ok(Figure { what, measured: seconds(slowest), bound: seconds(bound), holds: slowest <= bound })
}

pub fn stubborn(count: usize) -> Result<Figure> {
    mixed(count, Signal::TERM, format!("{count} mixed servers: SIGTERM until all are gone, slowest of 3 runs"))
}

pub fn after_sigkill(count: usize) -> Result<Figure> {
    mixed(count, Signal::KILL, format!("{count} mixed servers: SIGKILL until all are gone, slowest of 3 runs"))
}

pub fn polite() -> Result<Figure> {
    let mut worst = Duration::ZERO;
    for _ in 0..10 {
        let fleet = Fleet::start([0, 50, 100, 200].map(|millis| Manner::ExitsAfter { millis }).into_iter())?;
        fleet.end(Signal::TERM)?;
        let gone = roles::wall_clock();
        let exits = fs::read_to_string(fleet.folder.path().join("exits"))?;
        let exits = exits.lines().map(str::parse).collect::<std::result::Result<Vec<u64>, _>>()?;
        let last = exits.iter().max().filter(|_| exits.len() == 4).ok_or("a server was not given time to exit")?;
        worst = worst.max(gone.saturating_sub(Duration::from_nanos(*last)));
    }
    Ok(Figure {
        what: "4 polite servers: the last one's exit until all are gone, slowest of 10 runs".into(),
        measured: time(worst.as_secs_f64()),
        bound: time(POLITE_SLACK.as_secs_f64()),
        holds: worst <= POLITE_SLACK,
    })
}

pub fn keeper_memory() -> Result<Figure> {
    let fleet = Fleet::start([Manner::ExitsAfter { millis: 0 }; 4].into_iter())?;
    let is_keeper = |process: &Process| process.command_line().first().is_some_and(|name| name == "mcploop-keeper");
    let sizes = fleet.gateway.process.descendants().into_iter().filter(is_keeper).map(Process::private);
    let largest = sizes.collect::<Result<Vec<_>>>()?.into_iter().max().ok_or("there is no keeper")?;
    Ok(Figure {
        what: "Private memory of one keeper".into(),
        measured: bytes(largest as f64),
        bound: bytes(KEEPER_BYTES as f64),
        holds: largest < KEEPER_BYTES,
    })
}
