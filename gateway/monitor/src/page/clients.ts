// The table of clients, and those of them that hear the followed URI.

import type { Client, Subscription } from "../clients.js";
import type { Excerpt, Snapshot } from "../protocol.js";
import { duration, size, time } from "../text.js";
import { drawChildren, show, showCells } from "./elements.js";

export function drawClients({ clients, state, noCounters }: Snapshot): void {
  drawChildren(["clients", "client"], clients.items, (row, client) => {
    const { name, pid, uid, sinceMs, delivery, trouble } = client;
    const losses = delivery?.losses.map(([why, count]) => `${count.toLocaleString("en")} ${why}`);
    row.className = trouble ?? "";
    showCells(row.children, [
      name,
      lagOf(client),
      delivery && (delivery.queued > 0 ? size(delivery.queuedBytes) : "0"),
      losses && (losses.join("\n") || "0"),
      subscriptionsOf(client, ", ", ({ uri, kind }) =>
        kind === "responder" ? uri : `${uri} (${kind})`,
      ),
      String(pid),
      String(uid),
      sinceMs === undefined ? "" : time(sinceMs),
    ]);
  });
  const lack = noCounters && `Lag, backlog, losses and subscriptions are not known: ${noCounters}.`;
  show("clients-remark", state.name === "live" ? (lack ?? rest(clients)) : NOT_LIVE);
}

export function drawHearers({ hearers, state, noCounters, isListCut }: Snapshot): void {
  drawChildren(["hearers", "party"], hearers.items, (row, client) => {
    row.className = client.trouble === "behind" ? "behind" : "";
    showCells(row.children, [
      client.name,
      subscriptionsOf(client, "\n", ({ uri, kind }) => `${uri} (${kind})`),
      `lag ${lagOf(client)}`,
    ]);
    row.title = `Process ${client.pid}`;
  });
  const cut = isListCut && "Others may hear it too: the broker lists only some subscriptions.";
  const remark = noCounters ? `Not known: ${noCounters}.` : cut || rest(hearers);
  show("hearers-remark", state.name === "live" ? remark : NOT_LIVE);
}

export function rest({ more }: Excerpt<unknown>): string {
  return more > 0 ? `And ${more.toLocaleString("en")} more.` : "";
}

const NOT_LIVE = "Known only while this page is live.";

function lagOf({ delivery }: Client): string {
  return !delivery ? "" : delivery.lagMs > 0 ? duration(delivery.lagMs) : "0";
}

function subscriptionsOf(
  { subscriptions, subscriptionCount }: Client,
  separator: string,
  describe: (one: Subscription) => string,
): string {
  const more = subscriptionCount - subscriptions.length;
  return subscriptions.map(describe).join(separator) + (more > 0 ? ` and ${more} more` : "");
}
