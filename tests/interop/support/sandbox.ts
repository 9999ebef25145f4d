import assert from "node:assert/strict";
import { copyFileSync, existsSync, mkdirSync, mkdtempSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, join, resolve } from "node:path";
import { type TestContext, test } from "node:test";
import { type Process, argumentsOf, executableOf, kill, liveProcess, liveProcesses } from "./processes.ts";
import { Program } from "./program.ts";
import { eventually } from "./wait.ts";

export const INTEROP = resolve(import.meta.dirname, "..");
export const ROOT = resolve(INTEROP, "../..");
export const TARGET = resolve(ROOT, process.env.CARGO_TARGET_DIR ?? "target");

const BINARY = process.env.INTEROP_BINARY ?? join(TARGET, "debug/mcploop");
// The SDKs add the login variables to what they launch, so all clients need the same ones.
const INHERITED = ["PATH", "LOGNAME", "SHELL", "TERM", "USER", "UV_CACHE_DIR", "UV_PYTHON_DOWNLOADS", "RUST_LOG"];
const TEST_TIMEOUT_MS = 600_000;
const LOG_LINES_SHOWN = 40;

export interface Gateway {
  program: Program;
  /** Such as `http://127.0.0.1:41234`. */
  origin: string;
  /** The merged endpoint. */
  url: string;
}

/** `memory` for the interpreter that runs `mcp-server-memory`, and nothing for a wrapper around it. */
function serverName(candidate: Process): string | undefined {
  const [interpreter = "", script = ""] = argumentsOf(candidate).map((argument) => basename(argument));
  return /^(node|python)/.test(interpreter) ? script.match(/^mcp-server-(\w+)$/)?.[1] : undefined;
}

/** One test's own home folder, and every process that descends from the test's commands. */
export class Sandbox {
  readonly home = realpathSync(mkdtempSync(join(tmpdir(), "mcploop-")));
  readonly env: Record<string, string> = { HOME: this.home, npm_config_update_notifier: "false" };
  readonly #programs: Program[] = [];
  readonly #known = new Set<string>();
  readonly #cleanups: (() => Promise<unknown>)[] = [];

  constructor() {
    for (const name of INHERITED) {
      const value = process.env[name];
      if (value) this.env[name] = value;
    }
    for (const kind of ["CONFIG_HOME", "STATE_HOME", "CACHE_HOME", "RUNTIME_DIR"]) {
      this.env[`XDG_${kind}`] = this.folder(kind.toLowerCase());
    }
  }

  /** A copy of the binary, so that a daemon that has left the tree is still known by its executable. */
  get mcploop(): string {
    const path = join(this.home, "mcploop");
    if (!existsSync(path)) copyFileSync(BINARY, path);
    return path;
  }

  folder(name: string): string {
    const path = join(this.home, name);
    mkdirSync(path, { recursive: true, mode: 0o700 });
    return path;
  }

  file(name: string, content: string): string {
    const path = join(this.home, name);
    writeFileSync(path, content, { mode: 0o600 });
    return path;
  }

  /** Writes a config file and gives the arguments that name it. */
  config(mcpServers: object, name = "servers.json"): string[] {
    return ["--config", this.file(name, JSON.stringify({ mcpServers }))];
  }

  start(command: string[], { cwd = this.home, env = this.env as NodeJS.ProcessEnv } = {}): Program {
    const program = new Program(command, cwd, env);
    this.#programs.push(program);
    this.adopt(program.pid);
    return program;
  }

  /** Starts a command that announces its endpoint as `mcploop serve` does. */
  async listening(command: string[]): Promise<Gateway> {
    const program = this.start(command);
    const [, origin] = await program.printed(/^listening on (http:\/\/\S+)\/mcp\n/m);
    return { program, origin, url: `${origin}/mcp` };
  }

  /** Runs `mcploop serve` and waits until its servers are up. */
  async serve(args: string[], address = "127.0.0.1:0"): Promise<Gateway> {
    const gateway = await this.listening([this.mcploop, "serve", "--listen", address, ...args]);
    await eventually(async () => assert.equal((await fetch(`${gateway.origin}/readyz`)).status, 200));
    return gateway;
  }

  /** Counts a process that a library started for this test as the test's own. */
  adopt(pid: number): void {
    const started = liveProcess(pid);
    if (started) this.#known.add(started.identity);
  }

  defer(cleanup: () => Promise<unknown>): void {
    this.#cleanups.unshift(cleanup);
  }

  /** The test's live processes. One that has been seen here is still found once it is an orphan. */
  processes(): Process[] {
    const all = liveProcesses();
    const own = new Set(all.filter((p) => this.#known.has(p.identity) || executableOf(p)?.startsWith(`${this.home}/`)));
    for (const parent of own) {
      this.#known.add(parent.identity);
      for (const child of all) if (child.parent === parent.pid) own.add(child);
    }
    return [...own];
  }

  /** The names of the reference servers that run, sorted, once for each process. */
  runningServers(): string[] {
    return this.processes()
      .flatMap((p) => serverName(p) ?? [])
      .toSorted();
  }

  killServer(name: string): void {
    kill(this.processes().find((p) => serverName(p) === name) ?? assert.fail(`${name} is not running`));
  }

  async nothingLeft(withinMs: number): Promise<void> {
    await eventually(
      () =>
        assert.deepEqual(
          this.processes().map((p) => argumentsOf(p).join(" ")),
          [],
        ),
      withinMs,
    );
  }

  showLogs(t: TestContext): void {
    for (const { child, stderr } of this.#programs.filter((program) => program.stderr)) {
      t.diagnostic(`${child.spawnargs.join(" ")}\n${stderr.split("\n").slice(-LOG_LINES_SHOWN).join("\n")}`);
    }
  }

  async destroy(): Promise<void> {
    this.processes();
    await Promise.allSettled(this.#cleanups.map((cleanup) => cleanup()));
    await eventually(() => {
      const left = this.processes();
      left.forEach(kill);
      assert.deepEqual(left, []);
    });
    rmSync(this.home, { recursive: true });
  }
}

/** A test with a sandbox of its own, which shows its programs' logs when it fails. */
export function sandboxed(name: string, body: (box: Sandbox, t: TestContext) => Promise<void>): void {
  test(name, { timeout: TEST_TIMEOUT_MS }, async (t) => {
    const box = new Sandbox();
    t.after(() => box.destroy());
    try {
      await body(box, t);
    } catch (error) {
      box.showLogs(t);
      throw error;
    }
  });
}
