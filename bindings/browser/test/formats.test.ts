// The envelope and the notations of a trace. The tests in `wire/` share the fixtures.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { Builder } from "flatbuffers";

import { Builder as MonitorBuilder } from "../../../gateway/monitor/src/builder.js";
import * as envelope from "../src/envelope.js";
import * as fims from "../src/index.js";

const fixture = (name) => readFileSync(`../../wire/tests/fixtures/${name}`, "utf8").trim();

const everyPart = {
  responseRequested: 0xf00102030405060708090a0b0c0d0e0fn,
  response: { key: (1n << 127n) | 5n, status: fims.Status.Busy, reason: "grün" },
  seq: { stream: 2 ** 32 - 1, number: 2n ** 64n - 2n, queuedNs: 3n, sentNs: 1n << 63n },
  trace: fims.fromB3("80f198ee56343ba864fe8b2a57d3eff7-e457b5a2e4d86bd1-1-05e3ac9a4f6e3b90"),
};

function written(builder) {
  const message = envelope.nest(builder, builder.createString("hello"), "TEXT");
  return Buffer.from(envelope.finish(builder, everyPart, message));
}

test("each language wrote its fixture, and both are read at any address", () => {
  assert.equal(written(new Builder()).toString("hex"), fixture("typescript.hex"));
  for (const hex of [
    fixture("rust.hex"),
    fixture("typescript.hex"),
    written(new MonitorBuilder()).toString("hex"),
  ]) {
    for (let shift = 0; shift < 8; shift++) {
      const { header, message } = envelope.read(
        Buffer.from("00".repeat(shift) + hex, "hex").subarray(shift),
      );
      assert.deepEqual(header, everyPart);
      assert.match(Buffer.from(message).toString("latin1"), /^.{4}TEXT.*hello/s);
    }
  }
});

test("damage is an error or stays within the buffer, also inside a larger one", () => {
  const sound = written(new Builder());
  const padded = (buffer) =>
    Buffer.concat([sound, buffer, sound]).subarray(sound.length, -sound.length);
  for (let bytes = 0; bytes < sound.length; bytes++) {
    assert.throws(() => envelope.read(sound.subarray(0, bytes)), { kind: "invalid" });
  }
  let refused = 0;
  for (let change = 0; change < sound.length * 256; change++) {
    const damaged = padded(sound);
    damaged[change >> 8] = change;
    try {
      const { message = damaged } = envelope.read(damaged);
      const start = message.byteOffset - damaged.byteOffset;
      assert.ok(start >= 0 && start + message.length <= damaged.length);
    } catch (error) {
      assert.equal(error.kind, "invalid", error);
      refused++;
    }
  }
  assert.ok(refused > 1000);
});

test("traces convert to and from both notations", () => {
  for (const line of fixture("traces.txt").split("\n").slice(1)) {
    const [notation, text, meaning] = line.split(" ");
    const trace = notation === "b3" ? fims.fromB3(text) : fims.fromTraceparent(text);
    assert.equal(trace ? fims.toB3(trace) : "-", meaning, line);
    if (!trace) continue;
    assert.deepEqual(fims.fromTraceparent(fims.toTraceparent(trace)), {
      ...trace,
      parentId: undefined,
    });
    assert.deepEqual(fims.fromB3Headers(new Headers(fims.toB3Headers(trace))), trace);
  }
});
