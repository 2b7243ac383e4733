// The manual's own commands and programs, in a fresh copy of the tree, and the tarball that they pack.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { cpSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { test } from "node:test";

import { buildSync } from "esbuild";

import { kill, line, programs } from "./programs.js";

function blocks(page: string, language: string) {
  const fenced = new RegExp(`^\`\`\`${language}\n([^]*?)^\`\`\``, "gm");
  return Array.from(readFileSync(page, "utf8").matchAll(fenced), ([, code]) => code);
}

test("the manual and the packed tarball", { timeout: 600_000 }, async (t) => {
  const { folder, env, run, finish, gateway, broker, echo } = programs(t);
  const [clone, project] = [join(folder, "clone"), join(folder, "clone/hmi")];
  const isSource = (path) => !/\/(node_modules|dist|build|LICENSE-\w+)$/.test(path);
  for (const path of ["package.json", "package-lock.json", "LICENSE-MIT", "LICENSE-APACHE"])
    cpSync(`../../${path}`, join(clone, path));
  for (const path of ["bindings/browser", "gateway/monitor"])
    cpSync(`../../${path}`, join(clone, path), { recursive: true, filter: isSource });

  /** Runs commands until the line is printed. Only the port differs, as the usual one may be taken. */
  const typeUntil = async (commands, printed) => {
    const anyPort = 'fims-gateway() { command fims-gateway --listen 127.0.0.1:0 "$@"; }';
    // A user's shell has neither the variables nor the PATH that `npm test` adds.
    const own = Object.fromEntries(
      Object.entries(env).filter(([name]) => !name.startsWith("npm_")),
    );
    const PATH = env.PATH.split(":")
      .filter((it) => !it.includes("node_modules"))
      .join(":");
    const shell = spawn("bash", ["-ec", [anyPort, "trap 'kill 0' EXIT", ...commands].join("\n")], {
      cwd: clone,
      env: {
        ...own,
        PATH,
        npm_config_prefer_offline: "true",
        npm_config_audit: "false",
        npm_config_loglevel: "error",
      },
      detached: true,
    });
    shell.stderr.pipe(process.stderr);
    await line(shell.stdout, printed);
    process.kill(-shell.pid, "SIGKILL");
  };

  let server = await broker("--retain", "/components");
  const publish = (kw) => finish("fims", "send", "pub", "/components/ess_1/active_power", kw);
  const [program] = blocks("../../README.md", "ts");

  await t.test("typescript.md runs as written", async () => {
    const [install, throughGateway, direct] = blocks("../../docs/typescript.md", "sh");
    const [hmi, service] = blocks("../../docs/typescript.md", "ts");
    const save = (name, code) => `cat > ${name} <<'END'\n${code}END`;
    await typeUntil([install, save("hmi.mts", hmi), throughGateway], /^(87)$/);
    await typeUntil(["cd hmi", save("service.mts", service), direct], /^("standby")$/);
  });

  await Promise.all([echo("/ess/1/soc", "87"), echo("/site/mode", "{}"), publish("500")]);

  await t.test("the README runs as written", async () => {
    for (const made of ["node_modules", "bindings/browser/dist"])
      rmSync(join(clone, made), { recursive: true });
    writeFileSync(join(clone, "commissioning.mts"), program);
    const commands = blocks("../../README.md", "sh").filter((block) => block.includes("npx tsx"));
    await typeUntil(commands, /^(\/components\/ess_1\/active_power 500)$/);
  });

  await t.test("the tarball has its README and licences", () => {
    const files = readdirSync(join(project, "node_modules/fims-flow")).sort().join(" ");
    assert.equal(files, "LICENSE-APACHE LICENSE-MIT README.md dist package.json");
  });

  await t.test("only a bundle for Node.js holds anything of the addon", () => {
    const stdin = { contents: 'export * from "fims-flow";', resolveDir: project };
    const hasAddon = (platform) =>
      /fims\.node|connectBus/.test(
        buildSync({ stdin, platform, bundle: true, write: false }).outputFiles[0].text,
      );
    assert.deepEqual(["browser", "node"].map(hasAddon), [false, true]);
  });

  await t.test("its types check without the DOM library or Node's", () => {
    const exported = 'import type { Body, ConnectOptions } from "fims-flow";';
    const used = "export const used: [Body, ConnectOptions] = [{ kw: 1 }, { timeoutMs: 1 }];";
    const console = "declare const console: Record<'log' | 'warn', (...all: unknown[]) => void>;";
    const reader = "declare const readFileSync: (...all: string[]) => string;";
    const code = program.replace(/.*"node:fs";/, reader);
    writeFileSync(join(project, "typed.mts"), [exported, console, used, code].join("\n"));
    const compilerOptions = {
      strict: true,
      noEmit: true,
      lib: ["es2022"],
      module: "nodenext",
      types: [],
    };
    writeFileSync(
      join(project, "tsconfig.json"),
      JSON.stringify({ compilerOptions, files: ["typed.mts"] }),
    );
    execFileSync(resolve("../../node_modules/.bin/tsc"), { cwd: project, stdio: "inherit" });
  });

  const flags = ["--token-file", "token", "--writable", "/site"];
  const first = await gateway(...flags);
  const start = (code) => {
    writeFileSync(join(project, "example.mjs"), code);
    return run(process.execPath, join(project, "example.mjs"));
  };

  await t.test("the example in its README runs", async () => {
    assert.equal(await line(start(blocks("README.md", "js")[0]).stdout, /(.+)/), "87");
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
    await gateway("--listen", first.address, ...flags);
    await tells(/gateway is back/);
    await prints("/components/ess_1/active_power 501");

    await kill(server);
    await tells(/broker/);
    server = await broker("--retain", "/components");
    await publish("502");
    await prints("/components/ess_1/active_power 502");
  });
});
