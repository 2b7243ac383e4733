// Sending an operator's command, and saying in words what is known of its fate. Only a reply shows
// that a program has read it: the broker confirms no more than that it has taken it.

import { type Bus, type FlowError, Status } from "fims-flow";
import type { Listener } from "./listener.js";
import type { Command, Outcome } from "./protocol.js";
import { asLine, asText } from "./text.js";
import { isPub } from "./traffic.js";

const REPLY_TIMEOUT_MS = 5000;

const UNKNOWN: Outcome = {
  kind: "unknown",
  words:
    "Outcome unknown. The broker has not confirmed this, so it may have been carried out, or may be later.",
};

/** `tell` is called each time that more is known. */
export function send(listener: Listener, command: Command, tell: (outcome: Outcome) => void): void {
  const { bus, state, traffic } = listener;
  listener.onRefused = undefined;
  if (bus?.state !== "live") {
    const isAway = state.name.endsWith("-away") && state.name !== "turned-away";
    return tell(notSent(isAway ? "the bus is away" : "this page is not connected"));
  }
  // The broker gives no connection its own messages back.
  const body = new TextEncoder().encode(command.body);
  const own = { ...command, body, processName: "this page", username: "" };
  const noteOwn = (): void => traffic.note(own, performance.now());
  if (!isPub(command.method)) return request(bus, command, noteOwn, tell);

  // A refusal comes as a notice, which may wait behind the traffic.
  let isRefused = false;
  listener.onRefused = (why) => {
    isRefused = true;
    traffic.retract(own);
    tell(notSent(why));
  };
  void publish(bus, command).then((outcome) => {
    if (isRefused) return;
    if (outcome.kind === "done") noteOwn();
    tell(outcome);
  });
}

async function publish(bus: Bus, { method, uri, body }: Command): Promise<Outcome> {
  try {
    bus.send(method, uri, body);
  } catch (error) {
    return notSent((error as Error).message);
  }
  // The broker answers in order, and the second answer cannot overtake a refusal of the pub.
  const untilMs = performance.now() + REPLY_TIMEOUT_MS;
  for (let answers = 0; answers < 2;) {
    const error = await bus.waitForResponder(uri, 0).catch((error: unknown) => error as FlowError);
    if (bus.state !== "live" || performance.now() > untilMs) return UNKNOWN;
    if (error?.kind === "timed-out") continue;
    if (error && (error.kind !== "failed" || error.status === Status.Failed)) return UNKNOWN;
    answers++;
  }
  return { kind: "done", words: "Published. A pub has no reply, so who has read it is not known." };
}

function request(
  bus: Bus,
  { method, uri, body }: Command,
  noteOwn: () => void,
  tell: (outcome: Outcome) => void,
): void {
  const startedMs = performance.now();
  let [isRouted, hasEnded] = [false, false];
  void bus
    .request(method, uri, body, REPLY_TIMEOUT_MS)
    .then(
      (reply): Outcome => {
        if (!isRouted) noteOwn();
        const words = `Reply after ${(performance.now() - startedMs).toFixed(1)} ms`;
        return { kind: "done", words, reply: asText(reply.body) };
      },
      (error: unknown) => withoutReply(error as FlowError, method, isRouted),
    )
    .then((outcome) => {
      hasEnded = true;
      tell(outcome);
    });
  // The broker takes this question after the command, and a refusal of that would come first.
  bus.waitForResponder(uri, REPLY_TIMEOUT_MS).then(
    () => {
      if (hasEnded) return;
      isRouted = true;
      noteOwn();
      tell({ kind: "waiting", words: "Sent. Waiting for a reply…" });
    },
    () => undefined,
  );
}

function withoutReply(
  { kind, status, message }: FlowError,
  method: string,
  isRouted: boolean,
): Outcome {
  if (status === Status.NoResponders)
    return {
      kind: "failed",
      words: "It has no responder. Only passive subscribers can have heard it.",
    };
  const isRefusal = [Status.Forbidden, Status.BadRequest, Status.Busy].some((it) => it === status);
  if (isRefusal || kind === "invalid" || kind === "full") return notSent(message);
  if (!isRouted) return UNKNOWN;
  const lack =
    status === Status.TimedOut
      ? `no reply came in ${REPLY_TIMEOUT_MS / 1000} seconds`
      : `no reply could be had: ${asLine(message)}`;
  if (method === "get") return { kind: "failed", words: `Sent, but ${lack}.` };
  return {
    kind: "unknown",
    words: `Sent, but ${lack}. It may have been carried out, have been dropped, or still be waiting.`,
  };
}

function notSent(why: string): Outcome {
  return { kind: "failed", words: `Not sent: ${asLine(why)}.` };
}
