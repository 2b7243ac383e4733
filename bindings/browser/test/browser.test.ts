// The flow layer in Chromium. The functions given to `evaluate` use what in-browser.ts sets up.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";

import { build } from "esbuild";
import { WebSocketServer } from "ws";

import { webSocketTransport } from "../src/index.js";
import { openPage } from "./chromium.js";
import { bridge, suite } from "./suite.js";

/** Serves the test page, and joins each two WebSockets that have the same path. */
async function serve(t) {
  const { outputFiles } = await build({
    entryPoints: ["test/in-browser.ts"],
    bundle: true,
    write: false,
  });
  const server = createServer(({ url }, response) => {
    const isScript = url.endsWith(".js");
    response.setHeader("content-type", isScript ? "text/javascript" : "text/html");
    response.end(isScript ? outputFiles[0].text : "<body><script src=in-browser.js></script>");
  });
  const waiting = new Map();
  new WebSocketServer({ server }).on("connection", (socket, { url }) => {
    if (waiting.has(url)) bridge(waiting.get(url), webSocketTransport(socket));
    else waiting.set(url, webSocketTransport(socket));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close());
  return `http://127.0.0.1:${server.address().port}/`;
}

test("in Chromium", { timeout: 600_000 }, async (t) => {
  const [{ page, errors }, url] = [await openPage(t), await serve(t)];
  const inFreshPage = async (action, argument) => {
    await page.goto(url);
    return page.evaluate(action, argument);
  };

  for (const transport of await inFreshPage(() => Object.keys(pairs))) {
    for (const name of Object.keys(suite)) {
      await t.test(`over ${transport}: ${name}`, { timeout: 60_000 }, () =>
        inFreshPage(
          async ([transport, name]) => suite[name](await pairs[transport]()),
          [transport, name],
        ),
      );
    }
  }

  await t.test(
    "an iframe of another origin answers calls, also after it has reloaded",
    async () => {
      const seen = await inFreshPage(async () => {
        const iframe = frame({ role: "double" });
        const flow = new fims.Flow(fims.windowTransport(iframe.contentWindow, otherOrigin));
        const double = async (kw) => readSetpoint(await flow.call(setpoint("", kw), 60_000));
        const first = await double(21);
        iframe.src += "&again";
        return [
          first.unit(),
          first.kw(),
          (await flow.receive()).error.kind,
          (await double(4)).kw(),
        ];
      });
      assert.deepEqual(seen, ["localhost", 42, "unreachable", 8]);
    },
  );

  await t.test("another origin, and another window of the right one, are not heard", async () => {
    const seen = await inFreshPage(async () => {
      const heard = [];
      const listen = (peer, origin) => {
        const transport = fims.windowTransport(peer, origin);
        transport.listen({ buffer: () => heard.push(origin), error: () => heard.push(origin) });
      };
      const [speaker, bystander] = [frame({ role: "double" }), frame({})].map(
        (each) => each.contentWindow,
      );
      listen(speaker, "http://localhost:1");
      listen(bystander, otherOrigin);
      await new fims.Flow(fims.windowTransport(speaker, otherOrigin)).call(setpoint(""), 60_000);
      try {
        listen(speaker, "*");
      } catch (error) {
        heard.push(error.name);
      }
      return heard;
    });
    assert.deepEqual(seen, ["TypeError"]);
  });

  await t.test(
    "a buffer is transferred to a worker, and one that does not load closes",
    async () => {
      const seen = await inFreshPage(async () => {
        const [[transport], buffer] = [await pairs["a Worker"](), new Uint8Array(100)];
        transport.send(buffer);
        const broken = new fims.Flow(
          fims.workerTransport(new Worker("no-script", { type: "module" })),
        );
        return [buffer.length, await broken.call(setpoint(""), 60_000).catch(({ kind }) => kind)];
      });
      assert.deepEqual(seen, [0, "closed"]);
    },
  );
  assert.deepEqual(errors, []);
});
