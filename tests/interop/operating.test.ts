// What an operator relies on: metrics, restarts and systemd units.

import assert from "node:assert/strict";
import { readFileSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { assertEcho, assertQuestions, connect, connectAll } from "./support/clients.ts";
import { type Gateway, INTEROP, ROOT, type Sandbox, sandboxed } from "./support/sandbox.ts";
import { everything } from "./support/servers.ts";

interface Sample {
  name: string;
  labels: Record<string, string>;
  value: number;
  type: string;
}

async function scrape(box: Sandbox, { origin }: Gateway): Promise<Sample[]> {
  const response = await fetch(`${origin}/metrics`);
  assert.match(response.headers.get("content-type") ?? "", /^text\/plain; version=0\.0\.4/);
  const parser = box.start(["python", join(INTEROP, "peers/parse_metrics.py")]);
  parser.child.stdin.end(await response.text());
  return JSON.parse(await parser.succeeded()) as Sample[];
}

sandboxed("Prometheus's parser reads /metrics, whose histogram counts the calls", async (box) => {
  const gateway = await box.serve(box.config({ everything }));
  const client = await connect(box, "typescript-1", { http: gateway.url });
  for (let call = 0; call < 7; call++) await assertEcho(client, "everything__echo");

  const samples = await scrape(box, gateway);
  assert.deepEqual(
    samples.filter(({ type }) => type === "unknown"),
    [],
  );
  const series = samples.map(({ name, labels }) => name + JSON.stringify(labels));
  assert.equal(new Set(series).size, series.length, "a series appears twice");

  const latency = samples.filter(({ type, labels }) => type === "histogram" && labels.server === "everything");
  const buckets = latency.filter(({ name }) => name.endsWith("_bucket"));
  const counts = buckets.map(({ value }) => value);
  assert.deepEqual(
    counts,
    counts.toSorted((a, b) => a - b),
    "buckets are cumulative",
  );
  assert.deepEqual([buckets.at(-1)?.labels.le, counts.at(-1)], ["+Inf", 7]);
  assert.equal(latency.find(({ name }) => name.endsWith("_count"))?.value, 7);
});

for (const signal of ["SIGTERM", "SIGKILL"] as const) {
  sandboxed(`every client carries on after ${signal} and a new start of mcploop`, async (box) => {
    const config = box.config({ everything });
    const first = await box.serve(config);
    const clients = await connectAll(box, { http: first.url });
    for (const client of clients) await assertEcho(client, "everything__echo");

    first.program.child.kill(signal);
    await first.program.ended();
    await box.serve(config, new URL(first.origin).host);

    for (const client of clients) {
      await assertEcho(client, "everything__echo");
      // These need the capabilities that the client declared to the first instance.
      await assertQuestions(client, "everything__");
    }
  });
}

sandboxed("systemd-analyze has no complaint about the example units", async (box) => {
  const examples = join(ROOT, "examples/systemd");
  const names = readdirSync(examples).filter((name) => /\.(service|socket)$/.test(name));
  assert.ok(names.length >= 2, "there is a service and a socket");
  // It insists that the commands exist, so they are pointed at this build.
  const units = names.map((name) => {
    const unit = readFileSync(join(examples, name), "utf8");
    return box.file(name, unit.replaceAll(/^(Exec\w+=)\S*mcploop\b/gm, `$1${box.mcploop}`));
  });
  const verify = box.start(["systemd-analyze", "verify", "--man=no", ...units]);
  await verify.succeeded();
  // A misspelt key is only a warning to it.
  assert.deepEqual(
    verify.stderr.split("\n").filter((line) => line.includes("mcploop")),
    [],
  );
});
