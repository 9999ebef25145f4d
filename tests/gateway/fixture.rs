//! Set-ups and assertions that several topics share.

pub use crate::support::*;
use std::process::Command;

pub const MIB: usize = 1024 * 1024;
pub const ELICIT: &str = "elicitation/create";
pub const SAMPLE: &str = "sampling/createMessage";
pub const CANCELLED: &str = "notifications/cancelled";

/// One server named `mock`, with `settings` in its entry and `options` under `mcploop`.
pub fn configured(flags: &[&str], settings: Value, options: Value) -> Gateway {
    let sandbox = Sandbox::new();
    let mut server = sandbox.mock("mock", flags);
    server.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
    let gateway = Gateway::serve(&sandbox, json!({ "mcpServers": { "mock": server }, "mcploop": options }));
    gateway.wait_ready();
    gateway
}

pub fn with_options(options: Value) -> Gateway {
    configured(&[], json!({}), options)
}

/// Several servers, each a name and its flags, in this order.
pub fn merged(servers: &[(&str, &[&str])]) -> Gateway {
    merged_in(&Sandbox::new(), servers, json!({}))
}

pub fn merged_in(sandbox: &Sandbox, servers: &[(&str, &[&str])], options: Value) -> Gateway {
    // A `Value` would sort the names.
    let entries: Vec<_> =
        servers.iter().map(|(name, flags)| format!("{}:{}", json!(name), sandbox.mock(name, flags))).collect();
    let config =
        sandbox.write("servers.json", format!(r#"{{"mcpServers":{{{}}},"mcploop":{options}}}"#, entries.join(",")));
    Gateway::start(sandbox, Gateway::command(sandbox).args(["--config", &config]))
}

/// `mcploop stdio -- mock-server FLAGS`.
pub fn stdio_command(sandbox: &Sandbox, flags: &[&str]) -> Command {
    let mut command = sandbox.mcploop(&["stdio", "--"]);
    command.args(sandbox.mock_command("mock", flags));
    command
}

/// Runs the test with a server of each era and the revision of a client of each.
pub fn for_each_pair(test: impl Fn(&Gateway, &str)) {
    for era in ["legacy", "modern"] {
        for revision in [LEGACY, MODERN] {
            println!("a {revision} client and a {era} server");
            test(&Gateway::of_mock(&["--era", era]), revision);
        }
    }
}

impl Gateway {
    pub fn journal(&self) -> Journal {
        self.sandbox.journal("mock")
    }

    /// A client of the endpoint that serves `mock` alone.
    #[track_caller]
    pub fn direct(&self, revision: &str) -> Client {
        self.client(revision).at("/servers/mock/mcp").connect()
    }

    /// A client of `/mcp` that can answer every kind of question.
    #[track_caller]
    pub fn capable(&self, revision: &str) -> Client {
        self.client(revision).capable(every_capability()).connect()
    }

    /// The same for the endpoint that serves `mock` alone.
    #[track_caller]
    pub fn capable_direct(&self, revision: &str) -> Client {
        self.client(revision).at("/servers/mock/mcp").capable(every_capability()).connect()
    }

    /// The size of one of the gateway's tables.
    #[track_caller]
    pub fn table(&self, name: &str) -> u64 {
        let status = self.status();
        status["tables"][name].as_u64().unwrap_or_else(|| panic!("no table {name} in {status}"))
    }

    #[track_caller]
    pub fn wait_table(&self, name: &str, size: u64) {
        wait_until(&format!("{size} in the table of {name}"), || self.table(name) == size);
    }

    #[track_caller]
    pub fn server_status(&self, name: &str) -> Value {
        let status = self.status();
        let found = status["servers"].as_array().and_then(|all| all.iter().find(|server| server["name"] == name));
        found.unwrap_or_else(|| panic!("no server {name} in {status}")).clone()
    }
}

pub fn every_capability() -> Value {
    json!({ "elicitation": { "form": {}, "url": {} }, "sampling": {}, "roots": {} })
}

pub fn say(message: &str) -> Value {
    json!({ "message": message })
}

pub fn held(message: &str, gate: &Gate) -> Value {
    json!({ "message": message, "gate": gate })
}

pub fn steps(steps: Value) -> Value {
    json!({ "steps": steps })
}

pub fn with_token(mut params: Value, token: impl Into<Value>) -> Value {
    params["_meta"]["progressToken"] = token.into();
    params
}

/// A reply as a script writes it, around the JSON string `text`.
pub fn reply_line(text: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":$ID,"result":{{"content":[{{"type":"text","text":{text}}}]}}}}"#)
}

/// A call of a tool whose id and arguments are spelt exactly so.
pub fn raw_call(id: &str, name: &str, arguments: &str) -> String {
    format!(
        r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{{"name":"{name}","arguments":{arguments}}}}}"#
    )
}

pub fn accepted(name: &str) -> Value {
    json!({ "action": "accept", "content": { "name": name } })
}

/// For the tools that answer with JSON text.
#[track_caller]
pub fn json_text(response: &Value) -> Value {
    parse(text(response))
}

/// The pid of the process that serves this client.
#[track_caller]
pub fn pid_behind(client: &Client) -> u32 {
    json_text(&client.call("info", json!({})))["pid"].as_u64().unwrap() as u32
}

/// Asserts that this is mcploop's own error about a server, and that it names that server.
#[track_caller]
pub fn assert_failed(response: &Value, server: &str, expected: &str) {
    assert_eq!(reason(response), expected, "{response}");
    let error = &response["error"];
    assert_eq!((&error["code"], &error["data"]["server"]), (&json!(-32603), &json!(server)), "{response}");
    assert!(error["message"].as_str().unwrap().contains(server), "{response}");
}

#[track_caller]
pub fn assert_refused(reply: &Reply, status: u16, code: i64) {
    // On a machine so slow that a heartbeat came first, the status was already sent.
    let status = if reply.is_stream() && reply.body.starts_with(':') { 200 } else { status };
    assert_eq!((reply.status, reply.json()["error"]["code"].as_i64()), (status, Some(code)), "{reply:?}");
}

#[track_caller]
pub fn assert_no_result(messages: &[Value]) {
    assert!(messages.iter().all(|message| message.get("result").is_none()), "{messages:?}");
}
