// To and from gateway/schema/bus.fbs.

import type { Builder, Offset } from "flatbuffers";

import { FlowError } from "./error.js";
import type { Delivery, Outgoing } from "./flow.js";
import { Bus } from "./generated/fims/bus/bus.js";
import { Content } from "./generated/fims/bus/content.js";
import { FindResponder } from "./generated/fims/bus/find-responder.js";
import { Message } from "./generated/fims/bus/message.js";
import { RequestAll } from "./generated/fims/bus/request-all.js";
import { Subscribe } from "./generated/fims/bus/subscribe.js";
import { Subscription } from "./generated/fims/bus/subscription.js";
import { Table } from "./table.js";

const IDENTIFIER = "FBUS";

/** Text is sent as UTF-8. */
export type Body = string | Uint8Array;

export interface BusMessage {
  kind: "message";
  method: string;
  uri: string;
  /** A view into the received buffer. */
  body: Uint8Array;
  processName: string;
  username: string;
  /** Present on a last value: how long the broker had kept it when it sent it. */
  ageMs?: number;
  /** Present on a request that this peer may answer. Without a body it declines. */
  reply?: ((body?: Body) => void) | undefined;
}

/** Something was lost or refused at this place in the stream. */
export interface BusNotice {
  kind: "notice";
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

export function read(delivery: Delivery): BusMessage | BusNotice {
  const [type, content] = contentOf(delivery);
  if (content && type === Content.Notice) {
    return {
      kind: "notice",
      text: content.string(0) ?? "",
      shed: content.fixed(1, 8)?.getBigUint64(0, true) ?? 0n,
    };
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
  return outgoing(
    builder,
    Content.RequestAll,
    RequestAll.createRequestAll(builder, request, count),
  );
}

export function findResponder(builder: Builder, uri: string): Outgoing {
  const content = FindResponder.createFindResponder(builder, builder.createString(uri));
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
    const uri = builder.createString(options.uri);
    const name = group === undefined ? 0 : builder.createString(group);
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
  return {
    kind: "message",
    method: content.string(0) ?? "",
    uri: content.string(1) ?? "",
    body: content.bytes(2) ?? new Uint8Array(),
    processName: content.string(3) ?? "",
    username: content.string(4) ?? "",
    ...(ageMs === undefined ? {} : { ageMs: Number(ageMs) }),
  };
}

function addMessage(
  builder: Builder,
  method: string,
  uri: string,
  body: Body,
  timeoutMs: number,
): Offset {
  const bytes = builder.createByteVector(
    typeof body === "string" ? new TextEncoder().encode(body) : body,
  );
  const strings = [builder.createString(method), builder.createString(uri)] as const;
  return Message.createMessage(builder, ...strings, bytes, 0, 0, timeoutMs, null);
}

function outgoing(builder: Builder, type: Content, content: Offset): Outgoing {
  return { builder, root: Bus.createBus(builder, type, content), identifier: IDENTIFIER };
}
