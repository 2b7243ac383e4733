// Small screens, and the keyboard.

import assert from "node:assert/strict";

import { eventually } from "../browsers.js";

export async function layout(t, site) {
  const { page, shows, has, fill, attribute, row, follow, other } = site;

  /** How many pixels of the element's height nothing clips or covers. */
  const heightInSight = (selector) =>
    page.$eval(selector, (element) => {
      const { left, top, height } = element.getBoundingClientRect();
      const isSeen = (_, down) =>
        element.contains(document.elementFromPoint(left + 10, top + down));
      return Array.from({ length: height }).filter(isSeen).length;
    });

  await t.test("after a get, the value and the reply are both in sight", async () => {
    const body = Object.fromEntries(
      Array.from({ length: 40 }, (_, index) => [`kw_${index}`, index]),
    );
    await site.echo("/tall", JSON.stringify(body));
    other.send("pub", "/tall", body);
    await follow("/tall");
    await site.send("get", "/tall");
    await shows("#reply", /kw_39/);
    for (const [width, height] of [
      [1280, 800],
      [1366, 650],
      [844, 390],
      [667, 375],
    ]) {
      await page.setViewport({ width, height });
      await page.$eval("#reply", (it) => it.scrollIntoView({ block: "nearest" }));
      for (const pane of ["#detail-value", "#reply"])
        await eventually(async () =>
          assert.ok((await heightInSight(pane)) >= 80, `${pane} at ${width}`),
        );
      await site.picture(`${width}x${height}`);
    }
  });

  await t.test("at a phone's width the ends of names are in sight", async () => {
    await page.setViewport({ width: 390, height: 800 });
    const long = "/components/flexgen_battery_container_north_row_ess_03";
    other.send("pub", long, 1);
    await fill("#filter", "ESS_0");
    await has(row(long));
    const right = (selector) => page.$eval(selector, (it) => it.getBoundingClientRect().right);
    const name = `${row(long)} .name`;
    assert.ok((await right(`${name} > :last-child`)) <= (await right(name)) + 1);
    assert.ok((await page.evaluate(() => document.documentElement.scrollWidth)) <= 390);
    await site.picture("phone");
    await page.setViewport({ width: 1280, height: 800 });
  });

  await t.test("a phone's keyboard is told to change nothing that is typed", async () => {
    const hints = await page.$$eval("input:not([type=checkbox]), textarea", (fields) =>
      fields.map((it) => [it.autocapitalize, it.getAttribute("autocorrect"), it.spellcheck].join()),
    );
    assert.deepEqual(hints, Array(6).fill("none,off,false"));
  });

  await t.test("the keyboard reaches every line, keeps its place, and soon the form", async () => {
    for (let number = 0; number < 3000; number++) other.send("pub", `/many/${number}`, number);
    other.send("pub", "/many/zz", "last");
    await fill("#filter", "many");
    await page.focus("#list");
    await eventually(async () => {
      await page.keyboard.press("End");
      assert.deepEqual(await site.texts("#detail-uri"), ["/many/zz"]);
    });
    await page.keyboard.press("ArrowUp");
    await shows("#detail-uri", "/many/2999");
    other.send("pub", "/many/2998a", "new");
    await has(row("/many/2998a"));
    const active = await attribute("#list", "aria-activedescendant");
    assert.equal(await attribute(`#${active}`, "data-uri"), "/many/2999");
    for (
      let tabs = 0;
      (await page.evaluate(() => document.activeElement.id)) !== "method";
      tabs++
    ) {
      assert.ok(tabs < 8);
      await page.keyboard.press("Tab");
    }
  });
}
