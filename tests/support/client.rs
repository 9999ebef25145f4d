//! An MCP client of either era over Streamable HTTP. Each exchange has a connection of its own.

use super::http::{Connection, Head, Reply, Request};
use super::message::*;
use serde_json::{Value, json};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};

#[derive(Clone, Debug)]
pub struct Client {
    pub address: SocketAddr,
    pub path: String,
    pub revision: String,
    pub capabilities: Value,
    /// Sent with every request.
    pub headers: Vec<(String, String)>,
    pub session: Option<String>,
    /// The result of `initialize`.
    pub handshake: Value,
}

impl Client {
    /// A client of `/mcp` that has sent nothing yet. `connect` comes last.
    pub fn new(address: SocketAddr, revision: &str) -> Client {
        Client {
            address,
            path: "/mcp".into(),
            revision: revision.into(),
            capabilities: json!({}),
            headers: Vec::new(),
            session: None,
            handshake: Value::Null,
        }
    }

    pub fn at(self, path: &str) -> Client {
        Client { path: path.into(), ..self }
    }

    pub fn capable(self, capabilities: Value) -> Client {
        Client { capabilities, ..self }
    }

    pub fn header(mut self, name: &str, value: &str) -> Client {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Does the handshake, if its era has one.
    #[track_caller]
    pub fn connect(mut self) -> Client {
        if !self.is_modern() {
            let opening = self.post(initialize(&self.revision, &self.capabilities)).without("MCP-Protocol-Version");
            let reply = self.fetch(&opening);
            assert_eq!(reply.status, 200, "{reply:?}");
            self.session = Some(reply.header("Mcp-Session-Id").expect("a session id").into());
            self.handshake = reply.json()["result"].take();
            self.revision = self.handshake["protocolVersion"].as_str().expect("a revision").into();
            self.notify("notifications/initialized", json!({}));
        }
        self
    }

    pub fn is_modern(&self) -> bool {
        self.revision == MODERN
    }

    /// Adds this client's headers.
    pub fn sign(&self, request: Request) -> Request {
        let mut request = request.header("MCP-Protocol-Version", &self.revision);
        if let Some(session) = &self.session {
            request = request.header("Mcp-Session-Id", session);
        }
        self.headers.iter().fold(request, |request, (name, value)| request.header(name, value))
    }

    /// A POST of exactly this body.
    pub fn post(&self, body: impl ToString) -> Request {
        self.sign(Request::post(&self.path, body))
    }

    /// A well-formed request of this client's era, with its `_meta` and `Mcp-*` headers.
    pub fn prepare(&self, id: impl Into<Value>, method: &str, params: Value) -> Request {
        if !self.is_modern() {
            return self.post(request(id, method, params));
        }
        let name = ["name", "uri", "taskId"].iter().find_map(|key| params[key].as_str()).map(String::from);
        let post = self.post(request(id, method, with_modern_meta(params, &self.capabilities)));
        name.iter().fold(post.header("Mcp-Method", method), |post, name| post.header("Mcp-Name", name))
    }

    #[track_caller]
    pub fn fetch(&self, request: &Request) -> Reply {
        Connection::open(self.address).fetch(request)
    }

    /// Sends it without waiting for anything.
    #[track_caller]
    pub fn send(&self, request: &Request) -> Exchange {
        let mut connection = Connection::open(self.address);
        connection.send(request);
        Exchange { connection, head: None }
    }

    #[track_caller]
    pub fn begin(&self, method: &str, params: Value) -> Exchange {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1000);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        self.send(&self.prepare(id, method, params))
    }

    #[track_caller]
    pub fn begin_call(&self, name: &str, arguments: Value) -> Exchange {
        self.begin("tools/call", tool(name, arguments))
    }

    /// The whole response, be it a result or an error.
    #[track_caller]
    pub fn request(&self, method: &str, params: Value) -> Value {
        self.begin(method, params).response()
    }

    #[track_caller]
    pub fn call(&self, name: &str, arguments: Value) -> Value {
        self.begin_call(name, arguments).response()
    }

    /// The text of a call that must succeed.
    #[track_caller]
    pub fn call_text(&self, name: &str, arguments: Value) -> String {
        text(&self.call(name, arguments)).into()
    }

    #[track_caller]
    pub fn tool_names(&self) -> Vec<String> {
        tool_names(&self.request("tools/list", json!({})))
    }

    /// Posts a notification or a response, which must be accepted.
    #[track_caller]
    pub fn tell(&self, message: Value) {
        let reply = self.fetch(&self.post(message));
        assert_eq!((reply.status, reply.body.as_str()), (202, ""));
    }

    #[track_caller]
    pub fn notify(&self, method: &str, params: Value) {
        self.tell(notification(method, params));
    }

    /// Opens a legacy session's GET stream.
    #[track_caller]
    pub fn stream(&self) -> Exchange {
        let mut stream = self.send(&self.sign(Request::get(&self.path).header("Accept", "text/event-stream")));
        assert!(stream.head().status == 200 && stream.head().is_stream(), "{:?}", stream.head);
        stream
    }

    #[track_caller]
    pub fn delete(&self) -> Reply {
        self.fetch(&self.sign(Request::new("DELETE", &self.path)))
    }
}

/// The answer to one HTTP request, message by message, whether it comes as JSON or as a stream.
pub struct Exchange {
    pub connection: Connection,
    head: Option<Head>,
}

impl Exchange {
    #[track_caller]
    pub fn head(&mut self) -> &Head {
        if self.head.is_none() {
            self.head = Some(self.connection.head());
        }
        self.head.as_ref().unwrap()
    }

    /// The next message as it was written, or `None` at the end.
    #[track_caller]
    pub fn next_raw(&mut self) -> Option<String> {
        if self.head().is_stream() {
            return self.connection.data();
        }
        Some(self.connection.body()).filter(|body| !body.is_empty())
    }

    /// The next message, which must come.
    #[track_caller]
    pub fn message(&mut self) -> Value {
        let Some(message) = self.next_raw() else { panic!("no further message after {:?}", self.head) };
        parse(&message)
    }

    /// Every message that is still to come.
    #[track_caller]
    pub fn rest(mut self) -> Vec<Value> {
        let mut messages = Vec::new();
        while let Some(message) = self.next_raw() {
            messages.push(parse(&message));
        }
        messages
    }

    /// The last message, which must be a response.
    #[track_caller]
    pub fn response(self) -> Value {
        let last = self.rest().pop().expect("a response");
        assert!(last.get("result").is_some() != last.get("error").is_some(), "{last} is not a response");
        last
    }
}
