//! A session's id is all that it takes to carry on, and only a real one does.

use crate::fixture::*;
use crate::questions::converse;

/// Ends the gateway with this signal, and starts another with the same config and stored files.
fn restart(mut gateway: Gateway, signal: Signal) -> Gateway {
    gateway.signal(signal);
    gateway.wait();
    let sandbox = &gateway.sandbox;
    Gateway::start(sandbox, Gateway::command(sandbox).args(["--config", &sandbox.path("servers.json")]))
}

fn moved(client: &Client, gateway: &Gateway) -> Client {
    Client { address: gateway.address, ..client.clone() }
}

fn status(client: &Client) -> u16 {
    client.fetch(&client.prepare(1, "ping", json!({}))).status
}

#[test]
fn a_session_survives_a_restart_with_its_revision_and_capabilities() {
    for signal in [Signal::TERM, Signal::KILL] {
        let gateway = with_options(json!({}));
        let (capable, batching) = (gateway.capable(LEGACY), gateway.client("2025-03-26").connect());
        let gateway = restart(gateway, signal);
        let (capable, batching) = (moved(&capable, &gateway), moved(&batching, &gateway));
        let ask = tool("mock__ask", json!({ "method": ELICIT }));
        assert_eq!(json_text(&converse(&capable, ask.clone(), &accepted("Ada")).1)["result"], accepted("Ada"));
        assert_eq!(converse(&batching, ask, &accepted("Ada")).0, [] as [Value; 0]);
        let batch = batching.post(json!([request(1, "ping", json!({}))])).without("MCP-Protocol-Version");
        assert_eq!(batching.fetch(&batch).status, 200);
        let mut stream = capable.stream();
        capable.call("mock__add-tool", json!({ "name": "fresh" }));
        assert_eq!(stream.message()["method"], "notifications/tools/list_changed");
    }
}

#[test]
fn a_deleted_session_stays_deleted_after_a_restart() {
    let gateway = with_options(json!({}));
    let (before, after) = (gateway.legacy(), gateway.legacy());
    before.delete();
    let gateway = restart(gateway, Signal::TERM);
    assert!(matches!(moved(&after, &gateway).delete().status, 200 | 204));
    let gateway = restart(gateway, Signal::TERM);
    assert_eq!([before, after].map(|client| status(&moved(&client, &gateway))), [404; 2]);
}

#[test]
fn an_id_with_any_change_or_from_another_key_gets_404() {
    let gateway = with_options(json!({}));
    let client = gateway.legacy();
    let id = client.session.clone().unwrap();
    assert!(id.len() >= 22 && id.bytes().all(|byte| byte.is_ascii_graphic()), "{id}");
    let altered = (0..id.len())
        .map(|at| format!("{}{}{}", &id[..at], if &id[at..=at] == "A" { 'B' } else { 'A' }, &id[at + 1..]));
    let foreign = with_options(json!({})).legacy().session.unwrap();
    for forged in
        altered.chain([id[1..].into(), id[..id.len() - 1].into(), format!("{id}A"), format!("{id}="), foreign])
    {
        assert_eq!(status(&Client { session: Some(forged.clone()), ..client.clone() }), 404, "{forged}");
    }
    assert_eq!((status(&client), gateway.table("sessions")), (200, 1));
}

#[test]
fn a_session_belongs_to_the_endpoint_that_made_it() {
    let gateway = merged(&[("mock", &[]), ("other", &[])]);
    let client = gateway.direct(LEGACY);
    assert_eq!(["/mcp", "/servers/other/mcp"].map(|path| status(&client.clone().at(path))), [404; 2]);
}

#[test]
fn a_session_survives_a_reload() {
    let gateway = with_options(json!({}));
    let (client, sandbox) = (gateway.legacy(), &gateway.sandbox);
    let mut stream = client.stream();
    sandbox.config(&json!({ "mcpServers": { "added": sandbox.mock("added", &[]) } }));
    while stream.message()["method"] != "notifications/tools/list_changed" {}
    assert_eq!(client.call_text("added__echo", say("hi")), "hi");
}
