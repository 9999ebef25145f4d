//! A whole MCP server on stdin and stdout.

use mcploop::{Builder, Tool, typed};

#[derive(serde::Deserialize)]
struct Greeting {
    name: String,
}

fn main() -> std::io::Result<()> {
    let schema = r#"{"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}"#;
    let tool = Tool::new("greet", "Greets someone by name.").input_schema(schema);
    let greet = typed(|to: Greeting, reply| reply.text(&format!("Hello, {}!", to.name)));
    Builder::new().stdio().tool(tool, greet).bind()?.run().map(drop)
}
