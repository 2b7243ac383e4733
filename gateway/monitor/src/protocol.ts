// What the page and its worker say to each other, as JSON in the bodies of requests.

import type { Client } from "./clients.js";
import type { Plot } from "./history.js";
import type { Shown } from "./text.js";
import type { Sender, Summary } from "./traffic.js";
import type { Line } from "./tree.js";

export interface Methods {
  token: [token: string, answer: null];
  snapshot: [view: View, answer: Snapshot];
  /** Answers as soon as something is known of the command's fate. Snapshots tell the rest. */
  send: [command: Command, answer: null];
}

/** What the page is looking at. */
export interface View {
  filter: string;
  isOverdueOnly: boolean;
  collapsed: string[];
  /** The lines that are in sight. */
  first: number;
  count: number;
  followed: string;
  /** Follow the line this far from that one instead. */
  step: number;
  /** The fields to plot, and a part of the names of those to offer. */
  fields: string[];
  fieldSearch: string;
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

/** The first of a list. */
export interface Excerpt<Item> {
  items: Item[];
  more: number;
}

export interface Snapshot {
  state: State;
  missed: number;
  /** The latest, while it is recent. */
  notice: { text: string; atMs: number } | undefined;
  uris: number;
  overdue: number;
  forgotten: number;
  perSecond: number;
  lineCount: number;
  /** The place of the first of `lines` among all. */
  first: number;
  /** A line has no summary where only URIs below it have had messages. */
  lines: (Line & { summary: Summary | undefined })[];
  followed: string;
  /** Its place among all lines, or -1. */
  followedIndex: number;
  detail: Summary | undefined;
  plot: Plot | undefined;
  hearers: Excerpt<Client>;
  senders: Excerpt<Sender>;
  clients: Excerpt<Client>;
  behind: number;
  /** Whether the broker has left out some subscriptions, so that others may hear the URI too. */
  isListCut: boolean;
  /** Why the broker's counters are not known, if they are not. */
  noCounters: string | undefined;
  /** The latest command, with the worst of the clients that hear it if that is behind. */
  sent: (Sent & { behind: Client | undefined }) | undefined;
}

export interface Command {
  method: string;
  uri: string;
  body: string;
}

export interface Sent {
  command: Command;
  outcome: Outcome;
}

export interface Outcome {
  /** After `waiting`, another outcome follows. */
  kind: "waiting" | "done" | "failed" | "unknown";
  words: string;
  reply?: Shown;
}
