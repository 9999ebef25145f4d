//! The close of many connections, against a process that does nothing but call `close` on as many.

use crate::support::document::{count, time};
use crate::support::process::{Cores, allow_descriptors};
use crate::support::server::Server;
use crate::support::{PATIENCE, Result};
use crate::teardown::wait_until;
use crate::{Figure, roles};
use rustix::process::Signal;
use std::io::Read;
use std::net::TcpStream;
use std::process::Command;
use std::time::{Duration, Instant};

const CONNECTIONS: usize = 10_000;
const RUNS: usize = 7;
const MOST_RATIO: f64 = 1.5;

pub fn many_connections() -> Result<Figure> {
    allow_descriptors(CONNECTIONS as u64 + 100)?;
    let (mut ours, mut bare) = (Vec::new(), Vec::new());
    let cores = Cores::pick()?;
    for _ in 0..RUNS {
        let mut gateway = Command::new(env!("CARGO_BIN_EXE_mcploop"));
        gateway.args(["demo", "--listen", "127.0.0.1:0"]);
        ours.push(time_to_last_eof(gateway, cores)?);
        let mut baseline = Command::new(roles::own_path()?);
        baseline.args([roles::BARE, &CONNECTIONS.to_string()]);
        bare.push(time_to_last_eof(baseline, cores)?);
    }
    let (ours, bare) = (median(ours), median(bare));
    Ok(Figure {
        what: format!("{} connections: SIGTERM until the last EOF, median of {RUNS} runs", count(CONNECTIONS as u64)),
        measured: format!("{}, {:.2}× a bare loop of `close`", time(ours), ours / bare),
        bound: format!("{MOST_RATIO}×"),
        holds: ours / bare <= MOST_RATIO,
    })
}

fn median(mut times: Vec<Duration>) -> f64 {
    times.sort_unstable();
    times[times.len() / 2].as_secs_f64()
}

fn time_to_last_eof(command: Command, cores: Cores) -> Result<Duration> {
    let server = Server::start(command, Some(cores))?;
    let before = server.process.descriptors()?;
    let connect = |_| {
        let client = TcpStream::connect(server.address)?;
        client.set_read_timeout(Some(PATIENCE))?;
        // Leaves no TIME_WAIT behind, of which a few runs would fill the range of ports.
        rustix::net::sockopt::set_socket_linger(&client, Some(Duration::ZERO))?;
        Ok(client)
    };
    let clients = (0..CONNECTIONS).map(connect).collect::<Result<Vec<_>>>()?;
    wait_until("every connection to be accepted", || Ok(server.process.descriptors()? >= before + CONNECTIONS))?;

    let signalled = Instant::now();
    server.process.signal(Signal::TERM)?;
    // Both close in the order of arrival. Waiting on the last keeps this process from competing with the close.
    expect_eof(&clients[CONNECTIONS - 1])?;
    let elapsed = signalled.elapsed();
    for client in &clients {
        client.set_nonblocking(true)?;
        expect_eof(client)?;
    }
    Ok(elapsed)
}

fn expect_eof(mut client: &TcpStream) -> Result<()> {
    match client.read(&mut [0]) {
        Ok(0) => Ok(()),
        other => Err(format!("a client read {other:?} instead of EOF").into()),
    }
}
