//! How long a stop takes, against its deadline and against the kernel's own cost, and what a keeper weighs.
//!
//! `cargo bench --bench lifecycle` prints the table, and with `-- --write` puts it into docs/lifecycle.md. It fails
//! if anything survives, or if a figure misses its bound.

#[path = "../support/mod.rs"]
mod support;

mod closing;
mod roles;
mod teardown;

use std::process::ExitCode;
use support::{Result, document, process};

/// One line of the table.
struct Figure {
    what: String,
    measured: String,
    bound: String,
    holds: bool,
}

fn main() -> ExitCode {
    roles::play_if_asked();
    if !support::is_benchmarking() {
        return ExitCode::SUCCESS;
    }
    support::exit_code(run())
}

fn run() -> Result<()> {
    let mut figures = vec![teardown::stubborn(4)?, teardown::stubborn(50)?, teardown::after_sigkill(50)?];
    figures.extend([teardown::polite()?, closing::many_connections()?, teardown::keeper_memory()?]);
    let cells = |figure: &Figure| vec![figure.what.clone(), figure.measured.clone(), figure.bound.clone()];
    let table = document::table(&["What", "Measured", "Bound"], &figures.iter().map(cells).collect::<Vec<_>>());
    let text = format!("{table}\nMeasured on {}.", process::hardware()?);
    println!("{text}");
    if std::env::args().any(|argument| argument == "--write") {
        document::rewrite("lifecycle.md", "figures", &text)?;
    }
    match figures.iter().find(|figure| !figure.holds) {
        Some(missed) => Err(format!("over its bound: {}", missed.what).into()),
        None => Ok(()),
    }
}
