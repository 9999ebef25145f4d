//! What must agree for two windows to share a process.

use super::attach::Request;
use crate::cli::config::cycle::ANCESTRY;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use wildmatch::WildMatch;

/// Variables that tell windows apart and configure no server. Each is named in full, since a pattern could cover a
/// secret. `SSH_AUTH_SOCK` is not here: it stands for keys.
#[rustfmt::skip]
const PER_WINDOW: &[&str] = &[
    // Shells
    "_", "OLDPWD", "PWD", "SHLVL", "COLUMNS", "LINES", "ATUIN_HISTORY_ID", "ATUIN_SESSION", "STARSHIP_SESSION_KEY",
    "MCFLY_SESSION_ID", "POSH_SESSION_ID", "SHELL_SESSION_ID",
    // Terminals
    "TERM", "COLORTERM", "COLORFGBG", "TERM_PROGRAM", "TERM_PROGRAM_VERSION", "TERM_SESSION_ID", "WINDOWID", "GPG_TTY",
    "ITERM_SESSION_ID", "ITERM_PROFILE", "ALACRITTY_WINDOW_ID", "ALACRITTY_LOG", "ALACRITTY_SOCKET", "KITTY_WINDOW_ID",
    "KITTY_PID", "KITTY_PUBLIC_KEY", "GNOME_TERMINAL_SCREEN", "GNOME_TERMINAL_SERVICE", "KONSOLE_DBUS_SERVICE",
    "KONSOLE_DBUS_SESSION", "KONSOLE_DBUS_WINDOW", "TERMINATOR_UUID", "TILIX_ID", "WEZTERM_PANE", "WT_SESSION",
    // Multiplexers
    "TMUX", "TMUX_PANE", "STY", "WINDOW", "ZELLIJ_PANE_ID", "ZELLIJ_SESSION_NAME",
    // Logins and launchers
    "SSH_CLIENT", "SSH_CONNECTION", "SSH_TTY", "XDG_SESSION_ID", "XDG_ACTIVATION_TOKEN", "DESKTOP_STARTUP_ID",
    "GIO_LAUNCHED_DESKTOP_FILE_PID", "INVOCATION_ID", "JOURNAL_STREAM", "SYSTEMD_EXEC_PID", "SECURITYSESSIONID",
    "XPC_SERVICE_NAME", "WSL_INTEROP",
    // Editors and agents
    "VSCODE_PID", "VSCODE_IPC_HOOK", "VSCODE_IPC_HOOK_CLI", "VSCODE_GIT_IPC_HANDLE", "CURSOR_TRACE_ID",
    "CLAUDE_CODE_SESSION_ID", "CLAUDE_CODE_SSE_PORT", "OPENCODE_PID",
    ANCESTRY,
];

pub(super) fn digest(request: &Request) -> [u8; 32] {
    let patterns: Vec<_> = request.ignore_env.iter().map(|pattern| WildMatch::new(pattern.trim())).collect();
    let is_ignored = |name: &str| PER_WINDOW.contains(&name) || patterns.iter().any(|pattern| pattern.matches(name));
    let mut env: Vec<_> = request.env.iter().filter(|(name, _)| !name.to_str().is_some_and(is_ignored)).collect();
    // Stable, because the order of a repeated name decides its value.
    env.sort_by_key(|(name, _)| name);

    let mut hash = hmac_sha256::Hash::new();
    add_list(&mut hash, request.command.iter().map(AsRef::as_ref));
    add_list(&mut hash, [request.cwd.as_ref(), request.name.as_ref()]);
    add_list(&mut hash, env.iter().flat_map(|(name, value)| [name.as_ref(), value.as_ref()]));
    // A window that lacks a variable must not get the process of one that has it and ignores it.
    add_list(&mut hash, request.ignore_env.iter().map(AsRef::as_ref));
    request.cwd_id.iter().for_each(|number| hash.update(number.to_le_bytes()));
    hash.update([u8::from(request.serial)]);
    hash.finalize()
}

/// With lengths and an end mark, so that no two different requests give the same bytes.
fn add_list<'a>(hash: &mut hmac_sha256::Hash, words: impl IntoIterator<Item = &'a OsStr>) {
    for word in words {
        hash.update((word.len() as u64).to_le_bytes());
        hash.update(word.as_bytes());
    }
    hash.update(u64::MAX.to_le_bytes());
}

#[cfg(test)]
mod tests {
    use super::super::attach::tests::request;
    use super::*;

    fn digest_after(change: impl FnOnce(&mut Request)) -> [u8; 32] {
        let mut changed = request();
        change(&mut changed);
        digest(&changed)
    }

    #[test]
    fn the_terminal_and_the_order_of_variables_do_not_count() {
        assert_eq!(digest_after(|it| it.env.push(("TMUX_PANE".into(), "%3".into()))), digest(&request()));
        assert_eq!(digest_after(|it| it.env.reverse()), digest(&request()));
    }

    #[test]
    fn everything_else_counts() {
        let digests = [
            digest(&request()),
            digest_after(|it| it.env[0].1 = "two".into()),
            digest_after(|it| it.env[0] = ("KEYo".into(), "ne".into())),
            digest_after(|it| it.env.push(("EMPTY".into(), "".into()))),
            digest_after(|it| it.command = vec!["notes".into(), "a".into(), "b".into()]),
            digest_after(|it| it.command.push("".into())),
            digest_after(|it| it.cwd.push("below")),
            digest_after(|it| it.serial = true),
            digest_after(|it| it.ignore_env.push("ABSENT".into())),
        ];
        assert_eq!(std::collections::BTreeSet::from(digests).len(), digests.len());
    }

    #[test]
    fn the_manual_lists_every_ignored_variable() {
        let manual = include_str!("../../../docs/connect.md");
        for name in PER_WINDOW {
            assert!(manual.contains(&format!("`{name}`")), "{name}");
        }
    }
}
