//! A legacy stdio server that is fast enough not to hide the gateway. It is a mode of the benchmark's own executable.
//!
//! `echo {message}` returns the message, and `blob {message, bytes}` pads it to that length. Either reports progress
//! once if asked to.

use super::Result;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::os::fd::AsFd;

pub const MODE: &str = "--serve-as-child";
pub const PADDING: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
/// `echo` and `blob`. Any more are only there to be listed.
pub const REAL_TOOLS: usize = 2;
const BUFFER_BYTES: usize = 256 * 1024;

/// The command line of a child that lists this many tools. Further arguments are ignored.
pub fn command(tools: usize) -> Result<Vec<String>> {
    let program = std::env::current_exe()?.into_os_string().into_string().map_err(|_| "a path that is not UTF-8")?;
    Ok(vec![program, MODE.into(), tools.to_string()])
}

/// Call this first in `main`. In a process started with `command` it serves until stdin ends, and then exits.
pub fn serve_if_asked() {
    let args: Vec<_> = std::env::args().collect();
    if let [_, mode, tools, ..] = &args[..]
        && mode == MODE
    {
        let served = tools.parse().map_err(Into::into).and_then(serve);
        std::process::exit(served.map_err(|error| eprintln!("{error}")).map_or(1, |()| 0));
    }
}

#[derive(Deserialize)]
struct Request<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    method: Option<&'a str>,
    #[serde(default)]
    params: Params<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Params<'a> {
    name: &'a str,
    protocol_version: &'a str,
    arguments: Arguments<'a>,
    #[serde(rename = "_meta")]
    meta: Meta<'a>,
}

#[derive(Default, Deserialize)]
struct Arguments<'a> {
    #[serde(borrow)]
    message: Option<&'a RawValue>,
    bytes: Option<usize>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Meta<'a> {
    #[serde(borrow)]
    progress_token: Option<&'a RawValue>,
}

fn serve(tools: usize) -> Result<()> {
    // Files, because `Stdout` would search every write for line ends and flush at each.
    let mut input = BufReader::with_capacity(BUFFER_BYTES, File::from(io::stdin().as_fd().try_clone_to_owned()?));
    let mut output = BufWriter::with_capacity(BUFFER_BYTES, File::from(io::stdout().as_fd().try_clone_to_owned()?));
    let mut line = String::new();
    while input.read_line(&mut line)? > 0 {
        if let Request { id: Some(id), method: Some(method), params } = serde_json::from_str(&line)? {
            answer(id, method, &params, tools, &mut output)?;
        }
        line.clear();
        if memchr::memchr(b'\n', input.buffer()).is_none() {
            output.flush()?;
        }
    }
    Ok(())
}

fn answer(id: &RawValue, method: &str, params: &Params, tools: usize, out: &mut impl Write) -> io::Result<()> {
    let result = match (method, params.name, params.arguments.message) {
        ("tools/call", "echo" | "blob", Some(message)) => return answer_call(id, message, params, out),
        ("initialize", ..) => json!({
            "protocolVersion": params.protocol_version,
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "bench-child", "version": "1.0.0"},
        }),
        ("tools/list", ..) => json!({"tools": (0..tools).map(tool).collect::<Value>()}),
        ("ping", ..) => json!({}),
        _ => return writeln!(out, r#"{{"jsonrpc":"2.0","id":{id},"error":{{"code":-32601,"message":"Not found"}}}}"#),
    };
    writeln!(out, r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#)
}

fn answer_call(id: &RawValue, message: &RawValue, params: &Params, out: &mut impl Write) -> io::Result<()> {
    if let Some(token) = params.meta.progress_token {
        let progress = format_args!(r#"{{"progressToken":{token},"progress":1}}"#);
        writeln!(out, r#"{{"jsonrpc":"2.0","method":"notifications/progress","params":{progress}}}"#)?;
    }
    let quoted = message.get();
    let text = quoted.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or_default();
    write!(out, r#"{{"jsonrpc":"2.0","id":{id},"result":{{"content":[{{"type":"text","text":"{text}"#)?;
    let padding = params.arguments.bytes.unwrap_or(0).saturating_sub(text.len());
    for _ in 0..padding / PADDING.len() {
        out.write_all(PADDING)?;
    }
    out.write_all(&PADDING[..padding % PADDING.len()])?;
    out.write_all(b"\"}]}}\n")
}

/// About 500 bytes, like a real tool's definition.
fn tool(index: usize) -> Value {
    let name = ["echo", "blob"].get(index).map_or_else(|| format!("unused_{index:04}"), |name| name.to_string());
    json!({
        "name": name,
        "description": "Returns the message that it is given. ".repeat(7),
        "inputSchema": {
            "type": "object",
            "properties": {
                "message": {"type": "string", "description": "The text to return"},
                "bytes": {"type": "integer", "description": "The length to pad the text to"},
            },
            "required": ["message"],
        },
    })
}
