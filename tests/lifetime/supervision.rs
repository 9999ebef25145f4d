//! Servers that fail to start, exit, hang or go deaf.

use crate::kit::*;

fn server_status(gateway: &Gateway, name: &str) -> Value {
    let status = gateway.status();
    status["servers"].as_array().unwrap().iter().find(|server| server["name"] == name).unwrap().clone()
}

#[test]
fn servers_that_cannot_start_take_nothing_from_the_others() {
    let sandbox = Sandbox::new();
    let servers = json!({
        "healthy": sandbox.mock("healthy", &[]),
        "missing": { "command": "no-such-command" },
        "exits": sandbox.mock("exits", &["--exit", "42"]),
        "mute": sandbox.mock("mute", &["--mute"]),
    });
    let gateway = Gateway::serve(&sandbox, json!({ "mcpServers": servers, "mcploop": { "listWaitSeconds": BRIEF } }));
    let client = gateway.legacy();
    wait_until("the healthy tools", || client.tool_names().contains(&"healthy__echo".into()));
    assert!(client.tool_names().iter().all(|name| name.starts_with("healthy__")));
    for (name, cause) in [("missing", "not found"), ("exits", "status 42"), ("mute", "starting")] {
        wait_until(&format!("{name} to show {cause:?}"), || server_status(&gateway, name).to_string().contains(cause));
    }
}

#[test]
fn a_slow_start_outlasts_clients_that_give_up_and_is_then_announced() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("installed");
    let servers = json!({ "npx": sandbox.mock("npx", &["--start-gate", &gate.path]) });
    let gateway = Gateway::serve(&sandbox, json!({ "mcpServers": servers, "mcploop": { "listWaitSeconds": BRIEF } }));
    for _ in 0..3 {
        let impatient = gateway.legacy();
        assert!(impatient.tool_names().is_empty());
        impatient.delete();
    }
    let client = gateway.legacy();
    let mut stream = client.stream();
    assert!(client.tool_names().is_empty());
    gate.open();
    while stream.message()["method"] != "notifications/tools/list_changed" {}
    assert!(client.tool_names().contains(&"npx__echo".into()));
    assert_eq!(sandbox.journal("npx").story(), ["start"]);
}

#[test]
fn a_start_that_times_out_is_ended_and_reported() {
    let sandbox = Sandbox::new();
    let mute = with(wrapped(&sandbox, "mute", &["--mute", "--ignore-eof"]), "startTimeoutSeconds", 1);
    let gateway = serve(&sandbox, BRIEF, json!({ "mute": mute }));
    process::wait_gone(sandbox.journal("mute").pid(1));
    wait_until("the cause to show", || server_status(&gateway, "mute")["cause"].is_string());
}

#[test]
fn a_broken_server_is_not_respawned_for_each_client_and_recovers() {
    const CLIENTS: usize = 60;
    let sandbox = Sandbox::new();
    let fixed = sandbox.gate("fixed");
    let broken = sandbox.mock("git", &["--noise", "1000000", "--exit", "3", "--works-if", &fixed.path]);
    let gateway = serve(&sandbox, NEVER, json!({ "git": broken }));
    for _ in 0..CLIENTS {
        let response = gateway.legacy().call("git__echo", json!({}));
        assert!(error_message(&response).contains("status 3"), "{response}");
    }
    let attempts = sandbox.journal("git").events("start").len();
    assert!(attempts < CLIENTS / 4, "{attempts} attempts");
    assert!(gateway.log.text().len() < attempts * 300_000);
    fixed.open();
    wait_serving(&gateway.legacy(), "git");
}

#[test]
fn an_exit_delivers_whole_replies_fails_the_rest_and_restarts() {
    for flags in [&[][..], &["--helper", "keep-stdout"]] {
        let sandbox = Sandbox::new();
        let gateway = serve(&sandbox, BRIEF, json!({ "git": sandbox.mock("git", flags) }));
        let client = gateway.legacy();
        let pending = [(); 3].map(|()| hang(&sandbox, &client, "git"));
        let steps = json!([
            { "reply": "whole" },
            { "stderr": "its last words\n" },
            { "stdout": r#"{"jsonrpc":"2.0","id":"# },
            { "exit": 7 },
        ]);
        assert_eq!(client.call_text("git__script", json!({ "steps": steps })), "whole");
        for response in pending.map(Exchange::response) {
            assert_eq!(response["error"]["data"]["server"], "git");
            assert!(error_message(&response).contains("status 7"), "{response}");
            assert!(!response.to_string().contains("last words"));
        }
        gateway.log.wait_for("its last words");
        wait_serving(&client, "git");
        assert_eq!(server_status(&gateway, "git")["restarts"], 1);
    }
}

#[test]
fn a_call_that_a_server_had_received_is_never_sent_again() {
    let sandbox = Sandbox::new();
    let gateway = serve(&sandbox, NEVER, json!({ "git": sandbox.mock("git", &[]) }));
    let client = gateway.legacy();
    let response = client.call("git__script", json!({ "steps": [{ "note": "side-effect" }, { "exit": 1 }] }));
    assert!(error_message(&response).contains("unknown"), "{response}");
    wait_serving(&client, "git");
    assert_eq!(sandbox.journal("git").story(), ["start", "side-effect", "exit", "start"]);
}

#[test]
fn sessions_and_subscriptions_survive_a_restart() {
    let sandbox = Sandbox::new();
    let gateway = serve(&sandbox, NEVER, json!({ "git": sandbox.mock("git", &[]) }));
    let (client, note) = (gateway.legacy(), json!({ "uri": "mock://git/note" }));
    let mut stream = client.stream();
    assert!(client.request("resources/subscribe", note.clone())["result"].is_object());
    process::signal(sandbox.journal("git").pid(1), Signal::KILL);
    sandbox.journal("git").wait_received("resources/subscribe", 2);
    assert_eq!(client.call_text("git__touch", note), "true");
    while stream.message()["method"] != "notifications/resources/updated" {}
}

#[test]
fn a_server_that_closes_one_of_its_streams_is_replaced() {
    for stream in ["stdin", "stdout"] {
        let sandbox = Sandbox::new();
        let gateway = serve(&sandbox, BRIEF, json!({ "git": sandbox.mock("git", &["--ignore-eof"]) }));
        let client = gateway.legacy();
        client.call("git__close", json!({ "stream": stream }));
        process::wait_gone(sandbox.journal("git").pid(1));
        wait_serving(&client, "git");
    }
}

#[test]
fn a_call_times_out_and_is_cancelled_at_the_server_which_lives_on() {
    let sandbox = Sandbox::new();
    let gateway = serve(&sandbox, NEVER, json!({ "git": with(sandbox.mock("git", &[]), "callTimeoutSeconds", 1) }));
    let client = gateway.legacy();
    assert!(reason(&hang(&sandbox, &client, "git").response()).contains("time"));
    sandbox.journal("git").wait_received("notifications/cancelled", 1);
    wait_serving(&client, "git");
    assert_eq!(sandbox.journal("git").story(), ["start"]);
}

#[test]
fn an_error_for_a_ping_proves_life() {
    let sandbox = Sandbox::new();
    let gateway = serve(&sandbox, BRIEF, json!({ "git": sandbox.mock("git", &["--ping", "error"]) }));
    let client = gateway.modern();
    drop(hang(&sandbox, &client, "git"));
    sandbox.journal("git").wait_received("ping", 1);
    wait_serving(&client, "git");
    assert_eq!(sandbox.journal("git").story(), ["start"]);
}

#[test]
fn pings_from_either_side_get_an_empty_result() {
    let sandbox = Sandbox::new();
    let gateway = serve(&sandbox, NEVER, json!({ "git": sandbox.mock("git", &["--ask-at-start", "ping"]) }));
    assert_eq!(sandbox.journal("git").wait_received("", 1)["result"], json!({}));
    assert_eq!(gateway.legacy().request("ping", json!({}))["result"], json!({}));
}

#[test]
fn a_server_that_goes_deaf_after_a_cancellation_is_restarted() {
    let sandbox = Sandbox::new();
    let gateway = serve(&sandbox, BRIEF, json!({ "git": sandbox.mock("git", &["--on-cancel", "deaf"]) }));
    drop(hang(&sandbox, &gateway.modern(), "git"));
    process::wait_gone(sandbox.journal("git").pid(1));
    wait_serving(&gateway.legacy(), "git");
}
