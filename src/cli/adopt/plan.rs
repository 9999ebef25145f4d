//! Decides which entries of a file change, and checks the result before anything is written.

use super::edit::{self, Edit};
use crate::cli::config::command::{CommandLine, is_command_line, remote_address};
use crate::cli::config::dialect::server_maps;
use crate::cli::config::source::{Source, shown};
use crate::cli::config::tree::{Member, Node};
use std::path::Path;

pub(super) enum Goal {
    /// With this as mcploop's command.
    Prefixed(String),
    Plain,
}

pub(super) struct Plan {
    /// The whole file as it is to be.
    pub text: String,
    /// The names of the entries that differ in it.
    pub changed: Vec<String>,
    /// Why other local entries are left alone.
    pub notes: Vec<String>,
    /// The file before and after, without the values of variables and headers.
    pub masked_before: String,
    pub masked_after: String,
}

impl Plan {
    pub fn new(source: &Source, goal: &Goal) -> Result<Plan, String> {
        let (mut edits, mut changed, mut notes, mut expected) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for entry in entries(source) {
            let mut words = words_of(&entry.node);
            match edits_for(source, &entry.node, goal, &mut words) {
                Ok(more) => {
                    changed.extend((!more.is_empty()).then(|| entry.key.clone()));
                    edits.extend(more);
                }
                Err(cause) => {
                    notes.push(source.describe(Some(&entry.key), &entry.node.mistake(format!("left alone: {cause}"))));
                }
            }
            expected.push(words);
        }

        let text = edit::apply(&source.text, edits);
        let is_as_expected = |after: &Source| entries(after).map(|entry| words_of(&entry.node)).eq(expected);
        let Some(after) = Source::parse(&source.path, text.as_bytes()).ok().filter(is_as_expected) else {
            return Err(format!("{}: its layout cannot be edited safely; change it by hand", shown(&source.path)));
        };
        Ok(Plan { text, changed, notes, masked_before: masked(source), masked_after: masked(&after) })
    }
}

fn entries(source: &Source) -> impl Iterator<Item = &Member> {
    server_maps(source, &source.path).into_iter().flat_map(|map| map.map.node.members())
}

fn words_of(entry: &Node) -> Vec<String> {
    let line = CommandLine::of(entry).ok().flatten();
    line.iter().flat_map(|line| &line.words).filter_map(|word| word.as_word()).map(String::from).collect()
}

/// Also turns `words` into what the entry's command line must be afterwards.
fn edits_for(source: &Source, entry: &Node, goal: &Goal, words: &mut Vec<String>) -> Result<Vec<Edit>, String> {
    let line = CommandLine::of(entry).map_err(|mistake| mistake.message)?;
    let Some(line) = line.filter(|_| remote_address(entry).is_none()) else { return Ok(Vec::new()) };
    match (goal, line.prefix_length()) {
        (Goal::Plain, 0) => Ok(Vec::new()),
        (Goal::Plain, length) => {
            words.drain(..length);
            Ok(edit::remove_prefix(source, &line))
        }
        (Goal::Prefixed(_), 0) if entry.is("remote", true) => Err("it runs on another machine".into()),
        (Goal::Prefixed(_), 0) if entry.is("sandboxEnabled", true) => Err("it would run outside its sandbox".into()),
        (Goal::Prefixed(_), 0) if words.len() == 1 && is_command_line(words[0].as_ref()) => {
            Err(r#"its "command" is a whole command line; move the arguments into "args""#.into())
        }
        (Goal::Prefixed(program), 0) => {
            words.splice(..0, [program, "connect", "--"].map(String::from));
            Ok(edit::add_prefix(source, &line, program))
        }
        // mcploop has moved since the file was adopted.
        (Goal::Prefixed(program), _) if words[0] != *program && is_missing(&words[0]) => {
            words[0].clone_from(program);
            Ok(vec![Edit::new(line.words[0].span.clone(), edit::quoted(program))])
        }
        (Goal::Prefixed(_), _) => Ok(Vec::new()),
    }
}

fn is_missing(program: &str) -> bool {
    program.starts_with('/') && !program.contains('$') && !Path::new(program).exists()
}

fn masked(source: &Source) -> String {
    let holders = entries(source).flat_map(|entry| [Some(&entry.node), entry.node.get("command")]).flatten();
    let is_secret = |member: &&Member| ["env", "environment", "headers", "http_headers"].contains(&member.key.as_str());
    let values = holders.flat_map(Node::members).filter(is_secret).flat_map(|member| member.node.members());
    let values = values.filter(|value| value.node.as_word().is_some());
    edit::apply(&source.text, values.map(|value| Edit::new(value.node.span.clone(), "\"…\"")).collect())
}
