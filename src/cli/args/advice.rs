//! Tips for the mistakes that people bring from other tools.

use clap::error::{ContextKind, ContextValue, ErrorKind};

/// Puts a better tip in the place of the parser's own, where there is one.
pub(crate) fn improve(mut error: clap::Error, subcommand: &str) -> clap::Error {
    let tip = match (error.kind(), error.get(ContextKind::InvalidArg)) {
        (ErrorKind::UnknownArgument, Some(ContextValue::String(word))) => tip(subcommand, word),
        _ => None,
    };
    if let Some(tip) = tip {
        error.remove(ContextKind::SuggestedArg);
        error.remove(ContextKind::Usage);
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    error
}

fn tip(subcommand: &str, word: &str) -> Option<String> {
    let is_config = [".json", ".jsonc", ".toml"].iter().any(|ending| word.ends_with(ending));
    let is_address = matches!(word, "--port" | "-p" | "--host" | "--bind") || word.parse::<u16>().is_ok();
    match subcommand {
        "serve" | "demo" if is_address => Some("use --listen PORT or --listen HOST:PORT".into()),
        _ if word.starts_with('-') => None,
        "serve" | "stdio" | "check" | "tools" | "call" if is_config => Some("name a config with --config FILE".into()),
        "serve" | "stdio" | "check" | "tools" | "connect" => {
            Some(format!("a server's command goes after two dashes: mcploop {subcommand} -- COMMAND [ARG]..."))
        }
        _ => None,
    }
}
