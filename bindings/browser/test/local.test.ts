// What is particular to a Bus on the addon: outages, and its life on the event loop.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { buildSync } from "esbuild";

import { Bus, Status } from "../src/node.js";
import { block, freeze, kill, line, localSite, nextNotice, PRELOAD } from "./programs.js";

const options = { timeout: 120_000 };

/** Bundles a program that has `Bus`, as a service would be, and starts it. */
function start({ folder, run }, code: string) {
  const contents = `import { Bus } from "./src/node.js"; (async () => { ${code} })();`;
  const outfile = join(folder, "program.cjs");
  buildSync({ stdin: { contents, resolveDir: "." }, bundle: true, platform: "node", outfile });
  return run(process.execPath, "--require", PRELOAD, outfile);
}

test("a failure to connect says why, and holds nothing up", options, async (t) => {
  const { local, server, folder } = await localSite(t, 0);
  for (const given of [undefined, {}, { name: "" }])
    await assert.rejects(Bus.connect(given), { kind: "invalid" });
  await assert.rejects(local({ keyFile: join(folder, "none") }), { message: /key file/ });
  const away = { kind: "unreachable", reason: "broker-away" };
  await assert.rejects(local({ socket: join(folder, "none") }), away);

  freeze(server);
  await assert.rejects(local({ timeoutMs: 50 }), away);
  const connecting = local({ timeoutMs: 60_000 });
  await sleep(10);
  server.kill("SIGCONT");
  assert.equal((await connecting).state, "live");
});

test("a restart is told, and ends a bus that is not to reconnect", options, async (t) => {
  const { buses, local, server, broker } = await localSite(t, 2);
  const [[bus, asker], single] = [buses, await local({ reconnect: false })];
  await bus.subscribe(["/mine"]);
  const pending = assert.rejects(
    asker.request("get", "/mine", "", 60_000),
    /closed the connection/,
  );
  await bus.receive();
  await kill(server);
  await pending;
  await nextNotice(bus, "broker-away");
  assert.equal(bus.state, "broker-away");
  bus.send("pub", "/mine");
  await nextNotice(bus, "refused");
  await nextNotice(single, "broker-away");
  assert.deepEqual([await single.receive(), single.state], [undefined, "closed"]);

  const backs = buses.map((one) => nextNotice(one, "broker-back"));
  await broker();
  await Promise.all(backs);
  const next = bus.receive();
  asker.send("pub", "/mine", "after");
  assert.deepEqual([(await next).text(), bus.state], ["after", "live"]);
});

test("a frozen broker gives errors, and gets all that was taken", options, async (t) => {
  const { buses, server } = await localSite(t, 2);
  const [sender, receiver] = buses;
  await receiver.subscribe(["/mine"]);
  freeze(server);
  await assert.rejects(sender.request("get", "/mine", "", 20), { status: Status.TimedOut });
  let sent = 0;
  const flood = () => {
    for (; ; sent++) sender.send("set", "/mine", `${sent}`.padEnd(10_000));
  };
  assert.throws(flood, { kind: "full" });
  server.kill("SIGCONT");
  for (let heard = 0; heard < sent;) {
    const next = await receiver.receive();
    if (next.method === "set") assert.equal(next.json(), heard++);
  }
});

test("the broker sees what has not been received", options, async (t) => {
  const { buses, run } = await localSite(t, 2);
  const [sender, receiver] = buses;
  const statsWhen = async (holds) => {
    while (!holds(JSON.parse(await text(run("fims", "stats", "--json").stdout))));
  };
  await receiver.subscribe(["/mine"]);
  const first = receiver.receive();
  for (let count = 0; count < 10; count++) sender.send("set", "/mine", count);
  assert.equal((await first).json(), 0);
  await statsWhen(({ clients }) => clients.some((client) => client.lag_ms > 100));
  receiver.close();
  await statsWhen(({ outbound }) => outbound.unread === 9);
});

test("a loop that always has a message lets timers run", options, async (t) => {
  const [sender, receiver] = (await localSite(t, 2)).buses;
  await receiver.subscribe(["/mine"]);
  for (let count = 0; count < 100; count++) sender.send("pub", "/mine");
  await sender.subscribe([]);
  await receiver.subscribe(["/mine"]);
  let [heard, hasFired] = [0, false];
  setTimeout(() => (hasFired = true));
  for (; !hasFired && heard < 100; heard++) {
    await receiver.receive();
    block(1);
  }
  assert.ok(heard < 100);
});

test("a program sleeps while it waits, and ends when it awaits nothing", options, async (t) => {
  const site = await localSite(t, 1);
  const child = start(
    site,
    `const bus = await Bus.connect({ name: "sleeper" });
     await bus.subscribe(["/mine"]);
     console.log("waiting");
     (await bus.receive()).reply("87");`,
  );
  await line(child.stdout, /(waiting)/);
  const wakeUps = () => readFileSync(`/proc/${child.pid}/status`, "utf8").match(/.*ctxt.*/g) + "";
  for (let before; before !== (before = wakeUps());) await sleep(1100);
  const exit = once(child, "exit");
  assert.equal((await site.buses[0].request("get", "/mine", "", 60_000)).json(), 87);
  assert.deepEqual(await exit, [0, null]);
});

test("a worker can be stopped while it connects, waits or is busy", options, async (t) => {
  const child = start(
    await localSite(t, 0),
    `const { isMainThread, parentPort, Worker, workerData } = require("worker_threads");
     const reach = (stage) => stage === workerData && parentPort.postMessage(stage);
     if (isMainThread) {
       for (const workerData of ["connects", "waits", "is busy"]) {
         const worker = new Worker(__filename, { workerData });
         await require("events").once(worker, "message");
         await worker.terminate();
       }
       return console.log("all have stopped");
     }
     const connecting = Bus.connect({ name: "worker" });
     reach("connects");
     const bus = await connecting;
     bus.receive();
     reach("waits");
     for (; workerData === "is busy"; reach("is busy")) await bus.subscribe(["/mine"]);`,
  );
  const ends = await Promise.all([text(child.stdout), text(child.stderr), once(child, "exit")]);
  assert.deepEqual(ends, ["all have stopped\n", "", [0, null]]);
});
