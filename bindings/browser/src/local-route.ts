// A bus's calls, straight to the broker through the addon. Nothing is read while no call waits, so
// the broker sees how far the program has really come.

import {
  type AddonClient,
  type CallId,
  type Entry,
  type Failure,
  type Item,
  loadAddon,
  type Success,
  type Text,
} from "./addon.js";
import { type Body, encode, withReaders } from "./body.js";
import { arrivalQueue, checkedText, notice } from "./bus-schema.js";
import type { BusMessage, BusNotice, BusSubscription } from "./bus-schema.js";
import { closed, FlowError } from "./error.js";
import { Status } from "./generated/fims/flow/status.js";
import type { BusState, LocalOptions, Parts, Route } from "./route.js";
import { startTimer } from "./timer.js";

/** For so long a flood of messages may keep timers and other input waiting. */
const TURN_MS_MAX = 2;

interface WaitingCall {
  settle: (outcome: Success | Failure) => void;
  timer?: ReturnType<typeof setTimeout>;
}

export class LocalRoute implements Route {
  /** It is gone once the bus has closed. */
  #client: AddonClient | undefined;
  readonly #calls = new Map<CallId, WaitingCall>();
  /** Only notices ever wait here. A message is taken when a receive is waiting for it. */
  readonly #arrivals = arrivalQueue();
  #isWatching = false;
  /** Whether the addon had nothing for the last receive, and so will wake it. */
  #isDrained = false;
  /** When a receive first had a message at once, in this turn of the event loop. */
  #turnBeganMs: number | undefined;

  static async connect(options: LocalOptions): Promise<Route> {
    if (typeof (options as Partial<LocalOptions> | undefined)?.name !== "string")
      throw new FlowError("invalid", "expected a gateway's URL, or options with a name");
    const client = await loadAddon().connectBus(options);
    if (!("failure" in client)) return new LocalRoute(client);
    if (client.failure !== "unreachable") throw new FlowError("invalid", client.text);
    throw new FlowError("unreachable", client.text, { reason: "broker-away" });
  }

  private constructor(client: AddonClient) {
    this.#client = client;
  }

  get state(): BusState {
    if (!this.#client) return "closed";
    return this.#client.isConnected() ? "live" : "broker-away";
  }

  async subscribe(list: readonly BusSubscription[]): Promise<void> {
    await this.#call((client) => client.subscribe(entries(list)));
  }

  async lastValues(list: readonly BusSubscription[]): Promise<BusMessage[]> {
    if (list.length === 0) return [];
    return this.#messagesOf(await this.#call((client) => client.lastValues(entries(list))));
  }

  async dropLastValues(list: readonly BusSubscription[]): Promise<number> {
    if (list.length === 0) return 0;
    return (await this.#call((client) => client.dropLastValues(entries(list)))).count ?? 0;
  }

  async waitForResponder(uri: string, timeoutMs: number): Promise<void> {
    await this.#call((client) => client.waitForResponder(checkedText(uri), timeoutMs));
  }

  send(message: Parts): void {
    const parts = encoded(message);
    this.#tellOf(refusalOf(parts[1]) ?? this.#usableClient().send(...parts, ""));
  }

  async request(message: Parts, timeoutMs: number): Promise<BusMessage> {
    return (await this.requestAll(message, timeoutMs))[0] as BusMessage;
  }

  /** Without a count it wants one reply, and a time-out is an error. */
  async requestAll(message: Parts, timeoutMs: number, count?: number): Promise<BusMessage[]> {
    const parts = encoded(message);
    const refusal = refusalOf(parts[1]);
    if (refusal) throw errorOf(refusal);
    const outcome = await this.#call((client) => client.request(...parts, timeoutMs, count));
    // A reply that cannot be opened is an error only if no other comes.
    const [first] = outcome.items ?? [];
    if (first?.kind === "notice" && outcome.items?.every((item) => item.kind === "notice"))
      throw errorOf({ failure: "Failed", text: first.text });
    return this.#messagesOf(outcome);
  }

  receive(): Promise<BusMessage | BusNotice | undefined> {
    const next = this.#arrivals.next();
    if (this.#turnBeganMs === undefined || performance.now() < this.#turnBeganMs + TURN_MS_MAX) {
      if (this.#deliver()) this.#beginTurn();
      this.#watch();
    }
    return next;
  }

  close(): void {
    const notices = this.#client?.close();
    this.#client = undefined;
    for (const call of this.#calls.values()) call.settle({ failure: "closed", text: "" });
    if (notices) this.#messagesOf(notices);
    this.#arrivals.end();
  }

  #usableClient(): AddonClient {
    if (!this.#client) throw closed();
    return this.#client;
  }

  #call(begin: (client: AddonClient) => CallId): Promise<Success> {
    const id = begin(this.#usableClient());
    return new Promise((resolve, reject) => {
      const call: WaitingCall = {
        settle: (outcome) => {
          clearTimeout(call.timer);
          this.#calls.delete(id);
          if ("failure" in outcome) reject(errorOf(outcome));
          else resolve(outcome);
        },
      };
      this.#calls.set(id, call);
      this.#step(id);
    });
  }

  #step(id: CallId): void {
    const call = this.#calls.get(id);
    if (!call) return;
    const outcome = this.#usableClient().step(id);
    clearTimeout(call.timer);
    if (typeof outcome !== "number") call.settle(outcome);
    else call.timer = startTimer(() => this.#step(id), Math.ceil(outcome));
    this.#watch();
  }

  /** Serves the receives that wait, and says whether it has taken anything for one. */
  #deliver(): boolean {
    let hasTaken = false;
    for (let item; this.#client && this.#arrivals.isAwaited; hasTaken = true) {
      this.#isDrained = (item = this.#client.receive()) === false;
      if (item === false) break;
      if (item) this.#arrivals.push(this.#arrivalOf(item), 0);
      else this.close();
    }
    return hasTaken;
  }

  /** Promises that are settled at once never let the event loop turn. */
  #beginTurn(): void {
    if (this.#turnBeganMs !== undefined) return;
    this.#turnBeganMs = performance.now();
    setImmediate(() => {
      this.#turnBeganMs = undefined;
      this.#deliver();
      this.#watch();
    });
  }

  #watch(): void {
    const isAwaited = this.#calls.size > 0 || (this.#arrivals.isAwaited && this.#isDrained);
    if (isAwaited !== this.#isWatching) this.#client?.watch(isAwaited ? this.#read : null);
    this.#isWatching = isAwaited;
  }

  readonly #read = (): void => {
    this.#client?.read().forEach((id) => this.#step(id));
    this.#deliver();
    this.#watch();
  };

  /** What could not be opened becomes a notice. */
  #messagesOf({ items = [] }: Success): BusMessage[] {
    const all = items.map((item) => this.#arrivalOf(item));
    for (const one of all) if (one.kind === "notice") this.#tell(one);
    return all.filter((one) => one.kind === "message");
  }

  #arrivalOf(item: Item): BusMessage | BusNotice {
    if (item.kind === "notice") return notice(item.reason, item.text, BigInt(item.shed));
    if (!item.asker) return withReaders(item);
    const { asker, ...message } = item;
    let isAnswered = false;
    const reply = (body?: Body): void => {
      if (body !== undefined && !isAnswered)
        this.#tellOf(this.#usableClient().send("set", asker[0], bytesOf(body), asker[1]));
      isAnswered = true;
    };
    return withReaders({ ...message, reply });
  }

  /** As through a gateway, a send throws only if it might succeed later, or the bus has closed. */
  #tellOf(failure: Failure | null): void {
    if (failure?.failure === "full" || failure?.failure === "closed") throw errorOf(failure);
    if (failure) this.#tell(notice("refused", `a message was refused: ${failure.text}`));
  }

  #tell(told: BusNotice): void {
    this.#arrivals.push(told, told.text.length);
    this.#watch();
  }
}

const bytesOf = (body: Body): Text => (typeof body === "string" ? body : encode(body));

function encoded([method, uri, body]: Parts): [string, string, Text] {
  return [checkedText(method), checkedText(uri), bytesOf(body)];
}

function entries(list: readonly BusSubscription[]): Entry[] {
  return list.map((entry) => {
    const options = typeof entry === "string" ? { uri: entry } : entry;
    const { uri, pubOnly, passive, lastValues, group } = options;
    const flags = { pubOnly: !!pubOnly, passive: !!passive, lastValues: !!lastValues };
    return {
      uri: checkedText(uri),
      ...flags,
      ...(group !== undefined && { group: checkedText(group) }),
    };
  });
}

/** As the gateway's, for the sake of the programs on the original's libraries. */
function refusalOf(uri: string): Failure | undefined {
  if (/^[^/]*(\/[^/]*){1,63}$/.test(uri)) return undefined;
  const text = "a URI must have 1 to 63 slashes, or existing programs would crash";
  return { failure: "Forbidden", text };
}

function errorOf({ failure, text }: Failure): FlowError {
  if (failure === "closed") return closed();
  if (failure === "full" || failure === "unreachable") return new FlowError(failure, text);
  return new FlowError("failed", text, { status: Status[failure] });
}
