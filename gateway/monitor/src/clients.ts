// Who is connected to the broker, who is in trouble and who hears a URI. No I/O.

import type { BusMessage } from "fims-flow";
import { asBrokersName } from "./text.js";

export const PRESENCE_URI = "/_bus/clients";

/** A client that keeps up has some lag whenever a message is on its way to it. */
const BEHIND_MS = 1000;

/** What the page uses of a client in `wire/src/stats.rs`. Presence has only the first four. */
export interface ClientStats {
  id: number;
  name: string;
  pid: number;
  uid: number;
  subscriptions?: number;
  uris?: string[];
  kinds?: { group?: string; is_passive?: boolean; pub_only?: boolean }[];
  lag_ms?: number;
  outbound?: {
    unread: number;
    expired: number;
    queued: number;
    queued_bytes: number;
    shed: Record<string, number>;
  };
}

export interface Subscription {
  uri: string;
  /** In the words of `fims who`. */
  kind: string;
}

export interface Client {
  name: string;
  pid: number;
  uid: number;
  sinceMs: number | undefined;
  trouble: "behind" | "lost" | undefined;
  /** It is not there without the broker's counters. */
  delivery:
    | { lagMs: number; queued: number; queuedBytes: number; losses: [why: string, count: number][] }
    | undefined;
  /** The broker may list only the first of them. */
  subscriptions: Subscription[];
  subscriptionCount: number;
}

/** From the counters if there are any, and else from presence alone. The troubled come first. */
export function clientsIn(
  ups: readonly BusMessage[],
  counters: readonly ClientStats[] | undefined,
  nowMs: number,
): Client[] {
  const present = ups.map((up) => ({
    ...(up.json() as ClientStats),
    sinceMs: nowMs - (up.ageMs ?? 0),
  }));
  const since = new Map(present.map(({ id, sinceMs }) => [id, sinceMs]));
  const lag = ({ trouble, delivery }: Client): number =>
    trouble === "behind" ? 1 + (delivery?.lagMs ?? 0) : 0;
  return (counters ?? present)
    .map((stats) => describe(stats, since.get(stats.id)))
    .sort((a, b) => lag(b) - lag(a) || lostBy(b) - lostBy(a) || a.name.localeCompare(b.name));
}

export function lostBy({ delivery }: Pick<Client, "delivery">): number {
  return delivery?.losses.reduce((sum, [, count]) => sum + count, 0) ?? 0;
}

/** The clients that hear the URI, each with only the subscriptions by which it does. */
export function hearers(clients: readonly Client[], uri: string): Client[] {
  const segments = uri.split("/").filter(Boolean);
  const hears = (subscription: Subscription): boolean => {
    const wanted = subscription.uri.split("/").filter(Boolean);
    if (segments[0] === "_bus" && wanted[0] !== "_bus") return false;
    return wanted.every(
      (one, index) => one === segments[index] || (one === "*" && index < segments.length),
    );
  };
  return clients
    .map((client) => ({ ...client, subscriptions: client.subscriptions.filter(hears) }))
    .filter(({ subscriptions }) => subscriptions.length > 0)
    .map((client) => ({ ...client, subscriptionCount: client.subscriptions.length }));
}

function describe(stats: ClientStats, sinceMs: number | undefined): Client {
  const { name, pid, uid, outbound, uris = [], kinds = [], lag_ms: lagMs = 0 } = stats;
  const delivery = outbound && {
    lagMs,
    queued: outbound.queued,
    queuedBytes: outbound.queued_bytes,
    losses: Object.entries({ ...outbound.shed, unread: outbound.unread, expired: outbound.expired })
      .filter(([, count]) => count > 0)
      .map(([why, count]): [string, number] => [why.replaceAll("_", " "), count]),
  };
  const isBehind = lagMs >= BEHIND_MS || (delivery?.queued ?? 0) > 0;
  const subscriptions = uris.map((uri, index) => {
    const { group, is_passive: isPassive, pub_only: isPubOnly } = kinds[index] ?? {};
    const kind = [group !== undefined && `group ${group}`, isPassive && "passive"]
      .filter(Boolean)
      .join(", ");
    // The rest of such a URI is random.
    const shown = uri.replace(/^\/_reply\/.+/, "/_reply/…");
    return { uri: shown, kind: (kind || "responder") + (isPubOnly ? ", pubs only" : "") };
  });
  return {
    name: asBrokersName(name),
    pid,
    uid,
    sinceMs,
    trouble: isBehind ? "behind" : lostBy({ delivery }) > 0 ? "lost" : undefined,
    delivery,
    subscriptions,
    subscriptionCount: stats.subscriptions ?? 0,
  };
}
