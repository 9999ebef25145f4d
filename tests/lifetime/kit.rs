//! What these tests add to the common support.

pub use crate::support::*;

/// Stop time-outs, in seconds. With this one, a test passes only if nothing waits for it.
pub const NEVER: f64 = 3600.0;
/// Leaves a process on a loaded machine the time to note each step before the next.
pub const UNHURRIED: f64 = 1.6;
/// For when only the outcome counts.
pub const BRIEF: f64 = 0.2;

pub const STUBBORN: &[&str] = &["--ignore-eof", "--ignore-term"];

pub fn config(stop_timeout: f64, servers: Value) -> Value {
    json!({ "mcpServers": servers, "mcploop": { "stopTimeoutSeconds": stop_timeout } })
}

/// Returns once each server has had its first attempt to start.
#[track_caller]
pub fn serve(sandbox: &Sandbox, stop_timeout: f64, servers: Value) -> Gateway {
    let gateway = Gateway::serve(sandbox, config(stop_timeout, servers));
    gateway.wait_ready();
    gateway
}

/// An entry that runs `script` in a shell, with a mock server's command line as `"$@"`.
pub fn in_shell(sandbox: &Sandbox, script: &str, name: &str, flags: &[&str]) -> Value {
    let args = ["-c", script, "sh"].map(String::from).into_iter().chain(sandbox.mock_command(name, flags));
    json!({ "command": "sh", "args": args.collect::<Vec<_>>() })
}

/// A mock server behind a wrapper that stays, and passes no signal on.
pub fn wrapped(sandbox: &Sandbox, name: &str, flags: &[&str]) -> Value {
    in_shell(sandbox, r#""$@"; exit"#, name, flags)
}

pub fn with(mut entry: Value, key: &str, value: impl Into<Value>) -> Value {
    entry[key] = value.into();
    entry
}

/// Starts a call that is never answered, and returns once the server has it.
#[track_caller]
pub fn hang(sandbox: &Sandbox, client: &Client, server: &str) -> Exchange {
    begin_received(sandbox, client, server, "hang", json!({}))
}

/// Starts a call that is answered with `done` once the gate opens, and returns once the server has it.
#[track_caller]
pub fn hold(sandbox: &Sandbox, client: &Client, server: &str, gate: &Gate) -> Exchange {
    begin_received(sandbox, client, server, "echo", json!({ "message": "done", "gate": gate }))
}

#[track_caller]
fn begin_received(sandbox: &Sandbox, client: &Client, server: &str, tool: &str, arguments: Value) -> Exchange {
    let journal = sandbox.journal(server);
    let before = journal.received("tools/call").len();
    let call = client.begin_call(&format!("{server}__{tool}"), arguments);
    journal.wait_received("tools/call", before + 1);
    call
}

/// Waits until the server answers, which it may not while it is restarted.
#[track_caller]
pub fn wait_serving(client: &Client, server: &str) {
    let tool = format!("{server}__echo");
    wait_until(&format!("{server} to answer"), || client.call(&tool, json!({ "message": "" }))["result"].is_object());
}

#[track_caller]
pub fn error_message(response: &Value) -> &str {
    response["error"]["message"].as_str().unwrap_or_else(|| panic!("no error in {response}"))
}

/// For after an orderly exit, which comes only when all else has gone.
#[track_caller]
pub fn assert_nothing_left(sandbox: &Sandbox) {
    let describe = |pid| std::fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default().replace('\0', " ");
    assert_eq!(sandbox.processes().into_iter().map(describe).collect::<Vec<_>>(), [""; 0]);
}

#[track_caller]
pub fn wait_nothing_left(sandbox: &Sandbox) {
    wait_until("every process to end", || sandbox.processes().is_empty());
}

/// Asserts an exit with status 0 for this reason and with no survivor, and gives the last log line.
#[track_caller]
pub fn assert_stopped(sandbox: &Sandbox, process: &mut Running, reason: &str) -> String {
    assert_eq!(process.wait().code(), Some(0));
    assert_nothing_left(sandbox);
    let log = process.log.finish();
    let last = log.lines().last().unwrap_or_default();
    assert!(last.contains(reason), "the last line does not say {reason}");
    last.into()
}
