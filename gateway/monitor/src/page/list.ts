// The tree of URIs. Only the lines in sight exist as elements, and the list as a whole has the
// keyboard's focus, so that a new URI moves nothing.

import type { Snapshot } from "../protocol.js";
import { counted, duration, isolated, rate } from "../text.js";
import { drawChildren, element, label, show, showCells } from "./elements.js";

/** Lines that are drawn beyond each edge. */
const MARGIN_LINES = 20;

/**
 * A name that is too long loses its middle, since names mostly differ at the end. Only ASCII can be
 * split anywhere: other scripts join their letters, or run from right to left.
 */
const NAME_END = /(?<=^[ -~]*)[ -~]{0,8}$|$/;

export const list = element("list", HTMLElement);

/** It differs with the width of the screen. */
function lineHeight(): number {
  return parseFloat(getComputedStyle(list).getPropertyValue("--line-height"));
}

export function linesPerScreen(): number {
  return Math.max(1, Math.floor(list.clientHeight / lineHeight()));
}

export function linesInSight(): { first: number; count: number } {
  const first = Math.max(0, Math.floor(list.scrollTop / lineHeight()) - MARGIN_LINES);
  return { first, count: linesPerScreen() + 2 * MARGIN_LINES };
}

export function scrollToLine(index: number): void {
  const top = index * lineHeight();
  list.scrollTop = Math.min(top, Math.max(list.scrollTop, top + lineHeight() - list.clientHeight));
}

export function drawList(
  snapshot: Snapshot,
  collapsed: ReadonlySet<string>,
  isOverdueOnly: boolean,
): void {
  const { lines, lineCount, first, followed, followedIndex, uris, forgotten, state } = snapshot;
  const fastest = Math.max(1, ...lines.map((line) => line.perSecond));
  list.style.setProperty("--lines", String(lineCount));
  list.style.setProperty("--first", String(first));
  drawChildren(
    ["lines", "line"],
    lines,
    (row, { uri, name, depth, hasChildren, perSecond, overdue, summary }, index) => {
      const { value, command } = summary ?? {};
      const end = name.search(NAME_END);
      const hasRate = state.name === "live" && perSecond >= 0.05;
      const ageMs = (value ?? command)?.ageMs;
      const cells = row.querySelectorAll(".name > *, .rate, .age, .value, .command > *");
      showCells(cells, [
        name.slice(0, end),
        name.slice(end),
        hasRate ? rate(perSecond) : "–",
        ageMs === undefined ? "" : ageMs < 1000 ? "now" : duration(ageMs),
        value?.text,
        command?.method,
        command?.text,
      ]);
      const lateness = summary?.isOverdue ? "overdue" : overdue > 0 && `${overdue} overdue`;
      label(cells[4] ?? row, lateness, value?.isStale && "stale", value?.form);
      label(cells[6] ?? row, command?.form !== "empty" && command?.form);
      row.id = `line-${first + index}`;
      [row.title, row.dataset.uri] = [isolated(uri), uri];
      row.ariaLevel = String(depth + 1);
      row.ariaExpanded = hasChildren ? String(!collapsed.has(uri)) : null;
      row.ariaSelected = String(uri === followed);
      row.classList.toggle("stale", value?.isStale === true);
      row.classList.toggle("overdue", overdue > 0);
      row.style.setProperty("--depth", String(depth));
      row.style.setProperty("--share", String(hasRate ? perSecond / fastest : 0));
    },
  );
  list.setAttribute("aria-activedescendant", followedIndex < 0 ? "" : `line-${followedIndex}`);
  const unmatched = isOverdueOnly ? "No URI here is overdue." : "No URI matches the filter.";
  const nothing = uris > 0 ? unmatched : "No message has come yet.";
  const lack = `For want of room, the quietest URI has been forgotten ${counted(forgotten, "time")}.`;
  show("remark", lineCount === 0 ? nothing : forgotten > 0 ? lack : "");
}
