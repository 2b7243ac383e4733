// The monitor's connection to the gateway, and what it learns there.

import { Bus, type BusNotice, type FlowError, Status } from "fims-flow";
import { readLink } from "fims-flow/link.js";
import { type Client, clientsIn, PRESENCE_URI } from "./clients.js";
import { absence, BUS_URL, counters } from "./gateway.js";
import type { Snapshot, State } from "./protocol.js";
import { asLine } from "./text.js";
import { Traffic } from "./traffic.js";

/** To learn that the broker is silent, a connection waits twice for the gateway's two seconds. */
const CONNECT_TIMEOUT_MS = 10_000;
const RETRY_MS = 1000;
const CLIENTS_REFRESH_MS = 1000;
const NOTICE_SHOWN_MS = 15_000;

/** The gateway or the broker logs each refusal. */
const RETRY_AFTER_REFUSAL_MS = 30_000;

const pause = (ms: number): Promise<void> => new Promise((resolve) => setTimeout(resolve, ms));

export class Listener {
  readonly traffic = new Traffic(performance.now());
  bus: Bus | undefined;
  state: State = { name: "connecting", sinceMs: Date.now(), why: "" };
  missed = 0;
  clients: Client[] = [];
  /** Why the broker's counters are not known, if they are not. */
  noCounters: string | undefined;
  /** Is told of each message of this page's that the gateway or the broker has refused. */
  onRefused: ((why: string) => void) | undefined;
  #notice: Snapshot["notice"];
  #token = "";
  /** It counts the tokens that were given, so that the work for an earlier one ends. */
  #attempt = 0;

  get notice(): Snapshot["notice"] {
    return Date.now() - (this.#notice?.atMs ?? 0) < NOTICE_SHOWN_MS ? this.#notice : undefined;
  }

  /** Every gateway wants a token, so nothing is tried without one. */
  useToken(tokenOrLink: string): void {
    this.#token = readLink(tokenOrLink)?.token ?? tokenOrLink;
    this.#attempt++;
    this.bus?.close();
    this.#enter(this.#token ? "connecting" : "no-token");
    if (this.#token) void this.#keepListening(this.#attempt);
  }

  #enter(name: State["name"], why = ""): void {
    if (name === this.state.name) return;
    if (this.state.name === "live") this.traffic.noteOutage(performance.now());
    // While the bus is away, no URI is overdue.
    this.traffic.noteGap(name === "live" ? performance.now() : Infinity);
    this.state = { name, sinceMs: Date.now(), why };
    [this.#notice, this.clients] = [undefined, []];
    if (name === "live") void this.#keepListingClients(this.state);
  }

  /** It does the reconnecting itself, so that each failure has its words and fills no log. */
  async #keepListening(attempt: number): Promise<void> {
    const isWanted = (): boolean => attempt === this.#attempt;
    for (let failures = 0; isWanted();) {
      const failure = await this.#listen(isWanted).catch((error: unknown) => error as FlowError);
      if (!isWanted()) return;
      if (failure?.reason === "token") return this.#enter("wrong-token");
      if (failure?.reason === "broker-away") this.#enter("broker-away");
      let away = await absence();
      failures = failure && !away ? failures + 1 : 0;
      // A single failure may come of a gateway that was just starting.
      if (failure && failures > 1 && isWanted())
        this.#enter("turned-away", asLine(failure.message));
      if (!away) await pause(Math.min(RETRY_MS * 2 ** (failures - 1), RETRY_AFTER_REFUSAL_MS));
      for (; away && isWanted(); away = await absence()) {
        this.#enter(away);
        await pause(RETRY_MS);
      }
    }
  }

  async #listen(isWanted: () => boolean): Promise<undefined> {
    const options = { token: this.#token, reconnect: false, timeoutMs: CONNECT_TIMEOUT_MS };
    const bus = await Bus.connect(BUS_URL, options);
    try {
      await bus.subscribe([{ uri: "/", passive: true, lastValues: true }]);
      if (!isWanted()) return;
      this.bus = bus;
      this.#enter("live");
      for await (const next of bus) {
        if (!isWanted()) return;
        if (next.kind === "notice") {
          this.#noteNotice(next);
        } else {
          this.traffic.note(next, performance.now());
          if (bus.state === "live") next.reply?.();
        }
      }
    } finally {
      if (this.bus === bus) this.bus = undefined;
      bus.close();
    }
  }

  #noteNotice({ reason, text, shed }: BusNotice): void {
    this.missed += Number(shed);
    if (shed > 0n && this.state.name === "live") this.traffic.noteGap(performance.now());
    // The others of this reason are about replies, and this page gives none.
    if (reason === "refused" && !/^a (request to|reply) /.test(text)) this.onRefused?.(text);
    if (reason === "broker-away" || reason === "gateway-away") this.#enter(reason);
    else if (reason === "broker-back" || reason === "gateway-back") this.#enter("live");
    else this.#notice = { text: asLine(text), atMs: Date.now() };
  }

  /** Reading the whole list each time keeps it right through gaps and restarts of the broker. */
  async #keepListingClients(live: State): Promise<void> {
    const readPresence = rarelyIfRefused(() => this.bus?.lastValues([PRESENCE_URI]));
    const readCounters = rarelyIfRefused(() => counters(this.#token));
    while (this.state === live) {
      const [ups, stats] = await Promise.all([readPresence(), readCounters()]);
      if (this.state !== live) return;
      this.noCounters = stats instanceof Error ? asLine(stats.message) : undefined;
      this.clients = clientsIn(
        Array.isArray(ups) ? ups : [],
        Array.isArray(stats) ? stats : undefined,
        Date.now(),
      );
      await pause(CLIENTS_REFRESH_MS);
    }
  }
}

/** Gives the error in place of throwing it and, for a while after a refusal, without trying. */
function rarelyIfRefused<Value>(
  read: () => Promise<Value> | undefined,
): () => Promise<Value | Error | undefined> {
  let [refusal, untilMs]: [Error | undefined, number] = [undefined, 0];
  return async () => {
    if (performance.now() < untilMs) return refusal;
    try {
      return await read();
    } catch (error) {
      const { status } = (refusal = error as FlowError);
      if (status === Status.Forbidden || status === Status.BadRequest)
        untilMs = performance.now() + RETRY_AFTER_REFUSAL_MS;
      return refusal;
    }
  };
}
