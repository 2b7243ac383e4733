// The form that sends a command, and the outcome of the latest one.

import type { Command, Outcome } from "../protocol.js";
import { asLine, indented } from "../text.js";
import { ask } from "./ask.js";
import { element, show } from "./elements.js";

/** A command that may change something is not sent again for this long, unless it is edited. */
const REPEAT_GUARD_MS = 2000;

const [form, button] = [element("request", HTMLFormElement), element("send", HTMLButtonElement)];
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

function drawOutcome(command: Command, { kind, words, reply = "" }: Outcome): void {
  if (command !== latest) return;
  element("outcome", HTMLElement).dataset.kind = kind;
  show("command", asLine(`${command.method} ${command.uri}`));
  show("reply-facts", words);
  show("reply", indented(reply));
}

async function send(command: Command): Promise<void> {
  const guardMs = command.method === "get" ? 0 : REPEAT_GUARD_MS;
  const guard = new Promise((resolve) => setTimeout(resolve, guardMs));
  [latest, button.ariaDisabled] = [command, "true"];
  drawOutcome(command, { kind: "waiting", words: "Sending…" });
  const unknown: Outcome = { kind: "unknown", words: "Outcome unknown. Reload this page." };
  const first = await ask("send", command).catch(() => unknown);
  drawOutcome(command, first);
  void guard.then(() => command === latest && (button.ariaDisabled = null));
  if (first.kind === "waiting" && command === latest)
    drawOutcome(command, await ask("finish", null).catch(() => unknown));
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
