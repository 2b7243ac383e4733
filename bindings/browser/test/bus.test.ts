// A Bus as a new user meets it: bodies, failures to connect, time-outs and restarts.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { Bus, connectWebSocket, Status } from "../src/node.js";
import {
  block,
  freeze,
  kill,
  line,
  nextNotice,
  site,
  testEitherWay,
  TOKEN as token,
} from "./programs.js";

const options = { timeout: 120_000 };

testEitherWay("a body is sent as it is meant, or refused", async (site) => {
  const [sender, receiver] = (await site(2)).buses;
  await receiver.subscribe(["/mine"]);
  const circle = { name: "loop" };
  circle.self = circle;
  const refused = [NaN, { kw: Infinity }, 1n, new Map(), new Float32Array(1), [undefined], circle];
  for (const body of [...refused, () => 1, { raw: Buffer.of(1) }, Promise.resolve(1)])
    assert.throws(() => sender.send("pub", "/mine", body), { kind: "invalid", message: /JSON/ });
  assert.throws(() => sender.send("pub", undefined), { kind: "invalid" });
  await assert.rejects(sender.subscribe("/mine"), { kind: "invalid" });

  for (const uri of ["mine", "/mine".padEnd(68, "/")])
    await assert.rejects(sender.request("get", uri), { message: /1 to 63 slashes/ });

  const bytes = new TextEncoder().encode("abcd");
  for (const [body, text] of [
    [{ kw: 500, unit: undefined }, '{"kw":500}'],
    [0, "0"],
    [false, "false"],
    [null, "null"],
    [[1, 2, 300], "[1,2,300]"],
    [new Date(0), '"1970-01-01T00:00:00.000Z"'],
    ["grün", "grün"],
    [bytes.buffer, "abcd"],
    [Buffer.from("abcd").subarray(1), "bcd"],
    [new DataView(bytes.buffer, 1, 2), "bc"],
  ]) {
    sender.send("pub", "/mine", body);
    assert.equal((await receiver.receive()).text(), text);
  }

  const reply = sender.request("get", "/mine", Uint8Array.of(0x50, 0xc3));
  const request = await receiver.receive();
  assert.throws(request.text, { kind: "invalid", message: /not UTF-8/ });
  assert.throws(request.json, { kind: "invalid", message: /not JSON/ });
  request.reply({ soc: 87 });
  assert.deepEqual((await reply).json(), { soc: 87 });
  assert.equal(structuredClone(await reply).method, "set");
});

testEitherWay("a Bus listens, sends and answers", async (site) => {
  const { run, buses } = await site(2);
  const [bus, other] = buses;
  await bus.subscribe(["/mine", { uri: "/theirs", pubOnly: true }]);
  await assert.rejects(bus.subscribe(["bad"]), { status: Status.BadRequest });
  await assert.rejects(other.request("get", "/theirs"), { status: Status.NoResponders });

  const printed = line(
    run("fims_send", "-m", "get", "-u", "/mine/soc", "-r", "/me", "-n", "ops").stdout,
    /(.+)/,
  );
  const request = await bus.receive();
  assert.deepEqual(
    [request.method, request.uri, request.processName, request.username],
    ["get", "/mine/soc", "fims_send", "ops"],
  );
  request.reply("87");
  assert.equal(await printed, "87");

  other.send("set", "theirs", "1");
  assert.match((await other.receive()).text, /was refused/);
  other.send("pub", "/mine", Uint8Array.of(0, 255));
  assert.deepEqual((await bus.receive()).body, Uint8Array.of(0, 255));
  const pending = bus.waitForResponder("/nobody");
  bus.close();
  await assert.rejects(pending, { kind: "closed" });
  assert.deepEqual([await bus.receive(), bus.state], [undefined, "closed"]);
  assert.throws(() => bus.send("pub", "/mine"), { kind: "closed" });
});

testEitherWay("what is too long is refused, and the rest keeps its order", async (site) => {
  const [sender, receiver] = (await site(2)).buses;
  await receiver.subscribe(["/mine"]);
  for (const message of [
    ["x".repeat(256), "/mine"],
    ["set", "/mine/".padEnd(256, "x")],
    ["set", "/mine", "x".repeat(924_288)],
  ]) {
    await assert.rejects(sender.request(...message), { status: Status.BadRequest });
    sender.send(...message);
    assert.equal((await sender.receive()).reason, "refused");
  }
  const reply = receiver.request("set", "/mine/none", "", 60_000);
  await assert.rejects(reply, { status: Status.NoResponders });

  const [fresh, listener] = (await site(2)).buses;
  await listener.subscribe(["/mine"]);
  const answered = fresh.request("set", "/mine", 1, 60_000);
  fresh.send("set", "/mine", 2);
  const both = await Promise.all([listener.receive(), listener.receive()]);
  assert.deepEqual([both[0].json(), both[1].json(), both[1].reply], [1, 2, undefined]);
  both[0].reply("done");
  assert.equal((await answered).text(), "done");
});

testEitherWay("a request that has timed out is never handed over", async (site) => {
  const { buses, env } = await site(2);
  const [asker, busy] = buses;
  await busy.subscribe(["/mine"]);
  const timedOut = { status: Status.TimedOut };
  await assert.rejects(asker.request("set", "/mine", "stale", 300), timedOut);
  assert.deepEqual(await asker.requestAll("set", "/mine", "stale", { timeoutMs: 300 }), []);
  // Through a gateway the time left counts from the arrival, so this lets all of it pass.
  asker.send("set", "/mine", "fresh");
  await asker.subscribe([]);
  await busy.subscribe(["/mine"]);
  await sleep(400);
  let next;
  while ((next = await busy.receive()).kind === "notice") assert.equal(next.reason, "shed");
  assert.equal(next.text(), "fresh");

  const awaited = busy.receive();
  spawnSync("fims", ["request", "set", "/mine", "stale", "--timeout", "300ms"], { env });
  block(1000);
  asker.send("set", "/mine", "later");
  for (next = await awaited; next.kind === "notice";) next = await busy.receive();
  assert.equal(next.text(), "later");
});

test("a failure to connect says why", options, async (t) => {
  const { gateway, server, child, busUrl } = await site(t, 0);
  const fails = (url, given, expected) => assert.rejects(Bus.connect(url, given), expected);

  const message = /wants a token; give the contents of its --token-file/;
  await fails(busUrl, {}, { kind: "unreachable", reason: "token", message });
  await fails(busUrl, { token: "grün" }, { reason: "token", message: /is wrong/ });
  for (const path of ["/", "/buss"])
    await fails(busUrl.replace("/bus", path), { token }, { reason: "path" });
  const small = await gateway("--max-peers", "1");
  await fails(small.busUrl, {}, { reason: "token", message: /give Bus.connect the link/ });
  await fails(
    `${small.url}#token=secret%`,
    {},
    { reason: "token", message: /^(?!.*secret).*is wrong/ },
  );
  const only = await Bus.connect(small.busUrl, { token: small.link });
  await fails(small.link, {}, { reason: "too-many-peers" });
  (await Bus.connect(busUrl, { token: `${token}\r\n` })).close();
  (await Bus.connect(`${busUrl}#token=${token}`)).close();
  only.close();
  await kill(server);
  await fails(busUrl, { token }, { reason: "broker-away" });
  freeze(child);
  await fails(
    busUrl,
    { token, timeoutMs: 50 },
    { reason: "gateway-away", status: Status.TimedOut },
  );
  await kill(child);
  await fails(busUrl, { token }, { reason: "gateway-away", message: /ECONNREFUSED/ });
});

test("every time-out has one status, and a frozen gateway is noticed", options, async (t) => {
  const { buses, child } = await site(t, 2);
  const [bus, silent] = buses;
  await silent.subscribe(["/mine"]);
  const timedOut = { status: Status.TimedOut };
  await assert.rejects(bus.request("get", "/mine", "", 20), timedOut);

  freeze(child);
  // Timers fire in the order of their times, however slow the host is.
  const late = new Promise((resolve) => setTimeout(resolve, 1100));
  const calls = [
    bus.request("get", "/mine", "", 100),
    bus.requestAll("get", "/mine", "", { timeoutMs: 100 }),
    bus.waitForResponder("/mine", 100),
  ];
  await Promise.all(calls.map((call) => assert.rejects(Promise.race([call, late]), timedOut)));
  await nextNotice(bus, "gateway-away");
  assert.throws(() => bus.send("set", "/mine", 1), { kind: "unreachable" });
  child.kill("SIGCONT");
  await nextNotice(bus, "gateway-back");
  assert.equal(bus.state, "live");
});

test("a frozen broker is noticed", options, async (t) => {
  const { buses, server } = await site(t, 1);
  const [bus] = buses;
  freeze(server);
  await nextNotice(bus, "broker-away");
  assert.equal(bus.state, "broker-away");
  server.kill("SIGCONT");
  await nextNotice(bus, "broker-back");
});

test("a restart is told, and a late reply or a close is safe in it", options, async (t) => {
  const { buses, child, busUrl, address, gateway, run } = await site(t, 2);
  const [bus, closing] = buses;
  const single = new Bus(await connectWebSocket(busUrl, { token }));
  await bus.subscribe(["/mine"]);
  run("fims", "request", "get", "/mine");
  const request = await bus.receive();
  const pending = assert.rejects(closing.request("get", "/mine"), { kind: "unreachable" });
  await bus.receive();
  await kill(child);
  await pending;
  assert.equal((await single.receive()).reason, "gateway-away");
  assert.equal(await single.receive(), undefined);
  closing.close();
  for await (const next of closing) assert.equal(next.reason, "gateway-away");

  await gateway("--listen", address, "--token-file", "token");
  await nextNotice(bus, "gateway-back");
  request.reply("late");
  assert.equal((await bus.receive()).reason, "refused");
});
