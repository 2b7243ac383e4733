// To and from gateway/schema/bus.fbs.

import type { Builder, Offset } from "flatbuffers";

import { type Body, encode, type Readers, withReaders } from "./body.js";
import { FlowError } from "./error.js";
import type { Delivery, Outgoing } from "./flow.js";
import { Bus } from "./generated/fims/bus/bus.js";
import { Content } from "./generated/fims/bus/content.js";
import { FindResponder } from "./generated/fims/bus/find-responder.js";
import { Heartbeat } from "./generated/fims/bus/heartbeat.js";
import { Message } from "./generated/fims/bus/message.js";
import { RequestAll } from "./generated/fims/bus/request-all.js";
import { Subscribe } from "./generated/fims/bus/subscribe.js";
import { Subscription } from "./generated/fims/bus/subscription.js";
import { Queue } from "./queue.js";
import { Table } from "./table.js";

const IDENTIFIER = "FBUS";
const QUEUE_BYTES = 32 << 20;

/** By their numbers in the schema. */
const REASONS = ["other", "shed", "refused", "skipped", "broker-away", "broker-back"] as const;

export interface BusMessage extends Readers {
  kind: "message";
  method: string;
  uri: string;
  /** Present if the URI is not UTF-8, and `uri` is therefore only its likeness. */
  uriBytes?: Uint8Array;
  /** A view into the received buffer. */
  body: Uint8Array;
  processName: string;
  username: string;
  /** Present on a last value: how long the broker had kept it when it sent it. */
  ageMs?: number;
  /** Present on a request that this peer may answer. Without a body it declines. */
  reply?: ((body?: Body) => void) | undefined;
}

export type NoticeReason =
  /** Messages for this peer were shed or had expired, as it was too slow. */
  | "shed"
  /** A message of this peer's was not sent, was not routed, or was lost with the broker. */
  | "refused"
  /** A message could not be read or opened. */
  | "skipped"
  /** The connection to the broker has been lost, or the broker does not answer the gateway. */
  | "broker-away"
  /** The broker and the subscriptions are back. What was sent meanwhile may have been missed. */
  | "broker-back"
  /** The connection to the gateway has been lost, or the gateway does not answer. */
  | "gateway-away"
  /** The gateway and the subscriptions are back. What was sent meanwhile may have been missed. */
  | "gateway-back"
  /** Anything else. */
  | "other";

/** Something was lost, refused or restored at this place in the stream. */
export interface BusNotice {
  kind: "notice";
  reason: NoticeReason;
  text: string;
  /** How many messages were shed, if that is what happened. */
  shed: bigint;
}

/** A URI and all below it. A segment `*` matches any one segment. */
export type BusSubscription =
  | string
  | {
      uri: string;
      /** Hears only methods that begin with `pub`. */
      pubOnly?: boolean;
      /** Does not count as a responder, so a request that nobody else hears fails at once. */
      passive?: boolean;
      /** The last values come ahead of the live messages. */
      lastValues?: boolean;
      /** Of the connections that subscribe under this name, one gets each message. */
      group?: string;
    };

/** A response with any number of messages. */
export interface Collected {
  messages: BusMessage[];
  more: boolean;
  dropped: bigint;
}

export function notice(reason: NoticeReason, text: string, shed = 0n): BusNotice {
  return { kind: "notice", reason, text, shed };
}

/** For what waits to be received. */
export function arrivalQueue(): Queue<BusMessage | BusNotice> {
  return new Queue<BusMessage | BusNotice>(QUEUE_BYTES, (count) =>
    notice("shed", `${count} messages were shed here, or had expired`, count),
  );
}

/** How long a message from the gateway may still be acted on. */
export function timeLeftMs(delivery: Delivery): number {
  const leftMs = contentOf(delivery)[1]?.fixed(5, 4)?.getUint32(0, true) ?? 0;
  return leftMs === 0 ? Infinity : leftMs;
}

export function read(
  delivery: Delivery,
): BusMessage | BusNotice | { kind: "heartbeat"; hasBroker: boolean } {
  const [type, content] = contentOf(delivery);
  if (content && type === Content.Heartbeat)
    return { kind: "heartbeat", hasBroker: Boolean(content.fixed(0, 1)?.getUint8(0)) };
  if (content && type === Content.Notice) {
    const shed = content.fixed(1, 8)?.getBigUint64(0, true) ?? 0n;
    const reason = shed > 0n ? "shed" : REASONS[content.fixed(2, 1)?.getUint8(0) ?? 0];
    return notice(reason ?? "other", content.string(0) ?? "", shed);
  }
  if (!content || type !== Content.Message)
    throw new FlowError("invalid", "expected a Message or a Notice");
  return readMessage(content);
}

export function readCollected(delivery: Delivery): Collected {
  const [type, content] = contentOf(delivery);
  if (!content || type !== Content.Collected)
    throw new FlowError("invalid", "the response is no Collected");
  return {
    messages: content.tables(0).map(readMessage),
    more: Boolean(content.fixed(1, 1)?.getUint8(0)),
    dropped: content.fixed(2, 8)?.getBigUint64(0, true) ?? 0n,
  };
}

export function message(
  builder: Builder,
  method: string,
  uri: string,
  body: Body,
  timeoutMs = 0,
): Outgoing {
  return outgoing(builder, Content.Message, addMessage(builder, method, uri, body, timeoutMs));
}

export function requestAll(
  builder: Builder,
  [method, uri, body]: readonly [string, string, Body],
  timeoutMs: number,
  count: number,
): Outgoing {
  const request = addMessage(builder, method, uri, body, timeoutMs);
  const content = RequestAll.createRequestAll(builder, request, count);
  return outgoing(builder, Content.RequestAll, content);
}

export function heartbeat(builder: Builder): Outgoing {
  return outgoing(builder, Content.Heartbeat, Heartbeat.createHeartbeat(builder, false));
}

export function findResponder(builder: Builder, uri: string): Outgoing {
  const content = FindResponder.createFindResponder(builder, addString(builder, uri));
  return outgoing(builder, Content.FindResponder, content);
}

/** These tables are alike: each has only its subscriptions. */
export type WithList = Content.Subscribe | Content.ReadLastValues | Content.DropLastValues;

export function withList(
  builder: Builder,
  type: WithList,
  list: readonly BusSubscription[],
): Outgoing {
  const entries = list.map((entry) => {
    const options = typeof entry === "string" ? { uri: entry } : entry;
    const { pubOnly = false, passive = false, lastValues = false, group } = options;
    const uri = addString(builder, options.uri);
    const name = group === undefined ? 0 : addString(builder, group);
    return Subscription.createSubscription(builder, uri, pubOnly, passive, lastValues, name);
  });
  const vector = Subscribe.createSubscriptionsVector(builder, entries);
  return outgoing(builder, type, Subscribe.createSubscribe(builder, vector));
}

function contentOf({ identifier, message }: Delivery): [Content | undefined, Table | undefined] {
  const bus = identifier === IDENTIFIER ? Table.root(message) : undefined;
  return [bus?.fixed(0, 1)?.getUint8(0), bus?.table(1)];
}

function readMessage(content: Table): BusMessage {
  const ageMs = content.fixed(6, 8)?.getBigUint64(0, true);
  const uriBytes = content.bytes(7);
  return withReaders({
    kind: "message" as const,
    method: content.string(0) ?? "",
    uri: content.string(1) ?? "",
    body: content.bytes(2) ?? new Uint8Array(),
    processName: content.string(3) ?? "",
    username: content.string(4) ?? "",
    ...(ageMs === undefined ? {} : { ageMs: Number(ageMs) }),
    ...(uriBytes && { uriBytes }),
  });
}

function addMessage(
  builder: Builder,
  method: string,
  uri: string,
  body: Body,
  timeoutMs: number,
): Offset {
  const bytes = builder.createByteVector(encode(body));
  const strings = [addString(builder, method), addString(builder, uri)] as const;
  return Message.createMessage(builder, ...strings, bytes, 0, 0, timeoutMs, null, 0);
}

function addString(builder: Builder, text: unknown): Offset {
  return builder.createString(text instanceof Uint8Array ? text : checkedText(text));
}

/** A program without types may pass anything, and the builder would make an empty string of it. */
export function checkedText(text: unknown): string {
  if (typeof text === "string") return text;
  throw new FlowError("invalid", `a method, URI or group must be a string, not ${typeof text}`);
}

function outgoing(builder: Builder, type: Content, content: Offset): Outgoing {
  return { builder, root: Bus.createBus(builder, type, content), identifier: IDENTIFIER };
}
