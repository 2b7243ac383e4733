// The monitor page. Whatever comes from the bus is set as text, never as markup.

import { Bus, type FlowError, Status, workerTransport } from "../src/index.js";
import { asText, type Detail, type Snapshot } from "./traffic.js";
import { type Line, lines } from "./tree.js";

const REFRESH_MS = 500;
const LINES_MAX = 500;

const worker = new Bus(workerTransport(new Worker("worker.js", { type: "module" })));
const collapsed = new Set<string>();
let selected = "";
let snapshot: Snapshot = {
  isConnected: false,
  shed: 0,
  lastNotice: "",
  rows: [],
  detail: undefined,
  clients: [],
};

function element<Kind extends HTMLElement>(id: string, kind: new () => Kind): Kind {
  const found = document.getElementById(id);
  if (found instanceof kind) return found;
  throw new Error(`the page has no #${id}`);
}

/** Leaves unchanged text alone, so that it can be selected and copied. */
function show(target: string | Element, text: string): void {
  const found = typeof target === "string" ? element(target, HTMLElement) : target;
  if (found.textContent !== text) found.textContent = text;
}

function rate(perSecond: number): string {
  if (perSecond < 0.05) return "–";
  return perSecond.toLocaleString("en", { maximumFractionDigits: perSecond < 10 ? 1 : 0 });
}

/** Lays JSON out on lines without parsing its numbers, which would round the long ones. */
function indented(text: string): string {
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  let depth = 0;
  const newline = (step: number): string => `\n${"  ".repeat(Math.min((depth += step), 20))}`;
  return text.replace(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") return token + newline(1);
    if (token === "}" || token === "]") return newline(-1) + token;
    if (token === ",") return token + newline(0);
    return token === ":" ? ": " : token.trim();
  });
}

function drawLine(row: HTMLTableRowElement, line: Line, fastest: number): void {
  const [button, ...cells] = row.querySelectorAll("button, .rate, .method, .value");
  const texts = [rate(line.perSecond), line.row?.method ?? "", line.row?.preview ?? ""];
  cells.forEach((cell, index) => show(cell, texts[index] ?? ""));
  if (button) {
    show(button, line.name);
    button.ariaExpanded = line.hasChildren ? String(!collapsed.has(line.uri)) : null;
  }
  row.dataset.uri = line.uri;
  row.classList.toggle("selected", line.uri === selected);
  row.style.setProperty("--depth", String(line.depth));
  row.style.setProperty("--share", String(line.perSecond / fastest));
}

/** Keeps the rows that are there, so that their text can be selected. */
function drawRows<Item>(
  [bodyId, templateId]: [string, string],
  items: readonly Item[],
  drawRow: (row: HTMLTableRowElement, item: Item) => void,
): void {
  const body = element(bodyId, HTMLTableSectionElement);
  while (body.rows.length < items.length)
    body.append(element(templateId, HTMLTemplateElement).content.cloneNode(true));
  Array.from(body.rows).forEach((row, index) => {
    const item = items[index];
    if (item) drawRow(row, item);
    else row.remove();
  });
}

/** With its day, unless that is today. */
function time(ms: number): string {
  const date = new Date(ms);
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? date.toLocaleTimeString() : date.toLocaleString();
}

function drawClients(clients: Snapshot["clients"]): void {
  const all = typeof clients === "string" ? [] : clients;
  drawRows(["clients", "client"], all.slice(0, LINES_MAX), (row, { name, pid, uid, sinceMs }) => {
    const texts = [name, String(pid), String(uid), time(sinceMs)];
    Array.from(row.cells).forEach((cell, index) => show(cell, texts[index] ?? ""));
  });
  const more = all.length > LINES_MAX ? `${all.length - LINES_MAX} more are not shown.` : "";
  show("clients-remark", typeof clients === "string" ? `They are not known: ${clients}.` : more);
}

function drawTree(): void {
  const all = lines(snapshot.rows, element("filter", HTMLInputElement).value, collapsed);
  const shown = all.slice(0, LINES_MAX);
  const fastest = Math.max(1, ...shown.map((line) => line.perSecond));
  drawRows(["lines", "line"], shown, (row, line) => drawLine(row, line, fastest));
  const nothing =
    snapshot.rows.length > 0 ? "No URI matches the filter." : "No message has come yet.";
  const more =
    all.length > shown.length ? `${all.length - shown.length} more; filter to see them.` : "";
  show("remark", all.length > 0 ? more : nothing);
}

function drawDetail(detail: Detail | undefined): void {
  show("detail-uri", detail ? selected : "Last value");
  const facts = detail && [
    `${detail.method} from ${detail.from} at ${time(detail.seenAtMs)}`,
    `${detail.bytes.toLocaleString("en")} bytes`,
    detail.count > 0 ? `${detail.count.toLocaleString("en")} seen` : "kept by the broker",
  ];
  show("detail-facts", facts?.join(" · ") ?? "Choose a URI to follow it.");
  show("detail-value", indented(detail?.value ?? ""));
}

function draw(): void {
  const { isConnected, rows, shed, lastNotice, detail, clients } = snapshot;
  document.body.classList.toggle("connected", isConnected);
  show("state", isConnected ? "Connected" : "Not connected");
  const total = rate(rows.reduce((sum, row) => sum + row.perSecond, 0));
  show("totals", `${total} messages/s · ${rows.length} URIs`);
  show(
    "notice",
    shed > 0 ? `${shed.toLocaleString("en")} missed in all. Latest: ${lastNotice}` : lastNotice,
  );
  drawTree();
  drawDetail(detail);
  drawClients(clients);
}

async function refresh(): Promise<void> {
  const { body } = await worker.request("monitor:snapshot", selected);
  snapshot = JSON.parse(new TextDecoder().decode(body)) as Snapshot;
  draw();
}

async function keepRefreshing(): Promise<never> {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
    await refresh().catch(() => show("state", "The worker does not answer"));
    document.body.classList.add("started");
  }
}

async function request(): Promise<void> {
  const value = (id: string): string => element(id, HTMLInputElement).value.trim();
  const [output, started] = [element("reply", HTMLElement), performance.now()];
  output.classList.remove("failed");
  show("reply-facts", "Waiting…");
  show(output, "");
  try {
    const { body } = await worker.request(
      value("method"),
      value("uri"),
      element("body", HTMLTextAreaElement).value,
    );
    show("reply-facts", `Reply after ${(performance.now() - started).toFixed(1)} ms`);
    show(output, indented(asText(body)) || "(no body)");
  } catch (error) {
    const { status, message } = error as FlowError;
    output.classList.add("failed");
    show("reply-facts", (status === undefined ? undefined : Status[status]) ?? "Failed");
    show(output, message);
  }
}

element("filter", HTMLInputElement).addEventListener("input", drawTree);
element("lines", HTMLTableSectionElement).addEventListener("click", ({ target }) => {
  const uri = target instanceof Element ? target.closest("tr")?.dataset.uri : undefined;
  if (uri === undefined) return;
  if (target instanceof HTMLButtonElement && target.ariaExpanded && !collapsed.delete(uri))
    collapsed.add(uri);
  element("uri", HTMLInputElement).value = selected = uri;
  void refresh();
});
element("request", HTMLFormElement).addEventListener("submit", (event) => {
  event.preventDefault();
  void request();
});
element("login", HTMLFormElement).addEventListener("submit", (event) => {
  event.preventDefault();
  void worker.request("monitor:token", "", element("token", HTMLInputElement).value.trim());
});
void keepRefreshing();
