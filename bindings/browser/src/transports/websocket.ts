import { closed, FlowError } from "../error.js";
import { startTimer } from "../timer.js";
import { diagnose } from "./diagnosis.js";
import { Arrivals, full, HELD_BYTES_MAX, type Transport } from "./transport.js";

const OPEN = 1;
const CONNECT_TIMEOUT_MS = 5000;

/** What a browser's `WebSocket` and that of the `ws` package have in common. */
interface Socket {
  binaryType: string;
  readonly readyState: number;
  readonly bufferedAmount: number;
  send(data: Uint8Array): void;
  close(): void;
  addEventListener(type: "message", listener: (event: { data: unknown }) => void): void;
  addEventListener(type: "open" | "close" | "error", listener: () => void): void;
}

export interface ConnectOptions {
  /** The gateway's token. It travels as a subprotocol, so that it is in no URL and no log. */
  token?: string | undefined;
  /** How long connecting may take; 5,000 by default. */
  timeoutMs?: number | undefined;
  /** By default it is the browser's, or in Node.js that of the `ws` package. */
  WebSocket?: new (url: string, protocols: string[]) => Socket;
}

/** What the entry point for Node.js fills in. */
export const platform: Pick<ConnectOptions, "WebSocket"> = {};

/** Over a WebSocket that is open, on either side. */
export function webSocketTransport(socket: Socket): Transport {
  const arrivals = new Arrivals();
  socket.binaryType = "arraybuffer";
  socket.addEventListener("message", ({ data }) => arrivals.data(data));
  socket.addEventListener("close", () => arrivals.closed());
  socket.addEventListener("error", () => arrivals.closed());
  if (socket.readyState > OPEN) arrivals.closed();
  return {
    send(buffer) {
      // A browser would drop it in silence.
      if (socket.readyState !== OPEN) throw closed();
      if (socket.bufferedAmount > HELD_BYTES_MAX) throw full();
      socket.send(buffer);
    },
    listen: (listener) => arrivals.listen(listener),
    close: () => socket.close(),
  };
}

/** Opens a WebSocket. If that fails, the error's `reason` says why. */
export function connectWebSocket(url: string, options: ConnectOptions = {}): Promise<Transport> {
  return new Promise((resolve, reject) => {
    const { token, timeoutMs = CONNECT_TIMEOUT_MS } = options;
    const hex = Array.from(new TextEncoder().encode(token), (byte) =>
      byte.toString(16).padStart(2, "0"),
    );
    const protocols = hex.length > 0 ? ["fims.flow.1", `fims.token.${hex.join("")}`] : [];
    const Chosen = options.WebSocket ?? platform.WebSocket ?? WebSocket;
    const socket: Socket = new Chosen(url, protocols);
    const [transport, patience] = [webSocketTransport(socket), new AbortController()];
    let isOpen = false;
    const timer = startTimer(() => {
      const text = `cannot connect to ${url}: there was no answer in ${timeoutMs} ms`;
      reject(new FlowError("timed-out", text, { reason: "gateway-away" }));
      patience.abort();
      socket.close();
    }, timeoutMs);
    socket.addEventListener("open", () => {
      isOpen = true;
      clearTimeout(timer);
      resolve(transport);
    });
    socket.addEventListener("close", () => {
      if (isOpen) return;
      void diagnose(url, token, patience.signal).then(([reason, why]) => {
        clearTimeout(timer);
        reject(new FlowError("unreachable", `cannot connect to ${url}: ${why}`, { reason }));
      });
    });
  });
}
