import { Builder } from "flatbuffers";

import type { Body } from "./body.js";
import * as schema from "./bus-schema.js";
import type { BusMessage, BusNotice, BusSubscription } from "./bus-schema.js";
import { FlowError } from "./error.js";
import type { Delivery } from "./flow.js";
import { Content } from "./generated/fims/bus/content.js";
import { Status } from "./generated/fims/flow/status.js";
import { readLink } from "./link.js";
import { type BusState, CALL_TIMEOUT_MS, GatewaySession } from "./session.js";
import type { Transport } from "./transports/transport.js";
import { type ConnectOptions, connectWebSocket } from "./transports/websocket.js";

export interface BusOptions extends ConnectOptions {
  /** The gateway's token, or the link that holds it. White space round it is dropped. */
  token?: string | undefined;
  /** Whether a lost connection is made again, with its subscriptions. It is by default. */
  reconnect?: boolean | undefined;
}

/** How much longer than the gateway a call waits, so that the gateway's own verdict comes first. */
const GRACE_MS = 500;
const TIMEOUT_MS_MAX = 60_000;

/** How often a wait for a responder asks. */
const LOOK_INTERVAL_MS = 50;

/** A fims bus, through `fims-gateway`. Its methods throw, or reject with, a `FlowError`. */
export class Bus {
  readonly #session: GatewaySession;
  readonly #builder = new Builder();
  /** The gateway serves one reading of last values at a time. */
  #lastReading: Promise<unknown> = Promise.resolve();

  /** Over one transport, with which it ends. */
  constructor(transport: Transport) {
    this.#session = new GatewaySession(transport);
  }

  /**
   * Connects to a gateway, by the link that it gave at its start or by a URL such as
   * `ws://127.0.0.1:8765/bus` and a token. The first connection is tried once. After that the bus
   * watches the gateway and reconnects, and notices tell of each change.
   */
  static async connect(url: string, options: BusOptions = {}): Promise<Bus> {
    const [link, given] = [readLink(url), options.token?.trim()];
    const token = given ? (readLink(given)?.token ?? given) : link?.token;
    const open = (): Promise<Transport> =>
      connectWebSocket(link?.url ?? url, { ...options, token });
    const bus = new Bus(await open());
    if (options.reconnect !== false) bus.#session.reopen = open;
    bus.#session.watch();
    return bus;
  }

  /** While it is `gateway-away`, every call fails at once with the kind `unreachable`. */
  get state(): BusState {
    return this.#session.state;
  }

  /** Replaces all subscriptions, and resolves when the new ones are live. */
  async subscribe(list: readonly BusSubscription[]): Promise<void> {
    await this.#callWithList(Content.Subscribe, list);
    this.#session.subscriptions = [...list];
  }

  /** Reads once the last values that the broker keeps there, in the order of their URIs. */
  lastValues(list: readonly BusSubscription[]): Promise<BusMessage[]> {
    const read = async (): Promise<BusMessage[]> => {
      const pages: schema.Collected[] = [];
      do {
        const asked = pages.length === 0 ? list : [];
        pages.push(schema.readCollected(await this.#callWithList(Content.ReadLastValues, asked)));
      } while (pages.at(-1)?.more);
      return pages.flatMap((page) => page.messages);
    };
    const reading = this.#lastReading.then(read);
    this.#lastReading = Promise.allSettled([reading]).then(() => undefined);
    return reading;
  }

  /** Has the broker drop the last values there, and gives their number. They must be writable. */
  async dropLastValues(list: readonly BusSubscription[]): Promise<number> {
    const response = await this.#callWithList(Content.DropLastValues, list);
    return Number(schema.readCollected(response).dropped);
  }

  /** Resolves once a request to the URI would have a responder, or rejects with the status `TimedOut`. */
  async waitForResponder(uri: string, timeoutMs = Infinity): Promise<void> {
    const deadline = performance.now() + timeoutMs;
    for (;;) {
      try {
        const limit = Math.min(deadline - performance.now() + GRACE_MS, CALL_TIMEOUT_MS);
        await this.#session.call(schema.findResponder(this.#builder, uri), limit);
        return;
      } catch (error) {
        const { status, message } = error as FlowError;
        const isAway = this.state === "gateway-away" || this.state === "broker-away";
        if (status !== Status.NoResponders && !isAway) throw error;
        const leftMs = deadline - performance.now();
        if (!(leftMs > 0)) throw new FlowError("failed", message, { status: Status.TimedOut });
        await new Promise((resolve) => setTimeout(resolve, Math.min(leftMs, LOOK_INTERVAL_MS)));
      }
    }
  }

  /** Sends a message that wants no reply. If the gateway refuses it, a notice says so. */
  send(method: string, uri: string, body: Body = ""): void {
    this.#session.send(schema.message(this.#builder, method, uri, body));
  }

  /** Sends a request, and awaits the reply for up to a minute. An error's `status` says why none came. */
  async request(
    method: string,
    uri: string,
    body: Body = "",
    timeoutMs = 5000,
  ): Promise<BusMessage> {
    const limit = timeLimit(timeoutMs);
    const request = schema.message(this.#builder, method, uri, body, limit);
    const reply = schema.read(await this.#session.call(request, limit + GRACE_MS));
    if (reply.kind === "message") return reply;
    throw new FlowError("invalid", "the response is no Message");
  }

  /** Sends a request, and gives every reply until the time-out or, if there is one, the count. */
  async requestAll(
    method: string,
    uri: string,
    body: Body = "",
    { timeoutMs = 5000, count }: { timeoutMs?: number; count?: number } = {},
  ): Promise<BusMessage[]> {
    if (count !== undefined && !(Number.isInteger(count) && count > 0 && count < 2 ** 32))
      throw new FlowError("invalid", `${count} is no count of replies`);
    const limit = timeLimit(timeoutMs);
    const request = schema.requestAll(this.#builder, [method, uri, body], limit, count ?? 0);
    return schema.readCollected(await this.#session.call(request, limit + GRACE_MS)).messages;
  }

  /** It gives `undefined` when the bus has closed and all that came has been received. */
  receive(): Promise<BusMessage | BusNotice | undefined> {
    return this.#session.arrivals.next();
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<BusMessage | BusNotice> {
    for (let next; (next = await this.receive());) yield next;
  }

  close(): void {
    this.#session.close();
  }

  #callWithList(type: schema.WithList, list: readonly BusSubscription[]): Promise<Delivery> {
    if (typeof list === "string") throw new FlowError("invalid", "expected an array of URIs");
    return this.#session.call(schema.withList(this.#builder, type, list));
  }
}

function timeLimit(timeoutMs: number): number {
  return Math.min(Math.max(1, Math.ceil(timeoutMs)), TIMEOUT_MS_MAX);
}
