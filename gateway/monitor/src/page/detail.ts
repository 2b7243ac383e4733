// The followed URI: its last value and last command, and who hears and sends it.

import type { Snapshot } from "../protocol.js";
import { counted, duration, listed, time } from "../text.js";
import type { Message } from "../traffic.js";
import { drawHearers, rest } from "./clients.js";
import { drawChildren, element, show, showBody, showCells } from "./elements.js";
import { drawPlot } from "./plot.js";

export function drawDetail(snapshot: Snapshot): void {
  const { followed, detail, plot, state, senders } = snapshot;
  const { value, command, usualPeriodMs, isOverdue = false } = detail ?? {};
  show("detail-uri", followed || "Last value");
  element("use-uri", HTMLElement).hidden = followed === "" || followed.includes("\\");
  const period = usualPeriodMs !== undefined && `usually every ${duration(usualPeriodMs)}`;
  const silence = `Overdue: no pub for ${duration(value?.ageMs ?? 0)}`;
  show("detail-overdue", isOverdue ? listed(silence, period) : "");
  const none = followed
    ? "No pub has come for this URI itself, so it has no value."
    : "Choose a URI to follow it. For one that is not listed, type it in the filter and press Enter.";
  const history = detail?.count === 0 ? "kept by the broker" : !isOverdue && period;
  show("detail-facts", value ? listed(factsOf(value), history) : none);
  showBody("detail-value", value);
  element("detail", HTMLElement).classList.toggle("stale", value?.isStale === true);
  drawPlot(plot, state.name === "live" && !value?.isStale && !isOverdue);

  element("last-command", HTMLElement).hidden = !command;
  show("command-facts", command ? factsOf(command) : "");
  showBody("command-body", command?.form === "empty" ? undefined : command);

  element("who", HTMLElement).hidden = followed === "";
  drawHearers(snapshot);
  drawChildren(["senders", "party"], senders.items, (row, { name, method, count, ageMs }) => {
    const sent = count > 0 ? `${count.toLocaleString("en")} × ${method}` : "the last value";
    showCells(row.children, [name, sent, ageMs < 1000 ? "now" : `${duration(ageMs)} ago`]);
  });
  show(
    "senders-remark",
    senders.items.length > 0 ? rest(senders) : "Nobody, since this page was opened.",
  );
}

function factsOf({ isStale, method, from, dateMs, bytes, shownBytes, form }: Message): string {
  return listed(
    isStale && "Stale",
    `${method} from ${from}`,
    time(dateMs),
    counted(bytes, "byte"),
    form === "hex" && "not text, so shown in hex",
    form === "sealed" && "the gateway has no key for it",
    shownBytes < bytes && `only the first ${counted(shownBytes, "byte")} are shown`,
  );
}
