//! Writes the samples to `corpus/`, for the fuzzer to start from.

use mcploop_fuzz::checks::samples::{MESSAGES, REQUESTS, TEMPLATES, TOKENS, conversations};
use mcploop_fuzz::cli::{adopt, connect};
use std::path::Path;

fn main() -> std::io::Result<()> {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus");
    let conversations = conversations();
    let conversations: Vec<_> = conversations.iter().map(String::as_str).collect();
    let targets =
        [("json", MESSAGES), ("lines", MESSAGES), ("http", REQUESTS), ("text", TEMPLATES), ("engine", &conversations)];
    for (target, samples) in targets {
        std::fs::create_dir_all(corpus.join(target))?;
        for (number, sample) in samples.iter().chain(TOKENS).enumerate() {
            std::fs::write(corpus.join(target).join(number.to_string()), format!("\x07{sample}"))?;
        }
    }
    std::fs::create_dir_all(corpus.join("config"))?;
    for (number, sample) in adopt::check::SAMPLES.iter().chain(connect::check::SAMPLES).enumerate() {
        std::fs::write(corpus.join("config").join(number.to_string()), sample)?;
    }
    Ok(())
}
