// The five official clients behind one interface, so that each test runs against all of them.

import assert from "node:assert/strict";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";
import * as v2 from "@modelcontextprotocol/client";
import { StdioClientTransport as StdioV2 } from "@modelcontextprotocol/client/stdio";
import { Client as ClientV1 } from "@modelcontextprotocol/sdk/client/index.js";
import { SSEClientTransport as SseV1 } from "@modelcontextprotocol/sdk/client/sse.js";
import { StdioClientTransport as StdioV1 } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport as HttpV1 } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { CreateMessageRequestSchema, ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";
import { INTEROP, type Sandbox } from "./sandbox.ts";

export const LEGACY_CLIENTS = ["typescript-1", "typescript-2", "python-legacy"] as const;
export const MODERN_CLIENTS = ["typescript-2-auto", "python-auto"] as const;
export const CLIENTS = [...LEGACY_CLIENTS, ...MODERN_CLIENTS];
export type Kind = (typeof CLIENTS)[number];

export type Target = { http: string } | { sse: string } | { stdio: string[]; env?: Record<string, string> };

/** A client answers an elicitation with its kind as `name`, and a sampling request with `sampled by KIND`. */
export interface Client {
  kind: Kind;
  /** The revision that was negotiated. */
  revision: string | undefined;
  tools(): Promise<string[]>;
  /** The result's text. A JSON-RPC error and a result with `isError` both reject. */
  call(tool: string, args?: Record<string, unknown>): Promise<string>;
  close(): Promise<void>;
}

const INFO = { name: "interop", version: "1.0.0" };
const capabilities = { elicitation: {}, sampling: {} };

function elicited(kind: Kind) {
  return { action: "accept", content: { name: kind } } as const;
}

function sampled(kind: Kind) {
  return { role: "assistant", model: "none", content: { type: "text", text: `sampled by ${kind}` } } as const;
}

export function textOf(result: unknown): string {
  const { content, isError } = result as { content: { text?: string }[]; isError?: boolean };
  const text = content.map((block) => block.text ?? "").join("\n");
  if (isError) throw new Error(text);
  return text;
}

function launch(box: Sandbox, target: Extract<Target, { stdio: string[] }>) {
  const [command, ...args] = target.stdio;
  return { command, args, env: { ...box.env, ...target.env }, cwd: box.home, stderr: "ignore" as const };
}

function wrap(kind: Kind, revision: string | undefined, client: ClientV1 | v2.Client): Client {
  return {
    kind,
    revision,
    tools: async () => (await client.listTools()).tools.map((tool) => tool.name),
    call: async (name, args = {}) => textOf(await client.callTool({ name, arguments: args })),
    close: () => client.close(),
  };
}

async function typescript1(box: Sandbox, kind: Kind, target: Target): Promise<Client> {
  const client = new ClientV1(INFO, { capabilities });
  client.setRequestHandler(ElicitRequestSchema, () => elicited(kind));
  client.setRequestHandler(CreateMessageRequestSchema, () => sampled(kind));
  box.defer(() => client.close());
  const transport =
    "http" in target
      ? new HttpV1(new URL(target.http))
      : "sse" in target
        ? new SseV1(new URL(target.sse))
        : new StdioV1(launch(box, target));
  await client.connect(transport);
  return wrap(kind, transport instanceof HttpV1 ? transport.protocolVersion : undefined, client);
}

/** The 2.x client itself, for tests that need more than tools. With `root`, it offers that folder as its root. */
export async function connectSdk(box: Sandbox, kind: Kind, target: Target, root?: string): Promise<v2.Client> {
  const versionNegotiation = kind === "typescript-2-auto" ? ({ mode: "auto" } as const) : undefined;
  const client = new v2.Client(INFO, {
    capabilities: root ? { ...capabilities, roots: {} } : capabilities,
    versionNegotiation,
  });
  client.setRequestHandler("elicitation/create", () => elicited(kind));
  client.setRequestHandler("sampling/createMessage", () => sampled(kind));
  if (root) client.setRequestHandler("roots/list", () => ({ roots: [{ uri: pathToFileURL(root).href }] }));
  box.defer(() => client.close());
  await client.connect(
    "http" in target
      ? new v2.StreamableHTTPClientTransport(new URL(target.http))
      : "sse" in target
        ? new v2.SSEClientTransport(new URL(target.sse))
        : new StdioV2(launch(box, target)),
  );
  return client;
}

async function typescript2(box: Sandbox, kind: Kind, target: Target): Promise<Client> {
  const client = await connectSdk(box, kind, target);
  return wrap(kind, client.getNegotiatedProtocolVersion(), client);
}

/** Runs peers/client.py, which takes one order a line and answers each in turn. */
async function python(box: Sandbox, kind: Kind, target: Target): Promise<Client> {
  const described = "stdio" in target ? { stdio: launch(box, target) } : target;
  const program = box.start(["python", join(INTEROP, "peers/client.py"), kind, JSON.stringify(described)]);
  const lines = createInterface(program.child.stdout)[Symbol.asyncIterator]();
  async function answer<T>(order?: object): Promise<T> {
    if (order) program.child.stdin.write(`${JSON.stringify(order)}\n`);
    const line = await lines.next();
    assert.ok(!line.done, `${kind} has ended`);
    const { value, error } = JSON.parse(line.value) as { value: T; error?: string };
    if (error !== undefined) throw new Error(error);
    return value;
  }
  return {
    kind,
    revision: await answer<string>(),
    tools: () => answer({}),
    call: async (tool, args = {}) => textOf(await answer({ tool, args })),
    close: async () => {
      program.child.stdin.end();
      await program.succeeded();
    },
  };
}

export function connect(box: Sandbox, kind: Kind, target: Target): Promise<Client> {
  const open = kind === "typescript-1" ? typescript1 : kind.startsWith("typescript") ? typescript2 : python;
  return open(box, kind, target);
}

export function connectAll(box: Sandbox, target: Target, kinds: readonly Kind[] = CLIENTS): Promise<Client[]> {
  return Promise.all(kinds.map((kind) => connect(box, kind, target)));
}

export async function closeAll(clients: Client[]): Promise<void> {
  await Promise.all(clients.map((client) => client.close()));
}

/** Calls server-everything's `echo` with a message that no other call has. */
export async function assertEcho(client: Client, tool: string): Promise<void> {
  const message = `${client.kind} ${crypto.randomUUID()} "é😀"\n`;
  assert.equal(await client.call(tool, { message }), `Echo: ${message}`);
}

/** Has server-everything put both of its questions to the client. */
export async function assertQuestions(client: Client, prefix = ""): Promise<void> {
  assert.match(await client.call(`${prefix}trigger-elicitation-request`), new RegExp(`Name: ${client.kind}$`, "m"));
  const sample = await client.call(`${prefix}trigger-sampling-request`, { prompt: "hello" });
  assert.match(sample, new RegExp(`"sampled by ${client.kind}"`));
}
