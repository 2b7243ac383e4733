// The monitor page in each browser, behind a TLS proxy under a sub-path. The cases of a browser
// share one page and one bus, and run in order.

import assert from "node:assert/strict";
import { test } from "node:test";

import { programs } from "../../../bindings/browser/test/programs.js";
import { BROWSERS, openPage, proxy } from "./browsers.js";
import { answers } from "./cases/answers.js";
import { commands } from "./cases/commands.js";
import { layout } from "./cases/layout.js";
import { opening, outages } from "./cases/states.js";
import { text } from "./cases/text.js";

async function site(t, browser) {
  const all = programs(t);
  const flags = ["--token-file", "token", "--writable", "/mine"];
  const server = await all.broker("--retain", "/kept", "--backlog-bytes", "2MiB");
  const first = await all.gateway(...flags);
  const second = await all.gateway("--writable", "/", "--max-rate", "100000");
  const [view, url] = await Promise.all([openPage(t, browser), proxy(all, first.address)]);
  const row = (uri) => `#lines [data-uri=${JSON.stringify(uri)}]`;
  const prepare = async (method, uri, body = "") => {
    await view.fill("#method", method);
    await view.fill("#body", body);
    await view.fill("#uri", uri);
  };
  return {
    ...{ ...all, ...view, flags, server, first, second, url, row, prepare },
    other: await all.connect(second.link),
    publish: (uri, body, name = "meter") =>
      all.finish("fims_send", "-m", "pub", "-u", uri, "-n", name, body),
    async send(...command) {
      await prepare(...command);
      await view.page.keyboard.press("Enter");
    },
    /** By the filter, which also brings its line into sight. */
    async follow(uri) {
      await view.fill("#filter", uri);
      await view.page.keyboard.press("Enter");
      await view.shows("#detail-uri", uri);
    },
  };
}

test("the monitor page", { concurrency: true, timeout: 900_000 }, async (t) => {
  const inBrowser = async (t, browser) => {
    const context = await site(t, browser);
    for (const cases of [opening, commands, text, answers, layout, outages])
      await cases(t, context);
    assert.deepEqual(context.errors, []);
  };
  await Promise.all(
    Object.keys(BROWSERS).map((browser) =>
      t.test(`in ${browser}`, { concurrency: 1 }, (t) => inBrowser(t, browser)),
    ),
  );
});
