// A server whose every string is markup. Shown as anything but text, it adds an element named `injected`.

import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";

function markup(place: string): string {
  return `"'></script><b id="injected">${place}</b>`;
}

const server = new McpServer({ name: markup("server"), version: markup("version") });
server.registerTool(markup("name"), {}, () => ({ content: [] }));
server.registerTool("crash", { description: markup("description") }, () => {
  console.error(markup("stderr"));
  process.exit(3);
});
await server.connect(new StdioServerTransport());
