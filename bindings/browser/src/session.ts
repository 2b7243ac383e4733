// A bus's session with the gateway, which outlasts a connection: what arrives, whether the gateway
// is alive, and connecting again.

import { Builder } from "flatbuffers";

import type { Body } from "./body.js";
import * as schema from "./bus-schema.js";
import type { BusNotice, BusSubscription } from "./bus-schema.js";
import { closed, FlowError } from "./error.js";
import { type Delivery, Flow, type Outgoing, type Received, type Responder } from "./flow.js";
import { Content } from "./generated/fims/bus/content.js";
import { Status } from "./generated/fims/flow/status.js";
import type { BusState } from "./route.js";
import { Transit } from "./transit.js";
import type { Transport } from "./transports/transport.js";

/** How long the gateway has to respond to a call that has no time-out of its own. */
export const CALL_TIMEOUT_MS = 10_000;

const RETRY_MS_FIRST = 50;
const RETRY_MS_MAX = 1000;

/** Ticks are counted in place of time, so that a page which slept does not blame the gateway. */
const TICK_MS = 1000;
const SILENT_TICKS_UNTIL_AWAY = 4;
const SILENT_TICKS_UNTIL_CLOSED = 30;

export class GatewaySession {
  state: BusState = "live";
  /** What a new connection subscribes to. */
  subscriptions: readonly BusSubscription[] = [];
  /** Makes the next connection, if there is to be one. */
  reopen: (() => Promise<Transport>) | undefined;
  readonly arrivals = schema.arrivalQueue();

  #flow: Flow;
  #ticker: ReturnType<typeof setInterval> | undefined;
  #silentTicks = 0;
  /** It needs the heartbeats. */
  #transit: Transit | undefined;
  #endPause: (() => void) | undefined;

  constructor(transport: Transport) {
    this.#flow = new Flow(transport);
    void this.#run();
  }

  send(message: Outgoing): void {
    try {
      this.#usableFlow(message).send(message);
    } catch (error) {
      throw this.#explained(error as FlowError);
    }
  }

  async call(message: Outgoing, timeoutMs = CALL_TIMEOUT_MS): Promise<Delivery> {
    try {
      return await this.#usableFlow(message).call(message, timeoutMs);
    } catch (error) {
      throw this.#explained(error as FlowError);
    }
  }

  /** Asks for heartbeats, and takes the gateway for away when they stop. */
  watch(): void {
    [this.#ticker, this.#silentTicks] = [setInterval(() => this.#tick(), TICK_MS), 0];
    this.#transit = new Transit();
    // It fails only with the connection, and `#run` tells of that.
    this.#flow.call(schema.heartbeat(new Builder()), Infinity).catch(() => undefined);
  }

  close(): void {
    this.state = "closed";
    this.#endPause?.();
    this.#flow.close();
  }

  get #isClosed(): boolean {
    return this.state === "closed";
  }

  /** What was sent to a gateway that does not answer could be carried out at any later time. */
  #usableFlow({ builder }: Outgoing): Flow {
    if (this.state !== "gateway-away") return this.#flow;
    builder.clear();
    throw new FlowError("unreachable", "the gateway is away, so nothing was sent");
  }

  #explained(error: FlowError): FlowError {
    if (error.kind !== "closed" || this.#isClosed || !this.reopen) return error;
    return new FlowError("unreachable", "the connection to the gateway was lost");
  }

  async #run(): Promise<void> {
    do {
      for await (const received of this.#flow) this.#take(received);
      clearInterval(this.#ticker);
      this.#enter("gateway-away", "the connection to the gateway has been lost");
    } while (await this.#reconnect());
    this.state = "closed";
    this.arrivals.end();
  }

  /** Tells of each new cause of failure once. It gives false if there is to be no connection. */
  async #reconnect(): Promise<boolean> {
    let told = "";
    for (let delayMs = RETRY_MS_FIRST; this.reopen && !this.#isClosed; delayMs *= 2) {
      await this.#pause(Math.min(delayMs, RETRY_MS_MAX));
      try {
        await this.#resume(this.reopen);
        return true;
      } catch (error) {
        this.#flow.close();
        const { message } = error as Error;
        if (message !== told) this.#tell(schema.notice("gateway-away", (told = message)));
      }
    }
    return false;
  }

  async #resume(reopen: () => Promise<Transport>): Promise<void> {
    if (this.state !== "closed") this.#flow = new Flow(await reopen());
    if (this.#isClosed) throw closed();
    const list = schema.withList(new Builder(), Content.Subscribe, this.subscriptions);
    await this.#flow.call(list, CALL_TIMEOUT_MS);
    this.#enter("live", "the gateway is back, and what was sent meanwhile was missed");
    this.watch();
  }

  #pause(delayMs: number): Promise<void> {
    return new Promise((resolve) => {
      const timer = setTimeout(resolve, delayMs);
      this.#endPause = () => {
        clearTimeout(timer);
        resolve();
      };
    });
  }

  #tick(): void {
    this.#transit?.endPeriod();
    this.#silentTicks++;
    if (this.#silentTicks >= SILENT_TICKS_UNTIL_CLOSED) this.#flow.close();
    else if (this.#silentTicks >= SILENT_TICKS_UNTIL_AWAY)
      this.#enter("gateway-away", "the gateway does not answer");
  }

  /** Each change is told by a notice. */
  #enter(state: Exclude<BusState, "closed">, text: string): void {
    if (this.state === state || this.#isClosed) return;
    const back = this.state === "gateway-away" ? "gateway-back" : "broker-back";
    this.state = state;
    this.#tell(schema.notice(state === "live" ? back : state, text));
  }

  #tell(notice: BusNotice): void {
    if (!this.#isClosed) this.arrivals.push(notice, notice.text.length);
  }

  #take(received: Received): void {
    this.#silentTicks = 0;
    if (this.state === "gateway-away") this.#enter("live", "the gateway answers again");
    try {
      if (received.form === "notice") throw received.error;
      if (received.form === "raw") throw new FlowError("invalid", "a raw buffer was skipped");
      const [content, { seq }] = [schema.read(received), received.header];
      const delayMs = (seq && this.#transit?.delayMs(seq.sentNs)) ?? 0;
      if (content.kind === "message") {
        if (received.responder) content.reply = this.#replier(received.responder);
        this.arrivals.push(content, received.message.length, schema.timeLeftMs(received) - delayMs);
      } else if (content.kind === "heartbeat") {
        if (content.hasBroker) this.#enter("live", "the broker answers again");
        else this.#enter("broker-away", "the broker does not answer");
      } else if (content.reason === "broker-away") this.#enter("broker-away", content.text);
      else if (content.reason === "broker-back") this.#enter("live", content.text);
      else this.#tell(content);
    } catch (error) {
      const { kind, message, count = 0n } = error as FlowError;
      const reason = count > 0n ? "shed" : kind === "unreachable" ? "other" : "skipped";
      this.arrivals.push(schema.notice(reason, message, kind === "invalid" ? 1n : count), 0);
    }
  }

  #replier(responder: Responder): (body?: Body) => void {
    return (body) => {
      try {
        if (body === undefined) responder.conclude(Status.NoResponders);
        else responder.respond(schema.message(new Builder(), "set", "", body));
      } catch (error) {
        // A loop that serves requests must outlast the connection on which one came.
        if (this.#explained(error as FlowError) === error) throw error;
        this.#tell(schema.notice("refused", "a reply was not sent, as its connection had gone"));
      }
    };
  }
}
