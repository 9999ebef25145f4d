//! `mcploop stdio`: one client on stdin and stdout.

use crate::fixture::*;
use std::process::Stdio;

fn handshake() -> String {
    format!("{}\n{}\n", initialize(LEGACY, &json!({})), notification("notifications/initialized", json!({})))
}

#[test]
fn a_piped_handshake_and_list_are_answered_before_a_clean_exit() {
    let sandbox = Sandbox::new();
    let mut client =
        StdioClient::spawn(&mut stdio_command(&sandbox, &["--banner", "not protocol", "--say", "nor this"]));
    client.write(format!("{}{}\n", handshake(), request(1, "tools/list", json!({}))));
    client.close_stdin();
    let [opened, listed] = &client.rest()[..] else { panic!("{}", client.stdout.text()) };
    assert_eq!(opened["result"]["serverInfo"]["name"], "mock");
    assert!(tool_names(listed).contains(&"echo".into()));
    assert_eq!(client.wait().code(), Some(0));
}

#[test]
fn eof_on_stdin_leaves_no_request_unanswered() {
    for (from_file, ending) in [(false, "\n"), (false, ""), (true, "\n"), (true, "")] {
        let sandbox = Sandbox::new();
        let gate = sandbox.gate("all");
        let call = |id: u64| request(id, "tools/call", tool("echo", held(&id.to_string(), &gate))).to_string();
        let input = handshake() + &(1..=50).map(call).collect::<Vec<_>>().join("\n") + ending;
        let mut command = stdio_command(&sandbox, &[]);
        let mut process = if from_file {
            command.stdin(std::fs::File::open(sandbox.write("input", input)).unwrap());
            Running::adopt(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
        } else {
            let mut client = StdioClient::spawn(&mut command);
            client.write(input);
            client.process
        };
        process.close_stdin();
        sandbox.journal("mock").wait_for("held", 50);
        gate.open();
        let (code, output, _) = process.finish();
        let mut answers: Vec<_> = output.lines().skip(1).map(parse).collect();
        answers.sort_by_key(|answer| answer["id"].as_u64());
        assert_eq!(answers.iter().map(text).collect::<Vec<_>>(), (1..=50).map(|id| id.to_string()).collect::<Vec<_>>());
        assert_eq!(code, Some(0));
    }
}

#[test]
fn malformed_lines_get_errors_and_the_client_carries_on() {
    let sandbox = Sandbox::new();
    let mut client = StdioClient::legacy(&mut stdio_command(&sandbox, &[]));
    client.write("\n\r\n");
    for (line, code) in [("{\"jsonrpc\":", -32700), ("hello", -32700), ("7", -32600), ("{}", -32600), ("[]", -32600)] {
        client.send(line);
        assert_eq!(client.message()["error"]["code"], code, "{line}");
    }
    assert_eq!(client.call_text("echo", say("still here")), "still here");
}

#[test]
fn an_oversized_line_is_refused_under_its_id_and_reading_resumes() {
    let sandbox = Sandbox::new();
    let config =
        json!({ "mcpServers": { "mock": sandbox.mock("mock", &[]) }, "mcploop": { "maxMessageBytes": 50_000 } });
    let mut client = StdioClient::legacy(&mut sandbox.mcploop(&["stdio", "--config", &sandbox.config(&config)]));
    assert_eq!(reason(&client.call("mock__echo", say(&"x".repeat(MIB)))), "too-large");
    assert_eq!(client.call_text("mock__echo", say("small")), "small");
}

#[test]
fn either_era_is_served_and_can_cancel() {
    for (era, modern) in [("legacy", false), ("legacy", true), ("modern", false), ("modern", true)] {
        let sandbox = Sandbox::new();
        let (command, journal) = (&mut stdio_command(&sandbox, &["--era", era]), sandbox.journal("mock"));
        let mut client = if modern { StdioClient::modern(command, json!({})) } else { StdioClient::legacy(command) };
        let id = client.begin_call("hang", json!({}));
        let relayed = journal.wait_received("tools/call", 1);
        client.send(notification(CANCELLED, json!({ "requestId": id })));
        journal.wait_received(CANCELLED, 1);
        assert!(journal.received(CANCELLED).iter().any(|cancel| cancel["params"]["requestId"] == relayed["id"]));
        let response = client.call("echo", say("hi"));
        assert_eq!((text(&response), response["result"]["resultType"] == "complete"), ("hi", modern));
        client.close_stdin();
        assert_eq!(client.rest(), [] as [Value; 0], "a cancelled call gets no response");
        assert_eq!(client.wait().code(), Some(0));
    }
}

#[test]
fn the_server_is_the_clients_own_with_its_capabilities_and_roots() {
    let sandbox = Sandbox::new();
    let mut client = StdioClient::spawn(&mut stdio_command(&sandbox, &["--ask-at-start", "roots/list"]));
    client.initialize(LEGACY, json!({ "roots": { "listChanged": true } }));
    let (question, roots) = (client.expect("roots/list"), json!({ "roots": [{ "uri": "file:///mine" }] }));
    client.send(response(&question, roots.clone()));
    let journal = sandbox.journal("mock");
    assert_eq!(journal.wait_received("", 1)["result"], roots);
    assert_eq!(
        journal.received("initialize")[0]["params"]["capabilities"],
        json!({ "roots": { "listChanged": true } })
    );
    client.send(notification("notifications/roots/list_changed", json!({})));
    journal.wait_received("notifications/roots/list_changed", 1);
}

#[test]
fn a_question_that_nobody_can_answer_after_eof_does_not_hold_up_the_exit() {
    let sandbox = Sandbox::new();
    let mut client = StdioClient::spawn(&mut stdio_command(&sandbox, &[]));
    client.initialize(LEGACY, every_capability());
    let id = client.begin_call("ask", json!({ "method": ELICIT }));
    client.expect(ELICIT);
    client.close_stdin();
    assert!(json_text(&client.response(id))["error"].is_object());
    assert_eq!(client.wait().code(), Some(0));
}

#[test]
fn a_batch_is_answered_with_one_array() {
    let sandbox = Sandbox::new();
    let mut client = StdioClient::spawn(&mut stdio_command(&sandbox, &[]));
    client.initialize("2025-03-26", json!({}));
    client.send(json!([request(1, "tools/call", tool("echo", say("one"))), request(2, "ping", json!({}))]));
    let mut answers = client.message().as_array().expect("an array").clone();
    answers.sort_by_key(|answer| answer["id"].as_u64());
    assert_eq!((answers.len(), text(&answers[0]), &answers[1]["result"]), (2, "one", &json!({})));
}

#[test]
fn a_fast_servers_question_waits_until_the_handshake_is_answered() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("start");
    let fast = sandbox.mock("fast", &["--ask-at-start", "roots/list"]);
    let slow = sandbox.mock("slow", &["--start-gate", &gate.path]);
    let config = sandbox.config(&json!({ "mcpServers": { "fast": fast, "slow": slow } }));
    let mut client = StdioClient::spawn(&mut sandbox.mcploop(&["stdio", "--config", &config]));
    client.send(initialize(LEGACY, &json!({ "roots": {} })));
    client.log.wait_for("\"fast\" is connected");
    gate.open();
    assert_eq!(client.message()["result"]["protocolVersion"], LEGACY);
    client.send(notification("notifications/initialized", json!({})));
    client.expect("roots/list");
}
