// Reads a FlatBuffer that cannot be trusted. The runtime for JavaScript has no verifier, and its
// accessors make up zeros or loop for ever on a damaged buffer. Here every read is checked.

import { FlowError } from "./error.js";

const utf8 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

function damaged(why: string): FlowError {
  return new FlowError("invalid", `a buffer was refused: ${why}`);
}

/** A FlatBuffer's file identifier, if it is long enough to have one. */
export function identifierOf(buffer: Uint8Array): string | undefined {
  return buffer.length < 8 ? undefined : String.fromCharCode(...buffer.subarray(4, 8));
}

/** Fields go by their place in the schema, from 0. An absent one is `undefined`. */
export class Table {
  readonly #buffer: Uint8Array;
  readonly #start: number;
  readonly #vtable: DataView;

  /** The root of a buffer, which may lie at any address. */
  static root(buffer: Uint8Array): Table {
    return new Table(buffer, follow(buffer, 0));
  }

  private constructor(buffer: Uint8Array, start: number) {
    const vtable = start - view(buffer, start, 4).getInt32(0, true);
    this.#buffer = buffer;
    this.#start = start;
    this.#vtable = view(buffer, vtable, view(buffer, vtable, 2).getUint16(0, true));
  }

  /** A scalar or a struct of this size. */
  fixed(field: number, bytes: number): DataView | undefined {
    const place = this.#place(field);
    return place === undefined ? undefined : view(this.#buffer, place, bytes);
  }

  table(field: number): Table | undefined {
    const start = this.#target(field);
    return start === undefined ? undefined : new Table(this.#buffer, start);
  }

  /** A `[ubyte]`, as a view into the buffer. */
  bytes(field: number): Uint8Array | undefined {
    const start = this.#target(field);
    if (start === undefined) return undefined;
    const length = view(this.#buffer, start, 4).getUint32(0, true);
    view(this.#buffer, start + 4, length);
    return this.#buffer.subarray(start + 4, start + 4 + length);
  }

  string(field: number): string | undefined {
    const bytes = this.bytes(field);
    try {
      return bytes && utf8.decode(bytes);
    } catch {
      throw damaged("a string is not UTF-8");
    }
  }

  #place(field: number): number | undefined {
    const slot = 4 + 2 * field;
    const offset = slot + 2 <= this.#vtable.byteLength ? this.#vtable.getUint16(slot, true) : 0;
    return offset === 0 ? undefined : this.#start + offset;
  }

  #target(field: number): number | undefined {
    const place = this.#place(field);
    return place === undefined ? undefined : follow(this.#buffer, place);
  }
}

function follow(buffer: Uint8Array, place: number): number {
  return place + view(buffer, place, 4).getUint32(0, true);
}

/** The buffer may be part of a larger one, so the engine's own checks are not enough. */
function view(buffer: Uint8Array, start: number, bytes: number): DataView {
  if (start < 0 || start + bytes > buffer.length) throw damaged("an offset leads out of it");
  return new DataView(buffer.buffer, buffer.byteOffset + start, bytes);
}
