import { Arrivals, transferable, type Transport } from "./transport.js";

/** Neither a port nor a worker says by itself that its peer has closed. */
const GOODBYE = "fims: closed";

/** What a `MessagePort`, a `Worker` and a worker's own `self` have in common. */
interface Postable {
  postMessage(message: unknown, options: { transfer: ArrayBuffer[] }): void;
  addEventListener(type: string, listener: (event: { type: string }) => void): void;
  removeEventListener(type: string, listener: (event: { type: string }) => void): void;
}

/**
 * Over a `MessagePort`, which it closes at the end. Buffers are transferred, not copied. A port has
 * no origin, so take one from another window with `receivePort`.
 */
export function portTransport(port: Postable & { start(): void; close(): void }): Transport {
  const transport = postingTransport(port, () => port.close());
  port.start();
  return transport;
}

/** To a `Worker`, or from inside one with its `self`. Buffers are transferred, not copied. */
export function workerTransport(worker: Postable): Transport {
  return postingTransport(worker, () => undefined);
}

function postingTransport(target: Postable, release: () => void): Transport {
  const arrivals = new Arrivals();
  const handle = (event: { type: string }): void => {
    const { data } = event as MessageEvent<unknown>;
    // An exception in a worker has a message and is survived. A script that did not load has none.
    if (event.type === "error" && "message" in event) return;
    if (data === GOODBYE || !event.type.startsWith("message")) arrivals.closed();
    else arrivals.data(data);
  };
  const events = ["message", "messageerror", "close", "error"];
  for (const type of events) target.addEventListener(type, handle);
  return {
    send(buffer) {
      const memory = transferable(buffer);
      target.postMessage(memory, { transfer: [memory] });
    },
    listen: (listener) => arrivals.listen(listener),
    close() {
      for (const type of events) target.removeEventListener(type, handle);
      target.postMessage(GOODBYE, { transfer: [] });
      release();
    },
  };
}
