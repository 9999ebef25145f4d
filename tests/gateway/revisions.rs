//! Each revision's own ways: batches, and the HTTP+SSE transport.

use crate::fixture::*;

const REVISIONS: [&str; 5] = ["2024-11-05", "2025-03-26", "2025-06-18", LEGACY, MODERN];

#[test]
fn every_revision_of_client_reaches_every_revision_of_server() {
    for server in REVISIONS {
        let gateway = Gateway::of_mock(&if server == MODERN { ["--era", "modern"] } else { ["--revision", server] });
        for revision in REVISIONS {
            let client = gateway.client(revision).connect();
            assert_eq!(client.revision, revision);
            assert_eq!(client.call_text("echo", say(server)), server);
        }
    }
}

#[test]
fn the_era_is_decided_for_each_request_on_a_connection() {
    let gateway = Gateway::of_mock(&[]);
    let (legacy, modern, mut connection) = (gateway.legacy(), gateway.modern(), gateway.connect());
    for client in [&modern, &legacy, &modern, &legacy] {
        let response =
            connection.fetch(&client.prepare(1, "tools/call", with_token(tool("echo", say("hi")), 1))).json();
        assert_eq!((text(&response), response["result"].get("resultType").is_some()), ("hi", client.is_modern()));
    }
}

/// The answers to a batch, which may come as an array or as events, in the order of their ids.
fn answers(exchange: Exchange) -> Vec<Value> {
    let flatten = |message: Value| message.as_array().cloned().unwrap_or(vec![message]);
    let mut answers: Vec<_> = exchange.rest().into_iter().flat_map(flatten).collect();
    answers.sort_by_key(|answer| answer["id"].as_u64());
    answers
}

#[test]
fn a_batch_runs_side_by_side_and_each_member_is_answered() {
    let gateway = merged(&[("a", &[]), ("b", &["--era", "modern"])]);
    let client = gateway.client("2025-03-26").connect();
    let gather = |id, message| request(id, "tools/call", tool("a__gather", json!({ "count": 2, "message": message })));
    let batch = json!([
        gather(1, "one"),
        notification("notifications/roots/list_changed", json!({})),
        gather(2, "two"),
        request(3, "tools/call", tool("b__echo", say("three"))),
        request(4, "no/such", json!({})),
        "not a message",
    ]);
    for accept in ["application/json", "application/json, text/event-stream"] {
        let [invalid, one, two, three, unknown] =
            &answers(client.send(&client.post(&batch).header("Accept", accept)))[..]
        else {
            panic!("not five answers")
        };
        assert_eq!([text(one), text(two), text(three)], ["one", "two", "three"]);
        assert_eq!([&invalid["error"]["code"], &unknown["error"]["code"]], [-32600, -32601]);
    }
}

#[test]
fn a_batch_of_notifications_is_accepted_and_an_empty_one_is_not() {
    let gateway = Gateway::of_mock(&[]);
    let client = gateway.client("2025-03-26").connect();
    client.tell(json!([
        notification(CANCELLED, json!({ "requestId": 1 })),
        notification("notifications/other", json!({}))
    ]));
    assert_refused(&client.fetch(&client.post("[]")), 400, -32600);
}

#[test]
fn a_cancelled_member_does_not_hold_up_its_batch() {
    let gateway = Gateway::of_mock(&[]);
    let client = gateway.client("2025-03-26").connect();
    let batch =
        json!([request(1, "tools/call", tool("echo", say("one"))), request(2, "tools/call", tool("hang", json!({})))]);
    let exchange = client.send(&client.post(batch));
    gateway.journal().wait_received("tools/call", 2);
    client.notify(CANCELLED, json!({ "requestId": 2 }));
    let answers = answers(exchange);
    assert_eq!(text(&answers[0]), "one");
    assert_no_result(&answers[1..]);
}

#[test]
fn revisions_without_batches_refuse_them() {
    let gateway = Gateway::of_mock(&[]);
    for revision in ["2025-06-18", LEGACY, MODERN] {
        let client = gateway.client(revision).connect();
        assert_refused(&client.fetch(&client.post(json!([request(1, "tools/list", json!({}))]))), 400, -32600);
    }
}

#[test]
fn a_childs_batch_is_taken_apart() {
    let gateway = Gateway::of_mock(&["--revision", "2025-03-26"]);
    let line = format!("[{},{}]\n", notification("notifications/other", json!({})), reply_line("\"inside\""));
    assert_eq!(gateway.legacy().call_text("script", steps(json!([{ "stdout": line }]))), "inside");
}

/// A client of the 2024-11-05 transport: it posts to the address that its stream names.
pub struct OldClient {
    stream: Connection,
    poster: Client,
}

impl OldClient {
    pub fn connect(gateway: &Gateway, path: &str) -> OldClient {
        let mut stream = gateway.connect();
        stream.send(&Request::get(path).header("Accept", "text/event-stream"));
        assert!(stream.head().is_stream());
        let event = std::iter::from_fn(|| stream.event()).find(|event| event.data.is_some()).unwrap();
        assert_eq!(event.name.as_deref(), Some("endpoint"));
        let mut client = OldClient { stream, poster: gateway.client("2024-11-05").at(&event.data.unwrap()) };
        client.send(initialize("2024-11-05", &json!({ "sampling": {} })));
        assert_eq!(client.message()["result"]["protocolVersion"], "2024-11-05");
        client.send(notification("notifications/initialized", json!({})));
        client
    }

    pub fn send(&self, message: Value) {
        assert_eq!(self.poster.fetch(&Request::post(&self.poster.path, message)).status, 202);
    }

    fn message(&mut self) -> Value {
        parse(&self.stream.data().unwrap())
    }
}

#[test]
fn the_sse_transport_carries_calls_progress_and_questions() {
    for (era, path, prefix) in [("legacy", "/sse", "mock__"), ("modern", "/servers/mock/sse", "")] {
        let gateway = merged(&[("mock", &["--era", era])]);
        let (mut a, mut b) = (OldClient::connect(&gateway, path), OldClient::connect(&gateway, path));
        a.send(request(1, "tools/call", with_token(tool(&format!("{prefix}progress"), say("a")), "token")));
        assert_eq!(a.message()["params"]["progressToken"], "token");
        assert_eq!(text(&a.message()), "a");

        b.send(request(1, "tools/call", tool(&format!("{prefix}ask"), json!({ "method": SAMPLE }))));
        let question = b.message();
        assert_eq!(question["method"], SAMPLE);
        b.send(response(&question, json!({ "model": "b" })));
        assert_eq!(json_text(&b.message())["result"]["model"], "b");
    }
}

#[test]
fn an_sse_session_ends_with_its_stream() {
    let gateway = Gateway::of_mock(&[]);
    let client = OldClient::connect(&gateway, "/sse");
    client.send(request(1, "tools/call", tool("hang", json!({}))));
    gateway.journal().wait_received("tools/call", 1);
    client.stream.reset();
    gateway.wait_table("sessions", 0);
    gateway.journal().wait_received(CANCELLED, 1);
    assert_eq!(gateway.fetch(&Request::post(&client.poster.path, request(2, "ping", json!({})))).status, 404);
}
