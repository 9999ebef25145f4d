//! A stop that lets calls in flight finish.

use crate::kit::*;

fn serve_with_drain(sandbox: &Sandbox, drain: f64, names: &[&str]) -> Gateway {
    let servers = names.iter().map(|name| (*name, sandbox.mock(name, &[]))).collect();
    let arguments = ["--config", &sandbox.config(&config(NEVER, servers)), "--drain", &drain.to_string()];
    let gateway = Gateway::start(sandbox, Gateway::command(sandbox).args(arguments));
    gateway.wait_ready();
    gateway
}

#[test]
fn each_server_stops_when_its_own_last_call_ends() {
    let sandbox = Sandbox::new();
    let mut gateway = serve_with_drain(&sandbox, NEVER, &["idle", "quick", "slow"]);
    let (client, quick_gate, slow_gate) = (gateway.legacy(), sandbox.gate("quick"), sandbox.gate("slow"));
    let (quick, slow) = (hold(&sandbox, &client, "quick", &quick_gate), hold(&sandbox, &client, "slow", &slow_gate));
    gateway.signal(Signal::TERM);

    sandbox.journal("idle").wait_for("exit", 1);
    assert_eq!(sandbox.journal("quick").story(), ["start"]);
    quick_gate.open();
    assert_eq!(text(&quick.response()), "done");
    sandbox.journal("quick").wait_for("exit", 1);
    assert_eq!(sandbox.journal("slow").story(), ["start"]);
    slow_gate.open();
    assert_eq!(text(&slow.response()), "done");
    assert_stopped(&sandbox, &mut gateway, "sigterm");
}

#[test]
fn nothing_is_started_or_restarted_once_the_stop_has_begun() {
    let sandbox = Sandbox::new();
    let mut gateway = serve_with_drain(&sandbox, NEVER, &["idle", "crashing", "slow"]);
    let (client, gate, mut late) = (gateway.legacy(), sandbox.gate("slow"), gateway.connect());
    let (doomed, slow) = (hang(&sandbox, &client, "crashing"), hold(&sandbox, &client, "slow", &gate));
    gateway.signal(Signal::TERM);
    sandbox.journal("idle").wait_for("exit", 1);

    process::signal(sandbox.journal("crashing").pid(1), Signal::KILL);
    assert_eq!(doomed.response()["error"]["data"]["server"], "crashing");
    let refused = late.fetch(&client.prepare(1, "tools/call", tool("idle__echo", json!({}))));
    assert_eq!(reason(&refused.json()), "shutting-down");
    gate.open();
    assert_eq!(text(&slow.response()), "done");
    assert_stopped(&sandbox, &mut gateway, "sigterm");
    assert_eq!(["idle", "crashing"].map(|name| sandbox.journal(name).events("start").len()), [1, 1]);
}

#[test]
fn a_drain_ends_at_its_deadline_or_a_second_signal() {
    for drain in [BRIEF, NEVER] {
        let sandbox = Sandbox::new();
        let mut gateway = serve_with_drain(&sandbox, drain, &["idle", "git"]);
        let call = hang(&sandbox, &gateway.legacy(), "git");
        gateway.signal(Signal::TERM);
        if drain == NEVER {
            sandbox.journal("idle").wait_for("eof", 1);
            gateway.signal(Signal::TERM);
        }
        assert_eq!(reason(&call.response()), "shutting-down");
        assert_stopped(&sandbox, &mut gateway, "sigterm");
    }
}

#[test]
fn a_drain_waits_until_a_large_reply_has_been_read() {
    const BYTES: usize = 12_000_000;
    let sandbox = Sandbox::new();
    let mut gateway = serve_with_drain(&sandbox, NEVER, &["git"]);
    let call = gateway.legacy().begin_call("git__large", json!({ "bytes": BYTES }));
    sandbox.journal("git").wait_received("tools/call", 1);
    gateway.signal(Signal::TERM);
    sandbox.journal("git").wait_for("exit", 1);
    assert_eq!(text(&call.response()).len(), BYTES);
    assert_stopped(&sandbox, &mut gateway, "sigterm");
}
