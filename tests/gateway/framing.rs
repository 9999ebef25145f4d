//! RFC 9112, and JSON that two readers could take differently.

use crate::fixture::*;

fn echo(client: &Client, message: &str) -> Request {
    client.prepare(1, "tools/call", tool("echo", say(message)))
}

/// The answer must be the only one: whatever follows a framing error is not a request.
#[track_caller]
fn assert_refused_and_closed(gateway: &Gateway, bytes: &[u8], statuses: &[u16]) {
    let mut connection = gateway.connect();
    connection.write([bytes, &Request::get("/healthz").to_bytes()].concat());
    let reply = connection.reply();
    assert!(statuses.contains(&reply.status), "{:?} got {reply:?}", String::from_utf8_lossy(bytes));
    assert!(!reply.body.is_empty(), "the refusal names no cause");
    connection.expect_eof();
}

#[test]
fn pipelined_requests_are_answered_in_order() {
    let gateway = Gateway::of_mock(&[]);
    let (client, gate, mut connection) = (gateway.legacy(), gateway.sandbox.gate("first"), gateway.connect());
    let first = client.prepare(1, "tools/call", with_token(tool("progress", held("0", &gate)), 1));
    let rest = (1..100).flat_map(|number| echo(&client, &number.to_string()).to_bytes());
    connection.write(first.to_bytes().into_iter().chain(rest).collect::<Vec<_>>());
    gateway.journal().wait_for("held", 1);
    gate.open();
    for number in 0..100 {
        assert_eq!(text(&connection.reply().json()), number.to_string());
    }
}

#[test]
fn a_request_may_arrive_a_byte_at_a_time() {
    let gateway = Gateway::of_mock(&[]);
    let mut connection = gateway.connect();
    for message in ["one", "two"] {
        echo(&gateway.modern(), message).to_bytes().chunks(1).for_each(|byte| connection.write(byte));
        assert_eq!(text(&connection.reply().json()), message);
    }
}

#[test]
fn a_half_closed_client_gets_its_reply_and_then_eof() {
    let gateway = Gateway::of_mock(&[]);
    for (count, client) in [(1, gateway.legacy()), (2, gateway.modern())] {
        let gate = gateway.sandbox.gate(&client.revision);
        let mut connection = client.begin_call("echo", held("late", &gate)).connection;
        connection.half_close();
        gateway.journal().wait_for("held", count);
        gate.open();
        assert_eq!(text(&connection.reply().json()), "late");
        connection.expect_eof();
    }
}

#[test]
fn connection_close_is_honoured() {
    let gateway = Gateway::of_mock(&[]);
    let mut connection = gateway.connect();
    let last = echo(&gateway.modern(), "last").header("Connection", "TE, Close");
    connection.write([last.to_bytes(), echo(&gateway.modern(), "ignored").to_bytes()].concat());
    assert_eq!(text(&connection.reply().json()), "last");
    connection.expect_eof();
    assert_eq!(gateway.journal().received("tools/call").len(), 1);
}

#[test]
fn an_http_1_0_client_gets_no_chunks() {
    let gateway = Gateway::of_mock(&[]);
    let request = gateway.modern().prepare(1, "tools/call", with_token(tool("progress", say("old")), 1));
    let mut connection = gateway.connect();
    connection.write(String::from_utf8(request.to_bytes()).unwrap().replacen("HTTP/1.1", "HTTP/1.0", 1));
    let reply = connection.reply();
    assert_eq!((reply.header("Transfer-Encoding"), text(&reply.json())), (None, "old"));
    connection.expect_eof();
}

#[test]
fn what_the_rfc_asks_a_server_to_tolerate_is_served() {
    let gateway = Gateway::of_mock(&[]);
    let mut connection = gateway.connect();
    for request in [
        "\r\nGET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n",
        "GET http://localhost/healthz HTTP/1.1\r\nHost: localhost\r\n\r\n",
        "GET /healthz?probe=1 HTTP/1.1\r\nhOsT:\t localhost \t\r\nEmpty:\r\n\r\n",
        "GET /healthz HTTP/1.1\r\nHost: localhost\r\nContent-Length: 003\r\n\r\nabc",
        "GET /healthz HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n",
    ] {
        connection.write(request);
        assert_eq!(connection.reply().status, 200, "{request:?}");
    }
}

#[test]
fn an_absolute_target_overrides_the_host_header() {
    let gateway = Gateway::of_mock(&[]);
    assert_eq!(gateway.fetch(&Request::get("http://other.example/status")).status, 403);
}

#[test]
fn the_answer_to_head_has_no_body() {
    let gateway = Gateway::of_mock(&[]);
    for (path, status) in [("/healthz", 200), ("/status", 200), ("/nothing", 404)] {
        let mut connection = gateway.connect();
        connection.send(&Request::new("HEAD", path).header("Connection", "close"));
        assert_eq!(connection.head().status, status);
        connection.expect_eof();
    }
}

#[test]
fn a_wrong_method_gets_405_with_the_allowed_ones() {
    let gateway = Gateway::of_mock(&[]);
    for (method, path, allowed) in [("PUT", "/mcp", "POST"), ("POST", "/status", "GET"), ("DELETE", "/", "GET")] {
        let reply = gateway.fetch(&Request::new(method, path).body("{}"));
        assert!(reply.status == 405 && reply.header("Allow").is_some_and(|list| list.contains(allowed)), "{reply:?}");
    }
}

#[test]
fn ambiguous_lengths_are_refused() {
    let gateway = Gateway::of_mock(&[]);
    for headers in [
        "Content-Length: 5\r\nTransfer-Encoding: chunked",
        "Transfer-Encoding: chunked\r\nContent-Length: 0",
        "Content-Length: 5\r\nContent-Length: 0",
        "Content-Length: 5, 0",
        "Content-Length: +5",
        "Content-Length: -1",
        "Content-Length: 0x5",
        "Content-Length:",
        "Content-Length : 5",
        "Transfer-Encoding: chunked, identity",
        "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked",
        "Transfer-Encoding: gzip, chunked",
        "Transfer-Encoding: xchunked",
        "Transfer-Encoding:\r\n chunked",
        "X: a\rContent-Length: 5",
    ] {
        let request = format!("GET /healthz HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n\r\n0\r\n\r\n");
        assert_refused_and_closed(&gateway, request.as_bytes(), &[400, 501]);
    }
    let old = b"GET /healthz HTTP/1.0\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n";
    assert_refused_and_closed(&gateway, old, &[400]);
}

#[test]
fn malformed_chunks_are_refused() {
    let gateway = Gateway::of_mock(&[]);
    let head = Request::post("/mcp", "").without("Content-Length").header("Transfer-Encoding", "chunked").head_bytes();
    let bodies = ["2\n{}\r\n", "2\r\n{}\n", "2\r\n{}xx", "+2\r\n{}\r\n", "0x2\r\n{}\r\n", "\r\n", "2;a\nb\r\n{}\r\n"];
    for body in bodies.into_iter().chain(["10000000000000002\r\n{}\r\n"]) {
        assert_refused_and_closed(&gateway, &[&head, body.as_bytes(), b"0\r\n\r\n"].concat(), &[400, 413]);
    }
}

#[test]
fn malformed_heads_are_refused_and_others_carry_on() {
    let gateway = Gateway::of_mock(&[]);
    let mut bystander = gateway.connect();
    let heads: [&[u8]; 8] = [
        b"GET /healthz HTTP/1.1\r\n\r\n",
        b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nHost: localhost\r\n\r\n",
        b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nNo colon\r\n\r\n",
        b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nX: \0\r\n\r\n",
        b"GET /healthz HTTP/1.1\r\n Host: localhost\r\n\r\n",
        b"GET /a b HTTP/1.1\r\nHost: localhost\r\n\r\n",
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03",
    ];
    for head in heads {
        assert_refused_and_closed(&gateway, head, &[400, 505]);
    }
    assert_eq!(text(&bystander.fetch(&echo(&gateway.modern(), "fine")).json()), "fine");
}

#[test]
fn a_repeated_routing_header_is_refused() {
    let gateway = Gateway::of_mock(&[]);
    let (legacy, modern) = (gateway.legacy(), gateway.modern());
    for request in [
        echo(&modern, "").also("Mcp-Name", "exit"),
        echo(&modern, "").also("Mcp-Method", "tools/list"),
        echo(&modern, "").also("MCP-Protocol-Version", LEGACY),
        echo(&legacy, "").also("Mcp-Session-Id", &gateway.legacy().session.unwrap()),
    ] {
        assert_eq!(gateway.fetch(&request).status, 400, "{request:?}");
    }
}

#[test]
fn malformed_json_is_refused_and_the_connection_lives_on() {
    let gateway = Gateway::of_mock(&[]);
    let (client, mut connection) = (gateway.legacy(), gateway.connect());
    let call = |arguments| raw_call("1", "echo", arguments);
    let unparsable =
        [String::new(), "{".into(), call("{}") + "x", call("{}").repeat(2), call("{\"a\":01}"), call("[1,]")];
    for body in unparsable.into_iter().chain([call("\"\\x\""), call("\"a\nb\""), call("NaN")]) {
        assert_refused(&connection.fetch(&client.post(body)), 400, -32700);
    }
    let not_utf8 = call("\"#\"").bytes().map(|byte| if byte == b'#' { 0xFF } else { byte }).collect::<Vec<_>>();
    assert_refused(&connection.fetch(&client.post("").body(not_utf8)), 400, -32700);
    for body in ["7", "{}", r#"{"jsonrpc":"1.0","id":1,"method":"ping"}"#, r#"{"jsonrpc":"2.0","id":1,"method":5}"#] {
        assert_refused(&connection.fetch(&client.post(body)), 400, -32600);
    }
    assert_eq!(text(&connection.fetch(&echo(&client, "fine")).json()), "fine");
    assert_eq!(gateway.journal().received("tools/call").len(), 1);
}

#[test]
fn duplicate_routing_keys_are_refused_however_they_are_spelt() {
    let gateway = Gateway::of_mock(&[]);
    let client = gateway.legacy();
    for members in [
        r#""id":1,"id":2,"method":"tools/call","params":{"name":"echo"}"#,
        r#""id":1,"\u0069d":2,"method":"tools/call","params":{"name":"echo"}"#,
        r#""id":1,"method":"ping","method":"tools/call","params":{"name":"echo"}"#,
        r#""id":1,"method":"tools/call","params":{"name":"echo"},"params":{"name":"exit"}"#,
        r#""id":1,"method":"tools/call","params":{"name":"echo","name":"exit"}"#,
        r#""id":1,"method":"tools/call","params":{"name":"echo","n\u0061me":"exit"}"#,
        r#""id":1,"method":"tools/call","params":{"name":"echo","_meta":{"progressToken":1,"progressToken":2}}"#,
        r#""id":1,"method":"resources/read","params":{"uri":"mock://mock/note","uri":"mock://other"}"#,
    ] {
        let reply = client.fetch(&client.post(format!(r#"{{"jsonrpc":"2.0",{members}}}"#)));
        assert!(reply.status == 400 && reply.json()["error"].is_object(), "{members} got {reply:?}");
    }
    let payload = r#"{"id":1,"id":2,"name":3,"name":4}"#;
    assert!(client.fetch(&client.post(raw_call("1", "mirror", payload))).body.contains(payload));
    assert_eq!(gateway.journal().received("tools/call").len(), 1);
}

#[test]
fn escapes_in_routing_keys_and_values_are_decoded() {
    let gateway = with_options(json!({}));
    let client = gateway.legacy();
    let body = r#"{"params":{"n\u0061me":"mock\u005f_echo","arguments":{"message":"hi"}},"method":"tools\/call","jsonrpc":"2.0","\u0069d":4}"#;
    let response = client.fetch(&client.post(body)).json();
    assert_eq!((&response["id"], text(&response)), (&json!(4), "hi"));
}
