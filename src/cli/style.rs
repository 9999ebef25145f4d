//! Text for a person's terminal.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Color {
    Red,
    Green,
    Yellow,
    Dim,
    Bold,
}

/// Whether one stream gets colour.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Style {
    colored: bool,
}

impl Style {
    pub fn stdout() -> Self {
        Style::of(io::stdout())
    }

    pub fn stderr() -> Self {
        Style::of(io::stderr())
    }

    fn of(stream: impl IsTerminal) -> Self {
        let declined = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        let dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        Style { colored: !declined && !dumb && stream.is_terminal() }
    }

    pub fn is_colored(self) -> bool {
        self.colored
    }

    pub fn paint(self, color: Color, text: impl std::fmt::Display) -> String {
        let code = match color {
            Color::Red => 31,
            Color::Green => 32,
            Color::Yellow => 33,
            Color::Dim => 2,
            Color::Bold => 1,
        };
        if self.colored { format!("\x1b[{code}m{text}\x1b[0m") } else { text.to_string() }
    }
}

/// Whether `c` could move the cursor, end a line or reorder the text around it.
fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(text: &str, keep: &[char]) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unprintable(c) && !keep.contains(&c) {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// `text` as one line that a terminal only displays.
pub(crate) fn printable(text: &str) -> String {
    escape(text, &[])
}

/// Like `printable`, for text whose lines and tabs matter.
pub(crate) fn printable_lines(text: &str) -> String {
    escape(&text.replace("\r\n", "\n"), &['\n', '\t'])
}

/// JSON with the same value, in which nothing acts on a terminal. JSON itself only escapes U+0000 to U+001F.
pub(crate) fn printable_json(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        if is_unprintable(c) && c > ' ' {
            escaped.push_str(&format!("\\u{:04x}", u32::from(c)));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// Writes to stdout. A reader that has gone, such as `head`, is no error.
pub(crate) fn print(text: &str) {
    let _ = try_print(text.as_bytes());
}

pub(crate) fn try_print(bytes: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush())
}

/// Writes to stderr, and unlike `eprint!` does not panic when that is closed.
pub(crate) fn print_error(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

/// Such as `250 ms`, `4.2 s` or `3 h 5 min`.
pub(crate) fn duration(time: Duration) -> String {
    match time.as_secs() {
        0 => format!("{} ms", time.as_millis()),
        1..10 => format!("{:.1} s", time.as_secs_f64()),
        seconds @ 10..60 => format!("{seconds} s"),
        seconds @ 60..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
        seconds @ 3600..86_400 => format!("{} h {} min", seconds / 3600, seconds % 3600 / 60),
        seconds => format!("{} d {} h", seconds / 86_400, seconds % 86_400 / 3600),
    }
}

pub(crate) fn megabytes(bytes: u64) -> String {
    format!("{:.1} MB", bytes as f64 / 1e6)
}

/// Such as `1 tool` or `5 tools`.
pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_acts_on_a_terminal_survives() {
        let hostile = "a\x1b[2J\r\nb\u{9b}\u{202e}\u{2028}é";
        assert_eq!(printable(hostile), r"a\u{1b}[2J\r\nb\u{9b}\u{202e}\u{2028}é");
        assert_eq!(printable_lines(hostile), "a\\u{1b}[2J\nb\\u{9b}\\u{202e}\\u{2028}é");
        let json = printable_json(&serde_json::json!(hostile).to_string());
        assert!(!json.chars().any(is_unprintable));
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), hostile);
    }
}
