// Sending an operator's command, and saying in words what is known of its fate.

import { type Bus, type FlowError, Status } from "fims-flow";
import type { Command, Outcome } from "./protocol.js";
import { asLine, asText } from "./text.js";

const REPLY_TIMEOUT_MS = 5000;

const UNKNOWN: Outcome = {
  kind: "unknown",
  words:
    "Outcome unknown. The bus stopped answering, so this may have been carried out, or may be later.",
};

/** The first outcome is the last too, unless it is `waiting`. */
export interface Progress {
  first: Promise<Outcome>;
  last: Promise<Outcome>;
}

/** `onRouted` is called once the broker is known to have passed the command on. */
export function send(bus: Bus | undefined, command: Command, onRouted: () => void): Progress {
  if (bus?.state !== "live") {
    const outcome = Promise.resolve(notSent("the bus is away"));
    return { first: outcome, last: outcome };
  }
  const [{ method, uri, body }, startedMs] = [command, performance.now()];
  let isRouted = false;
  const noteRouted = (): void => {
    if (!isRouted) onRouted();
    isRouted = true;
  };
  const last = bus.request(method, uri, body, REPLY_TIMEOUT_MS).then(
    (reply): Outcome => {
      noteRouted();
      const words = `Reply after ${(performance.now() - startedMs).toFixed(1)} ms`;
      return { kind: "done", words, reply: asText(reply.body) || "(no body)" };
    },
    (error: unknown) => withoutReply(error as FlowError, method, isRouted),
  );
  let hasEnded = false;
  void last.then(() => (hasEnded = true));
  // The broker takes this question after the command, and a refusal of that would come first.
  const routed = bus.waitForResponder(uri, REPLY_TIMEOUT_MS).then(
    (): Outcome | Promise<Outcome> => {
      if (hasEnded) return last;
      noteRouted();
      return { kind: "waiting", words: "Delivered. Waiting for a reply…" };
    },
    () => last,
  );
  return { first: Promise.race([last, routed]), last };
}

function withoutReply(
  { kind, status, message }: FlowError,
  method: string,
  isRouted: boolean,
): Outcome {
  if (status === Status.NoResponders)
    return { kind: "failed", words: `Not delivered: ${asLine(message)}.` };
  const isRefusal = [Status.Forbidden, Status.BadRequest, Status.Busy].some((it) => it === status);
  if (isRefusal || kind === "invalid" || kind === "full") return notSent(message);
  if (!isRouted) return UNKNOWN;
  if (status !== Status.TimedOut)
    return { kind: "unknown", words: `Delivered, but no reply could be had: ${asLine(message)}.` };
  return method === "get"
    ? {
        kind: "failed",
        words: `Delivered, but nobody replied in ${REPLY_TIMEOUT_MS / 1000} seconds.`,
      }
    : { kind: "done", words: `Delivered. No reply came, and a ${asLine(method)} needs none.` };
}

function notSent(why: string): Outcome {
  return { kind: "failed", words: `Not sent: ${asLine(why)}.` };
}
