// What the monitor makes of messages, without a browser.

import assert from "node:assert/strict";
import { test } from "node:test";

import { clientsIn, hearers } from "../src/clients.js";
import { History } from "../src/history.js";
import { asBrokersName, asName, asText, figures } from "../src/text.js";
import { Traffic } from "../src/traffic.js";
import { lines } from "../src/tree.js";

const message = (uri, text = "", method = "pub") => ({
  method,
  uri,
  body: new TextEncoder().encode(text),
  processName: "",
  username: "",
});

test("rates are tallied by URI, summed up the tree, and bounded", () => {
  const traffic = new Traffic(0);
  const note = (uri) => traffic.note(message(uri), 0);
  for (let count = 0; count < 50; count++)
    ["/a/10", "a//10/", "/a/9", `/_reply/${count}`].forEach(note);
  const rows = traffic.rows(500);
  const tree = (collapsed) =>
    lines(rows, "", new Set(collapsed)).map((line) => `${line.uri} ${line.perSecond}`);
  assert.deepEqual(tree([]), ["/_reply 100", "/a 300", "/a/9 100", "/a/10 200"]);
  assert.deepEqual(tree(["/a"]), ["/_reply 100", "/a 300"]);
  traffic.follow("/a/10", 500);
  const sample = message("");
  for (let count = 0; count < 1_000_000; count++) {
    traffic.note({ ...sample, uri: `/${count}` }, 0);
    if (count % 100 === 0) traffic.note({ ...sample, uri: "/a/9", processName: `${count}` }, count);
  }
  const kept = traffic.rows(1000).length;
  assert.ok(kept >= 9900 && kept <= 10_000);
  assert.equal(kept + traffic.forgotten, 1_000_003);
  const counts = ["/a/9", "/a/10"].map((uri) => traffic.summary(uri, 0, "whole").count);
  assert.deepEqual([counts, traffic.senders("/a/9", 0).length], [[10_050, 100], 8]);
});

test("only a pub is a value, an outage makes it stale, and a refused one is taken back", () => {
  const traffic = new Traffic(0);
  const after = (seen) => {
    if (seen) traffic.note(seen, 0);
    const { value, command } = traffic.summary("/a", 0, "preview");
    return [value?.text, value?.isStale, command?.text];
  };
  assert.deepEqual(after(message("/a", "1", "set")), [undefined, undefined, "1"]);
  assert.deepEqual(after(message("/a", "[\n  8  ]")), ["[ 8  ]", false, "1"]);
  traffic.noteOutage(0);
  traffic.retract(message("/a", "another"));
  assert.deepEqual(after(message("/a", "2", "get")), ["[ 8  ]", true, "2"]);
  const refused = message("/a", "3");
  traffic.note(refused, 0);
  traffic.retract(refused);
  assert.deepEqual(after(), [undefined, undefined, "2"]);
});

test("a URI is overdue after three of its usual periods", () => {
  /** The first whole second of silence at which it is overdue, after pubs at these seconds. */
  const overdueAfter = (seconds, gapAt = -Infinity) => {
    const traffic = new Traffic(0);
    for (const second of seconds) {
      if (second > gapAt) traffic.noteGap(1000 * gapAt);
      traffic.note(message("/a"), 1000 * second);
    }
    traffic.noteGap(1000 * gapAt);
    return Array.from({ length: 999 }).findIndex((_, silence) => {
      const nowMs = 1000 * (seconds.at(-1) + silence);
      traffic.note(message("/a", "", "get"), nowMs);
      return traffic.rows(nowMs)[0].isOverdue;
    });
  };
  assert.equal(overdueAfter([0, 2, 4]), -1, "too few");
  assert.equal(overdueAfter([0, 0.001, 0.002, 0.003, 0.004]), -1, "a burst");
  assert.equal(overdueAfter([0, 2, 4, 6]), 7);
  assert.equal(overdueAfter([0, 0.1, 0.2, 0.3]), 2, "never within a second");
  assert.equal(overdueAfter([0, 2, 100, 102, 104]), 7, "one past silence");
  assert.equal(overdueAfter([0, 1, 10, 11, 20]), 28, "an uneven rhythm");
  assert.equal(overdueAfter([0, 2, 4, 6], 50), 51, "the page was deaf until 50");
  assert.equal(overdueAfter([0, 2, 100], 50), -1, "no interval spans a gap");
});

test("the followed URI's numbers are kept, with their peaks, for a minute", () => {
  const history = new History();
  for (let ms = 0; ms < 100_000; ms += 10) {
    const body = {
      name: "x",
      cells: [{ v: ms === 90_010 ? 9 : 3 }],
      "cells.0": { v: ms % 20 ? null : 1 },
    };
    history.note(JSON.stringify(body), ms);
  }
  const { curves, offered } = history.plot(["cells.0.v"], "", 100_000);
  assert.deepEqual([offered, curves[0].points.length], [["cells\\u{2e}0.v"], 241]);
  assert.deepEqual(
    curves[0].points.filter(({ range }) => range[1] === 9),
    [{ atMs: 90_000, range: [3, 9], last: 3 }],
  );
  assert.equal(history.plot(offered, "", 100_000).curves[0].points.length, 241);
});

test("no body's keys or depth can exhaust the plot", () => {
  const history = new History();
  history.note(`{"a":1,"b":${"[".repeat(100_000)}1${"]".repeat(100_000)}}`, 0);
  history.note(JSON.stringify({ ["k".repeat(400_000)]: Array(200_000).fill(1) }), 0);
  assert.deepEqual(history.plot([], "", 0).offered, []);
  for (let round = 0; round < 30; round++)
    history.note(JSON.stringify({ [round]: Array(10_000).fill(1) }), 0);
  assert.ok(history.plot([], "", 0).notOffered < 120_000);
});

test("clients that are behind come first, then those with losses", () => {
  const client = (name, lag_ms, counts) => ({
    ...{ name, lag_ms, uris: ["/", "/*/b"], kinds: [{}, {}] },
    outbound: { unread: 0, expired: 0, queued: 0, queued_bytes: 0, shed: {}, ...counts },
  });
  const losses = { unread: 1, expired: 2, shed: { timed_out: 3, oversized: 0 } };
  const stats = [
    client("b", 900),
    client("a", 0),
    client("c", 0, losses),
    client("d", 5, { queued: 1 }),
    client("e", 1000),
  ];
  const clients = clientsIn([], stats, 0);
  assert.deepEqual(clients.map(({ name }) => name).join(""), "edcab");
  assert.deepEqual(clients[2].delivery.losses, [
    ["timed out", 3],
    ["unread", 1],
    ["expired", 2],
  ]);
  const matches = (uri) => hearers(clients, uri)[0]?.subscriptionCount;
  assert.deepEqual(["/a", "/a/b/c", "/a/bc", "/_bus/b"].map(matches), [1, 2, 1, undefined]);
});

test("bytes, names and figures are shown so that they cannot mislead", () => {
  const bodies = [
    [0x67, 0xc3, 0xbc, 0x0a],
    [0x50, 0xc3],
    [0x1b, 0x41],
    [0xf5, 0x46, 0x49, 0x4d],
    [0xef, 0xbb, 0xbf, 0x31],
    [],
  ];
  assert.deepEqual(
    bodies.map((bytes) => Object.values(asText(Uint8Array.from(bytes))).join("|")),
    ["gü\n", "50 c3|hex", "1b 41|hex", "|sealed", "\\u{feff}1", "|empty"],
  );
  assert.equal(asText(Uint8Array.of(0x50, 0xc3), true).text, "P");
  const names = ["a\u202eb\n", "\\xff", Uint8Array.of(0xff, 0x20, 0x5c), "a /b\u00a0c d"];
  assert.deepEqual(names.map(asName), [
    "a\\u{202e}b\\u{0a}",
    "\\\\xff",
    "\\xff \\\\",
    "a\\u{20}/b\\u{a0}c d",
  ]);
  const escaped = [String.raw`Z\xc3\xa4hler \"1\"\n`, String.raw`\\xff\xff`];
  assert.deepEqual(escaped.map(asBrokersName), ['Zähler "1"\\u{0a}', String.raw`\\xff\xff`]);
  assert.deepEqual(figures([569.9000244140625, 1e-9, 1234567.8]), ["569.9", "1e-9", "1234568"]);
  assert.deepEqual(figures([0.3, 0.1 + 0.2, -0, 0]).slice(1), ["0.30000000000000004", "0", "0"]);
});
