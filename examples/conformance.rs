//! The fixtures that `@modelcontextprotocol/conformance` expects of a server, on the public API.
//!
//! `--listen ADDR` serves them over HTTP. `--stdio legacy` and `--stdio modern` make a child that speaks only that era.
//! The handlers are the same in all three: the library turns `input_required` into real requests for a legacy client.

use mcploop::{Builder, Handle, Kind, LogLevel, Prompt, Protocol, Reply, Request, Resource, Tool, typed};
use serde::Deserialize;
use serde_json::{Value, json};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::time::Duration;

/// One pixel.
const PNG: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGNQaEgAAAHEAQHHmVStAAAAAElFTkSuQmCC";
/// Four samples of silence.
const WAV: &str = "UklGRigAAABXQVZFZm10IBAAAAABAAEAQB8AAEAfAAABAAgAZGF0YQQAAACAgICA";
const STEP: Duration = Duration::from_millis(50);
const INVALID_PARAMS: i32 = -32602;
const MISSING_CAPABILITY: i32 = -32021;

fn main() -> io::Result<()> {
    let builder = Builder::new().name("mcploop-conformance");
    let args: Vec<String> = std::env::args().skip(1).collect();
    let builder = match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["--listen", address] => builder.http(address),
        ["--stdio", "legacy"] => builder.stdio().protocol(Protocol::Legacy),
        ["--stdio", "modern"] => builder.stdio().protocol(Protocol::Modern),
        _ => {
            eprintln!("usage: conformance --listen ADDR | --stdio legacy | --stdio modern");
            std::process::exit(2);
        }
    };
    let groups = [content, notifications, schemas, questions, rounds, resources, prompts];
    let server = groups.iter().fold(builder, |builder, add| add(builder)).bind()?;
    for address in server.local_addrs() {
        println!("listening on http://{address}/mcp");
    }
    server.run().map(drop)
}

fn text(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

fn image() -> Value {
    json!({"type": "image", "mimeType": "image/png", "data": PNG})
}

fn embedded(uri: &str) -> Value {
    json!({"type": "resource", "resource": {"uri": uri, "mimeType": "text/plain", "text": "Embedded text."}})
}

fn from_user(content: Value) -> Value {
    json!({"role": "user", "content": content})
}

fn takes_string(name: &str) -> Value {
    json!({"type": "object", "properties": {name: {"type": "string"}}, "required": [name]})
}

fn content(builder: Builder) -> Builder {
    let audio = json!({"type": "audio", "mimeType": "audio/wav", "data": WAV});
    let tools = [
        ("test_simple_text", vec![text("This is a simple text response for testing.")]),
        ("test_image_content", vec![image()]),
        ("test_audio_content", vec![audio]),
        ("test_embedded_resource", vec![embedded("test://embedded-resource")]),
        ("test_multiple_content_types", vec![text("Three kinds:"), image(), embedded("test://mixed-content-resource")]),
    ];
    let builder = tools.into_iter().fold(builder, |builder, (name, content)| {
        let result = json!({"content": content});
        builder.tool(Tool::new(name, "Returns fixed content."), move |_, reply| reply.result(&result))
    });
    builder.tool(Tool::new("test_error_handling", "Always fails."), |_, reply| reply.fail("It failed, as it should."))
}

fn notifications(builder: Builder) -> Builder {
    fn log(reply: &Reply, step: u32) -> bool {
        reply.log(LogLevel::Info, &format!("step {step}"))
    }
    fn progress(reply: &Reply, step: u32) -> bool {
        reply.progress(f64::from(step * 50), Some(100.0), None)
    }
    let (tools, prompts) = (builder.handle(), builder.handle());
    builder
        .tool(Tool::new("test_tool_with_logging", "Logs three lines."), |_, reply| three_steps(reply, 0, log))
        .tool(Tool::new("test_logging_tool", "Logs three lines."), |_, reply| three_steps(reply, 0, log))
        .tool(Tool::new("test_tool_with_progress", "Reports progress."), |_, reply| three_steps(reply, 0, progress))
        .tool(Tool::new("test_trigger_tool_change", "Adds or removes a tool."), toggle(tools, Kind::Tool))
        .tool(Tool::new("test_trigger_prompt_change", "Adds or removes a prompt."), toggle(prompts, Kind::Prompt))
}

fn three_steps(reply: Reply, step: u32, report: fn(&Reply, u32) -> bool) {
    if step == 3 {
        return reply.text("Done.");
    }
    report(&reply, step);
    reply.after(STEP, move |reply| three_steps(reply, step + 1, report));
}

fn toggle(handle: Handle, kind: Kind) -> impl FnMut(Request<'_>, Reply) {
    let mut present = false;
    move |_, reply| {
        let (name, description) = ("transient", "Comes and goes.");
        present = !present;
        let changed = match kind {
            _ if !present => {
                handle.remove(kind, name);
                Ok(())
            }
            Kind::Tool => handle.add(Tool::new(name, description), |_, reply| reply.text("Here.")),
            _ => handle.add(Prompt::new(name, description), |_, reply| reply.text("Here.")),
        };
        match changed {
            Ok(()) => reply.text("The list has changed."),
            Err(error) => reply.fail(&error.to_string()),
        }
    }
}

fn schemas(builder: Builder) -> Builder {
    let string = json!({"type": "string"});
    // The suite checks that each of these keywords survives.
    let contact = json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "$defs": {"address": {"$anchor": "addressDef", "type": "object", "properties": {"street": string, "city": string}}},
        "properties": {
            "name": string, "phone": string, "email": string,
            "address": {"$ref": "#/$defs/address"},
            "contactMethod": {"type": "string", "enum": ["phone", "email"]},
        },
        "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
        "if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
        "then": {"required": ["phone"]},
        "else": {"required": ["email"]},
        "additionalProperties": false,
    });
    let region = json!({"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}});
    let mirror = |request: Request<'_>, reply: Reply| reply.text(request.params());
    builder
        .tool(Tool::new("json_schema_2020_12_tool", "Has a JSON Schema 2020-12.").input_schema(contact), mirror)
        .tool(Tool::new("test_header_parameter", "Has an argument in a header.").input_schema(region), mirror)
}

fn form(message: &str, properties: Value) -> Value {
    let schema = json!({"type": "object", "properties": properties});
    json!({"method": "elicitation/create", "params": {"message": message, "requestedSchema": schema}})
}

fn name_form() -> Value {
    form("Who are you?", json!({"name": {"type": "string"}}))
}

fn confirmation() -> Value {
    form("Go on?", json!({"ok": {"type": "boolean"}}))
}

fn sample(prompt: &str) -> Value {
    json!({"method": "sampling/createMessage", "params": {"messages": [from_user(text(prompt))], "maxTokens": 100}})
}

fn roots() -> Value {
    json!({"method": "roots/list", "params": {}})
}

/// Asks until every question has a well-formed answer, and then shows the answers.
fn ask(request: Request<'_>, reply: Reply, questions: &Value, state: Option<&str>) {
    let keys = questions.as_object().into_iter().flat_map(|questions| questions.keys());
    let answers: Option<Vec<&str>> =
        keys.map(|key| request.input_response(key).filter(|answer| answer.starts_with('{'))).collect();
    match answers {
        None => reply.input_required(questions, state),
        Some(_) if request.state().as_deref() != state => reply.error(INVALID_PARAMS, "the state is not the one given"),
        Some(answers) => reply.text(&format!("state-ok, and the client answered: {}", answers.join(", "))),
    }
}

fn questions(builder: Builder) -> Builder {
    let defaults = json!({
        "name": {"type": "string", "default": "John Doe"},
        "age": {"type": "integer", "default": 30},
        "score": {"type": "number", "default": 95.5},
        "status": {"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
        "verified": {"type": "boolean", "default": true},
    });
    let options = ["option1", "option2", "option3"];
    let titled = [1, 2, 3].map(|n| json!({"const": format!("value{n}"), "title": format!("Choice {n}")}));
    let enums = json!({
        "untitledSingle": {"type": "string", "enum": options},
        "titledSingle": {"type": "string", "oneOf": titled},
        "legacyEnum": {"type": "string", "enum": ["opt1", "opt2", "opt3"], "enumNames": ["One", "Two", "Three"]},
        "untitledMulti": {"type": "array", "items": {"type": "string", "enum": options}},
        "titledMulti": {"type": "array", "items": {"anyOf": titled}},
    });
    let all = json!({"user_name": name_form(), "greeting": sample("Say hello."), "client_roots": roots()});
    // Nobody can guess it, so nobody can forge it.
    let secret = format!("{:016x}", RandomState::new().hash_one(0));
    let tools = [
        ("test_elicitation_sep1034_defaults", json!({"form": form("Check these.", defaults)}), None),
        ("test_elicitation_sep1330_enums", json!({"form": form("Choose.", enums)}), None),
        ("test_streaming_elicitation", json!({"confirm": confirmation()}), None),
        ("test_input_required_result_elicitation", json!({"user_name": name_form()}), None),
        ("test_input_required_result_sampling", json!({"capital_question": sample("Name a capital.")}), None),
        ("test_input_required_result_list_roots", json!({"client_roots": roots()}), None),
        ("test_input_required_result_request_state", json!({"confirm": confirmation()}), Some("asked".to_owned())),
        ("test_input_required_result_multiple_inputs", all, Some("asked".to_owned())),
        ("test_input_required_result_tampered_state", json!({"confirm": confirmation()}), Some(secret)),
    ];
    tools.into_iter().fold(builder, |builder, (name, questions, state)| {
        let tool = Tool::new(name, "Puts fixed questions to the client.");
        builder.tool(tool, move |request, reply| ask(request, reply, &questions, state.as_deref()))
    })
}

/// Tools whose questions depend on the request.
fn rounds(builder: Builder) -> Builder {
    fn argument(request: Request<'_>, name: &str) -> String {
        request.raw_argument(name).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }
    let sampling = Tool::new("test_sampling", "Asks the client's model.").input_schema(takes_string("prompt"));
    let elicitation = Tool::new("test_elicitation", "Asks the user.").input_schema(takes_string("message"));
    builder
        .tool(sampling, |request, reply| {
            ask(request, reply, &json!({"completion": sample(&argument(request, "prompt"))}), None)
        })
        .tool(elicitation, |request, reply| {
            let account = json!({"username": {"type": "string"}, "email": {"type": "string"}});
            ask(request, reply, &json!({"account": form(&argument(request, "message"), account)}), None)
        })
        .tool(Tool::new("test_missing_capability", "Needs sampling."), |request, reply| {
            match request.client_capability("sampling") {
                Some(_) => ask(request, reply, &json!({"completion": sample("Say hello.")}), None),
                None => {
                    let data = json!({"requiredCapabilities": {"sampling": {}}});
                    reply.error_with_data(MISSING_CAPABILITY, "this tool needs sampling", data)
                }
            }
        })
        .tool(Tool::new("test_input_required_result_capabilities", "Asks what can be answered."), |request, reply| {
            let questions = [("sampling", sample("Say hello.")), ("elicitation", name_form()), ("roots", roots())];
            match questions.into_iter().find(|(capability, _)| request.client_capability(capability).is_some()) {
                Some((key, question)) => ask(request, reply, &json!({key: question}), None),
                None => reply.text("This client takes no questions."),
            }
        })
        .tool(Tool::new("test_input_required_result_multi_round", "Asks twice."), |request, reply| {
            let second = json!({"step2": form("Which colour?", json!({"color": {"type": "string"}}))});
            match (request.state().as_deref(), request.input_response("step1")) {
                (Some("first"), Some(_)) => reply.input_required(second, Some("second")),
                (Some("second"), _) => ask(request, reply, &second, Some("second")),
                _ => reply.input_required(json!({"step1": name_form()}), Some("first")),
            }
        })
}

fn resources(builder: Builder) -> Builder {
    let described = |resource: Resource, mime_type| resource.description("A fixture.").mime_type(mime_type);
    let plain = |uri, name| described(Resource::new(uri, name), "text/plain");
    let template = described(Resource::template("test://template/{id}/data", "template"), "application/json");
    builder
        .resource(plain("test://static-text", "static-text"), |_, reply| reply.text("Text that never changes."))
        .resource(plain("test://watched-resource", "watched"), |_, reply| reply.text("Text to subscribe to."))
        .resource(described(Resource::new("test://static-binary", "static-binary"), "image/png"), |request, reply| {
            reply.result(json!({"contents": [{"uri": request.name(), "mimeType": "image/png", "blob": PNG}]}))
        })
        .resource(template, |request, reply| reply.structured(&json!({"id": request.variable("id")})))
}

fn prompts(builder: Builder) -> Builder {
    #[derive(Deserialize)]
    struct Pair {
        arg1: String,
        arg2: String,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Embedding {
        resource_uri: String,
    }
    fn show(reply: Reply, content: Value) {
        reply.result(json!({"messages": [from_user(content), from_user(text("Describe this."))]}));
    }
    let pair = Prompt::new("test_prompt_with_arguments", "Repeats two arguments.");
    let pair = pair.argument("arg1", "The first.", true).argument("arg2", "The second.", true);
    let embedding = Prompt::new("test_prompt_with_embedded_resource", "Embeds a resource.");
    let embedding = embedding.argument("resourceUri", "Its URI.", true);
    builder
        .prompt(Prompt::new("test_simple_prompt", "Has no arguments."), |_, reply| reply.text("A simple prompt."))
        .prompt(pair, typed(|Pair { arg1, arg2 }, reply| reply.text(&format!("arg1='{arg1}', arg2='{arg2}'"))))
        .prompt(embedding, typed(|Embedding { resource_uri }, reply| show(reply, embedded(&resource_uri))))
        .prompt(Prompt::new("test_prompt_with_image", "Holds an image."), |_, reply| show(reply, image()))
        .prompt(Prompt::new("test_input_required_result_prompt", "Asks for context."), |request, reply| {
            let context = form("In which context?", json!({"context": {"type": "string"}}));
            ask(request, reply, &json!({"user_context": context}), None)
        })
        .completion(|request, reply| {
            let params: Value = serde_json::from_str(request.params()).unwrap_or_default();
            let typed = params["argument"]["value"].as_str().unwrap_or_default();
            let values: Vec<_> =
                ["test", "testing", "trial"].into_iter().filter(|word| word.starts_with(typed)).collect();
            reply.result(json!({"completion": {"total": values.len(), "values": values, "hasMore": false}}))
        })
}
