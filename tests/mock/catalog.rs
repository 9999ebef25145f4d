//! Lists, the prompt `greet`, resources and subscriptions.

use crate::options::options;
use crate::protocol::is_modern;
use crate::tools;
use crate::wire::{self, Message, lock};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

const SUBSCRIPTION_ID: &str = "io.modelcontextprotocol/subscriptionId";

pub static ADDED_TOOLS: Mutex<Vec<Value>> = Mutex::new(Vec::new());
static SUBSCRIBED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
/// The filter of each open `subscriptions/listen`, by its id.
static LISTENS: Mutex<BTreeMap<String, Value>> = Mutex::new(BTreeMap::new());

pub fn definition(name: &str) -> Value {
    json!({ "name": name, "description": format!("The {name} tool"), "inputSchema": { "type": "object" } })
}

pub fn serve(request: &Message) {
    let name = &options().name;
    match request.method.as_str() {
        "tools/list" => {
            let mut tools = options().tools.clone().unwrap_or_else(|| tools::NAMES.map(definition).into());
            tools.extend((0..options().filler_tools).map(|number| definition(&format!("filler-{number}"))));
            tools.extend(lock(&ADDED_TOOLS).iter().cloned());
            reply_page(request, "tools", &tools);
            if options().notify_after_list {
                announce_tools();
            }
        }
        "prompts/list" => {
            reply_page(request, "prompts", &[json!({ "name": "greet", "arguments": [{ "name": "who" }] })])
        }
        "resources/list" => {
            let resources: Vec<_> = options().resource.iter().map(|uri| json!({ "uri": uri, "name": name })).collect();
            reply_page(request, "resources", &resources);
        }
        "resources/templates/list" => {
            let template = json!({ "uriTemplate": format!("mock://{name}/items/{{id}}"), "name": "item" });
            reply_page(request, "resourceTemplates", &[template]);
        }
        "prompts/get" if request.param("name") == "greet" => {
            let text = format!("{name} greets {}", request.param("arguments")["who"].as_str().unwrap_or("you"));
            request.reply(json!({ "messages": [{ "role": "user", "content": { "type": "text", "text": text } }] }));
        }
        "prompts/get" => request.refuse(-32602, "no such prompt"),
        "resources/read" => {
            let uri = request.text_param("uri");
            let is_item = uri.starts_with(&format!("mock://{name}/items/")) && !uri.ends_with("/missing");
            if is_item || options().resource.contains(&uri) {
                request.reply_cacheable(json!({ "contents": [{ "uri": uri, "text": name }] }));
            } else {
                request.refuse(if is_modern() { -32602 } else { -32002 }, "no such resource");
            }
        }
        "completion/complete" => {
            let reference = request.param("ref");
            let target = reference.get("name").unwrap_or(&reference["uri"]);
            request.reply(json!({ "completion": { "values": [name, target] } }));
        }
        _ => request.refuse(-32601, "no such method"),
    }
}

fn reply_page(request: &Message, key: &str, items: &[Value]) {
    let size = options().page_size.unwrap_or(items.len());
    let start = match request.param("cursor").as_str() {
        None => 0,
        Some(cursor) => cursor.parse().unwrap_or(size),
    };
    let end = start + size;
    let mut result = json!({ key: items[start.min(items.len())..end.min(items.len())] });
    let cursor = match options().cursor.as_str() {
        "repeat" => Some("again".into()),
        "empty" => Some(String::new()),
        "endless" => Some(end.to_string()),
        "empty-once" if start == 0 => Some(String::new()),
        _ => (end < items.len()).then(|| end.to_string()),
    };
    if let Some(cursor) = cursor {
        result["nextCursor"] = cursor.into();
    }
    request.reply_cacheable(result);
}

/// A URI that ends in `refused` cannot be subscribed to.
pub fn subscribe(request: &Message) {
    let uri = request.text_param("uri");
    if uri.ends_with("refused") {
        return request.refuse(-32603, "this resource cannot be watched");
    }
    if request.method == "resources/subscribe" {
        lock(&SUBSCRIBED).insert(uri);
    } else {
        lock(&SUBSCRIBED).remove(&uri);
    }
    request.reply(json!({}));
}

pub fn listen(request: &Message) {
    let filter = request.param("notifications");
    notify_listener(&request.id, "notifications/subscriptions/acknowledged", json!({ "notifications": filter }));
    lock(&LISTENS).insert(request.id.clone(), filter);
}

pub fn end_listen(id: &str) {
    lock(&LISTENS).remove(id);
}

fn notify_listener(id: &str, method: &str, mut params: Value) {
    params["_meta"] = json!({ SUBSCRIPTION_ID: serde_json::from_str::<Value>(id).unwrap_or_default() });
    wire::notify(method, params);
}

/// Returns how many were told.
fn notify_listeners(method: &str, params: Value, wants: impl Fn(&Value) -> bool) -> usize {
    let listens = lock(&LISTENS);
    let wanting: Vec<_> = listens.iter().filter(|(_, filter)| wants(filter)).collect();
    wanting.iter().for_each(|(id, _)| notify_listener(id, method, params.clone()));
    wanting.len()
}

pub fn announce_tools() {
    const METHOD: &str = "notifications/tools/list_changed";
    if is_modern() {
        notify_listeners(METHOD, json!({}), |filter| filter["toolsListChanged"] == true);
    } else {
        wire::notify(METHOD, json!({}));
    }
}

/// Returns whether anyone had subscribed.
pub fn announce_update(uri: &str) -> bool {
    const METHOD: &str = "notifications/resources/updated";
    if is_modern() {
        let wants =
            |filter: &Value| filter["resourceSubscriptions"].as_array().is_some_and(|all| all.contains(&uri.into()));
        return notify_listeners(METHOD, json!({ "uri": uri }), wants) > 0;
    }
    let subscribed = lock(&SUBSCRIBED).contains(uri);
    if subscribed {
        wire::notify(METHOD, json!({ "uri": uri }));
    }
    subscribed
}
