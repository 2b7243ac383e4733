// The state of the bus in words, the totals, and the prompt for the token.

import type { Snapshot, State } from "../protocol.js";
import { counted, rate, time } from "../text.js";
import { ask } from "./ask.js";
import { element, show } from "./elements.js";

const TITLES: Record<State["name"], string> = {
  connecting: "Connecting",
  live: "Live",
  "broker-away": "Broker away",
  "gateway-away": "Gateway away",
  "no-token": "Token needed",
  "wrong-token": "Wrong token",
  "turned-away": "Turned away",
};

const CAUSES: Partial<Record<State["name"], string>> = {
  "broker-away": "The gateway answers, but the broker does not.",
  "gateway-away": "The gateway does not answer, so nothing is known of the broker.",
};

const [login, token] = [element("login", HTMLFormElement), element("token", HTMLInputElement)];

export function drawState({ name, sinceMs, why }: State, hasValues: boolean): void {
  document.body.dataset.state = name;
  document.title = name === "live" ? "fims monitor" : `${TITLES[name]} · fims monitor`;
  show("state", TITLES[name]);
  const stale = hasValues ? `The values below are stale; this began at ${time(sinceMs)}.` : "";
  show("outage", name === "live" ? "" : `${CAUSES[name] ?? why} ${stale}`.trim());
  const wasHidden = login.hidden;
  login.hidden = name !== "no-token" && name !== "wrong-token";
  if (wasHidden && !login.hidden) token.focus();
  const isWrong = name === "wrong-token";
  show(
    "token-label",
    isWrong ? "That token is wrong. Try again:" : "This gateway needs its token:",
  );
}

export function drawHeader({ state, uris, perSecond, missed, notice }: Snapshot): void {
  drawState(state, uris > 0);
  const totals = [
    counted(uris, "URI"),
    state.name === "live" &&
      `${rate(perSecond)} message${rate(perSecond) === "1" ? "" : "s"} a second`,
    missed > 0 && `${counted(missed, "message")} missed since this page was opened`,
  ];
  show("totals", totals.filter(Boolean).join(" · "));
  show("notice", notice ? `${time(notice.atMs)}: ${notice.text}` : "");
}

login.addEventListener("submit", (event) => {
  event.preventDefault();
  void ask("token", token.value.trim());
  token.value = "";
});
