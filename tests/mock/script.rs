//! The `script` tool: whatever no other tool does. It runs its steps in order and answers only if one of them does.
//!
//! | Step | Does |
//! |---|---|
//! | `{"stdout": TEXT}`, `{"stderr": TEXT}` | Writes exactly that. `$ID` is the call's id and `$BAD` the byte 0xFF. |
//! | `{"progress": MESSAGE}` | Reports progress. |
//! | `{"reply": TEXT}` | Answers. |
//! | `{"gate": FILE}` | Waits until the file exists. |
//! | `{"note": EVENT}` | Adds to the journal. |
//! | `{"exit": STATUS}` | Exits. |
//!
//! `"times": N` repeats a step.

use crate::wire::{self, Message};
use crate::{complain, life, tools};
use serde_json::{Value, json};
use std::path::Path;

pub fn run(request: &Message, steps: &Value) {
    let expand = |text: &str| {
        let text = text.replace("$ID", &request.id);
        text.split("$BAD").map(str::as_bytes).collect::<Vec<_>>().join(&0xFF)
    };
    let mut progress = 0;
    for step in steps.as_array().into_iter().flatten() {
        let times = 0..step["times"].as_u64().unwrap_or(1) as usize;
        if let Some(bytes) = step["stdout"].as_str().map(expand) {
            times.for_each(|_| wire::write(&bytes, usize::MAX));
        } else if let Some(bytes) = step["stderr"].as_str().map(expand) {
            times.for_each(|_| complain(&bytes));
        } else if let Some(message) = step["progress"].as_str() {
            tools::report_progress(request, progress + 1..=progress + times.len(), message);
            progress += times.len();
        } else if let Some(text) = step["reply"].as_str() {
            times.for_each(|_| request.reply_text(text));
        } else if let Some(gate) = step["gate"].as_str() {
            life::pass_gate(Path::new(gate));
        } else if let Some(event) = step["note"].as_str() {
            life::note(event, json!({}));
        } else if let Some(status) = step["exit"].as_i64() {
            life::exit(status as i32);
        } else {
            return request.refuse(-32602, &format!("there is no step {step}"));
        }
    }
}
