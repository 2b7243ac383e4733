// Holds the WebSocket and tallies the traffic, so that a busy bus never slows the page. To the page
// it looks like a gateway with methods of its own.

import { Builder } from "flatbuffers";

import * as schema from "fims-flow/bus-schema.js";
import { Flow, Status, workerTransport } from "fims-flow";
import type { BusMessage, Delivery, Responder } from "fims-flow";
import { type Progress, send } from "./command.js";
import { Listener } from "./listener.js";
import type { Command, Methods, Snapshot, View } from "./protocol.js";
import type { Row } from "./traffic.js";
import { type Line, lines } from "./tree.js";

/** Scrolling asks more often than this, and gets the same tree. */
const TREE_KEPT_MS = 300;

const listener = new Listener(new URL("bus", self.location.href.replace(/^http/, "ws")).href);
const { traffic } = listener;
let tree = { key: "", atMs: 0, rows: [] as Row[], lines: [] as Line[] };
let progress: Progress | undefined;

function snapshot(view: View): Snapshot {
  const [nowMs, key] = [Date.now(), JSON.stringify([view.filter, view.collapsed])];
  if (key !== tree.key || Math.abs(nowMs - tree.atMs) > TREE_KEPT_MS) {
    const rows = traffic.rows(nowMs);
    tree = { key, atMs: nowMs, rows, lines: lines(rows, view.filter, new Set(view.collapsed)) };
  }
  let followedIndex = tree.lines.findIndex(({ uri }) => uri === view.followed);
  if (view.step !== 0)
    followedIndex = Math.min(Math.max(0, followedIndex + view.step), tree.lines.length - 1);
  const followed = tree.lines[followedIndex]?.uri ?? view.followed;
  traffic.follow(followed, nowMs);
  const first = Math.max(0, Math.min(view.first, tree.lines.length - view.count));
  const { state, missed, notice, clients } = listener;
  return {
    state,
    missed,
    notice,
    clients,
    uris: tree.rows.length,
    forgotten: traffic.forgotten,
    perSecond: tree.rows.reduce((sum, row) => sum + row.perSecond, 0),
    lineCount: tree.lines.length,
    first,
    lines: tree.lines
      .slice(first, first + view.count)
      .map((line) => ({ ...line, value: traffic.preview(line.uri) })),
    followed,
    followedIndex,
    detail: traffic.detail(followed),
    plot: traffic.history.plot(view.field, nowMs),
  };
}

/** The broker gives no connection its own messages back. */
function noteOwn({ method, uri, body }: Command): void {
  const bytes = new TextEncoder().encode(body);
  traffic.note({ method, uri, body: bytes, processName: "this page", username: "" }, Date.now());
}

async function answer(request: BusMessage): Promise<Methods[keyof Methods][1] | undefined> {
  switch (request.method as keyof Methods) {
    case "token":
      listener.useToken(request.json() as string);
      return null;
    case "snapshot":
      return snapshot(request.json() as View);
    case "send": {
      const command = request.json() as Command;
      progress = send(listener.bus, command, () => noteOwn(command));
      return progress.first;
    }
    case "finish":
      return progress?.last;
  }
}

async function respond(delivery: Delivery, responder: Responder): Promise<void> {
  try {
    const body = JSON.stringify(await answer(schema.read(delivery) as BusMessage));
    responder.respond(schema.message(new Builder(), "set", "", body));
  } catch (error) {
    responder.conclude(Status.Failed, (error as Error).message);
  }
}

async function servePage(): Promise<void> {
  for await (const received of new Flow(workerTransport(self))) {
    if (received.form === "message" && received.responder)
      void respond(received, received.responder);
  }
}

void servePage();
