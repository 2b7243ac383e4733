// A bus's calls, as the gateway takes them.

import { Builder } from "flatbuffers";

import * as schema from "./bus-schema.js";
import type { BusMessage, BusNotice, BusSubscription } from "./bus-schema.js";
import { FlowError } from "./error.js";
import type { Delivery } from "./flow.js";
import { Content } from "./generated/fims/bus/content.js";
import { Status } from "./generated/fims/flow/status.js";
import type { BusState, Parts, Route } from "./route.js";
import { CALL_TIMEOUT_MS, type GatewaySession } from "./session.js";

/** How much longer than the gateway a call waits, so that the gateway's own verdict comes first. */
const GRACE_MS = 500;

/** How often a wait for a responder asks. */
const LOOK_INTERVAL_MS = 50;

export class GatewayRoute implements Route {
  readonly #session: GatewaySession;
  readonly #builder = new Builder();
  /** The gateway serves one reading of last values at a time. */
  #lastReading: Promise<unknown> = Promise.resolve();

  constructor(session: GatewaySession) {
    this.#session = session;
  }

  get state(): BusState {
    return this.#session.state;
  }

  async subscribe(list: readonly BusSubscription[]): Promise<void> {
    await this.#callWithList(Content.Subscribe, list);
    this.#session.subscriptions = [...list];
  }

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

  async dropLastValues(list: readonly BusSubscription[]): Promise<number> {
    const response = await this.#callWithList(Content.DropLastValues, list);
    return Number(schema.readCollected(response).dropped);
  }

  async waitForResponder(uri: string, timeoutMs: number): Promise<void> {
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

  send(message: Parts): void {
    this.#session.send(schema.message(this.#builder, ...message));
  }

  async request(message: Parts, timeoutMs: number): Promise<BusMessage> {
    const request = schema.message(this.#builder, ...message, timeoutMs);
    const reply = schema.read(await this.#session.call(request, timeoutMs + GRACE_MS));
    if (reply.kind === "message") return reply;
    throw new FlowError("invalid", "the response is no Message");
  }

  async requestAll(message: Parts, timeoutMs: number, count: number): Promise<BusMessage[]> {
    const request = schema.requestAll(this.#builder, message, timeoutMs, count);
    return schema.readCollected(await this.#session.call(request, timeoutMs + GRACE_MS)).messages;
  }

  receive(): Promise<BusMessage | BusNotice | undefined> {
    return this.#session.arrivals.next();
  }

  close(): void {
    this.#session.close();
  }

  #callWithList(type: schema.WithList, list: readonly BusSubscription[]): Promise<Delivery> {
    return this.#session.call(schema.withList(this.#builder, type, list));
  }
}
