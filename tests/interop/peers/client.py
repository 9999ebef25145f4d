"""The official Python client under remote control: client.py KIND TARGET_JSON.

It prints the negotiated revision, then answers one order a line: {} lists the
tools and {"tool", "args"} calls one. Each answer is {"value"} or {"error"}.
"""

import json
import sys
from typing import Any

import anyio
import anyio.to_thread
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.sse import sse_client

KIND = sys.argv[1]


async def elicit(context: object, params: object) -> types.ElicitResult:
    return types.ElicitResult(action="accept", content={"name": KIND})


async def sample(context: object, params: object) -> types.CreateMessageResult:
    content = types.TextContent(type="text", text=f"sampled by {KIND}")
    return types.CreateMessageResult(role="assistant", model="none", content=content)


def server_at(target: dict[str, Any]) -> Any:
    if "sse" in target:
        return sse_client(target["sse"])
    if "stdio" in target:
        launch = target["stdio"]
        return StdioServerParameters(**{key: launch[key] for key in ("command", "args", "env", "cwd")})
    return target["http"]


async def obey(client: Client, order: dict[str, Any]) -> object:
    if "tool" not in order:
        return [tool.name for tool in (await client.list_tools()).tools]
    result = await client.call_tool(order["tool"], order["args"])
    return result.model_dump(mode="json", by_alias=True)


def say(**answer: object) -> None:
    print(json.dumps(answer), flush=True)


async def main() -> None:
    async with Client(
        server_at(json.loads(sys.argv[2])),
        mode="legacy" if KIND == "python-legacy" else "auto",
        elicitation_callback=elicit,
        elicitation_capabilities=types.ElicitationCapability(),
        sampling_callback=sample,
        read_timeout_seconds=60,
    ) as client:
        say(value=client.protocol_version)
        while line := await anyio.to_thread.run_sync(sys.stdin.readline, abandon_on_cancel=True):
            try:
                say(value=await obey(client, json.loads(line)))
            except MCPError as error:
                say(error=str(error))


anyio.run(main)
