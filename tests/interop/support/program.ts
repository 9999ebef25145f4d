import assert from "node:assert/strict";
import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { eventually } from "./wait.ts";

/** A running command with its output so far. It leads a process group, as a shell's job does. */
export class Program {
  readonly child: ChildProcessWithoutNullStreams;
  readonly pid: number;
  stdout = "";
  stderr = "";
  /** The exit status or the fatal signal, once the output is complete. */
  outcome: number | NodeJS.Signals | undefined;

  constructor([command, ...args]: string[], cwd: string, env: NodeJS.ProcessEnv) {
    this.child = spawn(command, args, { cwd, env, detached: true });
    this.child.on("error", (error) => (this.stderr += `${error}\n`));
    this.child.stdin.on("error", (error) => (this.stderr += `${error}\n`));
    assert.ok(this.child.pid, `cannot start ${command}; has .ci/setup run, and is .ci/env sourced?`);
    this.pid = this.child.pid;
    this.child.stdout.setEncoding("utf8").on("data", (text: string) => (this.stdout += text));
    this.child.stderr.setEncoding("utf8").on("data", (text: string) => (this.stderr += text));
    this.child.on("close", (status, signal) => (this.outcome = status ?? signal ?? undefined));
  }

  /** Waits for stdout to match. */
  async printed(pattern: RegExp): Promise<RegExpMatchArray> {
    await eventually(() => assert.ok(pattern.test(this.stdout) || this.outcome !== undefined, `no ${pattern} yet`));
    return this.stdout.match(pattern) ?? assert.fail(`ended with ${this.outcome} before it printed ${pattern}`);
  }

  ended(withinMs?: number): Promise<number | NodeJS.Signals> {
    return eventually(() => this.outcome ?? assert.fail(`${this.child.spawnfile} is still running`), withinMs);
  }

  /** Waits for exit status 0, and gives stdout. */
  async succeeded(withinMs?: number): Promise<string> {
    assert.equal(await this.ended(withinMs), 0, `${this.child.spawnargs.join(" ")} failed`);
    return this.stdout;
  }

  /** What a terminal does for Ctrl-C: SIGINT to the whole group. */
  interrupt(): void {
    assert.equal(this.outcome, undefined, "it ended before it was interrupted");
    process.kill(-this.pid, "SIGINT");
  }
}
