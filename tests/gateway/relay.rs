//! No reply is lost, crossed or altered.

use crate::fixture::*;

#[test]
fn a_banner_blank_lines_and_a_bom_do_not_end_the_session() {
    let gateway = Gateway::of_mock(&["--banner", "Starting up...", "--banner", "", "--banner", r#"{"level":"info"}"#]);
    let noise = "a stray print\n\r\n{\"level\":\"info\",\"msg\":\"x\"}\n[1,2]\n";
    let output = format!("{noise}\u{feff}{}\r\n", reply_line(r#""through""#));
    assert_eq!(gateway.legacy().call_text("script", steps(json!([{ "stdout": output }]))), "through");
    gateway.log.wait_for("Starting up...");
    assert_eq!(gateway.journal().events("start").len(), 1);
}

#[test]
fn junk_with_no_newline_does_not_hide_the_reply_behind_it() {
    let gateway = Gateway::of_mock(&[]);
    let client = gateway.legacy();
    for junk in ["Loading...", "50% {done", "\u{1b}[0m", "said \"", "{\"level\":\"info\"}"] {
        assert_eq!(client.call_text("script", steps(json!([{ "stdout": junk }, { "reply": junk }]))), junk);
    }
}

#[test]
fn a_child_that_prints_what_it_receives_is_not_taken_to_be_asking() {
    let gateway = Gateway::of_mock(&[]);
    let printed = format!("received {}\n", raw_call("$ID", "echo", "{}"));
    let messages =
        gateway.legacy().begin_call("script", steps(json!([{ "stdout": printed }, { "reply": "only" }]))).rest();
    assert_eq!(messages.iter().map(text).collect::<Vec<_>>(), ["only"]);
}

#[test]
fn a_childs_own_small_ids_in_what_it_prints_do_not_end_a_call() {
    let gateway = Gateway::of_mock(&[]);
    for line in [r#"{"level":"info","id":N,"result":"saved"}"#, r#"received {"jsonrpc":"2.0","id":N,"result":{}}"#] {
        let printed: String = (0..200).map(|id| line.replace('N', &id.to_string()) + "\n").collect();
        assert_eq!(
            gateway.legacy().call_text("script", steps(json!([{ "stdout": printed }, { "reply": "own" }]))),
            "own"
        );
    }
}

#[test]
fn ten_megabytes_of_stderr_do_not_block_the_child() {
    let gateway = Gateway::of_mock(&[]);
    let flood = json!({ "stderr": format!("$BAD{}", "e".repeat(9_999)), "times": 1_000 });
    assert_eq!(gateway.legacy().call_text("script", steps(json!([flood, { "reply": "done" }]))), "done");
}

#[test]
fn an_unread_stderr_does_not_block_the_gateway() {
    let sandbox = Sandbox::new();
    let (_unread, stderr) = std::io::pipe().unwrap();
    let mut command = Gateway::command(&sandbox);
    command.env("RUST_LOG", "trace").arg("--").args(sandbox.mock_command("mock", &[]));
    let child = command.stdout(std::process::Stdio::piped()).stderr(stderr).spawn().unwrap();
    let mut gateway = Gateway::adopt(&sandbox, Running::adopt(child));
    let client = gateway.legacy();
    let flood = json!({ "stderr": format!("{}\n", "e".repeat(999)), "times": 2_000 });
    for _ in 0..5 {
        assert_eq!(client.call_text("script", steps(json!([flood, { "reply": "done" }]))), "done");
    }
    assert_eq!(gateway.stop().code(), Some(0));
}

#[test]
fn large_results_in_small_writes_arrive_whole_while_others_are_served() {
    let gateway = Gateway::of_mock(&[]);
    let (reader, other) = (gateway.legacy(), gateway.legacy());
    for (bytes, piece) in [(65 * 1024, 7), (5_000_000, 512), (50_000_000, 4096)] {
        let mut call = reader.begin_call("large", json!({ "bytes": bytes, "piece": piece }));
        std::thread::scope(|scope| {
            let reading = scope.spawn(move || call.next_raw().unwrap());
            wait_until("the large result", || {
                assert_eq!(other.request("ping", json!({}))["result"], json!({}));
                reading.is_finished()
            });
            let reply = reading.join().unwrap();
            assert!(reply.split_once(r#""text":""#).unwrap().1.starts_with(&("x".repeat(bytes) + "\"")));
        });
    }
}

#[test]
fn an_oversized_line_fails_its_own_call_and_reading_resumes() {
    let gateway = with_options(json!({ "maxMessageBytes": 100_000 }));
    let (client, gate) = (gateway.direct(LEGACY), gateway.sandbox.gate("bystander"));
    let bystander = client.begin_call("echo", held("spared", &gate));
    gateway.journal().wait_for("held", 1);
    assert_failed(&client.call("large", json!({ "bytes": 3 * MIB, "piece": 4096 })), "mock", "too-large");
    let id_last = json!([
        { "stdout": r#"{"result":{"content":[{"id":1,"type":"text","text":""# },
        { "stdout": "y".repeat(1_000), "times": 500 },
        { "stdout": "\"}]},\"jsonrpc\":\"2.0\",\"id\":$ID}\n" },
    ]);
    assert_failed(&client.call("script", steps(id_last)), "mock", "too-large");
    gate.open();
    assert_eq!(text(&bystander.response()), "spared");
    assert_eq!(gateway.journal().events("start").len(), 1);
}

#[test]
fn twenty_clients_with_the_same_id_each_get_their_own_reply() {
    for_each_pair(|gateway, revision| {
        let begin = |number: usize| {
            let client = gateway.client(revision).connect();
            let params = tool("gather", json!({ "count": 20, "message": number.to_string() }));
            client.send(&client.prepare(1, "tools/call", params))
        };
        for (number, call) in (0..20).map(begin).collect::<Vec<_>>().into_iter().enumerate() {
            let response = call.response();
            assert_eq!((&response["id"], text(&response)), (&json!(1), number.to_string().as_str()));
        }
    });
}

#[test]
fn one_session_that_sends_id_1_twice_gets_both_replies() {
    let gateway = Gateway::of_mock(&[]);
    let (client, gate) = (gateway.legacy(), gateway.sandbox.gate("slow"));
    let slow = client.send(&client.prepare(1, "tools/call", tool("echo", held("slow", &gate))));
    gateway.journal().wait_for("held", 1);
    let fast = client.send(&client.prepare(1, "tools/call", tool("echo", say("fast"))));
    assert_eq!(text(&fast.response()), "fast");
    gate.open();
    assert_eq!(text(&slow.response()), "slow");
}

#[test]
fn an_ambiguous_cancel_hits_neither_call() {
    let gateway = Gateway::of_mock(&[]);
    let (client, gate) = (gateway.legacy(), gateway.sandbox.gate("both"));
    let calls =
        ["a", "b"].map(|name| (name, client.send(&client.prepare(1, "tools/call", tool("echo", held(name, &gate))))));
    gateway.journal().wait_for("held", 2);
    client.notify(CANCELLED, json!({ "requestId": 1 }));
    gate.open();
    for (name, call) in calls {
        assert_eq!(text(&call.response()), name);
    }
}

const ODD_IDS: [&str; 7] = ["0", r#""""#, r#""1""#, "1", "-1", "9007199254740993", "9007199254740992"];

#[test]
fn odd_ids_come_back_byte_for_byte() {
    let gateway = Gateway::of_mock(&[]);
    let client = gateway.legacy();
    for id in ODD_IDS.into_iter().chain([r#""\u0041\"}""#, "123456789012345678901234567890"]) {
        let reply = client.send(&client.post(raw_call(id, "echo", "{}"))).next_raw().unwrap();
        let members: std::collections::BTreeMap<&str, &serde_json::value::RawValue> =
            serde_json::from_str(&reply).unwrap();
        assert_eq!(members["id"].get(), id);
        assert!(members.contains_key("result"), "{reply}");
    }
}

#[test]
fn odd_ids_are_distinct_and_each_can_be_cancelled() {
    let gateway = Gateway::of_mock(&[]);
    let (client, journal) = (gateway.legacy(), gateway.journal());
    let calls = ODD_IDS.map(|id| client.send(&client.post(raw_call(id, "hang", &say(id).to_string()))));
    journal.wait_received("tools/call", ODD_IDS.len());
    let relayed = journal.received("tools/call");
    for (index, (id, call)) in ODD_IDS.into_iter().zip(calls).enumerate() {
        client.notify(CANCELLED, json!({ "requestId": parse(id) }));
        let target = relayed.iter().find(|call| call["params"]["arguments"]["message"] == id).unwrap();
        assert_eq!(journal.wait_received(CANCELLED, index + 1)["params"]["requestId"], target["id"], "id {id}");
        assert_no_result(&call.rest());
    }
}

#[test]
fn an_id_that_is_no_string_or_number_is_an_invalid_request() {
    let gateway = Gateway::of_mock(&[]);
    let client = gateway.legacy();
    for id in ["null", "true", "[1]", "{}"] {
        assert_refused(&client.fetch(&client.post(raw_call(id, "echo", "{}"))), 400, -32600);
    }
    assert_eq!(client.call_text("echo", say("only")), "only");
    assert_eq!(gateway.journal().received("tools/call").len(), 1);
}

#[test]
fn numbers_are_not_rounded_in_either_direction() {
    const NUMBERS: &str = r#"{"z":9007199254740993,"a":123456789012345678901234567890,"n":[1.0,1e400,-0,1E+2, 0.10]}"#;
    for_each_pair(|gateway, revision| {
        let client = gateway.client(revision).connect();
        let request = client.prepare(1, "tools/call", tool("mirror", json!("NUMBERS")));
        let body = String::from_utf8_lossy(request.body_bytes()).replace("\"NUMBERS\"", NUMBERS);
        let reply = client.fetch(&request.body(body));
        assert!(reply.body.contains(&format!("\"structuredContent\":{NUMBERS}")), "{reply:?}");
    });
}

#[test]
fn the_child_sees_one_handshake_however_many_clients_come() {
    let gateway = Gateway::of_mock(&[]);
    let revisions = ["2024-11-05", "2025-03-26", "2025-06-18", LEGACY];
    std::thread::scope(|scope| {
        for (number, revision) in revisions.into_iter().cycle().take(10).enumerate() {
            let client = gateway.client(revision).capable(if number % 3 == 0 { every_capability() } else { json!({}) });
            scope.spawn(move || {
                let client = client.connect();
                assert_eq!(client.revision, revision);
                let client = if number == 0 { client.connect() } else { client };
                assert_eq!(client.call_text("echo", say(revision)), revision);
            });
        }
    });
    assert_eq!(gateway.journal().received("initialize").len(), 1);
    assert_eq!(gateway.journal().received("notifications/initialized").len(), 1);
}

#[test]
fn progress_reaches_its_owner_only_in_order_and_under_its_own_token() {
    for_each_pair(|gateway, revision| {
        let gate = gateway.sandbox.gate("all");
        let calls = [("a", json!(1)), ("b", json!(1)), ("c", Value::Null), ("d", json!("1"))].map(|(name, token)| {
            let params = tool("progress", json!({ "count": 3, "message": name, "gate": gate }));
            let params = if token.is_null() { params } else { with_token(params, token.clone()) };
            (name, token, gateway.client(revision).connect().begin("tools/call", params))
        });
        gateway.journal().wait_for("held", 4);
        gate.open();
        for (name, token, call) in calls {
            let mut messages = call.rest();
            assert_eq!(text(&messages.pop().unwrap()), name);
            let report = |step| json!({ "progressToken": token, "progress": step, "message": name });
            let expected =
                (1..=3).filter(|_| !token.is_null()).map(|step| notification("notifications/progress", report(step)));
            assert_eq!(messages, expected.collect::<Vec<_>>());
        }
    });
}

#[test]
fn progress_after_the_reply_is_dropped() {
    let sandbox = Sandbox::new();
    let mut client = StdioClient::legacy(&mut stdio_command(&sandbox, &[]));
    client.request("tools/call", with_token(tool("progress", json!({ "count": 1 })), 1));
    assert_eq!(client.expect("notifications/progress")["params"]["progress"], 1);
    client.call("echo", say("after the late report"));
    client.close_stdin();
    assert_eq!(client.rest(), [] as [Value; 0]);
}

#[test]
fn a_cancel_reaches_the_child_at_once_under_the_rewritten_id() {
    let gateway = Gateway::of_mock(&["--on-cancel", "reply"]);
    let (a, b, journal, gate) = (gateway.legacy(), gateway.legacy(), gateway.journal(), gateway.sandbox.gate("b"));
    let kept = b.send(&b.prepare(7, "tools/call", tool("echo", held("b", &gate))));
    journal.wait_for("held", 1);
    let cancelled = a.send(&a.prepare(7, "tools/call", tool("hang", json!({}))));
    let relayed = journal.wait_received("tools/call", 2);
    a.notify(CANCELLED, json!({ "requestId": 7 }));
    assert_eq!(journal.wait_received(CANCELLED, 1)["params"]["requestId"], relayed["id"]);
    assert_no_result(&cancelled.rest());
    gate.open();
    assert_eq!(text(&kept.response()), "b");
    assert_eq!(journal.received(CANCELLED).len(), 1);
}

#[test]
fn a_childs_cancel_of_its_own_request_does_not_end_the_call_with_that_id() {
    let gateway = Gateway::of_mock(&[]);
    let cancel = "{\"jsonrpc\":\"2.0\",\"method\":\"notifications/cancelled\",\"params\":{\"requestId\":$ID}}\n";
    let messages =
        gateway.legacy().begin_call("script", steps(json!([{ "stdout": cancel }, { "reply": "kept" }]))).rest();
    assert_eq!(messages.iter().map(text).collect::<Vec<_>>(), ["kept"]);
}

#[test]
fn a_modern_clients_disconnect_cancels_its_call() {
    for (era, resets) in [("legacy", true), ("modern", false)] {
        let gateway = Gateway::of_mock(&["--era", era]);
        let call = gateway.modern().begin_call("hang", json!({}));
        let relayed = gateway.journal().wait_received("tools/call", 1);
        if resets {
            call.connection.reset()
        } else {
            drop(call)
        }
        assert_eq!(gateway.journal().wait_received(CANCELLED, 1)["params"]["requestId"], relayed["id"]);
        gateway.wait_table("calls", 0);
    }
}

#[test]
fn a_reply_for_a_client_that_has_gone_reaches_nobody() {
    let gateway = Gateway::of_mock(&[]);
    let (a, b, gate) = (gateway.legacy(), gateway.legacy(), gateway.sandbox.gate("late"));
    let abandoned = a.begin_call("echo", held("for a", &gate));
    gateway.journal().wait_for("held", 1);
    abandoned.connection.reset();
    gateway.wait_table("connections", 1);
    let mut newcomers = [gateway.connect(), gateway.connect()];
    assert_eq!(gateway.table("calls"), 1, "a legacy client's disconnect is no cancel");
    gate.open();
    gateway.wait_table("calls", 0);
    for connection in &mut newcomers {
        assert_eq!(text(&connection.fetch(&b.prepare(1, "tools/call", tool("echo", say("for b")))).json()), "for b");
    }
    assert!(gateway.journal().received(CANCELLED).is_empty());
}

#[test]
fn deleting_one_session_ends_its_calls_and_leaves_the_others() {
    let gateway = Gateway::of_mock(&[]);
    let (a, b, gate) = (gateway.legacy(), gateway.legacy(), gateway.sandbox.gate("both"));
    let (dropped, kept) = (a.begin_call("echo", held("a", &gate)), b.begin_call("echo", held("b", &gate)));
    gateway.journal().wait_for("held", 2);
    assert!(matches!(a.delete().status, 200 | 204));
    assert_no_result(&dropped.rest());
    gate.open();
    assert_eq!(text(&kept.response()), "b");
    assert_eq!(gateway.journal().events("start").len(), 1);
}

#[test]
fn unicode_line_breaks_are_escaped_wherever_lines_frame_messages() {
    const BREAKS: [char; 3] = ['\u{2028}', '\u{2029}', '\u{85}'];
    let message = "a\u{2028}b\u{2029}c\u{85}d \u{2027}\u{202a}\u{84}\u{145}";
    let sandbox = Sandbox::new();
    let mut client = StdioClient::legacy(&mut stdio_command(&sandbox, &[]));
    assert_eq!(client.call_text("echo", say(message)), message);
    assert!(!client.stdout.text().contains(BREAKS));
    assert!(!client.call_text("inspect", say(message)).contains(BREAKS), "on the way to the child");

    let gateway = Gateway::of_mock(&[]);
    let client = gateway.legacy();
    let reply = client.fetch(&client.prepare(1, "tools/call", with_token(tool("progress", say(message)), 1)));
    assert!(reply.is_stream() && !reply.body.contains(BREAKS), "{reply:?}");
    assert_eq!(text(&reply.json()), message);
}

#[test]
fn pretty_printed_json_reaches_the_child_as_one_line() {
    let gateway = Gateway::of_mock(&[]);
    let (client, arguments) = (gateway.legacy(), json!({ "list": [1, { "text": "two\nlines\r" }] }));
    let body = format!("\n{:#}\n", request(1, "tools/call", tool("inspect", arguments.clone()))).replace('\n', "\r\n");
    let response = client.fetch(&client.post(body)).json();
    assert!(!text(&response).contains(['\r', '\n']));
    assert_eq!(json_text(&response)["params"]["arguments"], arguments);
}

#[test]
fn a_carriage_return_inside_a_reply_does_not_split_its_event() {
    let gateway = Gateway::of_mock(&[]);
    let script = steps(json!([{ "progress": "" }, { "stdout": reply_line("\r\"whole\"\r") + "\n" }]));
    assert_eq!(text(&gateway.legacy().begin("tools/call", with_token(tool("script", script), 1)).response()), "whole");
}

#[test]
fn half_a_surrogate_pair_is_relayed_both_ways() {
    let gateway = Gateway::of_mock(&[]);
    let (client, arguments) = (gateway.legacy(), r#"{"cut":"smile \ud83d","\udc00":1}"#);
    let reply = client.fetch(&client.post(raw_call("1", "mirror", arguments)));
    assert!(reply.body.contains(arguments), "{reply:?}");
}

#[test]
fn a_reply_that_is_not_json_fails_its_call_at_once() {
    let gateway = with_options(json!({}));
    let client = gateway.direct(LEGACY);
    for text in ["NaN", "-Infinity", "\"a\ttab\"", "\"open", "'single'"] {
        let response = client.call("script", steps(json!([{ "stdout": reply_line(text) + "\n" }])));
        assert_failed(&response, "mock", "invalid-reply");
    }
    let neither = "{\"jsonrpc\":\"2.0\",\"id\":$ID}\n";
    assert_failed(&client.call("script", steps(json!([{ "stdout": neither }]))), "mock", "invalid-reply");
    assert_eq!(gateway.journal().events("start").len(), 1);
}

#[test]
fn invalid_utf8_and_deep_nesting_are_relayed_or_fail_their_call() {
    let gateway = Gateway::of_mock(&[]);
    let client = gateway.legacy();
    let nested = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    for (text, relayed) in [("\"cut $BAD here\"", " here"), (&nested, &nested)] {
        // `next_raw` insists on UTF-8.
        let reply =
            client.begin_call("script", steps(json!([{ "stdout": reply_line(text) + "\n" }]))).next_raw().unwrap();
        assert!(reply.contains(relayed) || reason(&parse(&reply)) == "invalid-reply");
    }
}

#[test]
fn a_second_reply_and_a_reply_to_nothing_are_dropped() {
    let sandbox = Sandbox::new();
    let mut client = StdioClient::legacy(&mut stdio_command(&sandbox, &[]));
    let stray = ["987654", "\"x\"", "null"].map(|id| reply_line("\"stray\"").replace("$ID", id) + "\n").concat();
    let twice = [reply_line("\"first\""), reply_line("\"second\"")].join("\n") + "\n";
    assert_eq!(client.call_text("script", steps(json!([{ "stdout": stray + &twice }]))), "first");
    assert_eq!(client.call_text("echo", say("next")), "next");
    client.close_stdin();
    assert_eq!(client.rest(), [] as [Value; 0]);
}

#[test]
fn unknown_fields_and_instructions_survive() {
    let definition = json!({
        "name": "rich",
        "inputSchema": { "type": "object", "x-vendor": [1] },
        "outputSchema": { "type": "object" },
        "annotations": { "readOnlyHint": true },
        "_meta": { "com.example/key": 1 },
        "invented": { "deep": null },
    });
    let gateway = merged(&[("mock", &["--tools", &json!([definition]).to_string(), "--instructions", "Be brief."])]);
    let client = gateway.direct(LEGACY);
    assert_eq!(client.handshake["instructions"], "Be brief.");
    assert!(gateway.legacy().handshake["instructions"].as_str().unwrap().contains("Be brief."));
    assert_eq!(client.request("tools/list", json!({}))["result"]["tools"], json!([definition]));
    let mut renamed = definition;
    renamed["name"] = "mock__rich".into();
    assert_eq!(gateway.legacy().request("tools/list", json!({}))["result"]["tools"], json!([renamed]));

    let result =
        json!({ "content": [], "structuredContent": { "id": 5 }, "_meta": { "com.example/key": 2 }, "invented": 3 });
    let error = json!({ "code": 42, "message": "no", "data": { "why": [] }, "invented": 4 });
    for (key, value) in [("result", result), ("error", error)] {
        let line = format!("{{\"jsonrpc\":\"2.0\",\"{key}\":{value},\"id\":$ID}}\n");
        assert_eq!(client.call("script", steps(json!([{ "stdout": line }])))[key], value);
    }
}

#[test]
fn unknown_params_and_meta_reach_the_child() {
    for_each_pair(|gateway, revision| {
        let params = json!({ "name": "inspect", "invented": [null], "_meta": { "traceparent": "00-ab-cd-01" } });
        let seen = json_text(&gateway.client(revision).connect().request("tools/call", params));
        assert_eq!(seen["params"]["invented"], json!([null]));
        assert_eq!(seen["params"]["_meta"]["traceparent"], "00-ab-cd-01");
    });
}
