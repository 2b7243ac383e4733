// What a `Bus` asks of its route to the broker, through a gateway or through the addon.

import type { Body } from "./body.js";
import type { BusMessage, BusNotice, BusSubscription } from "./bus-schema.js";

/** Whether messages flow and, if not, why. Only `closed` is final. */
export type BusState = "live" | "broker-away" | "gateway-away" | "closed";

/** How to connect straight to the broker on this host. */
export interface LocalOptions {
  /** The process name, which goes into every message. */
  name: string;
  /** By default it is `FIMS_SOCKET`, or else where the original listens. */
  socket?: string | undefined;
  /** The file of keys to seal bodies with. By default it is `FIMS_KEY_FILE`. */
  keyFile?: string | undefined;
  /** How long the broker has for each answer of its own, the first too; 5,000 by default. */
  timeoutMs?: number | undefined;
  /** Whether a lost connection is made again, with its subscriptions. It is by default. */
  reconnect?: boolean | undefined;
}

/** A method, a URI and a body. */
export type Parts = readonly [string, string, Body];

/** Each is the `Bus`'s method of that name, after its defaults and limits. */
export interface Route {
  readonly state: BusState;
  subscribe(list: readonly BusSubscription[]): Promise<void>;
  lastValues(list: readonly BusSubscription[]): Promise<BusMessage[]>;
  dropLastValues(list: readonly BusSubscription[]): Promise<number>;
  waitForResponder(uri: string, timeoutMs: number): Promise<void>;
  send(message: Parts): void;
  request(message: Parts, timeoutMs: number): Promise<BusMessage>;
  /** A count of 0 has no limit. */
  requestAll(message: Parts, timeoutMs: number, count: number): Promise<BusMessage[]>;
  receive(): Promise<BusMessage | BusNotice | undefined>;
  close(): void;
}

/** What the entry point for Node.js fills in, so that a page's bundle holds nothing of the addon. */
export const local: { connect?: (options: LocalOptions) => Promise<Route> } = {};
