// What has been seen on the bus, by URI. No I/O. Times are on a clock that never steps.

import type { BusMessage } from "fims-flow";
import { History } from "./history.js";
import { Period } from "./period.js";
import { asName, asText, type Shown, shownUri } from "./text.js";

/** Beyond either, the URIs that have been quiet for longest are forgotten. */
const URIS_MAX = 10_000;
const BODIES_BYTES_MAX = 64 << 20;

const KEPT_BYTES = 32 << 10;
const PREVIEW_BYTES = 400;
const SENDERS_MAX = 8;

/** A rate mostly reflects this much of the past. */
const RATE_WINDOW_MS = 1500;

export type Seen = Pick<
  BusMessage,
  "method" | "uri" | "uriBytes" | "body" | "processName" | "username" | "ageMs"
>;

export interface Row {
  /** As it is shown. */
  uri: string;
  perSecond: number;
  isOverdue: boolean;
}

export interface Message extends Shown {
  method: string;
  from: string;
  bytes: number;
  shownBytes: number;
  ageMs: number;
  /** By the wall clock. */
  dateMs: number;
  /** It came before an outage, so a newer one may have been missed. */
  isStale: boolean;
}

export interface Summary {
  /** The last `pub`. */
  value: Message | undefined;
  /** The last message of any other method, which says what someone wants and not what is. */
  command: Message | undefined;
  count: number;
  usualPeriodMs: number | undefined;
  isOverdue: boolean;
}

export interface Sender {
  name: string;
  method: string;
  count: number;
  ageMs: number;
}

type Origin = Pick<Seen, "method" | "processName" | "username">;

interface Kept extends Origin {
  body: Uint8Array;
  bytes: number;
  atMs: number;
  dateMs: number;
  outages: number;
}

interface Entry {
  value?: Kept | undefined;
  command?: Kept | undefined;
  period: Period;
  senders: (Origin & { count: number; atMs: number })[];
  count: number;
  countAtLastLook: number;
  perSecond?: number;
}

export class Traffic {
  /** The numbers of the followed URI. */
  history = new History();
  forgotten = 0;
  readonly #entries = new Map<string, Entry>();
  #followed = "";
  #bodiesBytes = 0;
  #outages = 0;
  /** When messages were last missed. Silence counts from no earlier than that. */
  #gapAtMs = -Infinity;
  #lastLookMs: number;

  constructor(nowMs: number) {
    this.#lastLookMs = nowMs;
  }

  note(message: Seen, nowMs: number): void {
    const { method, processName, username, body, ageMs } = message;
    const uri = shownUri(message.uriBytes ?? message.uri);
    const entry = this.#take(uri) ?? {
      period: new Period(),
      senders: [],
      count: 0,
      countAtLastLook: 0,
    };
    const atMs = nowMs - (ageMs ?? 0);
    entry[isPub(method) ? "value" : "command"] = {
      method,
      processName,
      username,
      body: body.length > KEPT_BYTES ? body.slice(0, KEPT_BYTES) : body,
      bytes: body.length,
      atMs,
      dateMs: Date.now() - (ageMs ?? 0),
      outages: this.#outages,
    };
    const sender = senderOf(entry, message);
    sender.atMs = Math.max(sender.atMs, atMs);
    // A last value was sent earlier, and adds to no count or period.
    if (ageMs === undefined) {
      entry.count++;
      sender.count++;
      if (isPub(method)) entry.period.note(nowMs, this.#gapAtMs);
    }
    if (isPub(method) && uri === this.#followed) this.#noteNumbers(body, nowMs);
    this.#put(uri, entry);
    this.#makeRoom();
  }

  /** Takes back a `pub` that turns out to have been refused. */
  retract({ uri, body }: Seen): void {
    const entry = this.#take(shownUri(uri));
    if (entry?.value?.body.buffer === body.buffer) entry.value = undefined;
    if (entry) this.#put(shownUri(uri), entry);
  }

  noteOutage(nowMs: number): void {
    this.#outages++;
    this.history.noteOutage(nowMs);
  }

  /** Until now, the page may have missed messages. */
  noteGap(nowMs: number): void {
    this.#gapAtMs = nowMs;
  }

  /** The URI is never forgotten, and its numbers are kept. */
  follow(uri: string, nowMs: number): void {
    if (uri === this.#followed) return;
    [this.#followed, this.history] = [uri, new History()];
    const value = this.#entries.get(uri)?.value;
    if (value?.outages === this.#outages) this.#noteNumbers(value.body, nowMs);
  }

  rows(nowMs: number): Row[] {
    const elapsedMs = Math.max(1, nowMs - this.#lastLookMs);
    const weight = 1 - Math.exp(-elapsedMs / RATE_WINDOW_MS);
    this.#lastLookMs = nowMs;
    return Array.from(this.#entries, ([uri, entry]) => {
      const lately = (1000 * (entry.count - entry.countAtLastLook)) / elapsedMs;
      const usual = entry.perSecond ?? (entry.count > 2 ? lately : 0);
      entry.perSecond = usual + weight * (lately - usual);
      entry.countAtLastLook = entry.count;
      return { uri, perSecond: entry.perSecond, isOverdue: this.#isOverdue(entry, nowMs) };
    });
  }

  /** A preview has the start of each body, on one line. */
  summary(uri: string, nowMs: number, extent: "preview" | "whole"): Summary | undefined {
    const entry = this.#entries.get(uri);
    if (!entry) return undefined;
    const [value, command] = [entry.value, entry.command].map((kept) => {
      if (!kept) return undefined;
      const body = kept.body.subarray(0, extent === "preview" ? PREVIEW_BYTES : undefined);
      const shown = asText(body, body.length < kept.bytes);
      if (extent === "preview")
        shown.text = shown.text.replace(/[\r\n]\s*/g, " ") + (body.length < kept.bytes ? "…" : "");
      return {
        ...shown,
        method: asName(kept.method),
        from: nameOf(kept),
        bytes: kept.bytes,
        shownBytes: body.length,
        ageMs: nowMs - kept.atMs,
        dateMs: kept.dateMs,
        isStale: kept.outages < this.#outages,
      };
    });
    const [usualPeriodMs, isOverdue] = [entry.period.usualMs, this.#isOverdue(entry, nowMs)];
    return { value, command, count: entry.count, usualPeriodMs, isOverdue };
  }

  /** Those who have sent to the URI or below it, in the order of their names. */
  senders(uri: string, nowMs: number): Sender[] {
    const [all, below] = [new Map<string, Sender>(), uri.replace(/\/?$/, "/")];
    for (const [other, { senders }] of this.#entries) {
      if (other !== uri && !other.startsWith(below)) continue;
      for (const one of senders) {
        const key = `${one.processName}\n${one.username}\n${one.method}`;
        const sum = all.get(key) ?? {
          name: nameOf(one),
          method: asName(one.method),
          count: 0,
          ageMs: Infinity,
        };
        sum.count += one.count;
        sum.ageMs = Math.min(sum.ageMs, nowMs - one.atMs);
        all.set(key, sum);
      }
    }
    return [...all].sort(([a], [b]) => (a < b ? -1 : 1)).map(([, sender]) => sender);
  }

  #isOverdue({ value, period }: Entry, nowMs: number): boolean {
    return value !== undefined && period.isOverdue(nowMs - Math.max(value.atMs, this.#gapAtMs));
  }

  #noteNumbers(body: Uint8Array, nowMs: number): void {
    this.history.note(new TextDecoder().decode(body), nowMs);
  }

  #take(uri: string): Entry | undefined {
    const entry = this.#entries.get(uri);
    if (entry) this.#bodiesBytes -= bodiesBytes(entry);
    this.#entries.delete(uri);
    return entry;
  }

  #put(uri: string, entry: Entry): void {
    this.#entries.set(uri, entry);
    this.#bodiesBytes += bodiesBytes(entry);
  }

  /** It frees a hundredth, since finding the oldest in a map costs more with each deletion. */
  #makeRoom(): void {
    const isAbove = (share: number): boolean =>
      this.#entries.size > share * URIS_MAX || this.#bodiesBytes > share * BODIES_BYTES_MAX;
    if (!isAbove(1)) return;
    for (const oldest of this.#entries.keys()) {
      if (oldest === this.#followed) continue;
      this.#take(oldest);
      this.forgotten++;
      if (!isAbove(0.99)) return;
    }
  }
}

/** As the broker judges it. */
export function isPub(method: string): boolean {
  return method.startsWith("pub");
}

function bodiesBytes({ value, command }: Entry): number {
  return (value?.body.length ?? 0) + (command?.body.length ?? 0);
}

function nameOf({ processName, username }: Origin): string {
  return asName(processName) + (username && ` (${asName(username)})`);
}

/** A new one takes the place of the one that has been quiet for longest. */
function senderOf(
  { senders }: Entry,
  { method, processName, username }: Origin,
): Entry["senders"][0] {
  let sender = senders.find(
    (one) => one.processName === processName && one.method === method && one.username === username,
  );
  if (sender) return sender;
  if (senders.length === SENDERS_MAX) senders.sort((a, b) => b.atMs - a.atMs).pop();
  senders.push((sender = { method, processName, username, count: 0, atMs: -Infinity }));
  return sender;
}
