//! Whose file this is, and where in it the servers are.

use super::source::Source;
use super::spelling::nearest;
use super::surroundings::Surroundings;
use super::tree::{Member, Mistake, Node};
use std::path::{Path, PathBuf};

const SERVER_KEYS: [&str; 5] = ["mcpServers", "servers", "context_servers", "mcp_servers", "mcp"];
/// A file in one of these belongs to the folder above.
const CLIENT_FOLDERS: [&str; 7] = [".cursor", ".vscode", ".zed", ".codex", ".gemini", ".roo", ".opencode"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    /// `mcpServers` in a file that does not show its client: mcploop's own, Cursor's or Windsurf's.
    Common,
    ClaudeDesktop,
    ClaudeCode,
    VsCode,
    Zed,
    Opencode,
    Codex,
    Gemini,
    /// Roo Code too.
    Cline,
}

/// One map of names to entries.
pub(crate) struct ServerMap<'a> {
    pub dialect: Dialect,
    pub map: &'a Member,
    /// For Claude Code's `projects`: the folder, with all its settings.
    pub project: Option<&'a Member>,
}

/// Every map of servers in the file, the weakest first.
pub(crate) fn server_maps<'a>(source: &'a Source, absolute: &Path) -> Vec<ServerMap<'a>> {
    let root = &source.root;
    let mut maps = Vec::new();
    let mut add = |dialect, map: Option<&'a Member>, project| {
        maps.extend(map.map(|map| ServerMap { dialect, map, project }));
    };
    if let Some(mcp) = root.member("mcp") {
        match mcp.node.member("servers").filter(|servers| !is_entry(&servers.node)) {
            Some(servers) if servers.node.members().iter().any(|entry| is_opencode_entry(&entry.node)) => {
                add(Dialect::Opencode, Some(servers), None);
            }
            Some(servers) => add(Dialect::VsCode, Some(servers), None),
            // Gemini CLI keeps lists of names here, and VS Code its inputs.
            None if mcp.node.members().iter().all(|entry| !entry.node.is_map()) && root.get("mcpServers").is_some() => {
            }
            None if mcp.node.get("inputs").is_some_and(Node::is_list) || is_gemini_policy(&mcp.node) => {}
            None => add(Dialect::Opencode, Some(mcp), None),
        }
    }
    add(Dialect::VsCode, root.member("mcp.servers"), None);
    add(Dialect::VsCode, root.member("servers"), None);
    add(Dialect::Zed, root.member("context_servers"), None);
    add(Dialect::Codex, root.member("mcp_servers"), None);
    add(owner_of_mcp_servers(root, absolute), root.member("mcpServers"), None);
    for project in root.get("projects").map_or(&[][..], Node::members) {
        add(Dialect::ClaudeCode, project.node.member("mcpServers"), Some(project));
    }
    maps
}

fn is_entry(node: &Node) -> bool {
    ["command", "url", "type"].iter().any(|key| node.get(key).is_some_and(|value| !value.is_map()))
}

fn is_opencode_entry(entry: &Node) -> bool {
    matches!(entry.get("type").and_then(Node::as_text), Some("local" | "remote"))
}

fn is_gemini_policy(mcp: &Node) -> bool {
    ["allowed", "excluded"].iter().any(|key| mcp.get(key).is_some_and(Node::is_list))
}

fn owner_of_mcp_servers(root: &Node, absolute: &Path) -> Dialect {
    match (folder_name(absolute), file_name(absolute)) {
        (_, "claude_desktop_config.json") => Dialect::ClaudeDesktop,
        (_, ".claude.json" | ".mcp.json") => Dialect::ClaudeCode,
        (".roo", _) | (_, "cline_mcp_settings.json" | "mcp_settings.json") => Dialect::Cline,
        (".gemini", _) => Dialect::Gemini,
        _ if root.get("mcp").is_some_and(is_gemini_policy) => Dialect::Gemini,
        _ if root.get("projects").is_some_and(Node::is_map) => Dialect::ClaudeCode,
        _ => Dialect::Common,
    }
}

pub(super) fn file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

fn folder_name(path: &Path) -> &str {
    path.parent().map_or("", file_name)
}

/// The project that a file belongs to, which is where its client starts the servers.
pub(super) fn project_of(absolute: &Path, surroundings: &Surroundings) -> Option<PathBuf> {
    let folder = absolute.parent()?;
    let project = match (file_name(folder), file_name(absolute)) {
        (name, _) if CLIENT_FOLDERS.contains(&name) => folder.parent()?,
        (_, ".mcp.json") => folder,
        (name, "opencode.json" | "opencode.jsonc") if name != "opencode" => folder,
        _ => return None,
    };
    (Some(project) != surroundings.home()).then(|| project.into())
}

/// The mistake in a file that has no map of servers.
pub(super) fn no_servers(root: &Node) -> Mistake {
    let misspelt = root.members().iter().find_map(|member| {
        let message = format!("unknown key {:?}; did you mean {:?}?", member.key, nearest(&member.key, &SERVER_KEYS)?);
        (!SERVER_KEYS.contains(&member.key.as_str())).then_some(Mistake { at: member.key_span.start, message })
    });
    let example = r#"{"mcpServers": {"NAME": {"command": "PROGRAM", "args": []}}}"#;
    misspelt.unwrap_or_else(|| root.mistake(format!("no servers are listed here; the form is {example}")))
}
