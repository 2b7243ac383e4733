// The state of the bus in words and the totals.

import type { Snapshot, State } from "../protocol.js";
import { counted, rate, time } from "../text.js";
import { show } from "./elements.js";
import { drawLogin } from "./login.js";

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

export function drawState({ name, sinceMs, why }: State, hasValues: boolean): void {
  document.body.dataset.state = name;
  document.title = name === "live" ? "fims monitor" : `${TITLES[name]} · fims monitor`;
  show("state", TITLES[name]);
  const stale = hasValues ? `The values below are stale; this began at ${time(sinceMs)}.` : "";
  show("outage", name === "live" ? "" : `${CAUSES[name] ?? why} ${stale}`.trim());
  drawLogin(name);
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
