import { Builder, type Offset } from "flatbuffers";

import * as envelope from "./envelope.js";
import { closed, FlowError } from "./error.js";
import { Status } from "./generated/fims/flow/status.js";
import { Queue } from "./queue.js";
import { identifierOf } from "./table.js";
import { startTimer } from "./timer.js";
import type { Trace } from "./trace.js";
import type { Transport } from "./transports/transport.js";

/** Sequence numbers are followed for this many of the latest streams. */
const STREAMS_MAX = 16;

/** A message in its builder. Do not `finish` the builder: the flow does, and then clears it. */
export interface Outgoing {
  builder: Builder;
  root: Offset;
  /** The file identifier of the message's schema. */
  identifier: string;
  trace?: Trace | undefined;
}

/** A message that came in a verified envelope. */
export interface Delivery {
  header: envelope.Header;
  /** A view into the received buffer, which is now yours. It is empty if there is no message. */
  message: Uint8Array;
  /** The message's file identifier. */
  identifier: string | undefined;
}

/** All that is needed to respond to one call, at any later time. */
export interface Responder {
  /** Responds with a result. Unless the message has a trace, it continues the request's. */
  respond(message: Outgoing): void;
  /** Responds with a status alone. */
  conclude(status: Status, reason?: string): void;
}

/** What came, in one of the two forms, or a notice at its place among them. */
export type Received =
  | { form: "raw"; identifier: string; buffer: Uint8Array }
  | ({ form: "message"; responder: Responder | undefined } & Delivery)
  | { form: "notice"; error: FlowError };

export interface Limits {
  /** Calls that wait for their responses; 1,024 by default. */
  calls?: number;
  /** What waits to be received; 32 MiB by default. Beyond it the oldest messages are shed. */
  queueBytes?: number;
}

type Settle = (outcome: Delivery | FlowError) => void;

/** One end of an exchange. Its methods throw, or reject with, a `FlowError`. */
export class Flow {
  readonly #transport: Transport;
  readonly #callsMax: number;
  readonly #calls = new Map<bigint, Settle>();
  readonly #queue: Queue<Received>;
  readonly #stream = Number(random(32));
  #nextNumber = 0n;
  /** A peer that starts afresh has missed nothing below this number. */
  #settled = 0n;
  /** The number that is due in each stream, the latest stream last. */
  readonly #due = new Map<number, bigint>();

  constructor(transport: Transport, { calls = 1024, queueBytes = 32 << 20 }: Limits = {}) {
    this.#transport = transport;
    this.#callsMax = calls;
    this.#queue = new Queue<Received>(queueBytes, (count) =>
      notice(new FlowError("overflow", `${count} messages were shed here`, { count })),
    );
    transport.listen({
      buffer: (buffer) => this.#take(buffer),
      error: (error) => this.#tell(error),
      closed: () => this.close(),
    });
  }

  /** Sends a message that wants no response. */
  send(message: Outgoing): void {
    this.#sendMessage(message, {});
  }

  /** Sends a copy of a finished FlatBuffer. It must have a file identifier of its own. */
  sendRaw(buffer: Uint8Array): void {
    if (envelope.requireIdentifier(buffer) === envelope.IDENTIFIER) {
      throw new FlowError("invalid", "a raw buffer cannot have the envelope's file identifier");
    }
    this.#passDown(new Uint8Array(buffer));
  }

  /** Sends a message at once, and awaits its response. A late one is discarded. */
  call(message: Outgoing, timeoutMs: number): Promise<Delivery> {
    return new Promise((resolve, reject) => {
      if (this.#calls.size >= this.#callsMax) {
        message.builder.clear();
        throw new FlowError("too-many-calls", "too many calls are waiting");
      }
      const [key, number] = [random(128), this.#nextNumber];
      const settle: Settle = (outcome) => {
        // Whoever responded has had all that came before, or has been told of the gap.
        const isResponse = !(outcome instanceof Error) || outcome.kind === "failed";
        if (isResponse && number >= this.#settled) this.#settled = number + 1n;
        clearTimeout(timer);
        this.#calls.delete(key);
        if (outcome instanceof Error) reject(outcome);
        else resolve(outcome);
      };
      const timeOut = (): void => settle(new FlowError("timed-out", "timed out"));
      const timer = startTimer(timeOut, timeoutMs);
      this.#calls.set(key, settle);
      try {
        this.#sendMessage(message, { responseRequested: key });
      } catch (error) {
        settle(error as FlowError);
      }
    });
  }

  /** It gives `undefined` when the transport has closed and all that came has been received. */
  receive(): Promise<Received | undefined> {
    return this.#queue.next();
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Received> {
    for (let next; (next = await this.receive());) yield next;
  }

  /** Closes the transport, and fails every waiting call. */
  close(): void {
    if (this.#queue.isEnded) return;
    this.#queue.end();
    this.#failCalls(closed());
    this.#transport.close();
  }

  #sendMessage({ builder, root, identifier, trace }: Outgoing, header: envelope.Header): void {
    const queuedNs = nowNs();
    try {
      const message = envelope.nest(builder, root, identifier);
      this.#sendEnvelope(builder, { ...header, trace: trace ?? header.trace }, message, queuedNs);
    } finally {
      builder.clear();
    }
  }

  #sendEnvelope(
    builder: Builder,
    header: envelope.Header,
    message: Offset,
    queuedNs: bigint,
  ): void {
    const seq = { stream: this.#stream, number: this.#nextNumber++, queuedNs, sentNs: nowNs() };
    try {
      this.#passDown(envelope.finish(builder, { ...header, seq }, message, this.#settled));
    } catch (error) {
      this.#nextNumber--;
      throw error;
    }
    if (header.response && this.#settled === seq.number) this.#settled++;
  }

  #passDown(buffer: Uint8Array<ArrayBuffer>): void {
    if (this.#queue.isEnded) throw closed();
    this.#transport.send(buffer);
  }

  #take(buffer: Uint8Array): void {
    let form;
    try {
      form = envelope.read(buffer);
      if (form.form === "raw") return this.#queue.push({ ...form, buffer }, buffer.length);
      if (form.header.seq) this.#follow(form.header.seq, form.settled);
    } catch (error) {
      return this.#tell(error as FlowError);
    }
    const { header, message } = form;
    const delivery = { header, message, identifier: identifierOf(message) };
    if (header.response) {
      const { key, status, reason } = header.response;
      // A response that nobody waits for is late, or forged.
      this.#calls.get(key)?.(
        status === Status.Ok ? delivery : new FlowError("failed", reason, { status }),
      );
    } else {
      const key = header.responseRequested;
      const responder = key === undefined ? undefined : this.#responder(key, header.trace);
      this.#queue.push({ form: "message", ...delivery, responder }, buffer.length);
    }
  }

  #responder(key: bigint, ofRequest: Trace | undefined): Responder {
    const header = (status: Status, reason: string): envelope.Header => ({
      response: { key, status, reason },
      trace: ofRequest && {
        ...ofRequest,
        spanId: envelope.toHex(random(64) || 1n, 16),
        parentId: ofRequest.spanId,
      },
    });
    return {
      respond: (message) => this.#sendMessage(message, header(Status.Ok, "")),
      conclude: (status, reason = "") =>
        this.#sendEnvelope(new Builder(256), header(status, reason), 0, nowNs()),
    };
  }

  #follow({ stream, number }: envelope.Seq, settled: bigint): void {
    const count = number - (this.#due.get(stream) ?? (settled < number ? settled : number));
    if (count < 0n) throw new FlowError("repeat", `message ${number} came again, and was skipped`);
    this.#due.delete(stream);
    this.#due.set(stream, number + 1n);
    for (const [oldest] of this.#due) {
      if (this.#due.size <= STREAMS_MAX) break;
      this.#due.delete(oldest);
    }
    if (count > 0n)
      this.#tell(new FlowError("gap", `${count} messages are missing here`, { count }));
  }

  #tell(error: FlowError): void {
    if (error.kind === "unreachable") this.#failCalls(error);
    this.#queue.push(notice(error), 0);
  }

  #failCalls(error: FlowError): void {
    for (const settle of this.#calls.values()) settle(error);
  }
}

function notice(error: FlowError): Received {
  return { form: "notice", error };
}

function random(bits: 32 | 64 | 128): bigint {
  const words = crypto.getRandomValues(new Uint32Array(bits / 32));
  return words.reduce((all, word) => (all << 32n) | BigInt(word), 0n);
}

function nowNs(): bigint {
  return BigInt(Date.now()) * 1_000_000n;
}
