// To and from gateway/schema/bus.fbs.

import type { Builder, Offset } from "flatbuffers";

import { FlowError } from "./error.js";
import type { Delivery, Outgoing } from "./flow.js";
import { Bus } from "./generated/fims/bus/bus.js";
import { Content } from "./generated/fims/bus/content.js";
import { Message } from "./generated/fims/bus/message.js";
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

/** A URI, and all below it. */
export type BusSubscription = string | { uri: string; pubOnly: boolean };

export function read({ identifier, message }: Delivery): BusMessage | BusNotice {
  const bus = identifier === IDENTIFIER ? Table.root(message) : undefined;
  const type: Content | undefined = bus?.fixed(0, 1)?.getUint8(0);
  const content = bus?.table(1);
  if (content && type === Content.Notice) {
    return {
      kind: "notice",
      text: content.string(0) ?? "",
      shed: content.fixed(1, 8)?.getBigUint64(0, true) ?? 0n,
    };
  }
  if (!content || type !== Content.Message)
    throw new FlowError("invalid", "expected a Message or a Notice");
  return {
    kind: "message",
    method: content.string(0) ?? "",
    uri: content.string(1) ?? "",
    body: content.bytes(2) ?? new Uint8Array(),
    processName: content.string(3) ?? "",
    username: content.string(4) ?? "",
  };
}

export function message(
  builder: Builder,
  method: string,
  uri: string,
  body: Body,
  timeoutMs = 0,
): Outgoing {
  const bytes = builder.createByteVector(
    typeof body === "string" ? new TextEncoder().encode(body) : body,
  );
  const strings = [builder.createString(method), builder.createString(uri)] as const;
  return outgoing(
    builder,
    Content.Message,
    Message.createMessage(builder, ...strings, bytes, 0, 0, timeoutMs),
  );
}

export function subscribe(builder: Builder, list: readonly BusSubscription[]): Outgoing {
  const entries = list.map((entry) => {
    const { uri, pubOnly } = typeof entry === "string" ? { uri: entry, pubOnly: false } : entry;
    return Subscription.createSubscription(builder, builder.createString(uri), pubOnly);
  });
  const vector = Subscribe.createSubscriptionsVector(builder, entries);
  return outgoing(builder, Content.Subscribe, Subscribe.createSubscribe(builder, vector));
}

function outgoing(builder: Builder, type: Content, content: Offset): Outgoing {
  return { builder, root: Bus.createBus(builder, type, content), identifier: IDENTIFIER };
}
