// Written by scripts/generate.
import {
  Bus,
  asLine,
  asName,
  counted,
  indented,
  rate,
  time,
  workerTransport
} from "./common.js";

// src/page/ask.ts
var TIMEOUT_MS = 1e4;
var worker = new Bus(workerTransport(new Worker("worker.js", { type: "module" })));
async function ask(name, argument) {
  const answer = await worker.request(name, "", JSON.stringify(argument), TIMEOUT_MS);
  return answer.json();
}

// src/page/elements.ts
function element(id, kind) {
  const found = document.getElementById(id);
  if (found instanceof kind) return found;
  throw new Error(`the page has no #${id}`);
}
function show(target, text) {
  const found = typeof target === "string" ? element(target, Element) : target;
  if (found.textContent !== text) found.textContent = text;
}
function drawChildren([parentId, templateId], items, drawChild) {
  const parent = element(parentId, HTMLElement);
  for (let count = parent.childElementCount; count < items.length; count++)
    parent.append(
      ...document.importNode(element(templateId, HTMLTemplateElement).content, true).children
    );
  Array.from(parent.children).forEach((child, index) => {
    const item = items[index];
    if (item === void 0) child.remove();
    else drawChild(child, item, index);
  });
}

// src/page/clients.ts
function drawClients({ clients, state }) {
  const known = state.name === "live" ? clients : "the bus is away";
  const all = typeof known === "string" ? [] : known;
  drawChildren(["clients", "client"], all, (row, { name, pid, uid, sinceMs }) => {
    const texts = [name, String(pid), String(uid), time(sinceMs)];
    Array.from(row.children).forEach((cell, index) => show(cell, texts[index] ?? ""));
  });
  show("clients-remark", typeof known === "string" ? `They are not known: ${known}.` : "");
}

// src/page/detail.ts
var [WIDTH, HEIGHT] = [300, 60];
function drawDetail({ followed: followed2, detail, plot, state }) {
  show("detail-uri", followed2 || "Last value");
  element("use-uri", HTMLElement).hidden = followed2 === "" || followed2.includes("\\");
  const facts = detail && [
    detail.isStale && "Stale",
    `${detail.method} from ${detail.from} at ${time(detail.seenAtMs)}`,
    counted(detail.bytes, "byte"),
    detail.shownBytes < detail.bytes && `only the first ${counted(detail.shownBytes, "byte")} are shown`,
    detail.count > 0 ? `${counted(detail.count, "message")} seen` : "kept by the broker"
  ];
  const none = followed2 ? "No message has come for this URI itself." : "Choose a URI to follow it.";
  show("detail-facts", facts?.filter(Boolean).join(" \xB7 ") ?? none);
  show("detail-value", indented(detail?.text ?? ""));
  element("detail", HTMLElement).classList.toggle("stale", detail?.isStale === true);
  element("plot", HTMLElement).hidden = !plot;
  if (plot) drawPlot(plot, state.name === "live" && !detail?.isStale);
}
function drawPlot({ fields, field: field3, points, fromMs, toMs }, isCurrent) {
  drawChildren(["field", "option"], fields, (option, name) => {
    show(option, asName(name));
    option.setAttribute("value", name);
  });
  const select = element("field", HTMLSelectElement);
  if (select.value !== field3) select.value = field3;
  const lowest = Math.min(...points.map((point) => point[1]));
  const highest = Math.max(...points.map((point) => point[2]));
  const x = (atMs) => (WIDTH * Math.max(0, (atMs - fromMs) / (toMs - fromMs))).toFixed(1);
  const y = (value) => (HEIGHT * (highest > lowest ? (highest - value) / (highest - lowest) : 0.5)).toFixed(1);
  const steps = points.map(
    ([atMs, low, high, last], index) => `${index === 0 ? `M${x(atMs)} ` : `H${x(atMs)}V`}${y(low)}V${y(high)}V${y(last)}`
  );
  element("curve", SVGPathElement).setAttribute(
    "d",
    steps.join("") + (isCurrent ? `H${WIDTH}` : "")
  );
  const figure = (value = 0) => value.toLocaleString("en", { maximumSignificantDigits: 6 });
  const span = counted(Math.round((toMs - fromMs) / 1e3), "second");
  show(
    "plot-facts",
    `${figure(points.at(-1)?.[3])}, from ${figure(lowest)} to ${figure(highest)} in ${span}`
  );
}

// src/page/form.ts
var REPEAT_GUARD_MS = 2e3;
var [form, button] = [element("request", HTMLFormElement), element("send", HTMLButtonElement)];
var [method, uri] = [element("method", HTMLInputElement), element("uri", HTMLInputElement)];
var body = element("body", HTMLTextAreaElement);
var latest;
var suggested = "";
function suggestUri(followed2) {
  if (method.value.trim() === "get" && body.value === "" && uri.value === suggested)
    useUri(followed2);
}
function useUri(followed2) {
  if (!followed2.includes("\\")) uri.value = suggested = followed2;
}
function drawOutcome(command, { kind, words, reply = "" }) {
  if (command !== latest) return;
  element("outcome", HTMLElement).dataset.kind = kind;
  show("command", asLine(`${command.method} ${command.uri}`));
  show("reply-facts", words);
  show("reply", indented(reply));
}
async function send(command) {
  const guardMs = command.method === "get" ? 0 : REPEAT_GUARD_MS;
  const guard = new Promise((resolve) => setTimeout(resolve, guardMs));
  [latest, button.ariaDisabled] = [command, "true"];
  drawOutcome(command, { kind: "waiting", words: "Sending\u2026" });
  const unknown = { kind: "unknown", words: "Outcome unknown. Reload this page." };
  const first = await ask("send", command).catch(() => unknown);
  drawOutcome(command, first);
  void guard.then(() => command === latest && (button.ariaDisabled = null));
  if (first.kind === "waiting" && command === latest)
    drawOutcome(command, await ask("finish", null).catch(() => unknown));
}
form.addEventListener("input", () => button.ariaDisabled = null);
form.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.repeat && event.target !== body) event.preventDefault();
});
form.addEventListener("submit", (event) => {
  event.preventDefault();
  if (!button.ariaDisabled)
    void send({ method: method.value.trim(), uri: uri.value.trim(), body: body.value });
});

// src/page/login.ts
var KEY = `token for ${location.pathname}`;
var [login, field] = [element("login", HTMLFormElement), element("token", HTMLInputElement)];
function drawLogin(state) {
  const wasHidden = login.hidden;
  login.hidden = state !== "no-token" && state !== "wrong-token";
  if (wasHidden && !login.hidden) field.focus();
  const isWrong = state === "wrong-token";
  show(
    "token-label",
    isWrong ? "That token is wrong. Try again:" : "This gateway needs its link or token:"
  );
}
function useToken(token) {
  try {
    token ??= sessionStorage.getItem(KEY) ?? "";
    sessionStorage.setItem(KEY, token);
  } catch {
  }
  void ask("token", token ?? "");
}
function takeLink() {
  const { href, hash, pathname, search } = location;
  if (!hash.startsWith("#token=")) return void 0;
  history.replaceState(null, "", pathname + search);
  return href;
}
useToken(takeLink());
addEventListener("hashchange", () => {
  const link = takeLink();
  if (link) useToken(link);
});
login.addEventListener("submit", (event) => {
  event.preventDefault();
  useToken(field.value.trim());
  field.value = "";
});

// src/page/header.ts
var TITLES = {
  connecting: "Connecting",
  live: "Live",
  "broker-away": "Broker away",
  "gateway-away": "Gateway away",
  "no-token": "Token needed",
  "wrong-token": "Wrong token",
  "turned-away": "Turned away"
};
var CAUSES = {
  "broker-away": "The gateway answers, but the broker does not.",
  "gateway-away": "The gateway does not answer, so nothing is known of the broker."
};
function drawState({ name, sinceMs, why }, hasValues) {
  document.body.dataset.state = name;
  document.title = name === "live" ? "fims monitor" : `${TITLES[name]} \xB7 fims monitor`;
  show("state", TITLES[name]);
  const stale = hasValues ? `The values below are stale; this began at ${time(sinceMs)}.` : "";
  show("outage", name === "live" ? "" : `${CAUSES[name] ?? why} ${stale}`.trim());
  drawLogin(name);
}
function drawHeader({ state, uris, perSecond, missed, notice }) {
  drawState(state, uris > 0);
  const totals = [
    counted(uris, "URI"),
    state.name === "live" && `${rate(perSecond)} message${rate(perSecond) === "1" ? "" : "s"} a second`,
    missed > 0 && `${counted(missed, "message")} missed since this page was opened`
  ];
  show("totals", totals.filter(Boolean).join(" \xB7 "));
  show("notice", notice ? `${time(notice.atMs)}: ${notice.text}` : "");
}

// src/page/list.ts
var MARGIN_LINES = 20;
var NAME_END = /.{0,8}$/su;
var list = element("list", HTMLElement);
function lineHeight() {
  return parseFloat(getComputedStyle(list).getPropertyValue("--line-height"));
}
function linesPerScreen() {
  return Math.max(1, Math.floor(list.clientHeight / lineHeight()));
}
function linesInSight() {
  const first = Math.max(0, Math.floor(list.scrollTop / lineHeight()) - MARGIN_LINES);
  return { first, count: linesPerScreen() + 2 * MARGIN_LINES };
}
function scrollToLine(index) {
  const top = index * lineHeight();
  list.scrollTop = Math.min(top, Math.max(list.scrollTop, top + lineHeight() - list.clientHeight));
}
function drawList(snapshot, collapsed2) {
  const { lines, lineCount, first, followed: followed2, followedIndex, uris, forgotten, state } = snapshot;
  const fastest = Math.max(1, ...lines.map((line) => line.perSecond));
  list.style.setProperty("--lines", String(lineCount));
  list.style.setProperty("--first", String(first));
  drawChildren(
    ["lines", "line"],
    lines,
    (row, { uri: uri2, name, depth, hasChildren, perSecond, value }, index) => {
      const end = name.search(NAME_END);
      const hasRate = state.name === "live" && perSecond >= 0.05;
      const texts = [
        name.slice(0, end),
        name.slice(end),
        hasRate ? rate(perSecond) : "\u2013",
        value?.method,
        value?.text
      ];
      row.querySelectorAll(".name > bdi, .rate, .method, .value").forEach((cell, place) => show(cell, texts[place] ?? ""));
      row.id = `line-${first + index}`;
      row.title = row.dataset.uri = uri2;
      row.ariaLevel = String(depth + 1);
      row.ariaExpanded = hasChildren ? String(!collapsed2.has(uri2)) : null;
      row.ariaSelected = String(uri2 === followed2);
      row.classList.toggle("stale", value?.isStale === true);
      row.style.setProperty("--depth", String(depth));
      row.style.setProperty("--share", String(hasRate ? perSecond / fastest : 0));
    }
  );
  list.setAttribute("aria-activedescendant", followedIndex < 0 ? "" : `line-${followedIndex}`);
  const nothing = uris > 0 ? "No URI matches the filter." : "No message has come yet.";
  const lack = `For want of room, the quietest URI has been forgotten ${counted(forgotten, "time")}.`;
  show("remark", lineCount === 0 ? nothing : forgotten > 0 ? lack : "");
}

// src/page.ts
var REFRESH_MS = 500;
var [filter, field2] = [element("filter", HTMLInputElement), element("field", HTMLSelectElement)];
var collapsed = /* @__PURE__ */ new Set();
var followed = "";
var step = 0;
var isPressed = false;
var isRefreshing = false;
var wantsRefresh = false;
function hasSelection(part) {
  const selection = getSelection();
  return selection?.isCollapsed === false && selection.containsNode(part, true);
}
async function draw() {
  const view = {
    filter: filter.value,
    collapsed: [...collapsed],
    field: field2.value,
    followed,
    step
  };
  step = 0;
  const snapshot = await ask("snapshot", { ...view, ...linesInSight() });
  drawHeader(snapshot);
  if (view.step !== 0 && followed === view.followed) {
    suggestUri(followed = snapshot.followed);
    scrollToLine(snapshot.followedIndex);
  }
  const parts = {
    tree: () => drawList(snapshot, collapsed),
    detail: () => drawDetail(snapshot),
    presence: () => drawClients(snapshot)
  };
  for (const [id, drawPart] of Object.entries(parts)) {
    const part = element(id, HTMLElement);
    const isPaused = part.classList.toggle("paused", hasSelection(part));
    if (!isPaused && !isPressed) drawPart();
  }
}
async function refresh() {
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
function toggle(uri2) {
  if (!collapsed.delete(uri2)) collapsed.add(uri2);
}
list.addEventListener("click", ({ target }) => {
  const row = target instanceof Element ? target.closest("[data-uri]") : null;
  if (row?.dataset.uri === void 0 || hasSelection(list)) return;
  if (row.ariaExpanded && target.closest(".name")) toggle(row.dataset.uri);
  suggestUri(followed = row.dataset.uri);
  void refresh();
});
list.addEventListener("keydown", (event) => {
  const [screen, all] = [linesPerScreen(), 2 ** 30];
  const steps = {
    ArrowDown: 1,
    ArrowUp: -1,
    PageDown: screen,
    PageUp: -screen,
    End: all,
    Home: -all
  };
  const distance = steps[event.key];
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  if (distance !== void 0) step = Math.abs(distance) === all ? distance : step + distance;
  else if (event.key === "ArrowRight") collapsed.delete(followed);
  else if (event.key === "ArrowLeft") collapsed.add(followed);
  else if (event.key === "Enter" || event.key === " ") toggle(followed);
  else return;
  event.preventDefault();
  getSelection()?.removeAllRanges();
  void refresh();
});
list.addEventListener("scroll", () => void refresh());
filter.addEventListener("input", () => void refresh());
field2.addEventListener("input", () => void refresh());
element("use-uri", HTMLButtonElement).addEventListener("click", () => useUri(followed));
addEventListener("pointerdown", ({ button: button2, target }) => {
  isPressed = button2 === 0 && target instanceof Element && target.closest("#lines, pre, td") !== null;
});
for (const type of ["pointerup", "pointercancel", "blur"]) {
  addEventListener(type, () => isPressed = false);
}
setInterval(() => void refresh(), REFRESH_MS);
void refresh();
