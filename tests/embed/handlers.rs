//! What handlers are given, and what clients get from them.

use crate::support::*;
use crate::{ERAS, Embedded, named};
use mcploop::{Builder, Child, Kind, Prompt, Resource, typed};
use serde::Deserialize;

#[derive(Deserialize)]
struct Order {
    items: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    count: u8,
}

#[test]
fn wrong_arguments_give_a_result_that_names_them() {
    let total = |order: Order| order.items.iter().map(|item| u32::from(item.count)).sum::<u32>().to_string();
    let server = Embedded::start(move |builder| {
        builder
            .tool(named("order"), typed(move |order, reply| reply.text(&total(order))))
            .prompt(Prompt::new("order", ""), typed(move |order, reply| reply.text(&total(order))))
    });
    for client in ERAS.map(|era| server.client(era)) {
        assert_eq!(client.call_text("order", json!({"items": [{"count": 2}, {"count": 3}]})), "5");
        let wrong = client.call("order", json!({"items": [{"count": 2}, {"count": "many"}]}));
        assert_eq!(wrong["result"]["isError"], true);
        assert_eq!(text(&wrong), r#"Invalid argument `items[1].count`: invalid type: string "many", expected u8"#);
        let absent = client.request("tools/call", json!({"name": "order"}));
        assert_eq!(text(&absent), "Invalid arguments: missing field `items`");
        assert_eq!(client.request("prompts/get", json!({"name": "order"}))["error"]["code"], -32602);
        assert_eq!(client.call("unheard-of", json!({}))["error"]["code"], -32602);
    }
}

#[cfg(feature = "schema")]
#[test]
fn a_derived_schema_is_listed() {
    #[derive(schemars::JsonSchema)]
    struct Seek {
        /// Counted from zero.
        frame: u64,
    }
    let server = Embedded::start(|builder| builder.tool(named("seek").input::<Seek>(), |_, _| {}));
    let listed = server.client(MODERN).request("tools/list", json!({}));
    let seek = listed["result"]["tools"].as_array().unwrap().iter().find(|tool| tool["name"] == "seek").unwrap();
    assert_eq!(seek["inputSchema"]["required"], json!(["frame"]));
    assert_eq!(seek["inputSchema"]["properties"]["frame"]["description"], "Counted from zero.");
    let _ = |seek: Seek| seek.frame;
}

#[test]
fn text_takes_the_shape_that_each_method_needs() {
    const AWKWARD: &str = "a \"quote\", a\nnewline, \\ and \0";
    let server = Embedded::start(|builder| {
        let players = Resource::template("game://players/{id}", "player").mime_type("text/plain");
        builder
            .tool(named("awkward"), |_, reply| reply.text(AWKWARD))
            .tool(named("structured"), |_, reply| reply.structured(&json!({"a": AWKWARD})))
            .prompt(Prompt::new("hint", ""), |_, reply| reply.text(AWKWARD))
            .resource(players, |request, reply| reply.text(&request.variable("id").unwrap()))
            .resource(Resource::new("game://players/me", "me"), |_, reply| reply.text("fixed"))
            .completion(|request, reply| reply.text(request.name()))
    });
    for client in ERAS.map(|era| server.client(era)) {
        assert_eq!(client.call_text("awkward", json!({})), AWKWARD);
        let structured = client.call("structured", json!({}));
        assert_eq!(structured["result"]["structuredContent"], json!({"a": AWKWARD}));
        assert_eq!(parse(text(&structured)), json!({"a": AWKWARD}));
        let prompt = client.request("prompts/get", json!({"name": "hint"}));
        assert_eq!(
            prompt["result"]["messages"],
            json!([{"role": "user", "content": {"type": "text", "text": AWKWARD}}])
        );
        let read = |uri| client.request("resources/read", json!({"uri": uri}));
        let contents = json!([{"uri": "game://players/a%20b", "mimeType": "text/plain", "text": "a b"}]);
        assert_eq!(read("game://players/a%20b")["result"]["contents"], contents);
        assert_eq!(read("game://players/me")["result"]["contents"][0]["text"], "fixed");
        assert!(read("game://nothing")["error"]["code"].is_i64());
        let asked = json!({"ref": {"type": "ref/prompt", "name": "hint"}, "argument": {"name": "a", "value": ""}});
        assert_eq!(client.request("completion/complete", asked)["result"]["completion"]["values"], json!(["hint"]));
    }
}

#[test]
fn a_panic_fails_only_its_own_call() {
    struct Unprintable;
    impl std::fmt::Display for Unprintable {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("{\"half\":")?;
            panic!("on purpose")
        }
    }
    let server = Embedded::start(|builder| {
        builder
            .tool(named("panic"), |_, _reply| panic!("on purpose"))
            .tool(named("panic-mid-answer"), |_, reply| reply.result(Unprintable))
            .tool(named("panic-later"), |_, reply| {
                reply.after(std::time::Duration::ZERO, |_reply| panic!("on purpose"))
            })
            .on_event(|_| panic!("on purpose"))
    });
    for client in ERAS.map(|era| server.client(era)) {
        let bystander = client.begin_call("defer", json!({}));
        let reply = server.reply();
        for tool in ["panic", "panic-mid-answer", "panic-later"] {
            let failed = client.call(tool, json!({}));
            assert_eq!((reason(&failed), &failed["error"]["data"]["server"]), ("handler-panicked", &json!("embedded")));
            assert_eq!(client.call_text("ping", json!({})), "pong");
        }
        reply.text("unharmed");
        assert_eq!(text(&bystander.response()), "unharmed");
    }
}

#[test]
fn a_malformed_result_becomes_an_error() {
    let server = Embedded::start(|builder| {
        builder.tool(named("raw"), |request, reply| {
            reply.result(serde_json::from_str::<String>(request.raw_argument("json").unwrap()).unwrap())
        })
    });
    for client in ERAS.map(|era| server.client(era)) {
        for malformed in ["", "{", "7", "null", "{}}", r#"{},"error":{}"#, r#"{},"method":"notifications/progress""#] {
            let answer = client.call("raw", json!({"json": malformed}));
            assert!(answer["error"]["code"].is_i64(), "{malformed:?} gave {answer}");
        }
        let indented = "{\n\"content\": [{\"type\": \"text\",\r\n\"text\": \"fine\"}]\n}";
        assert_eq!(client.call_text("raw", json!({"json": indented})), "fine");
    }
}

#[test]
fn handlers_come_and_go_while_it_runs() {
    let server = Embedded::plain();
    let (client, handle) = (server.client(LEGACY), server.running.handle());
    let mut stream = client.stream();
    stream.head();

    handle.add(named("late"), |_, reply| reply.text("first")).unwrap();
    assert_eq!(stream.message()["method"], "notifications/tools/list_changed");
    assert_eq!(client.tool_names(), ["ping", "defer", "late"]);
    handle.add(named("late"), |_, reply| reply.text("second")).unwrap();
    assert_eq!(client.call_text("late", json!({})), "second");

    let in_flight = client.begin_call("defer", json!({}));
    let reply = server.reply();
    handle.remove(Kind::Tool, "defer");
    assert_eq!(client.tool_names(), ["ping", "late"]);
    assert_eq!(client.call_text("late", json!({})), "second");
    reply.text("still answered");
    assert_eq!(text(&in_flight.response()), "still answered");
}

#[test]
fn a_subscriber_hears_of_an_update() {
    let server = Embedded::plain();
    let (client, handle) = (server.client(LEGACY), server.running.handle());
    handle.add(Resource::new("game://map", "map"), |_, reply| reply.text("map")).unwrap();
    assert!(client.request("resources/subscribe", json!({"uri": "game://map"}))["result"].is_object());
    let mut stream = client.stream();
    stream.head();
    handle.resource_updated("game://other");
    handle.resource_updated("game://map");
    let update = std::iter::repeat_with(|| stream.message()).find(|m| m["method"] == "notifications/resources/updated");
    assert_eq!(update.unwrap()["params"]["uri"], "game://map");
}

#[test]
fn one_handler_asks_clients_of_both_eras() {
    let server = Embedded::start(|builder| {
        builder.tool(named("ask"), |request, reply| match request.input_response("where") {
            Some(answer) => reply.structured(&(parse(answer), request.state(), request.client_capability("roots"))),
            // From another thread, as a deferred question.
            None => {
                _ = std::thread::spawn(|| reply.input_required(r#"{"where":{"method":"roots/list"}}"#, Some("s\"1")))
            }
        })
    });
    let client = |era| Client::new(server.running.local_addrs()[0], era).capable(json!({"roots": {}})).connect();
    let roots = json!({"roots": [{"uri": "file:///work"}]});
    let expected = json!([roots, "s\"1", "{}"]);

    let legacy = client(LEGACY);
    let mut call = legacy.begin_call("ask", json!({}));
    let question = call.message();
    assert_eq!(question["method"], "roots/list");
    legacy.tell(response(&question, roots.clone()));
    assert_eq!(parse(text(&call.response())), expected);

    let modern = client(MODERN);
    let asked = modern.call("ask", json!({}))["result"].take();
    assert_eq!(asked["inputRequests"]["where"]["method"], "roots/list");
    let retry = json!({"name": "ask", "inputResponses": {"where": roots}, "requestState": asked["requestState"]});
    assert_eq!(parse(text(&modern.request("tools/call", retry))), expected);
}

#[test]
fn mistakes_are_named_when_binding() {
    let new = Builder::new;
    let mistakes = [
        (new().http("0.0.0.0:0"), "needs a token"),
        (new().http("nonsense"), "nonsense"),
        (new().token(""), "token"),
        (new().limit("maxNothing", 1), "maxNothing"),
        (new().tool(named("a").input_schema("{"), |_, _| {}), r#"tool "a": "inputSchema" is not JSON"#),
        (new().tool(named("a").input_schema("[]"), |_, _| {}), "must be a JSON object"),
        (new().tool(named("a"), |_, _| {}).tool(named("a"), |_, _| {}), "twice"),
        (new().resource(Resource::template("a://{b", "a"), |_, _| {}), "a://{b"),
        (new().child("a", Child::new("true")).child("a", Child::new("true")), "name of its own"),
    ];
    for (builder, expected) in mistakes {
        let error = builder.bind().unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::InvalidInput);
        assert!(error.to_string().contains(expected), "{error}");
    }
    let first = Embedded::plain();
    let taken = first.running.local_addrs()[0];
    assert_eq!(mcploop::spawn(move || new().http(taken)).unwrap_err().kind(), std::io::ErrorKind::AddrInUse);
    assert!(mcploop::spawn(|| panic!("on purpose")).is_err());
}

#[test]
fn a_token_is_demanded_and_never_printed() {
    let server = Embedded::start(|builder| {
        let builder = builder.token("s3cret");
        assert!(!format!("{builder:?} {:?}", Child::new("a").args(["s3cret"]).env("A", "s3cret")).contains("s3cret"));
        builder
    });
    let client = server.client(MODERN);
    assert_eq!(client.fetch(&client.prepare(1, "tools/list", json!({}))).status, 401);
    assert_eq!(client.header("Authorization", "Bearer s3cret").call_text("ping", json!({})), "pong");
}
