// The plot of the followed URI's numbers, and the choice of them.

import type { Curve, Plot } from "../history.js";
import type { View } from "../protocol.js";
import { counted, figures, isolated, listed } from "../text.js";
import { drawChildren, element, show, showCells } from "./elements.js";

/** Each curve's `viewBox`. */
const [WIDTH, HEIGHT] = [300, 100];

/** The style sheet has this many colours. */
const CURVES_MAX = 6;

/** It has an `input` event at each change of the choice. */
export const figure = element("plot", HTMLElement);
const [menu, search] = [
  element("field", HTMLSelectElement),
  element("field-search", HTMLInputElement),
];
const oneScale = element("one-scale", HTMLInputElement);

/** The choice outlasts a URI, since the next one often has the same fields. */
let chosen: string[] = [];
let drawn: string[] = [];

export function fieldsInView(): Pick<View, "fields" | "fieldSearch"> {
  return { fields: chosen, fieldSearch: search.value };
}

/** A value holds until the next one, and until now only if it `isCurrent`. */
export function drawPlot(plot: Plot | undefined, isCurrent: boolean): void {
  figure.hidden = !plot;
  if (!plot) return;
  const { curves, offered, notOffered, fromMs, toMs } = plot;
  drawn = curves.map(({ field }) => field);
  drawChildren(["curves", "curve"], curves, (svg, curve) => {
    const [lowest, highest] = rangeOf(oneScale.checked ? curves : [curve]);
    // Halves, since the difference of two numbers can be too large for one.
    const y = (value: number): number =>
      HEIGHT * (highest > lowest ? (highest / 2 - value / 2) / (highest / 2 - lowest / 2) : 0.5);
    const x = (atMs: number): number => WIDTH * Math.max(0, (atMs - fromMs) / (toMs - fromMs));
    const end = isCurrent && typeof curve.latest === "number" ? `H${WIDTH}` : "";
    svg.firstElementChild?.setAttribute("d", pathOf(curve, x, y) + end);
  });
  drawChildren(["legend", "caption"], curves, (row, curve) => {
    showCells(row.querySelectorAll("span"), [curve.field, ...captionOf(curve)]);
    row.dataset.field = curve.field;
    row.querySelector("button")?.setAttribute("aria-label", `Remove ${curve.field}`);
  });
  const span = `The last ${counted(Math.round((toMs - fromMs) / 1000), "second")}`;
  show(
    "plot-facts",
    listed(span, notOffered > 0 && `search for ${counted(notOffered, "more field")}`),
  );
  figure.classList.toggle("single", curves.length === 1);

  drawChildren(["offered", "option"], offered, (option, field) => {
    if (option.getAttribute("value") === field) return;
    option.setAttribute("value", field);
    option.textContent = isolated(field);
  });
  menu.disabled = curves.length === CURVES_MAX || offered.length === 0;
  search.hidden = notOffered === 0 && search.value === "";
}

function rangeOf(curves: readonly Curve[]): [lowest: number, highest: number] {
  const all = curves.flatMap(({ points }) => points.flatMap(({ range }) => range ?? []));
  return [Math.min(...all), Math.max(...all)];
}

function pathOf(
  { points }: Curve,
  x: (atMs: number) => number,
  y: (value: number) => number,
): string {
  const steps = points.map(({ atMs, range = [], last }, index) => {
    const place = x(atMs).toFixed(1);
    const heights = [...range, ...(last === undefined ? [] : [last])].map((value) =>
      y(value).toFixed(1),
    );
    const upright = heights.map((height) => `V${height}`).join("");
    if (points[index - 1]?.last !== undefined) return `H${place}${upright}`;
    return heights[0] === undefined ? "" : `M${place} ${heights[0]}${upright}`;
  });
  return steps.join("");
}

function captionOf(curve: Curve): [latest: string, range: string] {
  const [{ latest }, range] = [curve, rangeOf([curve])];
  if (range[0] > range[1]) return [String(latest), ""];
  const [lowest = "", highest = "", last = String(latest)] = figures(
    typeof latest === "number" ? [...range, latest] : range,
  );
  return [last, range[0] === range[1] && last === lowest ? "steady" : `${lowest} to ${highest}`];
}

menu.addEventListener("input", () => {
  if (menu.value !== "") chosen = drawn = [...new Set([...drawn, menu.value])].slice(0, CURVES_MAX);
  menu.value = "";
});
element("legend", HTMLElement).addEventListener("click", ({ target }) => {
  const row = (target as Element).closest("button")?.parentElement;
  if (!row) return;
  chosen = drawn = drawn.filter((field) => field !== row.dataset.field);
  figure.dispatchEvent(new Event("input"));
});
