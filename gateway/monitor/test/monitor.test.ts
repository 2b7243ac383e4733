// The monitor page, as the gateway serves it. With SCREENSHOTS set to a folder, it leaves pictures.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { openPage } from "../../../bindings/browser/test/chromium.js";
import { kill, programs, TOKEN } from "../../../bindings/browser/test/programs.js";

const MARKUP = "<img src=x onerror=alert(1)>";

test("the monitor in Chromium", { timeout: 600_000 }, async (t) => {
  const { folder, run, finish, gateway, broker, echo, connect } = programs(t);
  let server = await broker("--retain", "/kept");
  const flags = ["--token-file", "token", "--writable", "/mine"];
  const { url, address, child } = await gateway(...flags);
  const second = await gateway("--writable", "/", "--max-rate", "100000");
  const other = await connect(second.link);
  const { page, errors } = await openPage(t);
  const shows = (selector, text) =>
    page.locator(selector).getByText(text, { exact: true }).first().waitFor();
  const row = (uri) => page.locator(`#lines [data-uri=${JSON.stringify(uri)}]`);
  const picture = (name) =>
    process.env.SCREENSHOTS &&
    page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}.png`) });
  const publish = (uri, body) => finish("fims_send", "-m", "pub", "-u", uri, "-n", MARKUP, body);
  const prepare = async (method, uri, body = "") => {
    await page.fill("#method", method);
    await page.fill("#body", body);
    await page.fill("#uri", uri);
  };
  const send = async (...command) => {
    await prepare(...command);
    await page.press("#uri", "Enter");
  };
  /** The bodies that came before a marker, which follows all that the page has sent. */
  const commandsHeard = async () => {
    await send("post", "/mine/marker");
    const bodies = [];
    for await (const next of other) {
      if (next.uri === "/mine/marker") return bodies;
      if (next.kind === "message") bodies.push(next.text());
    }
  };

  await t.test("the link opens it, also after a reload, and its token goes nowhere", async () => {
    const requests = [];
    page.on("request", (request) =>
      requests.push(JSON.stringify([request.url(), request.headers()])),
    );
    await page.goto(second.link);
    await shows("header", "Live");
    assert.equal(await page.evaluate(() => location.href), second.url);
    await page.reload();
    await shows("header", "Live");
    await picture("link");
    const token = second.link.trim().split("=")[1];
    assert.ok(requests.length > 1 && !requests.join().includes(token));

    // A link that differs only in its fragment does not load the page again.
    await page.goto(`${second.url}#token=of-an-earlier-start`);
    await shows("header", "Wrong token");
    await page.keyboard.type(second.link);
    await shows("header", "Live");
  });

  await t.test("it asks for the token, and says when that is wrong", async () => {
    await publish("/kept/soc", "before the page");
    await page.goto(url);
    await shows("header", "Token needed");
    await picture("no-token");
    await page.keyboard.type("not the right token\n");
    await shows("#login", /token is wrong/);
    await picture("token");
    await page.keyboard.type(`${TOKEN}\n`);
    await shows("header", "Live");
    assert.ok(await page.isHidden("#login"));
  });

  await t.test(
    "it opens with the last values, lists the clients, and is no responder",
    async () => {
      await shows("#lines", "before the page");
      await shows("header", /^1 URI · /);
      const listener = run("fims_listen", "-u", "/other");
      await shows("#clients", "fims_listen");
      listener.kill();
      await page.locator("#clients").getByText("fims_listen").waitFor({ state: "detached" });
      assert.equal(await finish("fims", "request", "get", "/kept/soc", "--timeout", "1h"), 1);
      await row("/kept/soc").click();
      await shows("#detail-facts", /1 message seen/);
      await shows("#detail-value", "before the page");
    },
  );

  await t.test("it shows a reply, and says in words why there is none", async () => {
    await send("get", "/site/soc");
    await shows("#outcome", "Not delivered: nobody subscribes to /site/soc.");
    await echo("/site/soc", '{"soc":12345678901234567890,"a, b":[]}');
    await send("get", "/site/soc");
    await shows("#outcome", /^Reply after/);
    assert.equal(
      await page.textContent("#reply"),
      '{\n  "soc": 12345678901234567890,\n  "a, b": []\n}',
    );
    assert.equal(page.workers().length, 1);
    await send("set", "/site/soc");
    await shows("#outcome", /^Not sent: .*refused/);
  });

  await t.test("a set is sent once, is listed, and needs no reply", async () => {
    await other.subscribe(["/mine"]);
    await prepare("set", "/mine/kw", "500");
    await row("/kept/soc").click();
    assert.equal(await page.inputValue("#uri"), "/mine/kw");
    await page.focus("#uri");
    await page.keyboard.type("\n\n");
    await shows("#outcome", "Delivered. No reply came, and a set needs none.");
    assert.equal(await page.getAttribute("#outcome", "data-kind"), "done");
    await row("/mine/kw").getByText("500").waitFor();
    assert.deepEqual(await commandsHeard(), ["500"]);
  });

  await t.test("an old request's time-out leaves a newer reply alone", async () => {
    await send("get", "/mine/silent");
    await shows("#outcome", /Waiting for a reply/);
    await send("get", "/site/soc");
    await shows("#outcome", /^Reply after/);
    // This one began later, and has a longer time-out.
    await finish("fims", "request", "get", "/mine/silent", "--timeout", "6s");
    assert.match(await page.textContent("#outcome"), /get \/site\/soc Reply after/);
    await commandsHeard();
  });

  await t.test("names and bodies stay text, and stay apart", async () => {
    await publish(`/${MARKUP}`, MARKUP);
    await row(`/${MARKUP}`).click();
    await shows("#detail-value", MARKUP);
    assert.ok((await page.textContent("#detail-facts")).includes(MARKUP));
    assert.equal(await page.locator("img").count(), 0);
    const binary = [0xfe, 0xff].map((byte) => `${join(folder, "send")} '\\${byte.toString(8)}'`);
    writeFileSync(join(folder, "send"), '#!/bin/sh\nexec fims send pub "$(printf "/raw/$1")" 1', {
      mode: 0o755,
    });
    await finish("/bin/sh", "-c", binary.join(";"));
    await publish("/raw/a\u202eb", "x".repeat(40_000));
    await Promise.all(["/raw/\\xfe", "/raw/\\xff"].map((uri) => row(uri).waitFor()));
    await row("/raw/a\\u{202e}b").click();
    await shows("#detail-facts", /40,000 bytes · only the first 32,768 bytes are shown/);
  });

  await t.test("a number is plotted, and selected text holds still", async () => {
    const report = (kw) => other.send("pub", "/components/flexgen_ess_01", { soc: 87, ac: { kw } });
    other.send("pub", "/components/flexgen_ess_02", 1);
    report(100);
    await row("/components/flexgen_ess_01").click();
    await page.selectOption("#field", "ac.kw");
    await shows("#plot-facts", /^100, from 100 to 100/);
    report(300);
    await shows("#plot-facts", /^300, from 100 to 300/);
    assert.match(await page.getAttribute("#curve", "d"), /60\.0.*V0\.0H300$/);

    await page.locator("#detail-value").selectText();
    report(200);
    await shows("#lines", /"kw":200/);
    assert.match(await page.evaluate(() => getSelection().toString()), /"kw": 300/);
    await picture("desk");
    await page.evaluate(() => getSelection().removeAllRanges());
    await shows("#detail-value", /"kw": 200/);
  });

  await t.test("at a phone's width the ends of names are in sight", async () => {
    await page.setViewportSize({ width: 390, height: 800 });
    const long = "/components/flexgen_battery_container_north_row_ess_03";
    other.send("pub", long, 1);
    await page.fill("#filter", "ESS_0");
    await row("/kept").waitFor({ state: "detached" });
    for (const uri of ["/components/flexgen_ess_01", long]) {
      const name = row(uri).locator(".name");
      const [whole, end] = [
        await name.boundingBox(),
        await name.locator("bdi").last().boundingBox(),
      ];
      assert.ok(end.x + end.width <= whole.x + whole.width + 1, uri);
    }
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 390);
    await picture("phone");
    await page.setViewportSize({ width: 1280, height: 760 });
  });

  await t.test("the keyboard reaches every line, keeps its place, and soon the form", async () => {
    for (let number = 0; number < 3000; number++) other.send("pub", `/many/${number}`, number);
    await page.fill("#filter", "many");
    await shows("header", /^3,0\d\d URIs/);
    await other.waitForResponder("/site/soc");
    await publish("/many/zz", "last");
    await page.keyboard.press("Tab");
    while ((await page.textContent("#detail-uri")) !== "/many/zz") await page.keyboard.press("End");
    await page.keyboard.press("ArrowUp");
    await shows("#detail-uri", "/many/2999");
    other.send("pub", "/many/2998a", "new");
    await row("/many/2998a").waitFor();
    const active = await page.locator(":focus").getAttribute("aria-activedescendant");
    assert.equal(await page.getAttribute(`#${active}`, "data-uri"), "/many/2999");
    for (let tabs = 0; tabs < 3; tabs++) await page.keyboard.press("Tab");
    assert.equal(await page.locator(":focus").getAttribute("id"), "method");
    await page.fill("#filter", "/mine/kw");
  });

  await t.test("in a freeze a command's outcome is unknown, and no more is sent", async () => {
    child.kill("SIGSTOP");
    await send("set", "/mine/kw", "doubtful");
    await shows("header", "Gateway away");
    await shows("#outcome", /^(Outcome unknown|Not sent)/);
    const wasSent = (await page.getAttribute("#outcome", "data-kind")) === "unknown";
    await send("set", "/mine/kw", "dropped");
    await shows("#outcome", "Not sent: the bus is away.");
    child.kill("SIGCONT");
    await shows("header", "Live");
    assert.deepEqual(await commandsHeard(), wasSent ? ["doubtful"] : []);
  });

  await t.test(
    "it tells the broker's absence from the gateway's, and marks stale values",
    async () => {
      await kill(server);
      await shows("header", "Broker away");
      await shows("body", /values below are stale/);
      await picture("broker-away");
      await kill(child);
      await shows("header", "Gateway away");
      assert.ok(await page.isHidden("#login"));
      server = await broker();
      await gateway("--listen", address, ...flags);
      await shows("header", "Live");
      assert.deepEqual(await page.locator("#outage, #notice").allTextContents(), ["", ""]);
      await page.waitForSelector('.stale[data-uri="/mine/kw"]');
      await publish("/mine/kw", "fresh");
      await page.waitForSelector('[data-uri="/mine/kw"]:not(.stale)');
    },
  );
  assert.deepEqual(errors, []);
});
