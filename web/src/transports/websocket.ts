import { closed, FlowError } from "../error.js";
import { Arrivals, full, HELD_BYTES_MAX, type Transport } from "./transport.js";

const OPEN = 1;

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
  /** For a runtime that has none of its own, as Node.js before 22: that of the `ws` package. */
  WebSocket?: new (url: string, protocols: string[]) => Socket;
}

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

/** Opens a WebSocket. A browser never says why that failed. */
export function connectWebSocket(url: string, options: ConnectOptions = {}): Promise<Transport> {
  return new Promise((resolve, reject) => {
    const token = Array.from(new TextEncoder().encode(options.token), (byte) =>
      byte.toString(16).padStart(2, "0"),
    );
    const protocols = token.length > 0 ? ["fims.flow.1", `fims.token.${token.join("")}`] : [];
    const socket: Socket = new (options.WebSocket ?? WebSocket)(url, protocols);
    const transport = webSocketTransport(socket);
    socket.addEventListener("open", () => resolve(transport));
    socket.addEventListener("close", () =>
      reject(new FlowError("unreachable", `cannot connect to ${url}`)),
    );
  });
}
