// Reads the process table from /proc, so that the tests need not believe what mcploop reports.

import { readFileSync, readdirSync, readlinkSync } from "node:fs";

export interface Process {
  pid: number;
  parent: number;
  /** The pid with the start time, which stays unique when pids are reused. */
  identity: string;
}

/** What `read` gives, or nothing where the process is gone or is another user's. */
function attempt<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}

export function liveProcess(pid: number): Process | undefined {
  const stat = attempt(() => readFileSync(`/proc/${pid}/stat`, "latin1"));
  if (!stat) return undefined;
  const fields = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
  // A zombie is dead; whether an orphaned one is reaped is up to the machine's init.
  if (fields[0] === "Z") return undefined;
  return { pid, parent: Number(fields[1]), identity: `${pid}@${fields[19]}` };
}

export function liveProcesses(): Process[] {
  const pids = readdirSync("/proc").filter((entry) => /^\d+$/.test(entry));
  return pids.flatMap((pid) => liveProcess(Number(pid)) ?? []);
}

export function executableOf({ pid }: Process): string | undefined {
  return attempt(() => readlinkSync(`/proc/${pid}/exe`));
}

export function argumentsOf({ pid }: Process): string[] {
  return attempt(() => readFileSync(`/proc/${pid}/cmdline`, "utf8").split("\0").slice(0, -1)) ?? [];
}

export function kill({ pid, identity }: Process): void {
  if (liveProcess(pid)?.identity === identity) attempt(() => process.kill(pid, "SIGKILL"));
}
