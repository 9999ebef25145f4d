//! An MCP client on a child's stdin and stdout.

use super::Running;
use super::message::*;
use serde_json::{Value, json};
use std::collections::VecDeque;
use std::io::Write;
use std::process::Command;

/// Derefs to its process, for `pid`, `log`, `signal`, `close_stdin` and `wait`.
pub struct StdioClient {
    pub process: Running,
    /// With these, requests carry modern `_meta`.
    modern_capabilities: Option<Value>,
    last_id: u64,
    /// Messages that came while another was awaited.
    passed_over: VecDeque<Value>,
}

impl StdioClient {
    /// Starts the command and sends nothing.
    pub fn spawn(command: &mut Command) -> StdioClient {
        let process = Running::spawn(command);
        StdioClient { process, modern_capabilities: None, last_id: 1000, passed_over: VecDeque::new() }
    }

    /// Starts the command and does the legacy handshake.
    #[track_caller]
    pub fn legacy(command: &mut Command) -> StdioClient {
        let mut client = StdioClient::spawn(command);
        client.initialize(LEGACY, json!({}));
        client
    }

    pub fn modern(command: &mut Command, capabilities: Value) -> StdioClient {
        StdioClient { modern_capabilities: Some(capabilities), ..StdioClient::spawn(command) }
    }

    /// Does the whole handshake, and gives the response.
    #[track_caller]
    pub fn initialize(&mut self, revision: &str, capabilities: Value) -> Value {
        self.send(initialize(revision, &capabilities));
        let response = self.response(0);
        assert!(response["result"].is_object(), "{response}");
        self.send(notification("notifications/initialized", json!({})));
        response
    }

    #[track_caller]
    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.process.stdin.as_mut().expect("an open stdin").write_all(bytes.as_ref()).expect("a write to stdin");
    }

    /// Writes one line.
    #[track_caller]
    pub fn send(&mut self, message: impl std::fmt::Display) {
        self.write(format!("{message}\n"));
    }

    /// Sends a request, and gives its id.
    #[track_caller]
    pub fn begin(&mut self, method: &str, mut params: Value) -> u64 {
        if let Some(capabilities) = &self.modern_capabilities {
            params = with_modern_meta(params, capabilities);
        }
        self.last_id += 1;
        self.send(request(self.last_id, method, params));
        self.last_id
    }

    #[track_caller]
    pub fn begin_call(&mut self, name: &str, arguments: Value) -> u64 {
        self.begin("tools/call", tool(name, arguments))
    }

    /// The first message that passes the test. Those before it are kept for later.
    #[track_caller]
    pub fn find(&mut self, wanted: impl Fn(&Value) -> bool) -> Value {
        if let Some(index) = self.passed_over.iter().position(&wanted) {
            return self.passed_over.remove(index).unwrap();
        }
        loop {
            let message = parse(&self.process.stdout.next_line().expect("a message before the end of stdout"));
            if wanted(&message) {
                return message;
            }
            self.passed_over.push_back(message);
        }
    }

    #[track_caller]
    pub fn message(&mut self) -> Value {
        self.find(|_| true)
    }

    /// The next request or notification with this method.
    #[track_caller]
    pub fn expect(&mut self, method: &str) -> Value {
        self.find(|message| message["method"] == method)
    }

    #[track_caller]
    pub fn response(&mut self, id: impl Into<Value>) -> Value {
        let id = id.into();
        self.find(|message| message.get("id") == Some(&id) && message.get("method").is_none())
    }

    #[track_caller]
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.begin(method, params);
        self.response(id)
    }

    #[track_caller]
    pub fn call(&mut self, name: &str, arguments: Value) -> Value {
        self.request("tools/call", tool(name, arguments))
    }

    /// The text of a call that must succeed.
    #[track_caller]
    pub fn call_text(&mut self, name: &str, arguments: Value) -> String {
        text(&self.call(name, arguments)).into()
    }

    #[track_caller]
    pub fn tool_names(&mut self) -> Vec<String> {
        tool_names(&self.request("tools/list", json!({})))
    }

    /// Every message not yet taken, up to the end of stdout.
    #[track_caller]
    pub fn rest(&mut self) -> Vec<Value> {
        while let Some(line) = self.process.stdout.next_line() {
            self.passed_over.push_back(parse(&line));
        }
        self.passed_over.drain(..).collect()
    }
}

impl std::ops::Deref for StdioClient {
    type Target = Running;

    fn deref(&self) -> &Running {
        &self.process
    }
}

impl std::ops::DerefMut for StdioClient {
    fn deref_mut(&mut self) -> &mut Running {
        &mut self.process
    }
}
