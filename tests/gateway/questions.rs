//! Elicitation, sampling and roots, within each era and over both bridges.

use crate::fixture::*;

pub fn asking(method: &str, message: &str) -> Value {
    tool("ask", json!({ "method": method, "message": message }))
}

/// The params that retry a call whose response was `input_required`, with one answer for its one question.
#[track_caller]
pub fn retry(mut params: Value, interim: &Value, answer: Value) -> Value {
    assert_eq!(interim["result"]["resultType"], "input_required", "{interim}");
    let key = interim["result"]["inputRequests"].as_object().unwrap().keys().next().unwrap();
    params["inputResponses"] = json!({ key: answer });
    params["requestState"] = interim["result"]["requestState"].clone();
    params
}

/// Makes a call and gives each question the same answer, in the client's own era. Returns the questions and response.
#[track_caller]
pub fn converse(client: &Client, params: Value, answer: &Value) -> (Vec<Value>, Value) {
    let mut questions = Vec::new();
    let mut exchange = client.begin("tools/call", params.clone());
    loop {
        let message = exchange.message();
        if message.get("method").is_some() {
            assert!(!client.is_modern(), "a modern client was sent {message}");
            client.tell(response(&message, answer.clone()));
            questions.push(message);
        } else if let Some(requests) = message["result"]["inputRequests"].as_object() {
            assert!(client.is_modern(), "a legacy client was sent {message}");
            questions.extend(requests.values().cloned());
            exchange = client.begin("tools/call", retry(params.clone(), &message, answer.clone()));
        } else {
            return (questions, message);
        }
    }
}

#[test]
fn elicitation_and_sampling_make_the_round_trip_for_every_pair() {
    let sampled =
        json!({ "role": "assistant", "content": { "type": "text", "text": "hi" }, "model": "m", "invented": 1 });
    for_each_pair(|gateway, revision| {
        for (method, answer) in [(ELICIT, accepted("Ada")), (SAMPLE, sampled.clone())] {
            let params = tool("ask", json!({ "method": method, "message": "well?", "rounds": 3 }));
            let (questions, response) = converse(&gateway.capable(revision), params, &answer);
            assert_eq!(questions.len(), 3, "{response}");
            assert!(
                questions
                    .iter()
                    .all(|asked| asked["method"] == method && asked["params"].to_string().contains("well?"))
            );
            assert_eq!(json_text(&response)["result"], answer);
        }
        for table in ["calls", "parkedCalls", "questions"] {
            assert_eq!(gateway.table(table), 0, "{table}");
        }
    });
}

#[test]
fn a_question_that_reuses_a_live_id_is_not_taken_for_the_reply() {
    let gateway = Gateway::of_mock(&[]);
    let params = tool("ask", json!({ "method": ELICIT, "reuseId": true }));
    let (questions, response) = converse(&gateway.capable(LEGACY), params, &accepted("Ada"));
    assert_eq!((questions.len(), &json_text(&response)["result"]), (1, &accepted("Ada")));
}

#[test]
fn an_incapable_client_is_never_asked() {
    for era in ["legacy", "modern"] {
        let gateway = Gateway::of_mock(&["--era", era]);
        let (questions, response) = converse(&gateway.legacy(), asking(SAMPLE, ""), &json!({}));
        assert!(questions.is_empty() && (response["error"].is_object() || json_text(&response)["error"].is_object()));
    }
}

#[test]
fn a_modern_client_is_told_the_capability_that_a_legacy_server_could_not_do_without() {
    let gateway = Gateway::of_mock(&[]);
    assert!(json_text(&gateway.modern().request("tools/call", asking(SAMPLE, "")))["error"].is_object());
    let failure = r#"{"jsonrpc":"2.0","id":$ID,"result":{"content":[],"isError":true}}"#;
    let script = steps(json!([{ "stdout": format!("{}\n{failure}\n", request("q", SAMPLE, json!({}))) }]));
    let reply = gateway.fetch(&gateway.modern().prepare(1, "tools/call", tool("script", script)));
    assert_refused(&reply, 400, -32021);
    assert!(reply.json()["error"]["data"]["requiredCapabilities"]["sampling"].is_object());
}

#[test]
fn a_question_outside_any_call_gets_a_prompt_error() {
    for method in [ELICIT, SAMPLE, "no/such"] {
        let gateway = Gateway::of_mock(&["--ask-at-start", method]);
        assert!(gateway.journal().wait_received("", 1)["error"].is_object(), "{method}");
    }
}

#[test]
fn only_the_client_that_was_asked_can_answer() {
    for era in ["legacy", "modern"] {
        let gateway = Gateway::of_mock(&["--era", era]);
        let (asked, other) = (gateway.capable(LEGACY), gateway.capable(LEGACY));
        let mut call = asked.begin("tools/call", asking(ELICIT, ""));
        let question = call.message();
        other.fetch(&other.post(response(&question, accepted("other"))));
        asked.tell(response(&question, accepted("asked")));
        assert_eq!(json_text(&call.response())["result"], accepted("asked"));
    }
}

#[test]
fn a_clients_error_reaches_a_legacy_server_and_ends_a_modern_servers_call() {
    for era in ["legacy", "modern"] {
        let gateway = configured(&["--era", era], json!({}), json!({}));
        let client = gateway.client(LEGACY).at("/servers/mock/mcp").capable(every_capability()).connect();
        let mut call = client.begin("tools/call", asking(SAMPLE, ""));
        let error = json!({ "code": -1, "message": "the user said no" });
        client.tell(json!({ "jsonrpc": "2.0", "id": call.message()["id"], "error": error }));
        match era {
            "legacy" => assert_eq!(json_text(&call.response())["error"], error),
            _ => assert_failed(&call.response(), "mock", "question-failed"),
        }
    }
}

#[test]
fn a_servers_cancel_of_its_question_reaches_the_client_under_the_clients_id() {
    let gateway = Gateway::of_mock(&[]);
    let lines = [request("q", SAMPLE, json!({})), notification(CANCELLED, json!({ "requestId": "q" }))];
    let script = steps(json!([{ "stdout": format!("{}\n{}\n", lines[0], lines[1]) }, { "reply": "done" }]));
    let [question, cancel, done] = &gateway.capable(LEGACY).begin_call("script", script).rest()[..] else {
        panic!("not three")
    };
    assert_eq!((&cancel["params"]["requestId"], text(done)), (&question["id"], "done"));
    assert_eq!(gateway.table("questions"), 0);
}

#[test]
fn a_retry_resumes_the_parked_call_with_its_own_progress_token() {
    let gateway = Gateway::of_mock(&[]);
    let (client, gate) = (gateway.capable(MODERN), gateway.sandbox.gate("answered"));
    let question = format!("{}\n", request("q", SAMPLE, json!({})));
    let params = tool(
        "script",
        steps(json!([{ "stdout": question }, { "gate": gate }, { "progress": "" }, { "reply": "done" }])),
    );
    let interim = client.request("tools/call", with_token(params.clone(), "first"));
    let resumed = client.begin("tools/call", with_token(retry(params, &interim, json!({ "model": "m" })), "second"));
    assert_eq!(
        gateway.journal().wait_received("", 1),
        json!({ "jsonrpc": "2.0", "id": "q", "result": { "model": "m" } })
    );
    gate.open();
    let [progress, done] = &resumed.rest()[..] else { panic!("not two messages") };
    assert_eq!((&progress["params"]["progressToken"], text(done)), (&json!("second"), "done"));
    assert_eq!(gateway.journal().received("tools/call").len(), 1);
    assert!(gateway.journal().received(CANCELLED).is_empty());
}

#[test]
fn a_reply_that_comes_while_the_call_is_parked_waits_for_the_retry() {
    let gateway = Gateway::of_mock(&[]);
    let (client, gate) = (gateway.capable(MODERN), gateway.sandbox.gate("parked"));
    let question = format!("{}\n", request("q", SAMPLE, json!({})));
    let script = json!([{ "stdout": question }, { "gate": gate }, { "reply": "did without" }, { "note": "replied" }]);
    let params = tool("script", steps(script));
    let interim = client.request("tools/call", params.clone());
    gate.open();
    gateway.journal().wait_for("replied", 1);
    assert_eq!(client.call_text("echo", say("behind it")), "behind it");
    assert_eq!(text(&client.request("tools/call", retry(params, &interim, json!({})))), "did without");
}

#[test]
fn a_handle_works_once_and_only_for_its_own_call() {
    let gateway = Gateway::of_mock(&[]);
    let (client, params) = (gateway.capable(MODERN), asking(ELICIT, "mine"));
    let interim = client.request("tools/call", params.clone());
    let proper = retry(params, &interim, accepted("Ada"));
    let mut forged = proper.clone();
    let mut state = forged["requestState"].as_str().unwrap().to_owned();
    let at = state.len() - 4;
    state.replace_range(at..=at, if &state[at..=at] == "0" { "1" } else { "0" });
    forged["requestState"] = state.into();
    let other_tool = retry(tool("echo", say("mine")), &interim, accepted("Eve"));
    let other_arguments = retry(asking(ELICIT, "another"), &interim, accepted("Eve"));
    for wrong in [forged, other_tool, other_arguments] {
        assert!(client.request("tools/call", wrong.clone())["error"].is_object(), "{wrong}");
    }
    assert_eq!(json_text(&client.request("tools/call", proper.clone()))["result"], accepted("Ada"));
    assert!(client.request("tools/call", proper)["error"].is_object());
    assert_eq!(gateway.journal().received("tools/call").len(), 1);
}

#[test]
fn a_retry_without_the_answer_is_asked_again() {
    let gateway = Gateway::of_mock(&[]);
    let (client, params) = (gateway.capable(MODERN), asking(ELICIT, ""));
    let mut empty = retry(params.clone(), &client.request("tools/call", params.clone()), Value::Null);
    empty["inputResponses"] = json!({ "unrelated": {} });
    let again = client.request("tools/call", empty);
    assert_eq!(
        json_text(&client.request("tools/call", retry(params, &again, accepted("Ada"))))["result"],
        accepted("Ada")
    );
}

#[test]
fn a_parked_call_whose_server_died_fails_its_retry() {
    let gateway = Gateway::of_mock(&[]);
    let (client, params) = (gateway.capable(MODERN), asking(ELICIT, ""));
    let interim = client.request("tools/call", params.clone());
    assert_eq!(reason(&client.call("exit", json!({}))), "server-exited");
    assert!(client.request("tools/call", retry(params, &interim, accepted("Ada")))["error"].is_object());
    assert_eq!(gateway.journal().received("tools/call").len(), 2, "a call is never sent again");
    gateway.wait_table("parkedCalls", 0);
}

#[test]
fn a_modern_server_that_asks_for_ever_is_cut_off() {
    let gateway = Gateway::of_mock(&["--era", "modern"]);
    let params = tool("ask", json!({ "method": ELICIT, "rounds": 2_000 }));
    assert_eq!(reason(&converse(&gateway.capable(LEGACY), params, &accepted("Ada")).1), "question-failed");
}

#[test]
fn url_elicitation_gains_an_id_for_a_legacy_client() {
    let gateway = Gateway::of_mock(&["--era", "modern"]);
    let question = json!({ "mode": "url", "message": "sign in", "url": "https://app.example/sign-in" });
    let params = tool("ask", json!({ "method": ELICIT, "params": question }));
    let (questions, _) = converse(&gateway.capable(LEGACY), params.clone(), &json!({ "action": "accept" }));
    assert!(questions[0]["params"]["elicitationId"].is_string(), "{questions:?}");
    let forms_only = gateway.client(LEGACY).capable(json!({ "elicitation": {} })).connect();
    assert_eq!(converse(&forms_only, params, &json!({ "action": "accept" })).0, [] as [Value; 0]);
}
