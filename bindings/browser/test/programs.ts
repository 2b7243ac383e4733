// The Rust programs, as `scripts/test` has built them.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { test } from "node:test";

import { Bus } from "../src/node.js";

const built = resolve("../..", process.env.CARGO_TARGET_DIR ?? "target", "debug");

/** It gives `Bus` the addon of this build. */
export const PRELOAD = join(built, "fims-node.cjs");
createRequire(import.meta.url)(PRELOAD);

export const TOKEN = "0123456789abcdef/+=&%";

/** Starts programs that share a socket, and ends them with the test. The file `token` is there. */
export function programs(test) {
  const folder = mkdtempSync(join(tmpdir(), "fims-"));
  const env = {
    ...process.env,
    FIMS_SOCKET: join(folder, "fims.socket"),
    PATH: `${built}:${process.env.PATH}`,
  };
  writeFileSync(join(folder, "token"), `${TOKEN}\n`, { mode: 0o600 });
  const children = [];
  test.after(() => {
    for (const child of children) child.kill("SIGKILL");
    rmSync(folder, { recursive: true });
  });
  const run = (program, ...args) => {
    children.push(spawn(resolve(built, program), args, { env, cwd: folder }));
    return children.at(-1);
  };
  const gateway = async (...flags) => {
    const child = run(
      "fims-gateway",
      ...(flags.includes("--listen") ? [] : ["--listen", "127.0.0.1:0"]),
      ...["--link-file", "gateway.link", ...flags],
    );
    const url = await line(child.stderr, /listening on (\S+)/);
    const link = readFileSync(join(folder, "gateway.link"), "utf8");
    return {
      child,
      url,
      link,
      busUrl: `${url.replace("http", "ws")}bus`,
      address: new URL(url).host,
    };
  };
  const broker = async (...flags) => {
    const child = run("fims_server", "--workers", "1", ...flags);
    await line(child.stderr, /(listening)/);
    return child;
  };
  const finish = async (...command) => (await once(run(...command), "exit"))[0];
  const echo = async (uri, body) => {
    run("fims_echo", "-u", uri, "-b", body);
    await finish("fims", "wait", uri);
  };
  const connect = async (link) => {
    const bus = await Bus.connect(link);
    test.after(() => bus.close());
    return bus;
  };
  const local = (options = {}) => connect({ name: "local", socket: env.FIMS_SOCKET, ...options });
  return { folder, env, run, finish, gateway, broker, echo, connect, local };
}

/** A broker that keeps last values, a gateway that may write /mine, and this many buses on it. */
export async function site(test, count: number, ...flags) {
  const all = programs(test);
  const server = await all.broker("--retain", "/");
  const started = await all.gateway("--writable", "/mine", "--token-file", "token", ...flags);
  const buses = await Promise.all(Array.from({ length: count }, () => all.connect(started.link)));
  return { ...all, ...started, server, buses };
}

/** The same with no gateway: each bus has the addon. */
export async function localSite(test, count: number) {
  const all = programs(test);
  const server = await all.broker("--retain", "/");
  const buses = await Promise.all(Array.from({ length: count }, () => all.local()));
  return { ...all, server, buses };
}

/** Defines a test twice. Its body is given what makes a site, and whether that has a gateway. */
export function testEitherWay(name: string, body) {
  const options = { timeout: 120_000 };
  const makeWith =
    (make, t) =>
    (count, ...flags) =>
      make(t, count, ...flags);
  test(`${name}, through the gateway`, options, (t) => body(makeWith(site, t), true));
  test(`${name}, through the addon`, options, (t) => body(makeWith(localSite, t), false));
}

export async function nextNotice(bus, reason: string) {
  for await (const next of bus) if (next.reason === reason) return next;
  throw new Error(`the bus ended before ${reason}`);
}

/** It returns when every thread has stopped. */
export function freeze(child) {
  child.kill("SIGSTOP");
  const threads = `/proc/${child.pid}/task`;
  const isStopped = (id) => readFileSync(`${threads}/${id}/stat`, "utf8").includes(") T ");
  while (!readdirSync(threads).every(isStopped));
}

/** Holds the event loop up, as a busy program does. */
export function block(milliseconds: number) {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, milliseconds);
}

export async function kill(child) {
  child.kill("SIGKILL");
  await once(child, "exit");
}

/** Gives the first group of the first line that matches. */
export function line(stream, pattern: RegExp): Promise<string> {
  return new Promise((found, failed) => {
    let all = "";
    createInterface(stream)
      .on("line", (text) => (pattern.test(text) ? found(pattern.exec(text)[1]) : (all += text)))
      .on("close", () => failed(new Error(`no line matches ${pattern} in: ${all}`)));
  });
}
