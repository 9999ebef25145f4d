"""Serves MCP from Python through ctypes, with the loop on a thread of its own.

usage: python3 host.py path/to/libmcploop.so
"""

import ctypes
import json
import queue
import sys
from ctypes import POINTER, c_char_p, c_int, c_uint32, c_void_p
from typing import Any

OWN_THREAD = 0
ON_CALL = ctypes.CFUNCTYPE(None, c_void_p, c_void_p)

TOOLS: list[dict[str, Any]] = [
    {
        "name": "reverse",
        "description": "Reverses a text.",
        "inputSchema": {
            "type": "object",
            "properties": {"text": {"type": "string"}},
            "required": ["text"],
        },
    },
    {"name": "quit", "description": "Ends the program."},
]


def load(path: str) -> ctypes.CDLL:
    library = ctypes.CDLL(path)
    library.mcploop_last_error.restype = c_char_p
    library.mcploop_call_request.argtypes = [c_void_p]
    library.mcploop_call_request.restype = c_char_p

    def check(status: Any, _function: Any, _arguments: Any) -> Any:
        if status < 0:
            raise RuntimeError(library.mcploop_last_error().decode())
        return status

    signatures: dict[str, list[Any]] = {
        "mcploop_new": [c_char_p, POINTER(c_void_p)],
        "mcploop_add": [c_void_p, c_char_p, ON_CALL, c_void_p, c_void_p],
        "mcploop_start": [c_void_p, c_uint32, c_void_p, c_void_p],
        "mcploop_port": [c_void_p, c_uint32],
        "mcploop_call_finish": [c_void_p, c_char_p],
        "mcploop_free": [c_void_p],
    }
    for name, arguments in signatures.items():
        function = getattr(library, name)
        function.argtypes, function.restype, function.errcheck = arguments, c_int, check
    return library


def encode(value: object) -> bytes:
    return json.dumps(value).encode()


def result(text: str, *, is_error: bool = False) -> bytes:
    content = [{"type": "text", "text": text}]
    return encode({"result": {"content": content, "isError": is_error}})


def reverse(arguments: object) -> bytes:
    text = arguments.get("text") if isinstance(arguments, dict) else None
    if not isinstance(text, str):
        return result("The argument `text` must be a string.", is_error=True)
    return result(text[::-1])


def serve(library: ctypes.CDLL, calls: "queue.SimpleQueue[int]") -> None:
    while True:
        call = calls.get()
        request = json.loads(library.mcploop_call_request(call))
        if request["name"] == "quit":
            library.mcploop_call_finish(call, result("bye"))
            return
        library.mcploop_call_finish(call, reverse(request["arguments"]))


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    library = load(sys.argv[1])
    calls: queue.SimpleQueue[int] = queue.SimpleQueue()
    # It runs on the loop's thread, so it only passes the call on. It must outlive the server.
    on_call = ON_CALL(lambda _user, call: calls.put(call))

    server = c_void_p()
    config = {"name": "python-host", "listen": ["127.0.0.1:0"]}
    library.mcploop_new(encode(config), ctypes.byref(server))
    try:
        for tool in TOOLS:
            library.mcploop_add(server, encode({"tool": tool}), on_call, None, None)
        library.mcploop_start(server, OWN_THREAD, None, None)
        port = library.mcploop_port(server, 0)
        print(f"listening on http://127.0.0.1:{port}/mcp", flush=True)
        serve(library, calls)
    finally:
        library.mcploop_free(server)


if __name__ == "__main__":
    main()
