import { FlowError } from "../error.js";

/** Moves whole buffers, in order, and knows nothing of what is in them. */
export interface Transport {
  /** Takes the buffer over: it may be detached afterwards. Throws a `FlowError`. */
  send(buffer: Uint8Array<ArrayBuffer>): void;
  /** Starts passing on what arrives, and what has arrived so far. It is called once. */
  listen(listener: Listener): void;
  close(): void;
}

export interface Listener {
  buffer(buffer: Uint8Array): void;
  /** One buffer was lost, or the peer is out of reach. */
  error(error: FlowError): void;
  closed(): void;
}

/** What a transport may hold that has not left yet, or that nobody has listened for yet. */
export const HELD_BYTES_MAX = 16 << 20;

export function full(): FlowError {
  return new FlowError("full", "the transport holds too much that has not left yet");
}

/** Keeps what arrives until there is a listener. */
export class Arrivals {
  #listener: Listener | undefined;
  readonly #early: ((listener: Listener) => void)[] = [];
  #earlyBytes = 0;

  listen(listener: Listener): void {
    this.#listener = listener;
    for (const event of this.#early.splice(0)) event(listener);
  }

  error(error: FlowError): void {
    this.#pass(0, (listener) => listener.error(error));
  }

  closed(): void {
    if (this.#listener) this.#listener.closed();
    else this.#early.push((listener) => listener.closed());
  }

  /** Passes on whatever a socket or a port gave, if it is a buffer. */
  data(data: unknown): void {
    // Not `instanceof`, which fails for a buffer of another window's.
    if (Object.prototype.toString.call(data) === "[object ArrayBuffer]") {
      const buffer = new Uint8Array(data as ArrayBuffer);
      this.#pass(buffer.length, (listener) => listener.buffer(buffer));
    } else {
      this.error(new FlowError("invalid", "a message that is no buffer was skipped"));
    }
  }

  #pass(bytes: number, event: (listener: Listener) => void): void {
    if (this.#listener) return event(this.#listener);
    if (this.#earlyBytes > HELD_BYTES_MAX) return;
    this.#earlyBytes += bytes + 512;
    const loss = (listener: Listener): void =>
      listener.error(new FlowError("overflow", "messages were shed before anything listened"));
    this.#early.push(this.#earlyBytes > HELD_BYTES_MAX ? loss : event);
  }
}

/** The memory to transfer, which must hold nothing else. */
export function transferable(buffer: Uint8Array<ArrayBuffer>): ArrayBuffer {
  return (buffer.length === buffer.buffer.byteLength ? buffer : new Uint8Array(buffer)).buffer;
}
