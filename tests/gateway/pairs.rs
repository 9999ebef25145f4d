//! Each era of client with each era of server: what each side is shown.

use crate::fixture::*;

#[test]
fn every_kind_of_request_is_served() {
    for_each_pair(|gateway, revision| {
        let client = gateway.client(revision).connect();
        let template = "mock://mock/items/{id}";
        let completion = |reference| json!({ "ref": reference, "argument": { "name": "who", "value": "" } });
        for (method, params, pointer, expected, is_cacheable) in [
            ("tools/list", json!({}), "/tools/0/name", "echo", true),
            ("prompts/list", json!({}), "/prompts/0/name", "greet", true),
            ("resources/list", json!({}), "/resources/0/uri", "mock://mock/note", true),
            ("resources/templates/list", json!({}), "/resourceTemplates/0/uriTemplate", template, true),
            ("resources/read", json!({ "uri": "mock://mock/items/7" }), "/contents/0/uri", "mock://mock/items/7", true),
            ("tools/call", tool("echo", say("hi")), "/content/0/text", "hi", false),
            ("prompts/get", json!({ "name": "greet" }), "/messages/0/content/text", "mock greets you", false),
            (
                "completion/complete",
                completion(json!({ "type": "ref/prompt", "name": "greet" })),
                "/completion/values/1",
                "greet",
                false,
            ),
            (
                "completion/complete",
                completion(json!({ "type": "ref/resource", "uri": template })),
                "/completion/values/1",
                template,
                false,
            ),
        ] {
            let response = client.request(method, params);
            let result = &response["result"];
            assert_eq!(result.pointer(pointer), Some(&json!(expected)), "{method} got {response}");
            assert_eq!(result["resultType"].as_str(), client.is_modern().then_some("complete"), "{method}");
            if client.is_modern() && is_cacheable {
                assert!(result["ttlMs"].is_u64() && result["cacheScope"].is_string(), "{method} got {response}");
            }
        }
    });
}

#[test]
fn the_server_is_introduced_in_the_clients_era() {
    for era in ["legacy", "modern"] {
        let gateway = Gateway::of_mock(&["--era", era, "--instructions", "Be brief."]);
        let (handshake, discovery) =
            (gateway.legacy().handshake, gateway.modern().request("server/discover", json!({})));
        let discovery = &discovery["result"];
        let info = json!({ "name": "mock", "version": "1.2.3" });
        assert_eq!((&handshake["serverInfo"], &discovery["_meta"][reserved("serverInfo")]), (&info, &info));
        assert!(discovery["resultType"] == "complete" && discovery["ttlMs"].is_u64(), "{discovery}");
        for result in [&handshake, discovery] {
            assert_eq!(result["instructions"], "Be brief.");
            assert_eq!(result["capabilities"]["resources"]["subscribe"], true);
            assert!(
                ["tools", "prompts", "completions", "logging"]
                    .iter()
                    .all(|name| result["capabilities"][name].is_object())
            );
        }
    }
}

#[test]
fn a_legacy_server_sees_no_modern_metadata() {
    let gateway = Gateway::of_mock(&[]);
    let params = json!({ "name": "inspect", "_meta": { reserved("logLevel"): "info" } });
    let response = gateway.modern().request("tools/call", params);
    assert!(!text(&response).contains("io.modelcontextprotocol/"), "{response}");
}

#[test]
fn a_modern_server_sees_each_callers_own_capabilities() {
    let gateway = Gateway::of_mock(&["--era", "modern"]);
    for revision in [LEGACY, MODERN] {
        for capabilities in [json!({}), json!({ "sampling": {} })] {
            let client = gateway.client(revision).capable(capabilities.clone()).connect();
            let meta = json_text(&client.call("inspect", json!({})))["params"]["_meta"].take();
            assert_eq!(meta[reserved("clientCapabilities")], capabilities);
            assert_eq!(meta[reserved("clientInfo")]["name"], "test");
        }
    }
}

#[test]
fn an_empty_result_and_absent_params_cross_the_bridge() {
    let gateway = Gateway::of_mock(&[]);
    let empty = "{\"jsonrpc\":\"2.0\",\"id\":$ID,\"result\":{ }}\n";
    assert_eq!(
        gateway.modern().call("script", steps(json!([{ "stdout": empty }])))["result"]["resultType"],
        "complete"
    );
    let gateway = Gateway::of_mock(&["--era", "modern"]);
    let client = gateway.legacy();
    assert!(
        !tool_names(&client.fetch(&client.post(r#"{"method":"tools/list","jsonrpc":"2.0","id":1}"#)).json()).is_empty()
    );
}

#[test]
fn a_legacy_servers_errors_take_their_modern_form() {
    let gateway = Gateway::of_mock(&[]);
    let missing = json!({ "uri": "mock://mock/items/missing" });
    assert_eq!(gateway.legacy().request("resources/read", missing.clone())["error"]["code"], -32002);
    let error = gateway.modern().request("resources/read", missing.clone())["error"].take();
    assert_eq!((&error["code"], &error["data"]["uri"]), (&json!(-32602), &missing["uri"]));
    for code in [-32042, -32077] {
        let line = format!("{{\"jsonrpc\":\"2.0\",\"id\":$ID,\"error\":{{\"code\":{code},\"message\":\"why\"}}}}\n");
        let error = gateway.modern().call("script", steps(json!([{ "stdout": line }])))["error"].take();
        assert!(!(-32099..=-32020).contains(&error["code"].as_i64().unwrap()), "{error}");
        assert!(error["message"].as_str().unwrap().contains("why"), "{error}");
    }
}

#[test]
fn pings_from_either_side_get_a_strictly_empty_result() {
    for era in ["legacy", "modern"] {
        let gateway = Gateway::of_mock(&["--era", era, "--ask-at-start", "ping"]);
        assert_eq!(gateway.legacy().request("ping", json!({}))["result"], json!({}));
        if era == "legacy" {
            assert_eq!(gateway.journal().wait_received("", 1), json!({ "jsonrpc": "2.0", "id": 0, "result": {} }));
        }
    }
}
