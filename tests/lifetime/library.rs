//! Children of a program that embeds the library, with and without a keeper.

use crate::kit::*;
use mcploop::{Builder, Child, StopReason};
use std::time::Duration;

/// Where the copy of this test binary that acts as a host finds its server's command line, as JSON.
const HOSTED_SERVER: &str = "LIFETIME_HOSTED_SERVER";

fn builder(entry: &Value, stop_timeout: f64, keeper: bool) -> Builder {
    let args = entry["args"].as_array().unwrap().iter().map(|word| word.as_str().unwrap());
    let child = Child::new(entry["command"].as_str().unwrap()).args(args);
    let builder = Builder::new().http("127.0.0.1:0").limit("stopTimeoutSeconds", stop_timeout).child("git", child);
    if keeper { builder.keeper(mcploop_path()) } else { builder }
}

fn client_of(running: &mcploop::Running) -> Client {
    Client::new(running.local_addrs()[0], LEGACY).connect()
}

#[test]
fn a_request_and_a_drop_each_end_the_group_in_order() {
    for by_request in [true, false] {
        let sandbox = Sandbox::new();
        let entry = wrapped(&sandbox, "git", &["--ignore-eof", "--ignore-term", "--helper", "stubborn"]);
        let running = mcploop::spawn(move || builder(&entry, UNHURRIED, false)).unwrap();
        let call = hang(&sandbox, &client_of(&running), "git");
        if by_request {
            running.handle().stop();
            assert_eq!(running.join().unwrap(), StopReason::HostRequest);
        } else {
            drop(running);
        }
        assert_eq!(reason(&call.response()), "shutting-down");
        assert_eq!(sandbox.journal("git").story(), ["start", "eof", "term"]);
        assert_eq!(sandbox.journal("git").wait_for("start", 1)["descriptors"], json!([0, 1, 2]));
        assert!(!["git", "git-helper"].iter().any(|name| process::is_alive(sandbox.journal(name).pid(1))));
    }
}

#[test]
fn a_server_outlives_the_thread_that_started_it() {
    let sandbox = Sandbox::new();
    let entry = sandbox.mock("git", &[]);
    let starter = std::thread::spawn(move || {
        let running = mcploop::spawn(move || builder(&entry, NEVER, false)).unwrap();
        wait_serving(&client_of(&running), "git");
        running
    });
    let running = starter.join().unwrap();
    let info = parse(&client_of(&running).call_text("git__info", json!({})));
    assert_eq!(info["pid"], sandbox.journal("git").pid(1));
    drop(running);
    assert_eq!(sandbox.journal("git").story(), ["start", "eof", "exit"]);
    assert!(!process::exists(sandbox.journal("git").pid(1)));
}

#[test]
fn a_budget_of_nothing_still_makes_progress() {
    let sandbox = Sandbox::new();
    let mut server = builder(&sandbox.mock("git", &[]), NEVER, false).bind().unwrap();
    let address = server.local_addrs()[0];
    let caller = std::thread::spawn(move || {
        Client::new(address, LEGACY).connect().call_text("git__large", json!({ "bytes": 500_000 })).len()
    });
    while !caller.is_finished() {
        assert_eq!(server.turn(Duration::ZERO).unwrap(), None);
        std::thread::yield_now();
    }
    assert_eq!(caller.join().unwrap(), 500_000);
}

#[test]
fn a_keeper_that_is_none_is_named_as_the_cause() {
    for (keeper, cause) in [("/nonexistent/mcploop", "did not start"), ("/bin/true", "keeper ended early")] {
        let sandbox = Sandbox::new();
        let entry = sandbox.mock("git", &[]);
        let running = mcploop::spawn(move || builder(&entry, NEVER, false).keeper(keeper)).unwrap();
        let response = client_of(&running).call("git__echo", json!({}));
        assert!(error_message(&response).contains(cause), "{response}");
    }
}

/// Runs the test `name` again in a process of its own, where it acts as a host, and kills that.
fn kill_a_host(name: &str, keeper: bool, helper: &str) -> Sandbox {
    if let Ok(entry) = std::env::var(HOSTED_SERVER) {
        let outcome = builder(&parse(&entry), UNHURRIED, keeper).bind().unwrap().run();
        panic!("the host ended by itself: {outcome:?}");
    }
    let sandbox = Sandbox::new();
    let entry = wrapped(&sandbox, "git", &["--ignore-eof", "--ignore-term", "--helper", helper]);
    let mut command = sandbox.command(std::env::current_exe().unwrap());
    let mut host = Running::spawn(command.args(["--exact", name]).env(HOSTED_SERVER, entry.to_string()));
    sandbox.journal("git").wait_received("tools/list", 1);
    host.signal(Signal::KILL);
    sandbox
}

#[test]
fn the_group_dies_with_a_killed_host() {
    wait_nothing_left(&kill_a_host("library::the_group_dies_with_a_killed_host", false, "stubborn"));
}

#[test]
fn with_a_keeper_a_killed_host_leaves_nothing() {
    let sandbox = kill_a_host("library::with_a_keeper_a_killed_host_leaves_nothing", true, "detached,stubborn");
    wait_nothing_left(&sandbox);
    assert_eq!(sandbox.journal("git").story(), ["start", "eof", "term"]);
}
