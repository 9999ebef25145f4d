#![no_main]

use mcploop_fuzz::cli::{adopt, connect};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    adopt::check::check(input);
    connect::check::check(input);
});
