import { setTimeout as pause } from "node:timers/promises";

/** Generous, because it only bounds a failure: npx and Python start slowly on a loaded machine. */
export const PATIENCE_MS = 60_000;
const POLL_MS = 25;

/** Repeats `check` until it stops throwing. Past the deadline, its last error is the failure. */
export async function eventually<T>(check: () => T | Promise<T>, withinMs = PATIENCE_MS): Promise<T> {
  const deadline = performance.now() + withinMs;
  for (;;) {
    try {
      return await check();
    } catch (error) {
      if (performance.now() > deadline) throw error;
    }
    await pause(POLL_MS);
  }
}
