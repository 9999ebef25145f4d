//! What a server costs while nothing happens.

use crate::programs::{Launcher, Program, RELAY};
use crate::report::Bound::AtMost;
use crate::report::{Section, Verdict};
use crate::rows::{FLOOR, MB, MCPLOOP, RMCP};
use crate::support::Result;
use crate::support::document::{amount, bytes};
use crate::turns::idle_connections;
use std::thread::sleep;
use std::time::Duration;

pub const NAME: &str = "idle";
pub const CONNECTIONS: usize = 10_000;
pub const PROGRAMS: [(&str, Program); 4] = [
    (FLOOR, Program::Floor),
    (MCPLOOP, RELAY),
    ("mcploop, with a config file", Program::Gateway(1)),
    (RMCP, Program::RmcpRelay),
];
/// Lets a server finish with its start, or with the connection that just closed.
const SETTLE: Duration = Duration::from_millis(300);

/// Watches each program for `duration`.
pub fn run(programs: &[(&str, Program)], launcher: &Launcher, duration: Duration) -> Result<Section> {
    let mut section = Section {
        title: "Idle, with one child",
        columns: &["", "Resident", "Wake-ups/s", "Memory per connection, at 10,000"],
        lines: Vec::new(),
        verdicts: Vec::new(),
    };
    for &(label, program) in programs {
        let server = launcher.start(program)?;
        let tool = program.echo_tool();
        idle_connections(&server, &tool, 1)?;
        sleep(SETTLE);
        let (resident, wake_ups) = (server.process.resident()?, server.process.wake_ups()?);
        sleep(duration);
        let wake_ups = (server.process.wake_ups()? - wake_ups) as f64 / duration.as_secs_f64();
        let _connections = idle_connections(&server, &tool, CONNECTIONS)?;
        let per_connection = server.process.resident()?.saturating_sub(resident) as f64 / CONNECTIONS as f64;
        section.lines.push(vec![label.into(), bytes(resident as f64), amount(wake_ups), bytes(per_connection)]);
        if program.is_mcploop() {
            let verdict =
                |what, value, most, show| Verdict { what: format!("{what}: {label}"), value, aim: AtMost(most), show };
            section.verdicts.extend([
                verdict("Resident", resident as f64, 5.0 * MB as f64, bytes as fn(f64) -> String),
                verdict("Wake-ups per second", wake_ups, 0.0, amount),
                verdict("Memory per connection", per_connection, 1000.0, bytes),
            ]);
        }
    }
    Ok(section)
}
