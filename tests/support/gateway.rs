//! The real binary, serving HTTP on a port of its own.

use super::{Client, Connection, LEGACY, MODERN, Reply, Request, Running, Sandbox, wait_until};
use serde_json::Value;
use std::net::SocketAddr;
use std::process::Command;

/// Derefs to its process, for `pid`, `log`, `signal`, `stop` and `wait`.
pub struct Gateway {
    pub process: Running,
    pub address: SocketAddr,
    pub sandbox: Sandbox,
}

impl Gateway {
    /// `mcploop serve` on port 0, for more arguments and `start`.
    pub fn command(sandbox: &Sandbox) -> Command {
        sandbox.mcploop(&["serve", "--listen", "127.0.0.1:0"])
    }

    /// Serves a config file with these contents.
    #[track_caller]
    pub fn serve(sandbox: &Sandbox, config: Value) -> Gateway {
        Gateway::start(sandbox, Gateway::command(sandbox).args(["--config", &sandbox.config(&config)]))
    }

    /// Serves one mock server as `-- COMMAND`, so its tools keep their names. It is `mock` in the journal.
    #[track_caller]
    pub fn of_mock(mock_flags: &[&str]) -> Gateway {
        let sandbox = Sandbox::new();
        Gateway::start(&sandbox, Gateway::command(&sandbox).arg("--").args(sandbox.mock_command("mock", mock_flags)))
    }

    #[track_caller]
    pub fn start(sandbox: &Sandbox, command: &mut Command) -> Gateway {
        Gateway::adopt(sandbox, Running::spawn(command))
    }

    /// Waits until the process says where it listens.
    #[track_caller]
    pub fn adopt(sandbox: &Sandbox, process: Running) -> Gateway {
        let line = process.stdout.wait_for("listening on ");
        let address = line.strip_prefix("listening on http://").and_then(|url| url.strip_suffix("/mcp")?.parse().ok());
        let Some(address) = address else { panic!("no address in {line:?}") };
        Gateway { process, address, sandbox: sandbox.clone() }
    }

    /// Waits until every server has had its first attempt to start.
    #[track_caller]
    pub fn wait_ready(&self) {
        wait_until("/readyz", || self.get("/readyz").status == 200);
    }

    #[track_caller]
    pub fn connect(&self) -> Connection {
        Connection::open(self.address)
    }

    #[track_caller]
    pub fn fetch(&self, request: &Request) -> Reply {
        self.connect().fetch(request)
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        self.fetch(&Request::get(path))
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        self.get("/status").json()
    }

    /// A client to adjust, and then `connect`.
    pub fn client(&self, revision: &str) -> Client {
        Client::new(self.address, revision)
    }

    #[track_caller]
    pub fn legacy(&self) -> Client {
        self.client(LEGACY).connect()
    }

    pub fn modern(&self) -> Client {
        self.client(MODERN)
    }
}

impl std::ops::Deref for Gateway {
    type Target = Running;

    fn deref(&self) -> &Running {
        &self.process
    }
}

impl std::ops::DerefMut for Gateway {
    fn deref_mut(&mut self) -> &mut Running {
        &mut self.process
    }
}
