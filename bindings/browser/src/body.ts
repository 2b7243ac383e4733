// Bodies, to and from what a program holds.

import { FlowError } from "./error.js";

/**
 * A string is sent as UTF-8, and a `Uint8Array`, `ArrayBuffer` or `DataView` as its bytes. Any other
 * value, an array of numbers too, is sent as JSON.
 */
export type Body = string | Uint8Array | ArrayBuffer | DataView | number | boolean | null | object;

/** Ways to read a received body. Each throws a `FlowError` if the body is something else. */
export interface Readers {
  /** The body as UTF-8. */
  text(): string;
  /** The body as JSON. */
  json(): unknown;
}

const utf8 = new TextDecoder("utf-8", { fatal: true });

export function encode(body: Body): Uint8Array {
  if (typeof body === "string") return new TextEncoder().encode(body);
  const kind = kindOf(body);
  if (kind === "ArrayBuffer") return new Uint8Array(body as ArrayBuffer);
  if (kind === "Uint8Array" || kind === "DataView") {
    const { buffer, byteOffset, byteLength } = body as ArrayBufferView;
    return new Uint8Array(buffer, byteOffset, byteLength);
  }
  try {
    return new TextEncoder().encode(JSON.stringify(body, refuseLosses));
  } catch (error) {
    throw new FlowError("invalid", `the body cannot be sent as JSON: ${(error as Error).message}`);
  }
}

/** They are not enumerable, so that the message can still be cloned, compared and logged. */
export function withReaders<Message extends { uri: string; body: Uint8Array }>(
  message: Message,
): Message & Readers {
  const read = <Value>(form: string, parse: (text: string) => Value): Value => {
    try {
      return parse(utf8.decode(message.body));
    } catch {
      throw new FlowError("invalid", `the body for ${JSON.stringify(message.uri)} is not ${form}`);
    }
  };
  return Object.defineProperties(message, {
    text: { value: () => read("UTF-8", String) },
    json: { value: () => read<unknown>("JSON", JSON.parse) },
  }) as Message & Readers;
}

/** `JSON.stringify` would turn these into `null`, `{}` or nothing, without a word. */
function refuseLosses(this: Record<string, unknown>, key: string, value: unknown): unknown {
  const kind = kindOf(ArrayBuffer.isView(this[key]) ? this[key] : value);
  if (typeof value === "number" && !Number.isFinite(value)) throw new Error(`it holds ${value}`);
  const isLeftOut = value === undefined && !Array.isArray(this);
  if (isLeftOut || ["Object", "Array", "String", "Number", "Boolean", "Null"].includes(kind))
    return value;
  throw new Error(`it holds a value of the type ${kind}`);
}

/** Not `instanceof`, which fails for a value of another window's. */
function kindOf(value: unknown): string {
  return Object.prototype.toString.call(value).slice("[object ".length, -1);
}
