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
    let names = if plan.changed.is_empty() { "nothing to change".into() } else { plan.changed.join(", ") };
    let heading = format!("{}: {}", shown(path), style::printable(&names));
    style::print(&format!("{}\n", Style::stdout().paint(Color::Bold, heading)));
    for note in &plan.notes {
        style::print(&format!("{}\n", Style::stdout().paint(Color::Yellow, note)));
    }
    style::print(&diff(&plan.masked_before, &plan.masked_after));
    if write && !plan.changed.is_empty() {
        let backup = save::replace(path, &source.encoding.encode(&source.text), &source.encoding.encode(&plan.text))
            .map_err(|error| Failure::runtime(format!("{} is unchanged: {error}", shown(path))))?;
        style::print(&format!("Backup: {}\n", shown(&backup)));
    }
    Ok(plan.changed.len())
}

/// Without context, since the lines around an entry hold other secrets.
fn diff(before: &str, after: &str) -> String {
    use similar::algorithms::{Capture, Replace, myers};
    let (old, new): (Vec<_>, Vec<_>) = (before.lines().collect(), after.lines().collect());
    // `TextDiff` would link every algorithm, half a megabyte that counts towards each instance's resident size.
    let mut hunks = Replace::new(Capture::new());
    let Ok(()) = myers::diff_deadline_raw(&mut hunks, &old, 0..old.len(), &new, 0..new.len(), None);
    let paint = |color, line: String| Style::stdout().paint(color, style::printable_lines(&line)) + "\n";
    let span = |lines: &std::ops::Range<usize>| match lines.len() {
        0 => format!("{},0", lines.start),
        1 => format!("{}", lines.start + 1),
        count => format!("{},{count}", lines.start + 1),
    };
    let mut text = String::new();
    for hunk in hunks.into_inner().ops().iter().filter(|hunk| hunk.tag() != similar::DiffTag::Equal) {
        text += &paint(Color::Dim, format!("@@ -{} +{} @@", span(&hunk.old_range()), span(&hunk.new_range())));
        text.extend(old[hunk.old_range()].iter().map(|line| paint(Color::Red, format!("-{line}"))));
        text.extend(new[hunk.new_range()].iter().map(|line| paint(Color::Green, format!("+{line}"))));
    }
    text
}
