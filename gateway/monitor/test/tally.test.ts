// What the monitor makes of messages, without a browser.

import assert from "node:assert/strict";
import { test } from "node:test";

import { asName, asText, counted } from "../src/text.js";
import { Traffic } from "../src/traffic.js";
import { lines } from "../src/tree.js";

const message = (uri, text = "", method = "pub") => ({
  method,
  uri,
  body: new TextEncoder().encode(text),
  processName: "",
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
  for (let count = 0; count < 12_000; count++) [`/${count}`, "/a/9"].forEach(note);
  assert.deepEqual([traffic.rows(1000).length, traffic.forgotten], [10_000, 2003]);
  assert.deepEqual([traffic.detail("/a/9").count, traffic.detail("/a/10").count], [12_050, 100]);
});

test("only a value replaces a value, and an outage makes it stale", () => {
  const traffic = new Traffic(0);
  const after = (text, method) => {
    traffic.note(message("/a", text, method), 0);
    const value = traffic.preview("/a");
    return `${value.method} ${value.text}${value.isStale ? " stale" : ""}`;
  };
  assert.deepEqual(
    [after("", "get"), after("87"), after("?", "get")],
    ["get ", "pub 87", "pub 87"],
  );
  traffic.noteOutage();
  assert.deepEqual([after("", "del"), after("1", "set")], ["pub 87 stale", "set 1"]);
});

test("the followed URI's numbers are kept, with their peaks, for a minute", () => {
  const traffic = new Traffic(0);
  traffic.follow("/a", 0);
  for (let ms = 0; ms < 100_000; ms += 10) {
    const body = { name: "x", cells: [{ v: ms === 90_010 ? 9 : 3 }], kw: ms };
    traffic.note(message("/a", JSON.stringify(body)), ms);
  }
  const { fields, points } = traffic.history.plot("cells.0.v", 100_000);
  assert.deepEqual([fields, points.length], [["cells.0.v", "kw"], 241]);
  assert.deepEqual(
    points.filter((point) => point[2] === 9),
    [[90_000, 3, 9, 3]],
  );
});

test("bytes and names are shown so that they cannot mislead", () => {
  const bodies = [
    [0x67, 0xc3, 0xbc, 0x0a],
    [0x50, 0xc3],
    [0x1b, 0x41],
    [0xf5, 0x46, 0x49, 0x4d],
    [0xef, 0xbb, 0xbf, 0x31],
  ];
  assert.deepEqual(
    bodies.map((bytes) => asText(Uint8Array.from(bytes))),
    ["gü\n", "50 c3", "1b 41", "(sealed)", "\\u{feff}1"],
  );
  assert.equal(asText(Uint8Array.of(0x50, 0xc3), true), "P");
  const names = ["a\u202eb\n", "\\xff", Uint8Array.of(0xff), Uint8Array.of(0xfe)];
  assert.deepEqual(names.map(asName), ["a\\u{202e}b\\u{0a}", "\\\\xff", "\\xff", "\\xfe"]);
  assert.deepEqual([counted(1, "URI"), counted(1200, "URI")], ["1 URI", "1,200 URIs"]);
});
