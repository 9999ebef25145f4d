//! Finding out which era a child speaks.

use crate::fixture::*;

#[test]
fn a_server_that_refuses_ignores_or_dies_of_the_probe_is_served() {
    let gateway = merged(&[("error", &[]), ("silent", &["--probe", "silent"]), ("exit", &["--probe", "exit"])]);
    for name in ["error", "silent", "exit"] {
        assert_eq!(gateway.modern().call_text(&format!("{name}__echo"), say(name)), name);
        assert_eq!(gateway.server_status(name)["restarts"], 0, "the probe is no crash");
    }
}

#[test]
fn a_clients_probe_is_answered_by_the_gateway_and_initialize_may_follow() {
    let gateway = Gateway::of_mock(&["--probe", "exit"]);
    let mut connection = gateway.connect();
    let discovery = connection.fetch(&gateway.modern().prepare(1, "server/discover", json!({}))).json();
    assert!(discovery["result"]["supportedVersions"].as_array().unwrap().contains(&json!(MODERN)));
    let opened = connection.fetch(&Request::post("/mcp", initialize(LEGACY, &json!({})))).json();
    assert_eq!(opened["result"]["protocolVersion"], LEGACY);

    let sandbox = Sandbox::new();
    let mut client = StdioClient::spawn(&mut stdio_command(&sandbox, &["--probe", "exit"]));
    assert!(client.request("server/discover", with_modern_meta(json!({}), &json!({})))["result"].is_object());
    client.initialize(LEGACY, json!({}));
    assert_eq!(client.call_text("echo", say("hi")), "hi");
}

#[test]
fn a_modern_server_that_starts_slowly_is_not_taken_for_legacy() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("start");
    let gateway = merged_in(
        &sandbox,
        &[("mock", &["--era", "dual", "--start-gate", &gate.path])],
        json!({ "listWaitSeconds": 2.5 }),
    );
    // This list's wait outlasts the probe's.
    assert_eq!(gateway.modern().tool_names(), [] as [&str; 0]);
    gate.open();
    assert_eq!(gateway.legacy().call_text("mock__echo", say("hi")), "hi");
    assert_eq!(gateway.journal().events("start").len(), 1);
}

#[test]
fn the_protocol_setting_skips_detection() {
    for (protocol, never) in [("legacy", "server/discover"), ("modern", "initialize")] {
        let gateway = configured(&["--era", "dual"], json!({ "protocol": protocol }), json!({}));
        assert_eq!(json_text(&gateway.direct(LEGACY).call("info", json!({})))["modern"], protocol == "modern");
        assert!(gateway.journal().received(never).is_empty());
    }
}

#[test]
fn a_server_with_one_client_is_spoken_to_in_that_clients_era() {
    let sandbox = Sandbox::new();
    let mut legacy = StdioClient::legacy(&mut stdio_command(&sandbox, &["--era", "dual"]));
    assert_eq!(json_text(&legacy.call("info", json!({})))["modern"], false);
    let mut modern = StdioClient::modern(&mut stdio_command(&sandbox, &["--era", "dual"]), json!({}));
    assert_eq!(json_text(&modern.call("info", json!({})))["modern"], true);
    let gateway = configured(&["--era", "dual"], json!({ "sharing": "per-client" }), json!({}));
    assert_eq!(json_text(&gateway.direct(LEGACY).call("info", json!({})))["modern"], false);
}
