//! Where clients keep their files, and where they will find mcploop.

use crate::cli::config::command::is_mcploop;
use crate::cli::config::surroundings::Surroundings;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

const IN_HOME: &[&str] = &[
    ".claude.json",
    ".cursor/mcp.json",
    ".copilot/mcp-config.json",
    ".gemini/settings.json",
    ".codeium/windsurf/mcp_config.json",
    ".cline/data/settings/cline_mcp_settings.json",
];
/// Below the XDG config folder on every system.
const IN_CONFIG: &[&str] = &["zed/settings.json", "opencode/opencode.json", "opencode/opencode.jsonc"];
/// VS Code and its descendants, each of which can host the extensions below.
const EDITORS: &[&str] = &["Code", "Code - Insiders", "VSCodium", "Cursor", "Windsurf"];
const IN_EDITOR: &[&str] = &[
    "User/mcp.json",
    "User/settings.json",
    "User/globalStorage/saoudrizwan.claude-dev/settings/cline_mcp_settings.json",
    "User/globalStorage/rooveterinaryinc.roo-cline/settings/mcp_settings.json",
];
const IN_PROJECT: &[&str] = &[
    ".mcp.json",
    ".cursor/mcp.json",
    ".vscode/mcp.json",
    ".zed/settings.json",
    ".codex/config.toml",
    ".gemini/settings.json",
    ".roo/mcp.json",
    "opencode.json",
    "opencode.jsonc",
];

/// Each once, however many links lead to it. Clients make empty files, which are left out.
pub(super) fn existing_files(surroundings: &Surroundings) -> Vec<PathBuf> {
    let in_home = |path: &str| surroundings.home().map(|home| home.join(path));
    let placed = |variable, usual| surroundings.folder(variable).map(PathBuf::from).or_else(|| in_home(usual));
    let config = placed("XDG_CONFIG_HOME", ".config");

    let mut files: Vec<_> = IN_HOME.iter().filter_map(|path| in_home(path)).collect();
    files.extend(placed("CODEX_HOME", ".codex").map(|folder| folder.join("config.toml")));
    files.extend(surroundings.folder("OPENCODE_CONFIG").map(PathBuf::from));
    files.extend(IN_CONFIG.iter().filter_map(|path| Some(config.as_ref()?.join(path))));
    for applications in [config, in_home("Library/Application Support")].into_iter().flatten() {
        files.push(applications.join("Claude/claude_desktop_config.json"));
        for editor in EDITORS {
            files.extend(IN_EDITOR.iter().map(|path| applications.join(editor).join(path)));
        }
    }
    files.extend(IN_PROJECT.iter().map(|path| surroundings.directory.join(path)));

    let mut seen = HashSet::new();
    files.retain(|path| path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0));
    files.retain(|path| path.canonicalize().is_ok_and(|target| seen.insert(target)));
    files
}

/// A full path. The one on `PATH` is preferred, since package managers keep that link and replace its target.
pub(super) fn own_program(surroundings: &Surroundings) -> Result<String, String> {
    let own = std::env::current_exe().and_then(|path| path.canonicalize());
    let own = own.map_err(|error| format!("cannot tell where mcploop is ({error}); give it with --command"))?;
    let on_path = std::env::split_paths(surroundings.variable("PATH").unwrap_or_default())
        .map(|folder| folder.join("mcploop"))
        .find(|path| path.is_absolute() && path.canonicalize().is_ok_and(|target| target == own));
    let program = on_path.unwrap_or(own).into_os_string().into_string();
    program.map_err(|_| "the path of mcploop is not UTF-8; give another with --command".into())
}

/// Under another name the prefix would not be recognised again.
pub(super) fn parse_program(text: &str) -> Result<String, &'static str> {
    is_mcploop(Path::new(text)).then(|| text.to_owned()).ok_or("it must be `mcploop`, or a path that ends in that")
}
