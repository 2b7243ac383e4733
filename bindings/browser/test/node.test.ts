// The flow layer in Node.js, by itself and with Rust at the other end.

import assert from "node:assert/strict";
import { once } from "node:events";
import { describe, test } from "node:test";

import { WebSocket, WebSocketServer } from "ws";

import { connectWebSocket, Flow, portTransport, Status, webSocketTransport } from "../src/index.js";
import { line, programs } from "./programs.js";
import { readSetpoint, setpoint, suite } from "./suite.js";

const options = { timeout: 60_000 };

const pairs = {
  MessagePort: async () => {
    const { port1, port2 } = new MessageChannel();
    return [portTransport(port1), portTransport(port2)];
  },
  WebSocket: async () => {
    const server = new WebSocketServer({ host: "127.0.0.1", port: 0 });
    await once(server, "listening");
    const accepted = once(server, "connection").then(([socket]) => webSocketTransport(socket));
    const near = connectWebSocket(`ws://127.0.0.1:${server.address().port}`, { WebSocket });
    return Promise.all([near, accepted]).finally(() => server.close());
  },
};

for (const [transport, connect] of Object.entries(pairs)) {
  describe(`over a ${transport}`, () => {
    for (const [name, check] of Object.entries(suite)) {
      test(name, options, async () => {
        const pair = await connect();
        await check(pair).finally(() => pair.forEach((end) => end.close()));
      });
    }
  });
}

test("TypeScript and Rust call each other over a WebSocket", options, async (t) => {
  const url = await line(programs(t).run("examples/flow", "127.0.0.1:0").stdout, /(ws:.*)/);
  const flow = new Flow(await connectWebSocket(url, { WebSocket }));
  const trace = { traceId: "8".repeat(32), spanId: "9".repeat(16), sampled: true };
  const call = flow.call({ ...setpoint("grün", 800), trace }, 60_000);
  const question = await flow.receive();
  assert.deepEqual([readSetpoint(question).unit(), readSetpoint(question).kw()], ["grün", 500]);
  question.responder.conclude(Status.Ok);
  const response = await call;
  assert.deepEqual(
    [readSetpoint(response).kw(), response.header.trace.parentId],
    [500, trace.spanId],
  );

  const refused = flow.call(setpoint("ess", 900), 60_000);
  (await flow.receive()).responder.conclude(Status.Forbidden, "all or nothing");
  await assert.rejects(refused, { status: Status.Failed, message: /Forbidden.*all or nothing/ });
  flow.close();
});
