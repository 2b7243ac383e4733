// The state of the bus in words and the totals.

import type { Snapshot, State } from "../protocol.js";
import { counted, listed, rate, time } from "../text.js";
import { element, show } from "./elements.js";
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
  // Nothing is known of the bus before the token is.
  element("panes", HTMLElement).hidden = name.endsWith("-token") && !hasValues;
  drawLogin(name);
}

export function drawHeader(snapshot: Snapshot): void {
  const { state, uris, perSecond, missed, notice, overdue, behind } = snapshot;
  drawState(state, uris > 0);
  const totals = listed(
    (state.name === "live" || uris > 0) && counted(uris, "URI"),
    state.name === "live" &&
      `${rate(perSecond)} message${rate(perSecond) === "1" ? "" : "s"} a second`,
    missed > 0 && `${counted(missed, "message")} missed since this page was opened`,
  );
  show("totals", totals);
  show(
    "trouble",
    listed(
      overdue > 0 && `${counted(overdue, "URI")} overdue`,
      behind > 0 && `${counted(behind, "client")} behind`,
    ),
  );
  show("notice", notice ? `${time(notice.atMs)}: ${notice.text}` : "");
}
