//! Valid JSON of the wrong shape, in every place of every kind of message: whatever is sent on stays valid JSON.

use crate::fixture::*;

/// `value` with one of its parts, at any depth, left out or replaced by each kind of JSON.
fn distortions(value: &Value) -> Vec<Value> {
    let mut all = vec![Value::Null, json!(-1.5), json!("\"\n\u{2028}"), json!([{}]), json!({})];
    match value {
        Value::Object(members) => {
            for (key, member) in members {
                let mut changed = members.clone();
                changed.remove(key);
                all.push(changed.clone().into());
                for distorted in distortions(member) {
                    changed.insert(key.clone(), distorted);
                    all.push(changed.clone().into());
                }
            }
        }
        Value::Array(items) => all.extend(items.iter().flat_map(distortions).map(|item| json!([item]))),
        _ => {}
    }
    all
}

#[test]
fn every_distorted_request_gets_one_response() {
    let requests = [
        ("tools/call", json!({ "name": "progress", "arguments": {}, "task": {}, "_meta": { "progressToken": 1 } })),
        ("tools/call", json!({ "name": "echo", "requestState": "s", "inputResponses": { "q": {} } })),
        ("tools/list", json!({ "cursor": "" })),
        ("prompts/get", json!({ "name": "greet", "_meta": { reserved("logLevel"): "info" } })),
        ("resources/read", json!({ "uri": "mock://mock/note" })),
        ("resources/subscribe", json!({ "uri": "mock://mock/note" })),
        ("resources/unsubscribe", json!({ "uri": "mock://mock/note" })),
        ("completion/complete", json!({ "ref": { "type": "ref/prompt", "name": "greet" } })),
        ("completion/complete", json!({ "ref": { "type": "ref/resource", "uri": "mock://mock/note" } })),
        ("logging/setLevel", json!({ "level": "info" })),
        ("tasks/get", json!({ "taskId": "task-1" })),
        ("tasks/list", json!({ "cursor": "0" })),
        ("initialize", initialize(LEGACY, &json!({ "roots": {}, "extensions": { "x": {} } }))["params"].take()),
    ];
    for_each_pair(|gateway, revision| {
        let (client, mut connection) = (gateway.capable(revision), gateway.connect());
        for (method, params) in &requests {
            let proper = client.prepare(7, method, params.clone());
            let params = if client.is_modern() { with_modern_meta(params.clone(), &json!({})) } else { params.clone() };
            for params in distortions(&params) {
                let reply = connection.fetch(&proper.clone().body(request(7, method, params.clone()).to_string()));
                assert_eq!(reply.json()["id"], 7, "{method} with {params} got {reply:?}");
            }
        }
        assert_eq!(gateway.journal().story(), ["start"]);
        assert_eq!(gateway.table("calls"), 0);
    });
}

#[test]
fn every_distorted_reply_ends_its_call_with_a_response() {
    let question = json!({ "method": ELICIT, "params": { "mode": "url" } });
    let outcomes = [
        (
            "result",
            json!({ "resultType": "complete", "structuredContent": {}, "_meta": { reserved("serverInfo"): {} } }),
        ),
        ("result", json!({ "resultType": "input_required", "inputRequests": { "q": question }, "requestState": "s" })),
        ("result", json!({ "task": { "taskId": "t" }, "taskId": "t", "ttlMs": 1 })),
        ("error", json!({ "code": -32002, "message": "no", "data": { "uri": "u" } })),
    ];
    for_each_pair(|gateway, revision| {
        let client = gateway.client(revision).connect();
        for (key, outcome) in &outcomes {
            for outcome in distortions(outcome) {
                let line = format!("{{\"jsonrpc\":\"2.0\",\"id\":$ID,\"{key}\":{outcome}}}\n");
                let mut call = client.begin_call("script", steps(json!([{ "stdout": line }])));
                let mut message = call.message();
                while message.get("method").is_some() {
                    client
                        .tell(json!({ "jsonrpc": "2.0", "id": message["id"], "error": { "code": 1, "message": "" } }));
                    message = call.message();
                }
                assert!(message.get("result").is_some() != message.get("error").is_some(), "{line} gave {message}");
            }
        }
        assert_eq!(gateway.table("calls"), 0);
    });
}

#[test]
fn no_distorted_notification_or_question_harms_the_call_around_it() {
    let related = json!({ reserved("related-task"): { "taskId": "t" }, reserved("subscriptionId"): 1 });
    let messages = [
        notification("notifications/progress", json!({ "progressToken": "$ID", "progress": 1 })),
        notification("notifications/message", json!({ "level": "error", "data": 1, "_meta": related })),
        notification("notifications/resources/updated", json!({ "uri": "mock://mock/note", "_meta": related })),
        notification("notifications/elicitation/complete", json!({ "elicitationId": "e" })),
        notification("notifications/tasks/status", json!({ "taskId": "t" })),
        notification(CANCELLED, json!({ "requestId": "q" })),
        request("q", ELICIT, json!({ "mode": "url", "elicitationId": "e", "_meta": { "progressToken": 1 } })),
    ];
    let lines: String = messages.iter().flat_map(distortions).map(|message| format!("{message}\n")).collect();
    let script = steps(json!([{ "stdout": lines.replace("\"$ID\"", "$ID") }, { "reply": "unharmed" }]));
    for_each_pair(|gateway, revision| {
        let client = gateway.client(revision).connect();
        let call = client.begin("tools/call", with_token(tool("script", script.clone()), 1));
        assert_eq!(text(&call.response()), "unharmed");
        assert_eq!(client.call_text("echo", say("behind the answers")), "behind the answers");
        assert_eq!(gateway.journal().story(), ["start"]);
    });
}

/// What the official TypeScript client demands of a legacy tool's schemas, on pain of refusing the whole list.
fn is_fit(schema: &Value) -> bool {
    let are_objects = |all: &Value| all.as_object().is_some_and(|all| all.values().all(Value::is_object));
    let are_names = |all: &Value| all.as_array().is_some_and(|all| all.iter().all(Value::is_string));
    schema["type"] == "object"
        && schema.get("properties").is_none_or(are_objects)
        && schema.get("required").is_none_or(are_names)
}

#[test]
fn no_distorted_tool_spoils_the_merged_list() {
    let properties = json!({ "a": { "type": ["string"], "x-mcp-header": "A" } });
    let schema = json!({ "type": "object", "properties": properties, "required": ["a"] });
    let definition = json!({ "name": "t", "description": "", "inputSchema": schema, "outputSchema": schema });
    let mut tools = distortions(&definition);
    for (number, tool) in tools.iter_mut().enumerate().filter(|(_, tool)| tool["name"] == "t") {
        tool["name"] = format!("t{number}").into();
    }
    tools.push(definition);
    let tools = Value::from(tools).to_string();
    for era in ["legacy", "modern"] {
        let gateway = merged(&[("mock", &["--era", era, "--tools", &tools])]);
        assert!(gateway.modern().tool_names().contains(&"mock__t".into()));
        let response = gateway.legacy().request("tools/list", json!({}));
        assert!(tool_names(&response).contains(&"mock__t".into()));
        for tool in response["result"]["tools"].as_array().unwrap() {
            assert!(is_fit(&tool["inputSchema"]) && tool.get("outputSchema").is_none_or(is_fit), "{tool}");
            assert!(tool.get("description").is_none_or(Value::is_string), "{tool}");
        }
    }
}
