// The monitor page, as the gateway serves it.

import assert from "node:assert/strict";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { asText, Traffic } from "../monitor/traffic.js";
import { lines } from "../monitor/tree.js";
import { openPage } from "./chromium.js";
import { programs } from "./programs.js";

const MARKUP = "<img src=x onerror=alert(1)>";

test("the monitor in Chromium", { timeout: 300_000 }, async (t) => {
  const { folder, run, gateway, broker } = programs(t);
  writeFileSync(join(folder, "token"), "0123456789abcdef/+=\n");
  await broker("--retain", "/kept");
  const { url, child } = await gateway("--token-file", "token");
  const { page, errors } = await openPage(t);
  const shows = (selector, text) =>
    page.locator(selector).getByText(text, { exact: true }).first().waitFor();
  const publish = (uri, body) =>
    once(run("fims_send", "-m", "pub", "-u", uri, "-n", MARKUP, body), "exit");
  const request = async (method, uri) => {
    await page.fill("#method", method);
    await page.fill("#uri", uri);
    await page.click("#request button");
    await page.waitForSelector("#reply:not(:empty)");
    return page.textContent("#reply");
  };

  await t.test("it asks for the token", async () => {
    await publish("/kept/soc", "before the page");
    await page.goto(url);
    await shows("header", "Not connected");
    await page.fill("#token", "0123456789abcdef/+=");
    await page.click("#login button");
    await shows("header", "Connected");
  });

  await t.test(
    "it opens with the last values, lists the clients, and is no responder",
    async () => {
      await shows("#lines", "before the page");
      const listener = run("fims_listen", "-u", "/other");
      await shows("#clients", "fims_listen");
      listener.kill();
      await page.locator("#clients").getByText("fims_listen").waitFor({ state: "detached" });
      const [code] = await once(
        run("fims", "request", "get", "/nobody", "--timeout", "1h"),
        "exit",
      );
      assert.equal(code, 1);
    },
  );

  await t.test(
    "it calls fims_echo through the Worker and the gateway, and shows the reply",
    async () => {
      assert.equal(await request("get", "/site/soc"), "nobody subscribes to /site/soc");
      run("fims_echo", "-u", "/site/soc", "-b", '{"soc":12345678901234567890,"a, b":[]}');
      let reply;
      do reply = await request("get", "/site/soc");
      while (reply.startsWith("nobody"));
      assert.equal(reply, '{\n  "soc": 12345678901234567890,\n  "a, b": []\n}');
      assert.equal(page.workers().length, 1);
      assert.match(await request("set", "/site/soc"), /refused/);
    },
  );

  await t.test("it shows the tree, filters it, and shows markup as text", async () => {
    await publish("/components/ess_1", "87");
    await publish(`/${MARKUP}`, MARKUP);
    await page.locator("#lines .name").getByText(MARKUP).click();
    await shows("#detail-value", MARKUP);
    assert.ok((await page.textContent("#detail-facts")).includes(MARKUP));
    assert.equal(await page.locator("img").count(), 0);
    await page.fill("#filter", "ESS");
    assert.deepEqual(await page.locator("#lines .name").allTextContents(), ["components", "ess_1"]);
    await shows("#lines", "87");
  });

  await t.test("it connects again when the gateway is back", async () => {
    child.kill();
    await shows("header", "Not connected");
    await gateway("--listen", new URL(url).host, "--token-file", "token");
    await shows("header", "Connected");
  });
  assert.deepEqual(errors, []);
});

test("rates are tallied by URI, summed up the tree, and bounded", () => {
  const traffic = new Traffic(0);
  const note = (uri) =>
    traffic.note({ method: "pub", uri, body: new Uint8Array(), processName: "" }, 0);
  for (let count = 0; count < 50; count++)
    ["/a/10", "a//10/", "/a/9", `/_reply/${count}`].forEach(note);
  const rows = traffic.rows(500);
  const tree = (collapsed) =>
    lines(rows, "", new Set(collapsed)).map((line) => `${line.uri} ${line.perSecond}`);
  assert.deepEqual(tree([]), ["/_reply 100", "/a 300", "/a/9 100", "/a/10 200"]);
  assert.deepEqual(tree(["/a"]), ["/_reply 100", "/a 300"]);
  for (let count = 0; count < 3000; count++) [`/${count}`, "/a/9"].forEach(note);
  assert.deepEqual([traffic.rows(1000).length, traffic.detail("/a/9").count], [2000, 3050]);
});

test("a body that is not text is shown in hex", () => {
  const bodies = [[0x67, 0xc3, 0xbc, 0x0a, 0xc3], [0x1b, 0x41], [0xff], [0xf5, 0x46, 0x49, 0x4d]];
  assert.deepEqual(
    bodies.map((bytes) => asText(Uint8Array.from(bytes))),
    ["gü\n", "1b 41", "ff", "(sealed)"],
  );
});
