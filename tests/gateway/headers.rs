//! What a modern request must carry, and the status of each refusal.

use crate::fixture::*;

fn list_with_meta(gateway: &Gateway, version: &str, meta: Value) -> Reply {
    let post = Request::post("/mcp", request(9, "tools/list", json!({ "_meta": meta })));
    gateway.fetch(&post.header("MCP-Protocol-Version", version).header("Mcp-Method", "tools/list"))
}

#[test]
fn missing_metadata_is_invalid_params() {
    let gateway = Gateway::of_mock(&[]);
    let (version, capabilities) = (reserved("protocolVersion"), reserved("clientCapabilities"));
    for meta in [
        json!({}),
        json!({ &version: MODERN }),
        json!({ &capabilities: {} }),
        json!({ &version: MODERN, &capabilities: 1 }),
    ] {
        let reply = list_with_meta(&gateway, MODERN, meta);
        assert_refused(&reply, 400, -32602);
        assert_eq!(reply.json()["id"], 9);
    }
    assert_eq!(list_with_meta(&gateway, MODERN, json!({ version: MODERN, capabilities: {} })).status, 200);
}

#[test]
fn an_unknown_version_is_told_the_supported_ones() {
    let gateway = Gateway::of_mock(&[]);
    let meta = json!({ reserved("protocolVersion"): "2031-01-01", reserved("clientCapabilities"): {} });
    assert_refused(&list_with_meta(&gateway, MODERN, meta.clone()), 400, -32020);
    let reply = list_with_meta(&gateway, "2031-01-01", meta);
    assert_refused(&reply, 400, -32022);
    let data = &reply.json()["error"]["data"];
    assert_eq!(data["requested"], "2031-01-01");
    assert!(data["supported"].as_array().unwrap().contains(&json!(MODERN)));
    assert_eq!(
        data["supported"],
        gateway.modern().request("server/discover", json!({}))["result"]["supportedVersions"]
    );
}

#[test]
fn a_header_that_is_absent_or_unlike_the_body_is_a_mismatch() {
    let gateway = Gateway::of_mock(&[]);
    let client = gateway.modern();
    for (method, params) in [
        ("tools/call", tool("echo", json!({}))),
        ("prompts/get", json!({ "name": "greet" })),
        ("resources/read", json!({ "uri": "mock://mock/note" })),
    ] {
        let good = || client.prepare("id", method, params.clone());
        let absent = ["MCP-Protocol-Version", "Mcp-Method", "Mcp-Name"].map(|name| good().without(name));
        let unlike = [
            good().header("MCP-Protocol-Version", LEGACY),
            good().header("Mcp-Method", &method.to_uppercase()),
            good().header("Mcp-Name", "other"),
            good().header("Mcp-Name", "=?base64?!!!?="),
        ];
        for request in absent.into_iter().chain(unlike) {
            let reply = client.fetch(&request);
            assert_refused(&reply, 400, -32020);
            assert_eq!(reply.json()["id"], "id");
        }
        assert!(client.fetch(&good()).json()["result"].is_object());
        assert_eq!(gateway.journal().received(method).len(), 1);
    }
}

#[test]
fn an_encoded_name_is_decoded_before_it_is_compared() {
    let gateway = Gateway::of_mock(&[]);
    let call = gateway.modern().prepare(1, "tools/call", tool("echo", say("hi")));
    assert_eq!(text(&gateway.fetch(&call.clone().header("mcp-name", "=?base64?ZWNobw==?=")).json()), "hi");
    assert_refused(&gateway.fetch(&call.header("Mcp-Name", "=?BASE64?ZWNobw==?=")), 400, -32020);
}

#[test]
fn mirrored_parameters_are_checked_against_the_tools_schema() {
    let properties = json!({
        "region": { "type": "string", "x-mcp-header": "Region" },
        "limit": { "type": "integer", "x-mcp-header": "Limit" },
        "options": { "type": "object", "properties": { "dry": { "type": "boolean", "x-mcp-header": "Dry" } } },
    });
    let tools = json!([{ "name": "query", "inputSchema": { "type": "object", "properties": properties } }]).to_string();
    let gateway = merged(&[("db", &["--era", "modern", "--tools", &tools])]);
    let cases = [
        (json!({ "region": "west" }), Some(("Region", "west")), true),
        (json!({ "region": "west" }), Some(("REGION", "=?base64?d2VzdA==?=")), true),
        (json!({ "region": " é " }), Some(("Region", "=?base64?IMOpIA==?=")), true),
        (json!({ "region": null }), None, true),
        (json!({}), Some(("Unknown", "ignored")), true),
        (json!({ "limit": 42 }), Some(("Limit", "42")), true),
        (json!({ "limit": 42.0 }), Some(("Limit", "42")), true),
        (json!({ "options": { "dry": true } }), Some(("Dry", "true")), true),
        (json!({ "region": "west" }), None, false),
        (json!({ "region": "west" }), Some(("Region", "West")), false),
        (json!({ "region": "é" }), Some(("Region", "é")), false),
        (json!({}), Some(("Region", "west")), false),
        (json!({ "limit": 42 }), Some(("Limit", "43")), false),
        (json!({ "options": { "dry": true } }), Some(("Dry", "false")), false),
    ];
    for (client, name) in [(gateway.modern(), "db__query"), (gateway.modern().at("/servers/db/mcp"), "query")] {
        for (arguments, header, passes) in &cases {
            println!("{name} with {arguments} and {header:?}");
            let request = client.prepare(1, "tools/call", tool(name, arguments.clone()));
            let request = header
                .iter()
                .fold(request, |request, (name, value)| request.header(&format!("Mcp-Param-{name}"), value));
            let reply = client.fetch(&request);
            if *passes { assert_eq!(text(&reply.json()), "db:query") } else { assert_refused(&reply, 400, -32020) }
        }
    }
}

#[test]
fn unknown_and_removed_methods_get_404() {
    for era in ["legacy", "modern"] {
        let gateway = Gateway::of_mock(&["--era", era]);
        for method in
            ["no/such", "initialize", "ping", "logging/setLevel", "resources/subscribe", "resources/unsubscribe"]
        {
            gateway.wait_ready();
            assert_refused(&gateway.fetch(&gateway.modern().prepare(1, method, json!({}))), 404, -32601);
        }
        let legacy = gateway.legacy();
        assert_refused(&legacy.fetch(&legacy.prepare(1, "no/such", json!({}))), 200, -32601);
    }
}

#[test]
fn a_childs_error_decides_the_status() {
    let gateway = Gateway::of_mock(&["--era", "modern"]);
    gateway.wait_ready();
    for (code, status) in [(-32601, 404), (-32021, 400), (-32603, 200), (7, 200)] {
        let line = format!("{{\"jsonrpc\":\"2.0\",\"id\":$ID,\"error\":{{\"code\":{code},\"message\":\"no\"}}}}\n");
        let call = gateway.modern().prepare(1, "tools/call", tool("script", steps(json!([{ "stdout": line }]))));
        assert_refused(&gateway.fetch(&call), status, code);
    }
}

#[test]
fn a_modern_client_has_no_session_and_no_get_stream() {
    let gateway = Gateway::of_mock(&[]);
    let client = gateway.modern();
    let reply =
        client.fetch(&client.prepare(1, "tools/call", tool("echo", say("hi"))).header("Mcp-Session-Id", "stale"));
    assert_eq!((text(&reply.json()), reply.header("Mcp-Session-Id")), ("hi", None));
    assert_eq!(client.fetch(&client.sign(Request::get("/mcp").header("Accept", "text/event-stream"))).status, 405);
    assert_eq!(client.delete().status, 405);
    assert_eq!(gateway.table("sessions"), 0);
}

#[test]
fn another_spelling_of_a_merged_name_does_not_skip_the_check() {
    let properties = json!({ "region": { "type": "string", "x-mcp-header": "Region" } });
    let tools = json!([{ "name": "sql.query", "inputSchema": { "type": "object", "properties": properties } }]);
    let gateway = merged(&[("db", &["--tools", &tools.to_string()])]);
    let call = gateway.modern().prepare(1, "tools/call", tool("db__sql.query", json!({ "region": "west" })));
    assert!(gateway.fetch(&call.header("Mcp-Param-Region", "east")).json()["error"].is_object());
}
