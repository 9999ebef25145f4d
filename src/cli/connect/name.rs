//! A readable name for a server that is known only by its command line.
//!
//! Arguments may hold secrets. The only one that is looked at is the package or script that a known launcher runs.

use std::ffi::OsString;

const MOST_NAME_BYTES: usize = 64;
const LAUNCHERS: &[&str] =
    &["npx", "pnpx", "bunx", "uvx", "pipx", "uv", "npm", "pnpm", "yarn", "node", "bun", "deno", "python", "ruby"];
/// What may stand between a launcher and its package. None of these takes a secret.
const PREAMBLE: &[&str] = &["-y", "--yes", "-q", "--quiet", "-u", "-m", "-A", "--", "run", "tool", "exec", "dlx", "x"];
/// Parts of a path that would fit any server.
const BLAND: &[&str] = &["index", "main", "server", "cli", "mcp", "dist", "build", "src", "bin", "lib", "out", ""];

fn is_name(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    (1..=MOST_NAME_BYTES).contains(&text.len()) && text.bytes().all(is_allowed) && !text.starts_with(['-', '.'])
}

pub(super) fn parse(text: &str) -> Result<String, String> {
    let rule = || format!("a name is up to {MOST_NAME_BYTES} letters, digits, `-`, `_` and `.`");
    is_name(text).then(|| text.to_owned()).ok_or_else(rule)
}

pub(super) fn guess(command: &[OsString]) -> String {
    let mut words = command.iter().map(|word| word.to_str().unwrap_or_default());
    let program = words.next().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
    let is_launcher = LAUNCHERS.contains(&program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'));
    let launched = words.find(|word| !PREAMBLE.contains(word)).filter(|_| is_launcher).and_then(package_name);
    launched.or(Some(program).filter(|name| is_name(name))).unwrap_or("server").to_owned()
}

fn package_name(operand: &str) -> Option<&str> {
    if operand.starts_with('-') || operand.contains([':', ' ']) {
        return None;
    }
    fn bare(part: &str) -> &str {
        let unversioned = part.trim_start_matches('@').split(['@', '=']).next().unwrap_or_default();
        let extensions = [".js", ".mjs", ".cjs", ".ts", ".py", ".rb"];
        extensions.iter().find_map(|extension| unversioned.strip_suffix(extension)).unwrap_or(unversioned)
    }
    operand.rsplit('/').map(bare).find(|part| !BLAND.contains(part)).filter(|name| is_name(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_comes_from_the_program_or_what_it_launches() {
        let cases = [
            ("npx -y @modelcontextprotocol/server-memory@1.2 SECRET", "server-memory"),
            ("npx @playwright/mcp@latest", "playwright"),
            ("/usr/bin/node /opt/notes/dist/index.js", "notes"),
            ("python3.12 -m mcp_server_time", "mcp_server_time"),
            ("uvx mcp-server-git==0.6", "mcp-server-git"),
            ("/opt/bin/notes SECRET", "notes"),
            ("npx --token SECRET notes", "npx"),
            ("uvx git+https://SECRET@example.org/notes", "uvx"),
            ("./\x1b[2J", "server"),
        ];
        for (line, name) in cases {
            assert_eq!(guess(&line.split(' ').map(OsString::from).collect::<Vec<_>>()), name, "{line}");
        }
    }
}
