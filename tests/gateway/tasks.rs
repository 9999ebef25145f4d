//! Tasks pass within an era, belong to whoever made them, and are hidden across eras.

use crate::fixture::*;

fn as_task(name: &str, message: &str) -> Value {
    json!({ "name": name, "arguments": { "message": message }, "task": { "ttl": 60_000 } })
}

fn with_tasks(client: Client) -> Client {
    client.capable(json!({ "extensions": { reserved("tasks"): {} } }))
}

#[test]
fn a_legacy_task_is_its_owners_alone() {
    let gateway = Gateway::of_mock(&[]);
    let (owner, other) = (gateway.legacy(), gateway.legacy());
    assert!(owner.handshake["capabilities"]["tasks"].is_object());
    let task = json!({ "taskId": owner.request("tools/call", as_task("task", "private"))["result"]["task"]["taskId"] });
    for method in ["tasks/get", "tasks/result", "tasks/cancel"] {
        assert_eq!(other.request(method, task.clone())["error"]["code"], -32602, "{method}");
        assert!(gateway.journal().received(method).is_empty());
    }
    assert_eq!(other.request("tasks/list", json!({}))["result"]["tasks"], json!([]));
    assert_eq!(owner.request("tasks/list", json!({}))["result"]["tasks"][0]["taskId"], task["taskId"]);
    assert_eq!(owner.request("tasks/get", task.clone())["result"]["status"], "working");
    assert_eq!(text(&owner.request("tasks/result", task.clone())), "private");
    assert_eq!(owner.request("tasks/cancel", task)["result"]["status"], "cancelled");
}

#[test]
fn a_tasks_status_notification_reaches_its_owner_only() {
    let gateway = Gateway::of_mock(&[]);
    let (owner, other) = (gateway.legacy(), gateway.legacy());
    let task = owner.request("tools/call", as_task("task", "private"))["result"]["task"].take();
    let mut stream = owner.stream();
    let status = format!(
        "{}\n",
        notification("notifications/tasks/status", json!({ "taskId": "task-1", "status": "completed" }))
    );
    assert_eq!(other.begin_call("script", steps(json!([{ "stdout": status }, { "reply": "" }]))).rest().len(), 1);
    assert_eq!(stream.message()["params"], json!({ "taskId": task["taskId"], "status": "completed" }));
}

#[test]
fn equal_task_ids_of_two_servers_are_never_crossed() {
    let gateway = merged(&[("a", &[]), ("b", &[])]);
    let client = gateway.legacy();
    let created = ["a", "b"].map(|name| (name, client.request("tools/call", as_task(&format!("{name}__task"), name))));
    // The second may be refused, since its id is taken.
    for (name, response) in created.into_iter().filter(|(name, response)| *name == "a" || response["error"].is_null()) {
        let task = json!({ "taskId": response["result"]["task"]["taskId"] });
        assert_eq!(text(&client.request("tasks/result", task)), name);
    }
}

#[test]
fn a_modern_task_passes_through_and_a_legacy_client_cannot_reach_it() {
    let gateway = Gateway::of_mock(&["--era", "modern"]);
    let client = with_tasks(gateway.modern());
    assert!(
        client.request("server/discover", json!({}))["result"]["capabilities"]["extensions"][reserved("tasks")]
            .is_object()
    );
    let created = client.call("task", say("private"))["result"].take();
    assert_eq!(created["resultType"], "task");
    let task = json!({ "taskId": created["taskId"] });
    let fetched = client.request("tasks/get", task.clone())["result"].take();
    assert_eq!((&fetched["taskId"], &fetched["statusMessage"]), (&task["taskId"], &json!("private")));
    assert!(gateway.legacy().request("tasks/get", task.clone())["error"].is_object());
    assert!(client.request("tasks/cancel", task)["result"].is_object());
}

#[test]
fn tasks_are_hidden_across_eras() {
    let gateway = Gateway::of_mock(&["--era", "modern"]);
    let legacy = with_tasks(gateway.client(LEGACY)).connect();
    assert!(!legacy.handshake["capabilities"].to_string().contains("tasks"), "{}", legacy.handshake);
    assert_eq!(text(&legacy.request("tools/call", as_task("task", "at once"))), "at once");

    let gateway = Gateway::of_mock(&[]);
    let modern = with_tasks(gateway.modern());
    assert!(!modern.request("server/discover", json!({}))["result"]["capabilities"].to_string().contains("tasks"));
    assert_eq!(text(&modern.request("tools/call", as_task("task", "at once"))), "at once");
}
