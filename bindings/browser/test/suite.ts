// One suite for the flow layer. It runs over every transport, in Node.js and in the browser.

import { Builder, ByteBuffer } from "flatbuffers";

import * as envelope from "../src/envelope.js";
import { Flow, Status, type Transport } from "../src/index.js";
import { Setpoint } from "./generated/site/setpoint.js";

const PATIENCE_MS = 60_000;

export function setpoint(unit: string, kw = 0, builder = new Builder()) {
  const root = Setpoint.createSetpoint(builder, builder.createString(unit), kw);
  return { builder, root, identifier: "SETP" };
}

export function readSetpoint({ message }) {
  return Setpoint.getRootAsSetpoint(new ByteBuffer(message));
}

/** Joins two transports, so that the far end of one leads back to the test. */
export function bridge(...ends: Transport[]) {
  ends.forEach((from, index) => {
    const to = ends[1 - index];
    from.listen({ buffer: (buffer) => to.send(buffer), error() {}, closed: () => to.close() });
  });
}

function same(actual, expected) {
  const show = (value) =>
    JSON.stringify(value, (_, part) => (typeof part === "bigint" ? `${part}n` : part));
  if (show(actual) !== show(expected)) throw new Error(`${show(actual)} is not ${show(expected)}`);
}

async function fails(kind, action) {
  try {
    await action();
  } catch (error) {
    return same(error.kind, kind);
  }
  throw new Error("it succeeded");
}

const unit = (delivery) => readSetpoint(delivery).unit();
const flows = (pair) => pair.map((transport) => new Flow(transport));

/** Checks what comes next: the unit of each message, and the kind and count of each notice. */
async function receives(flow, ...expected) {
  for (const text of expected) {
    const next = await flow.receive();
    same(next.form === "notice" ? `${next.error.kind} ${next.error.count}` : unit(next), text);
  }
}

function byHand(header, text) {
  const { builder, root } = setpoint(text);
  return envelope.finish(builder, header, envelope.nest(builder, root, "SETP"));
}

export const suite: Record<string, (pair: Transport[]) => Promise<void>> = {
  async "both forms share one queue in order"(pair) {
    const [[near, far], builder] = [flows(pair), new Builder()];
    const raw = new TextEncoder().encode("..\0\0\0\0MINE and untouched").subarray(2);
    near.send(setpoint("first", 0, builder));
    near.sendRaw(raw);
    await fails("invalid", () => near.sendRaw(byHand({}, "")));
    await fails("invalid", () => near.sendRaw(raw.subarray(0, 7)));
    await fails("invalid", () => near.send({ ...setpoint("", 0, builder), identifier: "long!" }));
    near.send(setpoint("last", 0, builder));

    const [first, second, last] = [await far.receive(), await far.receive(), await far.receive()];
    same(
      [first.identifier, unit(first), first.responder, unit(last)],
      ["SETP", "first", undefined, "last"],
    );
    same([second.form, second.identifier, [...second.buffer]], ["raw", "MINE", [...raw]]);
    same(
      [first.header.seq.number, last.header.seq.number, last.header.seq.sentNs > 1n << 60n],
      [0n, 1n, true],
    );
  },

  async "either peer calls, and responses come in any order"(pair) {
    const [near, far] = flows(pair);
    for (const [caller, callee] of [
      [near, far],
      [far, near],
    ]) {
      const names = Array.from({ length: 200 }, (_, number) => `${number}`);
      const calls = names.map((name) => caller.call(setpoint(name), Infinity));
      const held = await Promise.all(names.map(() => callee.receive()));
      const keys = held.map(({ header }) => header.responseRequested >> 64n);
      same(new Set(keys).size, names.length);
      for (const call of held.reverse()) call.responder.respond(setpoint(`re ${unit(call)}`));
      same(
        (await Promise.all(calls)).map(unit),
        names.map((name) => `re ${name}`),
      );
    }
  },

  async "a failure has its status and reason"(pair) {
    const [near, far] = flows(pair);
    for (const expected of [Status.Forbidden, 999, Status.Ok]) {
      const call = near.call(setpoint(""), PATIENCE_MS);
      (await far.receive()).responder.conclude(expected, "because");
      const outcome = await call.then(
        ({ message }) => message.length,
        ({ kind, status, message }) => [kind, status, message],
      );
      same(outcome, expected === Status.Ok ? 0 : ["failed", expected, "because"]);
    }
  },

  async "a late or forged response is discarded"(pair) {
    const [near, far] = flows(pair);
    await fails("timed-out", () => near.call(setpoint(""), 20));
    const second = near.call(setpoint(""), PATIENCE_MS);
    const [late, due] = [await far.receive(), await far.receive()];
    late.responder.respond(setpoint("late"));
    const key = due.header.responseRequested ^ (1n << 100n);
    pair[1].send(byHand({ response: { key, status: Status.Ok, reason: "" } }, "forged"));
    due.responder.respond(setpoint("due"));
    due.responder.respond(setpoint("again"));
    far.send(setpoint("next"));
    await receives(near, "next");
    same(unit(await second), "due");
  },

  async "waiting calls are bounded"(pair) {
    const [near, far] = [new Flow(pair[0], { calls: 1 }), new Flow(pair[1])];
    for (const name of ["1", "2"]) {
      const call = near.call(setpoint(name), PATIENCE_MS);
      await fails("too-many-calls", () => near.call(setpoint("refused"), PATIENCE_MS));
      const received = await far.receive();
      received.responder.conclude(Status.Ok);
      await call;
      same(unit(received), name);
    }
  },

  async "closing fails waiting calls, and ends the queue after what came"(pair) {
    const [near, far] = flows(pair);
    const calls = [near, far].map((flow) =>
      fails("closed", () => flow.call(setpoint("last"), PATIENCE_MS)),
    );
    const { responder } = await far.receive();
    far.close();
    await Promise.all(calls);
    await fails("closed", () => responder.conclude(Status.Ok));
    await receives(near, "last");
    same([await near.receive(), await far.receive()], [undefined, undefined]);
    await fails("closed", () => near.send(setpoint("")));
  },

  async "gaps and repeats are reported"([near, far]) {
    for (const [stream, number] of [
      [1, 0n],
      [1, 4n],
      [2, 0n],
      [1, 4n],
      [1, 5n],
    ]) {
      far.send(
        byHand({ seq: { stream, number, queuedNs: 0n, sentNs: 0n } }, `${stream}.${number}`),
      );
    }
    await receives(new Flow(near), "1.0", "gap 3", "1.4", "2.0", "repeat undefined", "1.5");
  },

  async "a peer that starts afresh reports no gap for answered calls"([near, far]) {
    let listener;
    far.listen({ buffer: (buffer) => listener.buffer(buffer), error() {}, closed() {} });
    const start = () => new Flow({ ...far, listen: (latest) => (listener = latest) });
    const caller = new Flow(near);
    for (const name of ["first", "second"]) {
      const [server, call] = [start(), caller.call(setpoint(name), PATIENCE_MS)];
      const received = await server.receive();
      same(unit(received), name);
      received.responder.conclude(Status.Ok);
      await call;
    }
    const unanswered = start();
    caller.send(setpoint("one way"));
    await unanswered.receive();
    const last = start();
    caller.send(setpoint("after"));
    await receives(last, "gap 1", "after");
  },

  async "a bad buffer costs only itself"([near, far]) {
    const flow = new Flow(near);
    for (const bad of [
      new Uint8Array(),
      byHand({}, "").slice(0, -1),
      Uint8Array.of(255, 255, 255, 127, 66, 84, 77, 70),
    ]) {
      far.send(bad);
      await receives(flow, "invalid undefined");
    }
    far.send(byHand({}, "sound"));
    await receives(flow, "sound");
  },

  async "a response continues its request's trace"(pair) {
    const [near, far] = flows(pair);
    const trace = {
      traceId: "f".repeat(32),
      spanId: "7".padStart(16, "0"),
      parentId: "e".repeat(16),
      sampled: true,
    };
    const call = near.call({ ...setpoint(""), trace }, PATIENCE_MS);
    const request = await far.receive();
    request.responder.respond(setpoint(""));
    const continued = (await call).header.trace;
    same(
      [request.header.trace, continued],
      [trace, { ...trace, spanId: continued.spanId, parentId: trace.spanId }],
    );
    same(continued.spanId === trace.spanId, false);
  },

  async "the message is a view into the received buffer"([near, far]) {
    let seen;
    const watch = (listener) => ({
      ...listener,
      buffer: (buffer) => listener.buffer((seen = buffer)),
    });
    const flow = new Flow({ ...far, listen: (listener) => far.listen(watch(listener)) });
    new Flow(near).send(setpoint("in place", 1.5));
    const received = await flow.receive();
    same([received.message.buffer === seen.buffer, readSetpoint(received).kw()], [true, 1.5]);
    same((received.message.byteOffset - seen.byteOffset) % 8, 0);
  },

  async "a full queue sheds its oldest messages and says so"(pair) {
    const [near, far] = [new Flow(pair[0], { queueBytes: 2000 }), new Flow(pair[1])];
    const call = near.call(setpoint(""), PATIENCE_MS);
    for (let number = 0; number < 50; number++) far.send(setpoint(`${number}`));
    (await far.receive()).responder.conclude(Status.Ok);
    await call;
    await receives(near, "overflow 47", "47", "48", "49");
  },
};
