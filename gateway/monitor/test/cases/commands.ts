// What the form says of a message, and what a command does to a URI's value.

import assert from "node:assert/strict";

import { eventually } from "../browsers.js";

export async function commands(t, site) {
  const { page, shows, texts, attribute, click, row, send, follow, other, run, finish } = site;

  /** The messages that came before a marker, which follows all that the page has sent. */
  const heard = async () => {
    await send("post", "/mine/marker");
    const messages = [];
    for await (const next of other) {
      if (next.uri === "/mine/marker") return messages;
      if (next.kind === "message") messages.push(next);
    }
  };
  site.bodiesHeard = async () => (await heard()).map((message) => message.text());
  await other.subscribe(["/mine/kw", "/mine/marker", "/mine/silent"]);

  await t.test("it shows a reply, and says in words why there is none", async () => {
    await send("get", "/site/soc");
    await shows("#reply-facts", /^It has no responder/);
    await site.echo("/site/soc", '{"soc":12345678901234567890,"a, b":[]}');
    await send("get", "/site/soc");
    await shows("#reply", '{\n  "soc": 12345678901234567890,\n  "a, b": []\n}');
    await shows("#reply-facts", /^Reply after/);
    await send("set", "/site/soc");
    await shows("#reply-facts", /^Not sent: .*refused/);
  });

  await t.test("a pub has no replyto, and is published also if nobody responds", async () => {
    await send("pub", "/mine/kw", "7");
    await shows("#outcome", /^pub \/mine\/kw Published/);
    const [message, ...rest] = await heard();
    assert.deepEqual([message.text(), message.reply, rest], ["7", undefined, []]);
    await send("pub", "/mine/soc", "87");
    await shows("#outcome", /^pub \/mine\/soc Published/);
    await shows(`${row("/mine/soc")} .value`, "87");
    await send("pub", "/kept/soc", "refused");
    await shows("#outcome", /^pub \/kept\/soc Not sent: .*refused/);
    assert.deepEqual(await texts(`${row("/kept/soc")} .value`), ["before the page"]);
  });

  await t.test("a set is sent once, and an old time-out leaves a newer reply alone", async () => {
    await site.prepare("set", "/mine/kw", "500");
    await click(row("/kept/soc"));
    await page.focus("#uri");
    await page.keyboard.type("\n\n");
    await shows("#outcome", "set /mine/kw Sent. Waiting for a reply…");
    assert.deepEqual(await site.bodiesHeard(), ["500"]);
    await send("get", "/site/soc");
    await shows("#reply-facts", /^Reply after/);
    // This one began later, and has a longer time-out.
    await finish("fims", "request", "get", "/mine/silent", "--timeout", "6s");
    assert.match((await texts("#outcome"))[0], /get \/site\/soc Reply after/);
    await heard();
  });

  await t.test("no command replaces a value, or is plotted", async () => {
    await follow("/mine/soc");
    for (const method of ["set", "get", "post", "del"]) {
      other.send(method, "/mine/soc", 5);
      await shows(`${row("/mine/soc")} .command`, `${method} 5`);
      await shows("#command-facts", new RegExp(`^${method} from`));
      const shown = await texts(`${row("/mine/soc")} .value, #detail-value, #legend span`);
      assert.deepEqual(shown, ["87", "87", "value", "87", "steady"]);
    }
    other.send("set", "/mine/setpoint", 5);
    await follow("/mine/setpoint");
    await shows("#command-body", "5");
    assert.deepEqual(await texts("#detail-value, #plot"), []);
  });

  await t.test(
    "a stopped program comes first, and a set for it is not called delivered",
    async () => {
      const stopped = run("fims_echo", "-u", "/mine/stopped", "-b", "1");
      await finish("fims", "wait", "/mine/stopped");
      await shows("#clients td", "/mine/stopped");
      stopped.kill("SIGSTOP");
      await follow("/mine/stopped");
      await send("set", "/mine/stopped", "1");
      await shows("#reply-facts", /^Sent, but no reply came in 5 seconds. It may have been/);
      await shows("#reply-remark", /^Behind by \d.* s, and hears this URI: fims_echo$/);
      await shows("#hearers .behind", /fims_echo\s+\/mine\/stopped \(responder\)\s+lag \d/);
      assert.equal(await attribute("#outcome", "data-kind"), "unknown");
      assert.doesNotMatch((await texts("body"))[0], /delivered/i);
      const cells = () => texts("#clients tr:first-child td");
      await eventually(async () => {
        for (let count = 0; count < 8; count++)
          other.send("pub", "/mine/stopped", "x".repeat(100_000));
        const [, lag, backlog, lost, subscriptions, pid] = await cells();
        assert.deepEqual([subscriptions, pid], ["/mine/stopped", String(stopped.pid)]);
        assert.match(`${lag}, ${backlog}, ${lost}`, /^[\d.]+ s, [\d.]+ .iB, \d+ backlog full/);
      });
      await shows("#trouble", /1 client behind/);
      await site.picture("stopped");

      stopped.kill("SIGCONT");
      await shows("#clients .lost", /fims_echo[^]*backlog full/);
      stopped.kill();
      await eventually(async () =>
        assert.ok(!(await texts("#clients td")).includes("/mine/stopped")),
      );
    },
  );
}
