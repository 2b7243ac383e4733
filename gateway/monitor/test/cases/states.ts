// The token, and what the page says when it is not live.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";

import { kill, TOKEN } from "../../../../bindings/browser/test/programs.js";
import { eventually } from "../browsers.js";

export async function opening(t, site) {
  const { page, shows, texts, lacks, picture, folder, url, first, second, server } = site;
  const requests = () => readFileSync(join(folder, "access.log"), "utf8");

  await t.test("the link opens it with no proxy, also after a reload", async () => {
    await page.goto(second.link.trim());
    await shows("#state", "Live");
    assert.equal(await page.evaluate(() => location.href), second.url);
    await page.reload();
    await shows("#state", "Live");

    // A link that differs only in its fragment does not load the page again.
    await page.evaluate(() => (location.hash = "token=of-an-earlier-start"));
    await shows("#state", "Wrong token");
    await site.fill("#token", second.link.trim());
    await page.keyboard.press("Enter");
    await shows("#state", "Live");
  });

  await t.test("a full gateway says so, and admits the page when a place is free", async () => {
    const full = await site.gateway("--max-peers", "1");
    const peer = await site.connect(full.link);
    await page.goto(full.link.trim());
    await shows("#state", "Turned away");
    await shows("#outage", /too many peers/);
    peer.close();
    await shows("#state", "Live");
    await page.goto("about:blank");
    await kill(full.child);
  });

  await t.test("at the token prompt it says nothing of the bus, and tries no more", async () => {
    await page.goto(url.slice(0, -1));
    await shows("#state", "Token needed");
    assert.doesNotMatch((await texts("body"))[0], /away|URI|message/);
    await picture("no-token");
    await page.keyboard.type("not the right token\n");
    await shows("#login", /token is wrong/);
    assert.doesNotMatch((await texts("body"))[0], /away/);
    // Only time can show that nothing happens.
    await setTimeout(2500);
    const calls = requests().match(/\/fims\/(bus|health|stats)/g);
    assert.deepEqual(calls, ["/fims/bus", "/fims/bus"], "one WebSocket, and the question why not");
    await page.keyboard.type(`${TOKEN}\n`);
    await shows("#state", "Live");
    await lacks("#login");
  });

  await t.test("opened while the broker is frozen, it blames the broker alone", async () => {
    await site.publish("/kept/soc", "before the page");
    await page.goto("about:blank");
    server.kill("SIGSTOP");
    try {
      await page.goto(`${url}#token=${encodeURIComponent(TOKEN)}`);
      await eventually(async () => assert.notDeepEqual(await texts("#state"), ["Connecting"]));
      const connections = requests().split("/fims/bus").length;
      await eventually(() => assert.match(requests(), /health[^]*health/));
      assert.deepEqual(await texts("#state"), ["Broker away"]);
      assert.equal(requests().split("/fims/bus").length, connections);
    } finally {
      server.kill("SIGCONT");
    }
    await shows("#state", "Live");
    assert.ok(!requests().includes(TOKEN.slice(0, 16)));
  });

  await t.test("it opens with the last values, and is no responder", async () => {
    await shows("#lines .value", "before the page");
    await shows("#totals", /^1 URI · /);
    assert.equal(await site.finish("fims", "request", "get", "/kept/soc", "--timeout", "1h"), 1);
  });

  await t.test("the counters are for those who have the token", async () => {
    const status = async (headers) => (await fetch(`${first.url}stats`, { headers })).status;
    const authorization = `Bearer ${TOKEN}`;
    assert.equal(await status({}), 401);
    assert.equal((await fetch(`${second.url}stats`)).status, 401);
    assert.equal(await status({ authorization, origin: "https://other.example" }), 403);
    await eventually(async () => assert.equal(await status({ authorization }), 200));
  });
}

export async function outages(t, site) {
  const { shows, texts, has, lacks, send, row, first, server, broker, gateway, flags } = site;

  await t.test("in a freeze a command's outcome is unknown, and no more is sent", async () => {
    first.child.kill("SIGSTOP");
    await send("set", "/mine/kw", "doubtful");
    await shows("#state", "Gateway away");
    await shows("#reply-facts", /^(Outcome unknown|Not sent)/);
    const wasSent = (await site.attribute("#outcome", "data-kind")) === "unknown";
    await send("set", "/mine/kw", "dropped");
    await shows("#reply-facts", "Not sent: the bus is away.");
    first.child.kill("SIGCONT");
    await shows("#state", "Live");
    // The gateway may drop one whose time has run out.
    assert.match((await site.bodiesHeard()).join(), wasSent ? /^(doubtful)?$/ : /^$/);
  });

  await t.test("a pub to a frozen broker is not said to be published", async () => {
    server.kill("SIGSTOP");
    await send("pub", "/mine/frozen", "1");
    await shows("#outcome", /^pub \/mine\/frozen (Outcome unknown|Not sent)/);
    server.kill("SIGCONT");
    await shows("#state", "Live");
  });

  await t.test(
    "it tells the broker's absence from the gateway's, and marks stale values",
    async () => {
      await site.follow("/mine/soc");
      await site.publish("/mine/soc", "88");
      await shows("#legend span", "88");
      await kill(server);
      await shows("#state", "Broker away");
      await shows("#outage", /values below are stale/);
      await lacks("#trouble");
      await site.picture("broker-away");
      await kill(first.child);
      await shows("#state", "Gateway away");
      await lacks("#login");
      const rules = `[[allow]]\neveryone = true\nsubscribe = ["/"]\nsend = ["/mine/soc"]\n`;
      writeFileSync(join(site.folder, "access.toml"), rules, { mode: 0o600 });
      await broker("--access-file", "access.toml");
      await gateway("--listen", first.address, ...flags);
      await shows("#state", "Live");
      assert.deepEqual(await texts("#outage, #notice"), []);
      await has(`${row("/mine/soc")} [data-label$=stale]`);
      await shows("#legend", /not known/);
      await site.publish("/mine/soc", "fresh");
      await has(`${row("/mine/soc")}:not(.stale)`);
    },
  );

  await t.test("under access rules it lists the clients, and says what it may not do", async () => {
    await shows("#clients-remark", /are not known: .*Not allowed: stats/);
    await shows("#hearers-remark", /Not allowed: stats/);
    await shows("#clients td", "fims-gateway");
    await send("pub", "/mine/denied", "1");
    await shows("#reply-facts", /^Not sent: the access rules denied/);
  });
}
