// What has been seen on the bus, by URI. No I/O.

import type { BusMessage } from "fims-flow";
import { History } from "./history.js";
import { asName, asText } from "./text.js";

/** Beyond either, the URI that has been quiet for longest is forgotten. */
const URIS_MAX = 10_000;
const BODIES_BYTES_MAX = 64 << 20;

const KEPT_BYTES = 32 << 10;
const PREVIEW_CHARACTERS = 160;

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
}

export interface Value {
  method: string;
  text: string;
  /** It came before an outage, so a newer one may have been missed. */
  isStale: boolean;
}

export interface Detail extends Value {
  from: string;
  count: number;
  bytes: number;
  shownBytes: number;
  seenAtMs: number;
}

interface Entry {
  last: Seen;
  /** Of `last`, once it has been asked for. */
  preview?: string | undefined;
  bytes: number;
  seenAtMs: number;
  outages: number;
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
  #lastLookMs: number;

  constructor(nowMs: number) {
    this.#lastLookMs = nowMs;
  }

  note(message: Seen, nowMs: number): void {
    const segments = asName(message.uriBytes ?? message.uri)
      .split("/")
      .filter(Boolean);
    // Every reply has a URI of its own.
    const uri = segments[0] === "_reply" ? "/_reply" : `/${segments.join("/")}`;
    let entry = this.#entries.get(uri);
    this.#forget(uri);
    if (!entry || isValue(message) || !isValue(entry.last)) {
      const { body } = message;
      entry = {
        ...(entry ?? { count: 0, countAtLastLook: 0 }),
        last: body.length > KEPT_BYTES ? { ...message, body: body.slice(0, KEPT_BYTES) } : message,
        preview: undefined,
        bytes: body.length,
        seenAtMs: nowMs - (message.ageMs ?? 0),
        outages: this.#outages,
      };
      if (uri === this.#followed) this.#noteNumbers(message, nowMs);
    }
    // A last value was sent earlier, and adds nothing to the rate.
    if (message.ageMs === undefined) entry.count++;
    this.#entries.set(uri, entry);
    this.#bodiesBytes += entry.last.body.length;
    this.#makeRoom();
  }

  noteOutage(): void {
    this.#outages++;
  }

  /** The URI is never forgotten, and its numbers are kept. */
  follow(uri: string, nowMs: number): void {
    if (uri === this.#followed) return;
    [this.#followed, this.history] = [uri, new History()];
    const entry = this.#entries.get(uri);
    if (entry?.outages === this.#outages) this.#noteNumbers(entry.last, nowMs);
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
      return { uri, perSecond: entry.perSecond };
    });
  }

  preview(uri: string): Value | undefined {
    const entry = this.#entries.get(uri);
    if (!entry) return undefined;
    entry.preview ??= textOf(entry).replace(PREVIEW, "$1…");
    return this.#value(entry, entry.preview);
  }

  detail(uri: string): Detail | undefined {
    const entry = this.#entries.get(uri);
    if (!entry) return undefined;
    const { last, count, bytes, seenAtMs } = entry;
    const from = asName(
      last.username ? `${last.processName} (${last.username})` : last.processName,
    );
    const shownBytes = last.body.length;
    return { ...this.#value(entry, textOf(entry)), from, count, bytes, shownBytes, seenAtMs };
  }

  #value({ last, outages }: Entry, text: string): Value {
    return { method: asName(last.method), text, isStale: outages < this.#outages };
  }

  #noteNumbers(message: Seen, nowMs: number): void {
    if (isValue(message)) this.history.note(new TextDecoder().decode(message.body), nowMs);
  }

  #forget(uri: string): void {
    this.#bodiesBytes -= this.#entries.get(uri)?.last.body.length ?? 0;
    this.#entries.delete(uri);
  }

  #makeRoom(): void {
    const isFull = (): boolean =>
      this.#entries.size > URIS_MAX || this.#bodiesBytes > BODIES_BYTES_MAX;
    if (!isFull()) return;
    for (const oldest of this.#entries.keys()) {
      if (oldest === this.#followed) continue;
      this.#forget(oldest);
      this.forgotten++;
      if (!isFull()) return;
    }
  }
}

const PREVIEW = new RegExp(`^([^]{${PREVIEW_CHARACTERS}})[^]+`, "u");

/** A question about a URI, or a command with no body, says nothing of its value. */
function isValue({ method, body }: Seen): boolean {
  return method === "pub" || (method !== "get" && body.length > 0);
}

function textOf({ last, bytes }: Entry): string {
  return asText(last.body, bytes > last.body.length);
}
