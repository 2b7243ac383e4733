// The monitor page: what the operator is looking at, and drawing it twice a second.

import { ask } from "./page/ask.js";
import { drawClients } from "./page/clients.js";
import { drawDetail } from "./page/detail.js";
import { element } from "./page/elements.js";
import { drawOutcome, form, suggestUri, useUri } from "./page/form.js";
import { drawHeader, drawState } from "./page/header.js";
import { drawList, linesInSight, linesPerScreen, list, scrollToLine } from "./page/list.js";
import { fieldsInView, figure } from "./page/plot.js";
import { shownUri } from "./text.js";

const REFRESH_MS = 500;

const filter = element("filter", HTMLInputElement);
const overdueOnly = element("overdue-only", HTMLInputElement);
const collapsed = new Set<string>();
let followed = "";
/** How far the keyboard has moved since the worker was last asked. */
let step = 0;
let isPressed = false;
let isRefreshing = false;
let wantsRefresh = false;

/** Whether text is selected there. A selection in a form field counts as collapsed. */
function hasSelection(part: Element): boolean {
  const selection = getSelection();
  return selection?.isCollapsed === false && selection.containsNode(part, true);
}

async function draw(): Promise<void> {
  const view = {
    filter: filter.value,
    collapsed: [...collapsed],
    isOverdueOnly: overdueOnly.checked,
    followed,
    step,
  };
  step = 0;
  const snapshot = await ask("snapshot", { ...view, ...linesInSight(), ...fieldsInView() });
  drawHeader(snapshot);
  drawOutcome(snapshot);
  if (view.step !== 0 && followed === view.followed) {
    suggestUri((followed = snapshot.followed));
    scrollToLine(snapshot.followedIndex);
  }
  const parts = {
    tree: () => drawList(snapshot, collapsed, view.isOverdueOnly),
    detail: () => drawDetail(snapshot),
    presence: () => drawClients(snapshot),
  };
  for (const [id, drawPart] of Object.entries(parts)) {
    const part = element(id, HTMLElement);
    // A change under the pointer would spoil a selection, or send a click to another line.
    const isPaused = part.classList.toggle("paused", hasSelection(part));
    if (!isPaused && !isPressed) drawPart();
  }
}

/** One at a time, so that an older snapshot is never drawn over a newer one. */
async function refresh(): Promise<void> {
  wantsRefresh = true;
  if (isRefreshing) return;
  isRefreshing = true;
  while (wantsRefresh) {
    wantsRefresh = false;
    const why = "This page has stopped working. Reload it.";
    await draw().catch(() => drawState({ name: "connecting", sinceMs: Date.now(), why }, false));
  }
  isRefreshing = false;
}

function toggle(uri: string): void {
  if (!collapsed.delete(uri)) collapsed.add(uri);
}

list.addEventListener("click", ({ target }) => {
  const row = target instanceof Element ? target.closest<HTMLElement>("[data-uri]") : null;
  if (row?.dataset.uri === undefined || hasSelection(list)) return;
  if (row.ariaExpanded && (target as Element).closest(".name")) toggle(row.dataset.uri);
  suggestUri((followed = row.dataset.uri));
  void refresh();
});
list.addEventListener("keydown", (event) => {
  const [screen, all] = [linesPerScreen(), 2 ** 30];
  const steps: Record<string, number> = {
    ArrowDown: 1,
    ArrowUp: -1,
    PageDown: screen,
    PageUp: -screen,
    End: all,
    Home: -all,
  };
  const distance = steps[event.key];
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  if (distance !== undefined) step = Math.abs(distance) === all ? distance : step + distance;
  else if (event.key === "ArrowRight") collapsed.delete(followed);
  else if (event.key === "ArrowLeft") collapsed.add(followed);
  else if (event.key === "Enter" || event.key === " ") toggle(followed);
  else return;
  event.preventDefault();
  getSelection()?.removeAllRanges();
  void refresh();
});
list.addEventListener("scroll", () => void refresh());
for (const part of [filter, overdueOnly, figure])
  part.addEventListener("input", () => void refresh());
form.addEventListener("progress", () => void refresh());
// A URI that has had no message has no line, but someone may be waiting for one.
filter.addEventListener("keydown", ({ key }) => {
  if (key !== "Enter" || !filter.value.startsWith("/")) return;
  suggestUri((followed = shownUri(filter.value.trim())));
  void refresh();
});
element("use-uri", HTMLButtonElement).addEventListener("click", () => useUri(followed));
addEventListener("pointerdown", ({ button, target }) => {
  // A scroll bar and a menu may never tell of the release.
  isPressed =
    button === 0 &&
    target instanceof Element &&
    target.closest("#lines, pre, td, #legend") !== null;
});
for (const type of ["pointerup", "pointercancel", "blur"]) {
  addEventListener(type, () => (isPressed = false));
}
setInterval(() => void refresh(), REFRESH_MS);
void refresh();
