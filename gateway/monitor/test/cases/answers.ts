// Overdue URIs, who hears and sends a URI, and the plot.

import assert from "node:assert/strict";

import { eventually } from "../browsers.js";

export async function answers(t, site) {
  const { page, shows, texts, has, lacks, click, fill, row, follow, other } = site;
  const legendIs = (...rows) =>
    eventually(async () => assert.deepEqual(await texts("#legend span"), rows.flat()));
  const curves = () => page.$$eval("#curves path", (all) => all.map((it) => it.getAttribute("d")));
  const add = async (field) => {
    await has(`#offered [value="${field}"]`);
    await page.select("#field", field);
  };

  await t.test("a URI that goes quiet is overdue, until it is heard again", async (t) => {
    const speaking = new Set(["/plant/a", "/plant/b"]);
    const timer = setInterval(() => speaking.forEach((uri) => other.send("pub", uri, 1)), 100);
    t.after(() => clearInterval(timer));
    other.send("pub", "/plant/once", 1);
    await follow("/plant/b");
    await shows("#detail-facts", /usually every/);
    speaking.delete("/plant/b");
    await shows("#detail-overdue", /^Overdue: no pub for .* · usually every/);
    await fill("#filter", "plant");
    await has(`${row("/plant/b")} [data-label=overdue]`);
    await has(`${row("/plant")} [data-label="1 overdue"]`);
    await shows("#trouble", /overdue/);
    await click("#overdue-only");
    await eventually(async () => assert.equal((await texts("#lines .name")).length, 2));
    await has(row("/plant/b"));
    speaking.add("/plant/b");
    await shows("#remark", "No URI here is overdue.");
    await click("#overdue-only");
  });

  await t.test("it says who hears a URI and how, and who sends it", async () => {
    const peer = await site.connect(site.second.link);
    await peer.subscribe([
      { uri: "/who/*/kw", group: "workers" },
      { uri: "/who/ess", pubOnly: true },
      "/who/ess_2",
      "/who/ess/kw/below",
    ]);
    const listener = site.run("fims_listen", "-u", "/who");
    await follow("/who/ess/kw");
    await shows("#hearers tr", /^fims_listen\s+\/who \(passive\)/);
    const kinds = (await texts("#hearers td:nth-child(2)")).flatMap((cell) => cell.split("\n"));
    assert.deepEqual(kinds.filter((kind) => kind !== "/ (passive)").sort(), [
      "/who (passive)",
      "/who/*/kw (group workers)",
      "/who/ess (responder, pubs only)",
    ]);
    await shows("#senders-remark", /^Nobody/);
    for (const name of ["meter", "meter", "spare"]) await site.publish("/who/ess/kw", "1", name);
    await shows("#senders", /meter.*\s+2 × pub[^]*spare.*\s+1 × pub/);
    listener.kill();
    peer.close();
    await eventually(async () => assert.doesNotMatch((await texts("#hearers"))[0], /who/));
  });

  await t.test("several fields share a plot, on their own scales or on one", async () => {
    const report = (soc, kw) => other.send("pub", "/components/ess_01", { soc, ac: { kw } });
    report(80, 100);
    await follow("/components/ess_01");
    await add("ac.kw");
    await legendIs(["soc", "80", "steady"], ["ac.kw", "100", "steady"]);
    report(100, 280);
    await legendIs(["soc", "100", "80 to 100"], ["ac.kw", "280", "100 to 280"]);
    for (const curve of await curves()) assert.match(curve, /100\.0.*V0\.0H300$/);
    await click("#one-scale");
    await eventually(async () => assert.match((await curves())[0], /100\.0.*V90\.0H300$/));
    await click("#legend button");
    await legendIs(["ac.kw", "280", "100 to 280"]);
  });

  await t.test("a curve has a gap where its field is no number", async () => {
    for (const [body, latest] of [
      [{ ac: { kw: null } }, "null"],
      [{ ac: { kw: "off" } }, "not a number"],
      [{ ac: null }, "null"],
      ["no JSON", "not a number"],
      [{ soc: 1 }, "not in the last message"],
    ]) {
      other.send("pub", "/components/ess_01", body);
      await legendIs(["ac.kw", latest, "100 to 280"]);
      assert.doesNotMatch((await curves())[0], /H300$/);
    }
    other.send("pub", "/components/ess_01", { ac: { kw: 200 } });
    await legendIs(["ac.kw", "200", "100 to 280"]);
    assert.match((await curves())[0], /^M.*M.*H300$/);
  });

  await t.test("selected text holds still", async () => {
    await page.$eval("#detail-value", (it) => getSelection().selectAllChildren(it));
    other.send("pub", "/components/ess_01", { ac: { kw: 201 } });
    await shows("#lines .value", /"kw":201/);
    assert.match(await page.evaluate(() => getSelection().toString()), /"kw": 200/);
    await page.evaluate(() => getSelection().removeAllRanges());
    await shows("#detail-value", /"kw": 201/);
  });

  await t.test("captions tell close numbers apart, and any number can be plotted", async () => {
    const cells = Array.from({ length: 1000 }, (_, index) => index);
    other.send("pub", "/components/rack", { hz: 60.0000001, cells });
    await follow("/components/rack");
    await legendIs(["hz", "60", "steady"]);
    await shows("#plot-facts", /800 more fields/);
    await fill("#field-search", "999");
    await add("cells.999");
    await legendIs(["hz", "60", "steady"], ["cells.999", "999", "steady"]);
    other.send("pub", "/components/rack", { hz: 60.0000002, cells: cells.with(999, 123456789) });
    await legendIs(
      ["hz", "60.0000002", "60.0000001 to 60.0000002"],
      ["cells.999", "123456789", "999 to 123456789"],
    );
    await fill("#field-search", "");
    await lacks("#detail-overdue");
  });
}
