import { Builder } from "flatbuffers";

import * as schema from "./bus-schema.js";
import type { Body, BusMessage, BusNotice, BusSubscription } from "./bus-schema.js";
import { FlowError } from "./error.js";
import { Flow, type Received } from "./flow.js";
import { Status } from "./generated/fims/flow/status.js";
import type { Transport } from "./transports/transport.js";

export type { BusMessage, BusNotice, BusSubscription };

/** How much longer than the gateway a call waits, so that the gateway's own verdict comes first. */
const GRACE_MS = 10_000;
const TIMEOUT_MS_MAX = 60_000;

/** A fims bus, through `fims-gateway`. Its methods throw, or reject with, a `FlowError`. */
export class Bus {
  readonly #flow: Flow;
  readonly #builder = new Builder();

  constructor(transport: Transport) {
    this.#flow = new Flow(transport);
  }

  /** Replaces all subscriptions, and resolves when the new ones are live. */
  async subscribe(list: readonly BusSubscription[]): Promise<void> {
    await this.#flow.call(schema.subscribe(this.#builder, list), GRACE_MS);
  }

  /** Sends a message that wants no reply. If the gateway refuses it, a notice says so. */
  send(method: string, uri: string, body: Body = ""): void {
    this.#flow.send(schema.message(this.#builder, method, uri, body));
  }

  /** Sends a request, and awaits the reply for up to a minute. An error's `status` says why none came. */
  async request(
    method: string,
    uri: string,
    body: Body = "",
    timeoutMs = 5000,
  ): Promise<BusMessage> {
    const limit = Math.min(Math.max(1, Math.ceil(timeoutMs)), TIMEOUT_MS_MAX);
    const request = schema.message(this.#builder, method, uri, body, limit);
    const reply = schema.read(await this.#flow.call(request, limit + GRACE_MS));
    if (reply.kind === "message") return reply;
    throw new FlowError("invalid", "the response is no Message");
  }

  /** It gives `undefined` when the connection has closed and all that came has been received. */
  async receive(): Promise<BusMessage | BusNotice | undefined> {
    const received = await this.#flow.receive();
    try {
      return received && this.#interpret(received);
    } catch (error) {
      const { kind, message, count = 0n } = error as FlowError;
      return { kind: "notice", text: message, shed: kind === "invalid" ? 1n : count };
    }
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<BusMessage | BusNotice> {
    for (let next; (next = await this.receive());) yield next;
  }

  close(): void {
    this.#flow.close();
  }

  #interpret(received: Received): BusMessage | BusNotice {
    if (received.form === "notice") throw received.error;
    if (received.form === "raw") throw new FlowError("invalid", "a raw buffer was skipped");
    const [content, { responder }] = [schema.read(received), received];
    if (content.kind === "notice" || !responder) return content;
    const reply = (body?: Body): void => {
      if (body === undefined) responder.conclude(Status.NoResponders);
      else responder.respond(schema.message(this.#builder, "set", "", body));
    };
    return { ...content, reply };
  }
}
