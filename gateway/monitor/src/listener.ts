// The monitor's connection to the gateway, and what it learns there.

import { Bus, type BusNotice, type FlowError } from "fims-flow";
import { clientsIn, PRESENCE_URI } from "./clients.js";
import type { Snapshot, State } from "./protocol.js";
import { asLine } from "./text.js";
import { Traffic } from "./traffic.js";

const RETRY_MS = 1000;
const CLIENTS_REFRESH_MS = 1000;
const NOTICE_SHOWN_MS = 15_000;

const pause = (ms: number): Promise<void> => new Promise((resolve) => setTimeout(resolve, ms));

export class Listener {
  readonly traffic = new Traffic(Date.now());
  bus: Bus | undefined;
  state: State = { name: "connecting", sinceMs: Date.now(), why: "" };
  missed = 0;
  clients: Snapshot["clients"] = [];
  #notice: Snapshot["notice"];
  /** Nothing is tried until the page has said what it has. */
  #token: string | undefined;
  readonly #url: string;

  constructor(url: string) {
    this.#url = url;
    void this.#keepListingClients();
  }

  get notice(): Snapshot["notice"] {
    return Date.now() - (this.#notice?.atMs ?? 0) < NOTICE_SHOWN_MS ? this.#notice : undefined;
  }

  useToken(token: string): void {
    const isFirst = this.#token === undefined;
    this.#token = token;
    this.bus?.close();
    if (isFirst) void this.#keepListening();
    this.#enter("connecting");
  }

  #enter(name: State["name"], why = ""): void {
    if (name === this.state.name) return;
    if (this.state.name === "live") this.traffic.noteOutage();
    this.state = { name, sinceMs: Date.now(), why };
    this.#notice = undefined;
  }

  /** It does the reconnecting itself, since the token may change and each failure has its words. */
  async #keepListening(): Promise<never> {
    for (;;) {
      const token = this.#token;
      try {
        await this.#listen(await Bus.connect(this.#url, { token, reconnect: false }));
      } catch (error) {
        if (token !== this.#token) continue;
        const { kind, reason, message } = error as FlowError;
        if (reason === "token") this.#enter(token ? "wrong-token" : "no-token");
        else if (reason === "broker-away" || reason === "gateway-away") this.#enter(reason);
        else if (kind === "closed" || kind === "timed-out") this.#enter("gateway-away");
        else this.#enter("turned-away", asLine(message));
      }
      await pause(RETRY_MS);
    }
  }

  async #listen(bus: Bus): Promise<void> {
    try {
      await bus.subscribe([{ uri: "/", passive: true, lastValues: true }]);
      this.bus = bus;
      this.#enter("live");
      for await (const next of bus) {
        if (next.kind === "notice") {
          this.#noteNotice(next);
        } else {
          this.traffic.note(next, Date.now());
          if (bus.state === "live") next.reply?.();
        }
      }
    } finally {
      this.bus = undefined;
      bus.close();
    }
  }

  #noteNotice({ reason, text, shed }: BusNotice): void {
    this.missed += Number(shed);
    if (reason === "broker-away" || reason === "gateway-away") this.#enter(reason);
    else if (reason === "broker-back" || reason === "gateway-back") this.#enter("live");
    else this.#notice = { text: asLine(text), atMs: Date.now() };
  }

  /** Reading the whole list each time keeps it right through gaps and restarts of the broker. */
  async #keepListingClients(): Promise<never> {
    for (;;) {
      try {
        const bus = this.state.name === "live" ? this.bus : undefined;
        if (bus) this.clients = clientsIn(await bus.lastValues([PRESENCE_URI]), Date.now());
      } catch (error) {
        this.clients = asLine((error as Error).message);
      }
      await pause(CLIENTS_REFRESH_MS);
    }
  }
}
