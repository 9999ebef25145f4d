// Each way to get the binary ends in one that does the main job away from the checkout.
// These tests compile, so this file is run by itself.

import assert from "node:assert/strict";
import { copyFileSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { connectAll } from "./support/clients.ts";
import { ROOT, type Sandbox, TARGET, sandboxed } from "./support/sandbox.ts";

const BUILD_MS = 550_000;

function cargo(box: Sandbox, ...args: string[]): Promise<string> {
  return box.start(["cargo", ...args], { cwd: ROOT, env: process.env }).succeeded(BUILD_MS);
}

/**
 * A debug build in the checkout's target folder, so that the dependencies are not compiled again.
 * It takes away target/debug/mcploop, which the next `cargo build` puts back.
 */
async function install(box: Sandbox, ...source: string[]): Promise<string> {
  const root = box.folder("installed");
  await cargo(box, "install", "--locked", "--debug", "--target-dir", TARGET, "--root", root, ...source);
  return join(root, "bin/mcploop");
}

async function assertMainJob(box: Sandbox, binary: string): Promise<void> {
  const { url, origin, program } = await box.listening([binary, "serve", "--listen", "127.0.0.1:0"]);
  for (const client of await connectAll(box, { http: url }, ["typescript-1", "typescript-2-auto"])) {
    assert.equal(await client.call("demo__add", { a: 19, b: 23 }), "42");
  }
  assert.match(await (await fetch(origin)).text(), /<title>/);
  program.interrupt();
  await program.succeeded();
  await box.nothingLeft(10_000);
}

sandboxed("the packaged crate installs and serves", async (box) => {
  await cargo(box, "package", "--locked", "--no-verify", "--allow-dirty");
  const version = readFileSync(join(ROOT, "Cargo.toml"), "utf8").match(/^version = "(.+)"$/m)?.[1];
  const unpacked = box.folder("unpacked");
  const crate = join(TARGET, `package/mcploop-${version}.crate`);
  await box.start(["tar", "-xzf", crate, "-C", unpacked, "--strip-components=1"]).succeeded();
  await assertMainJob(box, await install(box, "--path", unpacked));
});

sandboxed("cargo install --git installs the last commit, which serves", async (box) => {
  await assertMainJob(box, await install(box, "--git", pathToFileURL(ROOT).href, "mcploop"));
});

sandboxed("cargo build-static makes a binary without shared libraries, which serves", async (box) => {
  await cargo(box, "build-static");
  const binary = join(box.folder("static"), "mcploop");
  copyFileSync(join(TARGET, "release/mcploop"), binary);
  assert.doesNotMatch(
    await box.start(["readelf", "--program-headers", "--dynamic", binary]).succeeded(),
    /INTERP|NEEDED/,
  );
  await assertMainJob(box, binary);
});
