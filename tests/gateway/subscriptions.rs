//! Resource updates and list changes, by `resources/subscribe` and by `subscriptions/listen`.

use crate::fixture::*;

const WATCHED: &str = "mock://mock/items/watched";
const MARKER: &str = "mock://mock/items/marker";
const UPDATED: &str = "notifications/resources/updated";

fn listen(client: &Client, id: &str, filter: Value) -> Exchange {
    let mut stream = client.send(&client.prepare(id, "subscriptions/listen", json!({ "notifications": filter })));
    let first = stream.message();
    assert_eq!(first["method"], "notifications/subscriptions/acknowledged", "{first}");
    assert_eq!(first["params"], json!({ "notifications": filter, "_meta": { reserved("subscriptionId"): id } }));
    stream
}

/// The stream on which updates of these resources arrive, in the client's own era.
fn watch(client: &Client, uris: &[&str]) -> Exchange {
    if client.is_modern() {
        return listen(client, "watch", json!({ "resourceSubscriptions": uris }));
    }
    for uri in uris {
        assert_eq!(client.request("resources/subscribe", json!({ "uri": uri }))["result"], json!({}));
    }
    client.stream()
}

/// Has the server announce an update, once the subscription has reached it.
#[track_caller]
fn touch(gateway: &Gateway, uri: &str) {
    wait_until("the server to be subscribed", || is_subscribed(gateway, uri) == Some(true));
}

fn is_subscribed(gateway: &Gateway, uri: &str) -> Option<bool> {
    gateway.modern().call("touch", json!({ "uri": uri }))["result"]["content"][0]["text"]
        .as_str()
        .map(|told| told == "true")
}

#[test]
fn an_update_reaches_subscribers_only_for_every_pair() {
    for_each_pair(|gateway, revision| {
        let mut subscriber = watch(&gateway.client(revision).connect(), &[WATCHED]);
        let mut other = watch(&gateway.client(revision).connect(), &[MARKER]);
        touch(gateway, WATCHED);
        touch(gateway, MARKER);
        let update = subscriber.message();
        assert_eq!((&update["method"], &update["params"]["uri"]), (&json!(UPDATED), &json!(WATCHED)));
        assert_eq!(
            update["params"]["_meta"][reserved("subscriptionId")].as_str(),
            (revision == MODERN).then_some("watch")
        );
        assert_eq!(other.message()["params"]["uri"], MARKER);
    });
}

#[test]
fn one_sessions_unsubscribe_does_not_end_anothers_even_across_a_restart() {
    for era in ["legacy", "modern"] {
        let gateway = Gateway::of_mock(&["--era", era]);
        let (a, b) = (gateway.legacy(), gateway.legacy());
        let (mut kept, mut left) = (watch(&a, &[WATCHED]), watch(&b, &[WATCHED, MARKER]));
        assert_eq!(b.request("resources/unsubscribe", json!({ "uri": WATCHED }))["result"], json!({}));
        touch(&gateway, WATCHED);
        assert_eq!(kept.message()["params"]["uri"], WATCHED);
        assert_eq!(reason(&a.call("exit", json!({}))), "server-exited");
        touch(&gateway, WATCHED);
        touch(&gateway, MARKER);
        assert_eq!(kept.message()["params"]["uri"], WATCHED);
        assert_eq!(left.message()["params"]["uri"], MARKER);
    }
}

#[test]
fn the_server_is_unsubscribed_when_its_last_subscriber_goes() {
    for_each_pair(|gateway, revision| {
        let client = gateway.client(revision).connect();
        let stream = watch(&client, &[WATCHED]);
        touch(gateway, WATCHED);
        if client.is_modern() {
            stream.connection.reset()
        } else {
            drop(client.delete())
        }
        wait_until("the server to be unsubscribed", || is_subscribed(gateway, WATCHED) == Some(false));
    });
}

#[test]
fn a_refused_subscription_is_reported_and_rolled_back() {
    let gateway = Gateway::of_mock(&[]);
    let (client, uri) = (gateway.legacy(), "mock://mock/items/refused");
    for client in [&client, &client, &gateway.legacy()] {
        assert_eq!(
            client.request("resources/subscribe", json!({ "uri": uri }))["error"]["message"],
            "this resource cannot be watched"
        );
    }
    let mut stream = watch(&client, &[MARKER]);
    let unasked = format!("{}\n", notification(UPDATED, json!({ "uri": uri })));
    client.call("script", steps(json!([{ "stdout": unasked }, { "reply": "" }])));
    touch(&gateway, MARKER);
    assert_eq!(stream.message()["params"]["uri"], MARKER);
}

#[test]
fn a_list_change_reaches_those_who_asked_for_every_pair() {
    for_each_pair(|gateway, revision| {
        let client = gateway.client(revision).connect();
        client.tool_names();
        let mut stream = if client.is_modern() {
            listen(&client, "tools", json!({ "toolsListChanged": true }))
        } else {
            client.stream()
        };
        let mut uninterested = listen(
            &gateway.modern(),
            "other",
            json!({ "promptsListChanged": true, "resourceSubscriptions": [MARKER] }),
        );
        client.call("add-tool", json!({ "name": "fresh" }));
        assert_eq!(stream.message()["method"], "notifications/tools/list_changed");
        assert!(client.tool_names().contains(&"fresh".into()));
        touch(gateway, MARKER);
        assert_eq!(uninterested.message()["method"], UPDATED);
    });
}

#[test]
fn listens_on_stdio_are_told_apart_by_id_and_end_by_cancel() {
    let sandbox = Sandbox::new();
    let mut client = StdioClient::modern(&mut stdio_command(&sandbox, &[]), json!({}));
    let [ended, kept] = [(); 2].map(|()| {
        let id =
            client.begin("subscriptions/listen", json!({ "notifications": { "resourceSubscriptions": [WATCHED] } }));
        assert_eq!(client.message()["params"]["_meta"][reserved("subscriptionId")], id);
        id
    });
    client.send(notification(CANCELLED, json!({ "requestId": ended })));
    wait_until("the server to be subscribed", || client.call_text("touch", json!({ "uri": WATCHED })) == "true");
    assert_eq!(client.expect(UPDATED)["params"]["_meta"][reserved("subscriptionId")], kept);
    client.close_stdin();
    assert!(client.rest().iter().all(|message| message["id"] == kept));
    assert_eq!(client.wait().code(), Some(0));
}

#[test]
fn a_stop_ends_a_listen_gracefully() {
    let mut gateway = Gateway::of_mock(&[]);
    let stream = listen(&gateway.modern(), "mine", json!({ "toolsListChanged": true }));
    gateway.stop();
    let result = stream.response()["result"].take();
    assert_eq!(
        (&result["resultType"], &result["_meta"][reserved("subscriptionId")]),
        (&json!("complete"), &json!("mine"))
    );
}
