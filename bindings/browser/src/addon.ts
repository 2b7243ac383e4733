// What `fims.node` has for a `Bus`, in bindings/node/src/bus.

import { createRequire } from "node:module";

import type { Readers } from "./body.js";
import type { BusMessage, BusNotice, BusSubscription } from "./bus-schema.js";
import { FlowError } from "./error.js";
import type { LocalOptions } from "./route.js";

/** Where the packages have it. `fims run` puts the addon of its own build in that place. */
const INSTALLED = "/usr/lib/fims-uring/fims.node";

export type Text = string | Uint8Array;
export type Entry = Exclude<BusSubscription, string>;

/** A call that has begun. That of `receive` is 0. */
export type CallId = number;

export type Item =
  /** A request has its replyto and its username in `asker`. */
  | (Omit<BusMessage, keyof Readers> & { asker?: [Uint8Array, Uint8Array] })
  | (Omit<BusNotice, "shed"> & { shed: number });

/** Its cause is a kind of `FlowError`, or the name of a `Status`. */
export interface Failure {
  failure:
    | ("unreachable" | "full" | "closed")
    | ("NoResponders" | "TimedOut" | "Forbidden" | "BadRequest" | "Failed");
  text: string;
}

export interface Success {
  items?: Item[];
  count?: number;
}

/** None of these may be called after `close`. */
export interface AddonClient {
  send(method: Text, uri: Text, body: Text, username: Text): Failure | null;
  /** It gives null after the last item. If none has come it gives false, and is woken later. */
  receive(): Item | null | false;
  /** With a count it collects that many replies, or with 0 all of them. */
  request(method: Text, uri: Text, body: Text, timeoutMs: number, count?: number): CallId;
  subscribe(list: Entry[]): CallId;
  lastValues(list: Entry[]): CallId;
  dropLastValues(list: Entry[]): CallId;
  waitForResponder(uri: string, timeoutMs: number): CallId;
  /** Gives the call's end, or the milliseconds after which it needs a step though nothing woke it. */
  step(call: CallId): Success | Failure | number;
  /** The listener is called when there is something for `read`. Node runs on while there is one. */
  watch(listener: (() => void) | null): void;
  /** Reads no further than until a call is woken, and gives those that have been. */
  read(): CallId[];
  isConnected(): boolean;
  /** Gives the notices that had been read and not received. */
  close(): Success;
}

interface Addon {
  connectBus(options: LocalOptions): Promise<AddonClient | Failure>;
}

/** Its path is no literal in a `require`, so a bundler leaves the file alone. */
export function loadAddon(): Addon {
  try {
    return createRequire(INSTALLED)(INSTALLED) as Addon;
  } catch (error) {
    const [cause] = (error as Error).message.split("\n");
    const remedy = "install the package of fims-uring, or start the program with `fims run --`";
    const text = `the addon cannot be loaded (${cause ?? ""}); ${remedy}`;
    throw new FlowError("unreachable", text, { reason: "addon" });
  }
}
