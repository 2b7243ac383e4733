import type { Body } from "./body.js";
import type { BusMessage, BusNotice, BusSubscription } from "./bus-schema.js";
import { FlowError } from "./error.js";
import { GatewayRoute } from "./gateway-route.js";
import { readLink } from "./link.js";
import { type BusState, local, type LocalOptions, type Route } from "./route.js";
import { GatewaySession } from "./session.js";
import type { Transport } from "./transports/transport.js";
import { type ConnectOptions, connectWebSocket } from "./transports/websocket.js";

export interface BusOptions extends ConnectOptions {
  /** The gateway's token, or the link that holds it. White space round it is dropped. */
  token?: string | undefined;
  /** Whether a lost connection is made again, with its subscriptions. It is by default. */
  reconnect?: boolean | undefined;
}

const TIMEOUT_MS_MAX = 60_000;

/**
 * A fims bus, through `fims-gateway` or straight to the broker on this host. Its methods throw, or
 * reject with, a `FlowError`.
 */
export class Bus {
  readonly #route: Route;

  /** Over one transport to a gateway, with which it ends. Only `connect` has a route to give. */
  constructor(way: Transport | Route) {
    this.#route = "listen" in way ? new GatewayRoute(new GatewaySession(way)) : way;
  }

  /**
   * Connects to a gateway, by the link that it gave at its start or by a URL such as
   * `ws://127.0.0.1:8765/bus` and a token. The first connection is tried once. After that the bus
   * watches the gateway and reconnects, and notices tell of each change.
   */
  static connect(url: string, options?: BusOptions): Promise<Bus>;
  /** In Node.js, connects in the same way to the broker on this host, with no gateway. */
  static connect(options: LocalOptions): Promise<Bus>;
  static async connect(to: string | LocalOptions, options: BusOptions = {}): Promise<Bus> {
    if (typeof to !== "string") {
      if (local.connect) return new Bus(await local.connect(to));
      throw new FlowError("invalid", "a page needs the URL of a gateway");
    }
    const [link, given] = [readLink(to), options.token?.trim()];
    const token = given ? (readLink(given)?.token ?? given) : link?.token;
    const open = (): Promise<Transport> => connectWebSocket(link?.url ?? to, { ...options, token });
    const session = new GatewaySession(await open());
    if (options.reconnect !== false) session.reopen = open;
    session.watch();
    return new Bus(new GatewayRoute(session));
  }

  /** While it is `gateway-away`, every call fails at once with the kind `unreachable`. */
  get state(): BusState {
    return this.#route.state;
  }

  /** Replaces all subscriptions, and resolves when the new ones are live. */
  async subscribe(list: readonly BusSubscription[]): Promise<void> {
    await this.#route.subscribe(checked(list));
  }

  /** Reads once the last values that the broker keeps there, in the order of their URIs. */
  async lastValues(list: readonly BusSubscription[]): Promise<BusMessage[]> {
    return this.#route.lastValues(checked(list));
  }

  /** Has the broker drop the last values there, and gives their number. They must be writable. */
  async dropLastValues(list: readonly BusSubscription[]): Promise<number> {
    return this.#route.dropLastValues(checked(list));
  }

  /** Resolves once a request to the URI would have a responder, or rejects with the status `TimedOut`. */
  waitForResponder(uri: string, timeoutMs = Infinity): Promise<void> {
    return this.#route.waitForResponder(uri, timeoutMs);
  }

  /** Sends a message that wants no reply. If it is refused, a notice says so. */
  send(method: string, uri: string, body: Body = ""): void {
    this.#route.send([method, uri, body]);
  }

  /**
   * Sends a request, which expires with its time-out, and awaits the reply for up to a minute. An
   * error's `status` says why none came.
   */
  request(method: string, uri: string, body: Body = "", timeoutMs = 5000): Promise<BusMessage> {
    return this.#route.request([method, uri, body], timeLimit(timeoutMs));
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
    return this.#route.requestAll([method, uri, body], timeLimit(timeoutMs), count ?? 0);
  }

  /** It gives `undefined` when the bus has closed and all that came has been received. */
  receive(): Promise<BusMessage | BusNotice | undefined> {
    return this.#route.receive();
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<BusMessage | BusNotice> {
    for (let next; (next = await this.receive());) yield next;
  }

  close(): void {
    this.#route.close();
  }
}

/** A program without types may pass one URI. */
function checked(list: readonly BusSubscription[]): readonly BusSubscription[] {
  if (typeof list === "string") throw new FlowError("invalid", "expected an array of URIs");
  return list;
}

/** NaN counts as no time, or the request would outlive its caller's wait. */
function timeLimit(timeoutMs: number): number {
  return Math.min(Math.max(1, Math.ceil(timeoutMs) || 0), TIMEOUT_MS_MAX);
}
