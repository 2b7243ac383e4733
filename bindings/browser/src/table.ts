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
  /** Exactly the buffer, which may be part of a larger one. */
  readonly #view: DataView;
  readonly #start: number;
  readonly #vtable: number;
  readonly #vtableBytes: number;

  /** The root of a buffer, which may lie at any address. */
  static root(buffer: Uint8Array): Table {
    const view = new DataView(buffer.buffer, buffer.byteOffset, buffer.length);
    return new Table(view, follow(view, 0));
  }

  private constructor(view: DataView, start: number) {
    this.#view = view;
    this.#start = start;
    this.#vtable = start - view.getInt32(within(view, start, 4), true);
    this.#vtableBytes = view.getUint16(within(view, this.#vtable, 2), true);
    within(view, this.#vtable, this.#vtableBytes);
  }

  /** A scalar or a struct of this size. */
  fixed(field: number, bytes: number): DataView | undefined {
    const [view, place] = [this.#view, this.#place(field)];
    if (place === undefined) return undefined;
    return new DataView(view.buffer, view.byteOffset + within(view, place, bytes), bytes);
  }

  table(field: number): Table | undefined {
    const start = this.#target(field);
    return start === undefined ? undefined : new Table(this.#view, start);
  }

  /** A vector of tables, which is empty if it is absent. */
  tables(field: number): Table[] {
    const [view, start] = [this.#view, this.#target(field)];
    if (start === undefined) return [];
    const length = view.getUint32(within(view, start, 4), true);
    const first = within(view, start + 4, 4 * length);
    return Array.from({ length }, (_, index) => new Table(view, follow(view, first + 4 * index)));
  }

  /** A `[ubyte]`, as a view into the buffer. */
  bytes(field: number): Uint8Array | undefined {
    const [view, start] = [this.#view, this.#target(field)];
    if (start === undefined) return undefined;
    const length = view.getUint32(within(view, start, 4), true);
    return new Uint8Array(view.buffer, view.byteOffset + within(view, start + 4, length), length);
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
    const offset =
      slot + 2 <= this.#vtableBytes ? this.#view.getUint16(this.#vtable + slot, true) : 0;
    return offset === 0 ? undefined : this.#start + offset;
  }

  #target(field: number): number | undefined {
    const place = this.#place(field);
    return place === undefined ? undefined : follow(this.#view, place);
  }
}

function follow(view: DataView, place: number): number {
  return place + view.getUint32(within(view, place, 4), true);
}

/** Gives `start` if that many bytes lie there. */
function within(view: DataView, start: number, bytes: number): number {
  if (start < 0 || start + bytes > view.byteLength) throw damaged("an offset leads out of it");
  return start;
}
