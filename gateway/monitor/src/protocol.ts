// What the page and its worker say to each other, as JSON in the bodies of requests.

import type { Client } from "./clients.js";
import type { Plot } from "./history.js";
import type { Detail, Value } from "./traffic.js";
import type { Line } from "./tree.js";

export interface Methods {
  token: [token: string, answer: null];
  snapshot: [view: View, answer: Snapshot];
  /** Answers as soon as the command's fate is known. */
  send: [command: Command, answer: Outcome];
  /** Answers with the end of the latest command. */
  finish: [nothing: null, answer: Outcome];
}

/** What the page is looking at. */
export interface View {
  filter: string;
  collapsed: string[];
  /** The lines that are in sight. */
  first: number;
  count: number;
  followed: string;
  /** Follow the line this far from that one instead. */
  step: number;
  field: string;
}

export interface State {
  name:
    | "connecting"
    | "live"
    | "broker-away"
    | "gateway-away"
    | "no-token"
    | "wrong-token"
    | "turned-away";
  sinceMs: number;
  why: string;
}

export interface Snapshot {
  state: State;
  missed: number;
  /** The latest, while it is recent. */
  notice: { text: string; atMs: number } | undefined;
  uris: number;
  forgotten: number;
  perSecond: number;
  lineCount: number;
  /** The place of the first of `lines` among all. */
  first: number;
  /** A line has no value where only URIs below it have had messages. */
  lines: (Line & { value: Value | undefined })[];
  followed: string;
  /** Its place among all lines, or -1. */
  followedIndex: number;
  detail: Detail | undefined;
  plot: Plot | undefined;
  /** Or why they are not known. */
  clients: Client[] | string;
}

export interface Command {
  method: string;
  uri: string;
  body: string;
}

export interface Outcome {
  /** After `waiting`, another outcome follows. */
  kind: "waiting" | "done" | "failed" | "unknown";
  words: string;
  reply?: string;
}
