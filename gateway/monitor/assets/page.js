// Written by scripts/generate.
import {
  Bus,
  asLine,
  byDirection,
  counted,
  duration,
  figures,
  indented,
  isolated,
  listed,
  rate,
  shownUri,
  size,
  time,
  workerTransport
} from "./common.js";

// src/page/ask.ts
var TIMEOUT_MS = 1e4;
var thread = new Worker("worker.js", { type: "module" });
var worker = new Bus(workerTransport(thread));
addEventListener("pagehide", () => thread.terminate());
addEventListener("pageshow", ({ persisted }) => {
  if (persisted) location.reload();
});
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
  if (found.textContent === text) return;
  const isolate = (textContent) => Object.assign(document.createElement("bdi"), { textContent });
  const parts = byDirection(text).map((part, index) => index % 2 === 1 ? isolate(part) : part);
  found.replaceChildren(...parts.filter((part) => part !== ""));
}
function label(target, ...words) {
  const text = words.filter(Boolean).join(" ");
  if (text === "") target.removeAttribute("data-label");
  else if (target.getAttribute("data-label") !== text) target.setAttribute("data-label", text);
}
function showBody(id, body2) {
  show(id, indented(body2?.text ?? ""));
  label(element(id, Element), body2?.form);
}
function showCells(cells, texts) {
  Array.from(cells).forEach((cell, index) => show(cell, texts[index] ?? ""));
}
function drawChildren([parentId, templateId], items, drawChild) {
  const parent = element(parentId, Element);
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
function drawClients({ clients, state, noCounters }) {
  drawChildren(["clients", "client"], clients.items, (row, client) => {
    const { name, pid, uid, sinceMs, delivery, trouble } = client;
    const losses = delivery?.losses.map(([why, count]) => `${count.toLocaleString("en")} ${why}`);
    row.className = trouble ?? "";
    showCells(row.children, [
      name,
      lagOf(client),
      delivery && (delivery.queued > 0 ? size(delivery.queuedBytes) : "0"),
      losses && (losses.join("\n") || "0"),
      subscriptionsOf(
        client,
        ", ",
        ({ uri: uri2, kind }) => kind === "responder" ? uri2 : `${uri2} (${kind})`
      ),
      String(pid),
      String(uid),
      sinceMs === void 0 ? "" : time(sinceMs)
    ]);
  });
  const lack = noCounters && `Lag, backlog, losses and subscriptions are not known: ${noCounters}.`;
  show("clients-remark", state.name === "live" ? lack ?? rest(clients) : NOT_LIVE);
}
function drawHearers({ hearers, state, noCounters, isListCut }) {
  drawChildren(["hearers", "party"], hearers.items, (row, client) => {
    row.className = client.trouble === "behind" ? "behind" : "";
    showCells(row.children, [
      client.name,
      subscriptionsOf(client, "\n", ({ uri: uri2, kind }) => `${uri2} (${kind})`),
      `lag ${lagOf(client)}`
    ]);
    row.title = `Process ${client.pid}`;
  });
  const cut = isListCut && "Others may hear it too: the broker lists only some subscriptions.";
  const remark = noCounters ? `Not known: ${noCounters}.` : cut || rest(hearers);
  show("hearers-remark", state.name === "live" ? remark : NOT_LIVE);
}
function rest({ more }) {
  return more > 0 ? `And ${more.toLocaleString("en")} more.` : "";
}
var NOT_LIVE = "Known only while this page is live.";
function lagOf({ delivery }) {
  return !delivery ? "" : delivery.lagMs > 0 ? duration(delivery.lagMs) : "0";
}
function subscriptionsOf({ subscriptions, subscriptionCount }, separator, describe) {
  const more = subscriptionCount - subscriptions.length;
  return subscriptions.map(describe).join(separator) + (more > 0 ? ` and ${more} more` : "");
}

// src/page/plot.ts
var [WIDTH, HEIGHT] = [300, 100];
var CURVES_MAX = 6;
var figure = element("plot", HTMLElement);
var [menu, search] = [
  element("field", HTMLSelectElement),
  element("field-search", HTMLInputElement)
];
var oneScale = element("one-scale", HTMLInputElement);
var chosen = [];
var drawn = [];
function fieldsInView() {
  return { fields: chosen, fieldSearch: search.value };
}
function drawPlot(plot, isCurrent) {
  figure.hidden = !plot;
  if (!plot) return;
  const { curves, offered, notOffered, fromMs, toMs } = plot;
  drawn = curves.map(({ field: field2 }) => field2);
  drawChildren(["curves", "curve"], curves, (svg, curve) => {
    const [lowest, highest] = rangeOf(oneScale.checked ? curves : [curve]);
    const y = (value) => HEIGHT * (highest > lowest ? (highest / 2 - value / 2) / (highest / 2 - lowest / 2) : 0.5);
    const x = (atMs) => WIDTH * Math.max(0, (atMs - fromMs) / (toMs - fromMs));
    const end = isCurrent && typeof curve.latest === "number" ? `H${WIDTH}` : "";
    svg.firstElementChild?.setAttribute("d", pathOf(curve, x, y) + end);
  });
  drawChildren(["legend", "caption"], curves, (row, curve) => {
    showCells(row.querySelectorAll("span"), [curve.field, ...captionOf(curve)]);
    row.dataset.field = curve.field;
    row.querySelector("button")?.setAttribute("aria-label", `Remove ${curve.field}`);
  });
  const span = `The last ${counted(Math.round((toMs - fromMs) / 1e3), "second")}`;
  show(
    "plot-facts",
    listed(span, notOffered > 0 && `search for ${counted(notOffered, "more field")}`)
  );
  figure.classList.toggle("single", curves.length === 1);
  drawChildren(["offered", "option"], offered, (option, field2) => {
    if (option.getAttribute("value") === field2) return;
    option.setAttribute("value", field2);
    option.textContent = isolated(field2);
  });
  menu.disabled = curves.length === CURVES_MAX || offered.length === 0;
  search.hidden = notOffered === 0 && search.value === "";
}
function rangeOf(curves) {
  const all = curves.flatMap(({ points }) => points.flatMap(({ range }) => range ?? []));
  return [Math.min(...all), Math.max(...all)];
}
function pathOf({ points }, x, y) {
  const steps = points.map(({ atMs, range = [], last }, index) => {
    const place = x(atMs).toFixed(1);
    const heights = [...range, ...last === void 0 ? [] : [last]].map(
      (value) => y(value).toFixed(1)
    );
    const upright = heights.map((height) => `V${height}`).join("");
    if (points[index - 1]?.last !== void 0) return `H${place}${upright}`;
    return heights[0] === void 0 ? "" : `M${place} ${heights[0]}${upright}`;
  });
  return steps.join("");
}
function captionOf(curve) {
  const [{ latest: latest2 }, range] = [curve, rangeOf([curve])];
  if (range[0] > range[1]) return [String(latest2), ""];
  const [lowest = "", highest = "", last = String(latest2)] = figures(
    typeof latest2 === "number" ? [...range, latest2] : range
  );
  return [last, range[0] === range[1] && last === lowest ? "steady" : `${lowest} to ${highest}`];
}
menu.addEventListener("input", () => {
  if (menu.value !== "") chosen = drawn = [.../* @__PURE__ */ new Set([...drawn, menu.value])].slice(0, CURVES_MAX);
  menu.value = "";
});
element("legend", HTMLElement).addEventListener("click", ({ target }) => {
  const row = target.closest("button")?.parentElement;
  if (!row) return;
  chosen = drawn = drawn.filter((field2) => field2 !== row.dataset.field);
  figure.dispatchEvent(new Event("input"));
});

// src/page/detail.ts
function drawDetail(snapshot) {
  const { followed: followed2, detail, plot, state, senders } = snapshot;
  const { value, command, usualPeriodMs, isOverdue = false } = detail ?? {};
  show("detail-uri", followed2 || "Last value");
  element("use-uri", HTMLElement).hidden = followed2 === "" || followed2.includes("\\");
  const period = usualPeriodMs !== void 0 && `usually every ${duration(usualPeriodMs)}`;
  const silence = `Overdue: no pub for ${duration(value?.ageMs ?? 0)}`;
  show("detail-overdue", isOverdue ? listed(silence, period) : "");
  const none = followed2 ? "No pub has come for this URI itself, so it has no value." : "Choose a URI to follow it. For one that is not listed, type it in the filter and press Enter.";
  const history2 = detail?.count === 0 ? "kept by the broker" : !isOverdue && period;
  show("detail-facts", value ? listed(factsOf(value), history2) : none);
  showBody("detail-value", value);
  element("detail", HTMLElement).classList.toggle("stale", value?.isStale === true);
  drawPlot(plot, state.name === "live" && !value?.isStale && !isOverdue);
  element("last-command", HTMLElement).hidden = !command;
  show("command-facts", command ? factsOf(command) : "");
  showBody("command-body", command?.form === "empty" ? void 0 : command);
  element("who", HTMLElement).hidden = followed2 === "";
  drawHearers(snapshot);
  drawChildren(["senders", "party"], senders.items, (row, { name, method: method2, count, ageMs }) => {
    const sent = count > 0 ? `${count.toLocaleString("en")} \xD7 ${method2}` : "the last value";
    showCells(row.children, [name, sent, ageMs < 1e3 ? "now" : `${duration(ageMs)} ago`]);
  });
  show(
    "senders-remark",
    senders.items.length > 0 ? rest(senders) : "Nobody, since this page was opened."
  );
}
function factsOf({ isStale, method: method2, from, dateMs, bytes, shownBytes, form: form2 }) {
  return listed(
    isStale && "Stale",
    `${method2} from ${from}`,
    time(dateMs),
    counted(bytes, "byte"),
    form2 === "hex" && "not text, so shown in hex",
    form2 === "sealed" && "the gateway has no key for it",
    shownBytes < bytes && `only the first ${counted(shownBytes, "byte")} are shown`
  );
}

// src/page/form.ts
var REPEAT_GUARD_MS = 2e3;
var form = element("request", HTMLFormElement);
var button = element("send", HTMLButtonElement);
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
function drawOutcome({ sent }) {
  if (!sent) return;
  const { command, outcome, behind } = sent;
  element("outcome", HTMLElement).dataset.kind = outcome.kind;
  show("command", asLine(`${command.method} ${command.uri}`));
  show("reply-facts", outcome.words);
  showBody("reply", outcome.reply);
  const lag = duration(behind?.delivery?.lagMs ?? 0);
  const isOfNote = behind && !outcome.reply;
  show("reply-remark", isOfNote ? `Behind by ${lag}, and hears this URI: ${behind.name}` : "");
}
async function send(command) {
  const guardMs = command.method === "get" ? 0 : REPEAT_GUARD_MS;
  const guard = new Promise((resolve) => setTimeout(resolve, guardMs));
  [latest, button.ariaDisabled] = [command, "true"];
  const answered = ask("send", command).catch(() => void 0);
  form.dispatchEvent(new Event("progress"));
  await answered;
  form.dispatchEvent(new Event("progress"));
  await guard;
  if (command === latest) button.ariaDisabled = null;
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
  const { href, hash, pathname, search: search2 } = location;
  if (!hash.startsWith("#token=")) return void 0;
  history.replaceState(null, "", pathname + search2);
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
  element("panes", HTMLElement).hidden = name.endsWith("-token") && !hasValues;
  drawLogin(name);
}
function drawHeader(snapshot) {
  const { state, uris, perSecond, missed, notice, overdue, behind } = snapshot;
  drawState(state, uris > 0);
  const totals = listed(
    (state.name === "live" || uris > 0) && counted(uris, "URI"),
    state.name === "live" && `${rate(perSecond)} message${rate(perSecond) === "1" ? "" : "s"} a second`,
    missed > 0 && `${counted(missed, "message")} missed since this page was opened`
  );
  show("totals", totals);
  show(
    "trouble",
    listed(
      overdue > 0 && `${counted(overdue, "URI")} overdue`,
      behind > 0 && `${counted(behind, "client")} behind`
    )
  );
  show("notice", notice ? `${time(notice.atMs)}: ${notice.text}` : "");
}

// src/page/list.ts
var MARGIN_LINES = 20;
var NAME_END = /(?<=^[ -~]*)[ -~]{0,8}$|$/;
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
function drawList(snapshot, collapsed2, isOverdueOnly) {
  const { lines, lineCount, first, followed: followed2, followedIndex, uris, forgotten, state } = snapshot;
  const fastest = Math.max(1, ...lines.map((line) => line.perSecond));
  list.style.setProperty("--lines", String(lineCount));
  list.style.setProperty("--first", String(first));
  drawChildren(
    ["lines", "line"],
    lines,
    (row, { uri: uri2, name, depth, hasChildren, perSecond, overdue, summary }, index) => {
      const { value, command } = summary ?? {};
      const end = name.search(NAME_END);
      const hasRate = state.name === "live" && perSecond >= 0.05;
      const ageMs = (value ?? command)?.ageMs;
      const cells = row.querySelectorAll(".name > *, .rate, .age, .value, .command > *");
      showCells(cells, [
        name.slice(0, end),
        name.slice(end),
        hasRate ? rate(perSecond) : "\u2013",
        ageMs === void 0 ? "" : ageMs < 1e3 ? "now" : duration(ageMs),
        value?.text,
        command?.method,
        command?.text
      ]);
      const lateness = summary?.isOverdue ? "overdue" : overdue > 0 && `${overdue} overdue`;
      label(cells[4] ?? row, lateness, value?.isStale && "stale", value?.form);
      label(cells[6] ?? row, command?.form !== "empty" && command?.form);
      row.id = `line-${first + index}`;
      [row.title, row.dataset.uri] = [isolated(uri2), uri2];
      row.ariaLevel = String(depth + 1);
      row.ariaExpanded = hasChildren ? String(!collapsed2.has(uri2)) : null;
      row.ariaSelected = String(uri2 === followed2);
      row.classList.toggle("stale", value?.isStale === true);
      row.classList.toggle("overdue", overdue > 0);
      row.style.setProperty("--depth", String(depth));
      row.style.setProperty("--share", String(hasRate ? perSecond / fastest : 0));
    }
  );
  list.setAttribute("aria-activedescendant", followedIndex < 0 ? "" : `line-${followedIndex}`);
  const unmatched = isOverdueOnly ? "No URI here is overdue." : "No URI matches the filter.";
  const nothing = uris > 0 ? unmatched : "No message has come yet.";
  const lack = `For want of room, the quietest URI has been forgotten ${counted(forgotten, "time")}.`;
  show("remark", lineCount === 0 ? nothing : forgotten > 0 ? lack : "");
}

// src/page.ts
var REFRESH_MS = 500;
var filter = element("filter", HTMLInputElement);
var overdueOnly = element("overdue-only", HTMLInputElement);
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
    isOverdueOnly: overdueOnly.checked,
    followed,
    step
  };
  step = 0;
  const snapshot = await ask("snapshot", { ...view, ...linesInSight(), ...fieldsInView() });
  drawHeader(snapshot);
  drawOutcome(snapshot);
  if (view.step !== 0 && followed === view.followed) {
    suggestUri(followed = snapshot.followed);
    scrollToLine(snapshot.followedIndex);
  }
  const parts = {
    tree: () => drawList(snapshot, collapsed, view.isOverdueOnly),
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
for (const part of [filter, overdueOnly, figure])
  part.addEventListener("input", () => void refresh());
form.addEventListener("progress", () => void refresh());
filter.addEventListener("keydown", ({ key }) => {
  if (key !== "Enter" || !filter.value.startsWith("/")) return;
  suggestUri(followed = shownUri(filter.value.trim()));
  void refresh();
});
element("use-uri", HTMLButtonElement).addEventListener("click", () => useUri(followed));
addEventListener("pointerdown", ({ button: button2, target }) => {
  isPressed = button2 === 0 && target instanceof Element && target.closest("#lines, pre, td, #legend") !== null;
});
for (const type of ["pointerup", "pointercancel", "blur"]) {
  addEventListener(type, () => isPressed = false);
}
setInterval(() => void refresh(), REFRESH_MS);
void refresh();
