//! `mcploop adopt`: puts the `connect` prefix into clients' own config files, or takes it out.

mod edit;
mod locations;
mod plan;
mod save;
#[cfg(test)]
pub(super) mod tests;

use super::config::source::{Source, shown};
use super::config::surroundings::Surroundings;
use super::failure::Failure;
use super::style::{self, Color, Style};
use plan::{Goal, Plan};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Change the files, after a backup of each
    #[arg(long)]
    write: bool,
    /// Take the prefix out again, keeping every other edit
    #[arg(long, conflicts_with = "write")]
    undo: bool,
    /// How the files name mcploop [default: its full path, since desktop clients have a short PATH]
    #[arg(long, value_name = "PROGRAM", conflicts_with = "undo", value_parser = locations::parse_program)]
    command: Option<String>,
    /// Clients' config files [default: those of every known client, for this user and this folder]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
}

pub(crate) fn run(args: Args) -> Result<ExitCode, Failure> {
    let surroundings = Surroundings::of_process();
    let goal = match args.command {
        _ if args.undo => Goal::Plain,
        Some(program) => Goal::Prefixed(program),
        None => Goal::Prefixed(locations::own_program(&surroundings).map_err(Failure::runtime)?),
    };
    let files = if args.files.is_empty() { locations::existing_files(&surroundings) } else { args.files };
    if files.is_empty() {
        style::print("No config file of a known client was found. Name one: mcploop adopt FILE\n");
        return Ok(ExitCode::SUCCESS);
    }

    let (write, mut changed, mut status) = (args.write || args.undo, 0, ExitCode::SUCCESS);
    for path in &files {
        match adopt_file(path, &goal, write) {
            Ok(count) => changed += count,
            Err(failure) => {
                style::print_error(&format!("mcploop: {failure}\n"));
                status = failure.exit_code();
            }
        }
    }
    let servers = style::count(changed, "server");
    style::print(&match (changed, write) {
        (0, _) => "Nothing was changed.\n".into(),
        (_, true) => format!("Changed {servers}. Restart the clients to have them read their files.\n"),
        (_, false) => format!("Nothing was written. To change {servers} as shown, add --write.\n"),
    });
    Ok(status)
}

/// Returns the number of entries that were, or would be, changed.
fn adopt_file(path: &Path, goal: &Goal, write: bool) -> Result<usize, Failure> {
    let source = Source::read(path).map_err(Failure::usage)?;
    let plan = Plan::new(&source, goal).map_err(Failure::usage)?;
    let print = |color, line: &str| style::print(&(Style::stdout().paint(color, line) + "\n"));
    if plan.changes.is_empty() {
        print(Color::Dim, &format!("{}: nothing to change", shown(path)));
    }
    for change in &plan.changes {
        print(Color::Bold, &change.heading);
        print(Color::Red, &format!("- {}", change.before));
        print(Color::Green, &format!("+ {}", change.after));
    }
    plan.notes.iter().for_each(|note| print(Color::Yellow, note));
    if write && !plan.changes.is_empty() {
        let backup = save::replace(path, &source.encoding.encode(&source.text), &source.encoding.encode(&plan.text))
            .map_err(|error| Failure::runtime(format!("{} is unchanged: {error}", shown(path))))?;
        style::print(&format!("Backup: {}\n", shown(&backup)));
    }
    Ok(plan.changes.len())
}
