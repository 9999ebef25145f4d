//! Making and reading JSON-RPC messages.

use serde_json::{Value, json};

pub const LEGACY: &str = "2025-11-25";
pub const MODERN: &str = "2026-07-28";

/// A key of `_meta` that the specification reserves.
pub fn reserved(key: &str) -> String {
    format!("io.modelcontextprotocol/{key}")
}

pub fn request(id: impl Into<Value>, method: &str, params: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": id.into(), "method": method, "params": params })
}

pub fn notification(method: &str, params: Value) -> Value {
    json!({ "jsonrpc": "2.0", "method": method, "params": params })
}

pub fn response(question: &Value, result: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": question["id"], "result": result })
}

pub fn initialize(revision: &str, capabilities: &Value) -> Value {
    let info = json!({ "name": "test", "version": "1" });
    request(0, "initialize", json!({ "protocolVersion": revision, "capabilities": capabilities, "clientInfo": info }))
}

/// The params of `tools/call`.
pub fn tool(name: &str, arguments: Value) -> Value {
    json!({ "name": name, "arguments": arguments })
}

/// Adds what every modern request carries to `params`.
pub fn with_modern_meta(mut params: Value, capabilities: &Value) -> Value {
    params["_meta"][reserved("protocolVersion")] = MODERN.into();
    params["_meta"][reserved("clientCapabilities")] = capabilities.clone();
    params["_meta"][reserved("clientInfo")] = json!({ "name": "test", "version": "1" });
    params
}

#[track_caller]
pub fn parse(text: &str) -> Value {
    match serde_json::from_str(text) {
        Ok(value) => value,
        Err(error) => panic!("{error} in {:?}", text.chars().take(500).collect::<String>()),
    }
}

/// The text of a tool's result.
#[track_caller]
pub fn text(response: &Value) -> &str {
    match response["result"]["content"][0]["text"].as_str() {
        Some(text) => text,
        None => panic!("no text in {response}"),
    }
}

/// The `data.reason` of an error that mcploop made.
#[track_caller]
pub fn reason(response: &Value) -> &str {
    match response["error"]["data"]["reason"].as_str() {
        Some(reason) => reason,
        None => panic!("no reason in {:.500}", response.to_string()),
    }
}

/// The names in the answer to `tools/list`.
#[track_caller]
pub fn tool_names(response: &Value) -> Vec<String> {
    let Some(tools) = response["result"]["tools"].as_array() else { panic!("no tools in {response}") };
    tools.iter().map(|tool| tool["name"].as_str().unwrap().to_owned()).collect()
}
