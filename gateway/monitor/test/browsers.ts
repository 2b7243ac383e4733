// Chromium and Firefox behind one interface, and the manual's proxy.

import assert from "node:assert/strict";
import { once } from "node:events";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { delimiter, join } from "node:path";
import { setTimeout } from "node:timers/promises";

import puppeteer from "puppeteer-core";

import { line } from "../../../bindings/browser/test/programs.js";

const PATIENCE_MS = 60_000;

export const BROWSERS = {
  Chromium: {
    browser: "chrome",
    names: [process.env.CHROMIUM, "chromium", "chromium-browser"],
    args: ["--disable-gpu", "--disable-quic", ...(process.getuid() === 0 ? ["--no-sandbox"] : [])],
  },
  Firefox: { browser: "firefox", names: [process.env.FIREFOX, "firefox-esr", "firefox"], args: [] },
};

function find(...names) {
  const folders = ["/", ...process.env.PATH.split(delimiter), "/usr/sbin"];
  const paths = names.filter(Boolean).flatMap((name) => folders.map((it) => join(it, name)));
  return (
    paths.find(existsSync) ??
    assert.fail(`${names.at(-1)} is not on PATH; scripts/test installs it`)
  );
}

/** Tries until the assertion holds, and gives what it returns. */
export async function eventually(assertion) {
  for (const untilMs = performance.now() + PATIENCE_MS; ; await setTimeout(50)) {
    try {
      return await assertion();
    } catch (error) {
      if (performance.now() > untilMs) throw error;
    }
  }
}

/** A page, with what it has thrown. With SCREENSHOTS set to a folder, `picture` leaves one there. */
export async function openPage(test, name) {
  const { names, ...options } = BROWSERS[name];
  const browser = await puppeteer.launch({
    ...options,
    executablePath: find(...names),
    acceptInsecureCerts: true,
    defaultViewport: { width: 1280, height: 800 },
    timeout: 2 * PATIENCE_MS,
  });
  test.after(() => browser.close());
  const [page, errors] = [await browser.newPage(), []];
  page.setDefaultTimeout(PATIENCE_MS);
  // Firefox also reports a WebSocket that was turned away.
  page.on(
    "pageerror",
    (error) => /establish a connection|was interrupted/.test(error) || errors.push(error),
  );

  /** Of the elements in sight, as they are laid out, so that collapsed spaces show. */
  const texts = (selector) =>
    page.$$eval(selector, (all) =>
      all.filter((it) => it.checkVisibility()).map((it) => it.innerText),
    );
  const shows = (selector, wanted) =>
    eventually(async () => {
      const found = await texts(selector);
      const isShown = found.some((text) => (wanted.test ? wanted.test(text) : text === wanted));
      assert.ok(isShown, `${selector} shows ${JSON.stringify(found).slice(0, 999)}, not ${wanted}`);
    });
  const attribute = (selector, name) =>
    page.$eval(selector, (it, name) => it.getAttribute(name), name);
  return {
    page,
    errors,
    texts,
    shows,
    attribute,
    has: (selector) => eventually(async () => assert.ok(await page.$(selector), selector)),
    lacks: (selector) => eventually(async () => assert.deepEqual(await texts(selector), [])),
    click: (selector) => eventually(() => page.click(selector)),
    fill: (selector, text) =>
      page.$eval(
        selector,
        (field, text) => {
          field.focus();
          field.value = text;
          field.dispatchEvent(new Event("input", { bubbles: true }));
        },
        text,
      ),
    picture: (what) =>
      process.env.SCREENSHOTS &&
      page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}-${what}.png`) }),
  };
}

/** Starts nginx as the manual configures it, ahead of this address. Gives the page's URL there. */
export async function proxy({ folder, run, finish }, address) {
  const request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=site";
  const files = ["-keyout", "site.key", "-out", "site.pem"];
  assert.equal(await finish(find("openssl"), ...request.split(" "), ...files), 0);
  const spare = createServer().listen(0, "127.0.0.1");
  await once(spare, "listening");
  const front = `127.0.0.1:${spare.address().port}`;
  await once(spare.close(), "close");
  const server = /```nginx\n([^]*?)```/
    .exec(readFileSync("../../docs/gateway.md", "utf8"))[1]
    .replace("443", front)
    .replace("127.0.0.1:8765", address)
    .replaceAll("/etc/ssl", folder);
  const kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
  writeFileSync(
    join(folder, "nginx.conf"),
    `daemon off; master_process off; pid nginx.pid; error_log stderr notice; events {}
     http { access_log access.log; ${kinds.map((it) => `${it}_temp_path temp;`).join("")} ${server} }`,
  );
  await line(run(find("nginx"), "-p", folder, "-c", "nginx.conf").stderr, /(nginx\/\d)/);
  return `https://${front}/fims/`;
}
