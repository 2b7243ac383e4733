// The packed tarball, installed outside the checkout.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { test } from "node:test";

import { kill, line, programs } from "./programs.js";

function examples(page: string) {
  const blocks = readFileSync(page, "utf8").matchAll(/^```(?:js|ts)\n([^]*?)^```/gm);
  return Array.from(blocks, ([, code]) => code);
}

test("the packed tarball", { timeout: 600_000 }, async (t) => {
  const { folder, run, finish, gateway, broker, echo } = programs(t);
  const inFolder = { cwd: folder, encoding: "utf8" };
  execFileSync("npm", ["pack", "--silent", "--pack-destination", folder]);
  writeFileSync(join(folder, "package.json"), '{"type":"module"}');
  const tarball = readdirSync(folder).find((name) => name.endsWith(".tgz"));
  execFileSync(
    "npm",
    ["install", "--silent", "--prefer-offline", "--no-audit", `./${tarball}`],
    inFolder,
  );

  let server = await broker("--retain", "/components");
  const first = await gateway("--writable", "/site");
  const start = (code) => {
    writeFileSync(join(folder, "example.js"), code.replace("127.0.0.1:8765", first.address));
    return run(process.execPath, "example.js");
  };
  const publish = (kw) => finish("fims", "send", "pub", "/components/ess_1/active_power", kw);
  await Promise.all([echo("/ess/1/soc", "87"), echo("/site/mode", "{}"), publish("500")]);
  const [program] = examples("../../README.md");

  await t.test("it has its README and licences", () => {
    const files = readdirSync(join(folder, "node_modules/fims-flow"));
    assert.deepEqual(files.sort(), [
      "LICENSE-APACHE",
      "LICENSE-MIT",
      "README.md",
      "dist",
      "package.json",
    ]);
  });

  await t.test("its types check without the DOM library", () => {
    const exported = 'import type { Body, ConnectOptions } from "fims-flow";';
    const used = "export const used: [Body, ConnectOptions] = [{ kw: 1 }, { timeoutMs: 1 }];";
    const console = "declare const console: Record<'log' | 'warn', (...all: unknown[]) => void>;";
    writeFileSync(join(folder, "typed.ts"), [exported, console, used, program].join("\n"));
    const flags = "--strict --noEmit --lib es2022 --target es2022 --module nodenext typed.ts";
    execFileSync(resolve("../../node_modules/.bin/tsc"), flags.split(" "), {
      ...inFolder,
      stdio: "inherit",
    });
  });

  await t.test("the manual's examples run", async () => {
    for (const code of [...examples("README.md"), examples("../../docs/typescript.md")[0]]) {
      const child = start(code);
      assert.equal(await line(child.stdout, /(.+)/), "87");
      child.kill();
    }
  });

  await t.test("the README's program outlasts restarts of gateway and broker", async () => {
    const child = start(program);
    const [output, notices] = [child.stdout, child.stderr].map((stream) =>
      createInterface(stream)[Symbol.asyncIterator](),
    );
    const prints = async (text) => assert.equal((await output.next()).value, text);
    const tells = async (pattern) => {
      for (let next; !pattern.test((next = await notices.next()).value);) assert.ok(!next.done);
    };
    await prints("87");
    await prints("/components/ess_1/active_power 500");

    await kill(first.child);
    await tells(/connection to the gateway has been lost/);
    await publish("501");
    await gateway("--listen", first.address);
    await tells(/gateway is back/);
    await prints("/components/ess_1/active_power 501");

    await kill(server);
    await tells(/broker/);
    server = await broker("--retain", "/components");
    await publish("502");
    await prints("/components/ess_1/active_power 502");
  });
});
