// What has been seen on the bus, by URI. No I/O.

import type { BusMessage } from "../src/index.js";
import type { Client } from "./clients.js";

/** The URI that has been quiet for longest makes room for a new one. */
const URIS_MAX = 2000;
const KEPT_BYTES = 32 << 10;
const PREVIEW_BYTES = 160;

/** A rate mostly reflects this much of the past. */
const RATE_WINDOW_MS = 1500;

export interface Row {
  uri: string;
  perSecond: number;
  method: string;
  preview: string;
}

export interface Detail {
  method: string;
  from: string;
  count: number;
  bytes: number;
  seenAtMs: number;
  value: string;
}

/** What the worker tells the page. */
export interface Snapshot {
  isConnected: boolean;
  shed: number;
  lastNotice: string;
  rows: Row[];
  detail: Detail | undefined;
  /** Or why they are not known. */
  clients: Client[] | string;
}

interface Entry {
  last: BusMessage;
  bytes: number;
  seenAtMs: number;
  count: number;
  countAtLastLook: number;
  perSecond: number | undefined;
}

export class Traffic {
  readonly #entries = new Map<string, Entry>();
  #lastLookMs: number;

  constructor(nowMs: number) {
    this.#lastLookMs = nowMs;
  }

  note(message: BusMessage, nowMs: number): void {
    const segments = message.uri.split("/").filter(Boolean);
    // Every reply has a URI of its own.
    const uri = segments[0] === "_reply" ? "/_reply" : `/${segments.join("/")}`;
    const { body } = message;
    const last =
      body.length > KEPT_BYTES ? { ...message, body: body.slice(0, KEPT_BYTES) } : message;
    const before = this.#entries.get(uri) ?? { count: 0, countAtLastLook: 0, perSecond: undefined };
    this.#entries.delete(uri);
    this.#entries.set(uri, {
      ...before,
      last,
      bytes: body.length,
      // A last value was sent earlier, and adds nothing to the rate.
      seenAtMs: nowMs - (message.ageMs ?? 0),
      count: before.count + (message.ageMs === undefined ? 1 : 0),
    });
    for (const [oldest] of this.#entries) {
      if (this.#entries.size <= URIS_MAX) break;
      this.#entries.delete(oldest);
    }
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
      const preview = asText(entry.last.body.subarray(0, PREVIEW_BYTES));
      return { uri, perSecond: entry.perSecond, method: entry.last.method, preview };
    });
  }

  detail(uri: string): Detail | undefined {
    const entry = this.#entries.get(uri);
    if (!entry) return undefined;
    const { last, count, bytes, seenAtMs } = entry;
    const from = last.username ? `${last.processName} (${last.username})` : last.processName;
    const value = asText(last.body) + (bytes > last.body.length ? "…" : "");
    return { method: last.method, from, count, bytes, seenAtMs, value };
  }
}

/** Text as it is, and anything else in hex. */
export function asText(body: Uint8Array): string {
  if (String.fromCharCode(...body.subarray(0, 4)) === "\xf5FIM") return "(sealed)";
  try {
    // As a stream, so that a character which was cut in two is no error.
    const text = new TextDecoder("utf-8", { fatal: true }).decode(body, { stream: true });
    if (!/[^\P{Cc}\t\r\n]/u.test(text)) return text;
  } catch {
    // It is not text.
  }
  return Array.from(body, (byte) => byte.toString(16).padStart(2, "0")).join(" ");
}
