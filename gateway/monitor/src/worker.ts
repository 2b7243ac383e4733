// Holds the WebSocket and tallies the traffic, so that a busy bus never slows the page. To the page
// it looks like a gateway with methods of its own.

import { Builder } from "flatbuffers";

import * as schema from "fims-flow/bus-schema.js";
import { Flow, Status, workerTransport } from "fims-flow";
import type { BusMessage, Delivery, Responder } from "fims-flow";
import { type Client, hearers } from "./clients.js";
import { send } from "./command.js";
import { Listener } from "./listener.js";
import type { Command, Excerpt, Methods, Sent, Snapshot, View } from "./protocol.js";
import { shownUri } from "./text.js";
import type { Row } from "./traffic.js";
import { type Line, lines } from "./tree.js";

/** Scrolling asks more often than this, and gets the same tree. */
const TREE_KEPT_MS = 300;

const LISTED_MAX = 200;
const SUBSCRIPTIONS_LISTED_MAX = 6;

const listener = new Listener();
const { traffic } = listener;
let tree = { key: "", atMs: 0, rows: [] as Row[], lines: [] as Line[] };
let sent: Sent | undefined;

function excerpt<Item>(all: Item[]): Excerpt<Item> {
  return { items: all.slice(0, LISTED_MAX), more: Math.max(0, all.length - LISTED_MAX) };
}

function brief(client: Client): Client {
  return { ...client, subscriptions: client.subscriptions.slice(0, SUBSCRIPTIONS_LISTED_MAX) };
}

function snapshot(view: View): Snapshot {
  const [nowMs, key] = [
    performance.now(),
    JSON.stringify([view.filter, view.collapsed, view.isOverdueOnly]),
  ];
  if (key !== tree.key || nowMs - tree.atMs > TREE_KEPT_MS) {
    const rows = traffic.rows(nowMs);
    const shown = view.isOverdueOnly
      ? lines(
          rows.filter((row) => row.isOverdue),
          view.filter,
          new Set(),
        )
      : lines(rows, view.filter, new Set(view.collapsed));
    tree = { key, atMs: nowMs, rows, lines: shown };
  }
  let followedIndex = tree.lines.findIndex(({ uri }) => uri === view.followed);
  if (view.step !== 0)
    followedIndex = Math.min(Math.max(0, followedIndex + view.step), tree.lines.length - 1);
  const followed = tree.lines[followedIndex]?.uri ?? view.followed;
  traffic.follow(followed, nowMs);
  const first = Math.max(0, Math.min(view.first, tree.lines.length - view.count));
  const { state, missed, notice, clients, noCounters } = listener;
  const behind = clients.filter(({ trouble }) => trouble === "behind");
  return {
    state,
    missed,
    notice,
    uris: tree.rows.length,
    overdue: tree.rows.filter((row) => row.isOverdue).length,
    forgotten: traffic.forgotten,
    perSecond: tree.rows.reduce((sum, row) => sum + row.perSecond, 0),
    lineCount: tree.lines.length,
    first,
    lines: tree.lines
      .slice(first, first + view.count)
      .map((line) => ({ ...line, summary: traffic.summary(line.uri, nowMs, "preview") })),
    followed,
    followedIndex,
    detail: traffic.summary(followed, nowMs, "whole"),
    plot: traffic.history.plot(view.fields, view.fieldSearch, nowMs),
    hearers: excerpt(followed ? hearers(clients, followed).map(brief) : []),
    senders: excerpt(followed ? traffic.senders(followed, nowMs) : []),
    clients: excerpt(clients.map(brief)),
    behind: behind.length,
    isListCut: clients.some((one) => one.subscriptions.length < one.subscriptionCount),
    noCounters,
    sent: sent && { ...sent, behind: hearers(behind, shownUri(sent.command.uri)).map(brief)[0] },
  };
}

async function answer(request: BusMessage): Promise<Methods[keyof Methods][1]> {
  switch (request.method as keyof Methods) {
    case "token":
      listener.useToken(request.json() as string);
      return null;
    case "snapshot":
      return snapshot(request.json() as View);
    case "send": {
      const command = request.json() as Command;
      // The outcome of an earlier command goes to an object that is no longer shown.
      const latest: Sent = { command, outcome: { kind: "waiting", words: "Sending…" } };
      sent = latest;
      return new Promise((resolve) =>
        send(listener, command, (outcome) => {
          latest.outcome = outcome;
          resolve(null);
        }),
      );
    }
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
