// Last values, groups, patterns, waiting and asking everyone.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";

import { Status } from "../src/index.js";
import { testEitherWay } from "./programs.js";

const text = (message) => message.text();

testEitherWay(
  "last values far over a peer's limit arrive whole, once or ahead of the stream",
  async (site, hasGateway) => {
    const [sender, reader] = (await site(2, "--max-rate", "100000")).buses;
    const uris = Array.from({ length: 1500 }, (_, n) => `/mine/${1000 + n}/kw`);
    for (const [n, uri] of uris.entries()) {
      sender.send("pub", uri, uri.padEnd(10_000));
      // A call comes after the sends before it, and keeps them within the gateway's queue.
      if (n % 50 === 49) await sender.subscribe([]);
    }
    await sender.lastValues([uris[0]]);
    const values = await reader.lastValues(["/*/*/kw"]);
    assert.deepEqual(
      values.map((value) => text(value).trim()),
      uris,
    );
    assert.ok(values.every((value) => value.ageMs >= 0));

    await reader.subscribe([{ uri: "/mine", lastValues: true }]);
    sender.send("pub", "/mine/live");
    for (const uri of [...uris, "/mine/live"]) {
      const next = await reader.receive();
      assert.deepEqual([next.uri, next.ageMs === undefined], [uri, uri === "/mine/live"]);
    }
    if (hasGateway)
      await assert.rejects(reader.dropLastValues(["/"]), { status: Status.Forbidden });
    await assert.rejects(reader.lastValues(["/mine*"]), {
      status: Status.BadRequest,
      message: /whole segment/,
    });
    assert.equal(await reader.dropLastValues(["/mine/*/kw"]), 1500);
    assert.equal((await reader.lastValues(["/"])).length, 1);
  },
);

testEitherWay("peers wait for responders, share work and ask everyone", async (site) => {
  const [asker, passive, ...workers] = (await site(4)).buses;
  await passive.subscribe([{ uri: "/mine", passive: true }]);
  await assert.rejects(asker.waitForResponder("/mine/job", 20), { status: Status.TimedOut });
  await assert.rejects(asker.requestAll("get", "/mine/job"), { status: Status.NoResponders });
  assert.equal((await passive.receive()).uri, "/mine/job");

  const waiting = asker.waitForResponder("/mine/job");
  for (const [n, worker] of workers.entries()) {
    await worker.subscribe([{ uri: "/mine/job", group: "workers" }, "/mine/name"]);
    void (async () => {
      for await (const request of worker) request.reply(`${n}`);
    })();
  }
  await waiting;
  const shared = [await asker.request("get", "/mine/job"), await asker.request("get", "/mine/job")];
  const all = await asker.requestAll("get", "/mine/name", "", { timeoutMs: 60_000, count: 2 });
  for (const replies of [shared, all]) assert.deepEqual(replies.map(text).sort(), ["0", "1"]);
});

testEitherWay(
  "a reply that cannot be opened is told of, though another comes",
  async (site, hasGateway) => {
    const { folder, gateway, connect, local } = await site(0);
    const keyFile = join(folder, "key");
    writeFileSync(keyFile, "7".repeat(64), { mode: 0o600 });
    const pair = async (options, ...flags) => {
      const link = hasGateway && (await gateway("--writable", "/", ...flags)).link;
      return Promise.all([1, 2].map(() => (link ? connect(link) : local(options))));
    };
    const buses = [...(await pair({ keyFile }, "--key-file", keyFile)), ...(await pair({}))];
    const [asker, insider, outsider, watcher] = buses;
    await Promise.all([
      insider.subscribe(["/name"]),
      outsider.subscribe(["/name"]),
      watcher.subscribe(["/_reply"]),
    ]);

    const replies = asker.requestAll("get", "/name", "", { timeoutMs: 60_000, count: 1 });
    (await outsider.receive()).reply("outsider");
    await watcher.receive();
    (await insider.receive()).reply("insider");
    assert.deepEqual((await replies).map(text), ["insider"]);
    assert.equal((await asker.receive()).reason, "skipped");
  },
);
