// What clients wrote stays text, and reads as it was written.

import assert from "node:assert/strict";

const MARKUP = "<img src=x onerror=alert(1)>";

/** No tool of ours takes a name for its connection, and Node.js has no socket of this type. */
const NAMED_CLIENT = `
import os, socket, sys
bus = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
bus.connect(os.environ["FIMS_SOCKET"])
bus.send(bus.recv(8))
bus.send(os.fsencode(sys.argv[1]))
bus.recv(1)`;

export async function text(t, site) {
  const { page, shows, texts, has, click, fill, row, follow, publish, other, finish } = site;

  /** Whether these pieces of an element's text stand from left to right. */
  const runRightwards = (selector, ...pieces) =>
    page.$eval(
      selector,
      (element, pieces) => {
        const lefts = pieces.map((piece) => {
          const [walker, range] = [document.createTreeWalker(element, 4), new Range()];
          while (walker.nextNode() && !walker.currentNode.data.includes(piece));
          const start = walker.currentNode.data.indexOf(piece);
          range.setStart(walker.currentNode, start);
          range.setEnd(walker.currentNode, start + piece.length);
          return range.getBoundingClientRect().left;
        });
        return lefts.every((left, index) => index === 0 || left > lefts[index - 1]);
      },
      pieces,
    );

  await t.test("names and bodies stay text, and stay apart", async () => {
    await fill("#filter", "");
    await publish(`/${MARKUP}`, `{"${MARKUP}":1}`, MARKUP);
    await click(row(`/${MARKUP}`));
    for (const place of ["#detail-uri", "#legend span", "#senders td"])
      await shows(place, new RegExp(MARKUP.replace(/[()]/g, "\\$&")));
    assert.equal(await page.$("img"), null);
    await fill("#filter", "raw");
    await finish(
      "/bin/sh",
      "-c",
      'for b in 376 377; do fims send pub "$(printf "/raw/\\\\$b")" 1; done',
    );
    await publish("/raw/a\u202eb", "x".repeat(40_000));
    for (const uri of ["/raw/\\xfe", "/raw/\\xff"]) await has(row(uri));
    await click(row("/raw/a\\u{202e}b"));
    await shows("#detail-facts", /40,000 bytes · only the first 32,768 bytes are shown/);
  });

  await t.test("right-to-left names stay whole, and keep their places", async () => {
    const uri = "/אתר/מונה_חשמל_ראשי_צפון";
    await publish(uri, '{"שם":"ערך","מתח":{"פאזה":230}}', "בקר");
    await follow(uri);
    await shows("#legend span", "מתח.פאזה");
    await shows(`${row(uri)} .value`, /230/);
    assert.ok(await runRightwards(`${row(uri)} .name`, "צפון", "ראשי", "חשמל", "מונה"));
    assert.ok(await runRightwards("#detail-uri", "אתר", "צפון", "מונה"));
    assert.ok(await runRightwards(`${row(uri)} .value`, "שם", "ערך", "מתח", "פאזה", "230"));
    assert.ok(await runRightwards("#detail-value", "שם", "ערך"));
    assert.ok(await runRightwards("#legend span", "מתח", "פאזה"));
    await site.picture("right-to-left");
  });

  await t.test("runs of spaces stay", async () => {
    await publish("/a   b", "c   d", "e   f");
    await follow("/a   b");
    await shows(`${row("/a   b")} .value`, "c   d");
    await shows("#detail-facts", /e {3}f/);
    await shows("#senders td", "fims_send (e   f)");
    assert.deepEqual(await texts(`${row("/a   b")} .name > :last-child, #detail-value`), [
      "a   b",
      "c   d",
    ]);
    await site.send("get", "/a   b");
    await shows("#command", "get /a   b");
  });

  await t.test("a client's name is escaped once", async () => {
    const client = site.run("/usr/bin/env", "python3", "-c", NAMED_CLIENT, 'Zähler  "1"\\\t');
    await shows("#clients td", 'Zähler  "1"\\\\\\u{09}');
    client.kill();
  });

  await t.test("hex is labelled, and text that looks like it is not", async () => {
    other.send("pub", "/hex/bytes", Uint8Array.of(0, 0xff));
    other.send("set", "/hex/bytes", Uint8Array.of(1));
    other.send("pub", "/hex/text", "00 ff");
    await follow("/hex/bytes");
    await fill("#filter", "/hex");
    await shows(`${row("/hex/text")} .value`, "00 ff");
    await shows("#detail-facts", /shown in hex/);
    const label = (selector) =>
      page.$eval(selector, (it) => getComputedStyle(it, "::before").content);
    for (const selector of [`${row("/hex/bytes")} .value`, "#detail-value", "#command-body"]) {
      await has(`${selector}[data-label=hex]`);
      assert.match(await label(selector), /hex|data-label/);
    }
    assert.equal(await label(`${row("/hex/text")} .value`), "none");
  });
}
