import { FlowError } from "../error.js";
import { Arrivals, full, HELD_BYTES_MAX, transferable, type Transport } from "./transport.js";

/** A type of the DOM's, named so that a program without the DOM library still checks. */
type Dom<Name extends string> =
  typeof globalThis extends Record<Name, { prototype: infer Type }> ? Type : never;

/**
 * To another window or an iframe, with `postMessage`. It speaks only to that window while it shows
 * a page of this origin, and hears nothing else. Either side may start first: what is sent waits
 * until the other has. Two transports between the same windows need different `channel` names.
 */
export function windowTransport(peer: Dom<"Window">, origin: string, channel = "fims"): Transport {
  const isFromPeer = senderCheck(peer, origin);
  const arrivals = new Arrivals();
  let held: ArrayBuffer[] | undefined = [];
  let heldBytes = 0;
  const post = (content: string | ArrayBuffer): void =>
    peer.postMessage({ channel, content }, origin, typeof content === "string" ? [] : [content]);
  const handle = (event: MessageEvent<{ channel?: unknown; content?: unknown } | null>): void => {
    if (!isFromPeer(event) || event.data?.channel !== channel) return;
    const { content } = event.data;
    if (content === "goodbye") return arrivals.closed();
    if (content !== "hello" && content !== "welcome") return arrivals.data(content);
    if (content === "hello") {
      post("welcome");
      if (!held) arrivals.error(new FlowError("unreachable", "the other page has started afresh"));
    }
    held?.forEach(post);
    held = undefined;
  };
  window.addEventListener("message", handle);
  post("hello");
  return {
    send(buffer) {
      if (!held) return post(transferable(buffer));
      if (heldBytes > HELD_BYTES_MAX) throw full();
      heldBytes += buffer.length + 512;
      held.push(transferable(buffer));
    },
    listen: (listener) => arrivals.listen(listener),
    close() {
      window.removeEventListener("message", handle);
      post("goodbye");
    },
  };
}

/** Awaits the first `MessagePort` that this window posts from a page of this origin. */
export function receivePort(peer: Dom<"Window">, origin: string): Promise<Dom<"MessagePort">> {
  const isFromPeer = senderCheck(peer, origin);
  return new Promise((resolve) => {
    window.addEventListener("message", function handle(event) {
      const [port] = event.ports;
      if (!isFromPeer(event) || !port) return;
      window.removeEventListener("message", handle);
      resolve(port);
    });
  });
}

function senderCheck(peer: Window, origin: string): (event: MessageEvent) => boolean {
  if (!/^https?:\/\//.test(origin))
    throw new TypeError("expected an origin such as https://hmi.example");
  const exact = new URL(origin).origin;
  return (event) => event.source === peer && event.origin === exact;
}
