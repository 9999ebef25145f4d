//! A long run of checked calls amid churn, resets, slow readers, reloads and killed children.
//!
//! It fails if a reply is crossed or missing, if descriptors, processes or table entries are left over, or if memory grows.

mod chaos;
mod clients;
#[path = "../support/mod.rs"]
mod support;

use chaos::{Chaos, RELOADED, STEADY, VICTIMS};
use clap::Parser;
use clients::{CLIENTS, Run, Tally, Visitor};
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};
use support::call::Ask;
use support::client::Client;
use support::document::{self, bytes, count};
use support::process::{self, Process};
use support::server::Server;
use support::{PATIENCE, Result};

const SAMPLE_EVERY: Duration = Duration::from_millis(100);
const KILL_EVERY: Duration = Duration::from_secs(3);
const RELOAD_EVERY: Duration = Duration::from_secs(7);
/// Memory is flat if its low-water mark rises by less than this. Over ten million calls it is 0.1 bytes for each.
const GROWTH_ALLOWED: u64 = 1_000_000;

/// Loads one mcploop for a long time, and fails on any crossed or missing reply and on any leak.
#[derive(Parser)]
struct Options {
    #[arg(long, default_value = "1200", value_parser = support::parse_seconds)]
    seconds: Duration,
    /// Calls per second
    #[arg(long, default_value_t = 9000, value_parser = clap::value_parser!(u32).range(1000..))]
    rate: u32,
    /// The mcploop to load
    #[arg(long, default_value = env!("CARGO_BIN_EXE_mcploop"), hide_default_value = true)]
    binary: PathBuf,
    /// Rewrites the soak's figures in docs/
    #[arg(long)]
    write: bool,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

/// What has to be the same before and after.
#[derive(Debug, PartialEq)]
struct Holdings {
    descriptors: usize,
    descendants: usize,
    /// The sizes of the gateway's own tables, from `/status`.
    tables: serde_json::Value,
}

fn main() -> ExitCode {
    support::child::serve_if_asked();
    if !support::is_benchmarking() {
        return ExitCode::SUCCESS;
    }
    support::exit_code(start(&Options::parse()))
}

fn start(options: &Options) -> Result<()> {
    let mut chaos = Chaos::new()?;
    let mut command = Command::new(&options.binary);
    command.args(["serve", "--listen", "127.0.0.1:0", "--config"]).arg(chaos.config_path());
    let mut server = Server::start(command, None)?;
    let report = soak(options, &mut server, &mut chaos).map_err(|error| format!("{error}\n{}", server.log_tail()))?;
    println!("{report}");
    if options.write { document::rewrite("performance.md", "soak", &report) } else { Ok(()) }
}

fn soak(options: &Options, server: &mut Server, chaos: &mut Chaos) -> Result<String> {
    let before = eventually(|| holdings(server))?;
    let (tally, resident) = load(options, server, chaos)?;
    chaos.restore()?;
    eventually(|| match holdings(server)? {
        after if after == before && chaos.is_reloaded(server.process)? => Ok(()),
        after => Err(format!("{before:?} became {after:?}").into()),
    })?;

    // The first tenth is the warm-up. Large results come and go, so the mark to watch is the lowest.
    let tenths = resident.chunks_exact((resident.len() / 10).max(1));
    let lows: Vec<_> = tenths.skip(1).filter_map(|tenth| tenth.iter().copied().min()).collect();
    let (&first, &last) = lows.first().zip(lows.last()).ok_or("the run was too short to judge memory")?;
    let peak = server.process.peak_resident()?;
    stop(server)?;

    let failed: u64 = tally.errors.values().sum();
    let reasons: Vec<_> = tally.errors.iter().map(|(reason, it)| format!("{} `{reason}`", count(*it))).collect();
    let memory = format!("{}, {}", bytes(first as f64), bytes(last as f64));
    let lines = [
        ("Calls answered, each checked", count(tally.results + failed)),
        ("Crossed or unanswered", "none".into()),
        ("Errors from killed servers", if failed == 0 { "none".into() } else { reasons.join(", ") }),
        ("Connections; of those, reset", format!("{}; {}", count(tally.connections), count(tally.resets))),
        ("Legacy sessions", count(tally.sessions)),
        ("Slow readers served to the end", count(tally.slow_reads)),
        ("Reloads", count(chaos.reloads)),
        ("Children killed", count(chaos.kills)),
        ("Descriptors, before and after", before.descriptors.to_string()),
        ("Descendants, before and after", before.descendants.to_string()),
        ("Lowest resident memory in the second tenth and the last", memory),
        ("Peak resident memory", bytes(peak as f64)),
    ];
    let table = document::table(&["", "Measured"], &lines.map(|(what, value)| vec![what.into(), value]));
    if last > first + GROWTH_ALLOWED {
        return Err(format!("memory grew; its lowest in each tenth after the first was {lows:?}\n{table}").into());
    }
    Ok(format!("{table}\n{}; {:?} at {} calls/s.", process::hardware()?, options.seconds, count(options.rate.into())))
}

/// Runs the clients. Returns what they did, and samples of the gateway's resident memory.
fn load(options: &Options, server: &Server, chaos: &mut Chaos) -> Result<(Tally, Vec<u64>)> {
    let run = &Run { address: server.address, stamps: 0.into(), is_over: false.into() };
    thread::scope(|scope| {
        let start = |(seed, (habit, share))| {
            scope.spawn(move || Visitor::new(run, seed, share * f64::from(options.rate)).keep(habit))
        };
        let threads: Vec<_> = (0..).zip(CLIENTS).map(start).collect();
        let resident = disturb(run, options.seconds, server.process, chaos);
        run.is_over.store(true, Relaxed);
        let mut tallies = threads.into_iter().map(|thread| thread.join().expect("clients do not panic"));
        let tally = tallies.try_fold(Tally::default(), |sum, tally| tally.map(|tally| sum.add(tally)));
        Ok((tally?, resident?))
    })
}

/// Kills, reloads and samples memory until the time is up or a client has failed.
fn disturb(run: &Run, duration: Duration, gateway: Process, chaos: &mut Chaos) -> Result<Vec<u64>> {
    let (began, mut resident) = (Instant::now(), Vec::new());
    let [mut killed, mut reloaded, mut printed] = [began; 3];
    while began.elapsed() < duration && !run.is_over.load(Relaxed) {
        thread::sleep(SAMPLE_EVERY);
        resident.push(gateway.resident()?);
        if is_due(&mut killed, KILL_EVERY) {
            chaos.kill(gateway)?;
        }
        if is_due(&mut reloaded, RELOAD_EVERY) {
            chaos.reload(gateway)?;
        }
        if is_due(&mut printed, duration / 20) {
            let (calls, memory) = (count(run.stamps.load(Relaxed)), bytes(gateway.resident()? as f64));
            let descriptors = gateway.descriptors()?;
            eprintln!("{:>5} s: {calls} calls, {memory}, {descriptors} descriptors", began.elapsed().as_secs());
        }
    }
    Ok(resident)
}

fn is_due(last: &mut Instant, period: Duration) -> bool {
    let is_due = last.elapsed() >= period;
    if is_due {
        *last = Instant::now();
    }
    is_due
}

/// Counts with one connection open, on which every server has just answered.
fn holdings(server: &Server) -> Result<Holdings> {
    let mut client = Client::connect(server.address)?;
    for name in [STEADY, RELOADED].into_iter().chain(VICTIMS) {
        client.ask(&Ask::echo(&format!("{name}__echo")))?;
    }
    let tables = client.get_json("/status")?.get("tables").ok_or("/status has no tables")?.clone();
    Ok(Holdings { descriptors: server.process.descriptors()?, descendants: server.process.descendants().len(), tables })
}

fn stop(server: &mut Server) -> Result<()> {
    let descendants = server.process.descendants();
    let status = server.stop()?;
    let survivors: Vec<_> = descendants.into_iter().filter(|process| !process.command_line().is_empty()).collect();
    if status.success() && survivors.is_empty() {
        return Ok(());
    }
    Err(format!("the gateway stopped with {status} and left {survivors:?}").into())
}

/// Retries for longer than the back-off of a killed server lasts.
fn eventually<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + 3 * PATIENCE;
    loop {
        match attempt() {
            Err(_) if Instant::now() < deadline => thread::sleep(SAMPLE_EVERY),
            outcome => return outcome,
        }
    }
}
