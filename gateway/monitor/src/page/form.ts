// The form that sends a command, and the outcome of the latest one.

import type { Command, Snapshot } from "../protocol.js";
import { asLine, duration } from "../text.js";
import { ask } from "./ask.js";
import { element, show, showBody } from "./elements.js";

/** A command that may change something is not sent again for this long, unless it is edited. */
const REPEAT_GUARD_MS = 2000;

/** It has a `progress` event when there is a new outcome to draw. */
export const form = element("request", HTMLFormElement);
const button = element("send", HTMLButtonElement);
const [method, uri] = [element("method", HTMLInputElement), element("uri", HTMLInputElement)];
const body = element("body", HTMLTextAreaElement);

let latest: Command | undefined;
let suggested = "";

/** Fills in the URI, unless the form holds a command that is being prepared. */
export function suggestUri(followed: string): void {
  if (method.value.trim() === "get" && body.value === "" && uri.value === suggested)
    useUri(followed);
}

export function useUri(followed: string): void {
  // With an escape in it, it is not the URI itself.
  if (!followed.includes("\\")) uri.value = suggested = followed;
}

export function drawOutcome({ sent }: Snapshot): void {
  if (!sent) return;
  const { command, outcome, behind } = sent;
  element("outcome", HTMLElement).dataset.kind = outcome.kind;
  show("command", asLine(`${command.method} ${command.uri}`));
  show("reply-facts", outcome.words);
  showBody("reply", outcome.reply);
  const lag = duration(behind?.delivery?.lagMs ?? 0);
  const isOfNote = behind && !outcome.reply;
  show("reply-remark", isOfNote ? `Behind by ${lag}, and hears this URI: ${behind.name}` : "");
}

async function send(command: Command): Promise<void> {
  const guardMs = command.method === "get" ? 0 : REPEAT_GUARD_MS;
  const guard = new Promise((resolve) => setTimeout(resolve, guardMs));
  [latest, button.ariaDisabled] = [command, "true"];
  // If the worker has failed, the next snapshot says so.
  const answered = ask("send", command).catch(() => undefined);
  form.dispatchEvent(new Event("progress"));
  await answered;
  form.dispatchEvent(new Event("progress"));
  await guard;
  if (command === latest) button.ariaDisabled = null;
}

form.addEventListener("input", () => (button.ariaDisabled = null));
form.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.repeat && event.target !== body) event.preventDefault();
});
form.addEventListener("submit", (event) => {
  event.preventDefault();
  if (!button.ariaDisabled)
    void send({ method: method.value.trim(), uri: uri.value.trim(), body: body.value });
});
