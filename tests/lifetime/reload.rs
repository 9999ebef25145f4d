//! Editing the config file while calls are in flight.

use crate::kit::*;
use std::fs;

#[test]
fn only_the_server_that_was_edited_restarts() {
    let sandbox = Sandbox::new();
    let servers = |flags| json!({ "kept": sandbox.mock("kept", &[]), "edited": sandbox.mock("edited", flags) });
    let gateway = serve(&sandbox, NEVER, servers(&[]));
    let (client, gate, path) = (gateway.legacy(), sandbox.gate("reply"), sandbox.path("servers.json"));
    let mut stream = client.stream();
    client.tool_names();
    let slow = hold(&sandbox, &client, "kept", &gate);

    let unchanged = fs::read_to_string(&path).unwrap();
    fs::write(&path, &unchanged).unwrap();
    fs::write(format!("{path}.bak"), "{}").unwrap();
    fs::write(&path, &unchanged[..unchanged.len() / 2]).unwrap();
    wait_until("a line about the broken file", || {
        gateway.log.text().lines().any(|line| line.contains("servers.json") && line.contains("old config"))
    });
    wait_serving(&client, "edited");
    assert_eq!(sandbox.journal("edited").story(), ["start"]);

    sandbox.config(&config(NEVER, servers(&["--filler-tools", "1"])));
    while stream.message()["method"] != "notifications/tools/list_changed" {}
    wait_until("the new tool", || client.tool_names().iter().any(|name| name.starts_with("edited__filler")));
    process::wait_gone(sandbox.journal("edited").pid(1));
    gate.open();
    assert_eq!(text(&slow.response()), "done");
    assert_eq!(sandbox.journal("kept").story(), ["start"]);
    assert_eq!(sandbox.journal("edited").events("start").len(), 2);
}

#[test]
fn a_replaced_server_finishes_its_calls_and_a_removed_one_leaves_nothing() {
    let sandbox = Sandbox::new();
    let removed = wrapped(&sandbox, "removed", &["--ignore-eof", "--helper", "detached,stubborn"]);
    let gateway = serve(&sandbox, BRIEF, json!({ "git": sandbox.mock("git", &[]), "removed": removed }));
    let (client, gate) = (gateway.legacy(), sandbox.gate("reply"));
    let slow = hold(&sandbox, &client, "git", &gate);

    sandbox.config(&config(BRIEF, json!({ "git": sandbox.mock("git", &["--instructions", "new"]) })));
    process::wait_gone(sandbox.journal("removed").pid(1));
    process::wait_gone(sandbox.journal("removed-helper").pid(1));
    gate.open();
    assert_eq!(text(&slow.response()), "done");
    process::wait_gone(sandbox.journal("git").pid(1));
    wait_serving(&client, "git");
    assert!(client.tool_names().iter().all(|name| name.starts_with("git__")));
}

#[test]
fn a_new_stop_timeout_reaches_the_keepers_of_running_servers() {
    let sandbox = Sandbox::new();
    let stubborn = sandbox.mock("git", STUBBORN);
    let mut gateway = serve(&sandbox, NEVER, json!({ "git": stubborn }));
    sandbox.config(&config(BRIEF, json!({ "git": stubborn, "added": sandbox.mock("added", &[]) })));
    sandbox.journal("added").pid(1);
    gateway.signal(Signal::KILL);
    wait_nothing_left(&sandbox);
    assert_eq!(sandbox.journal("git").events("start").len(), 1);
}
