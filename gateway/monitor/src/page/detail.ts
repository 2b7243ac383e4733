// The followed URI: its last value, and a plot of a number in it.

import type { Plot } from "../history.js";
import type { Snapshot } from "../protocol.js";
import { asName, counted, indented, time } from "../text.js";
import { drawChildren, element, show } from "./elements.js";

/** The plot's `viewBox`. */
const [WIDTH, HEIGHT] = [300, 60];

export function drawDetail({ followed, detail, plot, state }: Snapshot): void {
  show("detail-uri", followed || "Last value");
  element("use-uri", HTMLElement).hidden = followed === "" || followed.includes("\\");
  const facts = detail && [
    detail.isStale && "Stale",
    `${detail.method} from ${detail.from} at ${time(detail.seenAtMs)}`,
    counted(detail.bytes, "byte"),
    detail.shownBytes < detail.bytes &&
      `only the first ${counted(detail.shownBytes, "byte")} are shown`,
    detail.count > 0 ? `${counted(detail.count, "message")} seen` : "kept by the broker",
  ];
  const none = followed ? "No message has come for this URI itself." : "Choose a URI to follow it.";
  show("detail-facts", facts?.filter(Boolean).join(" · ") ?? none);
  show("detail-value", indented(detail?.text ?? ""));
  element("detail", HTMLElement).classList.toggle("stale", detail?.isStale === true);
  element("plot", HTMLElement).hidden = !plot;
  if (plot) drawPlot(plot, state.name === "live" && !detail?.isStale);
}

/** A value holds until the next one, and until now only while that is known. */
function drawPlot({ fields, field, points, fromMs, toMs }: Plot, isCurrent: boolean): void {
  drawChildren(["field", "option"], fields, (option, name) => {
    show(option, asName(name));
    option.setAttribute("value", name);
  });
  const select = element("field", HTMLSelectElement);
  if (select.value !== field) select.value = field;
  const lowest = Math.min(...points.map((point) => point[1]));
  const highest = Math.max(...points.map((point) => point[2]));
  const x = (atMs: number): string =>
    (WIDTH * Math.max(0, (atMs - fromMs) / (toMs - fromMs))).toFixed(1);
  const y = (value: number): string =>
    (HEIGHT * (highest > lowest ? (highest - value) / (highest - lowest) : 0.5)).toFixed(1);
  const steps = points.map(
    ([atMs, low, high, last], index) =>
      `${index === 0 ? `M${x(atMs)} ` : `H${x(atMs)}V`}${y(low)}V${y(high)}V${y(last)}`,
  );
  element("curve", SVGPathElement).setAttribute(
    "d",
    steps.join("") + (isCurrent ? `H${WIDTH}` : ""),
  );
  const figure = (value = 0): string => value.toLocaleString("en", { maximumSignificantDigits: 6 });
  const span = counted(Math.round((toMs - fromMs) / 1000), "second");
  show(
    "plot-facts",
    `${figure(points.at(-1)?.[3])}, from ${figure(lowest)} to ${figure(highest)} in ${span}`,
  );
}
