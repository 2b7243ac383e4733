// The message format of wire/schema/envelope.fbs.

import type { Builder, Offset } from "flatbuffers";

import { FlowError } from "./error.js";
import { BTransportHdr } from "./generated/fims/flow/btransport-hdr.js";
import { Envelope } from "./generated/fims/flow/envelope.js";
import { Id } from "./generated/fims/flow/id.js";
import { Response as ResponsePart } from "./generated/fims/flow/response.js";
import { Seq as SeqPart } from "./generated/fims/flow/seq.js";
import type { Status } from "./generated/fims/flow/status.js";
import { Trace as TracePart } from "./generated/fims/flow/trace.js";
import { identifierOf, Table } from "./table.js";
import type { Trace } from "./trace.js";

/** The envelope's file identifier, which no raw buffer may have. */
export const IDENTIFIER = "BTMF";

const MESSAGE_ALIGNMENT = 16;

/** A `BTransportHdr`. */
export interface Header {
  /** The key that the response is to carry. */
  responseRequested?: bigint | undefined;
  response?: Response | undefined;
  seq?: Seq | undefined;
  trace?: Trace | undefined;
}

export interface Response {
  key: bigint;
  status: Status;
  /** Why the call failed, for people. */
  reason: string;
}

export interface Seq {
  /** Tells one sender's numbers from another's, or from its own before a restart. */
  stream: number;
  /** Counts from 0. */
  number: bigint;
  /** When the application handed the message over, in nanoseconds since 1970. */
  queuedNs: bigint;
  /** When the transport took it. */
  sentNs: bigint;
}

export type Form =
  | { form: "raw"; identifier: string }
  | { form: "message"; header: Header; message: Uint8Array; settled: bigint };

/** Tells the forms apart, and verifies an envelope. It throws nothing but an `invalid` error. */
export function read(buffer: Uint8Array): Form {
  const identifier = requireIdentifier(buffer);
  if (identifier !== IDENTIFIER) return { form: "raw", identifier };
  const envelope = Table.root(buffer);
  const header = envelope.table(0);
  const message = envelope.bytes(1) ?? buffer.subarray(0, 0);
  const settled = header?.fixed(5, 8)?.getBigUint64(0, true) ?? 0n;
  return { form: "message", header: header ? readHeader(header) : {}, message, settled };
}

export function requireIdentifier(buffer: Uint8Array): string {
  const identifier = identifierOf(buffer);
  if (identifier !== undefined) return identifier;
  throw new FlowError("invalid", "a buffer was refused: it is too short to have a file identifier");
}

/** Finishes all that the builder holds as a FlatBuffer of its own, where it lies. */
export function nest(builder: Builder, root: Offset, identifier: string): Offset {
  if (!/^[ -~]{4}$/.test(identifier)) {
    throw new FlowError("invalid", "a file identifier is four ASCII characters");
  }
  builder.prep(MESSAGE_ALIGNMENT, 8);
  for (let index = 3; index >= 0; index--) builder.addInt8(identifier.charCodeAt(index));
  builder.addOffset(root);
  // A length in front of those bytes makes them a vector.
  builder.addInt32(builder.offset());
  return builder.offset();
}

/** Finishes the builder as an envelope, and gives a buffer of its own. 0 stands for no message. */
export function finish(
  builder: Builder,
  header: Header,
  message: Offset,
  settled = 0n,
): Uint8Array<ArrayBuffer> {
  const { responseRequested, response, seq, trace } = header;
  const reason = response?.reason ? builder.createString(response.reason) : 0;
  BTransportHdr.startBTransportHdr(builder);
  if (settled > 0n) BTransportHdr.addSettled(builder, settled);
  BTransportHdr.addReason(builder, reason);
  if (trace) {
    const [low, high] = halves(fromHex(trace.traceId, 32));
    const [span, parent] = [fromHex(trace.spanId, 16), fromHex(trace.parentId ?? "0", 16)];
    const part = TracePart.createTrace(builder, low, high, span, parent, trace.sampled);
    BTransportHdr.addTrace(builder, part);
  }
  if (seq) {
    const part = SeqPart.createSeq(builder, seq.number, seq.queuedNs, seq.sentNs, seq.stream);
    BTransportHdr.addSeq(builder, part);
  }
  if (response) {
    const part = ResponsePart.createResponse(builder, ...halves(response.key), response.status);
    BTransportHdr.addResponse(builder, part);
  }
  if (responseRequested !== undefined) {
    BTransportHdr.addResponseRequested(builder, Id.createId(builder, ...halves(responseRequested)));
  }
  const table = BTransportHdr.endBTransportHdr(builder);
  Envelope.finishEnvelopeBuffer(builder, Envelope.createEnvelope(builder, table, message));
  return builder.asUint8Array().slice();
}

function readHeader(table: Table): Header {
  const requested = table.fixed(0, Id.sizeOf());
  const response = table.fixed(1, ResponsePart.sizeOf());
  const seq = table.fixed(2, SeqPart.sizeOf());
  const trace = table.fixed(3, TracePart.sizeOf());
  const reason = table.string(4) ?? "";
  const parentId = trace?.getBigUint64(24, true);
  return {
    responseRequested: requested && id(requested),
    response: response && { key: id(response), status: response.getUint16(16, true), reason },
    seq: seq && {
      number: seq.getBigUint64(0, true),
      queuedNs: seq.getBigUint64(8, true),
      sentNs: seq.getBigUint64(16, true),
      stream: seq.getUint32(24, true),
    },
    trace: trace && {
      traceId: toHex(id(trace), 32),
      spanId: toHex(trace.getBigUint64(16, true), 16),
      parentId: parentId ? toHex(parentId, 16) : undefined,
      sampled: trace.getUint8(32) !== 0,
    },
  };
}

function id(struct: DataView): bigint {
  return struct.getBigUint64(0, true) | (struct.getBigUint64(8, true) << 64n);
}

function halves(value: bigint): [low: bigint, high: bigint] {
  return [BigInt.asUintN(64, value), value >> 64n];
}

export function toHex(value: bigint, digits: number): string {
  return value.toString(16).padStart(digits, "0");
}

function fromHex(text: string, digits: number): bigint {
  if (text.length <= digits && /^[0-9a-f]+$/.test(text)) return BigInt(`0x${text}`);
  throw new FlowError("invalid", `a trace's id is up to ${digits} hex digits in lower case`);
}
