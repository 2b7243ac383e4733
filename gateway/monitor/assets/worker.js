// Written by scripts/generate.
import {
  Bus,
  Flow,
  asLine,
  asName,
  asText,
  message,
  read,
  workerTransport
} from "./common.js";

// src/worker.ts
import { Builder } from "./flatbuffers.js";

// src/command.ts
var REPLY_TIMEOUT_MS = 5e3;
var UNKNOWN = {
  kind: "unknown",
  words: "Outcome unknown. The bus stopped answering, so this may have been carried out, or may be later."
};
function send(bus, command, onRouted) {
  if (bus?.state !== "live") {
    const outcome = Promise.resolve(notSent("the bus is away"));
    return { first: outcome, last: outcome };
  }
  const [{ method, uri, body }, startedMs] = [command, performance.now()];
  let isRouted = false;
  const noteRouted = () => {
    if (!isRouted) onRouted();
    isRouted = true;
  };
  const last = bus.request(method, uri, body, REPLY_TIMEOUT_MS).then(
    (reply) => {
      noteRouted();
      const words = `Reply after ${(performance.now() - startedMs).toFixed(1)} ms`;
      return { kind: "done", words, reply: asText(reply.body) || "(no body)" };
    },
    (error) => withoutReply(error, method, isRouted)
  );
  let hasEnded = false;
  void last.then(() => hasEnded = true);
  const routed = bus.waitForResponder(uri, REPLY_TIMEOUT_MS).then(
    () => {
      if (hasEnded) return last;
      noteRouted();
      return { kind: "waiting", words: "Delivered. Waiting for a reply\u2026" };
    },
    () => last
  );
  return { first: Promise.race([last, routed]), last };
}
function withoutReply({ kind, status, message: message2 }, method, isRouted) {
  if (status === 4 /* NoResponders */)
    return { kind: "failed", words: `Not delivered: ${asLine(message2)}.` };
  const isRefusal = [3 /* Forbidden */, 2 /* BadRequest */, 6 /* Busy */].some((it) => it === status);
  if (isRefusal || kind === "invalid" || kind === "full") return notSent(message2);
  if (!isRouted) return UNKNOWN;
  if (status !== 5 /* TimedOut */)
    return { kind: "unknown", words: `Delivered, but no reply could be had: ${asLine(message2)}.` };
  return method === "get" ? {
    kind: "failed",
    words: `Delivered, but nobody replied in ${REPLY_TIMEOUT_MS / 1e3} seconds.`
  } : { kind: "done", words: `Delivered. No reply came, and a ${asLine(method)} needs none.` };
}
function notSent(why) {
  return { kind: "failed", words: `Not sent: ${asLine(why)}.` };
}

// src/clients.ts
var PRESENCE_URI = "/_bus/clients";
function clientsIn(ups, nowMs) {
  return ups.map((up) => {
    const { name, pid, uid } = up.json();
    return { name: asName(name), pid, uid, sinceMs: nowMs - (up.ageMs ?? 0) };
  });
}

// src/history.ts
var SPAN_MS = 6e4;
var FIELDS_MAX = 256;
var DEPTH_MAX = 8;
var STEP_MS = 250;
var History = class {
  #series = /* @__PURE__ */ new Map();
  note(text, atMs) {
    try {
      this.#walk(JSON.parse(text), [], atMs);
    } catch {
    }
  }
  /** Of the wanted field if there is one by that name, and else of the first. */
  plot(wanted, nowMs) {
    const fields = [...this.#series.keys()];
    const field = this.#series.has(wanted) ? wanted : fields[0];
    if (field === void 0) return void 0;
    const points = this.#series.get(field) ?? [];
    const fromMs = Math.max(nowMs - SPAN_MS, Math.min(points[0]?.[0] ?? nowMs, nowMs - 5e3));
    return { fields, field, points, fromMs, toMs: nowMs };
  }
  #walk(value, path, atMs) {
    if (typeof value === "number" && Number.isFinite(value)) {
      this.#add(path.join(".") || "value", value, atMs);
    } else if (typeof value === "object" && value !== null && path.length < DEPTH_MAX) {
      for (const [key, part] of Object.entries(value)) this.#walk(part, [...path, key], atMs);
    }
  }
  #add(field, value, atMs) {
    if (!this.#series.has(field) && this.#series.size < FIELDS_MAX) this.#series.set(field, []);
    const points = this.#series.get(field) ?? [];
    const last = points.at(-1);
    if (last && atMs - last[0] < STEP_MS)
      last.splice(1, 3, Math.min(last[1], value), Math.max(last[2], value), value);
    else points.push([atMs, value, value, value]);
    while ((points[1]?.[0] ?? atMs) < atMs - SPAN_MS) points.shift();
  }
};

// src/traffic.ts
var URIS_MAX = 1e4;
var BODIES_BYTES_MAX = 64 << 20;
var KEPT_BYTES = 32 << 10;
var PREVIEW_CHARACTERS = 160;
var RATE_WINDOW_MS = 1500;
var Traffic = class {
  /** The numbers of the followed URI. */
  history = new History();
  forgotten = 0;
  #entries = /* @__PURE__ */ new Map();
  #followed = "";
  #bodiesBytes = 0;
  #outages = 0;
  #lastLookMs;
  constructor(nowMs) {
    this.#lastLookMs = nowMs;
  }
  note(message2, nowMs) {
    const segments = asName(message2.uriBytes ?? message2.uri).split("/").filter(Boolean);
    const uri = segments[0] === "_reply" ? "/_reply" : `/${segments.join("/")}`;
    let entry = this.#entries.get(uri);
    this.#forget(uri);
    if (!entry || isValue(message2) || !isValue(entry.last)) {
      const { body } = message2;
      entry = {
        ...entry ?? { count: 0, countAtLastLook: 0 },
        last: body.length > KEPT_BYTES ? { ...message2, body: body.slice(0, KEPT_BYTES) } : message2,
        preview: void 0,
        bytes: body.length,
        seenAtMs: nowMs - (message2.ageMs ?? 0),
        outages: this.#outages
      };
      if (uri === this.#followed) this.#noteNumbers(message2, nowMs);
    }
    if (message2.ageMs === void 0) entry.count++;
    this.#entries.set(uri, entry);
    this.#bodiesBytes += entry.last.body.length;
    this.#makeRoom();
  }
  noteOutage() {
    this.#outages++;
  }
  /** The URI is never forgotten, and its numbers are kept. */
  follow(uri, nowMs) {
    if (uri === this.#followed) return;
    [this.#followed, this.history] = [uri, new History()];
    const entry = this.#entries.get(uri);
    if (entry?.outages === this.#outages) this.#noteNumbers(entry.last, nowMs);
  }
  rows(nowMs) {
    const elapsedMs = Math.max(1, nowMs - this.#lastLookMs);
    const weight = 1 - Math.exp(-elapsedMs / RATE_WINDOW_MS);
    this.#lastLookMs = nowMs;
    return Array.from(this.#entries, ([uri, entry]) => {
      const lately = 1e3 * (entry.count - entry.countAtLastLook) / elapsedMs;
      const usual = entry.perSecond ?? (entry.count > 2 ? lately : 0);
      entry.perSecond = usual + weight * (lately - usual);
      entry.countAtLastLook = entry.count;
      return { uri, perSecond: entry.perSecond };
    });
  }
  preview(uri) {
    const entry = this.#entries.get(uri);
    if (!entry) return void 0;
    entry.preview ??= textOf(entry).replace(PREVIEW, "$1\u2026");
    return this.#value(entry, entry.preview);
  }
  detail(uri) {
    const entry = this.#entries.get(uri);
    if (!entry) return void 0;
    const { last, count, bytes, seenAtMs } = entry;
    const from = asName(
      last.username ? `${last.processName} (${last.username})` : last.processName
    );
    const shownBytes = last.body.length;
    return { ...this.#value(entry, textOf(entry)), from, count, bytes, shownBytes, seenAtMs };
  }
  #value({ last, outages }, text) {
    return { method: asName(last.method), text, isStale: outages < this.#outages };
  }
  #noteNumbers(message2, nowMs) {
    if (isValue(message2)) this.history.note(new TextDecoder().decode(message2.body), nowMs);
  }
  #forget(uri) {
    this.#bodiesBytes -= this.#entries.get(uri)?.last.body.length ?? 0;
    this.#entries.delete(uri);
  }
  #makeRoom() {
    const isFull = () => this.#entries.size > URIS_MAX || this.#bodiesBytes > BODIES_BYTES_MAX;
    if (!isFull()) return;
    for (const oldest of this.#entries.keys()) {
      if (oldest === this.#followed) continue;
      this.#forget(oldest);
      this.forgotten++;
      if (!isFull()) return;
    }
  }
};
var PREVIEW = new RegExp(`^([^]{${PREVIEW_CHARACTERS}})[^]+`, "u");
function isValue({ method, body }) {
  return method === "pub" || method !== "get" && body.length > 0;
}
function textOf({ last, bytes }) {
  return asText(last.body, bytes > last.body.length);
}

// src/listener.ts
var RETRY_MS = 1e3;
var CLIENTS_REFRESH_MS = 1e3;
var NOTICE_SHOWN_MS = 15e3;
var pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
var Listener = class {
  traffic = new Traffic(Date.now());
  bus;
  state = { name: "connecting", sinceMs: Date.now(), why: "" };
  missed = 0;
  clients = [];
  #notice;
  /** Nothing is tried until the page has said what it has. */
  #token;
  #url;
  constructor(url) {
    this.#url = url;
    void this.#keepListingClients();
  }
  get notice() {
    return Date.now() - (this.#notice?.atMs ?? 0) < NOTICE_SHOWN_MS ? this.#notice : void 0;
  }
  useToken(token) {
    const isFirst = this.#token === void 0;
    this.#token = token;
    this.bus?.close();
    if (isFirst) void this.#keepListening();
    this.#enter("connecting");
  }
  #enter(name, why = "") {
    if (name === this.state.name) return;
    if (this.state.name === "live") this.traffic.noteOutage();
    this.state = { name, sinceMs: Date.now(), why };
    this.#notice = void 0;
  }
  /** It does the reconnecting itself, since the token may change and each failure has its words. */
  async #keepListening() {
    for (; ; ) {
      const token = this.#token;
      try {
        await this.#listen(await Bus.connect(this.#url, { token, reconnect: false }));
      } catch (error) {
        if (token !== this.#token) continue;
        const { kind, reason, message: message2 } = error;
        if (reason === "token") this.#enter(token ? "wrong-token" : "no-token");
        else if (reason === "broker-away" || reason === "gateway-away") this.#enter(reason);
        else if (kind === "closed" || kind === "timed-out") this.#enter("gateway-away");
        else this.#enter("turned-away", asLine(message2));
      }
      await pause(RETRY_MS);
    }
  }
  async #listen(bus) {
    try {
      await bus.subscribe([{ uri: "/", passive: true, lastValues: true }]);
      this.bus = bus;
      this.#enter("live");
      for await (const next of bus) {
        if (next.kind === "notice") {
          this.#noteNotice(next);
        } else {
          this.traffic.note(next, Date.now());
          if (bus.state === "live") next.reply?.();
        }
      }
    } finally {
      this.bus = void 0;
      bus.close();
    }
  }
  #noteNotice({ reason, text, shed }) {
    this.missed += Number(shed);
    if (reason === "broker-away" || reason === "gateway-away") this.#enter(reason);
    else if (reason === "broker-back" || reason === "gateway-back") this.#enter("live");
    else this.#notice = { text: asLine(text), atMs: Date.now() };
  }
  /** Reading the whole list each time keeps it right through gaps and restarts of the broker. */
  async #keepListingClients() {
    for (; ; ) {
      try {
        const bus = this.state.name === "live" ? this.bus : void 0;
        if (bus) this.clients = clientsIn(await bus.lastValues([PRESENCE_URI]), Date.now());
      } catch (error) {
        this.clients = asLine(error.message);
      }
      await pause(CLIENTS_REFRESH_MS);
    }
  }
};

// src/tree.ts
var order = new Intl.Collator("en", { numeric: true });
function lines(rows, filter, collapsed) {
  const words = filter.toLowerCase().split(/\s+/).filter(Boolean);
  const root = { children: /* @__PURE__ */ new Map(), perSecond: 0 };
  for (const row of rows) {
    if (!words.every((word) => row.uri.toLowerCase().includes(word))) continue;
    let node = root;
    for (const name of row.uri.slice(1).split("/")) {
      const child = node.children.get(name) ?? { children: /* @__PURE__ */ new Map(), perSecond: 0 };
      node.children.set(name, child);
      node = child;
      node.perSecond += row.perSecond;
    }
  }
  const below = (parent, prefix, depth) => [...parent.children].sort(([a], [b]) => order.compare(a, b)).flatMap(([name, node]) => {
    const [uri, { perSecond, children }] = [`${prefix}/${name}`, node];
    const line = { uri, name: name || "/", depth, hasChildren: children.size > 0, perSecond };
    const isOpen = words.length > 0 || !collapsed.has(uri);
    return isOpen ? [line, ...below(node, uri, depth + 1)] : [line];
  });
  return below(root, "", 0);
}

// src/worker.ts
var TREE_KEPT_MS = 300;
var listener = new Listener(new URL("bus", self.location.href.replace(/^http/, "ws")).href);
var { traffic } = listener;
var tree = { key: "", atMs: 0, rows: [], lines: [] };
var progress;
function snapshot(view) {
  const [nowMs, key] = [Date.now(), JSON.stringify([view.filter, view.collapsed])];
  if (key !== tree.key || Math.abs(nowMs - tree.atMs) > TREE_KEPT_MS) {
    const rows = traffic.rows(nowMs);
    tree = { key, atMs: nowMs, rows, lines: lines(rows, view.filter, new Set(view.collapsed)) };
  }
  let followedIndex = tree.lines.findIndex(({ uri }) => uri === view.followed);
  if (view.step !== 0)
    followedIndex = Math.min(Math.max(0, followedIndex + view.step), tree.lines.length - 1);
  const followed = tree.lines[followedIndex]?.uri ?? view.followed;
  traffic.follow(followed, nowMs);
  const first = Math.max(0, Math.min(view.first, tree.lines.length - view.count));
  const { state, missed, notice, clients } = listener;
  return {
    state,
    missed,
    notice,
    clients,
    uris: tree.rows.length,
    forgotten: traffic.forgotten,
    perSecond: tree.rows.reduce((sum, row) => sum + row.perSecond, 0),
    lineCount: tree.lines.length,
    first,
    lines: tree.lines.slice(first, first + view.count).map((line) => ({ ...line, value: traffic.preview(line.uri) })),
    followed,
    followedIndex,
    detail: traffic.detail(followed),
    plot: traffic.history.plot(view.field, nowMs)
  };
}
function noteOwn({ method, uri, body }) {
  const bytes = new TextEncoder().encode(body);
  traffic.note({ method, uri, body: bytes, processName: "this page", username: "" }, Date.now());
}
async function answer(request) {
  switch (request.method) {
    case "token":
      listener.useToken(request.json());
      return null;
    case "snapshot":
      return snapshot(request.json());
    case "send": {
      const command = request.json();
      progress = send(listener.bus, command, () => noteOwn(command));
      return progress.first;
    }
    case "finish":
      return progress?.last;
  }
}
async function respond(delivery, responder) {
  try {
    const body = JSON.stringify(await answer(read(delivery)));
    responder.respond(message(new Builder(), "set", "", body));
  } catch (error) {
    responder.conclude(1 /* Failed */, error.message);
  }
}
async function servePage() {
  for await (const received of new Flow(workerTransport(self))) {
    if (received.form === "message" && received.responder)
      void respond(received, received.responder);
  }
}
void servePage();
